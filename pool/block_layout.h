#pragma once

#include <span>
#include <vector>

#include "pool/ledger/block_map.h"
#include "pool/stretch.h"

namespace cumemshim {

// Keeps those of the part-used `stretches` that trap the most, and fills in who lies where. Blocks
// too small to draw are joined to a neighbour, so the result is bounded.
std::vector<Stretch> LayOut(std::vector<Stretch> stretches, std::span<const PlacedBlock> blocks);

}  // namespace cumemshim
