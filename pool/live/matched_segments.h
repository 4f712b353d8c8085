// Keeps the segments of the sub-allocators whose blocks need matching, by address, and counts the
// blocks in each. SubAllocators calls it for every such block, from any thread.
#pragma once

#include <cstdint>
#include <map>
#include <optional>

#include "pool/base/lock.h"
#include "pool/base/units.h"
#include "pool/model/block.h"
#include "pool/model/sub_allocator.h"

namespace cumemshim {

class alignas(64) MatchedSegments {
 public:
  struct Segment {
    const SubAllocator* owner = nullptr;
    Address address{};
    Bytes size = 0;
    int device = 0;
    // It may be too high, which costs only a search when the segment goes.
    std::int64_t blocks = 0;
  };

  void Add(const Segment& segment) {
    const ScopedLock lock(lock_);
    segments_[segment.address] = segment;
  }
  std::optional<Segment> Extract(Address address) {
    const ScopedLock lock(lock_);
    latest_ = nullptr;
    const auto removed = segments_.extract(address);
    return removed ? std::optional(removed.mapped()) : std::nullopt;
  }
  void RemoveAllOn(int device) {
    const ScopedLock lock(lock_);
    latest_ = nullptr;
    std::erase_if(segments_, [&](const auto& entry) { return entry.second.device == device; });
  }

  // If the address lies in one of the allocator's segments, counts a block there and returns the
  // segment's GPU.
  std::optional<int> AddBlock(const SubAllocator& allocator, Address address) {
    const ScopedLock lock(lock_);
    Segment* const segment = Around(allocator, address);
    if (segment == nullptr) return std::nullopt;
    ++segment->blocks;
    return segment->device;
  }
  // If the address lies in one, `extract` is given its GPU, under the spin lock. Returns the block
  // that it found, which no longer counts.
  template <typename ExtractBlock>
  std::optional<Block> RemoveBlock(const SubAllocator& allocator, Address address,
                                   const ExtractBlock& extract) {
    const ScopedLock lock(lock_);
    Segment* const segment = Around(allocator, address);
    const std::optional<Block> block = segment != nullptr ? extract(segment->device) : std::nullopt;
    if (block) --segment->blocks;
    return block;
  }

 private:
  Segment* Around(const SubAllocator& allocator, Address address)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_) {
    const auto contains = [&](const Segment& segment) {
      return segment.owner == &allocator && Index(address) - Index(segment.address) < segment.size;
    };
    if (latest_ != nullptr && contains(*latest_)) return latest_;
    auto found = segments_.upper_bound(address);
    if (found == segments_.begin() || !contains((--found)->second)) return nullptr;
    return latest_ = &found->second;
  }

  SpinLock lock_;
  // A block is often in the same segment as the one before it.
  Segment* latest_ ABSL_GUARDED_BY(lock_) = nullptr;
  std::map<Address, Segment> segments_ ABSL_GUARDED_BY(lock_);
};

}  // namespace cumemshim
