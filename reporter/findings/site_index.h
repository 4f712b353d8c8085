#pragma once

#include <map>
#include <span>
#include <vector>

#include "pool/snapshot.h"
#include "reporter/report.h"
#include "reporter/symbols/symbolizer.h"

namespace cumemshim {

// The snapshot's sites as a reader sees them. Sites that read the same, such as the copies of an
// unrolled loop, are one.
class SiteIndex {
 public:
  SiteIndex(const Snapshot& snapshot, const LineSource& line_source);

  const Origin& OriginOf(SiteId site) const { return Described(site).origin; }
  // One finding for each distinct site that holds something, the most bytes first.
  std::vector<Finding> Merge(std::span<const SiteHolding> holdings) const;
  // The finding for `site`, without amounts.
  const Finding& Described(SiteId site) const { return findings_[finding_of_.at(site)]; }

 private:
  void AssignIds();

  std::vector<Finding> findings_;
  std::map<SiteId, std::size_t> finding_of_;
};

}  // namespace cumemshim
