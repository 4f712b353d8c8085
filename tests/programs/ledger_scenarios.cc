// Blocks and pools, with a checkpoint after each step.
#include <vector>

#include "tests/programs/scenario.h"

SCENARIO(Rounding) {
  StartCuda();
  Checkpoint("context");
  CUdeviceptr small = 0;
  CUdeviceptr odd = 0;
  CUdeviceptr pitched = 0;
  std::size_t pitch = 0;
  CHECK(cuMemAlloc(&small, 100));
  Checkpoint("small");
  CHECK(cuMemAlloc(&odd, 2 * kMiB + 1));
  Checkpoint("odd");
  CHECK(cuMemAllocPitch(&pitched, &pitch, 1000, 5000, 4));
  Fact("pitch", pitch);
  Checkpoint("pitched");
  for (const CUdeviceptr block : {small, odd, pitched}) CHECK(cuMemFree(block));
  Checkpoint("freed");
}

SCENARIO(SmallBlocksTrapMemory) {
  StartCuda();
  std::vector<CUdeviceptr> blocks(4096);
  for (CUdeviceptr& block : blocks) CHECK_AT("site", cuMemAlloc(&block, 64 * kKiB));
  for (std::size_t i = 0; i < blocks.size(); ++i) {
    if (i % 32 != 0) CHECK(cuMemFree(blocks[i]));
  }
  Checkpoint("sparse");
  for (std::size_t i = 0; i < blocks.size(); i += 32) CHECK(cuMemFree(blocks[i]));
}

SCENARIO(WarmPool) {
  StartCuda();
  CUmemoryPool pool = nullptr;
  CHECK(cuDeviceGetDefaultMemPool(&pool, 0));
  KeepIdleMemory(pool);
  CUdeviceptr block = 0;
  CHECK(cuMemAllocAsync(&block, 10 * kGiB, nullptr));
  CHECK(cuMemFree(block));
  CHECK(cuMemAllocAsync(&block, 8 * kGiB, nullptr));
  Checkpoint("warm");
  CHECK(cuMemFreeAsync(block, nullptr));
}

SCENARIO(FragmentedPool) {
  StartCuda();
  CUmemoryPool pool = NewPool();
  KeepIdleMemory(pool);
  std::vector<CUdeviceptr> blocks(64);
  for (auto& block : blocks) CHECK_AT("site", cuMemAllocFromPoolAsync(&block, 4 * kMiB, pool, {}));
  for (std::size_t i = 0; i < blocks.size(); ++i) {
    if (i % 16 != 0) CHECK(cuMemFreeAsync(blocks[i], nullptr));
  }
  CHECK(cuCtxSynchronize());
  Checkpoint("sparse");
  CHECK(cuMemPoolTrimTo(pool, 0));
  cuuint64_t reserved = 0;
  CHECK(cuMemPoolGetAttribute(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, &reserved));
  Fact("reserved_after_trim", reserved);
  Checkpoint("trimmed");
  for (std::size_t i = 0; i < blocks.size(); i += 16) CHECK(cuMemFree(blocks[i]));
  CHECK(cuMemPoolDestroy(pool));
}

SCENARIO(PoolLifetimes) {
  StartCuda();
  CUdeviceptr block = 0;
  CHECK(cuMemAllocAsync(&block, 1, nullptr));
  Checkpoint("one_byte");
  CHECK(cuMemFreeAsync(block, nullptr));
  CHECK(cuCtxSynchronize());
  Checkpoint("synchronised");

  CUmemoryPool pool = NewPool();
  CHECK(cuDeviceSetMemPool(0, pool));
  CHECK(cuMemAllocAsync(&block, kMiB, nullptr));
  CHECK(cuMemPoolDestroy(pool));
  Checkpoint("destroyed");
  CHECK(cuMemFree(block));
  CHECK(cuCtxSynchronize());
  Checkpoint("gone");

  CHECK(cuMemAlloc(&block, 4 * kMiB));
  CHECK(cuMemFreeAsync(block, nullptr));
  CHECK(cuCtxSynchronize());
  Checkpoint("crossed");
}

SCENARIO(PeakHolders) {
  StartCuda();
  CUdeviceptr first = 0;
  CUdeviceptr second = 0;
  CUdeviceptr later = 0;
  CHECK_AT("first", cuMemAlloc(&first, 64 * kMiB));
  CHECK_AT("second", cuMemAlloc(&second, 32 * kMiB));
  CHECK(cuMemFree(first));
  CHECK(cuMemAlloc(&later, 16 * kMiB));
  CHECK(cuMemFree(second));
  CHECK(cuMemFree(later));
}

SCENARIO(TwoGpus) {
  StartCuda(1);
  CUstream on_second = NewStream();
  StartCuda(0);
  CUdeviceptr block = 0;
  CHECK(cuMemAlloc(&block, 10 * kMiB));
  CHECK(cuMemAllocAsync(&block, 40 * kMiB, on_second));
  CHECK(cuMemAllocFromPoolAsync(&block, 3 * kMiB, NewPool(1), nullptr));
  CUmemGenericAllocationHandle handle = 0;
  const CUmemAllocationProp second = OnDevice(1);
  CHECK(cuMemCreate(&handle, 6 * kMiB, &second, 0));
  Checkpoint("both", 2);
}

SCENARIO(Usage) {
  cumemshim_usage usage{};
  Fact("error_before_cuda", cumemshim_get_usage(0, &usage, sizeof(usage)) == 0 ? 0 : errno);
  StartCuda();
  CUdeviceptr block = 0;
  CHECK(cuMemAlloc(&block, 5 * kMiB));
  cumemshim_get_usage(0, &usage, sizeof(usage));
  Fact("in_use", usage.in_use);
  Fact("reserved", usage.reserved);
  Fact("committed", usage.committed);
  Fact("nvml", harness::NvmlUsed(0));
  Fact("report_error", cumemshim_write_report("missing/report.json") == 0 ? 0 : errno);
  CHECK(cuMemFree(block));
}
