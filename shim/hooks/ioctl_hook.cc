// Hands the NVIDIA driver's requests to the kernel monitor. Any other ioctl goes straight through.
#include <dlfcn.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <atomic>
#include <cstdarg>

#include "shim/driver/loader.h"
#include "shim/process/export.h"
#include "shim/process/guard.h"
#include "shim/process/shim.h"

namespace cumemshim {
namespace {

using IoctlFunction = int (*)(int, unsigned long, ...);

constexpr unsigned kNvidiaMajor = 195;
constinit std::atomic<IoctlFunction> next_ioctl = nullptr;

IoctlFunction NextIoctl() {
  if (next_ioctl == nullptr) next_ioctl = reinterpret_cast<IoctlFunction>(Find(RTLD_NEXT, "ioctl"));
  return next_ioctl;
}

// Programs call ioctl in signal handlers, where the look-up would not be safe.
[[gnu::constructor]] void FindIoctlEarly() { NextIoctl(); }

// Framebuffers use the same request numbers.
bool IsNvidiaDevice(int fd) {
  const ErrnoKeeper keep_errno;
  struct stat status {};
  return fstat(fd, &status) == 0 && S_ISCHR(status.st_mode) &&
         major(status.st_rdev) == kNvidiaMajor;
}

// Adds its lifetime to the hooked call that this thread is in, if any.
class KernelTimer {
 public:
  KernelTimer() : start_(call_ != nullptr ? MonotonicNanoseconds() : 0) {}
  KernelTimer(const KernelTimer&) = delete;
  KernelTimer& operator=(const KernelTimer&) = delete;
  ~KernelTimer() {
    if (call_ != nullptr) call_->kernel_nanoseconds += MonotonicNanoseconds() - start_;
  }

 private:
  CallMarker* const call_ = current_call;
  const std::uint64_t start_;
};

int Watch(Shim& shim, int fd, unsigned long number, void* argument) {
  std::optional<int> result;
  int error = errno;
  const auto forward = [&] {
    const Bookkeeping paused(false);
    errno = error;
    result = NextIoctl()(fd, number, argument);
    error = errno;
    return *result == 0;
  };
  Guard([&] {
    RmRequest request(number, argument);
    CallMarker outside_hooks;
    CallMarker& call = current_call != nullptr ? *current_call : outside_hooks;
    if (!shim.kernel().Watch(request, call, forward)) result = 0;
    if (outside_hooks.warning) shim.pool().Record(outside_hooks.warning->AsEvent());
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
  Shim* const shim = RmRequest::MayMatter(number) && IsNvidiaDevice(fd) ? Shim::Get() : nullptr;
  const KernelTimer timer;
  return shim != nullptr ? Watch(*shim, fd, number, argument) : NextIoctl()(fd, number, argument);
}

}  // namespace cumemshim
