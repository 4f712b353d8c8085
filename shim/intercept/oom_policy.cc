#include "shim/intercept/oom_policy.h"

namespace cumemshim {
namespace {

OomAction RetryIf(bool made_room) { return made_room ? OomAction::kRetry : OomAction::kGiveUp; }

}  // namespace

OomAction ApplyOomPolicies(std::span<const OomPolicy* const> policies,
                           const FailedRequest& request) {
  if (request.attempt >= kMaxOomRetries) return OomAction::kGiveUp;
  for (const OomPolicy* const policy : policies) {
    if (const OomAction action = policy->OnOutOfMemory(request); action != OomAction::kGiveUp)
      return action;
  }
  return OomAction::kGiveUp;
}

OomAction ReleaseSlabsPolicy::OnOutOfMemory(const FailedRequest& request) const {
  if (!request.MayFitAfterRelease()) return OomAction::kGiveUp;
  const bool released =
      release_(request.pins_on_host ? std::nullopt : std::optional(request.device));
  return RetryIf(released || request.asked_for_spare_room);
}

OomAction TrimPoolsPolicy::OnOutOfMemory(const FailedRequest& request) const {
  const bool driver_was_not_asked =
      request.denial && request.denial->before_driver && request.denial->IsOursOnGpu();
  return RetryIf(request.MayFitAfterRelease() && driver_was_not_asked && trim_(request.device));
}

OomAction PressureCallbackPolicy::OnOutOfMemory(const FailedRequest& request) const {
  return RetryIf(request.is_allocation && call_back_());
}

OomAction ReclaimPolicy::OnOutOfMemory(const FailedRequest& request) const {
  // Other threads may take what comes back, again and again, and a later policy must get its turn.
  constexpr int kMaxAttempts = 16;
  return RetryIf(request.MayFitAfterRelease() && !request.pins_on_host &&
                 request.attempt < kMaxAttempts && reclaim_(request.device));
}

OomAction SpillPolicy::OnOutOfMemory(const FailedRequest& request) const {
  if (!request.can_spill || !request.MayFitAfterRelease()) return OomAction::kGiveUp;
  const bool is_probing = !request.is_for_cache && request.site == memory_.probing_site &&
                          request.launches == memory_.probed_at && request.bytes < memory_.probed;
  if (is_probing) return OomAction::kGiveUp;
  if (!has_room_(request.bytes)) {
    memory_.probing_site = request.site;
    memory_.probed = request.bytes;
    memory_.probed_at = request.launches;
    return OomAction::kGiveUp;
  }
  // A cache that asks for less than before is still backing off, as XLA's does.
  const bool is_caches_retry = memory_.bounced != 0 && request.bytes >= memory_.bounced;
  if (!request.is_for_cache || is_caches_retry) return OomAction::kSubstitute;
  memory_.bounced = request.bytes;
  return OomAction::kBounce;
}

}  // namespace cumemshim
