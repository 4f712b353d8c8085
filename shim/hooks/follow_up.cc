// What had to wait until the driver call returned: repairs, stacks, symbols and messages.
#include <map>
#include "absl/cleanup/cleanup.h"
#include "pool/budget/cause.h"
#include "shim/hooks/intercept.h"
#include "shim/pressure/alerts.h"
#include "shim/process/guard.h"

namespace cumemshim {

void Interception::FollowUp() {
  const bool was_refused = marker.denial && marker.denial->IsOursOnGpu();
  if (was_refused && marker.lost_local_memory) RestoreLocalMemory();
  EndHolds();
  // The driver calls this one a lack of resources.
  if (was_refused && marker.denial->need == Need::kDeviceHeap && result_ != CUDA_SUCCESS)
    result_ = CUDA_ERROR_OUT_OF_MEMORY;

  if (marker.granted_heap)
    shim_.context_costs(marker.guarded_device)
        .SetPendingHeap(HandleOf(shim_.driver().CurrentContext()), 0);

  const int device = Device();
  AttributeHiddenMemory();
  if (RanShort() || shim_.CapacityIsStale(device)) shim_.UpdateCapacity(device);
  if (marker.warning)
    AlertWarning(shim_, *marker.warning, Site(Kind::kOther, device),
                 result_ == CUDA_ERROR_OUT_OF_MEMORY);
}

// Without its block, every launch fails and replaying a graph breaks the context.
void Interception::RestoreLocalMemory() {
  marker.restores_local_memory = true;
  const Bookkeeping paused(false);
  const absl::Cleanup unmark = [outer = std::exchange(current_call, &marker)] {
    current_call = outer;
  };
  shim_.driver().RestoreLocalMemory();
}

void Interception::EndHolds() {
  for (const Hold& hold : std::exchange(marker.holds, {})) {
    if (hold.bytes != 0) shim_.ledger().account(hold.device).EndHold(hold.bytes);
  }
}

void Interception::AttributeHiddenMemory() {
  std::map<std::pair<Purpose, int>, SiteId> sites;
  for (const HiddenObject& hidden : marker.hidden) {
    if (hidden.site != SiteId::kUnknown) {
      shim_.book().Attribute(hidden, hidden.site);
      continue;
    }
    const auto [entry, is_new] = sites.try_emplace({hidden.purpose, hidden.device});
    if (is_new) entry->second = HiddenSite(hidden.purpose, hidden.device);
    shim_.book().Attribute(hidden, entry->second);
  }
}

// The driver does this by itself when it is the kernel that says no.
bool Interception::TrimIdleMemory() {
  if (!marker.denial || !marker.denial->before_driver || !marker.denial->IsOursOnGpu())
    return false;
  const int device = Device();
  const DeviceAccount& account = shim_.ledger().account(device);
  const Bytes before = account.committed();
  if (account.Read().now.pool_idle == 0) return false;
  shim_.fallback().TrimPools(device);
  shim_.driver().TrimGraphs(device);
  return account.committed() < before;
}

Event Interception::OutOfMemory() {
  const int device = Device();
  const DeviceAccount& account = shim_.ledger().account(device);
  if (marker.denial && marker.denial->gauge.limiter == Limiter::kDevice &&
      account.ram() == nullptr && shim_.driver().CurrentDevice() != device) {
    shim_.UpdateCapacityByNvml(device);
  }
  if (marker.creates_context) requested = shim_.context_costs(device).size();
  const Denial denial = marker.denial.value_or(
      Denial{.need = marker.creates_context ? Need::kContext : Need::kAllocation});
  Event event{.type = EventType::kOom,
              .cause = cause,
              .device = device,
              .site = Site(Kind::kOther, device),
              .need = denial.need,
              .requested = requested != 0 ? requested : denial.bytes,
              .gauge = account.ReadDevice()};
  if (cause == Cause::kUnknown &&
      (marker.pins_beside || denial.gauge.limiter == Limiter::kHostBudget)) {
    event.on_host = true;
    event.cause =
        denial.gauge.limiter == Limiter::kSystemRam ? Cause::kSystemRam : Cause::kPinnedHost;
    event.gauge = denial.before_driver ? denial.gauge : Gauge{};
    event.shortfall = event.gauge.Shortfall(requested);
    return event;
  }
  // The driver fails the largest requests without asking the kernel.
  if (cause != Cause::kUnknown || (!marker.denial && requested <= event.gauge.Room())) {
    event.gauge.limiter = Limiter::kUnknown;
    return event;
  }

  if (denial.gauge.limiter == Limiter::kBudget) {
    event.gauge = account.ReadBudget();
  } else if (denial.gauge.limiter == Limiter::kSystemRam) {
    event.gauge = denial.gauge;
  } else if (account.ram() != nullptr) {
    event.gauge = account.ram()->Read();
    event.gauge.limit += std::exchange(event.gauge.floor, 0);  // The floor was not what refused it.
  }
  // A pool asks for one chunk at a time, and keeps those that it got.
  const Bytes idle = kind_ == Kind::kAsync ? account.Read().now.pool_idle : 0;
  event.shortfall = event.gauge.Shortfall(std::max(denial.bytes, SaturatingSub(requested, idle)));
  event.cause = denial.need == Need::kLocalMemory ? Cause::kLocalMemory
                                                  : CauseOf(account, event.gauge, event.shortfall);
  if (denial.need == Need::kAllocation) shim_.pool().ExplainOutOfMemory(event);
  return event;
}

}  // namespace cumemshim
