// Keeps the shim's own work from showing in the host.
#pragma once

#include <pthread.h>

#include <cerrno>
#include <exception>

namespace cumemshim {

class ErrnoKeeper {
 public:
  ErrnoKeeper() = default;
  ErrnoKeeper(const ErrnoKeeper&) = delete;
  ErrnoKeeper& operator=(const ErrnoKeeper&) = delete;
  ~ErrnoKeeper() { errno = saved_; }

 private:
  int saved_ = errno;
};

// For work that reads or writes files, which would add cancellation points to the host's call.
class NoCancellation {
 public:
  NoCancellation() { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &previous_); }
  NoCancellation(const NoCancellation&) = delete;
  NoCancellation& operator=(const NoCancellation&) = delete;
  ~NoCancellation() { pthread_setcancelstate(previous_, nullptr); }

 private:
  int previous_ = PTHREAD_CANCEL_ENABLE;
};

// Logs the first failure only, without allocating.
void NoteInternalFailure(const char* what);
bool HadInternalFailure();

// Runs `work` with errno kept. Our exceptions stop here; a cancellation in the driver passes.
template <typename Work>
void Guard(const Work& work) {
  const ErrnoKeeper keep_errno;
  try {
    work();
  } catch (const std::exception& failure) {
    NoteInternalFailure(failure.what());
  }
}

}  // namespace cumemshim
