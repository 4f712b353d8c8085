// Programs that would notice if the shim disturbed them.
#include <dirent.h>
#include <fcntl.h>
#include <sys/time.h>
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

void AllocateForever() {
  for (CUdeviceptr block = 0; cuMemAllocAsync(&block, kKiB, nullptr) == CUDA_SUCCESS;) {
    cuMemFreeAsync(block, nullptr);
  }
}

void AllocateInBackground(int threads) {
  CUcontext context = StartCuda();
  for (int i = 0; i < threads; ++i) {
    std::thread([context] {
      cuCtxSetCurrent(context);
      AllocateForever();
    }).detach();
  }
}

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
  AllocateInBackground(4);
  usleep(20000);
}

SCENARIO(ForkAndDlopenWhileThreadsAllocate) {
  AllocateInBackground(2);
  int hung = 0;
  for (int i = 0; i < 500 && hung == 0; ++i) {
    const pid_t child = fork();
    if (child == 0) {
      alarm(20);
      std::exit(dlopen("libutil.so.1", RTLD_LAZY) == nullptr);
    }
    waitpid(child, &hung, 0);
  }
  Fact("hung", hung);
}

SCENARIO(ExitFromASignalHandler) {
  StartCuda();
  // NOLINTNEXTLINE(bugprone-signal-handler): programs do this, and get away with it.
  std::signal(SIGVTALRM, [](int) { std::exit(0); });
  const itimerval soon{.it_value = {.tv_usec = 1}};
  setitimer(ITIMER_VIRTUAL, &soon, nullptr);
  AllocateForever();
}

SCENARIO(DataFileTakesDescriptorTwo) {
  StartCuda();
  close(STDERR_FILENO);
  Fact("descriptor", open("data.bin", O_WRONLY | O_CREAT, 0600));
}

SCENARIO(Resident) {
  StartCuda();
  CUdeviceptr block = 0;
  for (int i = 0; i < 20000; ++i) {
    CHECK(cuMemAllocAsync(&block, kKiB, nullptr));
    CHECK(cuMemFreeAsync(block, nullptr));
  }
  std::size_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  Fact("resident", pages * sysconf(_SC_PAGESIZE));
  Fact("cupti_loaded", dlopen("libcupti.so.13", RTLD_LAZY | RTLD_NOLOAD) != nullptr);
}
