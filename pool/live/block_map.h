// The maps from an address to the block that is live there, and to the last free there. The
// BlockTracker uses them at every allocation and free, from any thread.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "pool/base/lock.h"
#include "pool/base/units.h"
#include "pool/model/block.h"

namespace cumemshim {

// Returns a number below 2^bits. It uses Fibonacci hashing, because addresses differ only in their
// middle bits.
constexpr std::size_t ScatterAddress(Address address, int bits) {
  return (Index(address) * 0x9e3779b97f4a7c15) >> (64 - bits);
}

// Keeps blocks by address, under one spin lock. It serves as a shard of a BlockMap, and as a
// sub-allocator's map of tensors.
class alignas(64) BlockTable {
 public:
  // Returns the block that was recorded at this address before, whose free we must have missed.
  std::optional<Block> Insert(Address address, const Block& block);
  // Removes the block at this address and returns it.
  std::optional<Block> Extract(Address address);
  std::optional<Block> Find(Address address);
  // Calls `change` on the block at this address, if there is one, under the spin lock.
  void Update(Address address, absl::FunctionRef<void(Block&)> change);

  // These two append to the vector. `matches` runs under the spin lock.
  void ExtractIf(absl::FunctionRef<bool(const Block&)> matches,
                 std::vector<PlacedBlock>& extracted);
  void List(std::vector<PlacedBlock>& listed) const;

 private:
  // This hash is cheaper than Abseil's own. The high bits are folded into the low ones, because the
  // table uses the low bits, and the highest may have been used to pick the shard.
  struct Hash {
    std::size_t operator()(Address address) const {
      const std::uint64_t mixed = ScatterAddress(address, 64);
      return mixed ^ (mixed >> 32);
    }
  };

  mutable SpinLock lock_;
  absl::flat_hash_map<Address, Block, Hash> blocks_ ABSL_GUARDED_BY(lock_);
};

// Keeps the live blocks by address, in shards so that threads rarely meet. It holds one shard's
// lock at a time.
class BlockMap {
 public:
  std::optional<Block> Insert(Address address, const Block& block) {
    return ShardOf(address).Insert(address, block);
  }
  std::optional<Block> Extract(Address address) { return ShardOf(address).Extract(address); }
  std::optional<Block> Find(Address address) { return ShardOf(address).Find(address); }

  // These walk every block, one shard at a time.
  std::vector<PlacedBlock> ExtractIf(absl::FunctionRef<bool(const Block&)> matches) {
    std::vector<PlacedBlock> extracted;
    for (BlockTable& shard : shards_) shard.ExtractIf(matches, extracted);
    return extracted;
  }
  std::vector<PlacedBlock> List() const {
    std::vector<PlacedBlock> listed;
    for (const BlockTable& shard : shards_) shard.List(listed);
    return listed;
  }

 private:
  static constexpr std::size_t kShards = 96;

  // The last shard gets twice the share of addresses that the first does. Equal shards would all
  // double their tables at once, and then all be half empty.
  static constexpr std::size_t ShardAt(std::uint64_t position) {
    return position * ((4 << 16) - position) >> 27;
  }
  BlockTable& ShardOf(Address address) {
    static_assert(ShardAt(UINT16_MAX) == kShards - 1);
    return shards_[ShardAt(ScatterAddress(address, 16))];
  }

  std::array<BlockTable, kShards> shards_;
};

struct PastFree {
  SiteId allocated_at = SiteId::kUnknown;
  SiteId freed_at = SiteId::kUnknown;
};

// Remembers the latest few thousand frees, so that FailureDiagnosis can explain a double free. It
// takes no lock, and a newer free may push an older one out at any time.
class FreeHistory {
 public:
  void Add(Address address, PastFree free) {
    Slot& slot = slots_[ScatterAddress(address, kSlotBits)];
    slot.address.store(address, std::memory_order_relaxed);
    slot.free.store(free, std::memory_order_relaxed);
  }

  std::optional<PastFree> Find(Address address) const {
    const Slot& slot = slots_[ScatterAddress(address, kSlotBits)];
    return slot.address == address ? std::optional(slot.free.load()) : std::nullopt;
  }

 private:
  static constexpr int kSlotBits = 13;

  struct Slot {
    std::atomic<Address> address;
    std::atomic<PastFree> free;
  };

  std::array<Slot, 1 << kSlotBits> slots_{};
};

}  // namespace cumemshim
