#pragma once

#include <span>
#include <vector>

#include "pool/ledger/block_map.h"
#include "pool/snapshot.h"

namespace cumemshim {

// Splits the idle part of `allocator.reserved` into releasable and trapped, for an allocator that
// takes and returns aligned granules. `blocks` are its live blocks, sorted by address.
void MeasureAllocator(std::span<const PlacedBlock> blocks, Bytes granule,
                      AllocatorSnapshot& allocator);

// One entry for the driver's blocks, each CUDA pool and the graph pool, where they hold memory.
std::vector<AllocatorSnapshot> MeasureAllocators(Ledger& ledger, std::vector<PlacedBlock> blocks);

// The driver's blocks as they were before these went with their context.
AllocatorSnapshot MeasureDestroyedBlocks(int device, std::vector<PlacedBlock> blocks);

}  // namespace cumemshim
