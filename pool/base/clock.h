// The clocks that the library reads. The pool is handed one as a function, so that a test can
// supply its own. Any thread may call them, under any lock.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <ctime>

#include "pool/base/units.h"

namespace cumemshim {

// Tells the time in nanoseconds since a run began.
struct RunClock {
  Clock clock;
  std::uint64_t start;

  std::uint64_t Now() const { return SaturatingSub(clock(), start); }
};

// Returns the system's monotonic time. All processes share this clock, so whichever one reads a
// state file can compare the file's times with it.
inline std::uint64_t MonotonicNanoseconds() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

// Returns the monotonic time as of the kernel's last tick, for a fifth of the cost.
inline std::uint64_t CoarseNanoseconds() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return std::uint64_t(now.tv_sec) * 1'000'000'000 + now.tv_nsec;
}

// Times a call by the processor's own counter. That takes a third as long as reading the system's
// clock, chiefly because it does not wait for earlier instructions.
class Stopwatch {
 public:
  std::uint64_t Nanoseconds() const {
    // Two processors' counters may differ a little.
    const auto ticks = static_cast<double>(SaturatingSub(Ticks(), start_));
    const double known = nanoseconds_a_tick_.load(std::memory_order_relaxed);
    return static_cast<std::uint64_t>(ticks * (known != 0 ? known : Calibrate()));
  }

 private:
  static std::uint64_t Ticks() {
#ifdef __x86_64__
    return __builtin_ia32_rdtsc();
#else
    std::uint64_t ticks = 0;
    asm volatile("mrs %0, cntvct_el0" : "=r"(ticks));
    return ticks;
#endif
  }

  struct Reading {
    std::uint64_t ticks;
    std::uint64_t nanoseconds;
  };
  static const Reading kAtLoad;

  // Compares the counter with the clock since the library was loaded, until that has been long
  // enough.
  [[gnu::noinline]] static double Calibrate();

  static inline constinit std::atomic<double> nanoseconds_a_tick_ = 0;
  std::uint64_t start_ = Ticks();
};

}  // namespace cumemshim
