#pragma once

#include <atomic>
#include <cstdint>

#include "pool/base/lock.h"
#include "pool/base/units.h"
#include "pool/model/figures.h"
#include "pool/model/kinds.h"
#include "pool/region/region.h"
#include "pool/region/time_series.h"

namespace cumemshim {

// Counts the memory that is in use on one GPU, and its peak. The Ledger changes these counters at
// every allocation and free, under this object's spin lock. The same lock covers the counters of
// the GPU's call sites, which is cheaper than an atomic addition to each.
//
// Once a sub-allocator such as PyTorch has reported a tensor, its segments stop counting as in use,
// and the tensors inside them count instead.
class alignas(64) InUseCounters {
 public:
  InUseCounters(Region& region, int device)
      : record_(region.devices[device]),
        nesting_(region.nesting[device]),
        frameworks_(region.frameworks[device]),
        series_(region.timelines[device].in_use) {}

  SpinLock& lock() const ABSL_LOCK_RETURNED(lock_) { return lock_; }

  // These two return whether the change may have moved committed memory, or made a fuller peak of
  // it. If so, the caller lets go of the lock and calls CommittedAccount::Recompute.
  [[nodiscard]] bool ChangeBlocks(Purpose purpose, Bytes bytes, bool adds)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);
  [[nodiscard]] bool ChangeTensors(Framework framework, Bytes bytes, bool adds)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);
  // Comes just before ChangeBlocks, for a block that is a sub-allocator's segment.
  [[gnu::noinline]] void ChangeSegments(Framework framework, Bytes bytes, bool adds)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);
  // Adds the present level to the timeline after a change, and returns it.
  Bytes AddToTimeline(std::uint64_t now) ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_) {
    const Bytes level = record_.sees_tensors.load(std::memory_order_relaxed)
                            ? InUseByTensors()
                            : record_.total_in_use.load(std::memory_order_relaxed);
    series_.Set(now, level);
    return level;
  }

  // Returns what is in use now, and its highest value since the last call. Scopes are built on it.
  Level TakeRecent() ABSL_LOCKS_EXCLUDED(lock_);
  Series ReadSeries() const ABSL_LOCKS_EXCLUDED(lock_);
  // While committed memory is at its peak, the account passes the in-use figure that it has saved
  // for that peak, so that a fuller moment can replace it. At other times it passes kUnlimited.
  void SetLevelToBeat(Bytes in_use) { level_to_beat_ = in_use; }

 private:
  Bytes InUseByTensors() const;
  bool RaisePeakByTensors() ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);

  mutable SpinLock lock_;
  DeviceRecord& record_;
  NestingRecord& nesting_;
  FrameworkRecords& frameworks_;
  Series& series_ ABSL_GUARDED_BY(lock_);
  Bytes recent_by_blocks_ ABSL_GUARDED_BY(lock_) = 0;
  Bytes recent_by_tensors_ ABSL_GUARDED_BY(lock_) = 0;
  std::atomic<Bytes> level_to_beat_ = kUnlimited;
};

}  // namespace cumemshim
