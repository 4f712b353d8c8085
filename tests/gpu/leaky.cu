// An ordinary runtime program with one leak in each family. It is built in several ways.
#include <cuda_runtime.h>

#include "tests/programs/harness.h"

using harness::Checkpoint;
using harness::kMiB;

__global__ void Fill(float* data) { data[threadIdx.x] = 1; }

__attribute__((noinline)) void LoadFrame() {
  float* frame = nullptr;
  CHECK_AT("cudaMalloc", cudaMalloc(&frame, 1000 * sizeof(float)));
  Fill<<<1, 32>>>(frame);
}

int main() {
  CHECK(cudaFree(nullptr));
  int version = 0;
  CHECK(cudaRuntimeGetVersion(&version));
  harness::Fact("runtime_version", version);
  Checkpoint("start");
  for (int i = 0; i < 3; ++i) LoadFrame();
  Checkpoint("frames");

  void* block = nullptr;
  std::size_t pitch = 0;
  cudaPitchedPtr volume{};
  CHECK_AT("cudaMallocPitch", cudaMallocPitch(&block, &pitch, 1000, 300));
  CHECK_AT("cudaMalloc3D", cudaMalloc3D(&volume, make_cudaExtent(100, 20, 30)));
  harness::Fact("pitch", pitch);
  harness::Fact("pitch3d", volume.pitch);
  Checkpoint("pitched");

  cudaMemPoolProps properties{};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location.type = cudaMemLocationTypeDevice;
  cudaMemPool_t pool = nullptr;
  CHECK(cudaMemPoolCreate(&pool, &properties));
  CHECK_AT("cudaMallocAsync", cudaMallocAsync(&block, 5 * kMiB, nullptr));
  CHECK_AT("cudaMallocFromPoolAsync", cudaMallocFromPoolAsync(&block, 7 * kMiB, pool, nullptr));
  Checkpoint("pools");

  // No leaks, though each is freed by the other family.
  CHECK(cudaMalloc(&block, 9 * kMiB));
  CHECK(cudaFreeAsync(block, nullptr));
  CHECK(cudaMallocAsync(&block, 90 * kMiB, nullptr));
  CHECK(cudaFree(block));
  CHECK(cudaMalloc(&block, 0));
  CHECK(cudaDeviceSynchronize());
  Checkpoint("end");
}
