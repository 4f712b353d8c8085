#include "shim/hooks/intercept.h"

#include <utility>

#include "absl/cleanup/cleanup.h"

#include "shim/process/guard.h"

namespace cumemshim {

CUresult Intercept(const Call& call, Purpose purpose, absl::FunctionRef<void(Interception&)> work) {
  Shim* const shim = in_bookkeeping ? nullptr : Shim::TrackingOrLateStart();
  if (shim == nullptr) return call.forward();
  for (int attempt = 0;; ++attempt) {
    Interception interception(*shim, call, purpose, attempt != 0);
    Guard([&] { work(interception); });
    const CUresult result = interception.Finish();
    if (!interception.RanShort() || !interception.Relieve(attempt)) return result;
  }
}

Interception::Interception(Shim& shim, const Call& call, Purpose purpose, bool is_retry)
    : marker{.purpose = purpose, .site = std::nullopt},
      shim_(shim),
      call_(call),
      is_retry_(is_retry) {
  if (!shim.may_refuse()) return;
  // Only the current context's local memory can be put back.
  const int device = shim.driver().CurrentDevice();
  if (!shim.ledger().HasDevice(device) || !shim.ledger().account(device).MayRefuse()) return;
  marker.guarded_device = device;
  if (ContextCosts& costs = shim.context_costs(device); costs.AnyPendingHeap()) {
    const Bookkeeping active(true);
    marker.heap_size = costs.PendingHeap(HandleOf(shim.driver().CurrentContext()));
  }
}

bool Interception::Reserve(int device, Need need, Bytes bytes) {
  const Admission admission = shim_.ledger().account(device).Admit(bytes, /*may_refuse=*/true);
  marker.holds.push_back({device, admission.held});
  Judged(device, need, bytes, admission);
  return !admission.refused;
}

void Interception::Judged(int device, Need need, Bytes bytes, const Admission& admission) {
  NoteAdmission(marker, shim_.ledger(), device, need, bytes, admission);
  if (!admission.refused) return;
  marker.denial = {need, bytes, admission.gauge, /*before_driver=*/true};
  Fail(CUDA_ERROR_OUT_OF_MEMORY);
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
  if (marker.granted != 0 || marker.denial || !marker.holds.empty() || RanShort()) {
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
