// The sub-allocators that say when they are taking a segment, and whose blocks are then matched
// with those segments by address: CuPy's, XLA's and the program's own. Their hooks call these
// functions from any thread, with no lock of ours held.
#pragma once

#include <optional>

#include "pool/base/units.h"
#include "pool/model/sub_allocator.h"

namespace cumemshim {

const SubAllocator& MatchedAllocator(Framework framework);

// Until the next call, what this thread takes from CUDA is a segment of this framework's, or of
// none. Returns the earlier value.
std::optional<Framework> SetSegmentTaker(std::optional<Framework> framework);

// Records a block, and returns its GPU. It is ignored unless it lies in one of the framework's
// segments, as pinned and managed memory do not.
[[gnu::flatten]] std::optional<int> RecordMatchedBlock(Framework framework, Address address,
                                                       Bytes size);
// This must be called before the block can be given out again.
[[gnu::flatten]] void ForgetMatchedBlock(Framework framework, Address address);

// Logs that a framework is there, in a version that cannot be hooked.
void SayUnrecognised(Framework framework);

}  // namespace cumemshim
