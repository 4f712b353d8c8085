#pragma once

#include <optional>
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

// Blocks by address, under one lock.
class alignas(64) BlockTable {
 public:
  // Returns the block that was recorded at this address before, whose free we must have missed.
  std::optional<Block> Insert(Address address, const Block& block);
  std::optional<Block> Take(Address address);
  std::optional<Block> Find(Address address);

  // These append.
  void TakeIf(absl::FunctionRef<bool(const Block&)> matches, std::vector<PlacedBlock>& taken);
  void List(std::vector<PlacedBlock>& listed) const;

 private:
  // Cheaper than Abseil's own. The table uses the low bits, and the highest may have picked it.
  struct Hash {
    std::size_t operator()(Address address) const {
      const std::uint64_t mixed = ScatterAddress(address, 64);
      return mixed ^ (mixed >> 32);
    }
  };

  mutable BriefLock mutex_;
  absl::flat_hash_map<Address, Block, Hash> blocks_;
};

}  // namespace cumemshim
