#include "pool/analysis/allocator_analyzer.h"

#include <utility>

#include "pool/analysis/fragmentation.h"
#include "pool/analysis/segments.h"
#include "pool/base/units.h"
#include "pool/region/region.h"

namespace cumemshim {
namespace {

// Spilled blocks take none of a GPU's memory, so they have no part in its fragmentation.
std::vector<PlacedBlock> WithoutSpilled(std::vector<PlacedBlock> blocks) {
  std::erase_if(blocks, [](const PlacedBlock& placed) { return placed.block.IsSpilled(); });
  return blocks;
}

}  // namespace

std::vector<AllocatorSnapshot> AllocatorAnalyzer::Measure() {
  std::vector<PlacedBlock> blocks = WithoutSpilled(blocks_.List());
  std::vector<AllocatorSnapshot> allocators = MeasureAllocators(ledger_, blocks, caches_.Read());
  AddSubAllocators(std::move(blocks), sub_allocators_.List(), allocators);
  return allocators;
}

void AllocatorAnalyzer::AddSubAllocators(std::vector<PlacedBlock> blocks,
                                         std::vector<SubAllocatorBlocks> tensors,
                                         std::vector<AllocatorSnapshot>& allocators) {
  // An expandable segment is virtual memory, which is known by its mappings.
  const std::vector<PlacedBlock> mappings = WithoutSpilled(virtual_memory_.Mappings());
  blocks.insert(blocks.end(), mappings.begin(), mappings.end());
  const Region& region = ledger_.region();
  for (SubAllocatorBlocks& each : tensors) {
    const auto is_segment = [&](SiteId site) {
      return IsCountedByTensors(region, region.sites[Index(site)]) &&
             sub_allocators_.OwnerOf(site) == each.owner;
    };
    AddSubAllocator(each.owner->info(), is_segment, blocks, std::move(each.tensors),
                    each.private_segments, allocators);
  }
}

void AllocatorAnalyzer::RememberTeardown(int device, std::vector<PlacedBlock> blocks,
                                         std::span<const SlabCacheContents> caches,
                                         std::vector<SubAllocatorBlocks> tensors) {
  blocks = WithoutSpilled(std::move(blocks));
  std::vector<AllocatorSnapshot> allocators = MeasureDestroyedBlocks(device, blocks, caches);
  AddSubAllocators(std::move(blocks), std::move(tensors), allocators);
  std::erase_if(allocators, [&](const AllocatorSnapshot& other) { return other.device != device; });
  for (AllocatorSnapshot& allocator : allocators) allocator.before_teardown = true;
  const ScopedLock lock(mutex_);
  teardowns_by_device_[device] = std::move(allocators);
}

std::vector<AllocatorSnapshot> AllocatorAnalyzer::MeasureForReport() {
  std::vector<AllocatorSnapshot> allocators = Measure();
  const ScopedLock lock(mutex_);
  for (const auto& [device, gone] : teardowns_by_device_) {
    if (!ledger_.account(device).Read().before_teardown) continue;
    // Expandable segments outlive the context, but their tensors are in the entry from before.
    std::erase_if(allocators, [at = device](const AllocatorSnapshot& left) {
      return left.sub_allocator != nullptr && left.device == at;
    });
    allocators.insert(allocators.end(), gone.begin(), gone.end());
  }
  return allocators;
}

}  // namespace cumemshim
