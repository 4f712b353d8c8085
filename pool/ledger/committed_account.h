#pragma once

#include <array>
#include <atomic>
#include <optional>

#include "pool/base/clock.h"
#include "pool/base/lock.h"
#include "pool/base/units.h"
#include "pool/budget/budget.h"
#include "pool/budget/ram_account.h"
#include "pool/ledger/in_use_counters.h"
#include "pool/model/block.h"
#include "pool/model/event.h"
#include "pool/model/figures.h"
#include "pool/model/kinds.h"
#include "pool/region/region.h"
#include "pool/region/time_series.h"

namespace cumemshim {

// Keeps the memory that the OS has committed to this process on one GPU, its peak, and the budget
// that limits it. The kernel boundary calls it for each request that it sees, from any thread and
// under the driver's locks. Its own mutex is never held while a file is read.
//
// A request takes two steps. Admit decides and holds the bytes, so that racing threads cannot share
// the last of a budget. Settle ends the hold with what the kernel really gave.
class CommittedAccount {
 public:
  // `peers` is null outside a group, and `ram` is null unless the GPU is integrated.
  CommittedAccount(Region& region, int device, InUseCounters& in_use, RunClock clock, Limit warn,
                   Peers* peers, RamAccount* ram);

  // Decides on a request against the budget and, on an integrated GPU, against the RAM floor.
  Admission Admit(Bytes bytes, bool may_refuse);
  // Ends a hold, of which `granted` became committed memory.
  void Settle(Bytes held, Purpose purpose, Bytes granted);
  void EndHold(Bytes held) { Settle(held, Purpose::kUnattributed, 0); }
  // Credits memory that the kernel has freed. With `hold`, the bytes stay out of other threads'
  // reach until they are settled.
  void Release(Purpose purpose, Bytes bytes, bool hold = false);
  // Brings the totals and the peak up to date after a change in what is in use.
  [[gnu::noinline]] void Recompute();
  // Managed memory moves to a discrete GPU unseen, so the budget is charged for all of it.
  void ChangeManaged(Bytes change);
  // Adds or subtracts a block that lies in host RAM because it did not fit here.
  void ChangeSpilled(const Block& block, bool adds);
  // Notes that an allocation spilled, or would have, rather than take the last `bytes` of the
  // limit.
  void NoteHeadroom(Bytes bytes);
  void CountReclaim(Bytes bytes) {
    ++oom_.reclaims;
    oom_.reclaimed += bytes;
  }
  // Notes that the free bytes in one of our slab caches have gone from `before` to `after`.
  void ChangeCached(Bytes before, Bytes after) {
    nesting_.cached.fetch_add(after - before, std::memory_order_relaxed);
  }

  // Gives up on the kernel's figures for good. From here on only Estimate and SetMeasuredTotal
  // change the committed figure.
  void StopTrustingKernel(FallbackReason why);
  void Estimate(Purpose purpose, Bytes committed);
  // Takes NVML's total for the process, if it has one. What is not reserved becomes unattributed.
  // Other threads may allocate or free while NVML is asked, so `reserved_before` is the figure from
  // just before. Going by the lower of the two errs towards too much, which keeps the budget.
  void SetMeasuredTotal(std::optional<Bytes> total, Bytes reserved_before);

  // Takes how much the device has free, which other processes change.
  void SetFree(Bytes free);
  // Takes the most that the kernel driver's limit on this process's cgroup leaves to the process.
  void SetCgroupRoom(Bytes room) { cgroup_room_ = room; }
  void SetCommitsManaged(bool commits);
  void SetStack(DriverStack stack) { record_.stack = stack; }
  // Keeps the figures from just before the GPU's last context ended, or drops them.
  void SetBeforeTeardown(std::optional<Breakdown> figures);

  // None of these takes a lock.
  bool TrustsKernel() const { return record_.source == CommittedSource::kKernel; }
  bool HasBudget() const { return record_.budget != kUnlimited; }
  bool MayRefuse() const { return HasBudget() || (ram_ != nullptr && ram_->HasFloor()); }
  RamAccount* ram() const { return ram_; }
  DriverStack stack() const { return record_.stack; }
  Bytes budget() const { return record_.budget; }
  Bytes total() const { return record_.total; }
  Bytes cgroup_room() const { return cgroup_room_; }
  Bytes managed() const { return managed_; }
  Bytes committed() const { return committed_; }
  // The limit is what the device can give this process: its size, until SetFree says otherwise.
  Usage ReadDevice() const { return {Limiter::kDevice, committed_, capacity_}; }
  // The limit is the tighter of the budget and the device, as they were last seen.
  Usage ReadLimit() const { return {.used = committed_ + managed_, .limit = limit_}; }
  bool IsNearLimit(Bytes more) const { return ReadLimit().IsNearLimit(more); }

  // In a group this reads a file, to leave out the members that have died.
  Usage ReadBudget() const;
  DeviceFigures Read() const;
  // Returns the timeline's series of reserved, of committed and of spilled memory.
  std::array<Series, 3> ReadSeries() const;
  // Returns the highest committed figure since the last call. Scopes are built on it.
  Bytes TakeRecentPeak();

 private:
  Breakdown Now() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void CommittedChanged(Bytes settled = 0) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void RecordPeak(const Breakdown& now) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void RecordMargin() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void RecordLimit() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  // The mutex also guards the fields of the record that are not atomic.
  mutable Mutex mutex_;
  DeviceRecord& record_;
  NestingRecord& nesting_;
  FrameworkRecords& frameworks_;
  TimelineRecord& timeline_ ABSL_GUARDED_BY(mutex_);
  OomRecord& oom_;
  Series& spill_timeline_ ABSL_GUARDED_BY(mutex_);
  InUseCounters& in_use_;
  const RunClock clock_;
  Peers* const peers_;
  RamAccount* const ram_;
  const bool warns_at_size_;
  Budget budget_ ABSL_GUARDED_BY(mutex_);
  Bytes by_group_ ABSL_GUARDED_BY(mutex_) = 0;  // What the other members held when last seen.
  Bytes recent_peak_ ABSL_GUARDED_BY(mutex_) = 0;
  Bytes headroom_ ABSL_GUARDED_BY(mutex_) = 0;
  bool has_spilled_async_ ABSL_GUARDED_BY(mutex_) = false;
  std::atomic<Bytes> capacity_;
  std::atomic<Bytes> limit_;
  std::atomic<Bytes> cgroup_room_ = kUnlimited;
  std::atomic<Bytes> managed_ = 0;
  std::atomic<Bytes> committed_ = 0;
};

// Returns what other processes hold on the GPU, going by what the device can still give.
Bytes HeldByOthers(const CommittedAccount& account);
// Returns why a request ran into `usage`'s limit. Other processes are to blame if it would fit
// without them, and they hold either more than this one or a good part of the GPU.
Cause CauseOf(const CommittedAccount& account, const Usage& usage, Bytes shortfall);

}  // namespace cumemshim
