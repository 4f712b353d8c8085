// Gets host RAM from the driver that a GPU reads and writes in place, for memory that spills. The
// hooks call these functions from any thread, with none of the ledger's locks held. They wait for
// no work and break no capture. Sizes are multiples of kDriverBlock.
#pragma once

#include <cuda.h>

#include "pool/base/units.h"
#include "shim/driver/driver_api.h"

namespace cumemshim {

// Makes physical memory in the RAM that is nearest to the GPU.
CUresult CreateInHostRam(const DriverApi& driver, int device, Bytes size, Handle& handle);
// Does the same, and maps it for the GPU at new addresses.
CUresult MapHostRam(const DriverApi& driver, int device, Bytes size, Address& start);
void UnmapHostRam(const DriverApi& driver, Address start, Bytes size);

}  // namespace cumemshim
