// The driver's side of the cache and the arena: slabs come from it and go back to it.
#pragma once

#include <mutex>
#include <optional>

#include "shim/hooks/intercept.h"

namespace cumemshim {

// The flags of a block from cuMemAllocHost, which has none to give.
inline constexpr unsigned kNoHostFlags = BlockStore::kFlagCount - 1;

CUresult AllocateSlab(Kind kind, unsigned flags, Bytes size, Address& base);

// Gives back what is idle beyond the bound.
void ReleaseExcess(Interception& interception, BlockStore& store);
// Gives back what the stores keep idle on a GPU or, for none, in pinned memory. That waits for the
// GPU. Returns whether anything went.
bool GiveIdleBack(Interception& interception, std::optional<int> device);
// Does so if the block would otherwise leave little room.
[[gnu::noinline]] void MakeRoomFor(Interception& interception, const Block& block);

// Answers a free of a piece, or of any other address in a slab, for which `piece` is null. `family`
// is what the call frees, and a stream makes it stream-ordered. Returns whether the piece is gone.
[[gnu::noinline]] bool FreeInSlab(Interception& interception, const Block* piece, Kind family,
                                  std::optional<CUstream> stream);

// Held while a context may start or end, so that no slab is freed after its addresses have gone to
// another. It is empty where there are no stores.
std::unique_lock<std::recursive_mutex> KeepSlabsStill(Shim& shim, int device);

}  // namespace cumemshim
