#include "shim/hooks/intercept.h"

#include <utility>

#include "absl/cleanup/cleanup.h"
#include "shim/process/guard.h"

namespace cumemshim {

CUresult Intercept(const Call& call, Purpose purpose, absl::FunctionRef<void(Interception&)> work) {
  Shim* const shim = in_bookkeeping ? nullptr : Shim::TrackingOrLateStart();
  if (shim == nullptr) return call.forward();
  Interception interception(*shim, call, purpose);
  Guard([&] { work(interception); });
  return interception.Finish();
}

bool Interception::Forward() {
  if (!result_) {
    const Bookkeeping paused(false);
    const absl::Cleanup unmark = [outer = std::exchange(current_call, &marker)] {
      current_call = outer;
    };
    errno = errno_;
    result_ = call_.forward();
    errno_ = errno;
  }
  return result_ == CUDA_SUCCESS;
}

bool Interception::ForwardTimed() {
  const std::uint64_t start = shim_.ledger().Now();
  const bool succeeded = Forward();
  nanoseconds_ = shim_.ledger().Now() - start;
  return succeeded;
}

CUresult Interception::Finish() {
  Forward();
  if (marker.grew || marker.warning || result_ == CUDA_ERROR_OUT_OF_MEMORY) {
    Guard([&] { FollowUp(); });
  }
  errno = errno_;
  return *result_;
}

int Interception::Device() const {
  const Ledger& ledger = shim_.ledger();
  if (ledger.HasDevice(marker.device)) return marker.device;
  const int current = ledger.device_count() > 1 ? shim_.driver().CurrentDevice() : 0;
  return ledger.HasDevice(current) ? current : 0;
}

SiteId Interception::Site(Kind kind, int device) {
  if (!site_) {
    kind_ = kind;
    site_ = shim_.CaptureSite({.call = call_.name, .kind = kind, .device = device});
  }
  return *site_;
}

SiteId Interception::HiddenSite(Purpose purpose, int device) {
  const bool is_local = purpose == Purpose::kLocalMemory;
  const SiteId site = shim_.CaptureSite({.call = call_.name,
                                         .kind = Kind::kHidden,
                                         .device = device,
                                         .purpose = purpose,
                                         .kernel = is_local ? shim_.driver().NameOf(kernel) : ""});
  if (is_local) shim_.ledger().SetBytesPerThread(site, shim_.driver().StackSize());
  return site;
}

void Interception::NoteWork() const {
  if (shim_.contexts().AnyIdle()) {
    shim_.contexts().DidWork(HandleOf(shim_.driver().CurrentContext()), Device());
  }
}

}  // namespace cumemshim
