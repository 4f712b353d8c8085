#include "shim/kernel/call_marker.h"

#include "pool/budget/cause.h"
#include "reporter/findings/build_report.h"
#include "reporter/formats/text.h"
#include "shim/process/guard.h"
#include "shim/process/log.h"
#include "shim/process/throttle.h"

namespace cumemshim {
namespace {

constinit Throttle warning_throttle;

}  // namespace

Bytes CallMarker::TakeHeld(int gpu, Bytes most) {
  Bytes taken = 0;
  for (Hold& hold : holds) {
    const Bytes part = hold.device == gpu ? std::min(hold.bytes, most - taken) : 0;
    hold.bytes -= part;
    taken += part;
  }
  return taken;
}

void NoteAdmission(CallMarker& marker, const Ledger& ledger, int device, Need need, Bytes growth,
                   const Admission& admission) {
  marker.device = device;
  if (admission.refused) marker.denial = {need, growth, admission.gauge};
  if (!admission.warn || marker.warning) return;
  marker.warning = {
      device, need, growth, admission.gauge,
      CauseOf(ledger.account(device), admission.gauge, admission.gauge.Shortfall(growth))};
  // Written before the request is forwarded, in case the machine does not come back from it.
  marker.warning->printed = warning_throttle.Allows();
  if (marker.warning->printed) {
    Guard([&] { Log(LogLevel::kWarn, {Headline(DescribeEvent(marker.warning->AsEvent()))}); });
  }
}

}  // namespace cumemshim
