#include "shim/kernel/call_marker.h"

#include "pool/budget/cause.h"
#include "reporter/findings/build_report.h"
#include "reporter/formats/text.h"
#include "shim/process/guard.h"
#include "shim/process/log.h"
#include "shim/process/reports.h"
#include "shim/process/shim.h"
#include "shim/process/throttle.h"

namespace cumemshim {
namespace {

constinit Throttle warning_throttle;
constinit Throttle ram_throttle(32);

// All this comes before the request is forwarded, in case the machine does not come back from it.
[[gnu::noinline]] void Announce(Warning& warning, std::optional<SiteId> site) {
  Shim* const shim = Shim::Tracking();
  Event event = warning.AsEvent();
  if (shim != nullptr && site) {
    event.site = *site;
    shim->pool().Record(event);
    warning.recorded = true;
  }
  if (warning.printed) Log(LogLevel::kWarn, {Headline(DescribeEvent(event))});
  // This holds up the driver's other threads, which only a machine in danger is worth.
  if (shim == nullptr || warning.gauge.limiter != Limiter::kSystemRam) return;
  shim->ledger().ram()->Figures();
  SyncStderr();
  shim->state_file().Sync();
}

}  // namespace

void NoteAdmission(CallMarker& marker, const Ledger& ledger, int device, Need need, Bytes growth,
                   const Admission& admission) {
  marker.device = device;
  if (admission.refused) marker.denial = {need, growth, admission.gauge};
  // One call can cross two lines, and that for RAM must not go unsaid.
  if (!admission.warn || (marker.warning && admission.gauge.limiter != Limiter::kSystemRam)) return;
  marker.warning = {
      device, need, growth, admission.gauge,
      CauseOf(ledger.account(device), admission.gauge, admission.gauge.Shortfall(growth))};
  Warning& warning = *marker.warning;
  warning.on_host = marker.pins_beside || admission.gauge.limiter == Limiter::kHostBudget;
  const bool is_about_ram = admission.gauge.limiter == Limiter::kSystemRam;
  warning.printed = (is_about_ram ? ram_throttle : warning_throttle).Allows();

  Guard([&] { PauseToReport([&] { Announce(warning, marker.site); }); });
}

}  // namespace cumemshim
