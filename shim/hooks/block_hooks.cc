// The hooks for synchronous device, managed and pinned blocks and for arrays, and the frees of
// every family.
#include <cuda.h>

#include <algorithm>
#include <climits>
#include <cstdint>
#include <optional>

#include "pool/base/units.h"
#include "shim/core/shim.h"
#include "shim/driver/array_size.h"
#include "shim/driver/queries.h"
#include "shim/hooks/allocation.h"
#include "shim/hooks/handlers.h"
#include "shim/intercept/hooked_call.h"
#include "shim/intercept/intercept.h"
#include "shim/intercept/slabs.h"
#include "shim/intercept/spill.h"
#include "shim/os/guard.h"
#include "shim/reporting/alerts.h"

namespace cumemshim {
namespace {

// A stream-ordered free never stalls, so its stack serves only to name the first of a double free.
// If the driver rejects the free, the whole stack is taken.
constexpr int kFreeDepth = 12;
// Rows of this alignment suit every GPU's textures and copies.
constexpr Bytes kSpilledPitch = 512;

// The driver does not say whether a free waited for the GPU, and asking would disturb it. But a
// free does little except make kernel requests and unmap host pages, so other time is waiting.
bool WaitedForGpu(const HookedCall& hooked, const Block& block) {
  constexpr std::uint64_t kMaxWithoutWaiting = 100'000;
  constexpr std::uint64_t kUnmappingPerMiB = 250'000;
  if (block.kind == Kind::kAsync || !hooked.shim().contexts.AnyLaunched()) return false;
  const std::uint64_t unmapping =
      IsOnGpu(block.kind) || block.IsSubBlock() ? 0 : block.size / kMiB * kUnmappingPerMiB;
  return hooked.nanoseconds() > hooked.marker.outcome.nanoseconds + unmapping + kMaxWithoutWaiting;
}

// CUPTI 13.0 crashes in an asynchronous free of a block that came from no pool.
bool WouldCrashCupti(Shim& shim, Address address, CUstream stream) {
  if (!shim.audit.running()) return false;
  const Bookkeeping active(true);
  const std::optional<Block> block = shim.pool.tracker().Find(address);
  return block && block->kind == Kind::kDevice && !block->IsSubBlock() && !block->IsSpilled() &&
         !shim.driver.IsCapturing(stream);
}

[[gnu::noinline]] bool IsInSlab(const SlabCaches& caches, Address address) {
  return caches.Locate(address).has_value();
}

// A mapping of another API's memory is freed by the same calls as a block or an array.
[[gnu::noinline]] void ForgetExternalMapping(VirtualMemory& memory, Address address) {
  if (const std::optional<Block> mapped = memory.MappedAt(address);
      mapped && mapped->kind == Kind::kImported)
    memory.Unmap(address, 1, [] { return true; });
}

// Frees a block and records the outcome. `family` is the kind of sub-block that the call can free,
// or kOther if it can free none.
void FreeThroughPool(HookedCall& hooked, Address address, Kind family,
                     std::optional<CUstream> stream) {
  if (address == Address{}) return;
  Shim& shim = hooked.shim();
  const bool may_wait = !stream;
  const SiteId site = hooked.Site(
      Kind::kFree, 0, std::min(shim.settings().stack_depth, may_wait ? INT_MAX : kFreeDepth));
  const std::optional<Block> block =
      shim.pool.tracker().Free(address, site, [&](const Block* known) {
        if (family == Kind::kDevice && known != nullptr && known->IsSpilled()) [[unlikely]]
          return FreeSpilled(hooked, address, *known, stream);
        if (family != Kind::kOther &&
            (known != nullptr ? known->IsSubBlock() : IsInSlab(shim.pool.caches(), address)))
          return FreeInSlab(hooked, known, family, stream);
        return (may_wait && hooked.CallDriverTimed()) || hooked.CallDriverToFree();
      });
  if (hooked.result() == CUDA_ERROR_INVALID_VALUE ||
      hooked.result() == CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED) {
    Event event{.type = EventType::kBadFree, .site = hooked.WholeSite(Kind::kFree, 0)};
    shim.pool.diagnosis().ExplainBadFree(address, block, event);
    AlertBadFree(shim.ledger(), event);
  } else if (block && hooked.result() == CUDA_ERROR_INVALID_CONTEXT) {
    shim.rejected_frees.Add(address, *block, hooked.WholeSite(Kind::kFree, 0));
  } else if (!block && hooked.result() == CUDA_SUCCESS) {
    ForgetExternalMapping(shim.pool.virtual_memory(), address);
  } else if (block && hooked.result() == CUDA_SUCCESS) {
    shim.rejected_frees.Forget(address);
    hooked.CountTime(site, may_wait && WaitedForGpu(hooked, *block));
    if (may_wait && !block->IsSpilled())
      shim.pool.estimator().CheckRelease(address, *block, hooked.marker.outcome.released);
    shim.fallback.Refresh(block->device);
  }
}

// An array's size in use is that of its elements. The driver's padding counts as rounding.
template <typename Array>
CUresult AllocateArray(const Call& call, Array* out, Bytes size) {
  return Intercept(call, Purpose::kContext, [&](HookedCall& hooked) {
    AllocateInContext(hooked, Kind::kArray, size, [&] {
      return Allocation{AddressOf(*out), size};
    });
  });
}

}  // namespace

CUresult Allocate(const Call& call, Kind kind, CUdeviceptr* out, size_t size) {
  return Intercept(call, Purpose::kContext, [&](HookedCall& hooked) {
    const auto write_outputs = [&](Address address) { *out = Index(address); };
    const Substitution substitution{.write_outputs = write_outputs};
    AllocateInContext(
        hooked, kind, size,
        [&] {
          return Allocation{Address{*out}, size};
        },
        out != nullptr ? &substitution : nullptr);
  });
}

CUresult AllocatePitched(const Call& call, CUdeviceptr* out, size_t* pitch, size_t width,
                         size_t height, unsigned element) {
  return Intercept(call, Purpose::kContext, [&](HookedCall& hooked) {
    Shim& shim = hooked.shim();
    const bool has_outputs = out != nullptr && pitch != nullptr;
    const bool may_reuse = shim.pool.caches().enabled() && has_outputs;
    const PitchCache::Row row{hooked.Device(), width, element};
    const Bytes known = hooked.attempt().spill == Attempt::Spill::kNow
                            ? RoundUp(width, kSpilledPitch)
                        : may_reuse ? shim.pitches.Find(row)
                                    : 0;
    const auto read = [&] {
      if (may_reuse) shim.pitches.Add(row, *pitch);
      return Allocation{Address{*out}, *pitch * height};
    };
    const auto write_outputs = [&](Address address) {
      *out = Index(address);
      *pitch = known;
    };
    const Substitution substitution{.write_outputs = write_outputs, .may_reuse = known != 0};
    AllocateInContext(hooked, Kind::kDevice, SaturatingMul(known != 0 ? known : width, height),
                      read, has_outputs ? &substitution : nullptr);
  });
}

CUresult AllocateHost(const Call& call, void** out, size_t size, std::optional<unsigned> flags) {
  return Intercept(call, Purpose::kContext, [&](HookedCall& hooked) {
    const auto write_outputs = [&](Address address) {
      *out = reinterpret_cast<void*>(Index(address));
    };
    const Substitution substitution{flags.value_or(kNoHostFlags), write_outputs};
    const bool may_reuse = out != nullptr && flags.value_or(0) < kNoHostFlags;
    AllocateInContext(
        hooked, Kind::kPinned, size,
        [&] {
          return Allocation{AddressOf(*out), size};
        },
        may_reuse ? &substitution : nullptr);
  });
}

CUresult RegisterHost(const Call& call, void* pointer, size_t size) {
  return Intercept(call, Purpose::kContext, [&](HookedCall& hooked) {
    hooked.request.registered_pages = pointer;
    AllocateInContext(hooked, Kind::kRegistered, size, [&] {
      return Allocation{AddressOf(pointer), size};
    });
  });
}

CUresult Free(const Call& call, Address address, Kind family) {
  return Intercept(call, Purpose::kObjects, [&](HookedCall& hooked) {
    FreeThroughPool(hooked, address, family, std::nullopt);
  });
}

CUresult FreeAsync(const Call& call, CUdeviceptr pointer, CUstream stream) {
  if (Shim* const shim = InBookkeeping() ? nullptr : CudaShim();
      shim != nullptr && WouldCrashCupti(*shim, Address{pointer}, stream)) {
    const auto free_now = [&] { return shim->driver.FreeAfter(stream, pointer); };
    return Free({call.name, free_now}, Address{pointer}, Kind::kDevice);
  }
  return Intercept(call, Purpose::kObjects, [&](HookedCall& hooked) {
    Shim& shim = hooked.shim();
    // In a capture the call only adds a node to a graph, and only a graph's memory is accepted.
    if (shim.pool.graphs().plans().InUse() && shim.driver.IsCapturing(stream)) return;
    FreeThroughPool(hooked, Address{pointer}, Kind::kDevice, stream);
  });
}

CUresult CreateArray(const Call& call, CUarray* out, const CUDA_ARRAY_DESCRIPTOR* shape) {
  if (shape == nullptr) return call.forward();
  const CUDA_ARRAY3D_DESCRIPTOR flat{shape->Width, shape->Height, 0, shape->Format,
                                     shape->NumChannels};
  return AllocateArray(call, out, ArraySize(flat, 1));
}

CUresult CreateArray3D(const Call& call, CUarray* out, const CUDA_ARRAY3D_DESCRIPTOR* shape) {
  return shape == nullptr ? call.forward() : AllocateArray(call, out, ArraySize(*shape, 1));
}

CUresult CreateMipmaps(const Call& call, CUmipmappedArray* out,
                       const CUDA_ARRAY3D_DESCRIPTOR* shape, unsigned levels) {
  return shape == nullptr ? call.forward() : AllocateArray(call, out, ArraySize(*shape, levels));
}

}  // namespace cumemshim
