// This file works out, from the roles and the modules at an OOM, what a whole step of PyTorch's
// would have needed and which changes to the program would make it fit.
#include <algorithm>

#include "reporter/findings/findings.h"
#include "reporter/findings/layers.h"
#include "reporter/findings/roles.h"

namespace cumemshim {
namespace {

// Adam and its kin keep two numbers for each parameter.
constexpr Bytes kAdamStates = 2;

}  // namespace

void AddTrainingAdvice(const Event& event, const Snapshot& snapshot, HeldAt held_at,
                       OomContextReport& oom) {
  const auto asking = std::find_if(snapshot.sites.begin(), snapshot.sites.end(),
                                   [&](const SiteSnapshot& site) { return site.id == event.site; });
  if (event.type != EventType::kOom || event.usage.limiter == Limiter::kUnknown || !oom.roles ||
      oom.roles->parameters == 0 || asking == snapshot.sites.end())
    return;
  const Roles& roles = *oom.roles;
  const Phase phase = PhaseOf(snapshot, *asking);
  if (phase == Phase::kLoading) return;

  const bool is_in_optimizer = phase == Phase::kOptimizerState || phase == Phase::kOptimizerStep;
  const bool is_in_forward = phase == Phase::kForward || phase == Phase::kKvCache;
  // A KV cache piles up layer by layer too, so it is no sign of training.
  const std::optional<Bytes> to_come =
      is_in_forward ? ActivationsToCome(snapshot, event.device, held_at) : std::nullopt;
  const bool is_training = is_in_optimizer || phase == Phase::kBackward ||
                           roles.gradients + roles.optimizer != 0 ||
                           (to_come && roles.activations > 2 * roles.kv_cache);
  const Bytes gradients =
      is_training ? std::max(roles.gradients, TrainableBytes(snapshot, event.device, held_at)) : 0;

  BatchReport batch{.room = roles.Known() - roles.kv_cache + roles.other + event.usage.Room()};
  batch.assumes_adam = is_training && (roles.optimizer == 0 || phase == Phase::kOptimizerState);
  const Bytes optimizer =
      std::max(roles.optimizer, batch.assumes_adam ? kAdamStates * gradients : 0);
  batch.fixed = roles.parameters + gradients + optimizer + roles.other - roles.kv_cache +
                (phase == Phase::kOptimizerStep ? event.requested : 0);
  const Bytes in_later_layers = to_come ? *to_come : 0;
  // The layers have all but run if they need no more than the request that failed.
  const std::optional<Bytes> after_layers =
      in_later_layers <= event.requested ? std::optional(event.requested) : std::nullopt;
  const Logits logits = is_training && !is_in_optimizer
                            ? EstimateLogits(snapshot, event.device, held_at, after_layers)
                            : Logits{};
  batch.logits = logits.needed;
  batch.scales = roles.activations + roles.kv_cache +
                 std::max(in_later_layers + logits.needed - logits.held,
                          is_in_optimizer ? 0 : event.requested);
  const Bytes excess = SaturatingSub(batch.fixed + batch.scales, batch.room);
  if (excess == 0) return;
  oom.batch = batch;

  const bool is_checkpointed =
      std::any_of(snapshot.sites.begin(), snapshot.sites.end(), [&](const SiteSnapshot& site) {
        return held_at(site).count != 0 && IsCheckpointed(snapshot, site);
      });
  // Checkpointing keeps each layer's input, and all that the loss needs.
  const Bytes recomputable =
      is_training && !is_checkpointed ? SaturatingSub(batch.scales, batch.logits) / 2 : 0;
  // The holes between tensors are closed only if the segments are not expandable already.
  const Bytes holes = asking->is_segment && asking->kind == Kind::kDevice &&
                              asking->framework == Framework::kPytorch
                          ? oom.breakdown.framework_cache
                          : 0;
  for (const RemedyReport& remedy : {RemedyReport{"expandable_segments", holes},
                                     RemedyReport{"checkpoint_activations", recomputable},
                                     RemedyReport{"leaner_optimizer", optimizer}}) {
    if (remedy.bytes >= excess) oom.remedies.push_back(remedy);
  }
}

}  // namespace cumemshim
