// The start of CUDA, the work that contexts do, and their end, which frees memory with no call
// for it.
#include "shim/hooks/allocation.h"
#include "shim/hooks/handlers.h"
#include "shim/hooks/slabs.h"
#include "shim/process/guard.h"
#include "shim/process/lifecycle.h"

namespace cumemshim {
namespace {

// A refusal halfway through can leave the GPU unusable, so the whole context is judged first.
bool ForwardCreation(Interception& interception, CUdevice device, bool is_primary) {
  Shim& shim = interception.shim();
  if (!shim.ledger().HasDevice(device)) return false;
  interception.marker.creates_context = true;
  interception.marker.device = device;
  if (!shim.predicts_needs()) return interception.ForwardTimed();

  ContextCosts& costs = shim.context_costs(device);
  std::unique_lock one_primary(costs.primary_mutex(), std::defer_lock);
  if (is_primary) one_primary.lock();
  const bool is_new = !is_primary || !shim.driver().PrimaryContextIsActive(device);
  if (is_new) interception.Reserve(device, Need::kContext, costs.size());
  if (!interception.ForwardTimed()) return false;
  if (is_new) costs.Measured(interception.marker.granted);
  return true;
}

// The site that a new context's memory and time are charged to.
SiteId NewContextSite(Interception& interception, CUdevice device) {
  const SiteId site = interception.HiddenSite(Purpose::kContext, device);
  interception.CountTime(site);
  WatchForExit();
  return site;
}

void NotePrimary(Interception& interception, CUdevice device) {
  Shim& shim = interception.shim();
  if (shim.contexts().PrimaryIsActive(device)) return;
  shim.contexts().PrimaryStarted(device, NewContextSite(interception, device));
  shim.fallback().RefreshAll();
}

void OpenStores(Shim& shim, CUcontext context, CUdevice device) {
  Stores& stores = shim.pool().stores();
  stores.Open(HandleOf(context), device,
              [&](const BlockStore& vacant) { shim.free_wait().ForgetDecoy(vacant); });
}

// Forwards a call that may drop the last reference to a primary context; only the driver knows.
void ForwardRelease(Interception& interception, int first_device, int end_device,
                    absl::FunctionRef<bool()> forward) {
  Shim& shim = interception.shim();
  std::vector<std::unique_lock<std::recursive_mutex>> still;
  std::vector<std::pair<int, Breakdown>> before;
  for (int device = first_device; device < end_device; ++device) {
    if (!shim.ledger().HasDevice(device)) continue;
    still.push_back(KeepSlabsStill(shim, device));
    before.emplace_back(device, shim.ledger().account(device).Read().now);
  }
  interception.marker.ends_context = true;
  if (!forward()) return;
  for (const auto& [device, figures] : before) {
    if (!shim.driver().PrimaryContextIsActive(device))
      shim.contexts().PrimaryEnded(device, figures);
  }
}

void ForwardEnd(Interception& interception, CUcontext context) {
  Shim& shim = interception.shim();
  const std::optional<Contexts::Context> known = shim.contexts().Find(HandleOf(context));
  if (!known) return;
  const auto still = KeepSlabsStill(shim, known->device);
  const Breakdown before = shim.ledger().account(known->device).Read().now;
  interception.marker.ends_context = true;
  ForwardDestroy(interception, Kind::kContext, AddressOf(context));
  if (interception.Forward()) shim.contexts().Destroyed(HandleOf(context), *known, before);
}

}  // namespace

CUresult Init(const Call& call) {
  Shim* const shim = Shim::Tracking() == nullptr ? Shim::Get() : nullptr;
  if (shim == nullptr) return call.forward();
  Guard([&] { shim->ReadSettings(); });
  const CUresult result = call.forward();
  if (result == CUDA_SUCCESS) Guard([&] { shim->AttachDevices(); });
  return result;
}

CUresult PrimaryRetain(const Call& call, CUcontext* out, CUdevice device) {
  return Intercept(call, Purpose::kContext, [&](Interception& interception) {
    const auto still = KeepSlabsStill(interception.shim(), device);
    if (!ForwardCreation(interception, device, /*is_primary=*/true)) return;
    NotePrimary(interception, device);
    OpenStores(interception.shim(), *out, device);
  });
}

CUresult PrimaryMayEnd(const Call& call, CUdevice device) {
  return Intercept(call, Purpose::kContext, [&](Interception& interception) {
    if (!interception.shim().ledger().HasDevice(device)) return;
    ForwardRelease(interception, device, device + 1, [&] { return interception.Forward(); });
  });
}

CUresult ContextCreate(const Call& call, CUcontext* out, CUdevice device) {
  return Intercept(call, Purpose::kContext, [&](Interception& interception) {
    Shim& shim = interception.shim();
    const auto still = KeepSlabsStill(shim, device);
    if (!ForwardCreation(interception, device, /*is_primary=*/false)) return;
    shim.contexts().Created(HandleOf(*out), device, NewContextSite(interception, device));
    RecordObject(interception, Kind::kContext, AddressOf(*out));
    OpenStores(shim, *out, device);
    shim.fallback().RefreshAll();
  });
}

CUresult ContextDestroy(const Call& call, CUcontext context) {
  return Intercept(call, Purpose::kContext,
                   [&](Interception& interception) { ForwardEnd(interception, context); });
}

CUresult ContextAttach(const Call& call, CUcontext* out) {
  return Intercept(call, Purpose::kContext, [&](Interception& interception) {
    if (interception.Forward()) interception.shim().contexts().Attach(HandleOf(*out));
  });
}

// The last one destroys the context, and is how PyCUDA does that.
CUresult ContextDetach(const Call& call, CUcontext context) {
  return Intercept(call, Purpose::kContext, [&](Interception& interception) {
    Contexts& contexts = interception.shim().contexts();
    if (!contexts.Detach(HandleOf(context))) return ForwardEnd(interception, context);
    if (!interception.Forward()) contexts.Attach(HandleOf(context));
  });
}

// A green context holds a reference to the primary one, and owns no memory itself.
CUresult GreenContextCreate(const Call& call, void** out, CUdevice device) {
  return Intercept(call, Purpose::kContext, [&](Interception& interception) {
    const auto still = KeepSlabsStill(interception.shim(), device);
    if (!ForwardCreation(interception, device, /*is_primary=*/true)) return;
    NotePrimary(interception, device);
    RecordObject(interception, Kind::kContext, AddressOf(*out));
  });
}

CUresult GreenContextDestroy(const Call& call, void* context) {
  return Intercept(call, Purpose::kContext, [&](Interception& interception) {
    ForwardRelease(interception, 0, interception.shim().ledger().device_count(), [&] {
      return ForwardDestroy(interception, Kind::kContext, AddressOf(context));
    });
  });
}

CUresult SetLimit(const Call& call, CUlimit limit, size_t value) {
  return Intercept(call, Purpose::kContext, [&](Interception& interception) {
    if (interception.Forward() && limit == CU_LIMIT_MALLOC_HEAP_SIZE) {
      Shim& shim = interception.shim();
      shim.context_costs(interception.Device())
          .SetPendingHeap(HandleOf(shim.driver().CurrentContext()), value);
    }
  });
}

CUresult DoWork(const Call& call, CUfunction kernel) {
  return Intercept(call, Purpose::kCode, [&](Interception& interception) {
    interception.kernel = kernel;
    interception.NoteWork();
    interception.shim().contexts().NoteLaunch();
  });
}

}  // namespace cumemshim
