#include "pool/analysis/read_snapshot.h"

#include <algorithm>
#include <cstddef>
#include <iterator>
#include <set>
#include <string>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "absl/functional/function_ref.h"
#include "pool/analysis/trend.h"
#include "pool/model/figures.h"
#include "pool/model/frame.h"
#include "pool/model/kinds.h"
#include "pool/region/site_table.h"

namespace cumemshim {
namespace {

// A site that has spent less time than this in the driver has not stalled the program.
constexpr std::uint64_t kNotableNanoseconds = 1'000'000;

Holding HeldAtPeak(const Region& region, const SiteRecord& site) {
  const bool has_peak =
      IsInUse(site.kind, /*integrated=*/true) || IsPinned(site.kind) || site.kind == Kind::kLayer;
  if (!has_peak) return {};
  const bool changed_since_peak = site.epoch == PeakEpochOf(region, site);
  if (changed_since_peak) return {site.bytes_at_peak, site.count_at_peak};
  return {site.bytes, site.count};
}

bool IsNotable(const Region& region, const SiteRecord& site) {
  // A site's id in a report depends on the other sites in its function, so timing must not decide
  // which of them are included. Every site that made something is, except those of tensors, which
  // are too many.
  const bool is_numbered = site.created != 0 && !IsInSegment(site.kind);
  return is_numbered || site.count != 0 || site.abandoned_count != 0 || site.idle_contexts != 0 ||
         HeldAtPeak(region, site).count != 0 || site.nanoseconds >= kNotableNanoseconds;
}

SiteSnapshot CopySite(const Region& region, SiteId id) {
  const SiteRecord& record = region.sites[Index(id)];
  const EvidenceRecord& evidence = region.evidence[Index(id)];
  SiteSnapshot site{.id = id,
                    .kind = record.kind,
                    .device = record.device,
                    .call = std::string(TextOf(region, record.call)),
                    .live = {record.bytes, record.count},
                    .abandoned = {record.abandoned_bytes, record.abandoned_count},
                    .at_peak = HeldAtPeak(region, record),
                    .created = record.created,
                    .highest_count = record.highest_count,
                    .times = {record.calls, record.nanoseconds, record.slowest,
                              record.waiting_calls, record.waiting_nanoseconds},
                    .references = evidence.references,
                    .framework = record.framework,
                    .is_segment = IsCountedByTensors(region, record),
                    .hint = record.hint,
                    .kept_after_backward = evidence.has_seen_backward_end
                                               ? std::optional(evidence.kept_after_backward.load())
                                               : std::nullopt,
                    .padding = evidence.padding,
                    .keeper = std::string(TextOf(region, evidence.keeper)),
                    .purpose = record.purpose,
                    .kernel = std::string(TextOf(region, record.kernel)),
                    .bytes_per_thread = record.bytes_per_thread,
                    .idle_contexts = record.idle_contexts};
  if (site.is_segment) site.live = site.abandoned = site.at_peak = {};
  const std::span<const Frame> stack = StackOf(region, record);
  site.stack.assign(stack.begin(), stack.end());
  return site;
}

// Copies what the frames refer to. This must be called after the sites are copied.
void CopyModulesAndTexts(const Region& region, Snapshot& snapshot) {
  snapshot.pid = region.process.pid;
  snapshot.on_oom = region.on_oom;
  for (std::uint32_t i = 0, count = region.module_count; i < count; ++i) {
    snapshot.modules.push_back({std::string(TextOf(region, region.modules[i].path)),
                                std::string(TextOf(region, region.modules[i].build_id))});
  }
  for (const SiteSnapshot& site : snapshot.sites) {
    for (const Frame frame : site.stack) {
      if (frame.is_text()) snapshot.texts.try_emplace(frame.text(), TextOf(region, frame.text()));
    }
  }
}

// All are copied, since a module that holds nothing itself still has its children's memory.
void CopyLayers(const Region& region, Snapshot& snapshot) {
  for (std::uint32_t i = 0, count = region.site_count; i < count; ++i) {
    if (region.sites[i].kind == Kind::kLayer)
      snapshot.layers.push_back(CopySite(region, static_cast<SiteId>(i)));
  }
}

DeviceSnapshot CopyDevice(const Ledger& ledger, int device, std::uint64_t now) {
  const Region& region = ledger.region();
  const DeviceRecord& record = region.devices[device];
  const OomRecord& oom = region.ooms[device];
  const DeviceFigures figures = ledger.account(device).Read();
  return {.info = {.uuid = std::string(TextOf(region, record.uuid)),
                   .name = std::string(TextOf(region, record.name)),
                   .integrated = record.integrated,
                   .total = record.total,
                   .budget = record.budget},
          .source = record.source,
          .fallback_reason = record.fallback_reason,
          .stack = record.stack,
          .figures = figures,
          .limit = ledger.account(device).ReadLimit().limit,
          .spill = oom.spill.Read(now),
          .needed = std::max(SaturatingAdd(oom.highest_sum, oom.margin), figures.peak.committed),
          .reclaimed = {oom.reclaims, oom.reclaimed}};
}

std::vector<DeviceSnapshot> CopyDevices(const Ledger& ledger, std::uint64_t now) {
  std::vector<DeviceSnapshot> devices(ledger.device_count());
  for (int device = 0; device < std::ssize(devices); ++device)
    devices[device] = CopyDevice(ledger, device, now);
  return devices;
}

std::set<SiteId> SitesOf(const Event& event, const Holders& holders) {
  std::set<SiteId> sites = {event.site, event.block_site, event.earlier_free};
  for (const Holder& holder : holders) sites.insert(holder.site);
  return sites;
}

// Adds the sites that grow or that `wanted` accepts.
void CopySites(const Ledger& ledger, absl::FunctionRef<bool(SiteId)> wanted, Snapshot& snapshot) {
  const Region& region = ledger.region();
  snapshot.warm_up = region.warm_up;
  snapshot.progress = region.progress.Read();
  for (std::uint32_t i = 0, count = region.site_count; i < count; ++i) {
    const SiteRecord& record = region.sites[i];
    if (record.kind == Kind::kLayer) continue;
    const auto id = static_cast<SiteId>(i);
    SiteSnapshot site{.kind = record.kind, .created = record.created};
    // A cache that fills is not growth, and tensors that grow have sites of their own.
    if (record.highest_count != 0 && !IsCountedByTensors(region, record))
      site.survival = ledger.ReadSurvival(id, snapshot.progress.Work());
    if (!wanted(id) && !(site.survival && FindTrend(site, snapshot.progress, snapshot.warm_up)))
      continue;
    snapshot.sites.push_back(CopySite(region, id));
    snapshot.sites.back().survival = std::move(site.survival);
    snapshot.sites.back().spill = region.evidence[i].spill.Read(snapshot.nanoseconds);
  }
  CopyModulesAndTexts(region, snapshot);
}

absl::flat_hash_set<SiteId> SitesReferredTo(const Snapshot& snapshot) {
  absl::flat_hash_set<SiteId> sites;
  for (std::size_t i = 0; i < snapshot.events.recent.size(); ++i) {
    for (const SiteId site : SitesOf(snapshot.events.recent[i], snapshot.events.holders[i]))
      sites.insert(site);
  }
  for (const DeviceSnapshot& device : snapshot.devices) {
    for (const auto& moment : device.moments.steps) {
      for (const FullestMoment::Share share : moment->largest)
        sites.insert(static_cast<SiteId>(share.site));
    }
  }
  const auto add = [&](const AllocatorSnapshot& allocator) {
    sites.insert({allocator.pool.created_at, allocator.pool.threshold_set_at});
    for (const SiteHolding& holder : allocator.held_by) sites.insert(holder.site);
    for (const Chunk& chunk : allocator.map) {
      for (const Occupant& occupant : chunk.occupants) sites.insert(occupant.site);
    }
  };
  for (const AllocatorSnapshot& allocator : snapshot.allocators) add(allocator);
  for (const AllocatorSnapshot& allocator : snapshot.allocators_at_oom) add(allocator);
  return sites;
}

}  // namespace

Snapshot ReadSnapshot(Ledger& ledger, std::uint64_t now, LiveRecords live) {
  const Region& region = ledger.region();
  Snapshot snapshot = ReadTotals(ledger, now);
  snapshot.allocators = std::move(live.allocators);
  snapshot.allocators_at_oom = std::move(live.allocators_at_oom);
  for (std::size_t i = 0; i < live.moments.size(); ++i)
    snapshot.devices[i].moments = std::move(live.moments[i]);
  snapshot.sites.reserve(region.site_count);
  const absl::flat_hash_set<SiteId> referred_to = SitesReferredTo(snapshot);
  const auto wanted = [&](SiteId id) {
    return IsNotable(region, region.sites[Index(id)]) || referred_to.contains(id);
  };
  CopySites(ledger, wanted, snapshot);
  CopyLayers(region, snapshot);
  for (int device = 0; device < std::ssize(snapshot.devices); ++device)
    snapshot.devices[device].timeline = ledger.ReadTimeline(device, now);
  return snapshot;
}

Snapshot ReadTotals(Ledger& ledger, std::uint64_t now) {
  const Region& region = ledger.region();
  Snapshot snapshot{.nanoseconds = now,
                    .host_budget = region.host_budget,
                    .system = ledger.ram() != nullptr ? ledger.ram()->Figures() : region.system,
                    .site_table_is_full = region.site_table_is_full,
                    .events = ledger.events().Read()};
  for (std::size_t side = 0; side < kSideCount; ++side) {
    snapshot.sides[side] = {region.sides[side].now, region.sides[side].peak};
  }
  snapshot.devices = CopyDevices(ledger, now);
  return snapshot;
}

Snapshot ReadGrowingSites(Ledger& ledger) {
  Snapshot snapshot{.nanoseconds = ledger.Now(), .devices = CopyDevices(ledger, ledger.Now())};
  CopySites(
      ledger, [](SiteId /*id*/) { return false; }, snapshot);
  CopyLayers(ledger.region(), snapshot);
  return snapshot;
}

Holdings ReadHoldings(const Region& region) {
  Holdings holdings;
  for (std::uint32_t i = 0, count = region.site_count; i < count; ++i) {
    const SiteRecord& site = region.sites[i];
    const Holding held{site.bytes + site.abandoned_bytes, site.count + site.abandoned_count};
    if (held.count != 0 && site.kind != Kind::kHidden && site.kind != Kind::kLayer)
      holdings.emplace(static_cast<SiteId>(i), held);
  }
  return holdings;
}

std::optional<Snapshot> ReadGains(Ledger& ledger, Holdings before) {
  Holdings gains;
  for (const auto& [site, held] : ReadHoldings(ledger.region())) {
    const Holding gain{SaturatingSub(held.bytes, before[site].bytes),
                       SaturatingSub(held.count, before[site].count)};
    if (gain.count != 0 && !IsCountedByTensors(ledger.region(), ledger.region().sites[Index(site)]))
      gains.emplace(site, gain);
  }
  if (gains.empty()) return std::nullopt;
  Snapshot snapshot = ReadSnapshot(ledger, ledger.Now(), {});
  for (SiteSnapshot& site : snapshot.sites) {
    site.live = gains[site.id];
    site.abandoned = {};
    site.survival.reset();
  }
  return snapshot;
}

Snapshot ReadSites(const Region& region, const std::set<SiteId>& sites) {
  Snapshot snapshot;
  for (const SiteId site : sites) {
    if (region.sites[Index(site)].kind != Kind::kLayer)
      snapshot.sites.push_back(CopySite(region, site));
  }
  CopyModulesAndTexts(region, snapshot);
  return snapshot;
}

Snapshot ReadSitesOf(const Region& region, const Event& event, const Holders& holders) {
  Snapshot snapshot = ReadSites(region, SitesOf(event, holders));
  if (!holders.empty()) CopyLayers(region, snapshot);
  return snapshot;
}

}  // namespace cumemshim
