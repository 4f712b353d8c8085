#include "shim/hooks/intercept.h"

#include <utility>

#include "absl/cleanup/cleanup.h"
#include "reporter/findings/build_report.h"
#include "reporter/formats/phrases.h"
#include "shim/process/guard.h"
#include "shim/process/log.h"
#include "shim/process/reports.h"
#include "shim/process/throttle.h"

namespace cumemshim {
namespace {

constinit std::array<Throttle, kEventTypeCount> throttles;

}  // namespace

CUresult Intercept(const Call& call, Purpose purpose, absl::FunctionRef<void(Interception&)> work) {
  Shim* const shim = Shim::TrackingOrLateStart();
  if (shim == nullptr) return call.forward();
  Interception interception(*shim, call, purpose);
  Guard([&] { work(interception); });
  return interception.Finish();
}

bool Interception::Forward() {
  if (!result_) {
    const absl::Cleanup unmark = [outer = std::exchange(current_call, &marker)] {
      current_call = outer;
    };
    errno = errno_;
    result_ = call_.forward();
    errno_ = errno;
  }
  return result_ == CUDA_SUCCESS;
}

CUresult Interception::Finish() {
  Forward();
  if (marker.grew || marker.warning || result_ == CUDA_ERROR_OUT_OF_MEMORY) {
    Guard([&] { FollowUp(); });
  }
  errno = errno_;
  return *result_;
}

SiteId Interception::Site(Kind kind, int device) {
  if (!site_) {
    kind_ = kind;
    site_ = shim_.CaptureSite(call_.name, kind, device);
  }
  return *site_;
}

void Interception::Alert(Event event) {
  event.site = Site(Kind::kOther, event.device);
  if (shim_.pool().Record(event) && throttles[Index(event.type)].Allows() &&
      Logs(LogLevel::kWarn)) {
    Log(LogLevel::kWarn, DescribeInText(DescribeEvent(event, DescribeSite(shim_, event.site))));
  }
}

void Interception::FollowUp() {
  const int current = shim_.driver().CurrentDevice();
  const int device = shim_.ledger().HasDevice(marker.device) ? marker.device
                     : shim_.ledger().HasDevice(current)     ? current
                                                             : 0;
  // Other processes change what the device can give. Next to a kernel request, asking is cheap.
  if (device == current) {
    if (const auto free = shim_.driver().FreeMemory())
      shim_.ledger().account(device).SetFree(*free);
  }
  if (marker.warning) {
    marker.warning->site = Site(Kind::kOther, device);
    shim_.pool().Record(*marker.warning);
    if (marker.warning_printed && Logs(LogLevel::kWarn)) {
      Log(LogLevel::kWarn, {kIndent + CallChain(DescribeSite(shim_, marker.warning->site))});
    }
  }
  if (result_ == CUDA_ERROR_OUT_OF_MEMORY) Alert(OutOfMemory(device));
}

Event Interception::OutOfMemory(int device) const {
  const DeviceAccount& account = shim_.ledger().account(device);
  Cause cause = marker.denied;
  if (kind_ == Kind::kPinned || kind_ == Kind::kRegistered || kind_ == Kind::kHostVirtual) {
    cause = Cause::kPinnedHost;
  } else if (cause == Cause::kUnknown &&
             requested > SaturatingSub(account.capacity(), account.committed())) {
    cause = Cause::kDeviceFull;
  }
  return {.type = EventType::kOom,
          .cause = cause,
          .device = device,
          .requested = requested,
          .committed = account.committed(),
          .limit = cause == Cause::kBudget ? account.limit() : account.capacity()};
}

}  // namespace cumemshim
