// Stacks that look alike from where the shim stands.
#include <alloca.h>

#include <array>
#include <csignal>
#include <random>
#include <vector>

#include <algorithm>
#include <filesystem>
#include "tests/programs/scenario.h"

namespace {

constexpr int kDepth = 4;

// Built with and without a frame pointer; neither may become a tail call or merge with its twin.
#if __has_cpp_attribute(gnu::optimize)
#define FRAME(flag) [[gnu::noinline, gnu::optimize("O1", flag)]]
#else
#define FRAME(flag) [[gnu::noinline]]
#endif

void Descend(unsigned path, int depth, std::size_t padding);

FRAME("omit-frame-pointer") void Left(unsigned path, int depth, std::size_t padding) {
  Descend(path, depth, padding);
  asm volatile("");
}

// However the padding is split between these frames, the call is made from the same stack pointer,
// and what earlier calls left in the padding stays there.
FRAME("no-omit-frame-pointer") void Right(unsigned path, int depth, std::size_t padding) {
  static thread_local std::mt19937 random(1);
  const std::size_t part = random() % (padding / 64 + 1) * 64;
  void* const room = alloca(part);
  Descend(path, depth, padding - part);
  asm volatile("" : : "r"(room));
}

// The path's number is the block's size, so a block under the wrong site shows in its total.
FRAME("omit-frame-pointer") void Descend(unsigned path, int depth, std::size_t padding) {
  void* const room = alloca(depth == kDepth ? padding : 0);
  CUdeviceptr block = 0;
  if (depth == kDepth) {
    CHECK(cuMemAlloc(&block, path + 1));
  } else if ((path >> depth & 1) == 0) {
    Left(path, depth + 1, padding);
  } else {
    Right(path, depth + 1, padding);
  }
  asm volatile("" : : "r"(room));
}

[[gnu::noinline]] void Realigned(std::size_t size) {
  alignas(64) std::array<char, 64> aligned{};
  void* const room = alloca(size / 10000);
  Descend(size - 1, kDepth, 0);
  asm volatile("" : : "r"(room), "r"(aligned.data()));
}

// The alignment hides the difference between these two frames.
template <std::size_t kFrame>
[[gnu::noinline]] void CallRealigned() {
  std::array<char, kFrame> frame{};
  Realigned(kFrame);
  asm volatile("" : : "r"(&frame));
}

void TakeEveryPath(unsigned seed) {
  std::vector<unsigned> paths(50 << kDepth);
  for (std::size_t i = 0; i < paths.size(); ++i) paths[i] = i % (1 << kDepth);
  std::shuffle(paths.begin(), paths.end(), std::mt19937(seed));
  for (const unsigned path : paths) Descend(path, 0, 512);
}

}  // namespace

SCENARIO(AlikeStacks) {
  CUcontext context = StartCuda();
  std::array<std::thread, 4> threads;
  for (unsigned seed = 0; seed < threads.size(); ++seed) {
    threads[seed] = std::thread([=] {
      CHECK(cuCtxSetCurrent(context));
      TakeEveryPath(seed);
    });
  }
  for (std::thread& thread : threads) thread.join();
}

SCENARIO(RealignedStacks) {
  StartCuda();
  for (int shift = 0; shift < 4; ++shift) {
    void* const room = alloca(1);
    for (const auto call : {CallRealigned<48>, CallRealigned<32>, CallRealigned<16>}) call();
    asm volatile("" : : "r"(room));
  }
}

SCENARIO(RepeatedStacks) {
  StartCuda();
  const auto walks = reinterpret_cast<int (*)()>(dlsym(RTLD_DEFAULT, "StackWalks"));
  const int at_start = walks();
  for (int round = 0; round < 50; ++round) {
    const int before = walks();
    for (const auto call : {CallRealigned<48>, CallRealigned<32>, CallRealigned<16>}) call();
    Descend((1 << kDepth) - 1, 0, 0);
    Fact(before == at_start ? "first" : "last", walks() - before);
  }
}

SCENARIO(AllocateInASignalHandler) {
  StartCuda();
  std::signal(SIGUSR1, [](int /*signal*/) { Descend(0, kDepth, 0); });
  for (int i = 0; i < 3; ++i) {
    raise(SIGUSR1);
    raise(SIGUSR1);
  }
}

// The second copy is loaded where the first was.
SCENARIO(ReloadAsAnotherPlugin) {
  StartCuda();
  for (const char* name : {"first.so", "other.so"}) {
    std::filesystem::copy_file(std::getenv("PLUGIN"), name);
    void* const plugin = dlopen((std::string("./") + name).c_str(), RTLD_NOW);
    reinterpret_cast<void (*)()>(dlsym(plugin, "RunPlugin"))();
    CHECK(dlclose(plugin));
  }
}
