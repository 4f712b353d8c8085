// Makes scopes of the program's NVTX ranges, if CUMEMSHIM_NVTX asks for that.
//
// Each library has its own copy of NVTX. At its first call, that opens the file which a variable
// names, and looks up a function there that fills in a table of callbacks. We answer that look-up.
// A profiler that the variable names is given the table first, and every call afterwards.
#pragma once

#include "shim/os/loader.h"

namespace cumemshim {

// Is called as the library is loaded, before the program can have threads.
void OfferToNvtx();
// Returns the function that is to answer dlsym for this name, or null.
DlsymFunction RouteNvtxLookUp(const char* name);

}  // namespace cumemshim
