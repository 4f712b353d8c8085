// Plays PyTorch's libc10_cuda.so: keeps freed segments, and gives them back only when refused or
// told to. A tensor takes an idle segment of its own size, or with TorchAllocateIn part of a larger
// one.
#include <cuda.h>
#include <unistd.h>

#include <cstdlib>
#include <map>
#include <mutex>
#include <stdexcept>
#include <string>
#include <utility>

#include "tests/programs/c10.h"

#define EXPORT extern "C" __attribute__((visibility("default")))

namespace {

struct Segment {
  std::size_t size = 0;
  std::size_t used = 0;  // It only grows, until the last tensor has gone.
  int tensors = 0;
};

std::mutex mutex;
std::map<CUdeviceptr, Segment> segments;
std::map<CUdeviceptr, std::size_t> tensors;

void Notify(CUdeviceptr tensor, std::int64_t size) {
  c10::reportMemoryUsageToProfiler(reinterpret_cast<void*>(tensor), size, 0, 0, {1, 0});
}

void ReleaseIdle() {
  std::erase_if(segments, [](const auto& entry) {
    return entry.second.tensors == 0 && cuMemFree(entry.first) == CUDA_SUCCESS;
  });
}

}  // namespace

// The two allocators have PyTorch's names and its shape: the one in use is hidden, and the
// pluggable one shows where in their vtables the function that empties the cache is.
namespace c10::cuda::CUDACachingAllocator {

struct CUDAAllocator {
  virtual bool initialized() { return true; }
  virtual void emptyCache(std::pair<unsigned long long, unsigned long long> pool) = 0;
};

struct NativeCachingAllocator : CUDAAllocator {
  void emptyCache(std::pair<unsigned long long, unsigned long long> pool) override {
    const char* const fault = std::getenv("TORCH_FAULT");
    if (fault != nullptr && std::string(fault) == "throw") throw std::runtime_error("c10::Error");
    while (fault != nullptr) pause();
    const std::lock_guard lock(mutex);
    if (pool.first == 0 && pool.second == 0) ReleaseIdle();
  }
} native_allocator;

__attribute__((visibility("default"))) CUDAAllocator* allocator = &native_allocator;

}  // namespace c10::cuda::CUDACachingAllocator

namespace torch::cuda::CUDAPluggableAllocator {

struct __attribute__((visibility("default"))) CUDAPluggableAllocator {
  virtual bool initialized() { return false; }
  virtual void emptyCache(std::pair<unsigned long long, unsigned long long> pool);
};

void CUDAPluggableAllocator::emptyCache(
    std::pair<unsigned long long, unsigned long long> /*pool*/) {
  std::abort();
}

}  // namespace torch::cuda::CUDAPluggableAllocator

EXPORT CUdeviceptr TorchAllocateIn(std::size_t size, std::size_t segment_size) {
  const std::lock_guard lock(mutex);
  auto home = segments.begin();
  while (home != segments.end() &&
         (home->second.size != segment_size || home->second.used + size > segment_size))
    ++home;
  if (CUdeviceptr base = 0; home == segments.end()) {
    if (cuMemAlloc(&base, segment_size) != CUDA_SUCCESS) {
      ReleaseIdle();
      if (cuMemAlloc(&base, segment_size) != CUDA_SUCCESS) return 0;
    }
    home = segments.emplace(base, Segment{segment_size}).first;
  }
  const CUdeviceptr tensor =
      home->first + std::exchange(home->second.used, home->second.used + size);
  ++home->second.tensors;
  tensors[tensor] = size;
  Notify(tensor, static_cast<std::int64_t>(size));
  return tensor;
}

EXPORT CUdeviceptr TorchAllocate(std::size_t size) { return TorchAllocateIn(size, size); }

EXPORT void TorchFree(CUdeviceptr tensor) {
  const std::lock_guard lock(mutex);
  const auto freed = tensors.extract(tensor);
  if (!freed) return;
  Segment& home = std::prev(segments.upper_bound(tensor))->second;
  if (--home.tensors == 0) home.used = 0;
  Notify(tensor, -static_cast<std::int64_t>(freed.mapped()));
}

EXPORT void TorchEmptyCache() {
  const std::lock_guard lock(mutex);
  ReleaseIdle();
}
