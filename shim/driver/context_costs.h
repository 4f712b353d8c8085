#pragma once

#include <array>
#include <atomic>
#include <mutex>
#include "pool/region/region.h"

namespace cumemshim {

// What a budget needs to know of one GPU's contexts before the driver starts on a call.
class ContextCosts {
 public:
  // Most of a context is local memory for every resident thread: 1 KiB of stack and 576 bytes of
  // the driver's. On an H100 the rest adds 26%.
  void Predict(std::uint64_t resident_threads) {
    size_ = RoundUp(resident_threads * 1600 * 13 / 10, kDriverBlock);
  }
  void Measured(Bytes size) {
    if (size != 0) size_ = size;
  }
  Bytes size() const { return size_; }

  // The default heap, and any near it, is one of the driver's small needs.
  void SetHeapSize(Bytes size) { heap_size_ = size >= 32 * kMiB ? size : 0; }
  Bytes heap_size() const { return heap_size_.load(std::memory_order_relaxed); }

  // Threads that all start the primary context must be charged for one. The driver makes them
  // take turns too.
  std::recursive_mutex& primary_mutex() { return primary_mutex_; }

 private:
  std::atomic<Bytes> size_ = 0;
  std::atomic<Bytes> heap_size_ = 0;
  std::recursive_mutex primary_mutex_;
};

}  // namespace cumemshim
