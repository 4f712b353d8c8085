// The report's words for the ledger's categories. Users' scripts depend on them.
#pragma once

#include <array>

#include "pool/kinds.h"
#include "pool/units.h"

namespace cumemshim {

inline const char* WordFor(Kind kind) {
  constexpr std::array kWords = {"device", "async",      "array",        "virtual", "managed",
                                 "pinned", "registered", "host_virtual", "other"};
  return kWords.at(Index(kind));
}

inline const char* WordFor(CommittedSource source) {
  constexpr std::array kWords = {"kernel", "nvml", "estimate"};
  return kWords.at(Index(source));
}

inline const char* WordFor(EventType type) {
  constexpr std::array kWords = {"warning", "oom", "bad_free"};
  return kWords.at(Index(type));
}

inline const char* WordFor(Cause cause) {
  constexpr std::array kWords = {"unknown", "budget", "device_full", "pinned_host"};
  return kWords.at(Index(cause));
}

}  // namespace cumemshim
