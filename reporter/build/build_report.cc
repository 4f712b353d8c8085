#include "reporter/build/build_report.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "reporter/findings/enum_names.h"
#include "reporter/findings/findings.h"
#include "reporter/findings/site_index.h"
#include "reporter/gates/verdict.h"

namespace cumemshim {
namespace {

DeviceReport DescribeDevice(int index, const DeviceSnapshot& device, bool at_exit) {
  const DeviceFigures& figures = device.figures;
  // A program that destroys its last context on the way out has nothing left to show at exit, and
  // its leaks would not add up to that. The report then shows the moment before.
  const bool before_teardown = at_exit && figures.before_teardown;
  return {
      .index = index,
      .uuid = device.info.uuid,
      .name = device.info.name,
      .integrated = device.info.integrated,
      .total = device.info.total,
      .budget = device.info.budget == kUnlimited ? std::nullopt : std::optional(device.info.budget),
      .committed_source = EnumName(device.source),
      .fallback_reason =
          device.source == CommittedSource::kKernel ? "" : EnumName(device.fallback_reason),
      .driver_stack = EnumName(device.stack),
      .before_teardown = before_teardown,
      .now = before_teardown ? *figures.before_teardown : figures.now,
      .at_peak = figures.at_peak,
      .peak = figures.peak,
      .timeline = device.timeline,
      .spill = device.spill,
      .needed = device.needed,
      .reclaimed = device.reclaimed};
}

std::string AllocatorName(const AllocatorSnapshot& allocator) {
  if (allocator.sub_allocator != nullptr) return std::string(allocator.sub_allocator->cache_name);
  if (allocator.mode != PoolMode::kTrack) {
    return absl::StrCat("cumemshim ", allocator.purpose == Purpose::kPinned ? "pinned " : "",
                        EnumName(allocator.mode));
  }
  if (allocator.purpose == Purpose::kBlocks) return "driver blocks";
  if (allocator.purpose == Purpose::kGraphs) return "graph pool";
  if (allocator.pool.is_default) return "default pool";
  const bool destroyed = allocator.pool.handle == Handle{};
  return absl::StrCat(destroyed ? "destroyed pool " : "pool ", allocator.pool.number);
}

std::vector<HolderFinding> DescribeHolders(const AllocatorSnapshot& allocator,
                                           const SiteIndex& sites) {
  std::map<SiteId, SiteHolding> held;
  for (const SiteHolding& holder : allocator.held_by) held[holder.site] = holder;
  std::vector<HolderFinding> holders =
      sites.Collect<HolderFinding>([&](const SiteSnapshot& site) { return held.contains(site.id); },
                                   [&](const SiteSnapshot& site, HolderFinding& holder) {
                                     AddHolding(held[site.id].held, holder);
                                     holder.traps += held[site.id].traps;
                                   });
  std::stable_sort(
      holders.begin(), holders.end(),
      [](const HolderFinding& a, const HolderFinding& b) { return a.traps > b.traps; });
  return holders;
}

std::vector<ChunkReport> DescribeMap(const AllocatorSnapshot& allocator, const SiteIndex& sites) {
  std::vector<ChunkReport> map;
  for (const Chunk& chunk : allocator.map) {
    map.push_back({chunk.size, chunk.free});
    for (const Occupant& occupant : chunk.occupants)
      map.back().blocks.push_back({occupant.offset, occupant.bytes, sites.IdOf(occupant.site)});
  }
  return map;
}

AllocatorReport DescribeAllocator(const AllocatorSnapshot& allocator, const SiteIndex& sites) {
  return {.allocator = AllocatorName(allocator),
          .device = allocator.device,
          .reserved = allocator.reserved,
          .in_use = allocator.in_use,
          .releasable = allocator.releasable,
          .trapped = allocator.trapped,
          .largest_free = allocator.largest_free,
          .rounding = allocator.rounding,
          .estimated = allocator.estimated,
          .held_by = DescribeHolders(allocator, sites),
          .map = DescribeMap(allocator, sites),
          .release_threshold = allocator.pool.release_threshold,
          .created_at = sites.OriginIfKnown(allocator.pool.created_at),
          .threshold_set_at = sites.OriginIfKnown(allocator.pool.threshold_set_at)};
}

}  // namespace

EventReport DescribeEvent(const Event& event) {
  return {.type = EnumName(event.type),
          .cause = EnumName(event.cause),
          .device = event.device,
          .requested = event.requested,
          .committed = event.usage.used,
          .limit = event.usage.limit == kUnlimited ? 0 : event.usage.limit,
          .seconds = Seconds(event.nanoseconds),
          .count = event.count,
          .trapped = event.trapped,
          .bad_free_reason = EnumName(event.bad_free_reason),
          .need = event.type == EventType::kBadFree ? "" : EnumName(event.need),
          .limited_by = EnumName(event.usage.limiter),
          .by_group = event.usage.by_group,
          .shortfall = event.shortfall,
          .floor = event.usage.floor,
          .recovered = event.recovered};
}

EventReport DescribeEvent(const Event& event, const Holders& holders, const SiteIndex& sites) {
  EventReport described = DescribeEvent(event);
  described.origin = sites.OriginOf(event.site);
  described.block = sites.OriginIfKnown(event.block_site);
  described.earlier_free = sites.OriginIfKnown(event.earlier_free);
  if (event.has_oom_context) described.oom_context = DescribeOomContext(event, holders, sites);
  return described;
}

Report BuildReport(Report report, const Snapshot& snapshot, const Criteria& criteria,
                   const LineSource& line_source) {
  const SiteIndex sites(snapshot, line_source);
  report.seconds = Seconds(snapshot.nanoseconds);
  for (const DeviceSnapshot& device : snapshot.devices) {
    const int index = static_cast<int>(report.devices.size());
    report.devices.push_back(DescribeDevice(index, device, report.at_exit));
  }
  report.host = {snapshot.sides[Index(Side::kPinned)], snapshot.sides[Index(Side::kManaged)]};
  if (snapshot.host_budget != kUnlimited) report.host.budget = snapshot.host_budget;
  report.system = DescribeSystem(snapshot.system);
  report.imported = snapshot.sides[Index(Side::kImported)];
  report.address_space = snapshot.sides[Index(Side::kAddressSpace)];
  if (snapshot.site_table_is_full) {
    report.blind_spots.emplace_back(
        "the table of call sites is full, so later ones have no Python frames or no stack; a lower "
        "CUMEMSHIM_STACKS makes fewer");
  }
  FindGrowth(snapshot, sites, report);
  FindLeaks(sites, report);
  FindPeakHolders(sites, report);
  FindFrameworks(sites, report);
  for (DeviceReport& device : report.devices)
    device.holders_over_time = FindHoldersOverTime(sites, device);
  report.scopes = snapshot.scopes;
  std::stable_sort(
      report.scopes.begin(), report.scopes.end(),
      [](const ScopeFigures& a, const ScopeFigures& b) { return a.peak_in_use > b.peak_in_use; });
  report.hidden = FindHidden(report.devices, sites);
  report.objects = FindObjects(sites);
  report.spills = FindSpills(sites);
  report.owners = TotalByOwner(report);
  report.stalls = FindStalls(sites, report.seconds);
  if (report.pool.mode == EnumName(PoolMode::kTrack)) report.pool = EstimatePoolSaving(sites);
  for (const AllocatorSnapshot& allocator : snapshot.allocators) {
    if (allocator.before_teardown && !report.at_exit) continue;
    report.fragmentation.push_back(DescribeAllocator(allocator, sites));
  }
  for (const AllocatorSnapshot& allocator : snapshot.allocators_at_oom)
    report.fragmentation_at_oom.push_back(DescribeAllocator(allocator, sites));
  for (std::size_t i = 0; i < snapshot.events.recent.size(); ++i) {
    const Event& event = snapshot.events.recent[i];
    report.events.push_back(DescribeEvent(event, snapshot.events.holders.at(i), sites));
    report.events.back().oom_context_logged = event.oom_context_logged;
  }
  const auto& occurrences = snapshot.events.occurrences;
  report.event_counts = {.warnings = occurrences[Index(EventType::kWarning)],
                         .ooms = occurrences[Index(EventType::kOom)],
                         .bad_frees = occurrences[Index(EventType::kBadFree)]};
  ApplyCriteria(criteria, report);
  return report;
}

}  // namespace cumemshim
