#include "shim/kernel/call_marker.h"

#include "reporter/findings/build_report.h"
#include "reporter/formats/text.h"
#include "shim/process/guard.h"
#include "shim/process/log.h"
#include "shim/process/throttle.h"

namespace cumemshim {
namespace {

constinit Throttle warning_throttle;

}  // namespace

void NoteAdmission(CallMarker& marker, int device, Bytes growth, const Admission& admission) {
  marker.device = device;
  if (admission.refused) marker.denied = Cause::kBudget;
  if (!admission.warn || marker.warning) return;
  marker.warning = {.type = EventType::kWarning,
                    .cause = admission.cause,
                    .device = device,
                    .requested = growth,
                    .committed = admission.committed,
                    .limit = admission.limit};
  // Written before the request is forwarded, in case the machine does not come back from it.
  marker.warning_printed = warning_throttle.Allows();
  if (marker.warning_printed) {
    Guard([&] { Log(LogLevel::kWarn, {Headline(DescribeEvent(*marker.warning))}); });
  }
}

}  // namespace cumemshim
