#pragma once

#include <chrono>
#include <cstdint>

namespace cumemshim {

// A state file's times are compared with this clock by whichever process reads them.
inline std::uint64_t MonotonicNanoseconds() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

}  // namespace cumemshim
