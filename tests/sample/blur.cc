#include "blur.h"

#include <cuda.h>
#include <cumemshim.h>

namespace {

CUdeviceptr GammaTable() {
  static CUdeviceptr table = 0;
  if (table == 0) cuMemAlloc(&table, 4096);
  return table;
}

bool Convolve(std::size_t bytes) {
  CUdeviceptr scratch = 0;
  if (cuMemAlloc(&scratch, bytes) != CUDA_SUCCESS) return false;
  cuMemFree(scratch);
  return true;
}

}  // namespace

bool Blur(std::size_t bytes) {
  const cumemshim::Scope scope("blur");
  CUcontext context = nullptr;
  cuInit(0);
  cuDevicePrimaryCtxRetain(&context, 0);
  cuCtxSetCurrent(context);
  CUdeviceptr image = 0;
  if (cuMemAlloc(&image, bytes) != CUDA_SUCCESS) return false;
  const bool done = GammaTable() != 0 && Convolve(bytes);
  cuMemFree(image);
  return done;
}
