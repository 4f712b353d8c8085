// The hooks for the start of contexts, the work that they do, and their end. The end of a context
// frees its memory without a call for each block.
#include <cuda.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "shim/core/shim.h"
#include "shim/driver/free_wait.h"
#include "shim/driver/queries.h"
#include "shim/hooks/allocation.h"
#include "shim/hooks/handlers.h"
#include "shim/intercept/hooked_call.h"
#include "shim/intercept/intercept.h"
#include "shim/intercept/layout_check.h"
#include "shim/intercept/slabs.h"
#include "shim/intercept/spill.h"
#include "shim/os/guard.h"
#include "shim/reporting/reference_check.h"

namespace cumemshim {
namespace {

// Forwards a call that may create a context, and returns whether it succeeded. A refusal halfway
// through can leave the GPU unusable, so the whole context is admitted first.
bool ForwardCreation(HookedCall& hooked, CUdevice device, bool is_primary) {
  Shim& shim = hooked.shim();
  if (!shim.ledger().HasDevice(device)) return false;
  hooked.marker.intent.creates_context = true;
  hooked.marker.device = device;
  if (!hooked.PredictsNeeds()) return hooked.CallDriverTimed();

  ContextCosts& costs = shim.context_costs[device];
  std::unique_lock one_primary(costs.primary_mutex(), std::defer_lock);
  if (is_primary) one_primary.lock();
  const bool is_new = !is_primary || !shim.driver.PrimaryContextIsActive(device);
  if (is_new) hooked.Reserve(device, Need::kContext, costs.size());
  if (!hooked.CallDriverTimed()) return false;
  if (is_new) costs.Measured(hooked.marker.outcome.granted);
  return true;
}

// References must be checked while the program's globals still exist, and CUPTI's last records must
// be collected while the driver is still there.
void OnExitBegins() {
  Shim* const shim = CudaShim();
  // A child that was made without fork() has run no fork handler, and is known by its pid.
  if (shim == nullptr || InBookkeeping() || getpid() != shim->region.process.pid) return;
  Guard([&] {
    shim->audit.Stop();
    CheckReferencesOnce(*shim);
  });
}

// Installs the exit handler. That is done once there is a context, so that the handler runs before
// the runtime and the driver shut down.
void WatchForExit() {
  static constinit std::atomic<bool> watching = false;
  if (!watching.exchange(true)) std::atexit(OnExitBegins);
}

// Returns the site that a new context's memory and time are charged to.
SiteId NewContextSite(HookedCall& hooked, CUdevice device) {
  const SiteId site = hooked.HiddenSite(Purpose::kContext, device);
  hooked.CountTime(site);
  WatchForExit();
  return site;
}

// `context` is null if the program was given no handle to it.
void NotePrimary(HookedCall& hooked, CUdevice device, CUcontext context) {
  Shim& shim = hooked.shim();
  if (shim.contexts.PrimaryIsActive(device)) return;
  shim.contexts.PrimaryStarted(device, NewContextSite(hooked, device));
  CheckKernelLayout(shim, context);
  shim.fallback.RefreshAll();
}

void OpenCaches(Shim& shim, CUcontext context, CUdevice device) {
  shim.pool.caches().Open(HandleOf(context), device, [&](const SlabCache& vacant) {
    shim.free_wait.Forget(vacant);
    shim.deferred_frees.Forget(vacant);
  });
}

// Forwards a call that may drop the last reference to a primary context; only the driver knows.
void ForwardRelease(HookedCall& hooked, int first_device, int end_device,
                    absl::FunctionRef<bool()> forward) {
  Shim& shim = hooked.shim();
  std::vector<std::unique_lock<std::recursive_mutex>> slabs_locked;
  std::vector<std::pair<int, Breakdown>> before;
  for (int device = first_device; device < end_device; ++device) {
    if (!shim.ledger().HasDevice(device)) continue;
    slabs_locked.push_back(LockSlabs(shim, device));
    before.emplace_back(device, shim.ledger().account(device).Read().now);
  }
  hooked.marker.intent.ends_context = true;
  if (!forward()) return;
  for (const auto& [device, figures] : before) {
    if (!shim.driver.PrimaryContextIsActive(device)) shim.contexts.PrimaryEnded(device, figures);
  }
  CollectSpilled(hooked);
}

void ForwardContextDestroy(HookedCall& hooked, CUcontext context) {
  Shim& shim = hooked.shim();
  const std::optional<ContextTable::Context> known = shim.contexts.Find(HandleOf(context));
  if (!known) return;
  const auto slabs_locked = LockSlabs(shim, known->device);
  const Breakdown before = shim.ledger().account(known->device).Read().now;
  hooked.marker.intent.ends_context = true;
  ForwardDestroy(hooked, Kind::kContext, AddressOf(context));
  if (hooked.CallDriverOnce()) shim.contexts.Destroyed(HandleOf(context), *known, before);
  CollectSpilled(hooked);
}

}  // namespace

CUresult PrimaryRetain(const Call& call, CUcontext* out, CUdevice device) {
  return Intercept(call, Purpose::kContext, [&](HookedCall& hooked) {
    const auto slabs_locked = LockSlabs(hooked.shim(), device);
    if (!ForwardCreation(hooked, device, /*is_primary=*/true)) return;
    NotePrimary(hooked, device, *out);
    OpenCaches(hooked.shim(), *out, device);
  });
}

CUresult PrimaryMayEnd(const Call& call, CUdevice device) {
  return Intercept(call, Purpose::kContext, [&](HookedCall& hooked) {
    if (!hooked.shim().ledger().HasDevice(device)) return;
    ForwardRelease(hooked, device, device + 1, [&] { return hooked.CallDriverOnce(); });
  });
}

CUresult PrimaryReset(const Call& call, CUdevice device) {
  return Intercept(call, Purpose::kContext, [&](HookedCall& hooked) {
    if (!hooked.shim().ledger().HasDevice(device)) return;
    ForwardRelease(hooked, device, device + 1, [&] { return hooked.CallDriverOnce(); });
    if (hooked.CallDriverOnce()) hooked.shim().pool.DeviceReset(device);
  });
}

CUresult ContextCreate(const Call& call, CUcontext* out, CUdevice device) {
  return Intercept(call, Purpose::kContext, [&](HookedCall& hooked) {
    Shim& shim = hooked.shim();
    const auto slabs_locked = LockSlabs(shim, device);
    if (!ForwardCreation(hooked, device, /*is_primary=*/false)) return;
    shim.contexts.Created(HandleOf(*out), device, NewContextSite(hooked, device));
    RecordObject(hooked, Kind::kContext, AddressOf(*out));
    OpenCaches(shim, *out, device);
    CheckKernelLayout(shim, *out);
    shim.fallback.RefreshAll();
  });
}

CUresult ContextDestroy(const Call& call, CUcontext context) {
  return Intercept(call, Purpose::kContext,
                   [&](HookedCall& hooked) { ForwardContextDestroy(hooked, context); });
}

CUresult ContextAttach(const Call& call, CUcontext* out) {
  return Intercept(call, Purpose::kContext, [&](HookedCall& hooked) {
    if (hooked.CallDriverOnce()) hooked.shim().contexts.Attach(HandleOf(*out));
  });
}

// The last detach destroys the context, which is how PyCUDA destroys its contexts.
CUresult ContextDetach(const Call& call, CUcontext context) {
  return Intercept(call, Purpose::kContext, [&](HookedCall& hooked) {
    ContextTable& contexts = hooked.shim().contexts;
    if (!contexts.Detach(HandleOf(context))) return ForwardContextDestroy(hooked, context);
    if (!hooked.CallDriverOnce()) contexts.Attach(HandleOf(context));
  });
}

// A green context holds a reference to the primary one, and owns no memory itself.
CUresult GreenContextCreate(const Call& call, void** out, CUdevice device) {
  return Intercept(call, Purpose::kContext, [&](HookedCall& hooked) {
    const auto slabs_locked = LockSlabs(hooked.shim(), device);
    if (!ForwardCreation(hooked, device, /*is_primary=*/true)) return;
    NotePrimary(hooked, device, nullptr);
    RecordObject(hooked, Kind::kContext, AddressOf(*out));
  });
}

CUresult GreenContextDestroy(const Call& call, void* context) {
  return Intercept(call, Purpose::kContext, [&](HookedCall& hooked) {
    ForwardRelease(hooked, 0, hooked.shim().ledger().device_count(),
                   [&] { return ForwardDestroy(hooked, Kind::kContext, AddressOf(context)); });
  });
}

CUresult SetLimit(const Call& call, CUlimit limit, size_t value) {
  return Intercept(call, Purpose::kContext, [&](HookedCall& hooked) {
    if (hooked.CallDriverOnce() && limit == CU_LIMIT_MALLOC_HEAP_SIZE) {
      Shim& shim = hooked.shim();
      shim.device_heap_size = value >= kMinNotableHeap ? value : 0;
      shim.context_costs[hooked.Device()].SetPendingHeap(HandleOf(shim.driver.CurrentContext()),
                                                         value);
    }
  });
}

CUresult SubmitWork(const Call& call, CUfunction kernel) {
  return Intercept(call, Purpose::kCode, [&](HookedCall& hooked) {
    hooked.request.kernel = kernel;
    Shim& shim = hooked.shim();
    if (!shim.may_refuse)
      hooked.marker.intent.heap_size = shim.device_heap_size.load(std::memory_order_relaxed);
    if (shim.may_spill) [[unlikely]]
      TidySpilled(hooked);
    hooked.NoteWork();
    shim.contexts.NoteLaunch();
    // Filling a new block with zeroes is part of making it, and no progress of the program's.
    if (kernel != nullptr) hooked.CountLaunch();
  });
}

}  // namespace cumemshim
