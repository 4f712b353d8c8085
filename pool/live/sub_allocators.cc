#include "pool/live/sub_allocators.h"

#include <optional>

namespace cumemshim {

SubAllocators::SubAllocators(Ledger& ledger) : ledger_(ledger) {
  ledger.sites().SetSegmentClassifier(this);
}

void SubAllocators::Register(const SubAllocator& allocator) {
  entries_.push_back({&allocator, std::make_unique<Tables>()});
}

BlockTable* SubAllocators::TableOf(const SubAllocator& allocator, int device) const {
  for (const auto& entry : entries_) {
    if (entry.owner == &allocator) return &(*entry.tensors)[device];
  }
  return nullptr;
}

void SubAllocators::Allocated(const SubAllocator& allocator, Address address, Block tensor) {
  BlockTable* const table = TableOf(allocator, tensor.device);
  if (table == nullptr) return;
  if (spilled_.IsWatching()) [[unlikely]]
    tensor.set_spilled_part(ChangeSpilled(allocator, address, tensor, /*adds=*/true));
  tensor = ledger_.Stamp(tensor);
  if (const std::optional<Block> stale = table->Insert(address, tensor)) DropStale(*stale);
  ledger_.ChargeTensor(tensor);
}

// The allocator has given an address out again, so the tensor that was there was freed unseen.
void SubAllocators::DropStale(const Block& stale) { ledger_.CreditTensor(stale); }

void SubAllocators::Freed(const SubAllocator& allocator, int device, Address address) {
  BlockTable* const table = TableOf(allocator, device);
  if (table == nullptr) return;
  if (const std::optional<Block> tensor = table->Extract(address))
    Credit(allocator, address, *tensor);
}

void SubAllocators::MatchedFreed(const SubAllocator& allocator, Address address) {
  const auto extract = [&](int device) { return TableOf(allocator, device)->Extract(address); };
  if (const std::optional<Block> tensor = matched_.RemoveBlock(allocator, address, extract))
    Credit(allocator, address, *tensor);
}

void SubAllocators::Credit(const SubAllocator& allocator, Address address, const Block& tensor) {
  if (spilled_.IsWatching()) ChangeSpilled(allocator, address, tensor, /*adds=*/false);
  ledger_.CreditTensor(tensor);
}

Bytes SubAllocators::TensorsOnGpu(SpilledSegments::Cache cache) const {
  return ledger_.region().frameworks[cache.second][Index(cache.first)].tensors;
}

Bytes SubAllocators::ChangeSpilled(const SubAllocator& allocator, Address address,
                                   const Block& tensor, bool adds) {
  const SpilledSegments::Cache cache(allocator.info().framework, tensor.device);
  return spilled_.ChangeTensor(cache, address, tensor.size, adds, TensorsOnGpu(cache));
}

const SubAllocator* SubAllocators::Of(Framework framework) const {
  for (const auto& entry : entries_) {
    if (entry.owner->info().framework == framework) return entry.owner;
  }
  return nullptr;
}

std::optional<Block> SubAllocators::Find(const SubAllocator& allocator, int device,
                                         Address address) {
  BlockTable* const table = TableOf(allocator, device);
  return table != nullptr ? table->Find(address) : std::nullopt;
}

// The amounts move under the table's lock, because another thread may be freeing the tensor.
void SubAllocators::SetLayer(const SubAllocator& allocator, int device, Address address,
                             SiteId site, SiteId layer) {
  BlockTable* const table = TableOf(allocator, device);
  if (table == nullptr) return;
  table->Update(address, [&](Block& tensor) {
    if (tensor.site != site || tensor.layer() == layer) return;
    ledger_.ChangeLayer(tensor.layer(), tensor.size, /*adds=*/false);
    ledger_.ChangeLayer(layer, tensor.size, /*adds=*/true);
    tensor.set_layer(layer);
  });
}

void SubAllocators::SegmentPlaced(Address address, const Block& segment) {
  const SubAllocator* const owner = OwnerOf(segment.site);
  if (owner == nullptr) return;
  SegmentRemoved(address);
  if (segment.IsSpilled()) {
    const SpilledSegments::Cache cache(owner->info().framework, segment.device);
    spilled_.Add(cache, address, segment.size, TensorsOnGpu(cache));
  }
  if (owner->info().needs_matching) matched_.Add({owner, address, segment.size, segment.device});
  if (!owner->TakesPrivateSegment()) return;
  const ScopedLock lock(mutex_);
  private_segments_.insert(address);
}

void SubAllocators::SegmentRemoved(Address address) {
  if (spilled_.IsWatching()) spilled_.Remove(address);
  ScopedLock lock(mutex_);
  private_segments_.erase(address);
  lock.unlock();
  const std::optional<MatchedSegments::Segment> segment = matched_.Extract(address);
  if (!segment || segment->blocks == 0) return;
  std::vector<PlacedBlock> tensors;
  TableOf(*segment->owner, segment->device)->List(tensors);
  for (const PlacedBlock& tensor : tensors) {
    if (Index(tensor.address) - Index(address) < segment->size)
      Freed(*segment->owner, segment->device, tensor.address);
  }
}

std::optional<Framework> SubAllocators::ClaimSite(SiteId site, Kind kind,
                                                  std::span<const std::string_view> modules) {
  for (const auto& entry : entries_) {
    if (!entry.owner->TakesSegments(kind, modules)) continue;
    const ScopedLock lock(mutex_);
    owners_[site] = entry.owner;
    return entry.owner->info().framework;
  }
  return std::nullopt;
}

const SubAllocator* SubAllocators::OwnerOf(SiteId site) const {
  const ScopedLock lock(mutex_);
  const auto owner = owners_.find(site);
  return owner != owners_.end() ? owner->second : nullptr;
}

std::vector<SubAllocatorBlocks> SubAllocators::List() const {
  std::vector<SubAllocatorBlocks> all;
  for (const auto& entry : entries_) {
    all.push_back({entry.owner});
    for (const BlockTable& table : *entry.tensors) table.List(all.back().tensors);
  }
  const ScopedLock lock(mutex_);
  for (SubAllocatorBlocks& each : all) each.private_segments = private_segments_;
  return all;
}

std::vector<SubAllocatorBlocks> SubAllocators::Abandon(int device) {
  std::vector<SubAllocatorBlocks> all;
  for (const auto& entry : entries_) {
    all.push_back({entry.owner});
    (*entry.tensors)[device].ExtractIf([](const Block& /*tensor*/) { return true; },
                                       all.back().tensors);
    for (const PlacedBlock& tensor : all.back().tensors) ledger_.Abandon(tensor.block);
  }
  matched_.RemoveAllOn(device);
  const ScopedLock lock(mutex_);
  for (SubAllocatorBlocks& each : all) each.private_segments = private_segments_;
  return all;
}

}  // namespace cumemshim
