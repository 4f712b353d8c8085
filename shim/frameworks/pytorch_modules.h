// Finds out which of PyTorch's modules a tensor is made in. The hook has no GIL, so it reads only
// the module's address from its own thread's frames. The first time that the main thread is in a
// module that is not known, it has the interpreter call back, with the GIL, to name the whole
// model.
#pragma once

#include "shim/core/shim.h"

namespace cumemshim {

// Returns the layer for a tensor that this thread is making at `site`, or SiteId::kUnknown. It is
// called under a Guard and PyTorch's own lock.
SiteId LayerOfTensor(Shim& shim, Address address, SiteId site, int device);

}  // namespace cumemshim
