// Processes that end without a report, and what becomes of their state files.
#include <sys/resource.h>

#include <csignal>

#include "tests/programs/scenario.h"
#include "tests/programs/worker.h"

namespace {

void HoldMemory() {
  StartCuda();
  CUdeviceptr block = 0;
  for (int i = 0; i < 3; ++i) CHECK_AT("plain", cuMemAlloc(&block, 1'000'001));
  CHECK(cuMemFree(block));
  CHECK_AT("async", cuMemAllocAsync(&block, 5 * kMiB, nullptr));
  Fact("nvml", harness::NvmlUsed(0));
  std::fflush(stdout);
}

// Each number takes another path down the stack, and so is a site of its own.
void AllocateAt(unsigned path, int depth) {
  CUdeviceptr block = 0;
  if (depth == 0) return CHECK(cuMemAlloc(&block, 1000));
  if (path % 2 == 0) return AllocateAt(path / 2, depth - 1);
  AllocateAt(path / 2, depth - 1);
}

}  // namespace

SCENARIO(Die) {
  const rlimit no_core{};
  setrlimit(RLIMIT_CORE, &no_core);
  HoldMemory();
  const std::string how = std::getenv("HOW");
  if (how == "_exit") _exit(3);
  if (how == "exec") execlp("true", "true", nullptr);
  if (how == "abort") std::abort();
  if (how == "leaving_a_child" && fork() == 0) {
    sleep(2);
    _exit(0);
  }
  raise(how == "segfault" ? SIGSEGV : SIGKILL);
}

SCENARIO(ReportWhileRunning) {
  HoldMemory();
  CHECK(std::system(std::getenv("WHILE_RUNNING")));
}

SCENARIO(ManySitesThenKilled) {
  StartCuda();
  if (const char* const meanwhile = std::getenv("WHILE_RUNNING")) CHECK(std::system(meanwhile));
  for (unsigned path = 0; path < 1024; ++path) AllocateAt(path, 10);
  if (!harness::Fixed()) raise(SIGKILL);
}

SCENARIO(GrowUntilKilled) {
  StartCuda();
  CUdeviceptr block = 0;
  harness::Paced(120, [&](int /*step*/) { CHECK_AT("site", cuMemAlloc(&block, 2 * kMiB)); });
  std::fflush(stdout);
  raise(SIGKILL);
}

SCENARIO(ManyDieBesideOneThatLives) {
  const auto start = [](int /*step*/) { return cuInit(0); };
  const Worker survivor(start);
  survivor.Step();
  for (int i = 0; i < 30; ++i) Worker(start).Step();
  Fact("survivor", survivor.pid());
}
