// The region's records of memory that has spilled to host RAM. All zeroes is the empty state. They
// have no lock, and their owners call them under their own.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>

#include "pool/base/units.h"
#include "pool/model/figures.h"

namespace cumemshim {

// Follows the spilled memory of one GPU or one call site. Times are in nanoseconds since the start.
class SpillRecord {
 public:
  void Change(Bytes bytes, bool adds, std::uint64_t now) {
    nanoseconds_ = NanosecondsUntil(now);
    changed_at_ = now;
    bytes_ = adds ? bytes_ + bytes : bytes_ - bytes;
    peak_ = std::max(peak_.load(), bytes_.load());
  }

  Bytes bytes() const { return bytes_; }
  Bytes peak() const { return peak_; }
  Spill Read(std::uint64_t now) const {
    return {bytes_, peak_, static_cast<double>(NanosecondsUntil(now)) / 1e9};
  }

 private:
  std::uint64_t NanosecondsUntil(std::uint64_t now) const {
    return nanoseconds_ + (bytes_ != 0 ? SaturatingSub(now, changed_at_) : 0);
  }

  std::atomic<Bytes> bytes_;
  std::atomic<Bytes> peak_;
  std::atomic<std::uint64_t> changed_at_;
  std::atomic<std::uint64_t> nanoseconds_;  // Something was spilled for this long before that.
};

// Holds what was done on one GPU to survive running out of memory. CommittedAccount writes it.
struct OomRecord {
  SpillRecord spill;
  std::atomic<Bytes> highest_sum;  // This is the most that was committed and spilled at once.
  // A budget needs this much more than that sum for nothing to spill.
  std::atomic<Bytes> margin;
  std::atomic<std::uint64_t> reclaims;
  std::atomic<Bytes> reclaimed;
};

}  // namespace cumemshim
