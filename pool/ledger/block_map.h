#pragma once

#include <array>
#include <optional>
#include <vector>

#include "pool/ledger/block_table.h"

namespace cumemshim {

// The live blocks by address, sharded so that threads rarely meet.
class BlockMap {
 public:
  std::optional<Block> Insert(Address address, const Block& block) {
    return ShardOf(address).Insert(address, block);
  }
  std::optional<Block> Take(Address address) { return ShardOf(address).Take(address); }
  std::optional<Block> Find(Address address) { return ShardOf(address).Find(address); }

  // These walk every block, one shard at a time.
  std::vector<PlacedBlock> TakeIf(absl::FunctionRef<bool(const Block&)> matches) {
    std::vector<PlacedBlock> taken;
    for (BlockTable& shard : shards_) shard.TakeIf(matches, taken);
    return taken;
  }
  std::vector<PlacedBlock> List() const {
    std::vector<PlacedBlock> listed;
    for (const BlockTable& shard : shards_) shard.List(listed);
    return listed;
  }

 private:
  static constexpr std::size_t kShards = 96;

  // The last shard gets twice the share of the first. Equal ones would all double at once, and then
  // all be half empty.
  static constexpr std::size_t ShardAt(std::uint64_t position) {
    return position * ((4 << 16) - position) >> 27;
  }
  BlockTable& ShardOf(Address address) {
    static_assert(ShardAt(UINT16_MAX) == kShards - 1);
    return shards_[ShardAt(ScatterAddress(address, 16))];
  }

  std::array<BlockTable, kShards> shards_;
};

}  // namespace cumemshim
