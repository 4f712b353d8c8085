// The hooks for stream-ordered allocation, and for the CUDA pools behind it.
#include <cuda.h>

#include <optional>

#include "pool/ledger/ledger.h"
#include "shim/core/shim.h"
#include "shim/driver/queries.h"
#include "shim/hooks/allocation.h"
#include "shim/hooks/handlers.h"
#include "shim/intercept/hooked_call.h"
#include "shim/intercept/intercept.h"

namespace cumemshim {
namespace {

// Returns the id of one of the driver's own pools, and adds it to the table if it is new. No call
// creates these pools: each appears the first time that it is asked for.
PoolId DefaultPool(PoolTable& pools, CUmemoryPool pool, int device) {
  const PoolId known = pools.Find(HandleOf(pool));
  if (known != PoolId::kNone || pool == nullptr) return known;
  return pools.Add({.handle = HandleOf(pool), .device = device, .is_default = true});
}

[[gnu::noinline]] PoolId AskForCurrentPool(PoolTable& pools, const DriverQueries& driver,
                                           int device) {
  return DefaultPool(pools, driver.CurrentPool(device), device);
}

PoolId CurrentPool(Shim& shim, int device) {
  if (!shim.ledger().HasDevice(device)) return PoolId::kNone;
  return shim.current_pools.Get(
      device, [&] { return AskForCurrentPool(shim.ledger().pools(), shim.driver, device); });
}

PoolState PoolAt(const Ledger& ledger, CUmemoryPool pool, const CUmemLocation& where,
                 CUmemAllocationType type) {
  const int gpu = GpuAt(where).value_or(-1);
  const bool on_gpu = ledger.HasDevice(gpu);
  const bool managed = type != CU_MEM_ALLOCATION_TYPE_PINNED;
  return {.handle = HandleOf(pool),
          .device = on_gpu ? gpu : 0,
          .kind = managed  ? Kind::kManaged
                  : on_gpu ? Kind::kAsync
                           : Kind::kPinned};
}

}  // namespace

CUresult AllocateAsync(const Call& call, CUdeviceptr* out, size_t size, CUmemoryPool pool,
                       CUstream stream) {
  return Intercept(call, Purpose::kObjects, [&](HookedCall& hooked) {
    Shim& shim = hooked.shim();

    const PoolTable& pools = shim.ledger().pools();
    Block block{.size = size, .pool = pools.Find(HandleOf(pool)), .kind = Kind::kAsync};
    int device = 0;
    if (block.pool != PoolId::kNone) {
      device = pools.DeviceOf(block.pool);
      block.kind = pools.KindOf(block.pool);
    } else {
      if (shim.ledger().device_count() > 1) device = shim.driver.DeviceOf(stream);
      if (pool == nullptr) block.pool = CurrentPool(shim, device);
    }
    // In a capture the call only adds a node to a graph.
    if (shim.driver.IsCapturing(stream)) {
      if (hooked.CallDriverOnce()) RecordGraphAllocation(hooked, device, Address{*out}, size);
      return;
    }
    const auto write_outputs = [&](Address address) { *out = Index(address); };
    const Substitution substitution{.write_outputs = write_outputs, .may_reuse = false};
    AllocateThroughPool(
        hooked, device, block,
        [&] {
          return Allocation{Address{*out}, size};
        },
        &substitution);
  });
}

CUresult PoolCreate(const Call& call, CUmemoryPool* out, const CUmemPoolProps* properties) {
  return Intercept(call, Purpose::kObjects, [&](HookedCall& hooked) {
    if (!hooked.CallDriverOnce()) return;
    PoolState pool =
        PoolAt(hooked.shim().ledger(), *out, properties->location, properties->allocType);
    hooked.marker.device = pool.device;
    RecordObject(hooked, Kind::kPool, AddressOf(*out));
    pool.created_at = hooked.Site(Kind::kPool, pool.device);
    hooked.shim().ledger().pools().Add(pool);
  });
}

CUresult PoolDestroy(const Call& call, CUmemoryPool pool) {
  return Intercept(call, Purpose::kObjects, [&](HookedCall& hooked) {
    Shim& shim = hooked.shim();
    const std::optional<PoolState> retired = shim.fallback.Retire(HandleOf(pool));
    const bool destroyed = ForwardDestroy(hooked, Kind::kPool, AddressOf(pool));
    shim.current_pools.Invalidate();
    if (!retired) return;
    if (!destroyed) shim.ledger().pools().Revive(*retired);
    if (hooked.result() == CUDA_SUCCESS) shim.fallback.Refresh(retired->device);
  });
}

CUresult PoolSetAttribute(const Call& call, CUmemoryPool pool, CUmemPool_attribute attribute,
                          const void* value) {
  return Intercept(call, Purpose::kObjects, [&](HookedCall& hooked) {
    PoolTable& pools = hooked.shim().ledger().pools();
    const PoolId id = pools.Find(HandleOf(pool));
    if (attribute != CU_MEMPOOL_ATTR_RELEASE_THRESHOLD || id == PoolId::kNone) return;
    if (!hooked.CallDriverOnce()) return;
    pools.SetThreshold(id, *static_cast<const cuuint64_t*>(value),
                       hooked.Site(Kind::kOther, pools.DeviceOf(id)));
  });
}

CUresult PoolTrim(const Call& call, CUmemoryPool pool) {
  return Intercept(call, Purpose::kObjects, [&](HookedCall& hooked) {
    const PoolTable& pools = hooked.shim().ledger().pools();
    if (hooked.CallDriverOnce()) {
      hooked.shim().fallback.Refresh(pools.DeviceOf(pools.Find(HandleOf(pool))));
    }
  });
}

CUresult PoolMakeCurrent(const Call& call) {
  const CUresult result = call.forward();
  if (Shim* const shim = CudaShim()) shim->current_pools.Invalidate();
  return result;
}

CUresult PoolOfDevice(const Call& call, CUmemoryPool* out, CUdevice device) {
  return Intercept(call, Purpose::kObjects, [&](HookedCall& hooked) {
    Shim& shim = hooked.shim();
    if (hooked.CallDriverOnce() && shim.ledger().HasDevice(device))
      DefaultPool(shim.ledger().pools(), *out, device);
  });
}

CUresult PoolOfLocation(const Call& call, CUmemoryPool* out, const CUmemLocation* where,
                        CUmemAllocationType type) {
  return Intercept(call, Purpose::kObjects, [&](HookedCall& hooked) {
    if (!hooked.CallDriverOnce()) return;
    PoolState pool = PoolAt(hooked.shim().ledger(), *out, *where, type);
    pool.is_default = true;
    hooked.shim().ledger().pools().Add(pool);
  });
}

}  // namespace cumemshim
