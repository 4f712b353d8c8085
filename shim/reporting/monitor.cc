#include "shim/reporting/monitor.h"

#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <csignal>
#include <cstdint>
#include <optional>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "pool/base/lock.h"
#include "pool/base/units.h"
#include "reporter/findings/merge.h"
#include "reporter/io/report_paths.h"
#include "shim/core/shim.h"
#include "shim/kernel/call_marker.h"
#include "shim/os/guard.h"
#include "shim/os/log.h"
#include "shim/os/own_thread.h"
#include "shim/reporting/alerts.h"
#include "shim/reporting/reports.h"

namespace cumemshim {
namespace {

constinit Mutex export_mutex;
constinit bool exports_stopped ABSL_GUARDED_BY(export_mutex) = false;

// Returns whether the report at this path is kept up to date while the program runs.
bool IsExport(const std::string& path) {
  return FormatOfPath(path) == ReportFormat::kMetrics && !IsStream(path);
}

bool HasExports(const Settings& settings) {
  return std::any_of(settings.reports.begin(), settings.reports.end(), IsExport);
}

void Export(Shim& shim) {
  const Summary totals = SummaryOf(MakeTotals(shim));
  const ScopedLock lock(export_mutex);
  for (const std::string& path : shim.settings().reports) {
    // A failure is ignored here, since it was logged at the start or will be at exit.
    if (!exports_stopped && IsExport(path)) SaveReport(totals, path);
  }
}

// Waits for an export that is under way, so that it cannot replace the exit report.
void StopExports() {
  const ScopedLock lock(export_mutex);
  exports_stopped = true;
}

constexpr std::chrono::milliseconds kPeriod(100);
// Audits are spaced out, because reading debugfs holds up nvmap for every process.
constexpr int kPeriodsBetweenAudits = 5;

constinit std::atomic<bool> stopped = false;

// This is what the threads share. Opening files ten times a second would race with a host that
// closes a descriptor and expects to be given it again. So the polling thread has a table of
// descriptors of its own, and hands its warnings to the warning thread, which has the host's
// stderr.
struct Monitor {
  Shim& shim;
  Mutex mutex;
  std::condition_variable_any changed;
  std::optional<Usage> pending_warning ABSL_GUARDED_BY(mutex);
};

void UnshareDescriptors() {
  // The call has this number on every architecture, from Linux 5.9 on.
  constexpr long kCloseRange = 436;
  constexpr unsigned kUnshare = 2;
  syscall(kCloseRange, 0U, ~0U, kUnshare);
}

void WatchRam(Monitor& monitor) {
  RamAccount& ram = *monitor.shim.ledger().ram();
  ram.Figures();
  const std::optional<Usage> low = ram.PollForWarning();
  if (!low) return;
  const ScopedLock lock(monitor.mutex);
  monitor.pending_warning = low;
  monitor.changed.notify_one();
}

void* RunWarningThread(void* data) {
  Monitor& monitor = *static_cast<Monitor*>(data);
  for (;;) {
    ScopedLock lock(monitor.mutex);
    while (!monitor.pending_warning) monitor.changed.wait(monitor.mutex);
    const Admission admission{
        .warn = !stopped,
        .usage = std::exchange(monitor.pending_warning, std::nullopt).value_or(Usage{})};
    lock.unlock();
    Guard([&] {
      CallMarker no_call;
      monitor.shim.kernel_ledger.NoteAdmission(no_call, 0, Need::kAllocation, 0, admission);
      if (no_call.outcome.warning)
        AlertWarning(monitor.shim, *no_call.outcome.warning, SiteId::kUnknown,
                     /*call_failed=*/false);
    });
  }
}

// Returns whether nvmap's debugfs bears out our figure, or nothing if it cannot be read.
std::optional<bool> NvmapAgrees(Shim& shim, int device, Bytes ours) {
  // nvmap also lists registered and imported memory.
  const Region& region = shim.ledger().region();
  const Bytes registered = SaturatingSub(region.sides[Index(Side::kPinned)].now,
                                         region.devices[device].in_use[Index(Purpose::kPinned)]);
  const Bytes not_ours = registered + region.sides[Index(Side::kImported)].now;
  const Bytes slack = std::max(16 * kMiB, ours / 20);
  const auto is_between = [&](Bytes least, Bytes most) {
    return least <= ours + slack + not_ours && ours <= SaturatingAdd(most, slack);
  };

  const std::optional<Bytes> theirs = shim.system_files->NvmapFigure();
  if (!theirs) return std::nullopt;
  if (is_between(*theirs, *theirs)) return true;
  // That figure has a fraction of each shared buffer. Ours has all of it if this process made it,
  // and none of it otherwise, and nvmap does not say which.
  const std::optional<NvmapBuffers> buffers = shim.system_files->ListNvmapBuffers();
  return buffers &&
         is_between(buffers->exclusive, SaturatingAdd(buffers->exclusive, buffers->shared));
}

// Compares our figure with nvmap's own, and switches the GPU to estimates if they differ. Only a
// difference that lasts counts, since a request may be under way, or a freed buffer may still have
// a reference.
void AuditNvmap(Shim& shim, int& disagreements) {
  for (int device = 0; device < shim.ledger().device_count(); ++device) {
    const CommittedAccount& account = shim.ledger().account(device);
    if (account.stack() != DriverStack::kNvmap || !account.TrustsKernel()) continue;
    const Bytes ours = account.committed();
    const std::optional<bool> agrees = NvmapAgrees(shim, device, ours);
    if (!agrees || account.committed() != ours) continue;
    disagreements = *agrees ? 0 : disagreements + 1;
    if (disagreements == 3)
      shim.pool.estimator().StopTrustingKernel(device, FallbackReason::kDebugfsDisagrees);
  }
}

void* RunPollingThread(void* data) {
  Monitor& monitor = *static_cast<Monitor*>(data);
  UnshareDescriptors();
  int disagreements = 0;
  for (std::uint64_t period = 1; !stopped; ++period, std::this_thread::sleep_for(kPeriod)) {
    Guard([&] {
      WatchRam(monitor);
      if (period % kPeriodsBetweenAudits == 0) AuditNvmap(monitor.shim, disagreements);
    });
  }
  return nullptr;
}

// Exports have a thread of their own, since a slow disk must not hold up a warning.
void* RunExportThread(void* data) {
  Shim& shim = static_cast<Monitor*>(data)->shim;
  UnshareDescriptors();
  for (; !stopped;
       std::this_thread::sleep_for(std::chrono::seconds(shim.settings().refresh_seconds)))
    Guard([&] { Export(shim); });
  return nullptr;
}

}  // namespace

void StartMonitor(Shim& shim, bool watches_ram) {
  std::vector<void* (*)(void*)> jobs;
  if (watches_ram) jobs = {RunWarningThread, RunPollingThread};
  if (HasExports(shim.settings())) jobs.push_back(RunExportThread);
  if (jobs.empty()) return;
  auto* const monitor = new Monitor{shim};
  bool started = true;
  for (const auto work : jobs) started = started && StartOwnThread(work, monitor);
  if (!started)
    Log(LogLevel::kWarn, {"no thread could be started, so RAM is watched only at allocations, and "
                          "metrics are written only at exit"});
}

void StopMonitor() {
  stopped = true;
  StopExports();
}

}  // namespace cumemshim
