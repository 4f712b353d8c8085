// What the shim itself costs in RAM.
#pragma once

#include "pool/region/region.h"

namespace cumemshim {

// Live on the private heap.
Bytes HeapInUse();
// The heap, and the pages of the region that have been touched.
Bytes OwnMemory(const Region& region);
// The resident set of the whole process.
Bytes ProcessResident();

}  // namespace cumemshim
