// Programs that a report could easily say something untrue about.
#include <fcntl.h>

#include <deque>
#include <random>
#include <thread>
#include <vector>

#include "tests/programs/scenario.h"
#include "tests/programs/torch.h"

namespace verdict {

[[gnu::noinline]] CUdeviceptr Wrapper(std::size_t size) {
  CUdeviceptr block = 0;
  return cuMemAlloc(&block, size) == CUDA_SUCCESS ? block : 0;
}

[[gnu::noinline]] CUdeviceptr LoadWeights(std::size_t size) { return Wrapper(size); }
[[gnu::noinline]] CUdeviceptr TrackRequest(std::size_t size) { return Wrapper(size); }

// Each digit of `site` picks a different line, so there are as many stacks as numbers.
[[gnu::noinline]] CUdeviceptr AllocateAt(unsigned site, int digits) {  // NOLINT(misc-no-recursion)
  if (digits == 0) return Wrapper(512);
  if (site % 2 == 0) return AllocateAt(site / 2, digits - 1);
  return AllocateAt(site >> 1, digits - 1) + 0;  // NOLINT(bugprone-branch-clone)
}

}  // namespace verdict

// Functions of this namespace are taken for a framework's, and not the user's.
namespace thrust {

[[gnu::noinline]] CUdeviceptr MakeScalar(const Torch& torch) { return torch.allocate(512); }
[[gnu::noinline]] CUdeviceptr MakeLayer(const Torch& torch, unsigned path,
                                        int digits) {  // NOLINT(misc-no-recursion)
  if (digits == 0) return torch.allocate(8 * kMiB);
  if (path % 2 == 0) return MakeLayer(torch, path / 2, digits - 1);
  return MakeLayer(torch, path >> 1, digits - 1) + 0;  // NOLINT(bugprone-branch-clone)
}
[[gnu::noinline]] void Train(const Torch& torch) {
  MakeScalar(torch);
  for (unsigned layer = 0; layer < 32; ++layer) MakeLayer(torch, layer, 5);
}

}  // namespace thrust

namespace cub {

struct CachingDeviceAllocator {
  [[gnu::noinline]] void DeviceAllocate() { CHECK(cuMemAlloc(&cached, kMiB)); }
  CUdeviceptr cached = 0;
};

}  // namespace cub

// Its cache fills for most of the run. WARM says who marks that, and FIXED ends the growth there.
SCENARIO(WarmsUpSlowly) {
  StartCuda();
  const Kernel kernel = LoadSpin();
  const std::string command = std::getenv("WARM");
  std::vector<CUdeviceptr> cache;
  harness::Paced(300, [&](int step) {
    CHECK(Launch(kernel));
    if (step < 270 || !harness::Fixed()) CHECK(cuMemAlloc(&cache.emplace_back(), kMiB));
    if (step != (harness::Fixed() ? 270 : 150) || command.empty()) return;
    CHECK(command == "itself" ? cumemshim_end_warm_up()
                              : std::system((command + std::to_string(getpid())).c_str()));
  });
  for (const CUdeviceptr block : cache) CHECK(cuMemFree(block));
}

SCENARIO(LibraryStartsSlowly) {
  StartCuda();
  std::vector<CUdeviceptr> buffers(195);
  const auto start = reinterpret_cast<void (*)(CUdeviceptr*, int)>(
      dlsym(dlopen(std::getenv("PLUGIN"), RTLD_NOW), "ncclCommInitAll"));
  const int each = std::getenv("REPEATED") != nullptr ? 39 : 195;
  for (std::size_t first = 0; first < buffers.size(); first += each) start(&buffers[first], each);
  for (const CUdeviceptr buffer : buffers) CHECK(cuMemFree(buffer));
}

SCENARIO(OneLineMakesAModel) {
  StartCuda();
  const Torch torch;
  thrust::Train(torch);
  verdict::LoadWeights(20 * kMiB);
  if (torch.allocate(1024 * kGiB) == 0) std::exit(1);
}

SCENARIO(RunsOutAndAborts) {
  StartCuda();
  verdict::LoadWeights(100 * kMiB);
  const Kernel kernel = LoadSpin();
  while (verdict::TrackRequest(8 * kMiB) != 0) CHECK(Launch(kernel));
  if (harness::Fixed()) std::exit(1);
  std::abort();
}

SCENARIO(TwoCallersOfOneWrapper) {
  StartCuda();
  verdict::LoadWeights(2 * kMiB);
  if (!harness::Fixed()) verdict::TrackRequest(kMiB);
}

SCENARIO(OnlyTheSecondCaller) {
  StartCuda();
  verdict::TrackRequest(kMiB);
}

SCENARIO(DeletesItself) {
  StartCuda();
  verdict::LoadWeights(kMiB);
  CHECK(unlink(std::getenv("COPY")));
}

SCENARIO(BehindCubsCache) {
  StartCuda();
  static cub::CachingDeviceAllocator cache;
  cache.DeviceAllocate();
}

SCENARIO(FreeWithoutAContext) {
  CUcontext context = StartCuda();
  CUdeviceptr block = 0;
  CHECK_AT("allocated", cuMemAllocAsync(&block, kMiB, nullptr));
  std::thread([&] {
    CHECK_FAILS(cuMemFreeAsync(block, nullptr), CUDA_ERROR_INVALID_CONTEXT);
    if (!harness::Fixed()) return;
    // This is what the runtime does.
    CHECK(cuCtxSetCurrent(context));
    CHECK(cuMemFreeAsync(block, nullptr));
  }).join();
}

SCENARIO(LargeDeviceHeap) {
  StartCuda();
  CHECK(cuCtxSetLimit(CU_LIMIT_MALLOC_HEAP_SIZE, 200 * kMiB));
  CHECK(Launch(LoadUseHeap(), 64));
  CHECK(cuCtxSynchronize());
}

// The first try of a request fails. The retry gets three of its pieces, and then fails too.
SCENARIO(RetryFailsHalfway) {
  StartCuda();
  const CUmemAllocationProp properties = OnDevice(0);
  std::vector<CUmemGenericAllocationHandle> pieces(1);
  while (cuMemCreate(&pieces.back(), 20 * kMiB, &properties, 0) == CUDA_SUCCESS)
    pieces.emplace_back();
  for (int i = 0; i < 3; ++i) CHECK(cuMemRelease(pieces[i]));
  while (cuMemCreate(&pieces.back(), 20 * kMiB, &properties, 0) == CUDA_SUCCESS) {
  }
}

// Like pytest, it puts a file in stderr's place while the test runs.
SCENARIO(FailsWhileStderrIsCaptured) {
  StartCuda();
  const int original = dup(STDERR_FILENO);
  dup2(open("captured", O_RDWR | O_CREAT | O_CLOEXEC, 0600), STDERR_FILENO);
  CUdeviceptr block = verdict::LoadWeights(5 * kMiB);
  Fact("granted", verdict::TrackRequest(1024 * kGiB));
  CHECK(cuMemFree(block));
  dup2(original, STDERR_FILENO);
}

SCENARIO(SitesByTheThousand) {
  StartCuda();
  for (unsigned site = 0, count = std::atoi(std::getenv("SITES")); site < count; ++site) {
    const CUdeviceptr block = verdict::AllocateAt(site, 17);
    if (harness::Fixed()) CHECK(cuMemFree(block));
  }
}

SCENARIO(KeptUntilShutdown) {
  StartCuda();
  const Kernel kernel = LoadSpin();
  std::vector<CUdeviceptr> tracked;
  for (int i = 0; i < 200; ++i) {
    tracked.push_back(verdict::TrackRequest(2 * kMiB));
    tracked.push_back(verdict::LoadWeights(kMiB));
    CHECK(Launch(kernel));
  }
  usleep(300'000);
  for (const CUdeviceptr block : tracked) {
    CHECK(cuMemFree(block));
    usleep(500);
  }
}

SCENARIO(LoadsSlowlyThenRuns) {
  StartCuda();
  std::vector<CUdeviceptr> layers;
  harness::Paced(60, [&](int /*step*/) { layers.push_back(verdict::LoadWeights(kMiB)); });
  const Kernel kernel = LoadSpin();
  for (int i = 0; i < 30; ++i) CHECK(Launch(kernel));
  for (const CUdeviceptr block : layers) CHECK(cuMemFree(block));
}

SCENARIO(LeakAmidChurn) {
  StartCuda();
  std::mt19937 random(7);
  std::deque<CUdeviceptr> in_flight;
  std::deque<CUdeviceptr> kept;
  for (int i = 0; i < 2000; ++i) {
    const bool is_small = i % 40 == 0;
    (is_small && !harness::Fixed() ? kept : in_flight)
        .push_back(verdict::TrackRequest(is_small ? kMiB : (1 + random() % 16) * kMiB));
    for (; in_flight.size() > 4 + random() % 24; in_flight.pop_front())
      CHECK(cuMemFree(in_flight.front()));
  }
  for (const auto* blocks : {&in_flight, &kept}) {
    for (const CUdeviceptr block : *blocks) CHECK(cuMemFree(block));
  }
}
