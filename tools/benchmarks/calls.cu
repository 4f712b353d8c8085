// Times CUDA calls, in microseconds for one operation.
// Usage: calls runtime|cub|async|rmm [irregular]
// Without `irregular` it runs one batch of each job that it reads, so that processes can take
// turns.
#include <cmath>
#include <iostream>
#include <map>
#include <random>
#include <string>
#include <thread>
#include <vector>

#include "tests/programs/harness.h"
#include "tools/benchmarks/allocators.h"
#include "tools/benchmarks/timing.h"

namespace {

using harness::kMiB;
constexpr long kPairsInAThread = 500;
constexpr long kAlternatingSteps = 50;

constexpr long kAlternatingMicroseconds = 200;

__global__ void Nothing() {}

__global__ void Spin(long long nanoseconds) {
  const auto now = [] {
    long long time = 0;
    asm volatile("mov.u64 %0, %globaltimer;" : "=l"(time));
    return time;
  };
  for (const long long end = now() + nanoseconds; now() < end;) {
  }
}

// The host prepares a step and the GPU then works on it, in a block of its own. The batch ends when
// the GPU has.
template <typename Allocator>
Batches Alternating(Allocator& allocator) {
  return Batches([&allocator](long count) {
    // The last kernel overlaps with nothing, so a batch is long enough for that not to matter.
    Repeat(count * kAlternatingSteps, [&] {
      const auto end =
          std::chrono::steady_clock::now() + std::chrono::microseconds(kAlternatingMicroseconds);
      while (std::chrono::steady_clock::now() < end) {
      }
      void* const block = allocator.Allocate(16 * kMiB);
      Spin<<<1, 1>>>(kAlternatingMicroseconds * 1000);
      allocator.Free(block, 16 * kMiB);
    });
    Check(cudaDeviceSynchronize());
  });
}

void CaptureAGraph(cudaStream_t stream) {
  cudaGraph_t graph = nullptr;
  Check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  Nothing<<<1, 1, 0, stream>>>();
  Check(cudaStreamEndCapture(stream, &graph));
}

// The driver's functions are looked up, so that building this needs no driver.
void MakeIdleContext() {
  void* const driver = dlopen("libcuda.so.1", RTLD_LAZY);
  CUcontext idle = nullptr;
  CHECK(reinterpret_cast<CUresult (*)(CUcontext*, unsigned, CUdevice)>(
      dlsym(driver, "cuCtxCreate_v2"))(&idle, 0, 0));
  CHECK(reinterpret_cast<CUresult (*)(CUcontext*)>(dlsym(driver, "cuCtxPopCurrent_v2"))(&idle));
}

template <typename Allocator>
Batches Pairs(Allocator& allocator, std::size_t size) {
  return BatchesOf([&allocator, size] { allocator.Free(allocator.Allocate(size), size); });
}

// Not cudaMemGetInfo, to which a pool may call its idle memory free.
double UsedByNvml() { return static_cast<double>(harness::NvmlUsed(0)); }

// Keeps 1,000 blocks live, of 256 B to 64 MiB, and replaces a random one. The time is the mean of
// all the replacements, those that make the allocator grow included.
template <typename Allocator>
void MeasureIrregular(Allocator& allocator) {
  constexpr int kLive = 1000;
  constexpr int kRounds = 40;
  constexpr int kSteps = 500;
  std::mt19937 random(1);
  std::uniform_real_distribution<double> exponent(8, 26);
  std::vector<std::pair<int, std::size_t>> steps(kLive + kRounds * kSteps);
  for (int i = 0; i < static_cast<int>(steps.size()); ++i)
    steps[i] = {i < kLive ? i : random() % kLive,
                static_cast<std::size_t>(std::exp2(exponent(random)))};

  std::vector<std::pair<void*, std::size_t>> blocks(kLive);
  auto step = steps.begin();
  std::size_t live = 0;
  std::size_t peak_live = 0;
  const auto replace = [&] {
    auto& [block, size] = blocks[step->first];
    if (block != nullptr) allocator.Free(block, size);
    live += step->second - size;
    peak_live = std::max(peak_live, live);
    block = allocator.Allocate(size = step++->second);
  };
  const double before = UsedByNvml();
  Repeat(kLive, replace);
  double time = 0;
  double peak_used = before;
  for (int round = 0; round < kRounds; ++round) {
    time += Microseconds([&] { Repeat(kSteps, replace); });
    peak_used = std::max(peak_used, UsedByNvml());
  }
  Print("irregular", time / (kRounds * kSteps));
  Print("irregular_reserved", (peak_used - before) / static_cast<double>(peak_live));
  for (const auto& [block, size] : blocks) allocator.Free(block, size);
}

Batches PairsInThreads(std::vector<StreamOrdered>& threads) {
  return Batches([&](long count) {
    std::vector<std::thread> running;
    for (StreamOrdered& own : threads) {
      running.emplace_back(
          [&] { Repeat(count * kPairsInAThread, [&] { own.Free(own.Allocate(4096), 4096); }); });
    }
    for (std::thread& thread : running) thread.join();
  });
}

template <typename Allocator>
void Serve(Allocator& allocator) {
  Pinned pinned;
  std::vector<StreamOrdered> threads(16);
  StreamOrdered& first = threads[0];
  std::map<std::string, Batches> jobs = {
      {"pair_4KiB", Pairs(allocator, 4096)},
      {"pair_16MiB", Pairs(allocator, 16 * kMiB)},
      {"pinned_pair_16MiB", Pairs(pinned, 16 * kMiB)},
      {"async_pair", Pairs(first, 4096)},
      {"async_pair_16_threads", PairsInThreads(threads)},
      {"launch", BatchesOf([&] { Nothing<<<1, 1, 0, first.stream>>>(); })},
      {"pair_16MiB_after_async", Pairs(allocator, 16 * kMiB)},
      {"pair_16MiB_after_capture", Pairs(allocator, 16 * kMiB)},
      {"alternating", Alternating(allocator)},
      {"launch_beside_idle_context", BatchesOf([&] { Nothing<<<1, 1, 0, first.stream>>>(); })}};
  std::string previous;
  // These two live blocks keep the driver from giving back its small block, and its pool's chunk.
  allocator.Allocate(4096);
  for (std::string job; std::cin >> job;) {
    if (job == "async_pair" && first.stream == nullptr) {
      for (StreamOrdered& own : threads)
        Check(cudaStreamCreateWithFlags(&own.stream, cudaStreamNonBlocking));
      first.Allocate(4096);
    }
    if (std::exchange(previous, job) != job) {
      if (job == "pair_16MiB_after_capture") CaptureAGraph(first.stream);
      if (job == "launch_beside_idle_context") MakeIdleContext();
    }
    const double time = jobs.at(job).Next() / (job == "alternating" ? kAlternatingSteps : 1);
    Check(cudaDeviceSynchronize());
    Print(job.c_str(),
          job == "async_pair_16_threads" ? time / (kPairsInAThread * threads.size()) : time);
    std::fflush(stdout);
  }
}

template <typename Allocator>
void Measure(Allocator allocator, bool irregular) {
  irregular ? MeasureIrregular(allocator) : Serve(allocator);
}

}  // namespace

int main(int argc, char** argv) {
  const std::string allocator = argc > 1 ? argv[1] : "";
  Check(cudaFree(nullptr));
  if (allocator == "runtime") Measure(Synchronous(), argc > 2);
  if (allocator == "cub") Measure(Cub(), argc > 2);
  if (allocator == "async") Measure(KeptStreamOrdered(), argc > 2);
#ifdef WITH_RMM
  if (allocator == "rmm") Measure(Rmm(), argc > 2);
#endif
}
