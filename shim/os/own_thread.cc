#include "shim/os/own_thread.h"

#include <pthread.h>

#include <csignal>
#include <utility>

#include "shim/os/guard.h"

namespace cumemshim {

bool StartOwnThread(void* (*work)(void*), void* data) {
  sigset_t all;
  sigset_t previous;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &previous);
  pthread_t thread{};
  const bool started = pthread_create(&thread, nullptr, work, data) == 0;
  pthread_sigmask(SIG_SETMASK, &previous, nullptr);
  if (!started) return false;
  pthread_setname_np(thread, "cumemshim");
  pthread_detach(thread);
  return true;
}

bool BoundedWorker::Run(std::function<void()> work, std::chrono::nanoseconds limit) {
  const NoCancellation no_cancellation;
  std::unique_lock lock(mutex_);
  if (!work_) {
    // The new thread waits for the lock before it looks at the work.
    if (!StartOwnThread(RunThread, this)) return false;
    work_ = std::move(work);
    deadline_ = std::chrono::steady_clock::now() + limit;
  }
  const auto deadline = deadline_;
  return ended_.wait_until(lock, deadline,
                           [this, before = ended_count_] { return ended_count_ != before; });
}

void* BoundedWorker::RunThread(void* self) {
  BoundedWorker& worker = *static_cast<BoundedWorker*>(self);
  std::unique_lock lock(worker.mutex_);
  lock.unlock();
  worker.work_();
  const Bookkeeping active(true);
  lock.lock();
  worker.work_ = nullptr;
  ++worker.ended_count_;
  worker.ended_.notify_all();
  return nullptr;
}

}  // namespace cumemshim
