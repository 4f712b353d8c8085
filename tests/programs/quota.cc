// Another interposer. It refuses large blocks, finds the driver by its handle, and allocates for
// itself while it holds its lock.
#include <cuda.h>
#include <dlfcn.h>

#include <mutex>

namespace {

std::mutex mutex;

CUresult AllocateInDriver(CUdeviceptr* out, size_t size) {
  void* const real = dlsym(dlopen("libcuda.so.1", RTLD_LAZY), "cuMemAlloc_v2");
  return reinterpret_cast<decltype(&AllocateInDriver)>(real)(out, size);
}

}  // namespace

#define EXPORT extern "C" [[gnu::visibility("default")]]

EXPORT CUresult Allocate(CUdeviceptr* out, size_t size) __asm__("cuMemAlloc_v2");
CUresult Allocate(CUdeviceptr* out, size_t size) {
  const std::lock_guard lock(mutex);
  return size > size_t{32} << 20 ? CUDA_ERROR_NOT_PERMITTED : AllocateInDriver(out, size);
}

EXPORT CUresult Synchronize() __asm__("cuCtxSynchronize");
CUresult Synchronize() {
  const std::lock_guard lock(mutex);
  CUdeviceptr scratch = 0;
  return AllocateInDriver(&scratch, 1);
}
