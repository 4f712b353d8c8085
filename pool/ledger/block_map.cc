#include "pool/ledger/block_map.h"

namespace cumemshim {

std::optional<Block> BlockMap::Insert(Address address, const Block& block) {
  Shard& shard = ShardOf(address);
  const std::lock_guard lock(shard.mutex);
  const auto [entry, inserted] = shard.blocks.try_emplace(address, block);
  if (inserted) return std::nullopt;
  return std::exchange(entry->second, block);
}

std::optional<Block> BlockMap::Take(Address address) {
  Shard& shard = ShardOf(address);
  const std::lock_guard lock(shard.mutex);
  const auto entry = shard.blocks.find(address);
  if (entry == shard.blocks.end()) return std::nullopt;
  const Block block = entry->second;
  shard.blocks.erase(entry);
  return block;
}

std::optional<Block> BlockMap::Find(Address address) {
  Shard& shard = ShardOf(address);
  const std::lock_guard lock(shard.mutex);
  const auto entry = shard.blocks.find(address);
  return entry == shard.blocks.end() ? std::nullopt : std::optional(entry->second);
}

std::vector<PlacedBlock> BlockMap::TakeIf(absl::FunctionRef<bool(const Block&)> matches) {
  std::vector<PlacedBlock> taken;
  for (Shard& shard : shards_) {
    const std::lock_guard lock(shard.mutex);
    for (auto entry = shard.blocks.begin(); entry != shard.blocks.end();) {
      const auto current = entry++;
      if (!matches(current->second)) continue;
      taken.push_back({current->first, current->second});
      shard.blocks.erase(current);
    }
  }
  return taken;
}

std::vector<PlacedBlock> BlockMap::List() const {
  std::vector<PlacedBlock> listed;
  for (const Shard& shard : shards_) {
    const std::lock_guard lock(shard.mutex);
    for (const auto& [address, block] : shard.blocks) listed.push_back({address, block});
  }
  return listed;
}

}  // namespace cumemshim
