// Programs that do what an interposer does not expect.
#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <ucontext.h>

#include <array>
#include <stdexcept>
#include <vector>

#include "tests/programs/scenario.h"
#include "tests/programs/unwinder.h"
#include "tests/sim/nvmap_abi.h"
#include "tests/sim/rm_abi.h"

namespace {

// Under a budget of 1 GiB, this leads to every kind of message and report.
void Provoke() {
  CUdeviceptr block = 0;
  CHECK(cuMemAlloc(&block, 450 * kMiB));
  CHECK_FAILS(cuMemAlloc(&block, kGiB), CUDA_ERROR_OUT_OF_MEMORY);
  CHECK_FAILS(cuMemFree(block + 1), CUDA_ERROR_INVALID_VALUE);
  cumemshim_write_report("now.html");
}

void ProvokeAndExit() {
  Provoke();
  std::exit(0);
}

// Returns what the thread returned.
void* OnThread(void (*work)(), std::size_t stack_size, bool cancel_it = false) {
  static CUcontext context = StartCuda();
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  CHECK(pthread_attr_setstacksize(&attributes, stack_size));
  const auto start = [](void* function) -> void* {
    CHECK(cuCtxSetCurrent(context));
    reinterpret_cast<void (*)()>(function)();
    return nullptr;
  };
  pthread_t thread{};
  CHECK(pthread_create(&thread, &attributes, start, reinterpret_cast<void*>(work)));
  if (cancel_it) pthread_cancel(thread);
  void* result = nullptr;
  pthread_join(thread, &result);
  return result;
}

// Nothing that an unwound call held may be missing: no lock, and none of the budget.
void CarryOn() {
  CUcontext context = nullptr;
  CUdeviceptr block = 0;
  CHECK(cuCtxCreate_v2(&context, 0, 0));
  CHECK(cuCtxDestroy(context));
  CHECK_AT("site", cuMemAlloc(&block, 600 * kMiB));
  Checkpoint("after");
}

// A fiber's stack has no guard page, so an overflow shows only as damage below it.
void OnFiber(void (*work)()) {
  constexpr std::size_t kBelow = 256 * kKiB;
  std::vector<char> memory(kBelow + 16 * kKiB, 'x');
  ucontext_t caller{};
  ucontext_t fiber{};
  getcontext(&fiber);
  fiber.uc_stack = {.ss_sp = &memory[kBelow], .ss_size = memory.size() - kBelow};
  fiber.uc_link = &caller;
  makecontext(&fiber, work, 0);
  swapcontext(&caller, &fiber);
  const std::size_t untouched =
      std::string_view(memory.data(), memory.size()).find_first_not_of('x');
  Fact("stack_used", memory.size() - untouched);
}

}  // namespace

// This program's thread-local variables come out of the stack too.
SCENARIO(SmallestThreadStack) { OnThread(ProvokeAndExit, PTHREAD_STACK_MIN + 8 * kKiB); }

SCENARIO(FiberStack) {
  // The loader's own first look-ups would be most of the figure.
  CHECK(std::getenv("LD_BIND_NOW") == nullptr);
  OnFiber([] {
    StartCuda();
    Provoke();
  });
}

SCENARIO(CancellationIsPending) {
  const void* const result = OnThread(
      [] {
        pthread_cancel(pthread_self());
        Provoke();
        pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, nullptr);
      },
      kMiB);
  Fact("cancelled", result == PTHREAD_CANCELED);
}

SCENARIO(CancelledBehindTheHook) {
  const void* const result = OnThread(
      [] {
        CUdeviceptr block = 0;
        cuMemAlloc(&block, kSizeThatSleeps);
      },
      kMiB, /*cancel_it=*/true);
  Fact("cancelled", result == PTHREAD_CANCELED);
  StartCuda();
  CarryOn();
}

SCENARIO(ExceptionsFromBehindTheHook) {
  StartCuda();
  int caught = 0;
  CUdeviceptr block = 0;
  CUcontext context = nullptr;
  for (int i = 0; i < 6; ++i) {
    try {
      i % 2 == 0 ? cuMemAlloc(&block, kSizeThatThrows)
                 : cuCtxCreate_v2(&context, kFlagsThatThrow, 0);
    } catch (const std::runtime_error& error) {
      // It holds the number of throws so far, so a call that was repeated shows.
      caught += error.what() == std::to_string(i + 1);
    }
  }
  Fact("caught", caught);
  Fact("uncaught", std::uncaught_exceptions());
  CarryOn();
}

SCENARIO(ExceptionFromThePressureCallback) {
  StartCuda();
  cumemshim_set_pressure_callback(
      [](const cumemshim_pressure*, void*) -> int { throw std::bad_alloc(); }, nullptr);
  int caught = 0;
  for (int i = 0; i < 2; ++i) {
    try {
      CUdeviceptr block = 0;
      cuMemAlloc(&block, 4 * kGiB);
    } catch (const std::bad_alloc&) {
      ++caught;
    }
  }
  cumemshim_set_pressure_callback(nullptr, nullptr);
  Fact("caught", caught);
  CarryOn();
}

// As a daemon does. The driver's own are left, since it would not survive.
SCENARIO(CloseEveryDescriptor) {
  StartCuda();
  std::vector<int> files;
  for (int fd = 3; fd < 1024; ++fd) {
    std::array<char, 256> target{};
    if (readlink(("/proc/self/fd/" + std::to_string(fd)).c_str(), target.data(), 255) > 0 &&
        std::string_view(target.data()).find("nvidia") == std::string_view::npos)
      close(fd);
  }
  files.reserve(32);
  for (int i = 0; i < 32; ++i) files.push_back(open("data", O_RDWR | O_CREAT | O_APPEND, 0600));
  Provoke();
  int closed = 0;
  for (const int fd : files) closed += fcntl(fd, F_GETFD) < 0;
  Fact("closed", closed);
}

SCENARIO(NoDescriptorToSpare) {
  StartCuda();
  const rlimit none{3, 3};
  CHECK(setrlimit(RLIMIT_NOFILE, &none));
  Provoke();
}

SCENARIO(MoveAndForgetBeforeStarting) {
  CHECK(chdir("/"));
  // The simulated machine is read from the environment too, but its defaults will do.
  clearenv();
  setenv("CUMEMSHIM_EXIT_CODE", "9", 1);
  StartCuda();
  CUdeviceptr block = 0;
  CHECK_FAILS(cuMemAlloc(&block, 2 * kGiB), CUDA_ERROR_OUT_OF_MEMORY);
}

SCENARIO(OverrideTheBudget) {
  setenv("CUMEMSHIM_BUDGET", std::getenv("OWN_BUDGET"), 1);
  StartCuda();
}

SCENARIO(LookAlikeRequests) {
  StartCuda();
  std::array<int, 2> ends{};
  CHECK(pipe(ends.data()));
  const int file = open("data", O_RDWR | O_CREAT, 0600);
  for (const int fd : {ends[0], file, open("/dev/null", O_RDWR), -1}) {
    for (const unsigned long number :
         {sim::kIoctl<sim::Alloc>, sim::kIoctl<sim::Transfer>, sim::kIoctl<sim::Free>,
          sim::nvmap::kCreate, sim::nvmap::kAlloc}) {
      const int result = ioctl(fd, number, 8);
      std::printf("%d %d\n", result, errno);
    }
  }
  int waiting = 0;
  CHECK(write(ends[1], "abc", 3) != 3);
  CHECK(ioctl(ends[0], FIONREAD, &waiting));
  Fact("waiting", waiting);
  Checkpoint("after");
}

SCENARIO(RamRunsOut) {
  StartCuda();
  std::vector<CUdeviceptr> blocks(900'000);
  // The simulated driver's own needs are met beforehand.
  mallopt(M_MMAP_MAX, 0);
  mallopt(M_TRIM_THRESHOLD, -1);
  std::free(std::malloc(400 * kMiB));
  std::size_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages;
  const rlimit present{pages * sysconf(_SC_PAGESIZE), RLIM_INFINITY};
  CHECK(setrlimit(RLIMIT_AS, &present));
  for (CUdeviceptr& block : blocks) CHECK(cuMemAlloc(&block, 512));
  for (; !blocks.empty(); blocks.pop_back()) CHECK(cuMemFree(blocks.back()));
  Fact("finished", 1);
}
