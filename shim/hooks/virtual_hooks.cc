// The hooks for virtual memory management, in which a program creates memory and maps it in
// separate calls. Memory that is imported from another API, such as Vulkan, works in the same way.
#include <cuda.h>

#include "shim/driver/queries.h"
#include "shim/hooks/allocation.h"
#include "shim/hooks/handlers.h"
#include "shim/intercept/hooked_call.h"
#include "shim/intercept/intercept.h"
#include "shim/intercept/spill.h"
#include "shim/os/exported_descriptor.h"

namespace cumemshim {
namespace {

VirtualMemory& MemoryOf(HookedCall& hooked) { return hooked.shim().pool.virtual_memory(); }

}  // namespace

CUresult VirtualCreate(const Call& call, CUmemGenericAllocationHandle* out, size_t size,
                       const CUmemAllocationProp* properties) {
  return Intercept(call, Purpose::kObjects, [&](HookedCall& hooked) {
    if (properties == nullptr) return;
    // There need be no current context: the properties alone say where the memory is.
    const std::optional<int> gpu = GpuAt(properties->location);
    Block block{.size = size, .kind = gpu ? Kind::kVirtual : Kind::kHostVirtual};
    const auto write_outputs = [&](Address handle) { *out = Index(handle); };
    const Substitution substitution{.write_outputs = write_outputs, .may_reuse = false};
    AllocateThroughPool(
        hooked, gpu.value_or(0), block,
        [&] {
          return Allocation{Address{*out}, size};
        },
        &substitution);
    if (hooked.result() == CUDA_SUCCESS && cache_request.size != 0) cache_request.taken += size;
  });
}

CUresult VirtualProperties(const Call& call, CUmemAllocationProp* out,
                           CUmemGenericAllocationHandle handle) {
  return Intercept(call, Purpose::kObjects, [&](HookedCall& hooked) {
    const std::optional<Block> block = MemoryOf(hooked).Find(Handle{handle});
    if (block && block->IsSpilled() && hooked.CallDriverOnce())
      out->location = {CU_MEM_LOCATION_TYPE_DEVICE, block->device};
  });
}

CUresult VirtualRelease(const Call& call, CUmemGenericAllocationHandle handle) {
  return Intercept(call, Purpose::kObjects, [&](HookedCall& hooked) {
    MemoryOf(hooked).Release(Handle{handle}, [&] { return hooked.CallDriverToFree(); });
  });
}

CUresult VirtualRetain(const Call& call, CUmemGenericAllocationHandle* out, void* inside) {
  return Intercept(call, Purpose::kObjects, [&](HookedCall& hooked) {
    if (hooked.CallDriverOnce()) MemoryOf(hooked).Retained(Handle{*out}, AddressOf(inside));
  });
}

CUresult VirtualMap(const Call& call, CUdeviceptr at, size_t size,
                    CUmemGenericAllocationHandle handle) {
  return Intercept(call, Purpose::kObjects, [&](HookedCall& hooked) {
    if (hooked.CallDriverOnce() && MemoryOf(hooked).Mapped(Address{at}, size, Handle{handle})) {
      hooked.shim().audit.AddKnown(Address{at}, size);
    }
  });
}

CUresult VirtualUnmap(const Call& call, CUdeviceptr at, size_t size) {
  return Intercept(call, Purpose::kObjects, [&](HookedCall& hooked) {
    MemoryOf(hooked).Unmap(Address{at}, size, [&] { return hooked.CallDriverToFree(); });
  });
}

CUresult VirtualImport(const Call& call, CUmemGenericAllocationHandle* out) {
  return Intercept(call, Purpose::kObjects, [&](HookedCall& hooked) {
    if (!hooked.CallDriverOnce()) return;
    const SiteId site = hooked.Site(Kind::kImported, hooked.Device());
    MemoryOf(hooked).Created(Handle{*out}, {.site = site, .kind = Kind::kImported});
  });
}

CUresult VirtualExport(const Call& call, const void* out, CUmemGenericAllocationHandle handle,
                       CUmemAllocationHandleType type) {
  return Intercept(call, Purpose::kObjects, [&](HookedCall& hooked) {
    if (const std::optional<Block> block = MemoryOf(hooked).Find(Handle{handle});
        block && block->IsSpilled())
      return RefuseToShareSpilled(hooked, "cuMemExportToShareableHandle");
    if (!hooked.CallDriverOnce() || type != CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR) return;
    const int descriptor = *static_cast<const int*>(out);
    if (TagAsExported(descriptor))
      MemoryOf(hooked).Exported(Handle{handle}, descriptor,
                                hooked.Site(Kind::kExported, hooked.Device()), IsStillExported);
  });
}

CUresult ExternalImport(const Call& call, CUexternalMemory* out,
                        const CUDA_EXTERNAL_MEMORY_HANDLE_DESC* description) {
  return Intercept(call, Purpose::kObjects, [&](HookedCall& hooked) {
    if (!hooked.CallDriverOnce()) return;
    const SiteId site = hooked.Site(Kind::kImported, hooked.Device());
    MemoryOf(hooked).Created(HandleOf(*out),
                             {.size = description->size, .site = site, .kind = Kind::kImported});
  });
}

CUresult ExternalMapBuffer(const Call& call, CUdeviceptr* out, CUexternalMemory memory,
                           const CUDA_EXTERNAL_MEMORY_BUFFER_DESC* description) {
  return Intercept(call, Purpose::kObjects, [&](HookedCall& hooked) {
    if (hooked.CallDriverOnce() &&
        MemoryOf(hooked).Mapped(Address{*out}, description->size, HandleOf(memory)))
      hooked.shim().audit.AddKnown(Address{*out}, description->size);
  });
}

CUresult ExternalMapArray(const Call& call, CUmipmappedArray* out, CUexternalMemory memory) {
  return Intercept(call, Purpose::kObjects, [&](HookedCall& hooked) {
    if (hooked.CallDriverOnce()) MemoryOf(hooked).Mapped(AddressOf(*out), 1, HandleOf(memory));
  });
}

}  // namespace cumemshim
