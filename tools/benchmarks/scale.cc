// The shim's own costs as the ledger grows, for the simulated driver. Prints names and figures.
// Usage: scale idle | live BLOCKS | churn CALLS | leak BLOCKS
#include <cuda.h>
#include <unistd.h>

#include <fstream>
#include <random>
#include <string>
#include <vector>

#include "tools/benchmarks/timing.h"

namespace {

CUdeviceptr Allocate() {
  CUdeviceptr block = 0;
  if (cuMemAlloc(&block, 512) != CUDA_SUCCESS) _exit(1);
  return block;
}

double ResidentBytes() {
  double pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return pages * getpagesize();
}

// Each digit of `site` picks a different line, so there are as many stacks as numbers.
[[gnu::noinline]] CUdeviceptr AllocateAt(unsigned site, int digits) {  // NOLINT(misc-no-recursion)
  if (digits == 0) return Allocate();
  if (site % 2 == 0) return AllocateAt(site / 2, digits - 1);
  return AllocateAt(site >> 1, digits - 1) + 0;  // NOLINT(bugprone-branch-clone)
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) return 0;
  const std::string job = argv[1];
  const long count = std::stol(argv[2]);
  CUcontext context = nullptr;
  cuInit(0);
  cuDevicePrimaryCtxRetain(&context, 0);
  cuCtxSetCurrent(context);

  if (job == "live") {
    std::vector<CUdeviceptr> blocks(count);
    for (CUdeviceptr& block : blocks) block = Allocate();
    Print("pair", BatchesOf([] { cuMemFree(Allocate()); }).BestOf(20));
    std::minstd_rand random;
    // All over the ledger, so that the processor's caches cannot hide its size.
    const auto replace = [&] {
      CUdeviceptr& block = blocks[random() % blocks.size()];
      cuMemFree(block);
      block = Allocate();
    };
    Print("scattered", BatchesOf(replace).BestOf(20));
    Print("resident", ResidentBytes());
    _exit(std::fflush(stdout));
  }
  if (job == "churn") {
    Allocate();
    const auto pair = [] { cuMemFree(Allocate()); };
    Repeat(count / 200, pair);
    const double early = ResidentBytes();
    Repeat(count / 2, pair);
    Print("resident_growth", ResidentBytes() - early);
  }
  if (job == "leak") {
    for (long i = 0; i < count; ++i) AllocateAt(i % 1000, 10);
    Print(
        "main_ended",
        std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count());
  }
}
