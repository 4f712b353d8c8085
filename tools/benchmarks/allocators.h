// The allocators that the benchmark compares, each as a program would use it.
#pragma once

#include <cuda_runtime.h>

#include <cstdio>
#include <cstdlib>
#include <cub/util_allocator.cuh>

#ifdef WITH_RMM
#include <rmm/mr/cuda_memory_resource.hpp>
#include <rmm/mr/pool_memory_resource.hpp>
#endif

inline void Check(cudaError_t error) {
  if (error == cudaSuccess) return;
  std::fprintf(stderr, "benchmark: %s\n", cudaGetErrorString(error));
  std::exit(1);
}

struct Synchronous {
  void* Allocate(std::size_t size) {
    void* block = nullptr;
    Check(cudaMalloc(&block, size));
    return block;
  }
  void Free(void* block, std::size_t /*size*/) { Check(cudaFree(block)); }
};

struct Pinned {
  void* Allocate(std::size_t size) {
    void* block = nullptr;
    Check(cudaMallocHost(&block, size));
    return block;
  }
  void Free(void* block, std::size_t /*size*/) { Check(cudaFreeHost(block)); }
};

struct StreamOrdered {
  void* Allocate(std::size_t size) {
    void* block = nullptr;
    Check(cudaMallocAsync(&block, size, stream));
    return block;
  }
  void Free(void* block, std::size_t /*size*/) { Check(cudaFreeAsync(block, stream)); }

  cudaStream_t stream = nullptr;
};

// As a peer it is told to keep its memory, as a program that cares would.
struct KeptStreamOrdered : StreamOrdered {
  KeptStreamOrdered() {
    cudaMemPool_t pool = nullptr;
    unsigned long long all = ~0ULL;
    Check(cudaDeviceGetDefaultMemPool(&pool, 0));
    Check(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &all));
  }
};

// Its default bins end at 2 MiB, so these are powers of two with no bound.
struct Cub {
  void* Allocate(std::size_t size) {
    void* block = nullptr;
    Check(cache.DeviceAllocate(&block, size));
    return block;
  }
  void Free(void* block, std::size_t /*size*/) { Check(cache.DeviceFree(block)); }

  cub::CachingDeviceAllocator cache{2U, 9U};
};

#ifdef WITH_RMM
struct Rmm {
  void* Allocate(std::size_t size) { return pool.allocate(stream, size, 256); }
  void Free(void* block, std::size_t size) { pool.deallocate(stream, block, size, 256); }

  cuda::stream_ref stream{cudaStream_t{}};
  rmm::mr::pool_memory_resource pool{rmm::mr::cuda_memory_resource{}, 0};
};
#endif
