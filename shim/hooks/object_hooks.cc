// Streams, events and their like; address ranges; and other processes' memory.
#include <cstring>

#include "shim/hooks/allocation.h"
#include "shim/hooks/handlers.h"
#include "shim/process/heap.h"

namespace cumemshim {
namespace {

bool GoesWithContext(Kind kind) {
  return kind != Kind::kGraph && kind != Kind::kLibrary && kind != Kind::kPool &&
         kind != Kind::kContext && kind != Kind::kAddressRange;
}

// Texture and surface objects are small numbers that each context counts for itself.
Address KeyOf(Shim& shim, Kind kind, Address handle) {
  if (kind != Kind::kTexture && kind != Kind::kSurface) return handle;
  const std::uint64_t context = Index(HandleOf(shim.driver().CurrentContext()));
  return Address{Index(handle) + (context + Index(kind)) * 0x9e3779b97f4a7c15};
}

Block DescribeObject(Interception& interception, Kind kind, Bytes size) {
  Shim& shim = interception.shim();
  const int device = interception.Device();
  return {.size = size,
          .context = GoesWithContext(kind) ? HandleOf(shim.driver().CurrentContext()) : Handle{},
          .site = interception.Site(kind, device),
          .kind = kind,
          .device = static_cast<std::int8_t>(device)};
}

// Code can need more local memory as it loads, and the runtime never tries a failed load again.
void RefuseNothing(Interception& interception) { interception.marker.guarded_device = -1; }

}  // namespace

void RecordObject(Interception& interception, Kind kind, Address handle, Bytes size) {
  Shim& shim = interception.shim();
  if (handle == Address{} || HeapRanOut()) return;
  shim.pool().objects().Created(KeyOf(shim, kind, handle),
                                DescribeObject(interception, kind, size));
}

bool ForwardDestroy(Interception& interception, Kind kind, Address handle) {
  Shim& shim = interception.shim();
  shim.pool().objects().Destroy(KeyOf(shim, kind, handle),
                                [&] { return ForwardFree(interception); });
  return ForwardFree(interception);
}

CUresult LoadCode(const Call& call) { return Intercept(call, Purpose::kCode, RefuseNothing); }

CUresult CreateObject(const Call& call, Kind kind, const void* out) {
  const bool is_code = kind == Kind::kModule || kind == Kind::kLibrary;
  return Intercept(call, is_code ? Purpose::kCode : Purpose::kObjects,
                   [&](Interception& interception) {
                     if (is_code) RefuseNothing(interception);
                     if (!interception.Forward() || out == nullptr) return;
                     Address handle{};
                     std::memcpy(&handle, out, sizeof(handle));
                     RecordObject(interception, kind, handle);
                   });
}

CUresult DestroyObject(const Call& call, Kind kind, Address handle) {
  return Intercept(call, Purpose::kObjects,
                   [&](Interception& interception) { ForwardDestroy(interception, kind, handle); });
}

CUresult ReserveAddresses(const Call& call, CUdeviceptr* out, size_t size) {
  return Intercept(call, Purpose::kObjects, [&](Interception& interception) {
    interception.requested = size;
    interception.cause = Cause::kAddressSpace;
    if (interception.Forward())
      RecordObject(interception, Kind::kAddressRange, Address{*out}, size);
  });
}

CUresult IpcOpen(const Call& call, CUdeviceptr* out) {
  return Intercept(call, Purpose::kObjects, [&](Interception& interception) {
    if (!interception.Forward()) return;
    Shim& shim = interception.shim();
    interception.NoteWork();
    shim.pool().objects().Opened(
        Address{*out}, DescribeObject(interception, Kind::kImported, shim.driver().SizeAt(*out)));
  });
}

CUresult IpcClose(const Call& call, CUdeviceptr pointer) {
  return Intercept(call, Purpose::kObjects, [&](Interception& interception) {
    interception.shim().pool().objects().Close(Address{pointer},
                                               [&] { return ForwardFree(interception); });
  });
}

CUresult PoolImportPointer(const Call& call, CUdeviceptr* out) {
  return Intercept(call, Purpose::kObjects, [&](Interception& interception) {
    if (!interception.Forward()) return;
    Shim& shim = interception.shim();
    Block block = DescribeObject(interception, Kind::kImported, shim.driver().SizeAt(*out));
    block.context = {};
    shim.pool().Adopt(Address{*out}, block);
  });
}

}  // namespace cumemshim
