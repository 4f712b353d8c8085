// The hooks by number: their names, our wrappers, and the driver's own functions behind them.
#pragma once

#include <cstddef>
#include <optional>

namespace cumemshim {

enum class HookId : std::size_t {
#define HOOK(symbol, parameters, arguments, handler) k_##symbol,
#define MARKER(symbol, purpose) k_##symbol,
#include "shim/hooks/hooks.inc"
#undef HOOK
#undef MARKER
  kCount
};
inline constexpr auto kHookCount = static_cast<std::size_t>(HookId::kCount);

// None of these allocates: dlsym is called by allocators and sanitizers while they start.
const char* HookName(HookId hook);
std::optional<HookId> FindHook(const char* name);
void* Wrapper(HookId hook);

// Loads the driver if need be. Null if there is none, or if it lacks the function.
void* RealFunction(HookId hook);
// Our wrapper if `function` is a function of the driver that we wrap, else `function`.
void* Substitute(void* function);

}  // namespace cumemshim
