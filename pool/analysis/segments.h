// Measures the fragmentation inside sub-allocators' segments. The AllocatorAnalyzer calls it from
// any thread. It works on copies of the live blocks, and needs no lock.
#pragma once

#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/functional/function_ref.h"
#include "pool/base/units.h"
#include "pool/model/block.h"
#include "pool/model/snapshot.h"
#include "pool/model/sub_allocator.h"

namespace cumemshim {

// Adds an entry for one sub-allocator on each GPU where it has segments, and takes those segments
// out of the entries that they came from. `blocks` are all the live blocks and mappings, of which
// `is_segment` picks this allocator's by their call site.
void AddSubAllocator(const SubAllocatorInfo& info, absl::FunctionRef<bool(SiteId)> is_segment,
                     const std::vector<PlacedBlock>& blocks, std::vector<PlacedBlock> tensors,
                     const absl::flat_hash_set<Address>& private_segments,
                     std::vector<AllocatorSnapshot>& allocators);

}  // namespace cumemshim
