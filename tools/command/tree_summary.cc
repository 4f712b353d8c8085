#include "tools/command/tree_summary.h"

#include <algorithm>
#include <set>

#include <fcntl.h>
#include <climits>
#include "absl/strings/str_cat.h"
#include "reporter/formats/json.h"
#include "reporter/formats/text.h"
#include "reporter/report_file.h"
#include "reporter/state/state_reader.h"
#include "tools/command/commands.h"

namespace cumemshim {
namespace {

// Loader workers die by the dozen.
constexpr std::size_t kMostDeathReports = 4;

struct Unfinished {
  std::string path;
  ProcessState state;
};

struct Tree {
  std::vector<Report> reports;
  std::vector<Unfinished> dead;  // The largest first.
  Lines unreported;

  std::size_t size() const { return reports.size() + dead.size() + unreported.size(); }
};

Bytes Committed(const ProcessState& state) {
  Bytes committed = 0;
  for (const DeviceSnapshot& device : state.snapshot.devices)
    committed += device.figures.now.Committed();
  return committed;
}

void AddUnfinished(const std::filesystem::path& started, Tree& tree) {
  const std::string name = started.stem();
  const std::string process = "pid " + name.substr(0, name.find('-'));
  std::string path;
  ReadFile(started, PATH_MAX, path);
  try {
    ProcessState state = ReadState(Descriptor(open(path.c_str(), O_RDONLY | O_CLOEXEC)));
    if (state.alive)
      return tree.unreported.push_back(process + " is still running; see cumemshim report " + path);
    tree.dead.push_back({path, std::move(state)});
  } catch (const BadReport&) {
    tree.unreported.push_back(process +
                              " used CUDA but left no report and no state file: it was killed, "
                              "called _exit or exec, or is still running");
  }
}

// A process leaves PID-TIME.started, which names its state file, when it starts CUDA, and
// PID-TIME.json when it exits.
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
      AddUnfinished(folder / (process + ".started"), tree);
    }
  }
  std::stable_sort(tree.dead.begin(), tree.dead.end(),
                   [](const Unfinished& a, const Unfinished& b) {
                     return Committed(a.state) > Committed(b.state);
                   });
  return tree;
}

// Returns the reports that it printed.
std::vector<Report> ReportDeaths(const std::vector<Unfinished>& dead) {
  std::vector<Report> reports;
  for (const auto& [path, state] : dead) {
    Say({absl::StrCat("pid ", state.pid, " used CUDA but left no report; it ended with ",
                      FormatBytes(Committed(state)), " committed. Its state is in ", path)});
    if (reports.size() == kMostDeathReports) continue;
    std::fputs(ToText(reports.emplace_back(ReportOfState(state, LinesOf)), Detail::kBrief).c_str(),
               stderr);
  }
  return reports;
}

std::string VerdictOf(const Tree& tree, const Gates& gates) {
  const auto any = [&](const char* verdict) {
    return std::any_of(tree.reports.begin(), tree.reports.end(),
                       [&](const Report& report) { return report.verdict == verdict; });
  };
  const bool unchecked = tree.reports.empty() || tree.reports.size() != tree.size();
  if (any("fail") || (gates.Any() && unchecked)) return "fail";
  return any("warn") || unchecked ? "warn" : "pass";
}

}  // namespace

bool SummariseTree(const std::filesystem::path& folder, const Settings& settings) {
  const Tree tree = ReadTree(folder);
  const std::string verdict = VerdictOf(tree, settings.fail_on);
  const std::size_t processes = tree.size();
  // A single process has said it all.
  const bool has_news = processes != 1 || tree.reports.empty();
  if (has_news && settings.log >= (verdict == "pass" ? LogLevel::kInfo : LogLevel::kWarn)) {
    const std::vector<Report> deaths = ReportDeaths(tree.dead);
    Lines lines = tree.unreported;
    if (processes == 0) lines.emplace_back("no process used CUDA, so nothing was checked");
    std::vector<const Report*> reports;
    reports.reserve(tree.size());
    for (const Report& report : deaths) reports.push_back(&report);
    for (const Report& report : tree.reports) reports.push_back(&report);
    lines.push_back(absl::StrCat(ResultLine(verdict, reports), " processes=", processes));
    Say(lines);
  }
  return verdict == "fail";
}

}  // namespace cumemshim
