#pragma once

#include <optional>

#include "pool/base/lock.h"
#include "pool/base/units.h"

namespace cumemshim {

// Bounds the host RAM that a process takes for memory that has spilled from its GPUs. The hooks
// call it from any thread. It takes no other lock while it holds its own.
class SpillQuota {
 public:
  // A share is of the RAM that is available when spilling starts.
  void SetLimit(Limit limit) {
    const ScopedLock lock(mutex_);
    setting_ = limit;
  }

  enum class Answer { kFits, kOverLimit, kNoRam };
  // Says whether there is room for a request. `available` is the RAM above the floor now.
  Answer Check(Bytes bytes, Bytes available) const {
    const ScopedLock lock(mutex_);
    return CheckLocked(bytes, available);
  }
  // Does the same, and takes the bytes if they fit. Settle must follow once the driver has
  // answered, for until then `available` does not show them.
  Answer Take(Bytes bytes, Bytes available) {
    const ScopedLock lock(mutex_);
    const Answer answer = CheckLocked(bytes, available);
    if (answer != Answer::kFits) return answer;
    limit_ = LimitFor(available);
    taken_ += bytes;
    unsettled_ += bytes;
    return answer;
  }
  void Settle(Bytes bytes, bool was_granted) {
    const ScopedLock lock(mutex_);
    unsettled_ -= bytes;
    if (!was_granted) taken_ -= bytes;
  }
  void GiveBack(Bytes bytes) {
    const ScopedLock lock(mutex_);
    taken_ -= bytes;
  }

  Bytes ReadLimit(Bytes available) const {
    const ScopedLock lock(mutex_);
    return LimitFor(available);
  }

 private:
  Bytes LimitFor(Bytes available) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return limit_.value_or(setting_.Of(available));
  }
  Answer CheckLocked(Bytes bytes, Bytes available) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (SaturatingAdd(taken_, bytes) > LimitFor(available)) return Answer::kOverLimit;
    return SaturatingAdd(unsettled_, bytes) > available ? Answer::kNoRam : Answer::kFits;
  }

  mutable Mutex mutex_;
  Limit setting_ ABSL_GUARDED_BY(mutex_);
  std::optional<Bytes> limit_ ABSL_GUARDED_BY(mutex_);
  Bytes taken_ ABSL_GUARDED_BY(mutex_) = 0;
  Bytes unsettled_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace cumemshim
