#include "pool/base/clock.h"

namespace cumemshim {

const Stopwatch::Reading Stopwatch::kAtLoad = {Ticks(), MonotonicNanoseconds()};

// A call that comes before the library's own initialisers is measured from the machine's start.
double Stopwatch::Calibrate() {
  constexpr std::uint64_t kLongEnough = 50'000'000;
  const std::uint64_t nanoseconds = MonotonicNanoseconds() - kAtLoad.nanoseconds;
  const std::uint64_t ticks = SaturatingSub(Ticks(), kAtLoad.ticks);
  const double rate = static_cast<double>(nanoseconds) / static_cast<double>(ticks + 1);
  if (nanoseconds >= kLongEnough && kAtLoad.ticks != 0) nanoseconds_a_tick_ = rate;
  return rate;
}

}  // namespace cumemshim
