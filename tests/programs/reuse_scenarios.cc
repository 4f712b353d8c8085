// For the cache and the arena: what they keep, and when they give it back.
#include <array>
#include <atomic>
#include <map>
#include <mutex>
#include <random>
#include <set>
#include <vector>

#include "tests/programs/scenario.h"

namespace {

CUdeviceptr Allocate(std::size_t size) {
  CUdeviceptr block = 0;
  CHECK(cuMemAlloc(&block, size));
  return block;
}

void* Pin(std::size_t size) {
  void* block = nullptr;
  CHECK(cuMemAllocHost(&block, size));
  return block;
}

std::size_t FreeMemory() {
  std::size_t free = 0;
  std::size_t total = 0;
  CHECK(cuMemGetInfo(&free, &total));
  return free;
}

}  // namespace

SCENARIO(ReuseBlocks) {
  StartCuda();
  std::array<std::set<CUdeviceptr>, 3> seen;
  for (int i = 0; i < 20; ++i) {
    CUdeviceptr pitched = 0;
    std::size_t pitch = 0;
    const CUdeviceptr block = Allocate(16 * kMiB - i);
    void* const pinned = Pin(4 * kMiB);
    CHECK(cuMemAllocPitch(&pitched, &pitch, 3000, 1000, 4));
    Fact("pitch", pitch);
    seen[0].insert(block);
    seen[1].insert(reinterpret_cast<CUdeviceptr>(pinned));
    seen[2].insert(pitched);
    if (i == 19) Checkpoint("live");
    CHECK(cuMemFree(block));
    CHECK(cuMemFree(pitched));
    CHECK(cuMemFreeHost(pinned));
  }
  Fact("addresses", seen[0].size() + seen[1].size() + seen[2].size());
  Checkpoint("idle");
}

SCENARIO(OneSmallBlockInALargeOnesPlace) {
  StartCuda();
  CHECK(cuMemFree(Allocate(100 * kMiB)));
  CUdeviceptr kept = 0;
  CHECK_AT("site", cuMemAlloc(&kept, 3 * kMiB));
  Checkpoint("kept");
  CHECK(cuDevicePrimaryCtxRelease(0));
}

SCENARIO(FreeAGibibyte) {
  StartCuda();
  const std::size_t before = FreeMemory();
  std::array<CUdeviceptr, 16> blocks{};
  for (CUdeviceptr& block : blocks) block = Allocate(64 * kMiB);
  for (const CUdeviceptr block : blocks) CHECK(cuMemFree(block));
  Fact("lost", before - FreeMemory());
  Checkpoint("idle");
}

// For a budget of 2 GiB, with no bound on idle memory. Each step needs the room that is idle.
SCENARIO(IdleMemoryMakesRoom) {
  StartCuda();
  const auto leave_idle = [] { CHECK(cuMemFree(Allocate(1100 * kMiB))); };
  CUdeviceptr block = 0;
  leave_idle();
  Checkpoint("idle");
  CHECK(cuMemFree(Allocate(1400 * kMiB)));
  leave_idle();
  CHECK(cuMemAllocManaged(&block, 900 * kMiB, CU_MEM_ATTACH_GLOBAL));
  CHECK(cuMemFree(block));
  leave_idle();
  CHECK(cuMemAllocAsync(&block, 900 * kMiB, nullptr));
  CHECK(cuMemFreeAsync(block, nullptr));
  CHECK(cuCtxSynchronize());
  leave_idle();
  CHECK(cuCtxSetLimit(CU_LIMIT_STACK_SIZE, 4096));
  CHECK(cuCtxSetLimit(CU_LIMIT_STACK_SIZE, 1024));
  leave_idle();
  CUcontext second = nullptr;
  CHECK(cuCtxCreate_v2(&second, 0, 0));
  CHECK(cuCtxDestroy(second));
  leave_idle();
  CHECK(cuMemFree(AllocateInGraph(900 * kMiB, NewStream())));
}

// For a host budget of 64 MiB.
SCENARIO(IdlePinnedMemoryMakesRoom) {
  StartCuda();
  for (const std::size_t mebibytes : {30, 50, 20, 56}) CHECK(cuMemFreeHost(Pin(mebibytes * kMiB)));
  void* const own = std::aligned_alloc(2 * kMiB, 40 * kMiB);
  CHECK(cuMemHostRegister(own, 40 * kMiB, 0));
  CHECK(cuMemHostUnregister(own));
}

// For a budget of 2 GiB.
SCENARIO(OnlyTheLeastSlabFits) {
  StartCuda();
  CHECK(cuMemFree(Allocate(2 * kMiB)));
  Allocate(FreeMemory() - 10 * kMiB);
  Allocate(8 * kMiB);
}

// For a budget of 2 GiB.
SCENARIO(TakeWhatIsFreeBesideHoles) {
  StartCuda();
  std::array<CUdeviceptr, 256> blocks{};
  for (CUdeviceptr& block : blocks) block = Allocate(4 * kMiB);
  for (std::size_t i = 0; i < blocks.size(); i += 2) CHECK(cuMemFree(blocks[i]));
  Allocate(FreeMemory() - 4 * kMiB);
}

// For a budget of 2 GiB, with no bound on idle memory.
SCENARIO(AllocateInAStreamNearTheLimit) {
  StartCuda();
  const Kernel spin = LoadSpin();
  CUstream stream = NewStream();
  CHECK(cuMemFree(Allocate(1100 * kMiB)));
  CHECK(Launch(spin, 500'000'000, stream));
  CUdeviceptr block = 0;
  CHECK(cuMemAllocAsync(&block, 300 * kMiB, stream));
  CHECK_FAILS(cuStreamQuery(stream), CUDA_ERROR_NOT_READY);
}

SCENARIO(OnlyEverFreeInAStream) {
  StartCuda();
  for (std::size_t size = 16 * kMiB; size < 400 * kMiB; size += size / 2) {
    CHECK(cuMemFreeAsync(Allocate(size), nullptr));
    CHECK(cuCtxSynchronize());
  }
  Allocate(512 * kMiB);
  Checkpoint("last");
}

SCENARIO(FreeInAStreamThatIsBusy) {
  StartCuda();
  const Kernel spin = LoadSpin();
  CUstream stream = NewStream();
  CHECK(cuMemFree(Allocate(4 * kMiB)));
  const CUdeviceptr first = Allocate(4 * kMiB);
  CHECK(Launch(spin, 500'000'000, stream));
  CHECK(cuMemFreeAsync(first, stream));
  Fact("reused_early", Allocate(4 * kMiB) == first);
  Fact("still_busy", cuStreamQuery(stream) == CUDA_ERROR_NOT_READY);
  CHECK(cuStreamSynchronize(stream));
  Fact("reused_later", Allocate(4 * kMiB) == first);
}

SCENARIO(ExportBlocks) {
  StartCuda();
  CHECK(cuMemFree(Allocate(32 * kMiB)));
  const CUdeviceptr first = Allocate(8 * kMiB);
  const CUdeviceptr second = Allocate(8 * kMiB);
  CUipcMemHandle handle{};
  CHECK(cuIpcGetMemHandle(&handle, first));
  CHECK(cuIpcGetMemHandle(&handle, second));
  CHECK(cuMemFree(first));
  Checkpoint("one_freed");
  CHECK(cuMemFree(second));
  Checkpoint("both_freed");
}

// The simulated driver opens a process's own handle, at a fixed distance from the block.
SCENARIO(ImportBlocksOfOneSlab) {
  StartCuda();
  CHECK(cuMemFree(Allocate(32 * kMiB)));
  std::vector<CUdeviceptr> imports;
  for (const CUdeviceptr block : {Allocate(8 * kMiB), Allocate(5 * kMiB), Allocate(3 * kMiB)}) {
    CUipcMemHandle handle{};
    CHECK(cuIpcGetMemHandle(&handle, block + 100));
    for (int times = 0; times < 2; ++times) {
      CHECK(cuIpcOpenMemHandle(&imports.emplace_back(), handle, 0));
      CHECK(imports.back() - block != CUdeviceptr{1} << 46);
    }
  }
  for (const CUdeviceptr import : imports) CHECK(cuIpcCloseMemHandle(import));
  Checkpoint("closed");
}

SCENARIO(FreeBehindABusyGpu) {
  StartCuda();
  const Kernel spin = LoadSpin();
  CUstream stream = NewStream();
  const CUdeviceptr first = Allocate(16 * kMiB);
  CHECK(Launch(spin, 1'000'000'000, stream));
  CHECK_AT("free", cuMemFree(first));
  Fact("still_busy", cuStreamQuery(stream) == CUDA_ERROR_NOT_READY);
  const CUdeviceptr second = Allocate(16 * kMiB);
  Fact("reused_early", second == first);
  Checkpoint("pending");
  CHECK(cuStreamSynchronize(stream));
  // An arena has room for one more beside the second.
  const CUdeviceptr third = Allocate(16 * kMiB);
  Fact("reused_later", third == first || Allocate(16 * kMiB) == first);
}

// For a budget of 2 GiB.
SCENARIO(FreeFasterThanTheGpuWorks) {
  StartCuda();
  const Kernel spin = LoadSpin();
  CUstream stream = NewStream();
  for (int step = 0; step < 200; ++step) {
    const CUdeviceptr block = Allocate(16 * kMiB);
    CHECK(Launch(spin, 1'000'000, stream));
    CHECK(cuMemFree(block));
  }
  Checkpoint("behind");
  CUdeviceptr ordered = 0;
  CHECK(cuMemAllocAsync(&ordered, 1450 * kMiB, stream));
  CHECK(cuMemFreeAsync(ordered, stream));
  CHECK(cuDevicePrimaryCtxReset(0));
  StartCuda();
  for (int step = 0; step < 3; ++step) CHECK(cuMemFree(Allocate(16 * kMiB)));
}

SCENARIO(ContextsKeepTheirOwnBlocks) {
  CUcontext primary = StartCuda();
  const CUdeviceptr of_primary = Allocate(8 * kMiB);
  CUcontext own = nullptr;
  CHECK(cuCtxCreate_v2(&own, 0, 0));
  CHECK(cuMemFree(of_primary));
  const CUdeviceptr of_own = Allocate(8 * kMiB);
  CHECK(of_own == of_primary);
  CHECK(cuMemFree(of_own));
  CHECK(cuCtxAttach(&own, 0));
  CHECK(cuCtxDetach(own));
  Checkpoint("both");
  CHECK(cuCtxDetach(own));
  Checkpoint("one");
  CHECK(cuCtxSetCurrent(primary));
  CHECK(cuDevicePrimaryCtxReset(0));
  StartCuda();
  Checkpoint("reset");
  CUdeviceptr base = 0;
  std::size_t size = 0;
  CHECK(cuMemGetAddressRange(&base, &size, Allocate(8 * kMiB)));
  CHECK(cuMemFree(base));
}

// While one thread captures, the others allocate and free.
SCENARIO(ThreadsNeverShareABlock) {
  CUcontext context = StartCuda();
  std::mutex mutex;
  std::map<CUdeviceptr, CUdeviceptr> live;
  std::atomic<int> steps = 0;
  const auto churn = [&](unsigned seed) {
    CHECK(cuCtxSetCurrent(context));
    std::mt19937 random(seed);
    std::array<CUdeviceptr, 32> own{};
    for (int step = 0; step < 2000; ++step, ++steps) {
      CUdeviceptr& block = own[random() % own.size()];
      std::unique_lock lock(mutex);
      live.erase(block);
      lock.unlock();
      CHECK(cuMemFree(block));
      const std::size_t size = 1 + random() % (std::size_t{2} << random() % 24);
      block = Allocate(size);
      lock.lock();
      const auto [entry, is_new] = live.emplace(block, block + size);
      CHECK(!is_new || (entry != live.begin() && std::prev(entry)->second > block));
      CHECK(std::next(entry) != live.end() && std::next(entry)->first < block + size);
    }
  };
  std::vector<std::thread> threads;
  for (unsigned seed = 0; seed < 4; ++seed) threads.emplace_back(churn, seed);
  CUstream stream = NewStream();
  while (steps < 2000) std::this_thread::yield();
  while (steps < 8000) {
    CUgraph graph = nullptr;
    CHECK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
    CHECK(cuStreamEndCapture(stream, &graph));
    CHECK(cuGraphDestroy(graph));
  }
  for (std::thread& thread : threads) thread.join();
  std::size_t in_use = 0;
  for (const auto& [start, end] : live) in_use += end - start;
  Fact("in_use", in_use);
  Checkpoint("settled");
}

SCENARIO(AllocateLargeBlocksInALoop) {
  StartCuda();
  for (int i = 0; i < 4000; ++i) CHECK(cuMemFree(Allocate(16 * kMiB)));
}
