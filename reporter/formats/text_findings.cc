// What is wrong: leaks and events, each with the user's own frame and what to do.
#include <algorithm>
#include <map>

#include "absl/strings/str_cat.h"
#include "reporter/formats/phrases.h"
#include "reporter/formats/text.h"

namespace cumemshim {
namespace {

constexpr std::size_t kBriefLeaks = 5;
constexpr std::size_t kBriefEvents = 3;

std::string Remedy(const Finding& leak) {
  if (!leak.origin.owner.empty()) return "destroy the " + leak.origin.owner + " handle or plan";
  // The runtime's name for the missing call, then the driver's.
  const std::map<std::string, std::pair<const char*, const char*>> frees = {
      {"device", {"cudaFree", "cuMemFree"}},
      {"managed", {"cudaFree", "cuMemFree"}},
      {"async", {"cudaFreeAsync", "cuMemFreeAsync"}},
      {"array", {"cudaFreeArray", "cuArrayDestroy"}},
      {"pinned", {"cudaFreeHost", "cuMemFreeHost"}},
      {"registered", {"cudaHostUnregister", "cuMemHostUnregister"}},
      {"virtual", {"cuMemRelease or cuMemUnmap", "cuMemRelease or cuMemUnmap"}}};
  const auto free = frees.find(leak.kind);
  if (free == frees.end()) return "never freed";
  const bool by_runtime = leak.origin.call.starts_with("cuda");
  return absl::StrCat("no ", by_runtime ? free->second.first : free->second.second);
}

void AddStack(const Origin& origin, Detail detail, Lines& lines) {
  lines.push_back(kIndent + CallChain(origin));
  if (detail == Detail::kBrief) return;
  for (const StackFrame& frame : origin.stack) {
    lines.push_back(absl::StrCat(kIndent, "  ", DescribeFrame(frame)));
  }
}

void AddLeak(const Report& report, const Finding& leak, Detail detail, Lines& lines) {
  std::string line = absl::StrCat(report.at_exit ? "leak  " : "live  ", FormatBytes(leak.bytes),
                                  " in ", Count(leak.count, "block"), " from ", Place(leak.origin));
  if (report.devices.size() > 1) absl::StrAppend(&line, " on GPU ", leak.device);
  if (report.at_exit) absl::StrAppend(&line, ": ", Remedy(leak));
  if (leak.abandoned_count != 0) line += " before the context was destroyed";
  lines.push_back(line);
  AddStack(leak.origin, detail, lines);
}

void AddLeaks(const Report& report, Detail detail, Lines& lines) {
  const std::vector<Finding>& leaks = report.leaks;
  const std::size_t shown =
      std::min(leaks.size(), detail == Detail::kFull ? SIZE_MAX : kBriefLeaks);
  Bytes rest = TotalBytes(leaks);
  for (std::size_t i = 0; i < shown; ++i) {
    AddLeak(report, leaks[i], detail, lines);
    rest -= leaks[i].bytes;
  }
  if (shown < leaks.size()) {
    lines.push_back(absl::StrCat("      and ", FormatBytes(rest), " from ",
                                 Count(leaks.size() - shown, "more site"),
                                 "; CUMEMSHIM_REPORT=report.txt lists them all"));
  }
}

void AddEvents(const Report& report, Detail detail, Lines& lines) {
  std::vector<const EventReport*> events;
  events.reserve(report.events.size());
  for (const EventReport& event : report.events) events.push_back(&event);
  std::size_t shown = events.size();
  if (detail == Detail::kBrief && shown > kBriefEvents) {
    shown = kBriefEvents;
    std::stable_partition(events.begin(), events.end(),
                          [](const EventReport* event) { return event->type != "warning"; });
  }
  for (std::size_t i = 0; i < shown; ++i) {
    lines.push_back(Headline(*events[i]));
    AddStack(events[i]->origin, detail, lines);
  }
  if (shown < events.size()) {
    lines.push_back(absl::StrCat("      and ", Count(events.size() - shown, "more event")));
  }
}

}  // namespace

void AddFindings(const Report& report, Detail detail, Lines& lines) {
  for (const std::string& blind_spot : report.blind_spots) lines.push_back("blind " + blind_spot);
  AddLeaks(report, detail, lines);
  AddEvents(report, detail, lines);
}

}  // namespace cumemshim
