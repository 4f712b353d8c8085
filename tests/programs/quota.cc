// Another interposer: it refuses large blocks, and finds the driver by its handle.
#include <cuda.h>
#include <dlfcn.h>

extern "C" [[gnu::visibility("default")]] CUresult Quota(CUdeviceptr* out,
                                                         size_t size) __asm__("cuMemAlloc_v2");
CUresult Quota(CUdeviceptr* out, size_t size) {
  if (size > size_t{32} << 20) return CUDA_ERROR_NOT_PERMITTED;
  return reinterpret_cast<decltype(&Quota)>(
      dlsym(dlopen("libcuda.so.1", RTLD_LAZY), "cuMemAlloc_v2"))(out, size);
}
