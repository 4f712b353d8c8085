#pragma once

#include <array>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "pool/brief_lock.h"
#include "pool/ledger/block.h"

namespace cumemshim {

struct PlacedBlock {
  Address address{};
  Block block;
};

// A number below 2^bits, by Fibonacci hashing: addresses differ only in their middle bits.
constexpr std::size_t ScatterAddress(Address address, int bits) {
  return (Index(address) * 0x9e3779b97f4a7c15) >> (64 - bits);
}

// The live blocks by address, sharded so that threads rarely meet.
class BlockMap {
 public:
  // Returns the block that was recorded at this address before, whose free we must have missed.
  std::optional<Block> Insert(Address address, const Block& block);
  std::optional<Block> Take(Address address);
  std::optional<Block> Find(Address address);

  // These walk every block, one shard at a time.
  std::vector<PlacedBlock> TakeIf(absl::FunctionRef<bool(const Block&)> matches);
  std::vector<PlacedBlock> List() const;

 private:
  static constexpr std::size_t kShards = 96;

  // Cheaper than Abseil's own. The table uses the low bits, and the highest picked the shard.
  struct Hash {
    std::size_t operator()(Address address) const {
      const std::uint64_t mixed = ScatterAddress(address, 64);
      return mixed ^ (mixed >> 32);
    }
  };

  struct alignas(64) Shard {
    mutable BriefLock mutex;
    absl::flat_hash_map<Address, Block, Hash> blocks;
  };

  // The last shard gets twice the share of the first. Equal ones would all double at once, and then
  // all be half empty.
  static constexpr std::size_t ShardAt(std::uint64_t position) {
    return position * ((4 << 16) - position) >> 27;
  }
  Shard& ShardOf(Address address) {
    static_assert(ShardAt(UINT16_MAX) == kShards - 1);
    return shards_[ShardAt(ScatterAddress(address, 16))];
  }

  std::array<Shard, kShards> shards_;
};

}  // namespace cumemshim
