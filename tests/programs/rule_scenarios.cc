// These print what the driver does at the edges of its rules. A pool must print the same.
#include <array>
#include <functional>
#include <vector>

#include "tests/programs/scenario.h"

namespace {

constexpr std::array kSizes = {std::size_t{1000}, 3 * kMiB + 1};

struct Pair {
  explicit Pair(std::size_t size) {
    CHECK(cuMemAlloc(&device, size));
    CHECK(cuMemAllocHost(&host, size));
  }
  CUdeviceptr HostAsDevice() const { return reinterpret_cast<CUdeviceptr>(host); }

  CUdeviceptr device = 0;
  void* host = nullptr;
};

// So that later blocks are ones that a pool has had before, with neighbours on both sides.
CUcontext StartWithHistory() {
  CUcontext context = StartCuda();
  for (const std::size_t size : kSizes) {
    const Pair larger(size + size / 8);
    CHECK(cuMemFree(larger.device));
    CHECK(cuMemFreeHost(larger.host));
  }
  return context;
}

// Returns the buffer's id.
unsigned long long PrintRange(CUdeviceptr block, std::size_t offset) {
  CUdeviceptr base = block;
  std::size_t size = 0;
  const CUresult result = cuMemGetAddressRange(&base, &size, block + offset);
  Fact("range_result", result);
  if (result == CUDA_SUCCESS) std::printf("range=%llu+%zu\n", base - block, size);

  std::array attributes = {CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, CU_POINTER_ATTRIBUTE_RANGE_SIZE};
  base = block;
  size = 7;
  std::array<void*, 2> answers = {&base, &size};
  Fact("attributes_result",
       cuPointerGetAttributes(2, attributes.data(), answers.data(), block + offset));
  std::printf("attributes=%llu+%zu\n", base - block, size);
  unsigned long long id = 0;
  Fact("id_result", cuPointerGetAttribute(&id, CU_POINTER_ATTRIBUTE_BUFFER_ID, block + offset));
  return id;
}

void PrintWhetherFreesWait(const Kernel& spin, CUstream stream, CUcontext current) {
  for (const std::size_t size : kSizes) {
    const Pair pair(size);
    for (const bool is_host : {false, true}) {
      CHECK(Launch(spin, 20'000'000, stream));
      CHECK(cuCtxPushCurrent(current));
      CHECK(is_host ? cuMemFreeHost(pair.host) : cuMemFree(pair.device));
      CHECK(cuCtxPopCurrent(&current));
      Fact("stream_after_free", cuStreamQuery(stream));
    }
  }
}

}  // namespace

SCENARIO(RulesOfBadFrees) {
  StartWithHistory();
  for (const std::size_t size : kSizes) {
    for (const Pair& pair : {Pair(size), Pair(size)}) {
      Fact("host_as_device", cuMemFree(pair.HostAsDevice()));
      Fact("device_as_host", cuMemFreeHost(reinterpret_cast<void*>(pair.device)));
      Fact("host_in_stream", cuMemFreeAsync(pair.HostAsDevice(), nullptr));
      Fact("unregister", cuMemHostUnregister(pair.host));
      Fact("interior", cuMemFree(pair.device + 512));
      Fact("interior_host", cuMemFreeHost(static_cast<char*>(pair.host) + 512));
      for (int again = 0; again < 2; ++again) {
        Fact("device", cuMemFree(pair.device));
        Fact("host", cuMemFreeHost(pair.host));
      }
      Fact("again_in_stream", cuMemFreeAsync(pair.device, nullptr));
    }
  }
  CUdeviceptr block = 0;
  Fact("nothing", cuMemAlloc(&block, 0));
  Fact("nowhere", cuMemAlloc(nullptr, 1000));
  Fact("everything", cuMemAlloc(&block, SIZE_MAX));
  Fact("too_much", cuMemAlloc(&block, std::size_t{1} << 45));
}

SCENARIO(RulesOfPointers) {
  StartWithHistory();
  for (const std::size_t size : kSizes) {
    const std::array pairs = {Pair(size), Pair(size), Pair(size)};
    for (const Pair& pair : pairs) {
      Fact("misaligned", pair.device % (size <= kMiB ? 512 : 2 * kMiB) +
                             pair.HostAsDevice() % (size <= kMiB ? 512 : 2 * kMiB));
      for (const CUdeviceptr block : {pair.device, pair.HostAsDevice()}) {
        Fact("one_id", PrintRange(block, 0) == PrintRange(block, size - 1));
        PrintRange(block, size);
      }
    }
    const unsigned long long id = PrintRange(pairs[1].device, 0);
    Fact("neighbours_id", PrintRange(pairs[2].device, 0) == id);
    CHECK(cuMemFree(pairs[1].device));
    PrintRange(pairs[1].device, 0);
    Fact("successors_id", PrintRange(Pair(size).device, 0) == id);
  }
}

SCENARIO(RulesOfPinnedFlags) {
  StartCuda();
  for (const unsigned asked : {0, 4, 1, 7, 2, 4, 0, 8, 16}) {
    void* block = nullptr;
    unsigned flags = 0;
    // A small block reports the flags of whichever one the driver has put it beside.
    Fact("result", cuMemHostAlloc(&block, 4 * kMiB, asked));
    if (block == nullptr) continue;
    CHECK(cuMemHostGetFlags(&flags, block));
    Fact("flags", flags);
    CHECK(cuMemFreeHost(block));
  }
}

SCENARIO(RulesOfCaptures) {
  CUcontext context = StartWithHistory();
  CUstream stream = NewStream();
  const std::vector<std::function<CUresult(Pair&)>> calls = {
      [](Pair& pair) { return cuMemAlloc(&pair.device, kSizes[0]); },
      [](Pair& pair) { return cuMemAllocHost(&pair.host, kSizes[0]); },
      [](Pair& pair) { return cuMemFree(pair.device); },
      [](Pair& pair) { return cuMemFreeHost(pair.host); }};
  for (const auto mode : {CU_STREAM_CAPTURE_MODE_GLOBAL, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL,
                          CU_STREAM_CAPTURE_MODE_RELAXED}) {
    for (const bool elsewhere : {false, true}) {
      for (const auto& call : calls) {
        Pair pair(kSizes[0]);
        const auto make_call = [&] {
          CHECK(cuCtxSetCurrent(context));
          Fact("call", call(pair));
        };
        CUgraph graph = nullptr;
        CHECK(cuStreamBeginCapture(stream, mode));
        elsewhere ? std::thread(make_call).join() : make_call();
        Fact("capture", cuStreamEndCapture(stream, &graph));
        Fact("free_afterwards", cuMemFree(pair.device));
      }
    }
  }
}

// For a small simulated GPU.
SCENARIO(FreeBesideACaptureOnAFullGpu) {
  CUcontext context = StartCuda();
  CUstream stream = NewStream();
  const Pair pair(kSizes[1]);
  for (CUdeviceptr ballast = 0; cuMemAlloc(&ballast, 2 * kMiB) == CUDA_SUCCESS;) {
  }
  CUgraph graph = nullptr;
  CHECK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
  std::thread([&] {
    CHECK(cuCtxSetCurrent(context));
    CHECK(cuMemFree(pair.device));
  }).join();
  CHECK(cuStreamEndCapture(stream, &graph));
}

SCENARIO(RulesOfWaiting) {
  CUcontext context = StartWithHistory();
  const Kernel spin = LoadSpin();
  CUstream stream = NewStream();
  PrintWhetherFreesWait(spin, stream, context);

  CUcontext other = nullptr;
  CHECK(cuCtxCreate_v2(&other, 0, 0));
  CHECK(cuCtxPopCurrent(&other));
  PrintWhetherFreesWait(spin, stream, other);

  // The other context's blocks are none of this stream's business.
  CHECK(Launch(spin, 1'000'000'000, stream));
  CHECK(cuCtxPushCurrent(other));
  CHECK(cuMemFree(Pair(kSizes[0]).device));
  Fact("stream_after_others_free", cuStreamQuery(stream));
}

SCENARIO(RulesOfCudaPools) {
  StartWithHistory();
  CUmemoryPool pool = NewPool();
  CUdeviceptr block = 0;
  CHECK(cuMemAllocFromPoolAsync(&block, kMiB, pool, nullptr));
  CHECK(cuMemFreeAsync(block, nullptr));
  CHECK(cuMemFree(Pair(kSizes[0]).device));
  cuuint64_t reserved = 0;
  CHECK(cuMemPoolGetAttribute(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, &reserved));
  Fact("kept_over_a_free", reserved);
}
