// The three figures of one GPU, and the rows that add up to them.
#pragma once

#include <array>

#include "pool/kinds.h"
#include "pool/units.h"

namespace cumemshim {

using BytesByPurpose = std::array<Bytes, kPurposeCount>;

// The totals are sums of the rows, so a table cannot fail to add up.
struct Breakdown {
  Bytes in_use = 0;
  Bytes framework_cache = 0;
  Bytes pool_idle = 0;
  Bytes shim_cache = 0;
  Bytes rounding = 0;

  Bytes context = 0;
  Bytes code = 0;
  Bytes local_memory = 0;
  Bytes objects = 0;
  Bytes unattributed = 0;

  Bytes Reserved() const { return in_use + framework_cache + pool_idle + shim_cache + rounding; }
  Bytes Committed() const {
    return Reserved() + context + code + local_memory + objects + unattributed;
  }
  bool operator==(const Breakdown&) const = default;
};

// Each figure's own highest value.
struct Peaks {
  Bytes in_use = 0;
  Bytes reserved = 0;
  Bytes committed = 0;
};

struct Level {
  Bytes now = 0;
  Bytes peak = 0;
};

// Memory in use counts as committed even where `committed` does not show it, which is what an
// estimate needs. `cached` is what is free in our own slabs.
Breakdown BreakDown(const BytesByPurpose& in_use, const BytesByPurpose& committed, Bytes cached);

}  // namespace cumemshim
