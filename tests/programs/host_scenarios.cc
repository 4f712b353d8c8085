// Programs that would notice if the shim disturbed them.
#include <dirent.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <thread>

#include "tests/programs/scenario.h"

namespace {

int CountEntries(const char* path) {
  int count = 0;
  DIR* const folder = opendir(path);
  while (readdir(folder) != nullptr) ++count;
  closedir(folder);
  return count;
}

volatile std::sig_atomic_t child_signals = 0;

}  // namespace

SCENARIO(ReportLeavesNoTrace) {
  StartCuda();
  CUdeviceptr block = 0;
  CHECK(cuMemAlloc(&block, kMiB));
  std::signal(SIGCHLD, [](int) { child_signals = child_signals + 1; });
  const int descriptors = CountEntries("/proc/self/fd");
  errno = EDOM;
  CHECK(cumemshim_write_report("now.json"));
  Fact("errno_kept", errno == EDOM);
  Fact("new_descriptors", CountEntries("/proc/self/fd") - descriptors);
  Fact("child_signals", child_signals);
  Fact("has_children", waitpid(-1, nullptr, WNOHANG) != -1);
}

SCENARIO(ErrnoAfterCalls) {
  StartCuda();
  CUdeviceptr block = 0;
  errno = EDOM;
  CHECK(cuMemAlloc(&block, 4 * kMiB));
  CHECK(cuMemFree(block));
  CHECK_FAILS(cuMemFree(block), CUDA_ERROR_INVALID_VALUE);
  Fact("errno", errno);
}

SCENARIO(BrokenStderr) {
  std::array<int, 2> ends{};
  CHECK(pipe(ends.data()));
  dup2(ends[1], STDERR_FILENO);
  close(ends[0]);
  Scenarios()["LeakThenRelease"]();
}

SCENARIO(ChangeDirectory) {
  StartCuda();
  CHECK(chdir("/"));
  Scenarios()["LeakThenRelease"]();
}

SCENARIO(ExitWhileThreadsAllocate) {
  CUcontext context = StartCuda();
  for (int i = 0; i < 4; ++i) {
    std::thread([context] {
      cuCtxSetCurrent(context);
      for (CUdeviceptr block = 0; cuMemAllocAsync(&block, kKiB, nullptr) == CUDA_SUCCESS;) {
        cuMemFreeAsync(block, nullptr);
      }
    }).detach();
  }
  usleep(20000);
}
