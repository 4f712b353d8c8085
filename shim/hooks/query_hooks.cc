// The hooks that correct the driver's answers to questions about memory.
//
// Under a budget the GPU looks only as large as the budget, so that programs which size themselves
// fit, and idle slabs count as free. In a pool mode the driver knows only the slab, so an answer
// about a pointer is rewritten to describe its sub-block. A block that has spilled to host RAM is
// described as the device memory that the program asked for.
#include <cuda.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <optional>

#include "absl/strings/str_cat.h"
#include "pool/base/units.h"
#include "pool/ledger/ledger.h"
#include "shim/core/shim.h"
#include "shim/hooks/handlers.h"
#include "shim/intercept/hooked_call.h"
#include "shim/intercept/intercept.h"
#include "shim/intercept/spill.h"
#include "shim/os/log.h"
#include "shim/os/rate_limiter.h"

namespace cumemshim {
namespace {

// No allocation lies in the first page.
constexpr CUdeviceptr kUnmappedAddress = 512;

// Calls `work` with the sub-block or the spilled block that the pointer is in, if there is one. For
// a free part of a slab the driver is asked about an address that it does not know, so that it
// answers as it would for freed memory.
template <typename Work>
CUresult InterceptPointerQuery(const Call& call, CUdeviceptr& pointer, const Work& work) {
  Shim* const shim = CudaShim();
  if (shim == nullptr || (!shim->pool.caches().enabled() && !shim->may_spill))
    return call.forward();
  return Intercept(call, Purpose::kObjects, [&](HookedCall& hooked) {
    if (const std::optional<PlacedBlock> spilled = SpilledAround(*shim, Address{pointer}))
      return work(hooked, *spilled);
    bool is_in_slab = false;
    if (const std::optional<PlacedBlock> sub_block =
            shim->pool.slabs().SubBlockAround(Address{pointer}, is_in_slab)) {
      work(hooked, *sub_block);
    } else if (is_in_slab) {
      pointer = kUnmappedAddress;
    }
  });
}

void CorrectAttribute(const SlabCaches& caches, const PlacedBlock& placed,
                      CUpointer_attribute attribute, void* answer) {
  const auto set = [&](CUpointer_attribute which, auto value) {
    if (attribute == which) std::memcpy(answer, &value, sizeof(value));
  };
  const Block& block = placed.block;
  if (placed.address != Address{}) {
    set(CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, placed.address);
    set(CU_POINTER_ATTRIBUTE_RANGE_SIZE, block.size);
  }
  if (block.IsSpilled()) {
    set(CU_POINTER_ATTRIBUTE_MEMORY_TYPE, unsigned{CU_MEMORYTYPE_DEVICE});
    set(CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, int{block.device});
    set(CU_POINTER_ATTRIBUTE_HOST_POINTER, Address{});
    set(CU_POINTER_ATTRIBUTE_CONTEXT, block.context);
  } else if (attribute == CU_POINTER_ATTRIBUTE_BUFFER_ID) {
    set(attribute, caches.Of(block.placement).BufferIdOf(block.placement));
  }
}

// The driver gives the slab's handle, by which an importer would read another block's bytes.
void ExportInsideSlab(HookedCall& hooked, CUipcMemHandle& handle, SubBlockSpan span) {
  handle = {};
  if (!hooked.CallDriverOnce()) return;
  const std::optional<CUipcMemHandle> packed = PackIpcHandle(handle, span);
  handle = packed.value_or(CUipcMemHandle{});
  if (!packed) hooked.Fail(CUDA_ERROR_NOT_SUPPORTED);
  static constinit RateLimiter limiter(1);
  if (!limiter.Allows()) return;
  Log(LogLevel::kWarn,
      {absl::StrCat(packed ? "only a process under cumemshim can open the"
                           : "error: this driver has no room in the",
                    " IPC handle of a block of ", FormatBytes(span.size),
                    " that lies inside a slab of the arena; to share it with any process, set "
                    "CUMEMSHIM_POOL=cache")});
}

}  // namespace

CUresult MemoryInfo(const Call& call, size_t* free, size_t* total) {
  return Intercept(call, Purpose::kContext, [&](HookedCall& hooked) {
    Shim& shim = hooked.shim();
    const int device = hooked.Device();
    for (const auto& cache : shim.pool.caches().all()) shim.deferred_frees.Poll(*cache);
    const Bytes kept = shim.pool.caches().IdleBytes(device);
    if ((kept == 0 && !shim.ledger().account(device).MayRefuse()) || !hooked.CallDriverOnce())
      return;
    shim.fallback.Refresh(device);
    const Usage budget = shim.ledger().account(device).ReadBudget();
    if (free != nullptr) *free = std::min<Bytes>(*free, budget.Room());
    if (RamAccount* const ram = shim.ledger().account(device).ram();
        free != nullptr && ram != nullptr && ram->HasFloor()) {
      *free = std::min<Bytes>(*free, ram->Read().Room());
    }
    if (free != nullptr) *free += kept;
    if (total != nullptr) *total = std::min<Bytes>(*total, budget.limit);
  });
}

CUresult TotalMemory(const Call& call, size_t* total, CUdevice device) {
  return Intercept(call, Purpose::kContext, [&](HookedCall& hooked) {
    const Ledger& ledger = hooked.shim().ledger();
    if (hooked.CallDriverOnce() && ledger.HasDevice(device))
      *total = std::min<Bytes>(*total, ledger.account(device).budget());
  });
}

CUresult AddressRange(const Call& call, CUdeviceptr* base, size_t* size, CUdeviceptr& pointer) {
  return InterceptPointerQuery(call, pointer,
                               [&](HookedCall& hooked, const PlacedBlock& sub_block) {
                                 if (!hooked.CallDriverOnce() || sub_block.address == Address{})
                                   return;
                                 if (base != nullptr) *base = Index(sub_block.address);
                                 if (size != nullptr) *size = sub_block.block.size;
                               });
}

CUresult PointerAttributes(const Call& call, unsigned count, const CUpointer_attribute* attributes,
                           void* const* answers, CUdeviceptr& pointer) {
  return InterceptPointerQuery(
      call, pointer, [&](HookedCall& hooked, const PlacedBlock& sub_block) {
        if (!hooked.CallDriverOnce()) return;
        for (unsigned i = 0; i < count; ++i)
          CorrectAttribute(hooked.shim().pool.caches(), sub_block, attributes[i], answers[i]);
      });
}

CUresult IpcExport(const Call& call, CUipcMemHandle* out, CUdeviceptr& pointer) {
  return InterceptPointerQuery(call, pointer, [&](HookedCall& hooked, const PlacedBlock& placed) {
    const Block& block = placed.block;
    if (block.IsSpilled()) return RefuseToShareSpilled(hooked, "cudaIpcGetMemHandle");
    if (block.kind != Kind::kDevice || out == nullptr) return;
    const Bytes offset = hooked.shim().pool.caches().Of(block.placement).Export(block.placement);
    if (offset != 0) ExportInsideSlab(hooked, *out, {offset, block.size});
  });
}

}  // namespace cumemshim
