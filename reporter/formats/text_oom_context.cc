// This file writes the part of a warning or an OOM report that says who holds the memory and how to
// free some.
#include "reporter/formats/text.h"
#include <algorithm>
#include <map>
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "pool/model/sub_allocator.h"
#include "reporter/formats/text_util.h"

namespace cumemshim {
namespace {

constexpr std::size_t kHoldersShown = 3;

std::string Advice(const std::string& action) {
  const std::map<std::string_view, std::string_view> advice = {
      {"expandable_segments",
       "or less is lost between tensors; set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True"},
      {"checkpoint_activations",
       "or so of activations need not be kept; turn on activation (gradient) checkpointing"},
      {"leaner_optimizer",
       "is for the optimizer's state; Adafactor and plain SGD keep almost none, and LoRA needs it "
       "for "
       "few parameters"},
      {"trim_pools",
       "is idle in pools; synchronise, then call cudaMemPoolTrimTo or cudaDeviceGraphMemTrim"},
      {"reset_stack_limit",
       "is local memory for a kernel with a large stack; setting cudaLimitStackSize back shrinks "
       "it"},
      {"close_idle_contexts",
       "is in other processes' contexts that never launched a kernel; hide the GPU from them with "
       "CUDA_VISIBLE_DEVICES"}};
  for (const SubAllocatorInfo& info : kSubAllocators) {
    if (action == info.remedy_id) return std::string(info.remedy);
  }
  const auto known = advice.find(action);
  return known != advice.end() ? std::string(known->second) : action;
}

// Returns the largest holders, after adding up those that would print as the same line. A
// framework's sites often differ only in frames that are not shown.
std::vector<Finding> LargestLocations(const std::vector<Finding>& holders,
                                      const Headings& headings) {
  std::vector<Finding> places;
  for (const Finding& holder : holders) {
    const auto same = std::find_if(places.begin(), places.end(), [&](const Finding& place) {
      return place.kind == holder.kind && place.origin.owner == holder.origin.owner &&
             headings.Of(place.origin) == headings.Of(holder.origin);
    });
    if (same == places.end()) {
      places.push_back(holder);
    } else {
      same->bytes += holder.bytes;
      same->count += holder.count;
    }
  }
  std::stable_sort(places.begin(), places.end(),
                   [](const Finding& a, const Finding& b) { return a.bytes > b.bytes; });
  places.resize(std::min(places.size(), kHoldersShown));
  return places;
}

std::string FormatCacheOf(const std::string& owner) {
  return owner.empty()                               ? "in the frameworks' caches"
         : owner == InfoOf(Framework::kOwnPool).name ? "idle in " + owner
                                                     : "in " + owner + "'s cache";
}

void AddOwnMemory(const OomContextReport& oom_context, Lines& lines) {
  const Breakdown& rows = oom_context.breakdown;
  if (rows.Committed() != 0) {
    lines.push_back(absl::StrCat(
        kIndent, "this process: ", FormatBytes(rows.in_use), " in use, ",
        rows.framework_cache != 0 ? FormatBytes(rows.framework_cache) + " " +
                                        FormatCacheOf(oom_context.cache_owner) + ", "
                                  : "",
        FormatBytes(rows.Reserved() - rows.in_use - rows.framework_cache), " idle or rounding, ",
        FormatBytes(rows.Committed() - rows.Reserved()), " the driver's own",
        oom_context.managed != 0 ? ", " + FormatBytes(oom_context.managed) + " managed" : ""));
  }
  const Headings headings(oom_context.holders);
  Bytes rest = SaturatingAdd(TotalBytes(oom_context.holders), oom_context.other_holders);
  for (const Finding& holder : LargestLocations(oom_context.holders, headings)) {
    lines.push_back(absl::StrCat(kIndent, "  ", FormatAmountAndLocation(holder, headings)));
    rest -= holder.bytes;
  }
  if (rest != 0)
    lines.push_back(absl::StrCat(kIndent, "  ", FormatBytes(rest), " from all other sites"));
}

void AddOthers(const OtherProcesses& others, Lines& lines) {
  if (others.bytes == 0) return;
  std::string line = absl::StrCat(kIndent, "other processes: ", FormatBytes(others.bytes));
  if (others.count != 0) absl::StrAppend(&line, ", ", others.count, " identified");
  if (others.idle_count != 0)
    absl::StrAppend(&line, ", ", others.idle_count, " with a context that never did any work");
  lines.push_back(line);
  for (const OtherProcess& other : others.largest) {
    lines.push_back(absl::StrCat(kIndent, "  ", FormatBytes(other.bytes), " in pid ", other.pid,
                                 other.name.empty() ? "" : ", " + other.name,
                                 other.idle ? " (idle)" : ""));
  }
}

}  // namespace

void AddOomContext(const EventReport& event, Lines& lines) {
  if (!event.oom_context) return;
  const OomContextReport& oom_context = *event.oom_context;
  AddOwnMemory(oom_context, lines);
  if (event.type == "oom") AddFrameworkContext(oom_context, lines);
  // Other processes have no part in a budget, unless they are of this one's group.
  if (event.limited_by != "budget" || event.by_group != 0) AddOthers(oom_context.others, lines);
  if (oom_context.system) AddRamSummary(*oom_context.system, lines);
  for (const RemedyReport& remedy : oom_context.remedies) {
    lines.push_back(
        absl::StrCat(kIndent, "to free: ", FormatBytes(remedy.bytes), " ", Advice(remedy.action)));
  }
  AddWayToSurvive(oom_context, lines);
  if (oom_context.sufficient_budget != 0) {
    lines.push_back(
        absl::StrCat(kIndent, "this request needed at least CUMEMSHIM_",
                     event.limited_by == "budget" ? "BUDGET=" : "HOST_BUDGET=",
                     RoundUp(oom_context.sufficient_budget, kMiB) / kMiB,
                     "MiB; that is a lower bound, and the rest of the run may need more"));
  }
}

}  // namespace cumemshim
