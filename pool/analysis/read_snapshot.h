// Copies what the ledger knows into a snapshot. Reports, leak checks and the state reader call
// these functions from any thread. They take the locks of the ledger's parts one at a time, so the
// program runs on meanwhile and the figures may be a moment apart.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <vector>

#include "pool/base/units.h"
#include "pool/ledger/ledger.h"
#include "pool/model/event.h"
#include "pool/model/snapshot.h"
#include "pool/region/region.h"

namespace cumemshim {

// Holds the parts of a snapshot that are not in the region, and so only in a running process.
struct LiveRecords {
  std::vector<AllocatorSnapshot> allocators;
  std::vector<AllocatorSnapshot> allocators_at_oom;
  std::vector<Moments> moments;  // There is one for each GPU, or none.
};

// Reads a whole snapshot but for the scopes. The caller measures the allocators, since that needs
// the live blocks, and the sites that they name are included.
Snapshot ReadSnapshot(Ledger& ledger, std::uint64_t now, LiveRecords live);
// Reads only the totals and the events, which is quick.
Snapshot ReadTotals(Ledger& ledger, std::uint64_t now);
// Reads only the GPUs and the sites that are growing.
Snapshot ReadGrowingSites(Ledger& ledger);

// Says what each site has not freed.
using Holdings = std::map<SiteId, Holding>;
Holdings ReadHoldings(const Region& region);
// Returns a snapshot in which only what the sites have gained since `before` is live. Returns
// nothing if no site has gained.
std::optional<Snapshot> ReadGains(Ledger& ledger, Holdings before);

// These two read only some sites, so that they can be named while the program runs.
Snapshot ReadSites(const Region& region, const std::set<SiteId>& sites);
Snapshot ReadSitesOf(const Region& region, const Event& event, const Holders& holders = {});

}  // namespace cumemshim
