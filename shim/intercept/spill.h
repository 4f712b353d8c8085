// Serves blocks from host RAM when they do not fit on their GPU. The hooks and the OOM handler call
// these functions during a HookedCall, with none of the ledger's locks held.
#pragma once

#include <cuda.h>

#include <optional>

#include "absl/functional/function_ref.h"
#include "pool/model/block.h"
#include "shim/core/shim.h"
#include "shim/intercept/hooked_call.h"
#include "shim/intercept/oom_policy.h"

namespace cumemshim {

inline constinit thread_local SpillMemory spill_memory [[gnu::tls_model("initial-exec")]];

// Marks a request that is about to go to the GPU as one that may spill if it fails.
[[gnu::noinline]] void AllowSpill(HookedCall& hooked, const Block& block);
// Returns whether this much could be spilled now. If not, one line says why.
bool HasRoomToSpill(HookedCall& hooked, Bytes bytes);
// Gives the call its result and records its block. `write_outputs` is given the block's address, or
// for virtual memory its handle.
[[gnu::noinline]] void AllocateSpilled(HookedCall& hooked, Block block,
                                       absl::FunctionRef<void(Address)> write_outputs);
// Answers a free of a spilled block. A stream makes it stream-ordered. Returns whether the block is
// gone.
[[gnu::noinline]] bool FreeSpilled(HookedCall& hooked, Address address, const Block& block,
                                   std::optional<CUstream> stream);
// Returns the spilled block or mapping that an address lies in. A mapping's address is not given.
std::optional<PlacedBlock> SpilledAround(Shim& shim, Address inside);
// Fails a call that would share spilled memory with another process, and says why.
void RefuseToShareSpilled(HookedCall& hooked, const char* call_name);

// Gives back the RAM of blocks that have gone.
void CollectSpilled(HookedCall& hooked);
// Does that, and empties a cache whose spilled segments have fallen idle. It is called before a
// launch, because no allocator holds its lock across one.
[[gnu::noinline]] void TidySpilled(HookedCall& hooked);

}  // namespace cumemshim
