#pragma once

#include <array>
#include <map>
#include <mutex>
#include <optional>

#include "pool/tracking_pool.h"

namespace cumemshim {

// Follows which contexts exist, and tells the pool which blocks go with one. `before` is always the
// GPU's figures from before the call that destroyed it.
class Contexts {
 public:
  explicit Contexts(TrackingPool& pool) : pool_(pool) {}

  void PrimaryStarted(int device);
  void PrimaryEnded(int device, const Breakdown& before);
  void Created(Handle context, int device);
  void Destroyed(Handle context, const Breakdown& before);
  // Nothing for a context that did not come from cuCtxCreate.
  std::optional<int> DeviceOf(Handle context) const;

 private:
  std::optional<Breakdown> IfLast(int device, const Breakdown& before) const;

  TrackingPool& pool_;
  mutable std::mutex mutex_;
  std::array<bool, kMaxDevices> primary_active_{};
  std::map<Handle, int> created_;
};

}  // namespace cumemshim
