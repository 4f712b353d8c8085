// What only real memory can show of a pool. Usage: pooled NAME
#include <cuda_runtime.h>

#include <vector>

#include "tests/programs/harness.h"

using harness::Fact;
using harness::kMiB;

__global__ void WriteLate(int* data) {
  for (const long long start = clock64(); clock64() - start < 50'000'000;) {
  }
  *data = 1;
}

__global__ void Write(int* data, int value) { *data = value; }

int Read(const int* data) {
  int value = 0;
  CHECK(cudaMemcpy(&value, data, sizeof(value), cudaMemcpyDefault));
  return value;
}

// Were the free not to wait, the first kernel would write into the second block.
void FreeWhileAKernelWrites() {
  cudaStream_t busy = nullptr;
  cudaStream_t other = nullptr;
  CHECK(cudaStreamCreateWithFlags(&busy, cudaStreamNonBlocking));
  CHECK(cudaStreamCreateWithFlags(&other, cudaStreamNonBlocking));
  int overwritten = 0;
  int reused = 0;
  for (const bool after_capture : {false, true}) {
    cudaGraph_t graph = nullptr;
    if (after_capture) CHECK(cudaStreamBeginCapture(other, cudaStreamCaptureModeGlobal));
    if (after_capture) CHECK(cudaStreamEndCapture(other, &graph));
    for (const bool pinned : {false, true}) {
      const auto allocate = [&](std::size_t size) {
        int* block = nullptr;
        CHECK(pinned ? cudaMallocHost(&block, size) : cudaMalloc(&block, size));
        return block;
      };
      const auto free = [&](int* block) { CHECK(pinned ? cudaFreeHost(block) : cudaFree(block)); };
      for (const std::size_t size : {std::size_t{256}, 16 * kMiB}) {
        int* const first = allocate(size);
        // Loading a kernel waits for the GPU too, so both are loaded beforehand.
        Write<<<1, 1, 0, busy>>>(first, 0);
        WriteLate<<<1, 1, 0, busy>>>(first);
        free(first);
        int* const second = allocate(size);
        Write<<<1, 1, 0, other>>>(second, 2);
        CHECK(cudaDeviceSynchronize());
        overwritten += Read(second) != 2;
        reused += second == first;
        free(second);
      }
    }
  }
  Fact("overwritten", overwritten);
  Fact("reused", reused);
}

void Import() {
  cudaIpcMemHandle_t handle{};
  std::ifstream("handle").read(reinterpret_cast<char*>(&handle), sizeof(handle));
  void* block = nullptr;
  CHECK(cudaIpcOpenMemHandle(&block, handle, cudaIpcMemLazyEnablePeerAccess));
  Fact("imported", Read(static_cast<int*>(block)));
}

// Each block holds its number, which an importer without the shim prints.
void Export(const std::string& self) {
  int number = 0;
  for (const std::size_t size : {std::size_t{1000}, 3 * kMiB}) {
    std::vector<int*> blocks(3);
    CHECK(cudaMalloc(&blocks[0], size));
    CHECK(cudaFree(blocks[0]));
    for (int*& block : blocks) {
      CHECK(cudaMalloc(&block, size));
      Write<<<1, 1>>>(block, ++number);
      CHECK(cudaDeviceSynchronize());
      cudaIpcMemHandle_t handle{};
      const cudaError_t result = cudaIpcGetMemHandle(&handle, block);
      if (result != cudaSuccess) {
        Fact("refused", number);
        continue;
      }
      std::ofstream("handle").write(reinterpret_cast<char*>(&handle), sizeof(handle));
      std::fflush(stdout);
      CHECK(std::system(("LD_PRELOAD= '" + self + "' import").c_str()));
    }
  }
}

// A pool must not hide that the context is broken.
void AfterAFault() {
  void* blocks[3] = {};
  for (void*& block : blocks) CHECK(cudaMalloc(&block, 4 * kMiB));
  CHECK(cudaFree(blocks[0]));
  cudaLaunchHostFunc(
      nullptr,
      [](void* block) {
        void* another = nullptr;
        Fact("allocate_in_callback", cudaMalloc(&another, 4 * kMiB));
        Fact("free_in_callback", cudaFree(block));
      },
      blocks[1]);
  CHECK(cudaDeviceSynchronize());
  Write<<<1, 1>>>(nullptr, 1);
  Fact("free", cudaFree(blocks[2]));
  Fact("allocate", cudaMalloc(&blocks[0], 4 * kMiB));
}

int main(int /*argc*/, char** argv) {
  const std::string name = argv[1];
  if (name == "writes") FreeWhileAKernelWrites();
  if (name == "export") Export(argv[0]);
  if (name == "import") Import();
  if (name == "fault") AfterAFault();
}
