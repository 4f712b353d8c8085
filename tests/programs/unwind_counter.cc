// A preload that counts how often a stack is walked.
#include <dlfcn.h>
#include <unwind.h>

#include <atomic>

#define EXPORT extern "C" __attribute__((visibility("default")))

static std::atomic<int> walks = 0;

EXPORT int StackWalks() { return walks; }

// NOLINTNEXTLINE(bugprone-reserved-identifier)
EXPORT _Unwind_Reason_Code _Unwind_Backtrace(_Unwind_Trace_Fn step, void* state) {
  static const auto real =
      reinterpret_cast<decltype(&_Unwind_Backtrace)>(dlsym(RTLD_NEXT, "_Unwind_Backtrace"));
  ++walks;
  return real(step, state);
}
