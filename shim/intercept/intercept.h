// The frame that every hook runs in. The handlers in shim/hooks/ call it on the program's thread,
// with no lock held.
#pragma once

#include <cuda.h>

#include "shim/core/shim.h"
#include "shim/intercept/hooked_call.h"
#include "shim/intercept/oom_handler.h"
#include "shim/os/guard.h"

namespace cumemshim {

// Runs `work` if the shim is tracking this process, and then forwards the call if `work` has not.
// `purpose` names the memory that the kernel gives meanwhile. The call is made again only after it
// has failed for want of memory and an OOM policy has made room.
template <typename Work>
CUresult Intercept(const Call& call, Purpose purpose, const Work& work) {
  Shim* const shim = InBookkeeping() ? nullptr : CudaShim();
  if (shim == nullptr) return call.forward();
  for (Attempt attempt;; ++attempt.number) {
    HookedCall hooked(*shim, call, purpose, attempt);
    Guard([&] { work(hooked); });
    const CUresult result = hooked.Finish();
    if (!hooked.RanShort() || !HandleShortage(hooked, attempt)) return result;
  }
}

// Forwards a call that needs nothing from us but a name for the memory that it takes.
inline CUresult ForwardWithPurpose(const Call& call, Purpose purpose) {
  return Intercept(call, purpose, [](HookedCall& /*hooked*/) {});
}

}  // namespace cumemshim
