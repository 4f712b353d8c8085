#pragma once

#include <mutex>
#include "pool/budget/allowance.h"

namespace cumemshim {

// The budget for pinned host memory, which is charged at the sizes that the driver is asked for.
class HostAccount {
 public:
  explicit HostAccount(const Terms& terms) : allowance_(Limiter::kHostBudget, terms) {}

  Admission Admit(Bytes bytes) {
    const std::lock_guard lock(mutex_);
    return allowance_.Admit(bytes, /*may_refuse=*/true, Gauge{});
  }
  Gauge Read() const {
    const std::lock_guard lock(mutex_);
    return allowance_.Read();
  }
  void EndHold(Bytes held) { Change(0, held); }
  void Change(Bytes change, Bytes held = 0) {
    const std::lock_guard lock(mutex_);
    pinned_ += change;
    allowance_.Settle(held, pinned_);
  }

 private:
  mutable std::mutex mutex_;
  Allowance allowance_;
  Bytes pinned_ = 0;
};

}  // namespace cumemshim
