// Plays PyTorch's libc10_cuda.so: keeps freed blocks, and gives them back only when refused.
#include <cuda.h>

#include <map>

#include <utility>
#include "tests/programs/c10.h"

namespace {

std::map<CUdeviceptr, std::size_t> live;
std::multimap<std::size_t, CUdeviceptr> cached;

void Notify() {
  std::size_t allocated = 0;
  for (const auto& [block, size] : live) allocated += size;
  c10::reportMemoryUsageToProfiler(nullptr, 0, allocated, 0, {1, 0});
}

}  // namespace

extern "C" __attribute__((visibility("default"))) CUdeviceptr TorchAllocate(std::size_t size) {
  CUdeviceptr block = 0;
  if (const auto idle = cached.extract(size)) {
    block = idle.mapped();
  } else if (cuMemAlloc(&block, size) != CUDA_SUCCESS) {
    for (const auto& entry : std::exchange(cached, {})) cuMemFree(entry.second);
    if (cuMemAlloc(&block, size) != CUDA_SUCCESS) return 0;
  }
  live[block] = size;
  Notify();
  return block;
}

extern "C" __attribute__((visibility("default"))) void TorchFree(CUdeviceptr block) {
  if (const auto freed = live.extract(block)) cached.emplace(freed.mapped(), block);
  Notify();
}
