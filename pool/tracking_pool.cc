#include "pool/tracking_pool.h"

#include "absl/cleanup/cleanup.h"
#include "pool/fragmentation.h"

namespace cumemshim {

TrackingPool::TrackingPool(Region& region, Clock clock)
    : clock_(clock), start_(clock()), ledger_(region) {}

void TrackingPool::AddDevice(const DeviceInfo& info, Limit warn) {
  const int device = ledger_.device_count();
  estimators_[device] = std::make_unique<Estimator>(ledger_, device);
  ledger_.AddDevice(info, warn);
}

bool TrackingPool::IsEstimated(const Block& block) const {
  return IsOnGpu(block.kind) && !ledger_.account(block.device).TrustsKernel();
}

void TrackingPool::Allocate(Block block, Upstream& upstream) {
  if (IsEstimated(block)) {
    AllocateEstimated(block, upstream);
  } else {
    Forward(block, upstream);
  }
}

void TrackingPool::AllocateEstimated(const Block& block, Upstream& upstream) {
  DeviceAccount& account = ledger_.account(block.device);
  const Bytes growth = estimators_[block.device]->GrowthFor(block);
  const Admission admission = account.Admit(growth, /*may_refuse=*/true);
  const absl::Cleanup settle = [&] {
    if (!admission.refused) account.Settle(growth, PurposeOf(block.kind), 0);
  };
  upstream.Judged(block.device, growth, admission);
  if (!admission.refused) Forward(block, upstream);
}

void TrackingPool::Forward(Block block, Upstream& upstream) {
  const std::optional<Allocation> made = upstream.Allocate();
  if (!made || made->address == Address{}) return;
  block.size = made->size;
  // The driver has just been given at least this much. If we did not see that, we are blind.
  if (IsOnGpu(block.kind) && !IsEstimated(block) &&
      ledger_.account(block.device).committed() < block.size) {
    StopTrustingKernel(block.device);
  }
  if (block.kind == Kind::kVirtual || block.kind == Kind::kHostVirtual) {
    virtual_memory_.Created(static_cast<Handle>(made->address), block);
  } else {
    Insert(made->address, block);
  }
}

void TrackingPool::Insert(Address address, const Block& block) {
  if (const std::optional<Block> stale = blocks_.Insert(address, block)) {
    ledger_.Credit(*stale);
    Unplace(address, *stale);
  }
  if (IsEstimated(block)) estimators_[block.device]->Add(address, block);
  ledger_.Charge(block);
}

void TrackingPool::Unplace(Address address, const Block& block) {
  if (IsEstimated(block)) estimators_[block.device]->Remove(address, block);
}

std::optional<Block> TrackingPool::Free(Address address, absl::FunctionRef<bool()> upstream) {
  // The record goes first, since another thread may be given this address at once.
  const std::optional<Block> block = blocks_.Take(address);
  if (block) {
    ledger_.Credit(*block);
    Unplace(address, *block);
  }
  if (!upstream() && block) Insert(address, *block);
  return block;
}

void TrackingPool::ContextDestroyed(int device, absl::FunctionRef<bool(Handle)> is_that_context,
                                    std::optional<Breakdown> before) {
  const auto went_with_it = [&](const Block& block) {
    return block.device == device && block.context != Handle{} && is_that_context(block.context);
  };
  for (const auto& [address, block] : blocks_.TakeIf(went_with_it)) {
    ledger_.Abandon(block);
    Unplace(address, block);
  }
  ledger_.account(device).SetBeforeTeardown(before);
}

void TrackingPool::ContextCreated(int device) {
  DeviceAccount& account = ledger_.account(device);
  account.SetBeforeTeardown(std::nullopt);
  ledger_.ForgetAbandoned(device);
  // No context comes free of charge.
  if (account.committed() == 0) StopTrustingKernel(device);
}

void TrackingPool::StopTrustingKernel(int device) {
  const std::lock_guard lock(distrust_mutex_);
  if (!ledger_.account(device).TrustsKernel()) return;
  ledger_.account(device).StopTrustingKernel();
  for (const auto& [address, block] : blocks_.List()) {
    if (block.device == device) estimators_[device]->Add(address, block);
  }
}

bool TrackingPool::Record(Event event) {
  event.nanoseconds = clock_() - start_;
  return ledger_.events().Add(event);
}

Snapshot TrackingPool::TakeSnapshot() {
  Snapshot snapshot = ReadSnapshot(ledger_, MeasureAllocators(ledger_, blocks_.List()));
  snapshot.nanoseconds = clock_() - start_;
  return snapshot;
}

}  // namespace cumemshim
