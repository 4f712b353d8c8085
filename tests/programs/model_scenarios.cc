// Random calls of every family, beside a model that only adds and subtracts.
#include <atomic>
#include <functional>
#include <random>
#include <thread>
#include <vector>

#include "tests/programs/scenario.h"

namespace {

struct Item {
  std::size_t in_use = 0;
  std::size_t pinned = 0;
  std::size_t managed = 0;
  std::size_t objects = 0;
  std::function<void()> free;
};

// Registered ranges must not share a page.
Item Register(std::size_t size) {
  void* const pages = std::aligned_alloc(64 * kKiB, (size / (64 * kKiB) + 1) * 64 * kKiB);
  CHECK(cuMemHostRegister(pages, size, 0));
  return {.pinned = size, .free = [=] {
            CHECK(cuMemHostUnregister(pages));
            std::free(pages);
          }};
}

Item MapVirtual(std::size_t size, bool release_early) {
  CUmemGenericAllocationHandle handle = 0;
  CUdeviceptr at = 0;
  const CUmemAllocationProp properties = OnDevice(0);
  CHECK(cuMemCreate(&handle, size, &properties, 0));
  CHECK(cuMemAddressReserve(&at, size, 0, 0, 0));
  CHECK(cuMemMap(at, size, 0, handle, 0));
  if (release_early) CHECK(cuMemRelease(handle));
  return {.in_use = size, .objects = 1, .free = [=] {
            CHECK(cuMemUnmap(at, size));
            if (!release_early) CHECK(cuMemRelease(handle));
            CHECK(cuMemAddressFree(at, size));
          }};
}

Item MakeItem(std::mt19937& random, CUmemoryPool pool) {
  const std::size_t size = 1 + random() % (std::size_t{256} << random() % 14);
  const bool coin = random() % 2 == 0;
  CUdeviceptr block = 0;
  switch (random() % 12) {
    case 0:
      CHECK(cuMemAllocManaged(&block, size, CU_MEM_ATTACH_GLOBAL));
      return {.managed = size, .free = [=] { CHECK(cuMemFree(block)); }};
    case 1: {
      void* pinned = nullptr;
      CHECK(cuMemAllocHost(&pinned, size));
      return {.pinned = size, .free = [=] { CHECK(cuMemFreeHost(pinned)); }};
    }
    case 2:
      return Register(size);
    case 3: {
      const CUDA_ARRAY_DESCRIPTOR shape{1 + size % 999, 1 + size % 77, CU_AD_FORMAT_FLOAT, 2};
      CUarray array = nullptr;
      CHECK(cuArrayCreate(&array, &shape));
      return {.in_use = shape.Width * shape.Height * 8,
              .free = [=] { CHECK(cuArrayDestroy(array)); }};
    }
    case 4:
      return MapVirtual((1 + size % 3) * 2 * kMiB, coin);
    case 5: {
      CUevent event = nullptr;
      CHECK(cuEventCreate(&event, 0));
      return {.objects = 1, .free = [=] { CHECK(cuEventDestroy(event)); }};
    }
    case 6:
      return {.objects = 1, .free = [stream = NewStream()] { CHECK(cuStreamDestroy(stream)); }};
    case 7:
      block = AllocateInGraph(size, nullptr);
      break;
    case 8:
      CHECK(cuMemAllocAsync(&block, size, nullptr));
      break;
    case 9:
      CHECK(cuMemAllocFromPoolAsync(&block, size, pool, nullptr));
      break;
    default:
      CHECK(cuMemAlloc(&block, size));
  }
  return {.in_use = size,
          .free = [=] { CHECK(coin ? cuMemFree(block) : cuMemFreeAsync(block, nullptr)); }};
}

std::size_t Sum(const std::vector<Item>& items, std::size_t Item::*field) {
  std::size_t sum = 0;
  for (const Item& item : items) sum += item.*field;
  return sum;
}

// For `steps` each, and for at least `seconds`.
void RunModel(std::size_t thread_count, int steps, int seconds = 0) {
  const auto end = std::chrono::steady_clock::now() + std::chrono::seconds(seconds);
  std::atomic<std::uint64_t> made = 0;
  constexpr std::size_t kItemsEach = 16;
  CUcontext context = StartCuda();
  CUmemoryPool pool = NewPool();
  const unsigned seed = std::atoi(std::getenv("SEED"));
  std::vector<Item> items(thread_count * kItemsEach);
  std::vector<std::thread> threads;
  threads.reserve(thread_count);
  for (std::size_t thread = 0; thread < thread_count; ++thread) {
    threads.emplace_back([&, thread] {
      CHECK(cuCtxSetCurrent(context));
      std::mt19937 random(seed * 100 + thread);
      for (int step = 0; step < steps || std::chrono::steady_clock::now() < end; ++step, ++made) {
        Item& item = items[thread * kItemsEach + random() % kItemsEach];
        if (item.free) item.free();
        item = MakeItem(random, pool);
        if (thread_count > 1) continue;
        cumemshim_usage usage{};
        CHECK(cumemshim_get_usage(0, &usage, sizeof(usage)));
        CHECK(usage.in_use != Sum(items, &Item::in_use));
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  CHECK(cuCtxSynchronize());
  Fact("made", made);
  Fact("in_use", Sum(items, &Item::in_use));
  Fact("pinned", Sum(items, &Item::pinned));
  Fact("managed", Sum(items, &Item::managed));
  Fact("objects", Sum(items, &Item::objects) + 1);  // And the pool.
  Checkpoint("settled");
  for (const Item& item : items) {
    if (item.free) item.free();
  }
}

}  // namespace

SCENARIO(ModelOneThread) { RunModel(1, 1500); }
SCENARIO(ModelManyThreads) { RunModel(8, 400); }
SCENARIO(Soak) { RunModel(8, 1, std::atoi(std::getenv("SOAK_SECONDS"))); }
