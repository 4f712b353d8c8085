// The start of CUDA, and the contexts whose end frees memory with no call for it.
#include "shim/hooks/handlers.h"
#include "shim/process/guard.h"

namespace cumemshim {
namespace {

// `started` runs if the call succeeds.
CUresult StartContext(const Call& call, CUdevice device, absl::FunctionRef<void(Shim&)> started) {
  return Intercept(call, Purpose::kContext, [&](Interception& interception) {
    Shim& shim = interception.shim();
    interception.marker.creates_context = true;
    interception.marker.device = device;
    if (!interception.Forward() || !shim.ledger().HasDevice(device)) return;
    started(shim);
    shim.fallback().RefreshAll();
  });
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

CUresult PrimaryRetain(const Call& call, CUdevice device) {
  return StartContext(call, device, [&](Shim& shim) { shim.contexts().PrimaryStarted(device); });
}

CUresult ContextCreate(const Call& call, CUcontext* out, CUdevice device) {
  return StartContext(call, device,
                      [&](Shim& shim) { shim.contexts().Created(HandleOf(*out), device); });
}

CUresult PrimaryMayEnd(const Call& call, CUdevice device) {
  return Intercept(call, Purpose::kContext, [&](Interception& interception) {
    Shim& shim = interception.shim();
    if (!shim.ledger().HasDevice(device)) return;
    const Breakdown before = shim.ledger().account(device).Read().now;
    // Only the driver knows whether a release was the last.
    if (interception.Forward() && !shim.driver().PrimaryContextIsActive(device)) {
      shim.contexts().PrimaryEnded(device, before);
    }
  });
}

CUresult ContextDestroy(const Call& call, CUcontext context) {
  return Intercept(call, Purpose::kContext, [&](Interception& interception) {
    Shim& shim = interception.shim();
    const std::optional<int> device = shim.contexts().DeviceOf(HandleOf(context));
    if (!device) return;
    const Breakdown before = shim.ledger().account(*device).Read().now;
    if (interception.Forward()) shim.contexts().Destroyed(HandleOf(context), before);
  });
}

}  // namespace cumemshim
