#include "shim/driver/contexts.h"

#include <algorithm>
#include <utility>

namespace cumemshim {

void Contexts::PrimaryStarted(int device) {
  const std::lock_guard lock(mutex_);
  if (!std::exchange(primary_active_[device], true)) pool_.ContextCreated(device);
}

void Contexts::PrimaryEnded(int device, const Breakdown& before) {
  const std::lock_guard lock(mutex_);
  if (!std::exchange(primary_active_[device], false)) return;
  // A green context has a handle of its own, but its memory is the primary context's.
  const auto is_primary = [&](Handle context) { return !created_.contains(context); };
  pool_.ContextDestroyed(device, is_primary, IfLast(device, before));
}

void Contexts::Created(Handle context, int device) {
  const std::lock_guard lock(mutex_);
  created_[context] = device;
  pool_.ContextCreated(device);
}

void Contexts::Destroyed(Handle context, const Breakdown& before) {
  const std::lock_guard lock(mutex_);
  const auto entry = created_.extract(context);
  if (entry.empty()) return;
  const auto is_this = [&](Handle other) { return other == context; };
  pool_.ContextDestroyed(entry.mapped(), is_this, IfLast(entry.mapped(), before));
}

std::optional<int> Contexts::DeviceOf(Handle context) const {
  const std::lock_guard lock(mutex_);
  const auto entry = created_.find(context);
  return entry == created_.end() ? std::nullopt : std::optional(entry->second);
}

std::optional<Breakdown> Contexts::IfLast(int device, const Breakdown& before) const {
  const bool others = primary_active_[device] ||
                      std::any_of(created_.begin(), created_.end(),
                                  [&](const auto& entry) { return entry.second == device; });
  return others ? std::nullopt : std::optional(before);
}

}  // namespace cumemshim
