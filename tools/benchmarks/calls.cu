// Times CUDA calls from under 30 frames, as a library would make them. Prints a name and the
// microseconds for one operation on each line. Usage: calls [ITERATIONS]
#include <cuda_runtime.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <thread>
#include <vector>

namespace {

using Operation = cudaError_t (*)(cudaStream_t);

__global__ void Nothing() {}

void Check(cudaError_t error) {
  if (error == cudaSuccess) return;
  std::fprintf(stderr, "calls: %s\n", cudaGetErrorString(error));
  std::exit(1);
}

template <std::size_t kSize>
cudaError_t Pair(cudaStream_t /*stream*/) {
  void* block = nullptr;
  Check(cudaMalloc(&block, kSize));
  return cudaFree(block);
}

cudaError_t AsyncPair(cudaStream_t stream) {
  void* block = nullptr;
  Check(cudaMallocAsync(&block, 4096, stream));
  return cudaFreeAsync(block, stream);
}

cudaError_t Launch(cudaStream_t stream) {
  Nothing<<<1, 1, 0, stream>>>();
  return cudaSuccess;
}

[[gnu::noinline]] void Repeat(Operation operation, int count, cudaStream_t stream, int depth) {
  if (depth != 0) Repeat(operation, count, stream, depth - 1);
  for (int i = 0; depth == 0 && i < count; ++i) Check(operation(stream));
  asm volatile("");
}

// The best of five batches, which leaves out warming up.
void Measure(const char* name, Operation operation, int count, int thread_count = 1) {
  std::vector<cudaStream_t> streams(thread_count);
  for (cudaStream_t& stream : streams)
    Check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  std::chrono::duration<double, std::micro> best = std::chrono::hours(1);
  for (int batch = 0; batch < 5; ++batch) {
    std::vector<std::thread> threads;
    const auto start = std::chrono::steady_clock::now();
    for (cudaStream_t stream : streams)
      threads.emplace_back(Repeat, operation, count / thread_count, stream, 30);
    for (std::thread& thread : threads) thread.join();
    best = std::min<decltype(best)>(best, std::chrono::steady_clock::now() - start);
    Check(cudaDeviceSynchronize());
  }
  for (cudaStream_t stream : streams) Check(cudaStreamDestroy(stream));
  std::printf("%s %.3f\n", name, best.count() / count);
}

}  // namespace

int main(int argc, char** argv) {
  const int count = argc > 1 ? std::max(std::atoi(argv[1]), 100) : 20000;
  // These keep the driver from giving its small block, and its pool's chunk, back at every free.
  void* block = nullptr;
  void* pooled = nullptr;
  Check(cudaMalloc(&block, 4096));
  Check(cudaMallocAsync(&pooled, 4096, nullptr));
  Measure("pair_4KiB", Pair<4096>, count);
  Measure("pair_16MiB", Pair<16 << 20>, count / 100);
  Measure("async_pair", AsyncPair, count * 2);
  Measure("async_pair_16_threads", AsyncPair, count * 2, 16);
  Measure("launch", Launch, count);
  Check(cudaFree(block));
  Check(cudaFree(pooled));
}
