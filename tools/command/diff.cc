#include <algorithm>

#include "reporter/files.h"
#include "reporter/formats/text.h"
#include "reporter/gates/baseline.h"
#include "tools/command/commands.h"
#include "tools/command/inputs.h"

namespace cumemshim {
namespace {

std::optional<std::vector<Report>> LoadSide(const std::string& path) {
  try {
    std::vector<Report> reports = LoadReport(path).processes;
    std::erase_if(reports, [](const Report& report) { return report.devices.empty(); });
    if (reports.empty()) throw BadFile("no GPU was observed in it");
    return reports;
  } catch (const BadFile& problem) {
    Say({"cannot compare " + path + ": " + problem.what()});
    return std::nullopt;
  }
}

}  // namespace

int DiffCommand(const std::string& old_path, const std::string& new_path,
                const std::string& tolerance) {
  const ParsedSettings parsed = ParseSettings({{"CUMEMSHIM_TOLERANCE", tolerance}});
  for (const std::string& error : parsed.errors) Say({"error: " + error});
  const auto before = LoadSide(old_path);
  const auto after = LoadSide(new_path);
  if (!parsed.errors.empty() || !before || !after) return kUsageStatus;

  const Limit limit = tolerance.empty() ? Limit{} : parsed.settings.tolerance;
  bool exceeds = false;
  for (const Report& report : *after) {
    const Report& counterpart = CounterpartOf(report.job, *before);
    if (!Show(DiffText(counterpart, report, limit), /*is_text=*/true)) return kUsageStatus;
    for (const PeakChange& peak : ComparePeaks(counterpart, report, limit))
      exceeds |= peak.Exceeds();
  }
  return exceeds ? parsed.settings.exit_code : 0;
}

}  // namespace cumemshim
