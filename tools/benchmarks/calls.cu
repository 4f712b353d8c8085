// Times CUDA calls, and prints a name and the microseconds for one operation on each line.
// Usage: calls runtime|cub|async|rmm [pairs] [pinned] [irregular] [streams]
#include <cmath>
#include <random>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "tests/programs/harness.h"
#include "tools/benchmarks/allocators.h"
#include "tools/benchmarks/timing.h"

namespace {

using harness::kMiB;

__global__ void Nothing() {}

template <typename Allocator>
double TimeOfPair(Allocator& allocator, std::size_t size) {
  return TimeOf([&] { allocator.Free(allocator.Allocate(size), size); });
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

void MeasureStreams() {
  std::vector<StreamOrdered> threads(16);
  for (StreamOrdered& own : threads)
    Check(cudaStreamCreateWithFlags(&own.stream, cudaStreamNonBlocking));
  // Or the pool would give its chunk back at every synchronisation.
  void* const kept = threads[0].Allocate(4096);
  Print("async_pair", TimeOfPair(threads[0], 4096));
  constexpr long kEach = 1000;
  Print("async_pair_16_threads",
        BestOfBatches([&](long count) {
          std::vector<std::thread> running;
          for (StreamOrdered& own : threads) {
            running.emplace_back(
                [&] { Repeat(count * kEach, [&] { own.Free(own.Allocate(4096), 4096); }); });
          }
          for (std::thread& thread : running) thread.join();
        }) / (kEach * threads.size()));
  Print("launch", TimeOf([&] { Nothing<<<1, 1, 0, threads[0].stream>>>(); }));
  Check(cudaDeviceSynchronize());
  threads[0].Free(kept, 4096);
}

template <typename Allocator>
void Measure(Allocator&& allocator, const std::set<std::string>& wanted) {
  // Or the driver would give its small block back at every free.
  void* const kept = allocator.Allocate(4096);
  if (wanted.count("irregular")) MeasureIrregular(allocator);
  if (wanted.count("pairs")) {
    Print("pair_4KiB", TimeOfPair(allocator, 4096));
    Print("pair_16MiB", TimeOfPair(allocator, 16 * kMiB));
  }
  if (Pinned pinned; wanted.count("pinned"))
    Print("pinned_pair_16MiB", TimeOfPair(pinned, 16 * kMiB));
  if (wanted.count("streams")) MeasureStreams();
  if (wanted.count("streams") && wanted.count("pairs"))
    Print("pair_16MiB_after_async", TimeOfPair(allocator, 16 * kMiB));
  allocator.Free(kept, 4096);
}

}  // namespace

int main(int argc, char** argv) {
  const std::set<std::string> wanted(argv + 1, argv + argc);
  Check(cudaFree(nullptr));
  if (wanted.count("runtime")) Measure(Synchronous(), wanted);
  if (wanted.count("cub")) Measure(Cub(), wanted);
  if (wanted.count("async")) Measure(StreamOrdered(), wanted);
#ifdef WITH_RMM
  if (wanted.count("rmm")) Measure(Rmm(), wanted);
#endif
}
