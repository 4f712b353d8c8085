#pragma once

#include <array>
#include <cstdint>
#include <mutex>
#include <vector>

#include "pool/region/region.h"

namespace cumemshim {

struct EventHistory {
  std::vector<Event> recent;  // Oldest first.
  // Every occurrence by type, also those that have left the ring.
  std::array<std::uint64_t, kEventTypeCount> occurrences{};
};

// The ring of recent warnings, out-of-memory errors and bad frees.
class EventLog {
 public:
  explicit EventLog(Region& region) : region_(region) {}

  // Returns false for a repeat of an event in the ring, which is only counted.
  bool Add(const Event& event);
  EventHistory Read() const;

 private:
  Region& region_;
  mutable std::mutex mutex_;
};

}  // namespace cumemshim
