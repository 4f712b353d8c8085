#pragma once

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "pool/ledger/ledger.h"
#include "shim/kernel/rm_request.h"

namespace cumemshim {

// nvmap's buffers are kept here too, under a client that RM never gives out.
inline constexpr std::uint32_t kNvmapClient = 0;

// The part of RM's object tree that leads to video memory: clients, devices, subdevices and the
// memory itself. Not thread-safe.
class RmObjects {
 public:
  struct Node {
    std::uint32_t parent = 0;
    std::uint32_t device_instance = 0;
    bool is_memory = false;
    bool is_system_memory = false;
    bool is_charged = false;  // Not before CUDA starts, nor on a GPU that CUDA does not see.
    Commitment commitment;
    bool is_local_memory = false;
  };
  using Removed = std::vector<std::pair<RmObject, Node>>;

  void Add(RmObject object, const Node& node) { nodes_[object] = node; }
  Node* Find(RmObject object) {
    const auto node = nodes_.find(object);
    return node == nodes_.end() ? nullptr : &node->second;
  }
  std::optional<std::uint32_t> DeviceInstanceOf(RmObject object) const;
  // The kernel frees an object's descendants with it, with no requests for them.
  Removed Remove(RmObject object);

  auto begin() { return nodes_.begin(); }
  auto end() { return nodes_.end(); }

 private:
  absl::flat_hash_map<RmObject, Node> nodes_;
};

}  // namespace cumemshim
