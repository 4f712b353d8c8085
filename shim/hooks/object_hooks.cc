// The hooks for streams, events and other objects, for address ranges, and for memory that is
// imported from other processes.
#include <cuda.h>

#include <cstdint>
#include <cstring>
#include <optional>
#include <utility>

#include "pool/base/units.h"
#include "shim/core/shim.h"
#include "shim/driver/queries.h"
#include "shim/hooks/allocation.h"
#include "shim/hooks/handlers.h"
#include "shim/intercept/hooked_call.h"
#include "shim/intercept/intercept.h"
#include "shim/os/heap.h"

namespace cumemshim {
namespace {

bool GoesWithContext(Kind kind) {
  return kind != Kind::kGraph && kind != Kind::kLibrary && kind != Kind::kPool &&
         kind != Kind::kContext && kind != Kind::kAddressRange;
}

// Returns the object's key in the ObjectTable. The handles of textures and surfaces are small
// numbers that each context counts for itself, so the context is mixed in.
Address KeyOf(const DriverQueries& driver, Kind kind, Address handle) {
  if (kind != Kind::kTexture && kind != Kind::kSurface) return handle;
  const std::uint64_t context = Index(HandleOf(driver.CurrentContext()));
  return Address{Index(handle) + (context + Index(kind)) * 0x9e3779b97f4a7c15};
}

Block DescribeObject(HookedCall& hooked, Kind kind, Bytes size) {
  Shim& shim = hooked.shim();
  const int device = hooked.Device();
  return {.size = size,
          .context = GoesWithContext(kind) ? HandleOf(shim.driver.CurrentContext()) : Handle{},
          .site = hooked.Site(kind, device),
          .kind = kind,
          .device = static_cast<std::int8_t>(device)};
}

// Lets the call's kernel requests pass whatever the budget. Code can need more local memory as it
// loads, and the runtime never tries a failed load again.
void RefuseNothing(HookedCall& hooked) { hooked.marker.intent.refusable_device = -1; }

}  // namespace

void RecordObject(HookedCall& hooked, Kind kind, Address handle, Bytes size) {
  Shim& shim = hooked.shim();
  if (handle == Address{} || HeapRanOut()) return;
  shim.pool.objects().Created(KeyOf(shim.driver, kind, handle), DescribeObject(hooked, kind, size));
}

bool ForwardDestroy(HookedCall& hooked, Kind kind, Address handle) {
  Shim& shim = hooked.shim();
  shim.pool.objects().Destroy(KeyOf(shim.driver, kind, handle),
                              [&] { return hooked.CallDriverToFree(); });
  return hooked.CallDriverToFree();
}

CUresult LoadCode(const Call& call) { return Intercept(call, Purpose::kCode, RefuseNothing); }

CUresult CreateObject(const Call& call, Kind kind, const void* out) {
  const bool is_code = kind == Kind::kModule || kind == Kind::kLibrary;
  return Intercept(call, is_code ? Purpose::kCode : Purpose::kObjects, [&](HookedCall& hooked) {
    if (is_code) RefuseNothing(hooked);
    if (!hooked.CallDriverOnce() || out == nullptr) return;
    Address handle{};
    std::memcpy(&handle, out, sizeof(handle));
    RecordObject(hooked, kind, handle);
  });
}

CUresult DestroyObject(const Call& call, Kind kind, Address handle) {
  return Intercept(call, Purpose::kObjects, [&](HookedCall& hooked) {
    // A capture ends with its stream. The record goes first, since the handle may be reused at
    // once.
    if (kind == Kind::kStream && open_captures != 0)
      hooked.shim().captures.Remove(reinterpret_cast<CUstream>(Index(handle)));
    ForwardDestroy(hooked, kind, handle);
  });
}

CUresult ReserveAddresses(const Call& call, CUdeviceptr* out, size_t size) {
  return Intercept(call, Purpose::kObjects, [&](HookedCall& hooked) {
    hooked.request.bytes = size;
    hooked.request.cause = Cause::kAddressSpace;
    if (hooked.CallDriverOnce()) RecordObject(hooked, Kind::kAddressRange, Address{*out}, size);
  });
}

CUresult IpcOpen(const Call& call, CUdeviceptr* out, CUipcMemHandle& handle) {
  std::optional<SubBlockSpan> span;
  return Intercept(call, Purpose::kObjects, [&](HookedCall& hooked) {
    if (!span) span = UnpackIpcHandle(handle);
    if (!hooked.CallDriverOnce()) return;
    Shim& shim = hooked.shim();
    if (span) {
      const Address slab{std::exchange(*out, *out + span->offset)};
      shim.imported_sub_blocks.Opened(Address{*out}, slab);
    }
    hooked.NoteWork();
    const Bytes size = span ? span->size : shim.driver.SizeAt(*out);
    shim.pool.objects().Opened(Address{*out}, DescribeObject(hooked, Kind::kImported, size));
  });
}

CUresult IpcClose(const Call& call, CUdeviceptr& pointer) {
  return Intercept(call, Purpose::kObjects, [&](HookedCall& hooked) {
    const Address block{pointer};
    pointer = Index(hooked.shim().imported_sub_blocks.Close(block));
    hooked.shim().pool.objects().Close(block, [&] { return hooked.CallDriverToFree(); });
  });
}

CUresult PoolImportPointer(const Call& call, CUdeviceptr* out) {
  return Intercept(call, Purpose::kObjects, [&](HookedCall& hooked) {
    if (!hooked.CallDriverOnce()) return;
    Shim& shim = hooked.shim();
    Block block = DescribeObject(hooked, Kind::kImported, shim.driver.SizeAt(*out));
    block.context = {};
    shim.pool.tracker().Adopt(Address{*out}, block);
  });
}

}  // namespace cumemshim
