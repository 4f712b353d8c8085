#include "shim/process/configuration.h"

#include <unistd.h>

#include "reporter/report_paths.h"
#include "reporter/state/state_folder.h"
#include "shim/process/lifecycle.h"
#include "shim/process/log.h"

namespace cumemshim {

Configuration Configure() {
  auto [settings, errors, warnings] = ParseSettings(OurVariables(environ));
  const Job job = ThisJob();
  SetUpLog(settings.log, job);
  Criteria criteria = LoadCriteria(settings, job, errors);
  for (std::string& path : settings.reports) {
    path = ExpandReportPath(path, job);
    if (std::string problem = WhyUnwritable(path); !problem.empty())
      warnings.push_back(std::move(problem));
  }
  if (!settings.system_root.empty()) settings.system_root = AbsolutePath(settings.system_root);
  settings.state_dir =
      settings.state_dir.empty() ? DefaultStateFolder() : AbsolutePath(settings.state_dir);

  if (!errors.empty()) FlushHostStdout();
  for (const std::string& error : errors) Print(JoinLines({"error: " + error}));
  if (errors.empty() && !warnings.empty()) Log(LogLevel::kWarn, warnings);
  return {std::move(settings), std::move(criteria), job, std::move(errors)};
}

}  // namespace cumemshim
