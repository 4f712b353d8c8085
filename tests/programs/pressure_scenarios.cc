// What a program does, and is told, when memory runs short.

#include <stdexcept>
#include <vector>

#include <filesystem>
#include "tests/programs/kernels.h"
#include "tests/programs/scenario.h"
#include "tests/programs/torch.h"

namespace {

struct Cache {
  std::vector<CUdeviceptr> blocks;
  int warnings = 0;
  int refusals = 0;
  std::uint64_t first_shortfall = 0;
};

int EvictOne(const cumemshim_pressure* pressure, void* data) {
  Cache& cache = *static_cast<Cache*>(data);
  ++(pressure->refused != 0 ? cache.refusals : cache.warnings);
  if (pressure->refused == 0 || cache.blocks.empty()) return 0;
  if (cache.first_shortfall == 0) cache.first_shortfall = pressure->shortfall;
  CHECK(cuMemFree(cache.blocks.back()));
  cache.blocks.pop_back();
  return 1;
}

std::size_t Free() {
  size_t free = 0;
  size_t total = 0;
  CHECK(cuMemGetInfo(&free, &total));
  return free;
}

}  // namespace

SCENARIO(AskHowMuchThereIs) {
  CHECK(cuInit(0));
  size_t total = 0;
  CHECK(cuDeviceTotalMem(&total, 0));
  Fact("device_total", total);
  StartCuda();
  size_t free = 0;
  CHECK(cuMemGetInfo(&free, &total));
  Fact("total", total);
  Fact("free", free);
  Fact("nvml", harness::NvmlUsed(0));
}

SCENARIO(TakeAllThatIsFree) {
  StartCuda();
  CUdeviceptr block = 0;
  CHECK(cuMemAllocManaged(&block, 100 * kMiB, CU_MEM_ATTACH_GLOBAL));
  CHECK(cuMemAlloc(&block, Free()));
  Fact("free", Free());
  CHECK_FAILS(cuMemAlloc(&block, 2 * kMiB), CUDA_ERROR_OUT_OF_MEMORY);
}

SCENARIO(ContextDoesNotFit) {
  CUcontext context = nullptr;
  CHECK(cuInit(0));
  for (int i = 0; i < 2; ++i)
    CHECK_FAILS(cuDevicePrimaryCtxRetain(&context, 0), CUDA_ERROR_OUT_OF_MEMORY);
  Fact("nvml", harness::NvmlUsed(0));
}

SCENARIO(ThreadsStartOneContext) {
  std::vector<std::thread> threads(8);
  for (std::thread& thread : threads) thread = std::thread([] { StartCuda(); });
  for (std::thread& thread : threads) thread.join();
}

SCENARIO(ManagedAfterIdlePool) {
  StartCuda();
  CUmemoryPool pool = NewPool();
  KeepIdleMemory(pool);
  CUdeviceptr block = 0;
  CHECK(cuMemAllocFromPoolAsync(&block, kGiB, pool, nullptr));
  CHECK(cuMemFreeAsync(block, nullptr));
  CHECK(cuCtxSynchronize());
  CHECK(cuMemAllocManaged(&block, kGiB, CU_MEM_ATTACH_GLOBAL));
  CHECK_FAILS(cuMemAllocManaged(&block, 3 * kGiB, CU_MEM_ATTACH_GLOBAL), CUDA_ERROR_OUT_OF_MEMORY);
}

SCENARIO(PinPastTheBudget) {
  StartCuda();
  void* block = nullptr;
  void* const pages = std::aligned_alloc(2 * kMiB, 40 * kMiB);
  CHECK_AT("holder", cuMemAllocHost(&block, 60 * kMiB));
  CHECK_FAILS(cuMemHostRegister(pages, 40 * kMiB, 0), CUDA_ERROR_OUT_OF_MEMORY);
  CHECK(cuMemFreeHost(block));
  CHECK(cuMemHostRegister(pages, 40 * kMiB, 0));
  CHECK_FAILS(cuMemHostAlloc(&block, 25 * kMiB, 0), CUDA_ERROR_OUT_OF_MEMORY);
  CHECK(cuMemHostAlloc(&block, 24 * kMiB, 0));
}

SCENARIO(OneOfEachFamily) {
  StartCuda();
  CUdeviceptr block = 0;
  void* pinned = nullptr;
  CUmemGenericAllocationHandle handle = 0;
  const CUmemAllocationProp properties = OnDevice(0);
  std::uint64_t failed = 0;
  for (const CUresult result :
       {cuMemAlloc(&block, kMiB), cuMemAllocAsync(&block, kMiB, nullptr),
        cuMemAllocHost(&pinned, kMiB), cuMemAllocManaged(&block, kMiB, CU_MEM_ATTACH_GLOBAL),
        cuMemCreate(&handle, 2 * kMiB, &properties, 0)}) {
    failed = failed * 10 + result;
  }
  Fact("results", failed);
}

SCENARIO(EvictUnderPressure) {
  Cache cache;
  CHECK(cumemshim_set_pressure_callback(EvictOne, &cache));
  StartCuda();
  while (Free() >= 100 * kMiB) CHECK(cuMemAlloc(&cache.blocks.emplace_back(), 100 * kMiB));
  CUdeviceptr block = 0;
  CHECK(cuMemAlloc(&block, Free() + 250 * kMiB));
  Fact("warnings", cache.warnings);
  Fact("refusals", cache.refusals);
  Fact("shortfall", cache.first_shortfall);
}

SCENARIO(UnhelpfulCallbacks) {
  StartCuda();
  static CUdeviceptr block = 0;
  const auto lie = [](const cumemshim_pressure* /*pressure*/, void* /*data*/) {
    CHECK_FAILS(cuMemAlloc(&block, 3 * kGiB), CUDA_ERROR_OUT_OF_MEMORY);
    return 1;
  };
  CHECK(cumemshim_set_pressure_callback(lie, nullptr));
  CHECK_FAILS(cuMemAlloc(&block, 3 * kGiB), CUDA_ERROR_OUT_OF_MEMORY);
  const auto give_up = [](const cumemshim_pressure* /*pressure*/, void* /*data*/) -> int {
    throw std::runtime_error("no room");
  };
  CHECK(cumemshim_set_pressure_callback(give_up, nullptr));
  int caught = 0;
  for (int i = 0; i < 2; ++i) {
    try {
      cuMemAlloc(&block, 3 * kGiB);
    } catch (const std::runtime_error&) {
      ++caught;
    }
  }
  Fact("caught", caught);
  CHECK(cumemshim_set_pressure_callback(nullptr, nullptr));
  CHECK_FAILS(cuMemAlloc(&block, 3 * kGiB), CUDA_ERROR_OUT_OF_MEMORY);
}

SCENARIO(FailAndAbort) {
  StartCuda();
  CUdeviceptr block = 0;
  for (int i = 0; i < 3; ++i) CHECK_AT("holder", cuMemAlloc(&block, 300 * kMiB));
  Fact("nvml", harness::NvmlUsed(0));
  std::fflush(stdout);
  if (cuMemAlloc(&block, 700 * kMiB) != CUDA_SUCCESS) std::abort();
}

SCENARIO(SearchThenGrowThenDie) {
  StartCuda();
  CUdeviceptr block = 0;
  for (std::size_t size = 8 * kGiB; cuMemAlloc(&block, size) != CUDA_SUCCESS;) size -= kGiB;
  while (cuMemAlloc(&block, 10 * kMiB) == CUDA_SUCCESS) {
  }
  CHECK_FAILS(cuMemAlloc(&block, 11 * kMiB), CUDA_ERROR_OUT_OF_MEMORY);
  std::abort();
}

SCENARIO(RecoverOnceThenDie) {
  StartCuda();
  CUdeviceptr block = 0;
  for (const std::size_t mebibytes : {1000, 1000, 1000, 1001}) {
    if (cuMemAlloc(&block, mebibytes * kMiB) == CUDA_SUCCESS) continue;
    if (mebibytes == 1001) std::abort();
    CHECK(cuMemFree(block));
  }
}

SCENARIO(ImpossibleStack) {
  StartCuda();
  CHECK_FAILS(Launch(LoadBigFrame(400 * kKiB)), CUDA_ERROR_OUT_OF_MEMORY);
}

SCENARIO(GrowToTheLine) {
  StartCuda();
  CUdeviceptr block = 0;
  CHECK_AT("holder", cuMemAlloc(&block, 2 * kGiB - harness::NvmlUsed(0) - 400 * kMiB));
  harness::Paced(110, [&](int /*step*/) { CHECK_AT("grower", cuMemAlloc(&block, 2 * kMiB)); });
}

SCENARIO(CacheIsDroppedAndRetried) {
  StartCuda();
  const Torch torch;
  for (std::size_t size = 800 * kMiB; size < 1000 * kMiB; size += 20 * kMiB) {
    const CUdeviceptr tensor = torch.allocate(size);
    CHECK(tensor == 0);
    torch.free(tensor);
  }
  Fact("notices", torch.notices());
  if (!harness::Fixed()) CHECK(torch.allocate(3 * kGiB) != 0);
}

SCENARIO(CacheCrowdsOutALibrary) {
  StartCuda();
  const Torch torch;
  torch.allocate(400 * kMiB);
  torch.free(torch.allocate(900 * kMiB));
  CUdeviceptr block = 0;
  CHECK_FAILS(cuMemAlloc(&block, 512 * kMiB), CUDA_ERROR_OUT_OF_MEMORY);
}

// A library is known by its file's name, so copies of one allocator play both.
SCENARIO(XlaCrowdsOutCudnn) {
  StartCuda();
  const Torch torch;
  const auto allocate_as = [&](const std::string& name, std::size_t size) {
    std::filesystem::copy_file(torch.folder + "libc10_cuda.so", name);
    return reinterpret_cast<decltype(torch.allocate)>(
        dlsym(dlopen(name.c_str(), RTLD_NOW), "TorchAllocate"))(size);
  };
  CHECK(allocate_as("./xla_cuda_plugin.so", 1500 * kMiB) == 0);
  CHECK(allocate_as("./libcudnn.so.9", 100 * kMiB) != 0);
}
