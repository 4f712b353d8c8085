// Gets idle memory back from the other allocators in the process. The OOM handler and the spill
// code call these functions on a thread of the program's, after the driver has returned and with no
// lock of ours held. None of them breaks a capture, and none waits for long.
#pragma once

#include "pool/base/units.h"
#include "pool/model/kinds.h"
#include "shim/core/shim.h"
#include "shim/intercept/hooked_call.h"

namespace cumemshim {

// Trims CUDA's pools and its graph memory, and returns by how much committed memory fell.
Bytes TrimCudaPools(Shim& shim, int device);
// Has a framework free its idle segments. The thread must not be inside that framework's allocator,
// and `is_in_other_cache` says whether it is inside another's.
void EmptyCache(Shim& shim, Framework framework, bool is_in_other_cache);
// Does both for a call that has failed, and returns whether anything came back.
bool Reclaim(HookedCall& hooked, int device);

}  // namespace cumemshim
