// Defines an exported function for each hook. A program that is linked against the driver binds to
// these directly; dlsym and cuGetProcAddress hand out the same ones.
#include <cstdint>

#include "shim/hooks/handlers.h"
#include "shim/hooks/hook_table.h"
#include "shim/process/export.h"

namespace cumemshim {
namespace {

// A marker needs no signature: every argument is an integer or a pointer, and on x86-64 and
// AArch64 each takes one word, so passing on as many words as the longest has will do for all.
using Word = std::uintptr_t;
#define MARKER_PARAMETERS \
  (Word a, Word b, Word c, Word d, Word e, Word f, Word g, Word h, Word i, Word j, Word k)
#define MARKER_ARGUMENTS (a, b, c, d, e, f, g, h, i, j, k)

}  // namespace

// The assembler name keeps these clear of cuda.h, whose macros rename many of them.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define DEFINE_HOOK(wrapper, hook, name, parameters, arguments, handler)        \
  CUMEMSHIM_EXPORT CUresult wrapper parameters __asm__(name);                   \
  CUresult wrapper parameters {                                                 \
    const auto real = reinterpret_cast<decltype(&wrapper)>(RealFunction(hook)); \
    if (real == nullptr) return CUDA_ERROR_NOT_SUPPORTED;                       \
    const auto forward = [&] { return real arguments; };                        \
    const Call call{name, forward};                                             \
    return handler;                                                             \
  }
// NOLINTEND(bugprone-macro-parentheses)
#define HOOK(symbol, parameters, arguments, handler) \
  DEFINE_HOOK(Wrap_##symbol, HookId::k_##symbol, #symbol, parameters, arguments, handler)
#define MARKER(symbol, purpose)                                                                \
  DEFINE_HOOK(Wrap_##symbol, HookId::k_##symbol, #symbol, MARKER_PARAMETERS, MARKER_ARGUMENTS, \
              Mark(call, Purpose::purpose))
#include "shim/hooks/hooks.inc"
#undef HOOK
#undef MARKER

void* Wrapper(HookId hook) {
  switch (hook) {
#define HOOK(symbol, parameters, arguments, handler) \
  case HookId::k_##symbol:                           \
    return reinterpret_cast<void*>(&Wrap_##symbol);
#define MARKER(symbol, purpose) \
  case HookId::k_##symbol:      \
    return reinterpret_cast<void*>(&Wrap_##symbol);
#include "shim/hooks/hooks.inc"
#undef HOOK
#undef MARKER
    case HookId::kCount:
      break;
  }
  return nullptr;
}

}  // namespace cumemshim
