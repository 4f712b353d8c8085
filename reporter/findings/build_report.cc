#include "reporter/findings/build_report.h"

#include "absl/strings/str_cat.h"
#include "reporter/findings/leaks.h"
#include "reporter/findings/site_index.h"
#include "reporter/findings/verdict.h"
#include "reporter/findings/words.h"

namespace cumemshim {
namespace {

constexpr std::size_t kMaxPeakHolders = 20;

double Seconds(std::uint64_t nanoseconds) {
  const std::uint64_t milliseconds = nanoseconds / 1'000'000;
  return static_cast<double>(milliseconds) / 1000;
}

DeviceReport DescribeDevice(int index, const DeviceSnapshot& device, bool at_exit) {
  const DeviceFigures& figures = device.figures;
  // After the teardown there is nothing left to show, and the leaks would not add up to it.
  const bool before_teardown = at_exit && figures.before_teardown;
  return {
      .index = index,
      .uuid = device.info.uuid,
      .name = device.info.name,
      .integrated = device.info.integrated,
      .total = device.info.total,
      .budget = device.info.budget == kUnlimited ? std::nullopt : std::optional(device.info.budget),
      .committed_source = WordFor(device.source),
      .before_teardown = before_teardown,
      .now = before_teardown ? *figures.before_teardown : figures.now,
      .at_peak = figures.at_peak,
      .peak = figures.peak};
}

std::string AllocatorName(const AllocatorSnapshot& allocator) {
  if (allocator.purpose == Purpose::kBlocks) return "driver blocks";
  if (allocator.pool.is_default) return "default pool";
  const bool destroyed = allocator.pool.handle == Handle{};
  return absl::StrCat(destroyed ? "destroyed pool " : "pool ", allocator.pool.number);
}

AllocatorReport DescribeAllocator(const AllocatorSnapshot& allocator, const SiteIndex& sites) {
  const auto origin = [&](SiteId site) {
    return site == SiteId::kUnknown ? std::nullopt : std::optional(sites.OriginOf(site));
  };
  return {.allocator = AllocatorName(allocator),
          .device = allocator.device,
          .reserved = allocator.reserved,
          .in_use = allocator.in_use,
          .releasable = allocator.releasable,
          .trapped = allocator.trapped,
          .largest_free = allocator.largest_free,
          .held_by = sites.Merge(allocator.held_by),
          .release_threshold = allocator.pool.release_threshold,
          .created_at = origin(allocator.pool.created_at),
          .threshold_set_at = origin(allocator.pool.threshold_set_at)};
}

std::vector<Finding> PeakHolders(const Snapshot& snapshot, const SiteIndex& sites) {
  std::vector<SiteHolding> holdings;
  holdings.reserve(snapshot.sites.size());
  for (const SiteSnapshot& site : snapshot.sites) holdings.push_back({site.id, site.at_peak});
  std::vector<Finding> holders = sites.Merge(holdings);
  holders.resize(std::min(holders.size(), kMaxPeakHolders));
  return holders;
}

}  // namespace

EventReport DescribeEvent(const Event& event, Origin origin) {
  return {.type = WordFor(event.type),
          .cause = WordFor(event.cause),
          .device = event.device,
          .requested = event.requested,
          .committed = event.committed,
          .limit = event.limit,
          .seconds = Seconds(event.nanoseconds),
          .count = event.count,
          .origin = std::move(origin)};
}

Report BuildReport(Report report, const Snapshot& snapshot, const Gates& gates,
                   const LineSource& line_source) {
  const SiteIndex sites(snapshot, line_source);
  report.seconds = Seconds(snapshot.nanoseconds);
  for (const DeviceSnapshot& device : snapshot.devices) {
    const int index = static_cast<int>(report.devices.size());
    report.devices.push_back(DescribeDevice(index, device, report.at_exit));
  }
  report.host = {snapshot.pinned, snapshot.managed};
  FindLeaks(snapshot, sites, report);
  report.peak_holders = PeakHolders(snapshot, sites);
  for (const AllocatorSnapshot& allocator : snapshot.allocators) {
    report.fragmentation.push_back(DescribeAllocator(allocator, sites));
  }
  for (const Event& event : snapshot.events.recent) {
    report.events.push_back(DescribeEvent(event, sites.OriginOf(event.site)));
  }
  const auto& occurrences = snapshot.events.occurrences;
  report.event_counts = {.warnings = occurrences[Index(EventType::kWarning)],
                         .ooms = occurrences[Index(EventType::kOom)],
                         .bad_frees = occurrences[Index(EventType::kBadFree)]};
  Judge(gates, report);
  return report;
}

}  // namespace cumemshim
