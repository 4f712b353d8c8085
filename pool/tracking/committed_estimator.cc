#include "pool/tracking/committed_estimator.h"

#include <algorithm>
#include <vector>

#include "pool/analysis/fragmentation.h"
#include "pool/ledger/committed_account.h"
#include "pool/model/figures.h"

namespace cumemshim {
// The mutex is held throughout, so a thread that sees the switch waits for the list to be counted.
void CommittedEstimator::StopTrustingKernel(int device, FallbackReason why) {
  const ScopedLock lock(mutex_);
  if (!ledger_.account(device).TrustsKernel()) return;
  ledger_.account(device).StopTrustingKernel(why);
  std::vector<PlacedBlock> of_driver = blocks_.List();
  ReplaceSubBlocksWithSlabs(of_driver, caches_.Read());
  for (const auto& [address, block] : of_driver) {
    if (block.device == device && HasCover(block)) Count(address, block);
  }
  Publish(device);
}

// How CUDA gives nvmap's memory back has not been confirmed on a board.
void CommittedEstimator::CheckRelease(Address address, const Block& block, Bytes released) {
  const CommittedAccount& account = ledger_.account(block.device);
  if (block.kind != Kind::kDevice || block.IsSubBlock() || block.size < 4 * kDriverBlock ||
      account.stack() != DriverStack::kNvmap || !account.TrustsKernel())
    return;
  if (released != 0) {
    unseen_frees_allowed_ = 4;
    return;
  }
  // A small block in the tail of a large one keeps the large one's memory.
  const std::vector<PlacedBlock> live =
      block.size % kDriverBlock != 0 ? blocks_.List() : std::vector<PlacedBlock>();
  const bool is_shared = std::any_of(live.begin(), live.end(), [&](const PlacedBlock& other) {
    return Index(other.address) - Index(address) < RoundUp(block.size, kDriverBlock);
  });
  if (!is_shared && --unseen_frees_allowed_ <= 0)
    StopTrustingKernel(block.device, FallbackReason::kFreesUnseen);
}

RamAccount* CommittedEstimator::UnseenRam(const Block& block) const {
  return Estimates(block) && IsCommittedAtOnce(block) ? ledger_.account(block.device).ram()
                                                      : nullptr;
}

Bytes CommittedEstimator::GrowthFor(const Block& block) const {
  const Breakdown now = ledger_.account(block.device).Read().now;
  if (block.kind == Kind::kAsync) {
    const Bytes idle = std::min(now.pool_idle, ledger_.pools().CommittedOf(block.pool));
    return RoundUp(SaturatingSub(block.size, idle), kUsualPoolChunk);
  }
  if (block.kind == Kind::kDevice && block.size <= kMaxPackedSize && block.size <= now.rounding)
    return 0;
  return RoundUp(block.size, kDriverBlock);
}

void CommittedEstimator::Add(Address address, const Block& block) {
  if (!HasCover(block)) return;
  const ScopedLock lock(mutex_);
  Count(address, block);
  Publish(block.device);
}

void CommittedEstimator::Remove(Address address, const Block& block) {
  if (!HasCover(block)) return;
  const ScopedLock lock(mutex_);
  const auto counted = counted_sizes_.extract(address);
  if (!counted) return;
  CoverOf(block.device).Remove(address, counted.mapped());
  Publish(block.device);
}

GranuleCover& CommittedEstimator::CoverOf(int device) {
  return covers_by_device_.try_emplace(device, kDriverBlock).first->second;
}

void CommittedEstimator::Count(Address address, const Block& block) {
  if (counted_sizes_.try_emplace(address, block.size).second)
    CoverOf(block.device).Add(address, block.size);
}

void CommittedEstimator::Publish(int device) {
  ledger_.account(device).Estimate(Purpose::kBlocks, CoverOf(device).covered());
}

}  // namespace cumemshim
