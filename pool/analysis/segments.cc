#include "pool/analysis/segments.h"

#include <algorithm>
#include <cstddef>
#include <map>
#include <span>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "pool/analysis/fragmentation.h"
#include "pool/model/kinds.h"

namespace cumemshim {
namespace {

Bytes EndOf(const PlacedBlock& placed) { return Index(placed.address) + placed.block.size; }

// Measures one GPU's segments. Both lists are sorted by address. An expandable segment is a row of
// mappings, and a tensor may span several of them.
AllocatorSnapshot MeasureSegments(std::span<const PlacedBlock> segments,
                                  std::span<const PlacedBlock> tensors,
                                  const absl::flat_hash_set<Address>& private_segments) {
  AllocatorSnapshot allocator{.device = segments[0].block.device};
  absl::flat_hash_map<SiteId, SiteHolding> by_site;
  const PlacedBlock* last_counted = nullptr;
  std::vector<Chunk> part_used;
  Bytes gap = 0;
  for (std::size_t i = 0; i < segments.size(); ++i) {
    const PlacedBlock& segment = segments[i];
    const auto first = std::partition_point(
        tensors.begin(), tensors.end(),
        [&](const PlacedBlock& tensor) { return EndOf(tensor) <= Index(segment.address); });
    const auto end = std::partition_point(first, tensors.end(), [&](const PlacedBlock& tensor) {
      return Index(tensor.address) < EndOf(segment);
    });
    const std::span<const PlacedBlock> inside(first, end);
    const bool continues_row = i != 0 && segment.block.kind == Kind::kVirtual &&
                               EndOf(segments[i - 1]) == Index(segment.address);
    if (!continues_row) gap = 0;

    Bytes free = 0;
    Bytes reached = Index(segment.address);
    const auto note_gap_until = [&](Bytes start) {
      free += SaturatingSub(start, reached);
      allocator.largest_free =
          std::max(allocator.largest_free, gap += SaturatingSub(start, reached));
    };
    for (const PlacedBlock& tensor : inside) {
      note_gap_until(Index(tensor.address));
      gap = 0;
      reached = std::max(reached, EndOf(tensor));
    }
    note_gap_until(EndOf(segment));

    allocator.reserved += segment.block.size;
    allocator.in_use += segment.block.size - free;
    const bool can_go = inside.empty() && !private_segments.contains(segment.address);
    (can_go ? allocator.releasable : allocator.trapped) += free;
    if (!inside.empty() && free != 0)
      part_used.push_back({segment.address, segment.block.size, free});
    for (const PlacedBlock& tensor : free != 0 ? inside : inside.first(0)) {
      SiteHolding& holder = by_site[tensor.block.site];
      holder.site = tensor.block.site;
      holder.traps += free / inside.size();
      if (std::exchange(last_counted, &tensor) != &tensor) holder.held += {tensor.block.size, 1};
    }
  }
  for (const auto& [site, holder] : by_site) allocator.held_by.push_back(holder);
  KeepLargestHolders(allocator.held_by);
  allocator.map = LayOut(std::move(part_used), tensors);
  return allocator;
}

// Returns whether the segment is one of the blocks that this allocator handed out.
bool CameFrom(const Block& segment, const AllocatorSnapshot& allocator) {
  if (segment.kind != Kind::kDevice || allocator.sub_allocator != nullptr ||
      allocator.device != segment.device || allocator.purpose != Purpose::kBlocks)
    return false;
  return segment.IsSubBlock() ? allocator.cache == segment.placement.cache : !allocator.cache;
}

}  // namespace

void AddSubAllocator(const SubAllocatorInfo& info, absl::FunctionRef<bool(SiteId)> is_segment,
                     const std::vector<PlacedBlock>& blocks, std::vector<PlacedBlock> tensors,
                     const absl::flat_hash_set<Address>& private_segments,
                     std::vector<AllocatorSnapshot>& allocators) {
  std::map<int, std::vector<PlacedBlock>> segments;
  for (const PlacedBlock& placed : blocks) {
    if (!is_segment(placed.block.site)) continue;
    segments[placed.block.device].push_back(placed);
    for (AllocatorSnapshot& source : allocators) {
      const Bytes taken =
          CameFrom(placed.block, source) ? std::min(placed.block.size, source.in_use) : 0;
      source.reserved -= taken;
      source.in_use -= taken;
    }
  }
  std::erase_if(allocators, [](const AllocatorSnapshot& source) { return source.reserved == 0; });
  for (AllocatorSnapshot& source : allocators)
    std::erase_if(source.held_by,
                  [&](const SiteHolding& holder) { return is_segment(holder.site); });

  const auto by_address = [](const PlacedBlock& a, const PlacedBlock& b) {
    return a.address < b.address;
  };
  std::sort(tensors.begin(), tensors.end(), by_address);
  for (auto& [device, own] : segments) {
    std::sort(own.begin(), own.end(), by_address);
    allocators.push_back(MeasureSegments(own, tensors, private_segments));
    allocators.back().sub_allocator = &info;
  }
}

}  // namespace cumemshim
