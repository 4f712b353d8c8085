// What follows a call that ran short of memory: the OOM policies try to save it, and if none can,
// the failure is explained and reported.
#pragma once

#include "shim/intercept/hooked_call.h"
#include "shim/intercept/oom_policy.h"

namespace cumemshim {

// Takes a finished call that failed or crossed the warning line. It may run the program's pressure
// callback, so it is not to be called under a Guard. Returns whether to make the call again, as
// `attempt` then describes.
[[gnu::noinline]] bool HandleShortage(HookedCall& hooked, Attempt& attempt);

}  // namespace cumemshim
