// The threads that the shim starts. They have every signal blocked, so that the host's handlers
// never run on one, and nobody joins them.
#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <mutex>

namespace cumemshim {

// Returns whether the thread could be started.
bool StartOwnThread(void* (*work)(void*), void* data);

// Runs work that might block for good on a thread of its own, so that its caller can give up. It
// runs one piece at a time. Any thread may call it, and it must never be destroyed.
class BoundedWorker {
 public:
  // Starts the work and waits for it. If earlier work is still running, it waits for that instead.
  // No wait goes on after the work has run for `limit`. Returns whether the work has ended.
  bool Run(std::function<void()> work, std::chrono::nanoseconds limit);

 private:
  static void* RunThread(void* self);

  std::mutex mutex_;
  std::condition_variable ended_;
  std::function<void()> work_;  // It is empty while nothing runs.
  std::chrono::steady_clock::time_point deadline_;
  std::uint64_t ended_count_ = 0;
};

}  // namespace cumemshim
