// What the shim knows about graph captures. The graph hooks write it, and code that must not break
// a capture reads it. Callers need hold no lock.
#pragma once

#include <cuda.h>
#include <pthread.h>

#include <atomic>
#include <cstdint>

#include "absl/container/flat_hash_map.h"
#include "pool/base/lock.h"
#include "shim/os/wait.h"

namespace cumemshim {

// This is set once the process may have begun a capture. Until then nobody need ask the driver.
inline constinit std::atomic<bool> expects_captures = false;
// This counts the captures that are open or about to be.
inline constinit std::atomic<int> open_captures = 0;
// This counts the CaptureExclusions that exist.
inline constinit std::atomic<int> capture_breakers = 0;

// Counts a capture that is about to begin, and waits for our calls that would break it. If the
// capture's end cannot be seen, it counts for good.
inline void ExpectCapture() {
  expects_captures = true;
  ++open_captures;
  WaitForNone(capture_breakers);
}

// Guards a call of ours that would break a capture of any mode. If no capture is open when it is
// made, none begins during its scope, unless that lasts for over a second.
class CaptureExclusion {
 public:
  CaptureExclusion() { ++capture_breakers; }
  CaptureExclusion(const CaptureExclusion&) = delete;
  CaptureExclusion& operator=(const CaptureExclusion&) = delete;
  ~CaptureExclusion() { --capture_breakers; }

  bool holds() const { return open_captures == 0; }
};

// Keeps the captures that are open, by the stream on which each began.
class OpenCaptures {
 public:
  // Follows ExpectCapture once the capture has begun. `target` is the graph that the program has
  // told it to capture into, if any.
  void Add(CUstream stream, CUgraph target) {
    const ScopedLock lock(mutex_);
    if (!graphs_.insert_or_assign(KeyOf(stream), target).second) --open_captures;
  }

  // Ends the stream's capture, if it has one, and returns its target. The end of a capture that has
  // a target makes no new graph, and the existing one may belong to the driver, as the body of a
  // conditional node does.
  CUgraph Remove(CUstream stream) {
    const ScopedLock lock(mutex_);
    const auto entry = graphs_.extract(KeyOf(stream));
    if (!entry) return nullptr;
    --open_captures;
    return entry.mapped();
  }

 private:
  static std::uintptr_t KeyOf(CUstream stream) {
    return stream == CU_STREAM_PER_THREAD ? pthread_self()
                                          : reinterpret_cast<std::uintptr_t>(stream);
  }

  Mutex mutex_;
  absl::flat_hash_map<std::uintptr_t, CUgraph> graphs_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace cumemshim
