#include "shim/kernel/rm_objects.h"

namespace cumemshim {

std::optional<std::uint32_t> RmObjects::DeviceInstanceOf(RmObject object) const {
  const auto node = nodes_.find(object);
  if (node == nodes_.end() || object.handle == object.client) return std::nullopt;
  return node->second.device_instance;
}

RmObjects::Removed RmObjects::Remove(RmObject object) {
  Removed removed;
  const auto root = nodes_.find(object);
  if (root == nodes_.end()) return removed;
  removed.emplace_back(*root);
  nodes_.erase(root);
  for (std::size_t i = 0; i < removed.size(); ++i) {
    if (removed[i].second.is_memory) continue;
    const RmObject parent = removed[i].first;
    for (auto node = nodes_.begin(); node != nodes_.end();) {
      const auto current = node++;
      if (RmObject{current->first.client, current->second.parent} != parent) continue;
      removed.emplace_back(*current);
      nodes_.erase(current);
    }
  }
  return removed;
}

}  // namespace cumemshim
