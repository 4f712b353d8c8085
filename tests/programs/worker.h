// A child process that does one step each time that it is told to. The parent must not have
// started CUDA.
#pragma once

#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <csignal>
#include <cstdint>
#include <functional>

#include "tests/programs/harness.h"

class Worker {
 public:
  explicit Worker(const std::function<std::uint64_t(int step)>& work) {
    int ends[2];
    CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
    std::fflush(stdout);
    pid_ = fork();
    socket_ = ends[pid_ == 0 ? 0 : 1];
    close(ends[pid_ == 0 ? 1 : 0]);
    if (pid_ != 0) return;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    char go = 0;
    for (int step = 0; read(socket_, &go, 1) == 1; ++step) {
      const std::uint64_t answer = work(step);
      std::fflush(stdout);
      CHECK(write(socket_, &answer, sizeof(answer)) != sizeof(answer));
    }
    _exit(0);
  }
  Worker(const Worker&) = delete;
  ~Worker() {
    kill(pid_, SIGKILL);
    int status = 0;
    waitpid(pid_, &status, 0);
    CHECK(WTERMSIG(status) != SIGKILL);  // Or it had already failed.
    close(socket_);
  }

  void Start() const { CHECK(write(socket_, "", 1) != 1); }
  std::uint64_t Wait() const {
    std::uint64_t answer = 0;
    CHECK(read(socket_, &answer, sizeof(answer)) != sizeof(answer));
    return answer;
  }
  std::uint64_t Step() const {
    Start();
    return Wait();
  }
  pid_t pid() const { return pid_; }

 private:
  pid_t pid_ = 0;
  int socket_ = -1;
};
