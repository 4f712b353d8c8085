#include "shim/system/monitor.h"

#include <pthread.h>
#include <atomic>
#include <csignal>
#include <thread>
#include "shim/pressure/alerts.h"
#include "shim/process/guard.h"
#include "shim/process/log.h"
#include "shim/process/shim.h"

namespace cumemshim {
namespace {

constexpr std::chrono::milliseconds kPeriod(100);
// Reading debugfs holds up nvmap for every process.
constexpr int kPeriodsBetweenAudits = 5;

constinit std::atomic<bool> stopped = false;

void WatchRam(Shim& shim) {
  RamAccount& ram = *shim.ledger().ram();
  ram.Figures();
  const Admission admission = ram.Admit(0, /*may_refuse=*/false, 0);
  if (!admission.warn || stopped) return;
  CallMarker no_call;
  NoteAdmission(no_call, shim.ledger(), 0, Need::kAllocation, 0, admission);
  if (no_call.warning)
    AlertWarning(shim, *no_call.warning, SiteId::kUnknown, /*call_failed=*/false);
}

// A request may be under way, or a free not yet have reached its last reference, so only a
// difference that lasts counts.
void AuditNvmap(Shim& shim, int& disagreements) {
  for (int device = 0; device < shim.ledger().device_count(); ++device) {
    const DeviceAccount& account = shim.ledger().account(device);
    if (account.stack() != DriverStack::kNvmap || !account.TrustsKernel()) continue;
    const Bytes ours = account.committed();
    const std::optional<Bytes> theirs = shim.system_files().NvmapFigure();
    if (!theirs || account.committed() != ours) continue;
    // nvmap also lists registered and imported memory.
    const auto& sides = shim.ledger().region().sides;
    const Bytes registered =
        SaturatingSub(sides[Index(Side::kPinned)].now,
                      shim.ledger().region().devices[device].in_use[Index(Purpose::kPinned)]);
    const Bytes slack = std::max(16 * kMiB, ours / 20);
    const bool agrees = *theirs + slack >= ours &&
                        *theirs <= ours + slack + registered + sides[Index(Side::kImported)].now;
    disagreements = agrees ? 0 : disagreements + 1;
    if (disagreements == 3) shim.pool().StopTrustingKernel(device, Distrust::kDebugfsDisagrees);
  }
}

void* Run(void* data) {
  Shim& shim = *static_cast<Shim*>(data);
  pthread_setname_np(pthread_self(), "cumemshim");
  int disagreements = 0;
  for (std::uint64_t period = 1; !stopped; ++period, std::this_thread::sleep_for(kPeriod)) {
    Guard([&] {
      WatchRam(shim);
      if (period % kPeriodsBetweenAudits == 0) AuditNvmap(shim, disagreements);
    });
  }
  return nullptr;
}

}  // namespace

void StartMonitor(Shim& shim) {
  sigset_t all;
  sigset_t previous;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &previous);
  pthread_t thread{};
  const int error = pthread_create(&thread, nullptr, Run, &shim);
  pthread_sigmask(SIG_SETMASK, &previous, nullptr);
  if (error != 0)
    return Log(LogLevel::kWarn,
               {"no thread could be started, so RAM is watched only at allocations"});
  pthread_detach(thread);
}

void StopMonitor() { stopped = true; }

}  // namespace cumemshim
