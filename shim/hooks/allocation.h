// How the hooks of every family hand a call to the tracking pool.
#pragma once

#include "absl/functional/function_ref.h"
#include "shim/hooks/intercept.h"

namespace cumemshim {

// Reads the call's outputs once it has succeeded.
using ReadAllocation = absl::FunctionRef<Allocation()>;

// `block` has the kind, the size asked for, and the context and pool if any.
void AllocateThroughPool(Interception& interception, int device, Block block, ReadAllocation read);

// The whole hook for a block that belongs to the current context.
CUresult AllocateInContext(const Call& call, Kind kind, Bytes size, ReadAllocation read,
                           const void* registers = nullptr);

// Forwards a call that frees, and returns whether the memory is gone.
bool ForwardFree(Interception& interception);

// For an object that the call has made, and for one that it is to destroy.
void RecordObject(Interception& interception, Kind kind, Address handle, Bytes size = 0);
bool ForwardDestroy(Interception& interception, Kind kind, Address handle);

// For an allocation node that the call has added to a graph.
[[gnu::noinline]] void RecordGraphAllocation(Interception& interception, int device,
                                             Address address, Bytes size);

}  // namespace cumemshim
