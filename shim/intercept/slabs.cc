#include "shim/intercept/slabs.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/functional/function_ref.h"
#include "shim/driver/free_wait.h"
#include "shim/driver/queries.h"
#include "shim/intercept/hook_table.h"
#include "shim/kernel/call_marker.h"
#include "shim/os/guard.h"

namespace cumemshim {
namespace {

// This counts, for each cache, the sub-blocks whose stream-ordered free has yet to happen.
constinit std::array<std::atomic<int>, SlabCaches::kMaxCount> waiting_for_stream{};

// Calls the driver by way of any later interposer, which must see the memory that the process
// really holds.
template <typename Signature, typename... Arguments>
CUresult CallNextInChain(HookId hook, Arguments... arguments) {
  const ScopedReentryReset not_a_reentry;
  const ForwardTarget target(hook);
  return reinterpret_cast<Signature*>(target.function())(arguments...);
}

CUresult FreeSlab(const PlacedBlock& slab) {
  return slab.block.kind == Kind::kPinned
             ? CallNextInChain<decltype(cuMemFreeHost)>(
                   HookId::k_cuMemFreeHost, reinterpret_cast<void*>(Index(slab.address)))
             : CallNextInChain<decltype(cuMemFree_v2)>(HookId::k_cuMemFree_v2,
                                                       CUdeviceptr{Index(slab.address)});
}

// Runs `calls` in the relaxed capture mode. The program's call need not be a free, and our frees
// must not break a capture that it would leave alone.
bool InDriverRelaxed(HookedCall& hooked, absl::FunctionRef<bool()> calls) {
  return hooked.InDriver([&] { return hooked.shim().driver.InRelaxedMode(calls); });
}

bool Release(HookedCall& hooked, const std::vector<PlacedBlock>& slabs) {
  Shim& shim = hooked.shim();
  for (const PlacedBlock& slab : slabs) {
    const Bytes before = hooked.marker.outcome.released;
    bool freed = false;
    shim.pool.slabs().ReleaseSlab(slab, [&] {
      return freed = InDriverRelaxed(hooked, [&] { return FreeSlab(slab) == CUDA_SUCCESS; });
    });
    if (!freed) continue;
    shim.pool.estimator().CheckRelease(slab.address, slab.block,
                                       hooked.marker.outcome.released - before);
    shim.fallback.Refresh(slab.block.device);
  }
  return !slabs.empty();
}

// A dummy allocation can make the driver take a chunk, which the program's own small blocks may
// then share. So memory that is given during the wait is counted as the cache's kind.
CUresult WaitAsFreeDoes(HookedCall& hooked, SlabCache& cache) {
  Shim& shim = hooked.shim();
  CallMarker& marker = hooked.marker;
  const bool is_counted = shim.pool.caches().CountsTowards(cache, cache.device());
  const absl::Cleanup restore = [&, purpose = marker.intent.purpose,
                                 allocates = std::exchange(marker.intent.allocates, false)] {
    marker.intent.purpose = purpose;
    marker.intent.allocates = allocates;
  };
  if (is_counted) marker.intent.purpose = PurposeOf(cache.kind());
  const std::uint64_t deferred = cache.deferred_count();
  const CUresult result = shim.free_wait.Wait(cache);
  if (result == CUDA_SUCCESS && cache.pending().now != 0) {
    const Bookkeeping active(true);
    cache.ReleaseDeferred(deferred);
  }
  return result;
}

// Returns false if the free has to wait after all.
bool Defer(HookedCall& hooked, SlabCache& cache, Placement placement) {
  // Blocks that lie pending for long are lost to the best fit.
  constexpr std::uint64_t kFreesBetweenPolls = 64;
  DeferredFrees& deferred = hooked.shim().deferred_frees;
  if (!deferred.CanDefer()) return false;
  const bool is_deferred = cache.Defer(placement);
  if (is_deferred && cache.deferred_count() % kFreesBetweenPolls != 0) return true;
  deferred.Poll(cache);
  ReleaseExcess(hooked, cache);
  return is_deferred || cache.Defer(placement);
}

// The driver runs this on its own thread, which may not call CUDA. Any excess of idle slabs
// therefore waits for the next free or the next new slab.
void OnStreamReachedFree(void* data) {
  const auto placement = std::bit_cast<Placement>(data);
  Guard([&] { TrackingShim()->pool.caches().Of(placement).Free(placement); });
  --waiting_for_stream[placement.cache];
}

CUresult FreeAfterStream(const DriverQueries& driver, const FreeWait& free_wait,
                         Placement placement, CUstream stream) {
  if (driver.IsCapturing(stream)) return CUDA_ERROR_INVALID_VALUE;
  ++waiting_for_stream[placement.cache];
  const CUresult result =
      free_wait.Notify(stream, OnStreamReachedFree, std::bit_cast<void*>(placement));
  if (result != CUDA_SUCCESS) --waiting_for_stream[placement.cache];
  return result;
}

}  // namespace

CUresult AllocateSlab(Kind kind, unsigned flags, Bytes size, Address& base) {
  static_assert(sizeof(base) == sizeof(void*) && sizeof(base) == sizeof(CUdeviceptr));
  auto* const out = reinterpret_cast<void**>(&base);
  if (kind == Kind::kDevice)
    return CallNextInChain<decltype(cuMemAlloc_v2)>(HookId::k_cuMemAlloc_v2,
                                                    reinterpret_cast<CUdeviceptr*>(&base), size);
  return flags == kNoHostFlags
             ? CallNextInChain<decltype(cuMemAllocHost_v2)>(HookId::k_cuMemAllocHost_v2, out, size)
             : CallNextInChain<decltype(cuMemHostAlloc)>(HookId::k_cuMemHostAlloc, out, size,
                                                         flags);
}

void ReleaseExcess(HookedCall& hooked, SlabCache& cache) { Release(hooked, cache.EvictExcess()); }

bool ReleaseIdleSlabs(HookedCall& hooked, std::optional<int> device) {
  Shim& shim = hooked.shim();
  bool released = false;
  for (const auto& cache : shim.pool.caches().all()) {
    if (!shim.pool.caches().CountsTowards(*cache, device)) continue;
    const int home = cache->device();
    const auto slabs_locked = LockSlabs(shim, home);
    // The cache's context may have ended meanwhile, and its dummy allocation with it.
    if (cache->context() == Handle{} || cache->device() != home) continue;
    if (waiting_for_stream[cache->number()] != 0 || cache->pending().now != 0) {
      // What comes free inside a slab may be room enough.
      released |=
          InDriverRelaxed(hooked, [&] { return WaitAsFreeDoes(hooked, *cache) == CUDA_SUCCESS; });
    }
    released |= Release(hooked, cache->EvictIdle());
    released |= InDriverRelaxed(hooked, [&] { return shim.free_wait.DropDummy(*cache); });
  }
  return released;
}

void MakeRoomFor(HookedCall& hooked, const Block& block) {
  TrackingPool& pool = hooked.shim().pool;
  const bool is_host_only = IsPinned(block.kind) && !pool.ledger().Counts(block);
  const std::optional<int> device = is_host_only ? std::nullopt : std::optional<int>(block.device);
  if (pool.caches().MayRelease(device) && pool.admission().IsNearLimit(block))
    ReleaseIdleSlabs(hooked, device);
}

bool FreeInSlab(HookedCall& hooked, const Block* sub_block, Kind family,
                std::optional<CUstream> stream) {
  Shim& shim = hooked.shim();
  if (sub_block == nullptr || sub_block->kind != family) {
    // The call is not forwarded, because the driver would free the whole slab if it were given the
    // slab's first byte.
    hooked.CallDriverOnce([&] {
      const CUresult error = stream ? CUDA_SUCCESS : shim.free_wait.ProbeError();
      return error != CUDA_SUCCESS ? error : CUDA_ERROR_INVALID_VALUE;
    });
    return false;
  }
  SlabCache& cache = shim.pool.caches().Of(sub_block->placement);
  if (stream) {
    hooked.CallDriverOnce([&] {
      return FreeAfterStream(shim.driver, shim.free_wait, sub_block->placement, *stream);
    });
  } else if (Defer(hooked, cache, sub_block->placement)) {
    hooked.Succeed();
  } else if (hooked.CallDriverTimed([&] { return WaitAsFreeDoes(hooked, cache); }) &&
             cache.Free(sub_block->placement)) {
    ReleaseExcess(hooked, cache);
  }
  return hooked.CallDriverToFree();
}

std::unique_lock<std::recursive_mutex> LockSlabs(Shim& shim, int device) {
  if (!shim.pool.caches().enabled() || !shim.ledger().HasDevice(device)) return {};
  return std::unique_lock(shim.slab_mutexes[device]);
}

}  // namespace cumemshim
