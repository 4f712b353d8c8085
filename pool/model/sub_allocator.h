// A sub-allocator takes large segments from CUDA and hands out blocks of its own inside them, as
// PyTorch does with tensors. This is all that the pool needs to know about one in order to count
// those blocks in place of the segments. Each implementation is a file in shim/frameworks/.
#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <string_view>

#include "pool/model/kinds.h"

namespace cumemshim {

// Holds the words that a report uses for a sub-allocator. They are plain data, because the command
// prints them from saved reports, without the library.
struct SubAllocatorInfo {
  std::string_view name;        // It is the owner of the sub-allocator's findings.
  std::string_view cache_name;  // It heads the row in the table and the entry on fragmentation.
  std::string_view remedy_id;   // It is the action in a JSON report's remedies.
  std::string_view remedy;      // It follows a size, and says how to get the memory back.
  Framework framework = Framework::kPytorch;
  // The allocator also reports blocks that are not on a GPU, and may drop a segment without
  // reporting the blocks in it. So each block is matched with its segment.
  bool needs_matching = false;
  bool can_be_emptied = false;  // SubAllocator::Empty can make it give back its idle segments.
};

inline constexpr std::array<SubAllocatorInfo, kFrameworkCount> kSubAllocators = {{
    {"PyTorch", "PyTorch cache", "empty_pytorch_cache",
     "sits idle in PyTorch's cache; torch.cuda.empty_cache() gives it back", Framework::kPytorch,
     /*needs_matching=*/false, /*can_be_emptied=*/true},
    {"CuPy", "CuPy cache", "empty_cupy_cache",
     "or less sits idle in CuPy's cache; cupy.get_default_memory_pool().free_all_blocks() gives it "
     "back",
     Framework::kCupy, /*needs_matching=*/true, /*can_be_emptied=*/true},
    {"XLA", "XLA cache", "shrink_xla",
     "was taken by XLA, used or not; set XLA_PYTHON_CLIENT_PREALLOCATE=false or lower "
     "XLA_PYTHON_CLIENT_MEM_FRACTION",
     Framework::kXla, /*needs_matching=*/true},
    {"the program's pool", "idle in its own pool", "trim_own_pool",
     "or less sits idle in the program's own pool", Framework::kOwnPool, /*needs_matching=*/true},
}};

constexpr const SubAllocatorInfo& InfoOf(Framework framework) {
  return kSubAllocators[static_cast<std::size_t>(framework)];
}

// An implementation is registered with SubAllocators, and its hooks report each of its blocks
// there.
class SubAllocator {
 public:
  virtual const SubAllocatorInfo& info() const = 0;
  // Returns whether a call site takes this allocator's segments. `modules` has the file name of
  // each native frame, innermost first. It is asked once for each new site, on the thread that is
  // allocating and under the site table's lock.
  virtual bool TakesSegments(Kind kind, std::span<const std::string_view> modules) const = 0;
  // Returns whether the segment that this thread is taking is for a pool that Empty leaves alone,
  // as it does a graph's.
  virtual bool TakesPrivateSegment() const { return false; }
  // Has the allocator free its idle segments. This runs the framework's own code, which may block
  // or throw. The thread must have the GPU's context current, and must not be inside the allocator.
  virtual void Empty() const {}
  // Returns whether Empty would need a lock that this thread holds and may take again, as it may
  // Python's GIL. No other thread could do the work then.
  virtual bool MustEmptyOnThisThread() const { return false; }

 protected:
  ~SubAllocator() = default;
};

}  // namespace cumemshim
