#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "pool/units.h"

namespace cumemshim {

// In seconds since the start.
struct TimeSpan {
  double start = 0;
  double end = 0;
};

// What the whole process did while a scope was open, added up over its GPUs.
struct ScopeFigures {
  std::string name;
  std::uint64_t count =
      0;  // Of several with one name, the peaks are the highest and the changes add up.
  Bytes peak_in_use = 0;
  Bytes peak_increase = 0;  // Above what was in use at the start.
  std::int64_t net_change = 0;
  Bytes peak_committed = 0;
  std::vector<TimeSpan> spans;  // In order. Those that lie close together are joined.
};

}  // namespace cumemshim
