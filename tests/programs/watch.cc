// `watch PROGRAM...` runs a program and, from outside, prints the most that NVML ever showed on
// GPU 0 for it and its children together.
#include <sys/wait.h>

#include <algorithm>

#include "tests/programs/harness.h"

int main(int /*argc*/, char** argv) {
  setpgid(0, 0);
  const pid_t child = fork();
  if (child == 0) {
    execvp(argv[1], argv + 1);
    _exit(127);
  }
  void* device = nullptr;
  CHECK(!harness::StartNvml());
  CHECK(reinterpret_cast<int (*)(unsigned, void**)>(
      harness::NvmlFunction("nvmlDeviceGetHandleByIndex_v2"))(0, &device));
  unsigned long long peak = 0;
  int status = 0;
  for (; waitpid(child, &status, WNOHANG) == 0; usleep(200)) {
    peak =
        std::max(peak, harness::NvmlSum(device, [](int pid) { return getpgid(pid) == getpgrp(); }));
  }
  harness::Fact("watched_peak", peak);
  return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}
