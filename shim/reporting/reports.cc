#include "shim/reporting/reports.h"

#include <unistd.h>

#include <algorithm>
#include <chrono>

#include "reporter/build/build_report.h"
#include "reporter/findings/site_index.h"
#include "reporter/formats/formats.h"
#include "reporter/formats/text_util.h"
#include "reporter/io/files.h"
#include "shim/driver/unwrapped.h"
#include "shim/os/exported_descriptor.h"
#include "shim/os/heap.h"
#include "shim/os/host_process.h"
#include "shim/os/own_memory.h"
#include "shim/os/quiet_io.h"
#include "shim/stacks/line_helper.h"

namespace cumemshim {
namespace {

// Returns a sentence for each reason why the report may be incomplete.
std::vector<std::string> BlindSpots(Shim* shim, const Report& report) {
  if (shim == nullptr) {
    return {report.at_exit
                ? "CUDA started out of the shim's sight, perhaps in a library loaded with "
                  "RTLD_DEEPBIND: nothing was observed"
                : "CUDA has not started: nothing was observed"};
  }
  std::vector<std::string> spots;
  for (const std::string& name : UnwrappedAllocators()) {
    spots.push_back("the program was given a form of " + name + " that this version does not wrap");
  }
  if (report.audit && report.audit->missed != 0) {
    spots.push_back("CUPTI saw " + FormatBytes(report.audit->missed_bytes) + " in " +
                    FormatCount(report.audit->missed, "allocation") + " that the ledger missed");
  }
  if (!shim->group_problem.empty()) spots.push_back(shim->group_problem);
  if (shim->ledger().ram()->HasFloor() &&
      shim->ledger().ram()->Read().limiter != Limiter::kSystemRam) {
    spots.emplace_back("available RAM could not be read, so CUMEMSHIM_MIN_AVAILABLE did nothing");
  }
  if (HadInternalFailure()) spots.emplace_back("after an internal failure, some calls were missed");
  return spots;
}

}  // namespace

Report MakeReport(Shim* shim, const Configuration& configuration, bool at_exit) {
  const QuietIo quiet;
  Report report{
      .pid = getpid(), .job = configuration.job, .command = CommandLine(), .at_exit = at_exit};
  Snapshot snapshot;
  if (shim != nullptr) {
    // At exit the driver has shut down, and is left alone.
    if (!at_exit) shim->fallback.RefreshAll();
    shim->pool.exported().Poll(IsStillExported);
    shim->rejected_frees.Flush();
    report.audit = shim->audit.Read(/*flush=*/!at_exit);
    const auto start = std::chrono::system_clock::now().time_since_epoch() -
                       std::chrono::nanoseconds(shim->ledger().Now());
    report.start_time = std::chrono::duration<double>(start).count();
    report.group = shim->settings().group;
    report.pool.mode = EnumName(shim->settings().pool);
    report.pool.pending = shim->pool.caches().Pending();
    report.shim_memory = OwnMemory(shim->ledger().region());
    {
      const ScopedLock lock(shim->census_mutex);
      report.largest_tensors = shim->largest_tensors;
    }
    // Measuring fragmentation takes a copy of every block, so it is left out when our heap is full.
    snapshot = HeapRanOut() ? ReadSnapshot(shim->ledger(), shim->ledger().Now(), {})
                            : shim->pool.TakeSnapshot();
  }
  report.blind_spots = BlindSpots(shim, report);
  report.missed_calls = HadInternalFailure() || (report.audit && report.audit->missed != 0);
  return BuildReport(std::move(report), snapshot, configuration.criteria, LinesFromHelper);
}

Report MakeTotals(Shim& shim) {
  return BuildReport({.pid = getpid(),
                      .job = shim.configuration.job,
                      .command = shim.ledger().region().process.command.data(),
                      .at_exit = false},
                     ReadTotals(shim.ledger(), shim.ledger().Now()), {}, nullptr);
}

int SaveReport(const Summary& summary, const std::string& path) {
  const QuietIo quiet;
  return WriteReportFile(summary, path);
}

EventReport DescribeNow(const Region& region, const Event& event, const Holders& holders) {
  const QuietIo quiet;
  const Snapshot snapshot = ReadSitesOf(region, event, holders);
  return DescribeEvent(event, holders, SiteIndex(snapshot, LinesFromHelper));
}

std::string OwnerOf(const Region& region, SiteId site) {
  const QuietIo quiet;
  const Snapshot snapshot = ReadSites(region, {site});
  return SiteIndex(snapshot, NoSourceLines).OriginOf(site).owner;
}

Report DescribeGrowth(const Snapshot& growing) {
  const QuietIo quiet;
  return BuildReport({.at_exit = false}, growing, {}, LinesFromHelper);
}

}  // namespace cumemshim
