#include "reporter/findings/leaks.h"

#include <map>

#include "reporter/findings/origin.h"

namespace cumemshim {
namespace {

// A library that sets itself up once leaves a few blocks from a site; forgotten handles leave many.
constexpr std::uint64_t kFewestLibraryLeaks = 8;

// Empty for a leak.
const char* ReasonToRetain(const Finding& finding) {
  if (IsCachingAllocator(finding.origin.owner)) return "cache";
  if (IsNvidiaLibrary(finding.origin.owner) && finding.count < kFewestLibraryLeaks) {
    return "library_state";
  }
  return "";
}

}  // namespace

void FindLeaks(const Snapshot& snapshot, const SiteIndex& sites, Report& report) {
  std::vector<SiteHolding> holdings;
  std::map<std::string, std::uint64_t> abandoned;
  for (const SiteSnapshot& site : snapshot.sites) {
    holdings.push_back({site.id, site.live});
    // Destroying the context on the way out does not excuse a block that was never freed.
    if (report.at_exit) {
      holdings.push_back({site.id, site.abandoned});
      abandoned[sites.Described(site.id).id] += site.abandoned.count;
    }
  }
  for (Finding& finding : sites.Merge(holdings)) {
    finding.abandoned_count = abandoned[finding.id];
    finding.reason = ReasonToRetain(finding);
    (finding.reason.empty() ? report.leaks : report.retained).push_back(std::move(finding));
  }
}

}  // namespace cumemshim
