#pragma once

#include "pool/region/region.h"

namespace cumemshim {

// Makes a region that came from a file safe to read, whatever its bytes: every count, index and
// category is brought into range. Returns whether all of them were in range already.
bool Repair(Region& region);

}  // namespace cumemshim
