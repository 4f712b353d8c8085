#include "reporter/findings/layers.h"

#include <algorithm>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "pool/model/layer.h"

namespace cumemshim {
namespace {

using Path = std::vector<std::string>;
// The outermost module of each model has the empty path, so they are told apart by their classes.
using ModuleKey = std::pair<Path, std::string>;

bool IsNumber(const std::string& part) {
  std::uint32_t number = 0;
  return absl::SimpleAtoi(part, &number);
}

// Returns what each module holds itself, without those inside it.
std::map<ModuleKey, ModuleReport> OwnAmounts(const Snapshot& snapshot, int device, HeldAt held_at) {
  std::map<ModuleKey, ModuleReport> modules;
  for (const SiteSnapshot& layer : snapshot.layers) {
    if (layer.kernel.empty()) continue;
    const LayerLabel label = LayerLabel::Decode(layer.kernel);
    ModuleReport& module =
        modules[{absl::StrSplit(label.name, '.', absl::SkipEmpty()), label.type}];
    module.name = label.name.empty() ? label.type : label.name;
    module.type = label.type;
    const Bytes bytes = layer.device == device ? held_at(layer).bytes : 0;
    module.bytes += bytes;
    module.activations += layer.call == kActivationsUse ? bytes : 0;
  }
  return modules;
}

void AddAmounts(const ModuleReport& part, ModuleReport& whole) {
  whole.bytes += part.bytes;
  whole.activations += part.activations;
}

// Returns the module with the first `length` parts of the path, or else the end.
auto FindAncestor(std::map<ModuleKey, ModuleReport>& modules, const Path& path,
                  std::size_t length) {
  const Path prefix(path.begin(), path.begin() + static_cast<std::ptrdiff_t>(length));
  const auto found = modules.lower_bound({prefix, ""});
  return found != modules.end() && found->first.first == prefix ? found : modules.end();
}

std::vector<ModuleReport> LargestModules(const std::map<ModuleKey, ModuleReport>& modules,
                                         std::size_t max_count) {
  std::vector<ModuleReport> list;
  for (const auto& [key, module] : modules) {
    if (module.bytes != 0) list.push_back(module);
  }
  std::stable_sort(list.begin(), list.end(),
                   [](const ModuleReport& a, const ModuleReport& b) { return a.bytes > b.bytes; });
  list.resize(std::min(list.size(), max_count));
  return list;
}

// A group takes in all that lies more than one level below the first number in a name. That leaves
// such parts as "model.layers.*.mlp", which is what a reader thinks of as one piece of a model.
std::map<ModuleKey, ModuleReport> GroupSiblings(std::map<ModuleKey, ModuleReport> own) {
  std::map<ModuleKey, ModuleReport> groups;
  for (const auto& [key, module] : own) {
    const Path& path = key.first;
    const std::size_t length = std::min<std::size_t>(
        path.size(), std::find_if(path.begin(), path.end(), IsNumber) - path.begin() + 2);
    const auto head = length == path.size() ? own.find(key) : FindAncestor(own, path, length);
    if (head == own.end()) continue;
    Path pattern = head->first.first;
    std::replace_if(pattern.begin(), pattern.end(), IsNumber, "*");
    const std::string& type = head->second.type;
    const std::string name = pattern.empty() ? type : absl::StrJoin(pattern, ".");
    ModuleReport& group =
        groups.try_emplace({pattern, type}, ModuleReport{name, type, 0}).first->second;
    group.count += length == path.size() ? 1 : 0;
    AddAmounts(module, group);
  }
  return groups;
}

Bytes SumOfUse(const Snapshot& snapshot, int device, HeldAt held_at, std::string_view use) {
  Bytes sum = 0;
  for (const SiteSnapshot& layer : snapshot.layers)
    sum += layer.device == device && layer.call == use ? held_at(layer).bytes : 0;
  return sum;
}

Bytes PaddingOfUse(const Snapshot& snapshot, int device, HeldAt held_at, std::string_view use) {
  const auto padding = [&](const SiteSnapshot& layer) {
    return Holding{std::min(layer.padding, held_at(layer).bytes)};
  };
  return SumOfUse(snapshot, device, padding, use);
}

}  // namespace

Modules SplitByModule(const Snapshot& snapshot, int device, HeldAt held_at, std::size_t max_count) {
  const std::map<ModuleKey, ModuleReport> own = OwnAmounts(snapshot, device, held_at);
  std::map<ModuleKey, ModuleReport> whole = own;
  for (const auto& [key, module] : own) {
    // A name does not say which model it is of, so an outermost module has only its own memory.
    for (std::size_t length = 1; length < key.first.size(); ++length) {
      if (const auto ancestor = FindAncestor(whole, key.first, length); ancestor != whole.end())
        AddAmounts(module, ancestor->second);
    }
  }
  return {LargestModules(whole, max_count), LargestModules(GroupSiblings(own), max_count)};
}

Bytes TrainableBytes(const Snapshot& snapshot, int device, HeldAt held_at) {
  return SumOfUse(snapshot, device, held_at, kTrainableUse) -
         PaddingOfUse(snapshot, device, held_at, kTrainableUse);
}

Bytes ParameterPadding(const Snapshot& snapshot, int device, HeldAt held_at) {
  return PaddingOfUse(snapshot, device, held_at, kTrainableUse) +
         PaddingOfUse(snapshot, device, held_at, kFrozenUse);
}

std::optional<Bytes> ActivationsToCome(const Snapshot& snapshot, int device, HeldAt held_at) {
  // Each row has its layers by number. Those that hold nothing here are on another GPU.
  std::map<Path, std::map<std::uint32_t, Bytes>> rows;
  for (const auto& [key, module] : OwnAmounts(snapshot, device, held_at)) {
    const Path& path = key.first;
    const auto number = std::find_if(path.begin(), path.end(), IsNumber);
    std::uint32_t index = 0;
    if (module.bytes != 0 && number != path.end() && absl::SimpleAtoi(*number, &index))
      rows[Path(path.begin(), number)][index] += module.activations;
  }
  std::optional<Bytes> most;
  for (const auto& [parent, row] : rows) {
    const auto has_run = [](const auto& layer) { return layer.second != 0; };
    const auto first_idle = std::find_if_not(row.begin(), row.end(), has_run);
    const auto ran = static_cast<std::size_t>(std::distance(row.begin(), first_idle));
    if (ran < 2 || std::any_of(first_idle, row.end(), has_run)) continue;
    // The last that ran may have been cut short.
    Bytes finished = 0;
    for (auto layer = row.begin(); layer != std::prev(first_idle); ++layer)
      finished += layer->second;
    const Bytes each = finished / (ran - 1);
    most = std::max(most.value_or(0),
                    each * (row.size() - ran) + SaturatingSub(each, std::prev(first_idle)->second));
  }
  return most;
}

// A language model is known by an embedding, and a head that has a row for each of its tokens.
Logits EstimateLogits(const Snapshot& snapshot, int device, HeldAt held_at,
                      std::optional<Bytes> refused) {
  // A step has the logits, their log-softmax, and a gradient for each, usually as floats.
  constexpr Bytes kCopies = 4;
  std::vector<std::pair<LayerLabel, Bytes>> outside_rows;
  std::uint64_t vocabulary = 0;
  std::uint64_t tokens = 0;
  for (const SiteSnapshot& layer : snapshot.layers) {
    if (layer.device != device || layer.call != kActivationsUse) continue;
    const LayerLabel label = LayerLabel::Decode(layer.kernel);
    const Path path = absl::StrSplit(label.name, '.');
    if (std::any_of(path.begin(), path.end(), IsNumber)) continue;
    if (!label.type.ends_with("Embedding")) {
      outside_rows.emplace_back(label, held_at(layer).bytes);
    } else if (label.row_bytes != 0 && label.rows >= vocabulary) {
      vocabulary = label.rows;
      tokens = std::max(tokens, held_at(layer).bytes / label.row_bytes);
    }
  }
  const auto head = std::find_if(outside_rows.begin(), outside_rows.end(), [&](const auto& module) {
    return module.first.rows == vocabulary;
  });
  if (vocabulary == 0 || head == outside_rows.end()) return {};

  // The loss is worked out by one of the modules that the head is in.
  Bytes held = 0;
  for (const auto& [label, bytes] : outside_rows) {
    if (refused && (label.name.empty() || (head->first.name + ".").starts_with(label.name + ".")))
      held += bytes;
  }
  // Once the head has run, the embedding's output may be gone. What is refused then is the next
  // copy, which is at most twice as wide as the first and is rounded up.
  const Bytes refused_copy = refused && 3 * held >= *refused ? *refused : 0;
  const Bytes copy = std::max(SaturatingMul(tokens * sizeof(float), vocabulary), refused_copy);
  const Bytes needed = SaturatingMul(copy, kCopies);
  return {.needed = needed, .held = std::min(held, needed)};
}

std::uint64_t ParameterCountInFirstStep(const Snapshot& snapshot) {
  // Nearly every model has a module that makes just one or two tensors in a call.
  constexpr std::uint64_t kTensorsInOneCall = 2;
  bool is_first_step = false;
  std::uint64_t parameters = 0;
  for (const SiteSnapshot& layer : snapshot.layers) {
    if (layer.call == kTrainableUse || layer.call == kFrozenUse) parameters += layer.created;
    if (layer.call == kActivationsUse && layer.created != 0 && layer.created <= kTensorsInOneCall)
      is_first_step = true;
  }
  return is_first_step ? parameters : 0;
}

GgmlBuffers SumGgmlBuffers(const Snapshot& snapshot, int device, HeldAt held_at) {
  return {SumOfUse(snapshot, device, held_at, kGgmlWeightsUse),
          SumOfUse(snapshot, device, held_at, kGgmlKvCacheUse),
          SumOfUse(snapshot, device, held_at, kGgmlComputeUse),
          SumOfUse(snapshot, device, held_at, kGgmlOtherUse)};
}

}  // namespace cumemshim
