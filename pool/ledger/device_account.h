#pragma once

#include <algorithm>
#include <atomic>
#include <mutex>
#include <optional>

#include "pool/limit.h"
#include "pool/region/region.h"

namespace cumemshim {

// The answer to a request for more committed memory.
struct Admission {
  bool refused = false;
  // The request crosses the warning line, and the user has not just been told.
  bool warn = false;
  Bytes committed = 0;  // Before the request.
  Bytes limit = 0;      // The budget, or what the device can give if that is less.
  Cause cause = Cause::kUnknown;
};

struct DeviceFigures {
  Breakdown now;
  Breakdown at_peak;
  Peaks peak;
  std::optional<Breakdown> before_teardown;
  BytesByPurpose committed{};
};

// The figures, peaks and budget of one GPU. In use changes on every call and takes no lock;
// committed changes only when the kernel is involved, and does.
class DeviceAccount {
 public:
  DeviceAccount(DeviceRecord& record, Limit warn);

  void AddInUse(Purpose purpose, Bytes bytes);
  void RemoveInUse(Purpose purpose, Bytes bytes);
  // Managed memory moves to the GPU unseen, so a budget is charged for all of it.
  void AddManaged(Bytes bytes) { managed_ += bytes; }
  void RemoveManaged(Bytes bytes) { managed_ -= bytes; }

  // Unless refused, holds `bytes` against the budget until Settle, so that racing threads cannot
  // share the last of it.
  Admission Admit(Bytes bytes, bool may_refuse);
  // Ends the hold on `admitted`, of which `granted` became committed memory.
  void Settle(Bytes admitted, Purpose purpose, Bytes granted);
  void Release(Purpose purpose, Bytes bytes);

  // Gives up on the kernel's figures for good. From here on only the two calls below count.
  void StopTrustingKernel();
  void Estimate(Purpose purpose, Bytes committed);
  // NVML's total for the process, if it has one. What is not reserved becomes unattributed.
  void SetMeasuredTotal(std::optional<Bytes> total);

  // Tells the account how much the device has free, which other processes change.
  void SetFree(Bytes free);
  void SetBeforeTeardown(std::optional<Breakdown> figures);

  bool TrustsKernel() const { return record_.source == CommittedSource::kKernel; }
  bool HasBudget() const { return record_.budget != kUnlimited; }
  Bytes budget() const { return record_.budget; }
  // What the device can give this process; its size, until SetFree says otherwise.
  Bytes capacity() const { return capacity_; }
  bool KnowsCapacity() const { return knows_capacity_.load(std::memory_order_relaxed); }
  Bytes limit() const { return std::min(budget(), capacity()); }
  // What counts against the budget.
  Bytes charged() const { return committed_ + (HasBudget() ? managed_.load() : 0); }
  Bytes committed() const { return committed_; }
  DeviceFigures Read() const;

 private:
  Breakdown Now() const;
  void CommittedChanged();
  void RecordPeak(const Breakdown& now);
  bool ShouldWarn(Bytes wanted);

  DeviceRecord& record_;
  const Limit warn_;
  mutable std::mutex mutex_;
  Bytes pending_ = 0;
  bool warned_ = false;
  std::atomic<Bytes> capacity_;
  std::atomic<bool> knows_capacity_ = false;
  std::atomic<Bytes> managed_ = 0;
  std::atomic<Bytes> committed_ = 0;
  // While committed is at its peak, the in use that at_peak shows; otherwise unlimited.
  std::atomic<Bytes> in_use_to_beat_ = kUnlimited;
};

}  // namespace cumemshim
