// The steps that the hooks of several families share, to hand a call to the tracking pool. The
// handlers call them inside Intercept, with none of the ledger's locks held.
#pragma once

#include "absl/functional/function_ref.h"
#include "pool/base/units.h"
#include "shim/intercept/hooked_call.h"
#include "shim/intercept/intercept.h"

namespace cumemshim {

// Reads the call's outputs once it has succeeded.
using ReadAllocation = absl::FunctionRef<Allocation()>;

// A hook passes this to let a slab cache or host RAM answer the call in the driver's place.
struct Substitution {
  // Pinned blocks share a slab only if their flags are the same.
  unsigned flags = 0;
  // Writes the call's outputs.
  absl::FunctionRef<void(Address)> write_outputs;
  bool may_reuse = true;  // It is false if only a call that has failed is to be answered so.
};

// Makes an allocation call and records its block. The caller sets the block's kind and size, and
// its context and CUDA pool if it has them. This function fills in the rest.
void AllocateThroughPool(HookedCall& hooked, int device, Block& block, ReadAllocation read,
                         const Substitution* substitution = nullptr);

// Does the same for a block that belongs to the current context.
void AllocateInContext(HookedCall& hooked, Kind kind, Bytes size, ReadAllocation read,
                       const Substitution* substitution = nullptr);

// Records an object that the call has made.
void RecordObject(HookedCall& hooked, Kind kind, Address handle, Bytes size = 0);
// Forwards a call that destroys an object, and returns whether the object is gone.
bool ForwardDestroy(HookedCall& hooked, Kind kind, Address handle);

// Records an allocation node that the call has added to a graph.
[[gnu::noinline]] void RecordGraphAllocation(HookedCall& hooked, int device, Address address,
                                             Bytes size);

}  // namespace cumemshim
