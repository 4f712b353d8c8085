#include "shim/stacks/stack_memo.h"
#include <algorithm>

namespace cumemshim {

std::optional<SiteId> StackMemo::Find(Start start) const {
  const auto root = roots_.find(start);
  for (std::uint32_t at = root != roots_.end() ? root->second : kNone; at != kNone;) {
    // One stack's nodes mostly lie in a row, and counting along it is faster than following links.
    const Node* node = &nodes_[at];
    for (;
         node->word.slot != nullptr && *node->word.slot == node->word.value && node->next == at + 1;
         ++node)
      ++at;
    if (node->word.slot == nullptr) return static_cast<SiteId>(node->word.value);
    at = *node->word.slot == node->word.value ? node->next : node->other;
  }
  return std::nullopt;
}

void StackMemo::Add(Start start, std::span<const StackWord> words, SiteId site) {
  if (nodes_.size() + words.size() >= kMostNodes) Clear();
  // So that `link` stays valid.
  if (nodes_.capacity() <= nodes_.size() + words.size())
    nodes_.reserve(std::min(kMostNodes, 2 * (nodes_.size() + words.size() + 1)));
  std::uint32_t* link = &roots_.try_emplace(start, kNone).first->second;
  const auto step = [&](StackWord word) {
    while (*link != kNone &&
           (nodes_[*link].word.slot != word.slot || nodes_[*link].word.value != word.value))
      link = &nodes_[*link].other;
    if (*link == kNone) {
      *link = static_cast<std::uint32_t>(nodes_.size());
      nodes_.push_back({word});
    }
    link = &nodes_[*link].next;
  };
  for (const StackWord& word : words) step(word);
  step({nullptr, Index(site)});
}

void StackMemo::Clear() {
  roots_.clear();
  nodes_.clear();
}

}  // namespace cumemshim
