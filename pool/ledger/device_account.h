#pragma once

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
  Bytes limit = 0;      // The budget, or else what the device can give.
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
  // The budget if there is one, else what the device can give this process.
  Bytes limit() const { return HasBudget() ? record_.budget : capacity_.load(); }
  Bytes capacity() const { return capacity_; }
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
  std::atomic<Bytes> committed_ = 0;
  // While committed is at its peak, the in use that at_peak shows; otherwise unlimited.
  std::atomic<Bytes> in_use_to_beat_ = kUnlimited;
};

}  // namespace cumemshim
