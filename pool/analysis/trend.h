// Decides from a site's survivors whether its memory keeps piling up for as long as the program
// keeps working. docs/report.md gives the rules. It reads only a snapshot, and takes no lock.
#pragma once

#include <optional>
#include <span>

#include "pool/model/snapshot.h"
#include "pool/model/work.h"

namespace cumemshim {

// What piles up faster than this is taken for loading, unless the program did much else meanwhile.
inline constexpr double kMinSecondsOfGrowth = 0.3;

// Judges the sites together, as one. They are of one kind, and `end` is their snapshot's progress.
// The run is taken to start after `warm_up` of work.
std::optional<Growth> FindTrend(std::span<const SiteSnapshot* const> sites, const Progress& end,
                                std::uint64_t warm_up);

inline std::optional<Growth> FindTrend(const SiteSnapshot& site, const Progress& end,
                                       std::uint64_t warm_up) {
  const SiteSnapshot* const only = &site;
  return FindTrend({&only, 1}, end, warm_up);
}

}  // namespace cumemshim
