// This file turns the fullest moment of each step of the run into a series for each of the largest
// findings, and for each role of PyTorch's tensors.
#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "reporter/findings/findings.h"
#include "reporter/findings/roles.h"

namespace cumemshim {
namespace {

constexpr std::size_t kMaxHoldersOverTime = 24;

std::vector<HolderOverTime> SeriesOfLargest(const SiteIndex& sites, const Moments& moments) {
  absl::flat_hash_map<SiteId, std::vector<std::pair<std::size_t, Bytes>>> held_in_steps;
  for (std::size_t step = 0; step < moments.steps.size(); ++step) {
    for (const FullestMoment::Share share : moments.steps[step]->largest)
      held_in_steps[static_cast<SiteId>(share.site)].emplace_back(step, Bytes{share.bytes});
  }
  const auto add = [&](const SiteSnapshot& site, HolderOverTime& holder) {
    holder.series.resize(moments.steps.size());
    for (const auto& [step, bytes] : held_in_steps[site.id])
      holder.bytes = std::max(holder.bytes, holder.series[step] += bytes);
  };
  return sites.Collect<HolderOverTime>(
      [&](const SiteSnapshot& site) { return held_in_steps.contains(site.id); }, add,
      kMaxHoldersOverTime, /*parts_left=*/0);
}

std::vector<Roles> RolesOverTime(const SiteIndex& sites, int device, const Moments& moments) {
  std::vector<Roles> roles;
  KnownPhases known;
  for (const auto& moment : moments.steps) {
    absl::flat_hash_map<SiteId, Bytes> held;
    for (const FullestMoment::Share share : moment->largest)
      held[static_cast<SiteId>(share.site)] = share.bytes;
    const auto held_at = [&](const SiteSnapshot& site) {
      const auto found = held.find(site.id);
      return found != held.end() ? Holding{found->second, site.highest_count} : Holding{};
    };
    roles.push_back(SplitByRole(sites, device, held_at, known));
  }
  return roles;
}

}  // namespace

std::optional<HoldersOverTime> FindHoldersOverTime(const SiteIndex& sites,
                                                   const DeviceReport& device) {
  const Moments& moments = sites.snapshot().devices.at(device.index).moments;
  HoldersOverTime holders{moments.step_seconds, {}, SeriesOfLargest(sites, moments)};
  if (holders.sites.empty()) return std::nullopt;
  for (const auto& moment : moments.steps) holders.total.push_back(moment->total);
  if (device.frameworks[Framework::kPytorch])
    holders.roles = RolesOverTime(sites, device.index, moments);
  return holders;
}

}  // namespace cumemshim
