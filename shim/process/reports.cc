#include "shim/process/reports.h"

#include <unistd.h>

#include <algorithm>

#include "reporter/findings/build_report.h"
#include "reporter/findings/site_index.h"
#include "reporter/report_file.h"
#include "shim/hooks/unwrapped.h"
#include "shim/process/quiet_io.h"
#include "shim/stacks/line_helper.h"

namespace cumemshim {
namespace {

std::string CommandLine() {
  std::string command;
  if (!ReadFile("/proc/self/cmdline", 64 * kKiB, command)) return program_invocation_name;
  command.resize(command.find_last_not_of('\0') + 1);
  std::replace(command.begin(), command.end(), '\0', ' ');
  return command;
}

std::vector<std::string> BlindSpots(Shim* shim, bool at_exit) {
  if (shim == nullptr) {
    return {at_exit ? "CUDA started out of the shim's sight, perhaps in a library loaded with "
                      "RTLD_DEEPBIND: nothing was observed"
                    : "CUDA has not started: nothing was observed"};
  }
  std::vector<std::string> spots;
  for (const std::string& name : UnwrappedAllocators()) {
    spots.push_back("the program was given a form of " + name + " that this version does not wrap");
  }
  if (HadInternalFailure()) spots.emplace_back("after an internal failure, some calls were missed");
  return spots;
}

}  // namespace

Report MakeReport(Shim* shim, const Gates& gates, bool at_exit) {
  const QuietIo quiet;
  // At exit the driver has shut down, and is left alone.
  if (shim != nullptr && !at_exit) shim->fallback().RefreshAll();
  return BuildReport({.pid = getpid(),
                      .command = CommandLine(),
                      .at_exit = at_exit,
                      .blind_spots = BlindSpots(shim, at_exit)},
                     shim != nullptr ? shim->pool().TakeSnapshot() : Snapshot{}, gates,
                     LinesFromHelper);
}

int SaveReport(const Report& report, const std::string& path) {
  const std::optional<ReportFormat> format = FormatOfPath(path);
  if (!format) return EINVAL;
  const QuietIo quiet;
  return WriteFileAtomically(path, Render(report, *format));
}

Origin DescribeSite(Shim& shim, SiteId site) {
  const QuietIo quiet;
  return SiteIndex(ReadSite(shim.ledger().region(), site), LinesFromHelper).OriginOf(site);
}

}  // namespace cumemshim
