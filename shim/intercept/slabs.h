// The driver's side of the pool modes: these functions get slabs from the driver and give them
// back. The hooks and the OOM handler call them during a HookedCall, with none of the ledger's
// locks held.
#pragma once

#include <cuda.h>

#include <mutex>
#include <optional>

#include "pool/base/units.h"
#include "shim/core/shim.h"
#include "shim/intercept/hooked_call.h"

namespace cumemshim {

// This value stands for the flags of a block from cuMemAllocHost, which takes none.
inline constexpr unsigned kNoHostFlags = SlabCache::kFlagCount - 1;

// Asks the driver for a slab of device or pinned memory, and writes its address to `base`.
CUresult AllocateSlab(Kind kind, unsigned flags, Bytes size, Address& base);

// Gives back the cache's idle slabs beyond the bound on idle memory.
[[gnu::noinline]] void ReleaseExcess(HookedCall& hooked, SlabCache& cache);
// Gives back the idle slabs of a GPU or, if `device` is empty, those of pinned memory. That waits
// for the GPU. Returns whether anything was released.
bool ReleaseIdleSlabs(HookedCall& hooked, std::optional<int> device);
// Releases idle slabs if the block would otherwise leave little room.
[[gnu::noinline]] void MakeRoomFor(HookedCall& hooked, const Block& block);

// Answers a free of a sub-block, or of any other address in a slab, for which `sub_block` is null.
// `family` is the kind of block that the call frees, and a stream makes it stream-ordered. Returns
// whether the sub-block is gone.
[[gnu::flatten, gnu::noinline]] bool FreeInSlab(HookedCall& hooked, const Block* sub_block,
                                                Kind family, std::optional<CUstream> stream);

// Takes the GPU's slab mutex, or nothing outside the pool modes. The mutex is held while a context
// may start or end, so that no slab is freed after its addresses have gone to another context.
std::unique_lock<std::recursive_mutex> LockSlabs(Shim& shim, int device);

}  // namespace cumemshim
