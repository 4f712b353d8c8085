// This file writes the notes about what the driver cost the program without being asked: memory for
// its own needs, and time.
#include <algorithm>

#include "absl/strings/str_cat.h"
#include "reporter/formats/text.h"
#include "reporter/formats/text_util.h"
#include "reporter/symbols/names.h"

namespace cumemshim {
namespace {

// These thresholds decide what is worth a line in the brief report. The first is twice a thread's
// default stack of 1 KiB, because NVIDIA's own kernels often exceed that a little.
constexpr Bytes kNotableFrame = 2 * kKiB;
constexpr Bytes kNotableHidden = 96 * kMiB;
constexpr double kNotableWait = 0.02;
constexpr double kNotableCall = 0.2;
constexpr double kNotableSaving = 0.05;
constexpr double kNotableSavingShare = 0.05;
constexpr std::size_t kBriefLines = 3;

std::string HiddenNote(const HiddenFinding& hidden, Detail detail) {
  const std::string bytes = FormatBytes(hidden.bytes);
  if (hidden.idle_contexts != 0) {
    return absl::StrCat(FormatCount(hidden.idle_contexts, "context"), " on GPU ", hidden.device,
                        " never launched a kernel or allocated GPU memory",
                        hidden.bytes != 0 ? ", yet took " + bytes : "");
  }
  const bool full = detail == Detail::kFull;
  if (hidden.kernel == kDeviceHeapName)
    return absl::StrCat("the heap for malloc in kernels took ", bytes,
                        ", as cudaLimitMallocHeapSize asks");
  if (hidden.row == "local_memory") {
    if (!full && hidden.bytes_per_thread < kNotableFrame) return "";
    return absl::StrCat(
        hidden.kernel.empty() ? hidden.origin.call : "kernel " + ShortName(hidden.kernel),
        " made the driver reserve ", bytes, " of local memory (",
        FormatBytes(hidden.bytes_per_thread), " a thread)");
  }
  if (!full && (hidden.row == "context" || hidden.bytes < kNotableHidden)) return "";
  return absl::StrCat("the driver took ", bytes, " for ", hidden.row, " at ",
                      FormatLocation(hidden.origin));
}

// Contexts get a note of their own, because a few can fill a GPU long before they are numerous
// enough to count as a leak of objects.
std::string ContextsNote(const Finding& objects, Detail /*detail*/) {
  if (objects.kind != "context" || objects.count < 2) return "";
  return absl::StrCat(FormatAmount(objects), " from ", FormatLocation(objects.origin),
                      " were not destroyed");
}

std::string StallNote(const StallFinding& stall, Detail detail) {
  const std::string calls = absl::StrCat(FormatCount(stall.calls, stall.origin.call + " call"),
                                         " took ", FormatDuration(stall.seconds));
  if (stall.waiting_seconds >= kNotableWait) {
    return absl::StrCat(calls, "; ", stall.waiting_calls, " probably waited for the GPU, for ",
                        FormatDuration(stall.waiting_seconds), ": a free synchronises the device");
  }
  if (stall.churn) return calls + " for blocks that were soon freed: reuse them";
  if (stall.kind == "driver_memory") {
    return detail == Detail::kFull ? absl::StrCat("creating a context in ", stall.origin.call,
                                                  " took ", FormatDuration(stall.seconds))
                                   : "";
  }
  if (detail == Detail::kBrief && stall.slowest_seconds < kNotableCall) return "";
  return stall.calls == 1
             ? calls
             : absl::StrCat(calls, ", the slowest ", FormatDuration(stall.slowest_seconds));
}

void AddPoolSaving(const Report& report, Lines& lines) {
  const PoolReport& pool = report.pool;
  if (pool.saving_seconds < std::max(kNotableSaving, kNotableSavingShare * report.seconds)) return;
  lines.push_back(absl::StrCat(
      "note  a pool would save about ", FormatDuration(pool.saving_seconds), " of this run's ",
      FormatDuration(report.seconds), " on ", FormatCount(pool.reusable_allocations, "allocation"),
      ": set CUMEMSHIM_POOL=cache, or arena if their sizes vary"));
}

void AddDeferring(const Report& report, Lines& lines) {
  const PoolReport& pool = report.pool;
  if (pool.pending.peak != 0) {
    lines.push_back(absl::StrCat("note  frees were deferred: up to ",
                                 FormatBytes(pool.pending.peak), " was pending, and ",
                                 FormatBytes(pool.pending.now), " is now"));
  }
  if (pool.deferring_seconds < std::max(kNotableSaving, kNotableSavingShare * report.seconds))
    return;
  lines.push_back(absl::StrCat("note  deferring frees would save up to ",
                               FormatDuration(pool.deferring_seconds),
                               " of waiting: set CUMEMSHIM_POOL=cache CUMEMSHIM_POOL_FREE=defer"));
  for (const StallFinding& free : FirstN(pool.deferrable, kBriefLines)) {
    lines.push_back(absl::StrCat(kIndent, "  ", FormatDuration(free.waiting_seconds), " in ",
                                 FormatCount(free.waiting_calls, "free"), " at ",
                                 FormatLocation(free.origin)));
  }
}

// Adds each finding's note and its chain of calls. `note` returns an empty string for a finding
// that is not worth a line.
template <typename Finding>
void AddEach(const std::vector<Finding>& findings, const char* label,
             std::string (*note)(const Finding&, Detail), Detail detail, Lines& lines) {
  std::size_t remaining = detail == Detail::kFull ? SIZE_MAX : kBriefLines;
  for (const Finding& finding : findings) {
    const std::string text = note(finding, detail);
    if (text.empty()) continue;
    if (remaining-- == 0) break;
    lines.push_back(label + text);
    AddStack(finding.origin, Detail::kBrief, lines);
  }
}

}  // namespace

void AddDriverNotes(const Report& report, Detail detail, Lines& lines) {
  AddEach(report.hidden, "note  ", HiddenNote, detail, lines);
  AddEach(report.objects, "note  ", ContextsNote, detail, lines);
  AddEach(report.stalls, "stall ", StallNote, detail, lines);
  AddPoolSaving(report, lines);
  AddDeferring(report, lines);
}

}  // namespace cumemshim
