#include "reporter/findings/roles.h"

#include <algorithm>
#include <array>
#include <map>
#include <string_view>
#include <vector>

#include "absl/strings/match.h"
#include "reporter/findings/layers.h"

namespace cumemshim {
namespace {

// A frame matches if its file has `in_file` in its path and its function's name ends in `function`.
// Before Python 3.11 a method's name does not include its class.
struct PhaseRule {
  std::string_view in_file;
  std::string_view function;
  Phase phase;
};

// The innermost frame that matches any of these decides, except that an optimizer's helpers may
// have been called to make its state.
constexpr auto kPhaseRules = std::to_array<PhaseRule>({
    {"", "_init_group", Phase::kOptimizerState},
    {"/optim", "init_state", Phase::kOptimizerState},
    {"/torch/optim/", "load_state_dict", Phase::kOptimizerState},
    // Lightning and L-BFGS run the whole forward pass inside the optimizer's step.
    {"", "closure", Phase::kOther},
    {"/torch/optim/", "", Phase::kOptimizerStep},
    {"/torch/autograd/__init__.py", "", Phase::kBackward},
    {"/torch/autograd/graph.py", "_engine_run_backward", Phase::kBackward},
    {"/cache_utils.py", "", Phase::kKvCache},
    {"", "kv_cache", Phase::kKvCache},
    {"", "kv_cache_tensors", Phase::kKvCache},
    {"/torch/nn/modules/", "_apply", Phase::kLoading},
    {"/torch/nn/modules/", "__init__", Phase::kLoading},
    {"/torch/nn/modules/", "load_state_dict", Phase::kLoading},
    {"/torch/nn/parameter.py", "", Phase::kLoading},
    {"/transformers/", "from_pretrained", Phase::kLoading},
    {"/torch/nn/modules/", "_call_impl", Phase::kForward},
    {"/torch/nn/functional.py", "", Phase::kForward},
    {"/torchinductor_", "", Phase::kForward},
});

template <typename Visit>
bool AnyPythonFrame(const Snapshot& snapshot, const SiteSnapshot& site, const Visit& visit) {
  return std::any_of(site.stack.begin(), site.stack.end(), [&](Frame frame) {
    const auto text = frame.is_text() ? snapshot.texts.find(frame.text()) : snapshot.texts.end();
    return text != snapshot.texts.end() && visit(PythonFrame::Decode(text->second));
  });
}

struct Tensors {
  const SiteSnapshot* site = nullptr;
  Holding held;
};

Bytes SumOf(const std::vector<Tensors>& list) {
  Bytes sum = 0;
  for (const Tensors& tensors : list) sum += tensors.held.bytes;
  return sum;
}

// A backward pass makes gradients and scratch at the same kind of site, and only the gradients
// outlive it. Until one has ended, they are guessed to be at the sites that have freed nothing, in
// blocks that could match a parameter.
Bytes GradientsAmong(const std::vector<Tensors>& backward, Bytes parameters) {
  Bytes seen = 0;
  Bytes guessed = 0;
  for (const auto& [site, held] : backward) {
    if (site->kept_after_backward) {
      seen += std::min(held.bytes, *site->kept_after_backward);
    } else if ((site->created == site->highest_count || site->kind == Kind::kAsync) &&
               held.bytes / std::max<std::uint64_t>(held.count, 1) <= parameters / 2) {
      guessed += held.bytes;
    }
  }
  return seen + std::min(guessed, SaturatingSub(parameters, seen));
}

// An optimizer that has no function for making its state is taken to keep what it never replaced.
Bytes StateAmong(const std::vector<Tensors>& step) {
  Bytes state = 0;
  for (const auto& [site, held] : step)
    state += site->created == site->highest_count ? held.bytes : 0;
  return state;
}

// Gradients and an optimizer's state have the shapes of the trainable parameters. What is a little
// over a whole number of those is the allocator's padding.
Bytes WithoutPadding(Bytes bytes, Bytes trainable) {
  const Bytes over = trainable != 0 ? bytes % trainable : 0;
  return bytes >= trainable && over <= bytes / 16 ? bytes - over : bytes;
}

}  // namespace

Phase PhaseOf(const Snapshot& snapshot, const SiteSnapshot& site) {
  if (site.hint == TensorHint::kParameters) return Phase::kLoading;
  Phase phase = Phase::kOther;
  AnyPythonFrame(snapshot, site, [&](const PythonFrame& frame) {
    const auto* const rule =
        std::find_if(kPhaseRules.begin(), kPhaseRules.end(), [&](const PhaseRule& each) {
          return frame.function.ends_with(each.function) &&
                 frame.file.find(each.in_file) != std::string::npos;
        });
    if (rule == kPhaseRules.end()) return false;
    if (phase != Phase::kOptimizerStep || rule->phase == Phase::kOptimizerState)
      phase = rule->phase;
    return phase != Phase::kOptimizerStep;
  });
  return site.hint == TensorHint::kBackward ? Phase::kBackward : phase;
}

bool IsCheckpointed(const Snapshot& snapshot, const SiteSnapshot& site) {
  return AnyPythonFrame(snapshot, site, [](const PythonFrame& frame) {
    return frame.file.ends_with("/torch/utils/checkpoint.py");
  });
}

bool MakesPytorchTensors(const Snapshot& snapshot, const SiteSnapshot& site) {
  if (site.kind == Kind::kTensor) return site.framework == Framework::kPytorch;
  return site.kind == Kind::kAsync &&
         std::any_of(site.stack.begin(), site.stack.end(), [&](Frame frame) {
           return !frame.is_text() && Index(frame.module()) < snapshot.modules.size() &&
                  absl::StrContains(snapshot.modules[Index(frame.module())].path, "libc10_cuda.so");
         });
}

Roles SplitByRole(const SiteIndex& sites, int device, HeldAt held_at) {
  KnownPhases known;
  return SplitByRole(sites, device, held_at, known);
}

Roles SplitByRole(const SiteIndex& sites, int device, HeldAt held_at, KnownPhases& known) {
  const Snapshot& snapshot = sites.snapshot();
  std::map<Phase, std::vector<Tensors>> by_phase;
  Bytes total = 0;
  for (const SiteSnapshot& site : snapshot.sites) {
    const Holding held = site.device == device ? held_at(site) : Holding{};
    if (held.bytes == 0 || !MakesPytorchTensors(snapshot, site)) continue;
    total += held.bytes;
    // A workspace has no phase.
    const auto [entry, is_new] = known.try_emplace(site.id);
    std::optional<Phase>& phase = entry->second;
    if (is_new && sites.OriginOf(site).owner != "cuBLAS") phase = PhaseOf(snapshot, site);
    if (phase) by_phase[*phase].push_back({&site, held});
  }
  Roles roles{.parameters = SumOf(by_phase[Phase::kLoading]),
              .optimizer = SumOf(by_phase[Phase::kOptimizerState]),
              .kv_cache = SumOf(by_phase[Phase::kKvCache])};
  if (roles.optimizer == 0) roles.optimizer = StateAmong(by_phase[Phase::kOptimizerStep]);
  roles.gradients = GradientsAmong(by_phase[Phase::kBackward], roles.parameters);
  // The scratch of a backward pass is the activations' gradients, and scales with the batch too.
  roles.activations =
      SumOf(by_phase[Phase::kForward]) + SumOf(by_phase[Phase::kBackward]) - roles.gradients;
  roles.parameters = SaturatingSub(roles.parameters, ParameterPadding(snapshot, device, held_at));
  const Bytes trainable = TrainableBytes(snapshot, device, held_at);
  roles.gradients = WithoutPadding(roles.gradients, trainable);
  roles.optimizer = WithoutPadding(roles.optimizer, trainable);
  roles.other = total - roles.Known() + roles.kv_cache;
  return roles;
}

}  // namespace cumemshim
