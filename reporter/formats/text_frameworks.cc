// This file writes what is known of the memory inside a framework: roles, modules, ggml's buffers,
// what a step needs, and who keeps growing tensors.
#include <algorithm>
#include <cmath>
#include <initializer_list>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "reporter/formats/text.h"
#include "reporter/formats/text_util.h"

namespace cumemshim {
namespace {

constexpr std::size_t kBriefModules = 3;
constexpr std::size_t kFullModules = 20;

// Lists the amounts that are not zero, each followed by its label.
std::string ListAmounts(std::initializer_list<std::pair<Bytes, const char*>> amounts) {
  std::vector<std::string> parts;
  for (const auto& [bytes, label] : amounts) {
    if (bytes != 0) parts.push_back(absl::StrCat(FormatBytes(bytes), " ", label));
  }
  return absl::StrJoin(parts, ", ");
}

void AddRoles(const std::string& start, const std::optional<Roles>& roles, Lines& lines) {
  if (!roles || roles->Known() == 0) return;
  lines.push_back(start + "by role: " +
                  ListAmounts({{roles->parameters, "parameters"},
                               {roles->gradients, "gradients"},
                               {roles->optimizer, "optimizer state"},
                               {roles->activations, "activations"},
                               {roles->kv_cache, "KV cache"},
                               {SaturatingSub(roles->other, roles->kv_cache), "other"}}));
}

std::string FormatGroup(const ModuleReport& group) {
  const std::string type =
      group.count > 1 ? absl::StrCat(group.count, " ", group.type) : group.type;
  // The layers of a Sequential have nothing but numbers for names.
  if (group.name.find_first_not_of("*.") == std::string::npos)
    return absl::StrCat(FormatBytes(group.bytes), " in ", type);
  return absl::StrCat(FormatBytes(group.bytes), " in ", group.name,
                      group.name == type ? " itself" : " (" + type + ")");
}

void AddModules(const std::string& start, const Modules& modules, Detail detail, Lines& lines) {
  std::vector<std::string> parts;
  for (const ModuleReport& group :
       FirstN(modules.groups, detail == Detail::kFull ? kFullModules : kBriefModules)) {
    parts.push_back(FormatGroup(group));
    if (detail == Detail::kFull)
      lines.push_back(absl::StrCat(start, "by module: ", parts.back(), ", of which ",
                                   FormatBytes(group.activations), " activations"));
  }
  if (detail == Detail::kBrief && !parts.empty())
    lines.push_back(start + "by module: " + absl::StrJoin(parts, ", "));
}

void AddGgml(const std::string& start, const GgmlBuffers& buffers, Lines& lines) {
  if (buffers.Total() == 0) return;
  lines.push_back(start + "ggml: " +
                  ListAmounts({{buffers.weights, "weights"},
                               {buffers.kv_cache, "KV cache"},
                               {buffers.compute, "compute buffers"},
                               {buffers.other, "other"}}));
}

// The share is rounded down, and then some, since the estimate leaves out what has not run yet.
std::string BatchAdvice(const BatchReport& batch) {
  const double percent = batch.Share() * 90;
  const double rounded = percent >= 10 ? std::floor(percent / 5) * 5 : std::floor(percent);
  return absl::StrCat(
      "a step needs about ", FormatBytes(batch.fixed), " whatever the batch",
      batch.assumes_adam ? " (with Adam's state)" : "",
      batch.scales >= kMiB ? " and " + FormatBytes(batch.scales) + " or more for this one" : "",
      batch.logits >= kMiB ? " (" + FormatBytes(batch.logits) + " of it for the logits)" : "",
      ", and tensors have room for ", FormatBytes(batch.room), ": ",
      rounded >= 1 ? absl::StrCat("try ", rounded, "% of the batch size or sequence length")
                   : "a smaller batch will not be enough");
}

}  // namespace

void AddFrameworkPeaks(const Report& report, Detail detail, Lines& lines) {
  for (const DeviceReport& device : report.devices) {
    const std::string gpu =
        report.devices.size() > 1 ? absl::StrCat("GPU ", device.index, " ") : "";
    if (const std::optional<FrameworkReport>& pytorch = device.frameworks[Framework::kPytorch]) {
      AddRoles("peak  " + gpu, pytorch->roles_at_peak, lines);
      AddModules("peak  " + gpu, pytorch->modules_at_peak, detail, lines);
      if (!report.at_exit) AddRoles("live  " + gpu, pytorch->roles, lines);
      for (const TensorReport& tensor :
           FirstN(pytorch->largest_tensors, detail == Detail::kFull ? SIZE_MAX : 0)) {
        lines.push_back(absl::StrCat("live  ", gpu, FormatBytes(tensor.bytes), " in a tensor of ",
                                     tensor.shape, " ", tensor.type));
      }
    }
    if (device.frameworks.ggml) AddGgml("peak  " + gpu, device.frameworks.ggml->at_peak, lines);
  }
}

void AddFrameworkContext(const OomContextReport& oom_context, Lines& lines) {
  AddRoles(kIndent, oom_context.roles, lines);
  AddModules(kIndent, oom_context.modules, Detail::kBrief, lines);
  if (oom_context.ggml) AddGgml(kIndent, *oom_context.ggml, lines);
  if (oom_context.batch) lines.push_back(kIndent + BatchAdvice(*oom_context.batch));
}

void AddKeeper(const GrowthFinding& growth, Lines& lines) {
  if (growth.kept_as == "garbage") {
    lines.push_back(absl::StrCat(kIndent, "they are garbage that gc.collect() would free"));
  } else if (growth.kept_as == "traceback") {
    lines.push_back(absl::StrCat(kIndent, "held by an exception's traceback",
                                 growth.kept_by.empty() ? "" : ", which is kept by ",
                                 growth.kept_by));
  } else if (growth.kept_as == "native") {
    lines.push_back(
        absl::StrCat(kIndent,
                     "no Python object stands for them, so an autograd graph or native "
                     "code keeps them; look for a stored loss or output that was not detached"));
  } else if (!growth.kept_by.empty()) {
    lines.push_back(absl::StrCat(kIndent, "kept by ", growth.kept_by));
  }
}

}  // namespace cumemshim
