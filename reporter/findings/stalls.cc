#include <algorithm>

#include "reporter/findings/findings.h"

namespace cumemshim {
namespace {

constexpr std::size_t kMaxStalls = 20;
constexpr double kLeastSeconds = 0.001;
// Churn is many calls that together cost a noticeable part of the run, with nothing to show for it.
constexpr std::uint64_t kFewestChurningCalls = 500;
constexpr double kLeastChurnShare = 0.05;

void AddTimes(const SiteSnapshot& site, StallFinding& stall) {
  stall.calls += site.times.calls;
  stall.count += site.highest_count;
  stall.seconds += Seconds(site.times.total);
  stall.slowest_seconds = std::max(stall.slowest_seconds, Seconds(site.times.slowest));
  stall.waiting_calls += site.times.waiting_calls;
  stall.waiting_seconds += Seconds(site.times.waiting);
}

}  // namespace

std::vector<StallFinding> FindStalls(const SiteIndex& sites, double run_seconds) {
  std::vector<StallFinding> stalls = sites.Collect<StallFinding>(
      [](const SiteSnapshot& site) { return Seconds(site.times.total) >= kLeastSeconds; },
      AddTimes);
  for (StallFinding& stall : stalls) {
    stall.churn = stall.kind != "free" && stall.calls >= kFewestChurningCalls &&
                  stall.count <= stall.calls / 10 &&
                  stall.seconds >= kLeastChurnShare * run_seconds;
  }
  std::stable_sort(stalls.begin(), stalls.end(), [](const StallFinding& a, const StallFinding& b) {
    return a.seconds > b.seconds;
  });
  stalls.resize(std::min(stalls.size(), kMaxStalls));
  return stalls;
}

}  // namespace cumemshim
