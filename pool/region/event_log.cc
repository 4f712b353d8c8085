#include "pool/region/event_log.h"

#include <algorithm>

namespace cumemshim {

bool EventLog::Add(const Event& event) {
  const std::lock_guard lock(mutex_);
  ++region_.occurrences[Index(event.type)];
  for (std::size_t i = 0; i < std::min<std::size_t>(region_.event_count, kMaxEvents); ++i) {
    Event& known = region_.events[i];
    if (known.type == event.type && known.cause == event.cause && known.site == event.site &&
        known.device == event.device && known.mistake == event.mistake) {
      ++known.count;
      return false;
    }
  }
  region_.events[region_.event_count % kMaxEvents] = event;
  ++region_.event_count;
  return true;
}

EventHistory EventLog::Read() const {
  const std::lock_guard lock(mutex_);
  EventHistory history{.occurrences = region_.occurrences};
  const std::uint64_t end = region_.event_count;
  for (std::uint64_t i = SaturatingSub(end, kMaxEvents); i < end; ++i) {
    history.recent.push_back(region_.events[i % kMaxEvents]);
  }
  return history;
}

}  // namespace cumemshim
