// Programs that leak or free badly, and correct ones that might be taken for such.
#include <sys/wait.h>

#include <optional>

#include "tests/programs/scenario.h"

namespace imaging {

struct Decoder {
  [[gnu::noinline]] static void LoadFrame(std::size_t size) {
    CUdeviceptr block = 0;
    CHECK_AT("frame", cuMemAlloc(&block, size));
  }
};

[[gnu::always_inline]] inline void Inlined() {
  CUdeviceptr block = 0;
  CHECK_AT("inlined", cuMemAllocAsync(&block, 1000, nullptr));
}

}  // namespace imaging

SCENARIO(Leak) {
  StartCuda();
  Checkpoint("start");
  CUdeviceptr freed = 0;
  CHECK(cuMemAlloc(&freed, 7 * kMiB));
  for (int i = 0; i < 3; ++i) imaging::Decoder::LoadFrame(kMiB + 24);
  imaging::Inlined();
  Checkpoint("allocated");
  CHECK(cuMemFree(freed));
  Checkpoint("end");
}

SCENARIO(LeakThenRelease) {
  StartCuda();
  imaging::Decoder::LoadFrame(3 * kMiB);
  CHECK(cuDevicePrimaryCtxRelease(0));
}

SCENARIO(Clean) {
  StartCuda();
  CUdeviceptr block = 0;
  CHECK(cuMemAlloc(&block, kMiB));
  CHECK(cuMemFree(block));
  CHECK(cuMemFree(0));
  CHECK(cuDevicePrimaryCtxRelease(0));
}

SCENARIO(FreedByStaticDestructor) {
  struct Buffer {
    ~Buffer() { cuMemFree(block); }
    CUdeviceptr block = 0;
  };
  // Built before CUDA starts, so destroyed after the driver has shut down.
  static Buffer buffer;
  StartCuda();
  CHECK(cuMemAlloc(&buffer.block, kMiB));
}

SCENARIO(ForkWhileHoldingMemory) {
  StartCuda();
  CUdeviceptr block = 0;
  CHECK(cuMemAlloc(&block, kMiB));
  const pid_t child = fork();
  if (child == 0) std::exit(0);
  int status = 0;
  waitpid(child, &status, 0);
  Fact("child_status", status);
  CHECK(cuMemFree(block));
}

SCENARIO(ChildStartsCudaAndLeaks) {
  const pid_t child = fork();
  if (child == 0) return LeakThenRelease();
  int status = 0;
  waitpid(child, &status, 0);
  Fact("child_status", WEXITSTATUS(status));
}

SCENARIO(BadFrees) {
  StartCuda();
  CUdeviceptr block = 0;
  CHECK_AT("allocated", cuMemAlloc(&block, kMiB));
  CHECK_FAILS(cuMemFree(block + 512), CUDA_ERROR_INVALID_VALUE);
  CHECK_FAILS(cuMemFreeHost(reinterpret_cast<void*>(block)), CUDA_ERROR_INVALID_VALUE);
  Checkpoint("still_live");
  CHECK_AT("first_free", cuMemFree(block));
  CHECK_FAILS(cuMemFree(block), CUDA_ERROR_INVALID_VALUE);
}

SCENARIO(Killed) {
  StartCuda();
  raise(SIGKILL);
}

SCENARIO(LeakThenResetAndRetain) {
  StartCuda();
  imaging::Decoder::LoadFrame(3 * kMiB);
  CHECK(cuDevicePrimaryCtxReset(0));
  StartCuda();
}

static const bool leaked_before_main =
    std::getenv("LEAK_BEFORE_MAIN") != nullptr && (LeakThenRelease(), true);

static const CUdeviceptr held_since_before_main = [] {
  CUdeviceptr block = 0;
  if (std::getenv("HOLD_BEFORE_MAIN") != nullptr && StartCuda() != nullptr)
    CHECK(cuMemAlloc(&block, kMiB));
  return block;
}();

SCENARIO(Nothing) {
  Fact("leaked_before_main", leaked_before_main);
  Fact("held", held_since_before_main);
}

SCENARIO(AllocateBehindTheShim) {
  StartCuda();
  CUdeviceptr block = 0;
  for (int i = 0; i < 3; ++i) {
    CHECK(cuMemAlloc(&block, kMiB));
    CHECK(cuMemFree(block));
  }
#ifdef __aarch64__
  const char* const version = "GLIBC_2.17";
#else
  const char* const version = "GLIBC_2.34";
#endif
  const auto real_dlsym =
      reinterpret_cast<decltype(&dlsym)>(dlvsym(RTLD_DEFAULT, "dlsym", version));
  void* const allocate = real_dlsym(dlopen("libcuda.so.1", RTLD_LAZY), "cuMemAlloc_v2");
  CHECK(reinterpret_cast<decltype(&cuMemAlloc)>(allocate)(&block, 5 * kMiB));
}

SCENARIO(FreePlainBlocksInAStream) {
  StartCuda();
  CUdeviceptr block = 0;
  for (int i = 0; i < 3; ++i) {
    CHECK(cuMemAlloc(&block, kMiB));
    CHECK(cuMemFreeAsync(block, nullptr));
  }
}

SCENARIO(SubscribeToCuptiFirst) {
  void* const cupti = dlopen("libcupti.so.13", RTLD_LAZY);
  void* subscriber = nullptr;
  reinterpret_cast<int (*)(void**, void (*)(), void*)>(dlsym(cupti, "cuptiSubscribe"))(
      &subscriber, [] {}, nullptr);
  LeakThenRelease();
}
