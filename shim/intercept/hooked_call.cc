#include "shim/intercept/hooked_call.h"

#include <map>

#include "shim/intercept/slabs.h"
#include "shim/os/large_stack.h"
#include "shim/reporting/alerts.h"

namespace cumemshim {

// Only the current context's local memory can be put back after a refusal.
void HookedCall::AllowRefusalsOnCurrentDevice() {
  const int device = shim_.driver.CurrentDevice();
  if (!shim_.ledger().HasDevice(device) || !shim_.ledger().account(device).MayRefuse()) return;
  marker.intent.refusable_device = device;
  if (ContextCosts& costs = shim_.context_costs[device]; costs.AnyPendingHeap()) {
    const Bookkeeping active(true);
    marker.intent.heap_size = costs.PendingHeap(HandleOf(shim_.driver.CurrentContext()));
  }
}

bool HookedCall::Reserve(int device, Need need, Bytes bytes) {
  CommittedAccount& account = shim_.ledger().account(device);
  // Releasing idle slabs waits for the GPU, which a launch must not do unless it would fail.
  if (shim_.pool.caches().MayRelease(device)) {
    shim_.capacity.Update(device);
    if (need == Need::kContext ? account.IsNearLimit(bytes) : bytes > account.ReadLimit().Room())
      ReleaseIdleSlabs(*this, device);
  }
  if (!account.MayRefuse()) return true;
  const Admission admission = account.Admit(bytes, /*may_refuse=*/true);
  marker.holds.Add(device, admission.held);
  ApplyAdmission(device, need, bytes, admission);
  return !admission.refused;
}

void HookedCall::ApplyAdmission(int device, Need need, Bytes bytes, const Admission& admission) {
  shim_.kernel_ledger.NoteAdmission(marker, device, need, bytes, admission);
  if (!admission.refused) return;
  marker.outcome.denial = {need, bytes, admission.usage, /*before_driver=*/true};
  Fail(CUDA_ERROR_OUT_OF_MEMORY);
}

int HookedCall::Device() const {
  const Ledger& ledger = shim_.ledger();
  if (ledger.HasDevice(marker.device)) return marker.device;
  const int current = ledger.device_count() > 1 ? shim_.driver.CurrentDevice() : 0;
  return ledger.HasDevice(current) ? current : 0;
}

SiteId HookedCall::HiddenSite(Purpose purpose, int device) {
  const bool is_local = purpose == Purpose::kLocalMemory;
  // In a launch, only the heap for malloc on the device counts as part of the context.
  const bool is_heap = purpose == Purpose::kContext && marker.intent.purpose == Purpose::kCode;
  const SiteKey key{.call = call_.name,
                    .kind = Kind::kHidden,
                    .device = device,
                    .purpose = purpose,
                    .kernel = is_local  ? shim_.driver.NameOf(request.kernel)
                              : is_heap ? kDeviceHeapName
                                        : ""};
  const SiteId site = shim_.stacks.Capture(key, shim_.settings().stack_depth);
  if (is_local) shim_.ledger().SetBytesPerThread(site, shim_.driver.StackSize());
  return site;
}

void HookedCall::NoteWorkOfCurrentContext() const {
  const Handle context = HandleOf(shim_.driver.CurrentContext());
  if (!shim_.contexts.IsKnownToWork(context, marker.device))
    shim_.contexts.DidWork(context, marker.device, Device());
}

// Does what was unsafe under the driver's locks: repairs, stacks, symbols and messages.
void HookedCall::FollowUp() {
  const KernelOutcome& outcome = marker.outcome;
  const bool was_refused = outcome.denial && outcome.denial->IsOursOnGpu();
  if (was_refused && outcome.lost_local_memory) {
    // Without its block of local memory every launch fails, and replaying a graph breaks the
    // context.
    marker.intent.restores_local_memory = true;
    InDriver([&] { shim_.driver.RestoreLocalMemory(); });
  }
  marker.holds.End(shim_.ledger());
  // The driver reports a refused device heap as a lack of resources.
  if (was_refused && outcome.denial->need == Need::kDeviceHeap && result_ != CUDA_SUCCESS)
    result_ = CUDA_ERROR_OUT_OF_MEMORY;
  if (outcome.granted_heap) {
    shim_.context_costs[marker.intent.refusable_device].SetPendingHeap(
        HandleOf(shim_.driver.CurrentContext()), 0);
  }

  const int device = Device();
  AttributeHiddenMemory();
  if (RanShort() || shim_.capacity.IsStale(device)) shim_.capacity.Update(device);
  if (!outcome.warning) return;
  const Warning& warning = *outcome.warning;
  const SiteId site = Site(Kind::kOther, device);
  RunOnLargeStack([&] { AlertWarning(shim_, warning, site, result_ == CUDA_ERROR_OUT_OF_MEMORY); });
}

// Captures one stack for each kind of memory that the driver took for itself during the call.
void HookedCall::AttributeHiddenMemory() {
  std::map<std::pair<Purpose, int>, SiteId> sites;
  for (const HiddenMemory& hidden : marker.outcome.hidden) {
    if (hidden.site != SiteId::kUnknown) {
      shim_.kernel_ledger.Attribute(hidden, hidden.site);
      continue;
    }
    const auto [entry, is_new] = sites.try_emplace({hidden.purpose, hidden.device});
    if (is_new) entry->second = HiddenSite(hidden.purpose, hidden.device);
    shim_.kernel_ledger.Attribute(hidden, entry->second);
  }
}

}  // namespace cumemshim
