#include "pool/region/repair.h"

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>

#include "pool/base/units.h"
#include "pool/model/event.h"
#include "pool/model/figures.h"
#include "pool/model/frame.h"
#include "pool/model/kinds.h"
#include "pool/region/time_series.h"

namespace cumemshim {
namespace {

class Repairer {
 public:
  explicit Repairer(Region& region) : region_(region) {}

  bool Run() {
    RepairCounts();
    ProcessRecord& process = region_.process;
    process.command.back() = process.group.back() = region_.text.back() = '\0';
    RepairFlag(process.is_cut_short);
    region_.job.hostname.back() = '\0';
    RepairFlag(region_.job.has_rank);
    for (TimelineRecord& timeline : First(region_.timelines, region_.device_count)) {
      for (Series* series : {&timeline.in_use, &timeline.reserved, &timeline.committed}) {
        if (!Check(series->IsValid())) *series = {};
      }
    }
    for (Series& series : First(region_.spill_timelines, region_.device_count)) {
      if (!Check(series.IsValid())) series = {};
    }
    RepairFlag(region_.on_oom.reclaim);
    RepairFlag(region_.on_oom.spill);
    RepairSystem(region_.system);
    for (DeviceRecord& device : First(region_.devices, region_.device_count)) RepairDevice(device);
    for (ModuleRecord& module : First(region_.modules, region_.module_count)) {
      RepairText(module.path);
      RepairText(module.build_id);
    }
    for (Frame& frame : First(region_.frames, region_.frame_count)) RepairFrame(frame);
    for (SiteRecord& site : First(region_.sites, region_.site_count)) RepairSite(site);
    for (EvidenceRecord& evidence : First(region_.evidence, region_.site_count))
      RepairEvidence(evidence);
    RepairFlag(region_.site_table_is_full);
    RepairFlag(region_.had_internal_failure);
    if (!Check(region_.ending <= Ending::kKilled)) region_.ending = Ending::kUnseen;
    for (Holder& holder :
         First(region_.holders, std::min<std::size_t>(region_.holder_count, kHolderRingSize))) {
      // A site may be newer than the count, which was read first.
      if (Index(holder.site) >= region_.site_count) holder.site = SiteId::kUnknown;
    }
    for (Event& event : region_.events) RepairEvent(event);
    return was_valid_;
  }

 private:
  template <typename Table>
  static std::span<typename Table::value_type> First(Table& table, std::size_t count) {
    return {table.data(), count};
  }

  // Returns `holds`, and remembers if it was false.
  bool Check(bool holds) {
    was_valid_ &= holds;
    return holds;
  }

  // The number is reset to zero, which is in range for everything.
  template <typename Number>
  void ResetUnlessBelow(Number& number, std::size_t end) {
    if (!Check(static_cast<std::size_t>(number) < end)) number = Number{};
  }

  template <typename Enum>
  void ResetIfAbove(Enum& value, Enum last) {
    ResetUnlessBelow(value, Index(last) + 1);
  }

  // Even reading a bool that is neither 0 nor 1 is undefined.
  template <typename Bool>
  void RepairFlag(Bool& flag) {
    static_assert(sizeof(flag) == 1);
    ResetUnlessBelow(*reinterpret_cast<unsigned char*>(&flag), 2);
  }

  void RepairText(TextId& text) { ResetUnlessBelow(text, kMaxText); }

  void RepairCount(std::atomic<std::uint32_t>& count, std::size_t max_count) {
    if (!Check(count >= 1 && count <= max_count)) count = 1;
  }

  void RepairCounts() {
    // A process can be killed before it has added its first GPU.
    if (region_.device_count == 0) region_.device_count = 1;
    RepairCount(region_.device_count, kMaxDevices);
    RepairCount(region_.module_count, kMaxModules);
    RepairCount(region_.site_count, kMaxSites);
    ResetUnlessBelow(region_.frame_count, kMaxFrames + 1);
  }

  void RepairDevice(DeviceRecord& device) {
    RepairText(device.uuid);
    RepairText(device.name);
    RepairFlag(device.integrated);
    RepairFlag(device.torn_down);
    RepairFlag(device.sees_tensors);
    if (!Check(device.fallback_reason <= FallbackReason::kDebugfsDisagrees))
      device.fallback_reason = FallbackReason{};
    if (!Check(device.stack <= DriverStack::kNvmap)) device.stack = DriverStack::kUnknown;
    if (!Check(device.source <= CommittedSource::kEstimate))
      device.source = CommittedSource::kEstimate;
  }

  void RepairFrame(Frame& frame) {
    const bool known = frame.is_text() ? Index(frame.text()) < kMaxText
                                       : Index(frame.module()) < region_.module_count;
    if (!Check(known)) frame = Frame::Native(ModuleId::kUnknown, 0);
  }

  void RepairEvidence(EvidenceRecord& evidence) {
    if (!Check(evidence.history.IsValid())) evidence.history = {};
    RepairFrame(evidence.references.root);
    ResetIfAbove(evidence.references.root_kind, Reference::kStack);
    RepairFlag(evidence.references.any_unknown);
    RepairFlag(evidence.references.survived_reset);
    RepairFlag(evidence.has_seen_backward_end);
    if (!Check(Index(evidence.keeper.load()) < kMaxText)) evidence.keeper = TextId::kEmpty;
  }

  void RepairSite(SiteRecord& site) {
    if (!Check(site.first_frame + std::size_t{site.depth} <= region_.frame_count &&
               site.depth <= 2 * kMaxStackDepth))
      site.first_frame = site.depth = 0;
    ResetIfAbove(site.kind, kLastKind);
    RepairFlag(site.makes_segments);
    ResetUnlessBelow(site.framework, kFrameworkCount);
    if (!Check(site.hint <= TensorHint::kBackward)) site.hint = TensorHint::kNone;
    ResetUnlessBelow(site.device, region_.device_count);
    RepairText(site.call);
    RepairText(site.kernel);
    if (site.kind == Kind::kHidden &&
        !Check(!IsReserved(site.purpose) && site.purpose <= Purpose::kUnattributed))
      site.purpose = Purpose::kUnattributed;
  }

  void RepairSystem(SystemFigures& system) {
    for (bool* flag : {&system.measured, &system.pool_is_estimate, &system.ram.cgroup_unreadable,
                       &system.ram.cma_unknown})
      RepairFlag(*flag);
    ResetIfAbove(system.gpu_in_rss, Inclusion::kYes);
    ResetIfAbove(system.gpu_in_cgroup, Inclusion::kYes);
  }

  void RepairEvent(Event& event) {
    ResetIfAbove(event.type, EventType::kBadFree);
    ResetIfAbove(event.cause, Cause::kFrameworkPool);
    ResetIfAbove(event.need, Need::kExternal);
    ResetIfAbove(event.usage.limiter, Limiter::kSystemRam);
    ResetIfAbove(event.bad_free_reason, BadFreeReason::kNoContext);
    ResetUnlessBelow(event.device, region_.device_count);
    RepairSystem(event.oom_context.system);
    for (bool* flag :
         {&event.recovered, &event.has_oom_context, &event.on_host, &event.oom_context_logged})
      RepairFlag(*flag);
    for (SiteId* site : {&event.site, &event.block_site, &event.earlier_free})
      ResetUnlessBelow(*site, region_.site_count);
    for (Holder& holder : event.oom_context.holders)
      ResetUnlessBelow(holder.site, region_.site_count);
    for (GpuProcess& other : event.oom_context.others.largest) {
      RepairFlag(other.idle);
      other.name.back() = '\0';
    }
  }

  Region& region_;
  bool was_valid_ = true;
};

}  // namespace

bool Repair(Region& region) { return Repairer(region).Run(); }

}  // namespace cumemshim
