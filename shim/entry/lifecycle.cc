#include "shim/entry/lifecycle.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "reporter/findings/merge.h"
#include "reporter/formats/json.h"
#include "reporter/formats/text.h"
#include "reporter/io/files.h"
#include "reporter/io/run_mailbox.h"
#include "reporter/state/ending.h"
#include "shim/entry/nvtx.h"
#include "shim/entry/startup.h"
#include "shim/os/fork_gate.h"
#include "shim/os/host_process.h"
#include "shim/os/large_stack.h"
#include "shim/os/loader.h"
#include "shim/os/log.h"
#include "shim/os/quiet_io.h"
#include "shim/reporting/monitor.h"
#include "shim/reporting/reference_check.h"
#include "shim/reporting/reports.h"

namespace cumemshim {
namespace {

// This is the process that the handlers are for. It is compared with getpid(), because a child that
// is made without fork() runs no fork handler.
constinit pid_t owner_pid = 0;
constinit bool was_forked = false;
// This time and the pid name the process in the run's mailbox. A pid alone would not do, since pids
// are reused and survive exec.
constinit std::uint64_t announced_at = 0;

// Does nothing, and does not call `contents`, unless `cumemshim run` started this process.
void PostToRun(const Settings& settings, const char* extension, TextSource contents) {
  const RunMailbox mailbox(settings.run_dir, settings.run_overflow);
  const QuietIo quiet;
  if (mailbox.Exists())
    mailbox.Post(absl::StrCat(getpid(), "-", announced_at, extension), contents);
}

// Makes the exit report, writes its files and prints it. Returns the exit status that a failed gate
// asks for, or 0.
int Publish(Shim* shim, const Configuration& configuration, int exit_status) {
  const Settings& settings = configuration.settings;
  Summary summary = SummaryOf(MakeReport(shim, configuration, /*at_exit=*/true));
  Report& report = summary.processes[0];
  report.exit_status = exit_status;
  report.unwritten_messages = UnwrittenMessages();
  for (const std::string& path : settings.reports) {
    if (const int error = SaveReport(summary, path); error != 0) {
      Log(LogLevel::kWarn, {absl::StrCat("could not write ", path, ": ", std::strerror(error))});
    }
  }
  PostToRun(settings, ".json", [&](TextSink sink) { WriteJson(summary, sink); });
  if (!report.job.HasPeers())
    PostToRun(settings, ".verdict", [&](TextSink sink) { sink(summary.verdict); });
  report.follows_log = true;
  FlushHostStdout();
  LogText(summary.verdict == "pass" ? LogLevel::kInfo : LogLevel::kWarn,
          ToText(summary, Detail::kBrief));
  return summary.verdict == "fail" ? settings.exit_code : 0;
}

// Returns whether /proc/self/maps mentions `name`. It avoids our heap, whose first use would be
// much of our cost to a program that never starts CUDA.
bool HasMapped(std::string_view name) {
  static constinit std::array<char, 64 * kKiB> text{};
  const Descriptor maps(open("/proc/self/maps", O_RDONLY | O_CLOEXEC));
  for (std::size_t kept = 0;;) {
    const ssize_t got = read(maps.get(), &text[kept], text.size() - kept);
    if (got <= 0) return false;
    const std::string_view part(text.data(), kept + got);
    if (part.find(name) != std::string_view::npos) return true;
    kept = std::min(name.size(), part.size());
    std::memmove(text.data(), part.end() - kept, kept);
  }
}

bool CudaStartedUnseen() {
  // A forked child is not examined, since the loader's lock may be held by a thread that no longer
  // exists. It is too late to ask the driver itself, but only an initialised one maps nvidia-uvm.
  if (was_forked || !DriverMayBeLoaded() || !HasMapped("nvidia-uvm")) return false;
  // When the library is preloaded twice, the first copy sees everything.
  return IsOurs(FindQuietly(RTLD_DEFAULT, "cumemshim_write_report"));
}

int FinishTracking(Shim& shim, int exit_status) {
  StopMonitor();
  const int status = Publish(&shim, shim.configuration, exit_status);
  shim.state_file.Remove();
  return status;
}

int ReportUnseenStart(int exit_status) {
  const Configuration configuration = Configure();
  return configuration.errors.empty() ? Publish(nullptr, configuration, exit_status)
                                      : kBadSettingStatus;
}

int ReportAtExit(int exit_status) {
  Shim* const shim = TrackingShim();
  int status = 0;
  // This has been done already if the process ever had a context.
  if (shim != nullptr) CheckReferencesOnce(*shim);
  if (shim != nullptr || CudaStartedUnseen())
    RunOnLargeStack([&] {
      status =
          shim != nullptr ? FinishTracking(*shim, exit_status) : ReportUnseenStart(exit_status);
    });
  return status;
}

// Returns the exit status to use if no report can be made, in which case no gate can pass.
int StatusWithoutReport() {
  const Shim* const shim = TrackingShim();
  return shim != nullptr && shim->settings().fail_on.Any() ? shim->settings().exit_code : 0;
}

void OnExit(int status, void* /*unused*/) {
  if (getpid() != owner_pid) return;
  int gate_status = StatusWithoutReport();
  if (!InBookkeeping()) {
    Guard([&] {
      const NoCancellation no_cancellation;
      gate_status = ReportAtExit(status & 0xff);
    });
  } else if (TrackingShim() != nullptr && Logs(LogLevel::kWarn)) {
    WriteToStderr(
        "cumemshim: no report: a signal handler called exit while the ledger was being changed\n");
  }
  // glibc lets a handler call exit again: the remaining handlers run and streams are flushed.
  if (gate_status != 0 && (status & 0xff) == 0) std::exit(gate_status);
}

void InForkedChild() {
  AfterForkInChild();
  was_forked = true;
  owner_pid = getpid();
  ForgetParentsShim();
}

[[gnu::constructor]] void OnLoad() {
  JoinProcess();
  OfferToNvtx();
}

}  // namespace

void JoinProcess() {
  static constinit std::atomic<bool> joined = false;
  if (joined.exchange(true)) return;
  owner_pid = getpid();
  // A handler given to on_exit this early runs after every static destructor, those of libraries
  // included. One given to atexit would run before them, and report their memory as leaked.
  on_exit(OnExit, nullptr);
  pthread_atfork(BeforeFork, AfterForkInParent, InForkedChild);
  RememberStderr();
  RememberStart();
}

void AnnounceToRun(const Settings& settings, const std::string& state_file) {
  announced_at = MonotonicNanoseconds();
  LinkStateFile(settings.run_dir, state_file);
  PostToRun(settings, ".started", [&](TextSink sink) { sink(state_file); });
}

}  // namespace cumemshim
