#include "tools/command/tree_summary.h"

#include <algorithm>
#include <set>

#include "absl/strings/str_cat.h"
#include "reporter/formats/json.h"
#include "reporter/formats/text.h"
#include "tools/command/commands.h"

namespace cumemshim {
namespace {

struct Tree {
  std::vector<Report> reports;
  Lines unreported;
};

// A process leaves PID-TIME.started when it starts CUDA, and PID-TIME.json when it exits.
Tree ReadTree(const std::filesystem::path& folder) {
  std::set<std::string> processes;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(folder, ignored)) {
    if (entry.path().extension() != ".tmp") processes.insert(entry.path().stem());
  }
  Tree tree;
  for (const std::string& process : processes) {
    try {
      tree.reports.push_back(LoadReport(folder / (process + ".json")));
    } catch (const BadReport&) {
      tree.unreported.push_back(
          absl::StrCat("pid ", process.substr(0, process.find('-')),
                       " used CUDA but left no report: it was killed, called _exit or exec, or "
                       "is still running"));
    }
  }
  return tree;
}

std::string VerdictOf(const Tree& tree, const Gates& gates) {
  const auto any = [&](const char* verdict) {
    return std::any_of(tree.reports.begin(), tree.reports.end(),
                       [&](const Report& report) { return report.verdict == verdict; });
  };
  const bool unchecked = tree.reports.empty() || !tree.unreported.empty();
  if (any("fail") || (gates.Any() && unchecked)) return "fail";
  return any("warn") || unchecked ? "warn" : "pass";
}

}  // namespace

bool SummariseTree(const std::filesystem::path& folder, const Settings& settings) {
  const Tree tree = ReadTree(folder);
  const std::string verdict = VerdictOf(tree, settings.fail_on);
  const std::size_t processes = tree.reports.size() + tree.unreported.size();
  // A single process has said it all.
  const bool has_news = processes != 1 || tree.reports.empty();
  if (has_news && settings.log >= (verdict == "pass" ? LogLevel::kInfo : LogLevel::kWarn)) {
    Lines lines = tree.unreported;
    if (processes == 0) lines.emplace_back("no process used CUDA, so nothing was checked");
    std::vector<const Report*> reports;
    reports.reserve(tree.reports.size());
    for (const Report& report : tree.reports) reports.push_back(&report);
    lines.push_back(absl::StrCat(ResultLine(verdict, reports), " processes=", processes));
    Say(lines);
  }
  return verdict == "fail";
}

}  // namespace cumemshim
