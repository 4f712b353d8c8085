#include "pool/tracking/tracking_pool.h"

#include <memory>
#include <utility>
#include <vector>

#include "pool/analysis/read_snapshot.h"
#include "pool/ledger/committed_account.h"
#include "pool/model/kinds.h"

namespace cumemshim {

void TrackingPool::GraphLaunched(Handle executable) {
  const GraphPlans& plans = graphs_.plans();
  const std::shared_ptr<const GraphPlan> plan = plans.InUse() ? plans.PlanOf(executable) : nullptr;
  if (plan == nullptr) return;
  for (const Address address : plan->frees)
    tracker_.Free(address, SiteId::kUnknown, [](const Block* /*block*/) { return true; });
  // A graph that frees on relaunch gives the same addresses again, which replaces their records.
  for (const auto& [address, block] : plan->allocates) tracker_.Adopt(address, block);
}

void TrackingPool::ContextCreated(int device) {
  CommittedAccount& account = ledger_.account(device);
  account.SetBeforeTeardown(std::nullopt);
  ledger_.ForgetAbandoned(device, Kind::kHidden);
  // Every context takes memory, so seeing none means that the kernel's requests are unseen.
  if (account.committed() == 0) estimator_.StopTrustingKernel(device);
}

void TrackingPool::ContextDestroyed(int device, absl::FunctionRef<bool(Handle)> is_that_context,
                                    std::optional<Breakdown> before) {
  const auto went_with_it = [&](const Block& block) {
    return block.device == device && block.context != Handle{} && is_that_context(block.context);
  };
  const std::vector<SlabCacheContents> closed = slabs_.CloseCaches(device, is_that_context);
  const bool carried_on = !tracker_.HasAbandoned(device);
  std::vector<PlacedBlock> gone = tracker_.Abandon(device, went_with_it);
  spill_heap_.FinishIf(went_with_it);
  const std::vector<PlacedBlock> gone_objects = objects_.AbandonIf(went_with_it);
  {
    const ScopedLock lock(mutex_);
    std::vector<PlacedBlock>& abandoned = ended_[device].abandoned;
    if (carried_on) abandoned.clear();
    abandoned.insert(abandoned.end(), gone.begin(), gone.end());
    abandoned.insert(abandoned.end(), gone_objects.begin(), gone_objects.end());
  }
  ledger_.account(device).SetBeforeTeardown(before);
  if (!before) return ledger_.ForgetAbandoned(device, Kind::kHidden);
  analyzer_.RememberTeardown(device, std::move(gone), closed, sub_allocators_.Abandon(device));
}

void TrackingPool::DeviceReset(int device) {
  const ScopedLock lock(mutex_);
  ended_[device].reset_at = WorkStamp(ledger_.region().progress.Read().Work()).work();
}

std::vector<TrackingPool::Unfreed> TrackingPool::ListUnfreed(
    absl::FunctionRef<bool(SiteId)> wanted) {
  std::vector<Unfreed> unfreed;
  const auto add = [&](const std::vector<PlacedBlock>& blocks) {
    for (const auto& [address, block] : blocks) {
      const bool is_handle = block.kind == Kind::kArray || IsObject(block.kind);
      if (wanted(block.site))
        unfreed.push_back({{block, {{Index(address), is_handle ? 0 : block.size}}}});
    }
  };
  add(blocks_.List());
  add(objects_.List());
  for (VirtualMemory::Named& named : virtual_memory_.List()) {
    if (wanted(named.block.site)) unfreed.push_back({std::move(named)});
  }
  const ScopedLock lock(mutex_);
  for (Unfreed& live : unfreed)
    live.survived_reset = live.block.born.work() < ended_[live.block.device].reset_at;
  for (int device = 0; device < ledger_.device_count(); ++device) {
    if (tracker_.HasAbandoned(device)) add(ended_[device].abandoned);
  }
  return unfreed;
}

Snapshot TrackingPool::TakeSnapshot() {
  LiveRecords live{analyzer_.MeasureForReport(), diagnosis_.AllocatorsAtLastOom()};
  for (int device = 0; device < ledger_.device_count(); ++device)
    live.moments.push_back(ledger_.ReadMoments(device));
  Snapshot snapshot = ReadSnapshot(ledger_, ledger_.Now(), std::move(live));
  snapshot.scopes = scopes_.Read();
  return snapshot;
}

}  // namespace cumemshim
