#include "shim/hooks/hook_table.h"

#include <array>
#include <atomic>
#include <cstring>

#include "pool/units.h"
#include "shim/driver/loader.h"
#include "shim/process/guard.h"

namespace cumemshim {
namespace {

constexpr std::array<const char*, kHookCount> kNames = {
#define HOOK(symbol, parameters, arguments, handler) #symbol,
#define MARKER(symbol, purpose) #symbol,
#include "shim/hooks/hooks.inc"
#undef HOOK
#undef MARKER
};

constinit std::array<std::atomic<void*>, kHookCount> real_functions{};
constinit std::atomic<bool> resolved = false;

// Threads that race here store the same values. A lock could deadlock with the loader's.
void Resolve(Load load) {
  if (resolved.load(std::memory_order_acquire)) return;
  const ErrnoKeeper keep_errno;
  void* const driver = OpenDriver(load);
  if (driver == nullptr) return;
  for (std::size_t i = 0; i < kHookCount; ++i) real_functions[i] = FindQuietly(driver, kNames[i]);
  resolved = true;
}

}  // namespace

const char* HookName(HookId hook) { return kNames[Index(hook)]; }

std::optional<HookId> FindHook(const char* name) {
  if (name == nullptr || name[0] != 'c' || name[1] != 'u') return std::nullopt;
  for (std::size_t i = 0; i < kHookCount; ++i) {
    if (std::strcmp(name, kNames[i]) == 0) return static_cast<HookId>(i);
  }
  return std::nullopt;
}

void* RealFunction(HookId hook) {
  Resolve(Load::kIfNeeded);
  return real_functions[Index(hook)].load(std::memory_order_relaxed);
}

void* Substitute(void* function) {
  if (function == nullptr) return nullptr;
  Resolve(Load::kNever);
  for (std::size_t i = 0; i < kHookCount; ++i) {
    if (real_functions[i] == function) return Wrapper(static_cast<HookId>(i));
  }
  return function;
}

}  // namespace cumemshim
