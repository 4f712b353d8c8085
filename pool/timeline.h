#pragma once

#include <vector>

#include "pool/units.h"

namespace cumemshim {

// The highest value of each figure in each step of the run. The lists are equally long.
struct Timeline {
  double step_seconds = 0;
  std::vector<Bytes> in_use;
  std::vector<Bytes> reserved;
  std::vector<Bytes> committed;
};

}  // namespace cumemshim
