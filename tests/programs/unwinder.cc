// An interposer behind the shim that throws, or waits to be cancelled.
#include "tests/programs/unwinder.h"

#include <cuda.h>
#include <dlfcn.h>
#include <unistd.h>

#include <stdexcept>
#include <string>

namespace {

void Throw() {
  static int count = 0;
  throw std::runtime_error(std::to_string(++count));
}

}  // namespace

#define EXPORT extern "C" [[gnu::visibility("default")]]

EXPORT CUresult Allocate(CUdeviceptr* out, size_t size) __asm__("cuMemAlloc_v2");
CUresult Allocate(CUdeviceptr* out, size_t size) {
  if (size == kSizeThatThrows) Throw();
  if (size == kSizeThatSleeps) pause();
  return reinterpret_cast<decltype(&Allocate)>(dlsym(RTLD_NEXT, "cuMemAlloc_v2"))(out, size);
}

EXPORT CUresult Create(CUcontext* out, unsigned flags, CUdevice device) __asm__("cuCtxCreate_v2");
CUresult Create(CUcontext* out, unsigned flags, CUdevice device) {
  if (flags == kFlagsThatThrow) Throw();
  return reinterpret_cast<decltype(&Create)>(dlsym(RTLD_NEXT, "cuCtxCreate_v2"))(out, flags,
                                                                                 device);
}
