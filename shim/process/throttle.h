#pragma once

#include <atomic>
#include <bit>
#include <cstdint>

namespace cumemshim {

// Keeps a kind of message from flooding the log: the first few pass, then the 8th, the 16th and so
// on. The report counts them all.
class Throttle {
 public:
  bool Allows() {
    const std::uint64_t nth = ++count_;
    return nth <= 4 || std::has_single_bit(nth);
  }

 private:
  std::atomic<std::uint64_t> count_ = 0;
};

}  // namespace cumemshim
