// This file lays out the text report of one process: the title, the sections in their order, and
// the result line.
#include "reporter/formats/text.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "reporter/formats/text_util.h"

namespace cumemshim {
namespace {

constexpr std::size_t kMaxChildrenShown = 8;

std::string Title(const Report& report, Detail detail) {
  const std::string command =
      Truncate(report.command, detail == Detail::kBrief ? kMaxBriefCommandBytes : SIZE_MAX);
  std::string title =
      absl::StrFormat("%s  %s, pid %d, %.1f s", absl::AsciiStrToUpper(report.verdict), command,
                      report.pid, report.seconds);
  if (report.job.IsRankAmongPeers())
    absl::StrAppend(&title, ", ", ProcessLabel(report), " on ", report.job.hostname);
  if (!report.at_exit) title += report.died ? ", died without a report" : ", still running";
  if (!report.ending.empty())
    title += report.ending == "exited" ? ", ended without exit handlers" : ", ended by SIGTERM";
  if (report.complete) absl::StrAppend(&title, ", shim RAM ", FormatBytes(report.shim_memory));
  if (!report.failed_gates.empty()) title += ", gate: " + absl::StrJoin(report.failed_gates, ", ");
  return title;
}

// Adds a line for memory that has no row in a GPU's table. `counted_in` says that the table's
// figures include it, as they do on an integrated GPU.
void AddSideFigure(const char* name, const Level& level, const char* moment, Lines& lines,
                   bool counted_in = false) {
  if (level.peak == 0) return;
  lines.push_back(absl::StrCat(name, counted_in ? ", counted in" : ", beside this", ": peak ",
                               FormatBytes(level.peak), ", ", moment, " ", FormatBytes(level.now)));
}

void AddSections(const Report& report, Detail detail, Lines& lines) {
  AddFindings(report, detail, lines);
  AddRegression(report, detail, lines);
  AddEvents(report, detail, lines);
  AddSpills(report, detail, lines);
  AddReclaims(report, lines);
  AddTrends(report, detail, lines);
  AddDriverNotes(report, detail, lines);
  AddPeaks(report, detail, lines);
  AddNotes(report, detail, lines);
  AddGateNotes(report, lines);
  const char* const moment = report.at_exit ? "at exit" : report.died ? "at death" : "now";
  bool any_used = false;
  for (const DeviceReport& device : report.devices) {
    if (device.peak.committed == 0) continue;
    AddGpuTable(device, moment, lines,
                /*folds_driver=*/detail == Detail::kBrief && report.verdict == "pass");
    any_used = true;
  }
  if (!any_used && !report.devices.empty()) lines.emplace_back("no GPU memory was seen in use");
  const bool integrated = std::any_of(report.devices.begin(), report.devices.end(),
                                      [](const DeviceReport& device) { return device.integrated; });
  AddSideFigure("pinned host memory", report.host.pinned, moment, lines, integrated);
  if (report.host.pinned_rounding >= kMiB && report.host.pinned.peak != 0) {
    absl::StrAppend(&lines.back(), "; PyTorch's rounding up to powers of two added ",
                    FormatBytes(report.host.pinned_rounding));
  }
  AddSideFigure("managed memory", report.host.managed, moment, lines, integrated);
  AddSideFigure("other processes' memory", report.imported, moment, lines);
  AddSideFigure("reserved address space", report.address_space, moment, lines);
  if (report.system && (integrated || report.system->floor != 0))
    AddRamTable(*report.system, lines);
}

// Takes the place of the sections for a program that died of an OOM. What such a program did not
// free on its way out says little, and the OOM has named the holders already.
void AddAftermath(const Report& report, Lines& lines) {
  AddLargestGrowth(report, lines);
  if (report.at_exit && !report.leaks.empty()) {
    const Finding& leak = report.leaks[0];
    lines.push_back(absl::StrCat(
        "leak  ", FormatAmountAndLocation(leak, Headings(report.leaks)), ReferenceRemark(leak),
        report.leaks.size() > 1 ? "; and " + FormatCount(report.leaks.size() - 1, "more site")
                                : ""));
  }
  AddRegression(report, Detail::kBrief, lines);
  AddSpills(report, Detail::kBrief, lines);
  for (const DeviceReport& device : report.devices) {
    if (device.peak.committed == 0) continue;
    lines.push_back(absl::StrCat("GPU ", device.index, ", ", device.name,
                                 ", at peak: ", FormatBytes(device.at_peak.in_use), " in use, ",
                                 FormatBytes(device.at_peak.Reserved()), " reserved, ",
                                 FormatBytes(device.at_peak.Committed()), " OS-committed",
                                 device.committed_source == "kernel" ? "" : " (estimated)"));
  }
}

void AddForkedChildren(const Report& report, Lines& lines) {
  if (report.held_by_children.empty()) return;
  std::vector<std::string> children;
  for (const OtherProcess& child : FirstN(report.held_by_children, kMaxChildrenShown))
    children.push_back(absl::StrCat("pid ", child.pid, " (", child.name, ")"));
  if (children.size() < report.held_by_children.size())
    children.push_back(absl::StrCat(report.held_by_children.size() - children.size(), " more"));
  lines.push_back(
      "note  its GPU memory is not free until the children that it forked have ended: " +
      absl::StrJoin(children, ", "));
}

}  // namespace

std::string ResultLine(const std::string& verdict, std::span<const Report> reports) {
  std::size_t leaks = 0;
  std::size_t growing = 0;
  Bytes leaked = 0;
  Bytes retained = 0;
  Bytes peak = 0;
  EventCounts events;
  for (const Report& report : reports) {
    if (report.at_exit) {
      leaks += report.leaks.size();
      leaked += TotalBytes(report.leaks);
    }
    growing += report.growth.size();
    retained += TotalBytes(report.retained);
    for (const DeviceReport& device : report.devices) peak = std::max(peak, device.peak.committed);
    events.warnings += report.event_counts.warnings;
    events.ooms += report.event_counts.ooms;
    events.bad_frees += report.event_counts.bad_frees;
  }
  return absl::StrFormat(
      "result=%s leaks=%d leaked_bytes=%d peak_committed=%d retained_bytes=%d growth=%d "
      "warnings=%d ooms=%d "
      "bad_frees=%d",
      verdict, leaks, leaked, peak, retained, growing, events.warnings, events.ooms,
      events.bad_frees);
}

Lines ToLines(const Report& report, Detail detail) {
  Lines lines = {Title(report, detail)};
  const EventReport* const fatal = detail == Detail::kBrief ? FatalOom(report) : nullptr;
  lines.insert(lines.end(), report.unwritten_messages.begin(), report.unwritten_messages.end());
  if (fatal != nullptr) AddEvents(report, detail, lines);
  for (const std::string& blind_spot : report.blind_spots) lines.push_back("blind " + blind_spot);
  AddForkedChildren(report, lines);
  fatal != nullptr ? AddAftermath(report, lines) : AddSections(report, detail, lines);
  lines.push_back(ResultLine(report.verdict, {&report, 1}));
  if (report.job.IsRankAmongPeers())
    absl::StrAppend(&lines.back(), " rank=", report.job.rank.value_or(0));
  return lines;
}

std::string ToText(const Report& report, Detail detail) {
  return JoinLines(ToLines(report, detail));
}

}  // namespace cumemshim
