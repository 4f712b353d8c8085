// This file finds the sites that spend the most host time in allocation and free calls, and
// estimates how much of that time a slab cache would save.
#include <algorithm>

#include "reporter/findings/findings.h"
#include "reporter/findings/origin.h"
#include "reporter/settings/settings.h"

namespace cumemshim {
namespace {

constexpr std::size_t kMaxStalls = 20;
constexpr double kMinSeconds = 0.001;
// A site churns if its calls are many and take a noticeable share of the run, while it holds few of
// its blocks at any one time.
constexpr std::uint64_t kMinChurningCalls = 500;
constexpr double kMinChurnShare = 0.05;
// An allocation and its free take about this long when a slab cache serves them.
constexpr double kCachedPairSeconds = 1e-6;

double Fraction(std::uint64_t part, std::uint64_t whole) {
  return part >= whole ? 1 : static_cast<double>(part) / static_cast<double>(whole);
}

void AddTimes(const SiteSnapshot& site, StallFinding& stall) {
  stall.calls += site.times.calls;
  stall.count += site.highest_count;
  stall.seconds += Seconds(site.times.total);
  stall.slowest_seconds = std::max(stall.slowest_seconds, Seconds(site.times.slowest));
  stall.waiting_calls += site.times.waiting_calls;
  stall.waiting_seconds += Seconds(site.times.waiting);
}

void SortByTime(std::vector<StallFinding>& stalls, double StallFinding::*seconds) {
  std::stable_sort(stalls.begin(), stalls.end(), [&](const StallFinding& a, const StallFinding& b) {
    return a.*seconds > b.*seconds;
  });
  stalls.resize(std::min(stalls.size(), kMaxStalls));
}

// A deferred free does not wait. The program gains that time only if it has other work to do.
void AddDeferrable(const SiteIndex& sites, PoolReport& pool) {
  pool.deferrable = sites.Collect<StallFinding>(
      [](const SiteSnapshot& site) {
        return site.kind == Kind::kFree && Seconds(site.times.waiting) >= kMinSeconds &&
               (site.call == "cuMemFree_v2" || site.call == "cuMemFreeHost");
      },
      AddTimes);
  // A caching allocator frees only to give memory back, which a pool of ours would then keep.
  std::erase_if(pool.deferrable,
                [](const StallFinding& free) { return IsCachingAllocator(free.origin.owner); });
  for (const StallFinding& free : pool.deferrable) pool.deferring_seconds += free.waiting_seconds;
  SortByTime(pool.deferrable, &StallFinding::waiting_seconds);
}

}  // namespace

std::vector<StallFinding> FindStalls(const SiteIndex& sites, double run_seconds) {
  std::vector<StallFinding> stalls = sites.Collect<StallFinding>(
      [](const SiteSnapshot& site) { return Seconds(site.times.total) >= kMinSeconds; }, AddTimes);
  for (StallFinding& stall : stalls) {
    stall.churn = stall.kind != "free" && stall.calls >= kMinChurningCalls &&
                  stall.count <= stall.calls / 10 && stall.seconds >= kMinChurnShare * run_seconds;
  }
  SortByTime(stalls, &StallFinding::seconds);
  return stalls;
}

PoolReport EstimatePoolSaving(const SiteIndex& sites) {
  const Snapshot& snapshot = sites.snapshot();
  PoolReport pool{.mode = EnumName(PoolMode::kTrack)};
  for (const auto& [kind, free_call] :
       {std::pair(Kind::kDevice, "cuMemFree_v2"), {Kind::kPinned, "cuMemFreeHost"}}) {
    std::uint64_t reusable = 0;
    CallTimes frees;
    for (const SiteSnapshot& site : snapshot.sites) {
      if (site.kind == Kind::kFree && site.call == free_call) {
        // A free into a slab cache waits for the GPU too, so the calls that waited save nothing.
        frees.calls += site.times.calls - site.times.waiting_calls;
        frees.total += site.times.total - site.times.waiting;
      } else if (site.kind == kind && site.created > site.highest_count) {
        // Each of these allocations came after one of the site's own blocks had been freed.
        const std::uint64_t again = site.created - site.highest_count;
        reusable += again;
        // The slowest call is left out, since it may have waited for something else, such as the
        // loading of code.
        pool.saving_seconds +=
            Seconds(site.times.total - site.times.slowest) * Fraction(again, site.created - 1);
      }
    }
    pool.saving_seconds += Seconds(frees.total) * Fraction(reusable, frees.calls) -
                           static_cast<double>(reusable) * kCachedPairSeconds;
    pool.reusable_allocations += reusable;
  }
  pool.saving_seconds = std::max(pool.saving_seconds, 0.0);
  AddDeferrable(sites, pool);
  return pool;
}

}  // namespace cumemshim
