// The entry to the second boundary. It hands the requests that a kernel decoder wants to that
// decoder. Any other ioctl goes straight through.
#include <cerrno>
#include <cstdarg>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "pool/abi/nvmap.h"
#include "pool/base/clock.h"
#include "shim/core/shim.h"
#include "shim/entry/startup.h"
#include "shim/intercept/external_memory.h"
#include "shim/kernel/call_marker.h"
#include "shim/os/export.h"
#include "shim/os/guard.h"
#include "shim/os/loader.h"

namespace cumemshim {
namespace {

constinit NextFunction<int(int, unsigned long, ...)> next_ioctl("ioctl");

// Programs call ioctl in signal handlers, where the look-up would not be safe.
[[gnu::constructor]] void FindIoctlEarly() { next_ioctl.Get(); }

// Adds its lifetime to the kernel's time in the hooked call that this thread is in, if any.
class KernelTimer {
 public:
  KernelTimer() = default;
  KernelTimer(const KernelTimer&) = delete;
  KernelTimer& operator=(const KernelTimer&) = delete;
  ~KernelTimer() {
    if (call_ != nullptr) call_->outcome.nanoseconds += stopwatch_.Nanoseconds();
  }

 private:
  CallMarker* const call_ = current_call;
  const Stopwatch stopwatch_{};
};

// Whatever happens in the decoder, the kernel gets the request once unless it is refused, and the
// caller gets the kernel's result and errno.
int DecodeAndForward(Shim& shim, KernelDecoder& decoder, int fd, IoctlRequest request) {
  std::optional<int> result;
  int error = errno;
  const auto forward = [&] {
    const Bookkeeping paused(false);
    errno = error;
    result = next_ioctl.Get()(fd, request.number, request.argument);
    error = errno;
    return *result == 0 ? 0 : error != 0 ? error : EIO;
  };
  const bool is_our_own_call = InBookkeeping();
  Guard([&] {
    if (TrackingShim() == nullptr && !is_our_own_call && nvmap::IsAlloc(request.number))
      StartForCamera();
    CallMarker outside_hooks;
    outside_hooks.intent.may_be_external = !is_our_own_call;
    CallMarker& call = current_call != nullptr ? *current_call : outside_hooks;
    if (const std::optional<int> refusal = decoder.Decode(request, call, forward)) {
      result = *refusal == 0 ? 0 : -1;
      if (*refusal != 0) error = *refusal;
    }
    FollowUpExternalRequest(shim, outside_hooks);
  });
  if (!result) forward();
  errno = error;
  return *result;
}

}  // namespace

CUMEMSHIM_EXPORT int Wrap_ioctl(int fd, unsigned long number, ...) __asm__("ioctl");
int Wrap_ioctl(int fd, unsigned long number, ...) {
  va_list arguments;
  va_start(arguments, number);
  void* const argument = va_arg(arguments, void*);
  va_end(arguments);

  // A signal handler may have interrupted this thread while it held the very locks that a decoder
  // needs. Such a request goes uncounted.
  const std::optional<std::size_t> decoder =
      MayHoldLedgerLocks() ? std::nullopt : KernelDecoders::Match(fd, number);
  Shim* const shim = decoder ? GetOrCreateShim() : nullptr;
  const KernelTimer timer;
  return shim != nullptr ? DecodeAndForward(*shim, shim->decoders[*decoder], fd, {number, argument})
                         : next_ioctl.Get()(fd, number, argument);
}

}  // namespace cumemshim
