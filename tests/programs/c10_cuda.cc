// Plays PyTorch's libc10_cuda.so: keeps freed segments, and gives them back only when refused or
// told to. A tensor takes an idle segment of its own size, or with TorchAllocateIn part of a larger
// one.
#include <cuda.h>
#include <unistd.h>

#include <bit>
#include <cstdlib>
#include <map>
#include <memory>
#include <mutex>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "tests/programs/c10.h"

#define VISIBLE __attribute__((visibility("default")))
#define EXPORT extern "C" VISIBLE

namespace {

struct Segment {
  std::size_t size = 0;
  std::size_t used = 0;  // It only grows, until the last tensor has gone.
  int tensors = 0;
  unsigned long long pool = 0;
};

unsigned long long current_pool = 0;
std::mutex mutex;
std::map<CUdeviceptr, Segment> segments;
std::map<CUdeviceptr, std::size_t> tensors;

void Notify(CUdeviceptr tensor, std::int64_t size) {
  c10::reportMemoryUsageToProfiler(reinterpret_cast<void*>(tensor), size, 0, 0, {1, 0});
}

void ReleaseIdle() {
  std::erase_if(segments, [](const auto& entry) {
    return entry.second.tensors == 0 && entry.second.pool == 0 &&
           cuMemFree(entry.first) == CUDA_SUCCESS;
  });
}

}  // namespace

// The allocators have PyTorch's names and its shape: those in use are hidden, and the pluggable one
// shows where in their vtables each function is.
using PoolId = std::pair<unsigned long long, unsigned long long>;
using Block = std::unique_ptr<CUdeviceptr>;

namespace c10::cuda::CUDACachingAllocator {

struct Allocator {
  virtual Block allocate(std::size_t size) = 0;
};

struct CUDAAllocator : Allocator {
  virtual void emptyCache(PoolId pool) = 0;
  virtual void beginAllocateToPool(signed char device, PoolId pool) = 0;
  virtual void endAllocateToPool(signed char device, PoolId pool) = 0;
};

struct NativeCachingAllocator : CUDAAllocator {
  // It takes pieces of 20 MiB, as for an expandable segment, and tries twice. It never succeeds.
  Block allocate(std::size_t /*size*/) override {
    const CUmemAllocationProp on_gpu{.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                     .location = {CU_MEM_LOCATION_TYPE_DEVICE, 0}};
    for (int attempt = 0; attempt < 2; ++attempt) {
      std::vector<CUmemGenericAllocationHandle> pieces;
      for (CUmemGenericAllocationHandle piece = 0; cuMemCreate(&piece, 20 << 20, &on_gpu, 0) == 0;)
        pieces.push_back(piece);
      for (const CUmemGenericAllocationHandle piece : pieces) cuMemRelease(piece);
    }
    return nullptr;
  }
  void emptyCache(PoolId pool) override {
    const char* const fault = std::getenv("TORCH_FAULT");
    if (fault != nullptr && std::string(fault) == "throw") throw std::runtime_error("c10::Error");
    if (fault != nullptr) pause();
    const std::lock_guard lock(mutex);
    if (pool == PoolId{}) ReleaseIdle();
  }
  void beginAllocateToPool(signed char /*device*/, PoolId pool) override {
    current_pool = pool.second;
  }
  void endAllocateToPool(signed char /*device*/, PoolId pool) override {
    current_pool -= pool.second;
  }
} native_allocator;

struct PinnedAllocator : Allocator {
  Block allocate(std::size_t size) override {
    void* block = nullptr;
    cuMemHostAlloc(&block, std::bit_ceil(size), 0);
    return std::make_unique<CUdeviceptr>(reinterpret_cast<CUdeviceptr>(block));
  }
} pinned_allocator;

VISIBLE CUDAAllocator* volatile allocator = &native_allocator;

}  // namespace c10::cuda::CUDACachingAllocator

namespace torch::cuda::CUDAPluggableAllocator {

struct VISIBLE CUDAPluggableAllocator {
  virtual Block allocate(std::size_t size);
  virtual void emptyCache(PoolId pool);
  virtual void beginAllocateToPool(signed char device, PoolId pool);
  virtual void endAllocateToPool(signed char device, PoolId pool);
};

Block CUDAPluggableAllocator::allocate(std::size_t /*size*/) { _exit(1); }
void CUDAPluggableAllocator::emptyCache(PoolId /*pool*/) { _exit(2); }
void CUDAPluggableAllocator::beginAllocateToPool(signed char /*device*/, PoolId /*pool*/) {
  _exit(3);
}
void CUDAPluggableAllocator::endAllocateToPool(signed char /*device*/, PoolId /*pool*/) {
  _exit(4);
}

}  // namespace torch::cuda::CUDAPluggableAllocator

using c10::cuda::CUDACachingAllocator::allocator;
using c10::cuda::CUDACachingAllocator::Allocator;

VISIBLE Allocator* HostAllocator(signed char type) __asm__(
    "_ZN2at16getHostAllocatorEN3c1010DeviceTypeE");
[[gnu::noinline]] Allocator* HostAllocator(signed char type) {
  Allocator* volatile const pinned = &c10::cuda::CUDACachingAllocator::pinned_allocator;
  return type == 1 ? pinned : nullptr;
}

EXPORT CUdeviceptr TorchAllocatePinned(std::size_t size) {
  return *HostAllocator(1)->allocate(size);
}
EXPORT void TorchFailToExpand(std::size_t size) { allocator->allocate(size); }
EXPORT void TorchUsePool(bool begins) {
  begins ? allocator->beginAllocateToPool(0, {0, 7}) : allocator->endAllocateToPool(0, {0, 7});
}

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
    home = segments.emplace(base, Segment{.size = segment_size, .pool = current_pool}).first;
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
