// Synchronous device, managed and pinned blocks, and the frees of every family.
#include "shim/hooks/allocation.h"
#include "shim/hooks/handlers.h"
#include "shim/pressure/alerts.h"
#include "shim/process/guard.h"

namespace cumemshim {
namespace {

// The driver does not say whether a free waited for the GPU, and asking would disturb it. But a
// free does little except make kernel requests and unmap host pages, so other time is waiting.
bool WaitedForGpu(const Interception& interception, const Block& block) {
  constexpr std::uint64_t kLongestWithoutWaiting = 1'000'000;
  constexpr std::uint64_t kUnmappingPerMiB = 250'000;
  if (block.kind == Kind::kAsync || !interception.shim().contexts().AnyLaunched()) return false;
  const std::uint64_t unmapping = IsOnGpu(block.kind) ? 0 : block.size / kMiB * kUnmappingPerMiB;
  return interception.nanoseconds() >
         interception.marker.kernel_nanoseconds + unmapping + kLongestWithoutWaiting;
}

// CUPTI 13.0 crashes in an asynchronous free of a block that came from no pool.
bool WouldCrashCupti(Shim& shim, Address address, CUstream stream) {
  if (!shim.audit().running()) return false;
  const Bookkeeping active(true);
  const std::optional<Block> block = shim.pool().Find(address);
  return block && block->kind == Kind::kDevice && !shim.driver().IsCapturing(stream);
}

void FreeThroughPool(Interception& interception, Address address, bool may_wait) {
  if (address == Address{}) return;
  Shim& shim = interception.shim();
  const SiteId site = interception.Site(Kind::kFree, 0);
  const std::optional<Block> block = shim.pool().Free(address, site, [&] {
    return (may_wait && interception.ForwardTimed()) || ForwardFree(interception);
  });
  if (interception.result() == CUDA_ERROR_INVALID_VALUE ||
      interception.result() == CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED) {
    Event event{.type = EventType::kBadFree, .site = site};
    shim.pool().ExplainBadFree(address, block, event);
    AlertBadFree(shim, event);
  } else if (block && interception.result() == CUDA_SUCCESS) {
    interception.CountTime(site, may_wait && WaitedForGpu(interception, *block));
    if (may_wait) shim.pool().CheckRelease(address, *block, interception.marker.released);
    shim.fallback().Refresh(block->device);
  }
}

}  // namespace

CUresult Allocate(const Call& call, Kind kind, CUdeviceptr* out, size_t size) {
  return AllocateInContext(call, kind, size, [&] { return Allocation{Address{*out}, size}; });
}

CUresult AllocatePitched(const Call& call, CUdeviceptr* out, size_t* pitch, size_t width,
                         size_t height) {
  return AllocateInContext(call, Kind::kDevice, SaturatingMul(width, height), [&] {
    return Allocation{Address{*out}, *pitch * height};
  });
}

CUresult AllocateHost(const Call& call, void** out, size_t size) {
  return AllocateInContext(call, Kind::kPinned, size, [&] {
    return Allocation{AddressOf(*out), size};
  });
}

CUresult RegisterHost(const Call& call, void* pointer, size_t size) {
  return AllocateInContext(
      call, Kind::kRegistered, size,
      [&] {
        return Allocation{AddressOf(pointer), size};
      },
      pointer);
}

CUresult Free(const Call& call, Address address) {
  return Intercept(call, Purpose::kObjects, [&](Interception& interception) {
    FreeThroughPool(interception, address, /*may_wait=*/true);
  });
}

CUresult FreeAsync(const Call& call, CUdeviceptr pointer, CUstream stream) {
  if (Shim* const shim = in_bookkeeping ? nullptr : Shim::Tracking();
      shim != nullptr && WouldCrashCupti(*shim, Address{pointer}, stream)) {
    const auto free_now = [&] { return shim->driver().FreeAfter(stream, pointer); };
    return Free({call.name, free_now}, Address{pointer});
  }
  return Intercept(call, Purpose::kObjects, [&](Interception& interception) {
    Shim& shim = interception.shim();
    // In a capture the call only adds a node to a graph, and only a graph's memory is accepted.
    if (shim.pool().graphs().InUse() && shim.driver().IsCapturing(stream)) return;
    FreeThroughPool(interception, Address{pointer}, /*may_wait=*/false);
  });
}

}  // namespace cumemshim
