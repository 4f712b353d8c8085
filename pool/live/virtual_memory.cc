#include "pool/live/virtual_memory.h"

#include <iterator>

namespace cumemshim {

void VirtualMemory::Created(Handle handle, const Block& block) {
  const ScopedLock lock(mutex_);
  const Physical physical{ledger_.Stamp(block), ++last_serial_};
  Add(handles_, Index(handle), {std::make_shared<Physical>(physical)}, /*is_new=*/true);
}

bool VirtualMemory::Mapped(Address address, Bytes size, Handle handle) {
  const ScopedLock lock(mutex_);
  const auto known = handles_.find(Index(handle));
  if (known == handles_.end()) return false;
  // The size of imported memory shows only when it is mapped.
  if (Block& block = known->second.physical->block; block.size < size) {
    ledger_.Credit(block);
    block.size = size;
    ledger_.Charge(block);
  }
  Add(mappings_, Index(address), {known->second.physical, size});
  return true;
}

std::vector<PlacedBlock> VirtualMemory::Mappings() {
  const ScopedLock lock(mutex_);
  std::vector<PlacedBlock> mapped;
  for (const auto& [address, hold] : mappings_)
    mapped.push_back({Address{address}, hold.physical->block});
  return mapped;
}

void VirtualMemory::Exported(Handle handle, int descriptor, SiteId site,
                             ExportedMemory::IsOpen is_open) {
  ScopedLock lock(mutex_);
  const auto known = handles_.find(Index(handle));
  if (known == handles_.end()) return;
  const Physical physical = *known->second.physical;
  lock.unlock();
  exported_.Exported(descriptor, physical.serial,
                     {.size = physical.block.size,
                      .site = site,
                      .kind = Kind::kExported,
                      .device = physical.block.device},
                     is_open);
}

std::vector<VirtualMemory::Named> VirtualMemory::List() {
  std::vector<Named> all;
  std::map<std::uint64_t, std::size_t> index_of_serial;
  const ScopedLock lock(mutex_);
  for (const Holds* table : {&handles_, &mappings_}) {
    for (const auto& [key, hold] : *table) {
      const auto [entry, is_new] = index_of_serial.try_emplace(hold.physical->serial, all.size());
      if (is_new) all.push_back({hold.physical->block});
      all[entry->second].names.push_back({key, hold.mapped_size});
    }
  }
  return all;
}

const VirtualMemory::Hold* VirtualMemory::MappingAround(Address inside) const {
  const auto after = mappings_.upper_bound(Index(inside));
  if (after == mappings_.begin()) return nullptr;
  const auto& [start, mapping] = *std::prev(after);
  return Index(inside) - start < mapping.mapped_size ? &mapping : nullptr;
}

void VirtualMemory::Retained(Handle handle, Address inside) {
  const ScopedLock lock(mutex_);
  if (const Hold* const mapping = MappingAround(inside))
    Add(handles_, Index(handle), {mapping->physical});
}

std::optional<Block> VirtualMemory::MappedAt(Address inside) {
  const ScopedLock lock(mutex_);
  const Hold* const mapping = MappingAround(inside);
  return mapping != nullptr ? std::optional(mapping->physical->block) : std::nullopt;
}

std::optional<Block> VirtualMemory::Find(Handle handle) {
  const ScopedLock lock(mutex_);
  const auto known = handles_.find(Index(handle));
  return known != handles_.end() ? std::optional(known->second.physical->block) : std::nullopt;
}

void VirtualMemory::Release(Handle handle, absl::FunctionRef<bool()> upstream) {
  Drop(&VirtualMemory::handles_, Index(handle), Index(handle) + 1, 1, upstream);
}

void VirtualMemory::Unmap(Address address, Bytes size, absl::FunctionRef<bool()> upstream) {
  Drop(&VirtualMemory::mappings_, Index(address), SaturatingAdd(Index(address), size), SIZE_MAX,
       upstream);
}

void VirtualMemory::Add(Holds& table, std::uint64_t key, const Hold& hold, bool is_new) {
  table.emplace(key, hold);
  if (hold.physical->references++ == 0) ledger_.Charge(hold.physical->block, is_new);
  if (Block segment = hold.physical->block; &table == &mappings_ && ledger_.IsSegment(segment)) {
    segment.size = hold.mapped_size;
    sub_allocators_.SegmentPlaced(Address{key}, segment);
  }
}

void VirtualMemory::Drop(Holds VirtualMemory::*which, std::uint64_t begin, std::uint64_t end,
                         std::size_t max_count, absl::FunctionRef<bool()> upstream) {
  Holds dropped;
  std::vector<Physical> released;
  ScopedLock lock(mutex_);
  Holds& table = this->*which;
  for (auto entry = table.lower_bound(begin);
       entry != table.end() && entry->first < end && dropped.size() < max_count;) {
    Physical& physical = *entry->second.physical;
    if (which == &VirtualMemory::mappings_ && ledger_.IsSegment(physical.block))
      sub_allocators_.SegmentRemoved(Address{entry->first});
    if (--physical.references == 0) {
      ledger_.Credit(physical.block);
      released.push_back(physical);
    }
    dropped.insert(table.extract(entry++));
  }
  lock.unlock();
  if (upstream()) {
    for (const Physical& gone : released) {
      exported_.Released(gone.serial);
      if (gone.block.IsSpilled()) ledger_.spill_quota().GiveBack(gone.block.size);
    }
    return;
  }
  lock.lock();
  for (const auto& [key, hold] : dropped) Add(table, key, hold);
}

}  // namespace cumemshim
