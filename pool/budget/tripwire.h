#pragma once

#include <utility>
#include "pool/limit.h"

namespace cumemshim {

// Remembers that a line was crossed until memory has fallen a tenth below it, so that a program
// hovering there is told once.
class Tripwire {
 public:
  bool WouldTrip(Bytes level, Bytes line) const {
    return !tripped_ && line != kUnlimited && level >= line;
  }

  bool Trips(Bytes level, Bytes line) {
    if (level < Limit{.share = 0.9}.Of(line)) tripped_ = false;
    return WouldTrip(level, line) && (tripped_ = true);
  }

  // For a request that is going to fail, and so leaves the level where it is. Only the first
  // counts.
  bool TripsInVain(Bytes level, Bytes line) {
    return WouldTrip(level, line) && !std::exchange(tripped_in_vain_, true);
  }

 private:
  bool tripped_ = false;
  bool tripped_in_vain_ = false;
};

}  // namespace cumemshim
