// What had to wait until the driver call returned: stacks, symbols and messages.
#include <map>

#include "reporter/formats/phrases.h"
#include "reporter/formats/text.h"
#include "shim/hooks/intercept.h"
#include "shim/process/log.h"
#include "shim/process/reports.h"
#include "shim/process/throttle.h"

namespace cumemshim {
namespace {

constinit std::array<Throttle, kEventTypeCount> throttles;

}  // namespace

void Interception::FollowUp() {
  const int device = Device();
  AttributeHiddenMemory();
  // Other processes change what the device can give. Next to a kernel request, asking is cheap.
  shim_.UpdateCapacity(device);
  if (marker.warning) {
    marker.warning->site = Site(Kind::kOther, device);
    shim_.pool().Record(*marker.warning);
    if (marker.warning_printed && Logs(LogLevel::kWarn)) {
      Lines lines = {kIndent + CallChain(DescribeNow(shim_, *marker.warning).origin)};
      // A process that is about to be killed will write no report, so this is said now.
      AddGrowth(GrowthNow(shim_), Detail::kBrief, lines);
      Log(LogLevel::kWarn, lines);
    }
  }
  if (result_ == CUDA_ERROR_OUT_OF_MEMORY) Alert(OutOfMemory(device));
}

void Interception::AttributeHiddenMemory() {
  std::map<std::pair<Purpose, int>, SiteId> sites;
  for (const HiddenObject& hidden : marker.hidden) {
    const auto [entry, is_new] = sites.try_emplace({hidden.purpose, hidden.device});
    if (is_new) entry->second = HiddenSite(hidden.purpose, hidden.device);
    shim_.kernel().Attribute(hidden, entry->second);
  }
}

void Interception::Alert(Event event) {
  event.site = Site(Kind::kOther, event.device);
  if (shim_.pool().Record(event) && throttles[Index(event.type)].Allows() &&
      Logs(LogLevel::kWarn)) {
    Lines lines;
    AddEvent(DescribeNow(shim_, event), Detail::kBrief, lines);
    Log(LogLevel::kWarn, lines);
  }
}

Event Interception::OutOfMemory(int device) const {
  const DeviceAccount& account = shim_.ledger().account(device);
  Cause cause = IsPinned(kind_) ? Cause::kPinnedHost : marker.denied;
  if (cause == Cause::kUnknown &&
      requested > SaturatingSub(account.capacity(), account.committed())) {
    cause = Cause::kDeviceFull;
  }
  const bool by_budget = cause == Cause::kBudget;
  Event event{.type = EventType::kOom,
              .cause = cause,
              .device = device,
              .requested = requested != 0 ? requested : marker.denied_bytes,
              .committed = by_budget ? account.charged() : account.committed(),
              .limit = by_budget ? account.budget() : account.capacity()};
  if (by_budget || cause == Cause::kDeviceFull) shim_.pool().ExplainOutOfMemory(event);
  return event;
}

}  // namespace cumemshim
