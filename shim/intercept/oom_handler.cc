#include "shim/intercept/oom_handler.h"

#include <array>

#include "shim/intercept/pressure_callback.h"
#include "shim/intercept/reclaim.h"
#include "shim/intercept/slabs.h"
#include "shim/intercept/spill.h"
#include "shim/os/large_stack.h"
#include "shim/reporting/alerts.h"
#include "shim/reporting/retry_tracker.h"

namespace cumemshim {
namespace {

// Returns the limit that a request for GPU memory ran into, as it stands now.
Usage UsageOfLimit(const CommittedAccount& account, const Denial& denial) {
  if (denial.usage.limiter == Limiter::kBudget) return account.ReadBudget();
  if (denial.usage.limiter == Limiter::kSystemRam) return denial.usage;
  if (account.ram() == nullptr) return account.ReadDevice();
  // It was the kernel that refused, and not the floor.
  Usage usage = account.ram()->Read();
  usage.limit += std::exchange(usage.floor, 0);
  return usage;
}

// Works out which limit the call ran into, by how much, and why.
Event DescribeOom(HookedCall& hooked) {
  Shim& shim = hooked.shim();
  const CallIntent& intent = hooked.marker.intent;
  const std::optional<Denial>& seen = hooked.marker.outcome.denial;
  const int device = hooked.Device();
  const CommittedAccount& account = shim.ledger().account(device);
  if (seen && seen->usage.limiter == Limiter::kDevice && account.ram() == nullptr &&
      shim.driver.CurrentDevice() != device) {
    shim.capacity.UpdateByNvml(device);
  }

  const Cause known_cause = hooked.request.cause;
  const Bytes requested =
      intent.creates_context ? shim.context_costs[device].size() : hooked.request.bytes;
  const Denial denial =
      seen.value_or(Denial{.need = intent.creates_context ? Need::kContext : Need::kAllocation});
  Event event{.type = EventType::kOom,
              .cause = known_cause,
              .device = device,
              .site = hooked.Site(Kind::kOther, device),
              .need = denial.need,
              .requested = requested != 0 ? requested : denial.bytes,
              .usage = account.ReadDevice()};

  if (known_cause == Cause::kUnknown &&
      (intent.pins_on_host || denial.usage.limiter == Limiter::kHostBudget)) {
    event.on_host = true;
    event.cause =
        denial.usage.limiter == Limiter::kSystemRam ? Cause::kSystemRam : Cause::kPinnedHost;
    event.usage = denial.before_driver ? denial.usage : Usage{};
    event.shortfall = event.usage.Shortfall(requested);
    return event;
  }
  // The driver fails the largest requests without asking the kernel. If a request that fits has
  // failed in that way, no limit that we know is to blame.
  if (known_cause != Cause::kUnknown || (!seen && requested <= event.usage.Room())) {
    event.usage.limiter = Limiter::kUnknown;
    return event;
  }

  event.usage = UsageOfLimit(account, denial);
  // A pool asks for one chunk at a time, and keeps those that it got.
  const Bytes idle = hooked.request.kind == Kind::kAsync ? account.Read().now.pool_idle : 0;
  event.shortfall = event.usage.Shortfall(std::max(denial.bytes, SaturatingSub(requested, idle)));
  event.cause = denial.need == Need::kLocalMemory ? Cause::kLocalMemory
                                                  : CauseOf(account, event.usage, event.shortfall);
  if (hooked.request.kind == Kind::kVirtual && cache_request.size > requested) {
    // An expandable segment is mapped in small pieces, and it is the whole tensor that matters.
    event.requested = cache_request.size;
    event.shortfall = event.usage.Shortfall(
        std::max(requested, SaturatingSub(cache_request.size, cache_request.taken)));
  }
  if (denial.need == Need::kAllocation) shim.pool.diagnosis().ExplainOutOfMemory(event);
  return event;
}

FailedRequest DescribeFailure(const HookedCall& hooked) {
  const CallMarker& marker = hooked.marker;
  const Region& region = hooked.shim().region;
  const SiteId site = marker.intent.site.value_or(SiteId::kUnknown);
  const SiteRecord& record = region.sites[Index(site)];
  return {.attempt = hooked.attempt().number,
          .device = hooked.Device(),
          .is_allocation = hooked.request.is_allocation,
          .creates_context = marker.intent.creates_context,
          .pins_on_host = marker.intent.pins_on_host,
          .asked_for_spare_room = hooked.request.asks_for_spare_room,
          .cause = hooked.request.cause,
          .denial = marker.outcome.denial,
          .can_spill = hooked.request.can_spill,
          .bytes = hooked.request.bytes,
          .site = site,
          // PyTorch does not try again during a capture, and the program's own pool never need.
          .is_for_cache = record.makes_segments && record.framework != Framework::kOwnPool &&
                          open_captures == 0,
          .launches = region.progress.Read().launches};
}

// Runs `work` under a Guard. It is false if our own code fails there.
bool Guarded(absl::FunctionRef<bool()> work) {
  bool result = false;
  Guard([&] { result = work(); });
  return result;
}

}  // namespace

bool HandleShortage(HookedCall& hooked, Attempt& attempt) {
  const CallMarker& marker = hooked.marker;
  Shim& shim = hooked.shim();
  if (hooked.result() != CUDA_ERROR_OUT_OF_MEMORY) {
    if (hooked.request.is_allocation && marker.outcome.warning)
      CallPressureCallback(marker.outcome.warning->AsEvent());
    return false;
  }
  // The GPU has one more turn, in which no headroom is kept.
  if (attempt.spill == Attempt::Spill::kNow) {
    attempt.spill = Attempt::Spill::kFailed;
    return true;
  }

  // Describing a failure may walk every block, so it waits until making room has failed.
  std::optional<Event> event;
  const auto describe = [&] {
    if (!event) Guard([&] { event = DescribeOom(hooked); });
  };
  const auto release = [&](std::optional<int> device) {
    return Guarded([&] { return ReleaseIdleSlabs(hooked, device); });
  };
  const auto trim = [&](int device) {
    return Guarded([&] { return TrimCudaPools(shim, device) != 0; });
  };
  const auto reclaim = [&](int device) {
    return shim.settings().on_oom.reclaim && Guarded([&] { return Reclaim(hooked, device); });
  };
  const auto has_room = [&](Bytes bytes) {
    return Guarded([&] { return HasRoomToSpill(hooked, bytes); });
  };
  const auto call_back = [&] {
    describe();
    return event && CallPressureCallback(*event);
  };

  // The cheapest remedies, which the program cannot notice, come first.
  const ReleaseSlabsPolicy release_slabs(release);
  const TrimPoolsPolicy trim_pools(trim);
  const PressureCallbackPolicy pressure_callback(call_back);
  const ReclaimPolicy reclaim_idle(reclaim);
  const SpillPolicy spill(has_room, spill_memory);
  const std::array<const OomPolicy*, 5> policies = {&release_slabs, &trim_pools, &reclaim_idle,
                                                    &pressure_callback, &spill};

  const ErrnoKeeper keep_errno;
  const FailedRequest request = DescribeFailure(hooked);
  const OomAction action = ApplyOomPolicies(policies, request);
  if (action == OomAction::kSubstitute) attempt.spill = Attempt::Spill::kNow;
  if (action == OomAction::kSubstitute || action == OomAction::kRetry) return true;
  if (action == OomAction::kBounce) {
    // If the cache's retry fails too, it is then known to be the last.
    Guard([&] {
      retry_tracker.Failed({.type = EventType::kOom,
                            .device = request.device,
                            .site = request.site,
                            .requested = request.bytes},
                           hooked.request.kind, /*will_retry=*/true, shim.ledger());
    });
    cache_request.Failed();
    return false;
  }
  if (marker.intent.headroom != 0) {
    attempt.spill = Attempt::Spill::kFailed;
    return true;
  }
  describe();
  if (event) {
    const Event& oom = *event;
    Guard([&] {
      RunOnLargeStack([&] { AlertOutOfMemory(hooked.shim(), oom, hooked.request.kind); });
    });
  }
  cache_request.Failed();
  return false;
}

}  // namespace cumemshim
