#pragma once

#include <atomic>
#include <mutex>
#include "absl/functional/function_ref.h"
#include "pool/budget/allowance.h"
#include "pool/system/ram_source.h"

namespace cumemshim {

// System RAM, where GPU memory comes out of it: the floor, the warning, and this process's part.
class RamAccount {
 public:
  // How the memory is being taken: by a kernel request on an integrated GPU, or by pinning.
  enum class Route { kKernel, kPinning };

  // `record` is kept up to date, for whoever reads the region.
  RamAccount(RamSource& source, SystemFigures& record, Bytes floor, Limit warn, bool integrated);

  bool HasFloor() const { return floor_ != 0; }
  bool integrated() const { return integrated_; }

  // Unless refused, holds `hold`. With no bytes it only looks for a reason to warn.
  Admission Admit(Bytes bytes, bool may_refuse, Bytes hold);
  void Hold(Bytes bytes) { held_ += bytes; }
  void EndHold(Bytes bytes) { held_ -= bytes; }
  Gauge Read();

  // These make the call, and learn from what the kernel's figures do meanwhile.
  bool Take(Bytes bytes, Route route, absl::FunctionRef<bool()> call);
  bool Give(Bytes bytes, absl::FunctionRef<bool()> call);

  // What this process has on its integrated GPU, pinned memory included, and has pinned.
  void SetCommitted(Bytes bytes) { committed_ = bytes; }
  void AddPinned(Bytes bytes) { pinned_ += bytes; }
  void RemovePinned(Bytes bytes) { pinned_ -= bytes; }

  SystemFigures Figures();

 private:
  // Other threads and the driver's pool can hide an allocation, so a "no" is asked again.
  class Question {
   public:
    bool IsOpen() const { return answer_ != Inclusion::kYes && asked_ < 4; }
    void Answer(Bytes rise, Bytes taken);
    Inclusion answer() const { return answer_; }

   private:
    std::atomic<Inclusion> answer_ = Inclusion::kUnknown;
    std::atomic<int> asked_ = 0;
  };

  Gauge GaugeOf(const RamReading& ram);
  Bytes PoolEstimate(const RamReading& ram);
  Bytes ProcessCpu(Bytes resident) const;

  RamSource& source_;
  SystemFigures& record_;
  const Bytes floor_;
  const Limit warn_;
  const bool integrated_;
  std::atomic<Bytes> held_ = 0;
  std::atomic<Bytes> committed_ = 0;
  std::atomic<Bytes> pinned_ = 0;
  Question in_rss_;
  Question pinned_in_rss_;
  Question in_cgroup_;

  std::mutex mutex_;
  Tripwire low_;
  bool exhausted_ = false;
  Bytes not_returned_ = 0;  // Freed, and never seen to become available.
  Bytes least_foreign_ = kUnlimited;
};

}  // namespace cumemshim
