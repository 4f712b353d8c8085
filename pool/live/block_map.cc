#include "pool/live/block_map.h"

#include <utility>

namespace cumemshim {

std::optional<Block> BlockTable::Insert(Address address, const Block& block) {
  const ScopedLock lock(lock_);
  const auto [entry, inserted] = blocks_.try_emplace(address, block);
  if (inserted) return std::nullopt;
  return std::exchange(entry->second, block);
}

std::optional<Block> BlockTable::Extract(Address address) {
  const ScopedLock lock(lock_);
  const auto entry = blocks_.find(address);
  if (entry == blocks_.end()) return std::nullopt;
  const Block block = entry->second;
  blocks_.erase(entry);
  return block;
}

std::optional<Block> BlockTable::Find(Address address) {
  const ScopedLock lock(lock_);
  const auto entry = blocks_.find(address);
  return entry == blocks_.end() ? std::nullopt : std::optional(entry->second);
}

void BlockTable::Update(Address address, absl::FunctionRef<void(Block&)> change) {
  const ScopedLock lock(lock_);
  if (const auto entry = blocks_.find(address); entry != blocks_.end()) change(entry->second);
}

void BlockTable::ExtractIf(absl::FunctionRef<bool(const Block&)> matches,
                           std::vector<PlacedBlock>& extracted) {
  const ScopedLock lock(lock_);
  for (auto entry = blocks_.begin(); entry != blocks_.end();) {
    const auto current = entry++;
    if (!matches(current->second)) continue;
    extracted.push_back({current->first, current->second});
    blocks_.erase(current);
  }
}

void BlockTable::List(std::vector<PlacedBlock>& listed) const {
  const ScopedLock lock(lock_);
  for (const auto& [address, block] : blocks_) listed.push_back({address, block});
}

}  // namespace cumemshim
