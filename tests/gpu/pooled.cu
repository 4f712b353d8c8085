// What only real memory can show of a pool. Usage: pooled NAME
#include <cuda_runtime.h>

#include <random>
#include <set>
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

// Waits a while, and counts the block if another owner has written to it meanwhile.
__global__ void Hold(volatile int* data, int number, long long cycles, int* wrong) {
  for (const long long start = clock64(); clock64() - start < cycles;) {
  }
  if (*data != number) atomicAdd(wrong, 1);
}

// Each block is freed while its kernels and copies are still queued, on one of several kinds of
// stream. The next owner is on another stream, so nothing but the pool keeps the two apart.
void ChurnOnManyStreams() {
  constexpr int kRounds = 4000;
  std::vector<cudaStream_t> streams = {cudaStreamLegacy, cudaStreamPerThread};
  while (streams.size() < 8)
    CHECK(cudaStreamCreateWithFlags(&streams.emplace_back(), cudaStreamNonBlocking));
  int* wrong = nullptr;
  int* copies = nullptr;
  CHECK(cudaMalloc(&wrong, sizeof(int)));
  CHECK(cudaMemset(wrong, 0, sizeof(int)));
  CHECK(cudaMallocHost(&copies, kRounds * sizeof(int)));
  std::mt19937 random(1);
  std::set<int*> addresses;
  int freed_while_busy = 0;
  for (int round = 0; round < kRounds; ++round) {
    cudaStream_t stream = streams[random() % streams.size()];
    const bool pinned = random() % 4 == 0;
    const std::size_t size = random() % 2 == 0 ? 256 : 4 * kMiB;
    int* block = nullptr;
    CHECK(pinned ? cudaMallocHost(&block, size) : cudaMalloc(&block, size));
    addresses.insert(block);
    Write<<<1, 1, 0, stream>>>(block, round);
    Hold<<<1, 1, 0, stream>>>(block, round, random() % 400'000, wrong);
    // A copy between two host buffers would make the host wait.
    if (pinned) copies[round] = round;
    if (!pinned)
      CHECK(cudaMemcpyAsync(&copies[round], block, sizeof(int), cudaMemcpyDefault, stream));
    CHECK(pinned ? cudaFreeHost(block) : cudaFree(block));
    freed_while_busy += cudaStreamQuery(stream) == cudaErrorNotReady;
  }
  CHECK(cudaDeviceSynchronize());
  int wrong_copies = 0;
  for (int round = 0; round < kRounds; ++round) wrong_copies += copies[round] != round;
  Fact("wrong", Read(wrong) + wrong_copies);
  Fact("freed_while_busy", freed_while_busy);
  Fact("addresses", addresses.size());
}

void Import(int number) {
  cudaIpcMemHandle_t handle{};
  std::ifstream("handle").read(reinterpret_cast<char*>(&handle), sizeof(handle));
  void* block = nullptr;
  if (cudaIpcOpenMemHandle(&block, handle, cudaIpcMemLazyEnablePeerAccess) != cudaSuccess)
    return Fact("refused", number);
  Fact("imported", Read(static_cast<int*>(block)));
  CHECK(cudaIpcCloseMemHandle(block));
}

// Each block holds its number, which an importer prints. `prefix` comes before its command.
void Export(const std::string& self, const std::string& prefix) {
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
      CHECK(cudaIpcGetMemHandle(&handle, block));
      std::ofstream("handle").write(reinterpret_cast<char*>(&handle), sizeof(handle));
      std::fflush(stdout);
      CHECK(std::system((prefix + " '" + self + "' import " + std::to_string(number)).c_str()));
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
  if (name == "export") Export(argv[0], argv[2]);
  if (name == "import") Import(std::atoi(argv[2]));
  if (name == "churn") ChurnOnManyStreams();
  if (name == "fault") AfterAFault();
}
