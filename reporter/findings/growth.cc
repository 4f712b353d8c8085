#include <cmath>

#include "reporter/findings/findings.h"
#include "reporter/findings/words.h"

namespace cumemshim {
namespace {

bool TakesGpuMemory(const Snapshot& snapshot, const Finding& finding) {
  const Kind kind = KindFor(finding.kind);
  return IsInUse(kind, snapshot.devices.at(finding.device).info.integrated) ||
         kind == Kind::kHidden;
}

void AddGrowth(const SiteSnapshot& site, GrowthFinding& finding) {
  // What was freed at the very end is shown as it stood before.
  Holding held = site.live;
  const bool counted = IsObject(site.kind);
  std::uint64_t& measured = counted ? held.count : held.bytes;
  if (measured < site.growth->level) {
    measured = site.growth->level;
    if (!counted) held.count = site.highest_count;
  }
  AddHolding(held, finding);
  finding.created += site.created;
  (counted ? finding.count_per_second : finding.bytes_per_second) += site.growth->per_second;
}

}  // namespace

std::vector<GrowthFinding> FindGrowth(const Snapshot& snapshot, const SiteIndex& sites) {
  std::vector<GrowthFinding> growth = sites.Collect<GrowthFinding>(
      [](const SiteSnapshot& site) { return site.growth.has_value(); }, AddGrowth);
  std::vector<double> rates(snapshot.devices.size());
  for (const GrowthFinding& site : growth) {
    if (TakesGpuMemory(snapshot, site)) rates.at(site.device) += site.bytes_per_second;
  }
  for (GrowthFinding& site : growth) {
    const DeviceSnapshot& device = snapshot.devices.at(site.device);
    if (!TakesGpuMemory(snapshot, site)) continue;
    const Bytes room = SaturatingSub(
        device.limit, device.figures.before_teardown.value_or(device.figures.now).Committed());
    site.seconds_left = std::round(static_cast<double>(room) / rates[site.device]);
  }
  return growth;
}

}  // namespace cumemshim
