// The CUDA runtime keeps some errors for good, which the driver API alone would not show.
#include <cuda_runtime.h>

#include <vector>

#include "tests/programs/harness.h"

using harness::Fact;
using harness::kMiB;

template <int kFrame>
__global__ void Framed(int index) {
  volatile char frame[kFrame];
  frame[index] = 1;
  if (frame[0] != 1) __trap();
}

// Loading a module that can call malloc grows local memory.
__global__ void UseHeap(int size) { free(malloc(size)); }

cudaError_t Run(void (*kernel)(int), cudaStream_t stream = nullptr) {
  kernel<<<1, 1, 0, stream>>>(0);
  return cudaGetLastError();
}

std::vector<void*> Fill() {
  std::vector<void*> blocks;
  for (void* block = nullptr; blocks.size() < 2000 && cudaMalloc(&block, 2 * kMiB) == cudaSuccess;)
    blocks.push_back(block);
  cudaGetLastError();
  return blocks;
}

void FreeAll(const std::vector<void*>& blocks) {
  for (void* block : blocks) CHECK(cudaFree(block));
}

int main() {
  cudaDeviceProp properties{};
  CHECK(cudaGetDeviceProperties(&properties, 0));
  Fact("total", properties.totalGlobalMem);
  const cudaError_t start = cudaFree(nullptr);
  Fact("start", start);
  if (start != cudaSuccess) return 0;

  std::vector<void*> blocks = Fill();
  Fact("first_launch_while_full", Run(Framed<16>));
  FreeAll(blocks);
  CHECK(Run(Framed<16>));
  CHECK(Run(UseHeap));

  cudaStream_t stream = nullptr;
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t earlier = nullptr;
  CHECK(cudaStreamCreate(&stream));
  CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  CHECK(Run(Framed<2048>, stream));
  CHECK(cudaStreamEndCapture(stream, &graph));
  blocks = Fill();
  CHECK_FAILS(cudaGraphInstantiate(&earlier, graph), cudaErrorMemoryAllocation);
  FreeAll(blocks);
  CHECK(cudaGraphInstantiate(&earlier, graph));

  blocks = Fill();
  CHECK_FAILS(Run(Framed<4096>), cudaErrorMemoryAllocation);
  CHECK(cudaGraphLaunch(earlier, stream));
  CHECK(cudaDeviceSynchronize());
  harness::Checkpoint("full");
  FreeAll(blocks);
  CHECK(Run(Framed<4096>));
  CHECK(Run(Framed<32>));
  CHECK(cudaGraphLaunch(earlier, stream));
  CHECK(cudaDeviceSynchronize());
}
