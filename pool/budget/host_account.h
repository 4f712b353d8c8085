#pragma once

#include <mutex>
#include "pool/budget/allowance.h"

namespace cumemshim {

// The budget for pinned host memory, which is charged at the sizes asked for.
class HostAccount {
 public:
  explicit HostAccount(const Terms& terms) : allowance_(Limiter::kHostBudget, terms) {}

  Admission Admit(Bytes bytes) {
    const std::lock_guard lock(mutex_);
    return allowance_.Admit(bytes, /*may_refuse=*/true, Gauge{});
  }
  void EndHold(Bytes held) { Change(held, 0, 0); }
  void Add(Bytes bytes) { Change(0, bytes, 0); }
  void Remove(Bytes bytes) { Change(0, 0, bytes); }

 private:
  void Change(Bytes held, Bytes added, Bytes removed) {
    const std::lock_guard lock(mutex_);
    pinned_ += added - removed;
    allowance_.Settle(held, pinned_);
  }

  std::mutex mutex_;
  Allowance allowance_;
  Bytes pinned_ = 0;
};

}  // namespace cumemshim
