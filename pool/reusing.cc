// The policies that keep memory: how pieces and their slabs enter and leave the ledger.
#include "pool/tracking_pool.h"

namespace cumemshim {

Address TrackingPool::Hand(Block block, const Piece& piece) {
  block.placement = piece.placement;
  return Enter(block, Allocation{piece.address, block.size});
}

Address TrackingPool::Reuse(BlockStore& store, const Block& block, unsigned flags) {
  const std::optional<Piece> piece = store.Take(block.size, flags);
  return piece ? Hand(block, *piece) : Address{};
}

void TrackingPool::Grow(BlockStore& store, const Block& block, unsigned flags, Bytes slab_size,
                        Upstream& upstream) {
  Block slab = block;
  slab.size = slab_size;
  slab.placement.role = Role::kSlab;
  if (const Address base = Judge(slab, upstream); base != Address{})
    Hand(block, store.AddSlabAndTake(base, slab_size, block.size, flags));
}

void TrackingPool::ReleaseSlab(const PlacedBlock& slab, absl::FunctionRef<bool()> upstream) {
  // The driver keeps a slab only when its context is broken, and then nothing else will work.
  FreeUnusual(slab.address, slab.block, upstream);
  ledger_.ChangeSlab(slab.block, /*adds=*/false);
}

std::optional<PlacedBlock> TrackingPool::PieceAround(Address inside, bool& is_in_slab) {
  if (const std::optional<Block> exact = blocks_.Find(inside)) {
    is_in_slab = exact->IsPiece();
    return is_in_slab ? std::optional(PlacedBlock{inside, *exact}) : std::nullopt;
  }
  const std::optional<Address> start = stores_.Locate(inside);
  is_in_slab = start.has_value();
  const std::optional<Block> piece = start ? blocks_.Find(*start) : std::nullopt;
  if (!piece || Index(inside) - Index(*start) >= piece->size) return std::nullopt;
  return PlacedBlock{*start, *piece};
}

bool TrackingPool::IsCrowded(const Block& block) {
  const bool is_counted = ledger_.Counts(block) || block.kind == Kind::kManaged;
  if (is_counted && ledger_.account(block.device).IsCrowded(block.size)) return true;
  const HostAccount* const host = IsPinned(block.kind) ? ledger_.host_account() : nullptr;
  if (host != nullptr && host->Read().IsCrowded(block.size)) return true;
  // Reading what RAM is available takes longer than a small request does.
  RamAccount* const ram =
      IsPinned(block.kind) ? ledger_.ram() : ledger_.account(block.device).ram();
  return ram != nullptr && block.size >= kMiB && ram->Read().IsCrowded(block.size);
}

std::vector<StoreContents> TrackingPool::CloseStores(
    int device, absl::FunctionRef<bool(Handle)> is_that_context) {
  std::vector<StoreContents> closed;
  for (const auto& store : stores_.all()) {
    const Handle context = store->context();
    if (context == Handle{} || store->device() != device || !is_that_context(context)) continue;
    closed.push_back(store->Close());
    for (const PlacedBlock& slab : closed.back().slabs) {
      Unplace(slab.address, slab.block);
      ledger_.ChangeSlab(slab.block, /*adds=*/false);
    }
  }
  return closed;
}

}  // namespace cumemshim
