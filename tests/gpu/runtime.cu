// Small programs that use the runtime and NVIDIA's libraries. Usage: runtime NAME
#include <cublas_v2.h>
#include <cuda_runtime.h>
#include <cufft.h>
#include <sys/wait.h>
#include <thrust/device_vector.h>
#include <thrust/sort.h>

#include <algorithm>
#include <map>
#include <vector>

#include "tests/programs/harness.h"

using harness::Checkpoint;
using harness::kGiB;
using harness::kMiB;

__global__ void Touch(float* data) { data[threadIdx.x] = 1; }

void WarmPool() {
  cudaMemPool_t pool = nullptr;
  unsigned long long keep_all = ~0ULL;
  CHECK(cudaDeviceGetDefaultMemPool(&pool, 0));
  CHECK(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &keep_all));
  void* block = nullptr;
  CHECK(cudaMallocAsync(&block, 10 * kGiB, nullptr));
  CHECK(cudaFree(block));
  Checkpoint("freed");
  CHECK(cudaMallocAsync(&block, 8 * kGiB, nullptr));
  Checkpoint("warm");
  CHECK(cudaFreeAsync(block, nullptr));
}

void Libraries() {
  constexpr int kSide = 2048;
  float* data = nullptr;
  CHECK(cudaMalloc(&data, 3 * kSide * kSide * sizeof(float)));
  cublasHandle_t blas = nullptr;
  const float one = 1;
  CHECK(cublasCreate(&blas));
  CHECK(cublasSgemm(blas, CUBLAS_OP_N, CUBLAS_OP_N, kSide, kSide, kSide, &one, data, kSide, data,
                    kSide, &one, data + kSide * kSide, kSide));
  Checkpoint("cublas");
  cufftHandle plan = 0;
  auto* const signal = reinterpret_cast<cufftComplex*>(data);
  CHECK(cufftPlan1d(&plan, kSide * kSide, CUFFT_C2C, 1));
  CHECK(cufftExecC2C(plan, signal, signal, CUFFT_FORWARD));
  CHECK(cudaDeviceSynchronize());
  Checkpoint("cufft");
  CHECK(cufftDestroy(plan));
  CHECK(cublasDestroy(blas));
  CHECK(cudaFree(data));
  Checkpoint("destroyed");
}

void StaticVector() {
  static thrust::device_vector<int> numbers(1 << 20, 1);
  thrust::sort(numbers.begin(), numbers.end());
  Checkpoint("sorted");
}

void Fork() {
  void* block = nullptr;
  CHECK(cudaMalloc(&block, kMiB));
  const pid_t child = fork();
  if (child == 0) std::exit(0);
  int status = 0;
  waitpid(child, &status, 0);
  CHECK(status);
  Checkpoint("forked");
  CHECK(cudaFree(block));
}

void Capture() {
  cudaStream_t stream = nullptr;
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  float* block = nullptr;
  CHECK(cudaStreamCreate(&stream));
  CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  CHECK(cudaMallocAsync(&block, 64 * kMiB, stream));
  Touch<<<1, 32, 0, stream>>>(block);
  CHECK(cudaFreeAsync(block, stream));
  CHECK(cudaStreamEndCapture(stream, &graph));
  CHECK(cudaGraphInstantiate(&executable, graph));
  for (int i = 0; i < 3; ++i) CHECK(cudaGraphLaunch(executable, stream));
  CHECK(cudaStreamSynchronize(stream));
  Checkpoint("launched");
  CHECK(cudaGraphExecDestroy(executable));
  CHECK(cudaGraphDestroy(graph));
  CHECK(cudaStreamDestroy(stream));
}

// The first block is freed by the reset, on purpose: the program carries on.
void Reset() {
  void* block = nullptr;
  CHECK(cudaMalloc(&block, 6 * kMiB));
  CHECK(cudaDeviceReset());
  CHECK(cudaMalloc(&block, 4 * kMiB));
  Checkpoint("restarted");
  CHECK(cudaFree(block));
  CHECK(cudaDeviceReset());
}

void Fill() {
  std::vector<float*> blocks(100);
  cudaError_t result = cudaSuccess;
  for (float*& block : blocks) {
    if (result == cudaSuccess) CHECK_AT("site", (result = cudaMalloc(&block, 64 * kMiB), 0));
  }
  std::fprintf(stderr, "program: %s\n", cudaGetErrorName(cudaGetLastError()));
  CHECK_FAILS(result, cudaErrorMemoryAllocation);
  Checkpoint("full");
  blocks.erase(std::remove(blocks.begin(), blocks.end(), nullptr), blocks.end());
  for (float* block : blocks) CHECK(cudaFree(block));
  float* block = nullptr;
  CHECK(cudaMalloc(&block, kGiB));
  Touch<<<1, 32>>>(block);
  CHECK(cudaDeviceSynchronize());
  Checkpoint("recovered");
  CHECK(cudaFree(block));
}

void HandleForEachThread() {
  for (int i = 0; i < 200; ++i) {
    std::thread([] {
      static cublasHandle_t shared = nullptr;
      cublasHandle_t own = nullptr;
      cublasHandle_t& blas = harness::Fixed() ? shared : own;
      if (blas == nullptr) CHECK_AT("site", cublasCreate(&blas));
      static int done = 0;
      if (++done == 200 && harness::Fixed()) CHECK(cublasDestroy(blas));
    }).join();
  }
}

// The twin keeps a cache of four plans.
void PlanForEachSession() {
  std::vector<cufftHandle> plans;
  harness::Paced(40, [&](int /*session*/) {
    if (harness::Fixed() && plans.size() == 4) {
      CHECK(cufftDestroy(plans[0]));
      plans.erase(plans.begin());
    }
    CHECK_AT("site", cufftPlan1d(&plans.emplace_back(), 4 << 20, CUFFT_C2C, 1));
  });
  Checkpoint("planned");
  for (const cufftHandle plan : plans) {
    if (harness::Fixed()) CHECK(cufftDestroy(plan));
  }
}

__global__ void SortTiles(int index) {
  volatile int tile[1024];
  for (int i = 0; i < 1024; ++i) tile[i] = i;
  if (tile[index] < 0) __trap();
}

void BigFrame() {
  CHECK_AT("site", (SortTiles<<<1, 1>>>(0), cudaDeviceSynchronize()));
  Checkpoint("launched");
}

void BadFrees() {
  void* pinned = nullptr;
  CHECK(cudaMallocHost(&pinned, kMiB));
  CHECK_FAILS(cudaFree(pinned), cudaErrorInvalidValue);
  CHECK(cudaFreeHost(pinned));
}

// It was built before the runtime started, so its free comes after the runtime has shut down.
struct Owner {
  ~Owner() {
    if (buffer != nullptr) harness::Fact("free_result", cudaFree(buffer));
  }
  void* buffer = nullptr;
} owner;
const bool filled =
    std::getenv("GLOBAL_BUFFER") != nullptr && cudaMalloc(&owner.buffer, kMiB) == cudaSuccess;

int main(int /*argc*/, char** argv) {
  const std::map<std::string, void (*)()> programs = {{"WarmPool", WarmPool},
                                                      {"Libraries", Libraries},
                                                      {"StaticVector", StaticVector},
                                                      {"Fork", Fork},
                                                      {"Capture", Capture},
                                                      {"Reset", Reset},
                                                      {"Fill", Fill},
                                                      {"HandleForEachThread", HandleForEachThread},
                                                      {"PlanForEachSession", PlanForEachSession},
                                                      {"BigFrame", BigFrame},
                                                      {"BadFrees", BadFrees}};
  programs.at(argv[1])();
}
