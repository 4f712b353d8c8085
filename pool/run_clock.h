#pragma once

#include "pool/units.h"

namespace cumemshim {

// Nanoseconds since a run began.
struct RunClock {
  Clock clock;
  std::uint64_t start;

  std::uint64_t Now() const { return SaturatingSub(clock(), start); }
};

}  // namespace cumemshim
