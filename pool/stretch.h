#pragma once

#include <vector>

#include "pool/units.h"

namespace cumemshim {

// Neighbouring blocks of one site.
struct Occupant {
  Bytes offset = 0;
  Bytes bytes = 0;
  SiteId site = SiteId::kUnknown;
};

// Memory that an allocator can give back only whole: a granule, a slab or a segment.
struct Stretch {
  Address start{};
  Bytes size = 0;
  Bytes free = 0;
  std::vector<Occupant> occupants;  // In order.
};

}  // namespace cumemshim
