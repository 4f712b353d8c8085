#include "shim/process/fork_gate.h"

#include <sched.h>

#include <atomic>
#include <chrono>

namespace cumemshim {
namespace {

constinit std::atomic<int> walkers = 0;
constinit std::atomic<int> forks = 0;

// Neither side waits for ever: the other may be this very thread, under a signal handler.
void WaitForNone(const std::atomic<int>& count) {
  if (count == 0) return;
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(1);
  while (count != 0 && std::chrono::steady_clock::now() < deadline) sched_yield();
}

}  // namespace

NoFork::NoFork() {
  ++walkers;
  for (int attempt = 0; attempt < 3 && forks != 0; ++attempt) {
    --walkers;
    WaitForNone(forks);
    ++walkers;
  }
}

NoFork::~NoFork() { --walkers; }

void BeforeFork() {
  ++forks;
  WaitForNone(walkers);
}

void AfterForkInParent() { --forks; }

void AfterForkInChild() { walkers = forks = 0; }

}  // namespace cumemshim
