// This file writes the Markdown report, which is meant for the summary page of a CI job. The user's
// text appears only in code spans and code blocks, where it cannot become markup, a link or a
// mention.
#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "reporter/findings/merge.h"
#include "reporter/formats/formats.h"
#include "reporter/formats/headings.h"
#include "reporter/formats/text.h"
#include "reporter/formats/text_util.h"

namespace cumemshim {
namespace {

// These limits keep the report small, because GitHub drops a summary of over 1 MiB.
constexpr std::size_t kMaxRows = 16;
constexpr std::size_t kMaxCellBytes = 300;
constexpr std::size_t kMaxBlockLines = 200;

// Returns a run of at least `min_length` backticks that is longer than any run in the text.
std::string Fence(const std::string& text, std::size_t min_length) {
  std::string fence(min_length, '`');
  while (text.find(fence) != std::string::npos) fence += '`';
  return fence;
}

std::string Code(const std::string& raw) {
  const std::string text = Printable(Truncate(raw, kMaxCellBytes));
  const std::string fence = Fence(text, 1);
  return text.empty() ? "" : absl::StrCat(fence, " ", text, " ", fence);
}

// Returns a code span for a table's cell, with its bars escaped. Renderers disagree about a
// backslash before an escaped bar, so a bar that follows a backslash is written as \x7c.
std::string Cell(const std::string& raw) {
  return absl::StrReplaceAll(Code(raw), {{"\\|", "\\\\x7c"}, {"|", "\\|"}});
}

std::string TableRow(const std::vector<std::string>& cells) {
  return "| " + absl::StrJoin(cells, " | ") + " |\n";
}

std::string PeaksTable(const Report& report) {
  std::string table =
      "| Peak | In use | Reserved | OS-committed | Budget |\n|---|--:|--:|--:|--:|\n";
  for (const DeviceReport& device : FirstN(report.devices, kMaxRows)) {
    if (device.peak.committed == 0) continue;
    table += TableRow({absl::StrCat("GPU ", device.index, " ", Cell(device.name)),
                       FormatBytes(device.peak.in_use), FormatBytes(device.peak.reserved),
                       FormatBytes(device.peak.committed),
                       device.budget ? FormatBytes(*device.budget) : "none"});
  }
  return table;
}

std::string SpreadsTable(const Summary& summary) {
  std::string table = "| In a process | Least | Median | Most |\n|---|--:|--:|--:|\n";
  for (const JobFigure& figure : kJobFigures) {
    for (const Spread& spread : FirstN(summary.spreads, kMaxRows)) {
      if (spread.figure != figure.name) continue;
      table += TableRow({figure.label, FormatBytes(spread.least), FormatBytes(spread.median),
                         absl::StrCat(FormatBytes(spread.most), " (",
                                      ProcessLabel(summary.processes[spread.most_in]), ")")});
    }
  }
  return table;
}

template <typename Entry>
void AddRows(const char* label, const std::vector<Entry>& findings, std::string& rows) {
  const Headings headings(findings);
  for (const Finding& finding : FirstN(findings, kMaxRows))
    rows += TableRow({label, FormatBytes(finding.bytes), absl::StrCat(finding.count),
                      Cell(headings.Of(finding.origin))});
  if (findings.size() > kMaxRows)
    rows +=
        TableRow({label, "", "", "and " + FormatCount(findings.size() - kMaxRows, "more site")});
}

std::string FindingsTable(const Summary& summary) {
  std::string rows;
  if (summary.IsOneProcess()) {
    const Report& report = summary.processes[0];
    AddRows(report.at_exit ? "leak" : "live", report.leaks, rows);
    AddRows("growth", report.growth, rows);
    if (report.baseline) AddRows("above its baseline", report.baseline->grew, rows);
  } else {
    AddRows("leak", summary.leaks, rows);
    AddRows("growth", summary.growth, rows);
  }
  return rows.empty() ? "" : "\n| Finding | Size | Count | From |\n|---|--:|--:|---|\n" + rows;
}

std::string TextBlock(const Summary& summary) {
  const Lines lines = ToLines(summary, Detail::kBrief);
  std::string text;
  for (const std::string& line : FirstN(lines, kMaxBlockLines))
    text += Printable(Truncate(line, 2 * kMaxCellBytes)) + "\n";
  const std::string fence = Fence(text, 3);
  return absl::StrCat("\n<details", summary.verdict == "pass" ? "" : " open",
                      "><summary>Report</summary>\n\n", fence, "text\n", text, fence,
                      "\n\n</details>\n");
}

}  // namespace

std::string ToMarkdown(const Summary& summary) {
  const std::string& verdict = summary.verdict;
  std::string text = absl::StrCat("## cumemshim: ",
                                  verdict == "pass"   ? "✅ pass"
                                  : verdict == "fail" ? "❌ fail"
                                  : verdict == "warn" ? "⚠️ warn"
                                                      : Code(verdict),
                                  "\n\n");
  text += summary.IsOneProcess() ? "Of " + Code(summary.processes[0].command)
                                 : "Of " + FormatCount(summary.processes.size(), "process");
  if (!summary.failed_gates.empty())
    text += ", on the gate " + Code(absl::StrJoin(summary.failed_gates, ", "));
  absl::StrAppend(&text, ".\n\n",
                  summary.IsOneProcess() ? PeaksTable(summary.processes[0]) : SpreadsTable(summary),
                  FindingsTable(summary), TextBlock(summary));
  return text;
}

}  // namespace cumemshim
