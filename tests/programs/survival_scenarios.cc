// Programs that run out of memory, for CUMEMSHIM_ON_OOM. All are for a budget of 2 GiB.
#include <atomic>
#include <random>
#include <vector>

#include "tests/programs/scenario.h"
#include "tests/programs/torch.h"

namespace survival {

std::size_t Room() {
  std::size_t free = 0;
  std::size_t total = 0;
  CHECK(cuMemGetInfo(&free, &total));
  return free / (2 * kMiB) * (2 * kMiB);
}

// Fills the budget with an idle cache.
void FillCache(const Torch& torch) { torch.free(torch.allocate(Room())); }

unsigned MemoryType(CUdeviceptr inside) {
  unsigned type = 0;
  CHECK(cuPointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, inside));
  return type;
}

// Plays a step of training, which makes its tensors one by one and then frees them.
void Step(const Torch& torch, const Kernel& kernel, int tensors) {
  std::vector<CUdeviceptr> made;
  for (int i = 0; i < tensors; ++i) {
    made.push_back(torch.allocate(100 * kMiB));
    CHECK(made.back() == 0);
    CHECK(Launch(kernel));
  }
  for (; !made.empty(); made.pop_back()) torch.free(made.back());
  CHECK(Launch(kernel));
}

}  // namespace survival

SCENARIO(AllocatesBehindAFullCache) {
  StartCuda();
  survival::FillCache(Torch());
  CUdeviceptr block = 0;
  Fact("result", cuMemAlloc(&block, 500 * kMiB));
  Checkpoint("after");
  cuMemFree(block);
}

SCENARIO(LaunchesBehindAFullCache) {
  StartCuda();
  const Kernel kernel = LoadBigFrame(4 * kKiB);
  survival::FillCache(Torch());
  Fact("result", Launch(kernel));
  CHECK(cuCtxSynchronize());
  Checkpoint("after");
}

SCENARIO(LaunchesAGraphBehindAFullCache) {
  StartCuda();
  CUstream stream = NewStream();
  survival::FillCache(Torch());
  CHECK(cuMemFree(AllocateInGraph(256 * kMiB, stream)));
  Checkpoint("after");
}

SCENARIO(RunsShortDuringACapture) {
  StartCuda();
  CUstream stream = NewStream();
  survival::FillCache(Torch());
  CUdeviceptr block = 0;
  CUgraph graph = nullptr;
  CHECK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
  Fact("during", cuMemAlloc(&block, 500 * kMiB));
  CHECK(cuStreamEndCapture(stream, &graph));
  Fact("afterwards", cuMemAlloc(&block, 500 * kMiB));
}

SCENARIO(SpillsEachFamily) {
  StartCuda();
  CUstream stream = NewStream();
  CUdeviceptr full = 0;
  CHECK(cuMemAlloc(&full, survival::Room()));
  CUdeviceptr plain = 0;
  CUdeviceptr pitched = 0;
  CUdeviceptr ordered = 0;
  std::size_t pitch = 0;
  CHECK_AT("plain", cuMemAlloc(&plain, 99 * kMiB));
  CHECK(cuMemAllocPitch(&pitched, &pitch, 4000, 2048, 4));
  CHECK(pitch != 4096);
  CHECK(cuMemAllocAsync(&ordered, 40 * kMiB, stream));
  const CUmemAllocationProp on_device = OnDevice(0);
  CUmemGenericAllocationHandle handle = 0;
  CUdeviceptr mapped = 0;
  CHECK(cuMemCreate(&handle, 20 * kMiB, &on_device, 0));
  CHECK(cuMemAddressReserve(&mapped, 20 * kMiB, 0, 0, 0));
  CHECK(cuMemMap(mapped, 20 * kMiB, 0, handle, 0));
  const CUmemAccessDesc access{on_device.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  CHECK(cuMemSetAccess(mapped, 20 * kMiB, &access, 1));
  Checkpoint("spilled");

  for (const CUdeviceptr block : {plain, pitched, ordered, mapped})
    CHECK_FAILS(survival::MemoryType(block + 1000), CU_MEMORYTYPE_DEVICE);
  CUdeviceptr base = 0;
  std::size_t size = 0;
  CHECK(cuMemGetAddressRange(&base, &size, plain + kMiB));
  CHECK(base != plain || size != 99 * kMiB);
  CUmemAllocationProp properties{};
  CHECK(cuMemGetAllocationPropertiesFromHandle(&properties, handle));
  CHECK_FAILS(properties.location.type, CU_MEM_LOCATION_TYPE_DEVICE);
  CUipcMemHandle shared;
  CHECK_FAILS(cuIpcGetMemHandle(&shared, plain), CUDA_ERROR_NOT_SUPPORTED);

  CHECK(cuMemFree(plain));
  CHECK(cuMemFree(pitched));
  CHECK(cuMemFreeAsync(ordered, stream));
  CHECK(cuMemUnmap(mapped, 20 * kMiB));
  CHECK(cuMemRelease(handle));
  CHECK(cuMemFree(full));
  Checkpoint("freed");
}

// It passes many times its limit of 64 MiB through RAM, by each way that memory can go.
SCENARIO(GivesSpilledRamBack) {
  StartCuda();
  const Kernel spin = LoadSpin();
  CUstream stream = NewStream();
  CUdeviceptr block = 0;
  CHECK(cuMemAlloc(&block, survival::Room()));
  const CUmemAllocationProp on_device = OnDevice(0);
  for (int round = 0; round < 3; ++round) {
    CHECK(cuMemAllocAsync(&block, 40 * kMiB, stream));
    CHECK(Launch(spin, 20'000'000, stream));
    CHECK(cuMemFreeAsync(block, stream));
    CUmemGenericAllocationHandle handle = 0;
    CHECK(cuMemCreate(&handle, 40 * kMiB, &on_device, 0));
    CHECK(cuMemRelease(handle));
    std::vector<CUdeviceptr> small(300);
    for (CUdeviceptr& each : small) CHECK(cuMemAlloc(&each, 128 * kKiB));
    for (const CUdeviceptr each : small) CHECK(cuMemFree(each));
  }
  CHECK(cuMemAlloc(&block, 40 * kMiB));
  CHECK_FAILS(cuMemAlloc(&block, 40 * kMiB), CUDA_ERROR_OUT_OF_MEMORY);
  CHECK(cuDevicePrimaryCtxReset(0));
  StartCuda();
  CHECK(cuMemAlloc(&block, survival::Room()));
  CHECK(cuMemAlloc(&block, 64 * kMiB));
}

SCENARIO(NeedsMoreThanItsBudget) {
  StartCuda();
  CUstream stream = NewStream();
  std::vector<CUdeviceptr> blocks(20);
  for (CUdeviceptr& block : blocks) CHECK_AT("site", cuMemAlloc(&block, 81 * kMiB));
  CUdeviceptr ordered = 0;
  CHECK(cuMemAllocAsync(&ordered, 65 * kMiB, stream));
  Checkpoint("held");
  CHECK(cuMemFreeAsync(ordered, stream));
  for (int i = harness::Fixed() ? 0 : 1; i < 20; ++i) CHECK(cuMemFree(blocks[19 - i]));
}

SCENARIO(ProbesForTheLargestSize) {
  StartCuda();
  Fact("room", survival::Room());
  CUdeviceptr block = 0;
  std::size_t size = 1024 * kGiB;
  while (cuMemAlloc(&block, size) != CUDA_SUCCESS) size /= 2;
  Fact("found", size);
  CHECK(cuMemFree(block));
}

SCENARIO(CacheMakesRoomForItself) {
  StartCuda();
  const Torch torch;
  torch.free(torch.allocate(1000 * kMiB));
  CHECK(torch.allocate(1100 * kMiB) == 0);
}

SCENARIO(OneLargeBatch) {
  StartCuda();
  const Torch torch;
  const Kernel kernel = LoadSpin();
  survival::Step(torch, kernel, 8);
  std::vector<CUdeviceptr> held(20);
  for (CUdeviceptr& tensor : held) tensor = torch.allocate(100 * kMiB);
  Checkpoint("large");
  for (const CUdeviceptr tensor : held) torch.free(tensor);
  survival::Step(torch, kernel, 8);
  Checkpoint("after");
}

SCENARIO(EveryBatchIsLarge) {
  StartCuda();
  const Torch torch;
  const Kernel kernel = LoadSpin();
  for (int step = 0; step < 4; ++step) survival::Step(torch, kernel, 16);
  Checkpoint("settled");
  for (int step = 0; step < 10; ++step) survival::Step(torch, kernel, 16);
  Checkpoint("later");
  for (int step = 0; step < 5; ++step) survival::Step(torch, kernel, 8);
  Checkpoint("small");
}

SCENARIO(ThreadsReclaimSpillAndCapture) {
  CUcontext context = StartCuda();
  const Torch torch;
  const Kernel kernel = LoadSpin();
  CUdeviceptr ballast = 0;
  CHECK(cuMemAlloc(&ballast, survival::Room() - 200 * kMiB));
  std::vector<std::thread> threads;
  for (unsigned seed = 0; seed < 6; ++seed) {
    threads.emplace_back([&, seed] {
      CHECK(cuCtxSetCurrent(context));
      CUstreamCaptureMode relaxed = CU_STREAM_CAPTURE_MODE_RELAXED;
      CHECK(cuThreadExchangeStreamCaptureMode(&relaxed));
      CUstream stream = NewStream();
      std::mt19937 random(seed);
      for (int round = 0; round < 60; ++round) {
        const std::size_t size = (1 + random() % 120) * kMiB;
        CUdeviceptr block = 0;
        CUgraph graph = nullptr;
        if (seed == 0) {
          CHECK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
          std::this_thread::sleep_for(std::chrono::microseconds(random() % 300));
          CHECK(cuStreamEndCapture(stream, &graph));
          CHECK(cuGraphDestroy(graph));
          std::this_thread::sleep_for(std::chrono::microseconds(random() % 900));
        } else if (seed <= 2) {
          block = torch.allocate(size);
          CHECK(block == 0);
          CHECK(Launch(kernel, 0, stream));
          torch.free(block);
        } else {
          CHECK(seed == 3 ? cuMemAllocAsync(&block, size, stream) : cuMemAlloc(&block, size));
          CHECK(Launch(kernel, 0, stream));
          CHECK(seed == 3 ? cuMemFreeAsync(block, stream) : cuMemFree(block));
        }
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  torch.empty_cache();
  CHECK(cuMemFree(ballast));
  CHECK(cuCtxSynchronize());
  Checkpoint("end");
}
