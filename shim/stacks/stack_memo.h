#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>
#include "absl/container/flat_hash_map.h"
#include "pool/units.h"

namespace cumemshim {

// A word on the stack that an unwind depended on: a return address, or a saved frame pointer.
struct StackWord {
  const std::uintptr_t* slot;
  std::uintptr_t value;
};

// The stacks that one thread has unwound, so that it need not do so again. From the same stack
// pointer, the same words in the same slots are the same stack. They are compared from the inside
// out, so a slot is read only once the words before it have shown it to be part of the stack.
class StackMemo {
 public:
  // The stack pointer, and whatever else tells sites apart.
  using Start = std::pair<std::uintptr_t, std::uint64_t>;

  std::optional<SiteId> Find(Start start) const;
  void Add(Start start, std::span<const StackWord> words, SiteId site);
  void Clear();

 private:
  // Some 400 KiB.
  static constexpr std::size_t kMostNodes = 1 << 14;
  static constexpr std::uint32_t kNone = UINT32_MAX;

  // A trie, since stacks that start alike part further out. A node without a slot ends a stack.
  struct Node {
    StackWord word;
    std::uint32_t next = kNone;
    std::uint32_t other = kNone;  // To try if this word is not there.
  };

  absl::flat_hash_map<Start, std::uint32_t> roots_;
  std::vector<Node> nodes_;
};

}  // namespace cumemshim
