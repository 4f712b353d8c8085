// Programs that run into a budget, or the end of the GPU.
#include <atomic>
#include <functional>
#include <thread>
#include <vector>

#include "tests/programs/scenario.h"

namespace {

// Allocates until refused, frees everything, and allocates once more.
void FillAndRecover(const std::function<CUresult(CUdeviceptr*)>& allocate) {
  std::vector<CUdeviceptr> blocks;
  CUdeviceptr block = 0;
  CUresult result = CUDA_SUCCESS;
  while (blocks.size() < 100 && (result = allocate(&block)) == CUDA_SUCCESS)
    blocks.push_back(block);
  std::fputs("program: refused\n", stderr);
  CHECK_FAILS(result, CUDA_ERROR_OUT_OF_MEMORY);
  Fact("blocks", blocks.size());
  Checkpoint("full");
  for (const CUdeviceptr held : blocks) CHECK(cuMemFree(held));
  CHECK(allocate(&block));
  CHECK(cuMemFree(block));
}

}  // namespace

SCENARIO(FillPlain) {
  StartCuda();
  FillAndRecover([](CUdeviceptr* block) { return cuMemAlloc(block, 64 * kMiB); });
}

SCENARIO(FillOddSizes) {
  StartCuda();
  FillAndRecover([](CUdeviceptr* block) { return cuMemAlloc(block, 32 * kMiB + 1); });
}

SCENARIO(FillAsync) {
  StartCuda();
  FillAndRecover([](CUdeviceptr* block) { return cuMemAllocAsync(block, 64 * kMiB, nullptr); });
}

SCENARIO(FillSecondGpu) {
  StartCuda(1);
  FillAndRecover([](CUdeviceptr* block) { return cuMemAlloc(block, 64 * kMiB); });
}

// The driver gives an idle pool back between its two attempts, so this is no OOM.
SCENARIO(IdlePoolMakesRoom) {
  StartCuda();
  CUmemoryPool pool = NewPool();
  KeepIdleMemory(pool);
  CUdeviceptr block = 0;
  CHECK(cuMemAllocFromPoolAsync(&block, kGiB, pool, nullptr));
  CHECK(cuMemFree(block));
  CHECK(cuCtxSynchronize());
  CHECK(cuMemAlloc(&block, kGiB));
  CHECK(cuMemFree(block));
}

SCENARIO(RaceForTheBudget) {
  CUcontext context = StartCuda();
  std::vector<std::thread> threads(8);
  for (std::thread& thread : threads) {
    thread = std::thread([context] {
      CHECK(cuCtxSetCurrent(context));
      CUdeviceptr block = 0;
      for (int i = 0; i < 400 && cuMemAlloc(&block, 6 * kMiB) == CUDA_SUCCESS;) ++i;
    });
  }
  for (std::thread& thread : threads) thread.join();
  Checkpoint("full");
}

SCENARIO(Hover) {
  StartCuda();
  CUdeviceptr base = 0;
  CHECK(cuMemAlloc(&base, 2 * kGiB - harness::NvmlUsed(0) - 220 * kMiB));
  for (int i = 0; i < 50; ++i) {
    CUdeviceptr block = 0;
    CHECK(cuMemAlloc(&block, 64 * kMiB));
    CHECK(cuMemFree(block));
  }
  CHECK(cuMemFree(base));
}

SCENARIO(ImpossibleRequest) {
  StartCuda();
  CUdeviceptr block = 0;
  for (int i = 0; i < 3; ++i)
    CHECK_FAILS(cuMemAlloc(&block, 1024 * kGiB), CUDA_ERROR_OUT_OF_MEMORY);
}

// Code and streams are let through even when nothing is left.
SCENARIO(DriverNeedsOverBudget) {
  StartCuda();
  CUdeviceptr block = 0;
  CHECK(cuMemAlloc(&block, 2 * kGiB - harness::NvmlUsed(0)));
  const Kernel kernel = LoadSpin();
  for (int i = 0; i < 100; ++i) CHECK(Launch(kernel, 0, NewStream()));
  CHECK(cuCtxSynchronize());
  Checkpoint("over");
  CHECK(cuMemFree(block));
}

SCENARIO(CodeNeedsLocalMemoryOverBudget) {
  StartCuda();
  CUdeviceptr block = 0;
  CHECK(cuMemAlloc(&block, 2 * kGiB - harness::NvmlUsed(0)));
  const Kernel kernel = LoadUseHeap();
  Checkpoint("over");
  CHECK(cuMemFree(block));
  CHECK(Launch(kernel, 64));
  CHECK(cuCtxSynchronize());
}

SCENARIO(FillManaged) {
  StartCuda();
  FillAndRecover(
      [](CUdeviceptr* block) { return cuMemAllocManaged(block, 64 * kMiB, CU_MEM_ATTACH_GLOBAL); });
}

// Each of the driver's blocks is left with room that is too small for the next request.
SCENARIO(FillWithUnusableRoom) {
  StartCuda();
  CUdeviceptr block = 0;
  for (int i = 0; i < 3000 && cuMemAlloc(&block, 700 * kKiB) == CUDA_SUCCESS;) ++i;
  Checkpoint("full");
}

SCENARIO(OneLargeRequest) {
  StartCuda();
  CUdeviceptr block = 0;
  CHECK(cuMemAlloc(&block, 1500 * kMiB));
  CHECK(cuMemFree(block));
}
