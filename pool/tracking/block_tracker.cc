#include "pool/tracking/block_tracker.h"

#include "pool/budget/ram_account.h"

namespace cumemshim {

Address BlockTracker::Record(const Block& block, const std::optional<Allocation>& made) {
  if (!made || made->address == Address{}) return Address{};
  if (made->size != block.size) return RecordResized(block, *made);
  // A program that carries on after destroying a context meant that as its way to free.
  if (std::atomic<bool>& has_abandoned = has_abandoned_[block.device];
      IsOnGpu(block.kind) && has_abandoned.load(std::memory_order_relaxed) &&
      has_abandoned.exchange(false)) {
    ledger_.ForgetAbandoned(block.device);
  }
  // The kernel has just given the driver at least this much. If we did not see that, we are blind.
  if (IsOnGpu(block.kind) && !block.IsSpilled() && ledger_.TrustsKernel(block.device) &&
      ledger_.account(block.device).committed() < block.size) {
    estimator_.StopTrustingKernel(block.device);
  }

  if (block.kind == Kind::kVirtual || block.kind == Kind::kHostVirtual) {
    virtual_memory_.Created(static_cast<Handle>(made->address), block);
  } else if (block.IsSlab()) {
    AddToCovers(made->address, block);
    ledger_.ChangeSlab(block, /*adds=*/true);
  } else {
    Adopt(made->address, block);
  }
  return made->address;
}

Address BlockTracker::RecordResized(Block block, const Allocation& made) {
  block.size = made.size;
  return Record(block, made);
}

void BlockTracker::Insert(Address address, const Block& block, bool is_new) {
  if (const std::optional<Block> stale = blocks_.Insert(address, block)) DropStale(address, *stale);
  if (!IsFastPath(block)) AddToCovers(address, block);
  ledger_.Charge(block, is_new);
  if (ledger_.IsSegment(block)) [[unlikely]]
    sub_allocators_.SegmentPlaced(address, block);
}

// The driver has given an address out again, so the block that was there was freed unseen.
void BlockTracker::DropStale(Address address, const Block& stale) {
  ledger_.Credit(stale);
  RemoveFromCovers(address, stale);
}

// Puts a block back after the driver has refused to free it.
void BlockTracker::Restore(Address address, const Block& block) {
  Insert(address, block, /*is_new=*/false);
}

void BlockTracker::AddToCovers(Address address, const Block& block) {
  estimator_.Add(address, block);
  if (block.kind == Kind::kGraphMemory) graphs_.Add(address, block);
}

void BlockTracker::RemoveFromCovers(Address address, const Block& block) {
  estimator_.Remove(address, block);
  if (block.kind == Kind::kGraphMemory) graphs_.Remove(address, block);
}

bool BlockTracker::FreeSlowly(Address address, const Block& block,
                              absl::FunctionRef<bool()> upstream) {
  RemoveFromCovers(address, block);
  RamAccount* const ram = estimator_.UnseenRam(block);
  return ram != nullptr ? ram->ObserveFree(block.size, upstream) : upstream();
}

std::vector<PlacedBlock> BlockTracker::Abandon(int device,
                                               absl::FunctionRef<bool(const Block&)> went_with_it) {
  has_abandoned_[device] = true;
  std::vector<PlacedBlock> gone = blocks_.ExtractIf(went_with_it);
  for (const auto& [address, block] : gone) {
    if (block.IsSpilled() && ledger_.IsSegment(block)) sub_allocators_.spilled().Remove(address);
    ledger_.Abandon(block);
    RemoveFromCovers(address, block);
  }
  return gone;
}

}  // namespace cumemshim
