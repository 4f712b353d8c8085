// This file describes the context of a warning or an out-of-memory error: who held the memory at
// that moment, and which remedies would free how much of it.
#include <algorithm>
#include <array>
#include <map>
#include "reporter/findings/enum_names.h"
#include "reporter/findings/findings.h"
#include "reporter/findings/layers.h"

namespace cumemshim {
namespace {

// A report may have hundreds of events, so each keeps less detail than its other lists do.
constexpr std::size_t kMaxHolders = 32;
constexpr std::size_t kMaxHolderParts = 32;
// A remedy that frees less than this is suggested only if it would have covered the shortfall.
constexpr Bytes kNotableRemedy = 32 * kMiB;
// This is more local memory than the default stack size takes on any GPU.
constexpr Bytes kNotableLocalMemory = kGiB;
// Spilling is not suggested for a request of more than this many times the GPU's limit.
constexpr Bytes kMaxSpillableLimits = 2;

OtherProcesses DescribeOthers(const GpuProcesses& others) {
  OtherProcesses described{others.bytes, others.count, others.idle_bytes, others.idle_count};
  for (const GpuProcess& other : others.largest) {
    if (other.bytes != 0)
      described.largest.push_back({other.pid, other.name.data(), other.bytes, other.idle});
  }
  return described;
}

// Holds what each framework had taken from CUDA at the event, and what its tensors used of that.
struct FrameworkUse {
  Bytes segments = 0;
  Bytes tensors = 0;
  bool is_asking = false;  // The request was its own.

  // A framework that is refused empties its cache by itself.
  Bytes Releasable() const { return is_asking ? 0 : SaturatingSub(segments, tensors); }
};
using FrameworkUses = std::array<FrameworkUse, kFrameworkCount>;

FrameworkUses SumByFramework(const Event& event, const Snapshot& snapshot, HeldAt held_at) {
  FrameworkUses uses;
  for (const SiteSnapshot& site : snapshot.sites) {
    FrameworkUse& use = uses[Index(site.framework)];
    if (site.is_segment) use.segments += held_at(site).bytes;
    if (IsInSegment(site.kind)) use.tensors += held_at(site).bytes;
    use.is_asking |= site.id == event.site && (site.is_segment || IsInSegment(site.kind));
  }
  return uses;
}

// State files of earlier versions list no segments, and had only PyTorch's.
std::string CacheOwner(const FrameworkUses& uses) {
  std::vector<std::string> owners;
  for (const SubAllocatorInfo& info : kSubAllocators) {
    if (uses[Index(info.framework)].segments != 0) owners.emplace_back(info.name);
  }
  return owners.empty() ? OomContextReport().cache_owner : owners.size() == 1 ? owners[0] : "";
}

std::vector<RemedyReport> FindRemedies(const Event& event, const FrameworkUses& uses,
                                       const OomContextReport& oom_context) {
  const auto of = [](Framework framework, Bytes bytes) {
    return RemedyReport{std::string(InfoOf(framework).remedy_id), bytes};
  };
  const FrameworkUse& xla_pool = uses[Index(Framework::kXla)];
  Bytes xla = xla_pool.is_asking ? 0 : xla_pool.segments;
  for (const Finding& holder : oom_context.holders) {
    if (holder.origin.owner == "XLA" && IsOnGpu(KindFromName(holder.kind))) xla += holder.bytes;
  }
  // Other processes' memory matters only if the device itself was full, or if they share this
  // process's budget as a group.
  const bool others_matter = event.usage.limiter == Limiter::kDevice || event.usage.by_group != 0;

  std::vector<RemedyReport> remedies = {
      of(Framework::kPytorch, event.oom_context.sub_allocator_idle),
      of(Framework::kCupy, uses[Index(Framework::kCupy)].Releasable()),
      of(Framework::kOwnPool, uses[Index(Framework::kOwnPool)].Releasable()),
      of(Framework::kXla, xla > event.usage.limit / 2 ? xla : 0),
      {"trim_pools", event.oom_context.releasable},
      {"reset_stack_limit", oom_context.breakdown.local_memory >= kNotableLocalMemory
                                ? oom_context.breakdown.local_memory
                                : 0},
      {"close_idle_contexts", others_matter ? oom_context.others.idle_bytes : 0}};
  const Bytes min_bytes =
      event.shortfall != 0 ? std::min(event.shortfall, kNotableRemedy) : kNotableRemedy;
  std::erase_if(remedies, [&](const RemedyReport& remedy) { return remedy.bytes < min_bytes; });
  std::stable_sort(remedies.begin(), remedies.end(),
                   [](const RemedyReport& a, const RemedyReport& b) { return a.bytes > b.bytes; });
  return remedies;
}

// Says which of CUMEMSHIM_ON_OOM's ways would have saved the request, or why reclaiming did not.
void AddWayToSurvive(const Event& event, const Snapshot& snapshot, const FrameworkUses& uses,
                     OomContextReport& oom_context) {
  if (event.type != EventType::kOom || event.on_host || event.shortfall == 0 ||
      event.cause == Cause::kFrameworkPool)
    return;
  const Bytes reclaimable =
      event.oom_context.sub_allocator_idle + uses[Index(Framework::kCupy)].Releasable();
  const bool could_spill =
      event.need == Need::kAllocation && event.cause != Cause::kSystemRam &&
      event.requested <= SaturatingMul(event.usage.limit, kMaxSpillableLimits) &&
      std::any_of(snapshot.sites.begin(), snapshot.sites.end(), [&](const SiteSnapshot& site) {
        return site.id == event.site && CanSpill(site.kind);
      });
  if (!snapshot.on_oom.reclaim && reclaimable >= event.shortfall) {
    oom_context.would_survive_with = "reclaim";
  } else if (!snapshot.on_oom.spill && could_spill) {
    oom_context.would_survive_with = "spill";
  }
  for (const SubAllocatorInfo& info : kSubAllocators) {
    if (snapshot.on_oom.reclaim && !info.can_be_emptied &&
        uses[Index(info.framework)].Releasable() >= event.shortfall)
      oom_context.cannot_reclaim_from = info.name;
  }
}

}  // namespace

OomContextReport DescribeOomContext(const Event& event, const Holders& holders,
                                    const SiteIndex& sites) {
  const Snapshot& snapshot = sites.snapshot();
  absl::flat_hash_map<SiteId, Holding> held;
  for (const Holder& holder : holders) held[holder.site] = {holder.bytes, holder.count};
  const auto held_at = [&](const SiteSnapshot& site) {
    return held.contains(site.id) ? held.at(site.id) : Holding{};
  };
  // A segment holds memory itself until the first tensor is seen, which may be after this event.
  const bool counts_tensors = std::any_of(snapshot.sites.begin(), snapshot.sites.end(),
                                          [&](const SiteSnapshot& site) {
                                            return IsInSegment(site.kind) && held.contains(site.id);
                                          }) ||
                              event.oom_context.figures.framework_cache != 0;
  const auto is_holder = [&](const SiteSnapshot& site) {
    return held.contains(site.id) && !(site.is_segment && counts_tensors);
  };
  Bytes total = 0;
  for (const SiteSnapshot& site : snapshot.sites)
    total += is_holder(site) ? held_at(site).bytes : 0;
  OomContextReport oom_context{
      .breakdown = event.oom_context.figures,
      .managed = event.oom_context.managed,
      .sufficient_budget = event.oom_context.sufficient_budget,
      .holders = sites.Collect(
          is_holder,
          [&](const SiteSnapshot& site, Finding& holder) { AddHolding(held[site.id], holder); },
          kMaxHolders, kMaxHolderParts),
      .others = DescribeOthers(event.oom_context.others),
      .system = DescribeSystem(event.oom_context.system)};
  // Some of the driver's own memory has no call site.
  const Breakdown& rows = oom_context.breakdown;
  total = std::max(total, rows.in_use + rows.Committed() - rows.Reserved() + oom_context.managed);
  oom_context.other_holders = SaturatingSub(total, TotalBytes(oom_context.holders));
  const FrameworkUses uses =
      counts_tensors ? SumByFramework(event, snapshot, held_at) : FrameworkUses{};
  oom_context.cache_owner = CacheOwner(uses);
  oom_context.remedies = FindRemedies(event, uses, oom_context);
  AddWayToSurvive(event, snapshot, uses, oom_context);
  if (const Roles roles = SplitByRole(sites, event.device, held_at);
      roles.Known() + roles.other != 0) {
    oom_context.roles = roles;
    oom_context.modules = SplitByModule(snapshot, event.device, held_at, kMaxHolders);
    AddTrainingAdvice(event, snapshot, held_at, oom_context);
  }
  if (const GgmlBuffers ggml = SumGgmlBuffers(snapshot, event.device, held_at); ggml.Total() != 0)
    oom_context.ggml = ggml;
  return oom_context;
}

}  // namespace cumemshim
