#include "shim/hooks/allocation.h"

#include <atomic>
#include <cstdint>
#include <optional>

#include "pool/ledger/ledger.h"
#include "shim/core/shim.h"
#include "shim/driver/queries.h"
#include "shim/intercept/slabs.h"
#include "shim/intercept/spill.h"
#include "shim/os/heap.h"
#include "shim/os/own_memory.h"
#include "shim/reporting/retry_tracker.h"

namespace cumemshim {
namespace {

// Asking the driver what is free adds a few percent to a synchronous request of this size.
constexpr Bytes kLargeRequest = 64 * kMiB;

// Counts an allocation call, and returns whether it is the one that CUMEMSHIM_FAIL_NTH names.
bool InjectsFailure(const Settings& settings, std::atomic<std::int64_t>& calls) {
  return settings.fail_nth != 0 && ++calls == settings.fail_nth;
}

void NoteSuccess(Ledger& ledger, const Block& block) {
  if (retry_tracker.IsWaiting())
    retry_tracker.Allocated(block.kind, block.device, block.size, ledger.events());
}

// Presents the driver to the tracking pool as its upstream. `call_driver` makes the call, and
// returns what it gave.
template <typename CallDriver>
class DriverUpstream final : public Upstream {
 public:
  DriverUpstream(HookedCall& hooked, const Block& block, const CallDriver& call_driver)
      : hooked_(hooked), block_(block), call_driver_(call_driver) {}

  std::optional<Allocation> Allocate() override {
    Shim& shim = hooked_.shim();
    const std::optional<Allocation> made = call_driver_();
    hooked_.CountTime(block_.site);
    if (!made) return made;
    if (made->address != Address{}) shim.audit.Recorded(block_.kind, made->address, made->size);
    NoteSuccess(shim.ledger(), block_);
    return made;
  }

  void OnAdmission(int device, Bytes growth, const Admission& admission) override {
    hooked_.ApplyAdmission(device, Need::kAllocation, growth != 0 ? growth : block_.size,
                           admission);
  }

  Bytes NotYetResident() override {
    return NotResident(hooked_.request.registered_pages, block_.size);
  }

 private:
  HookedCall& hooked_;
  const Block& block_;
  const CallDriver& call_driver_;
};

// Tells the kernel boundary what is coming, and updates the figures by which it admits requests.
void PrepareDriverCall(HookedCall& hooked, const Block& block) {
  Shim& shim = hooked.shim();
  if (shim.pool.estimator().IsCommittedAtOnce(block)) {
    hooked.marker.intent.purpose = PurposeOf(block.kind);
    hooked.marker.intent.pool = block.pool;
    hooked.marker.intent.allocates = true;

    const bool is_large = block.size >= kLargeRequest && block.kind != Kind::kAsync;
    if (is_large || shim.capacity.IsStale(block.device)) shim.capacity.Update(block.device);
  }
  // Pools shrink at any synchronisation, so an estimate is stale until it is refreshed.
  shim.fallback.Refresh(block.device);
}

[[gnu::noinline]] void AllocateInNewSlab(HookedCall& hooked, SlabCache& cache, const Block& block,
                                         const Substitution& substitution) {
  Shim& shim = hooked.shim();
  ReleaseExcess(hooked, cache);
  Block slab = block;
  slab.size = cache.PreferredSlabSize(block.size);
  PrepareDriverCall(hooked, slab);
  const Bytes min_size = SlabCache::MinSlabSize(block.size);
  if (hooked.is_retry() || shim.pool.admission().IsNearLimit(slab)) slab.size = min_size;
  hooked.request.asks_for_spare_room = slab.size != min_size;
  MakeRoomFor(hooked, slab);

  const auto call_driver = [&]() -> std::optional<Allocation> {
    Address base{};
    if (!hooked.CallDriverTimed(
            [&] { return AllocateSlab(block.kind, substitution.flags, slab.size, base); }))
      return std::nullopt;
    substitution.write_outputs(base);
    return Allocation{base, slab.size};
  };
  DriverUpstream upstream(hooked, block, call_driver);
  shim.pool.slabs().Grow(cache, block, substitution.flags, slab.size, upstream);
  shim.fallback.Refresh(block.device);
}

[[gnu::noinline]] Address ReuseDeferred(Shim& shim, SlabCache& cache, const Block& block,
                                        unsigned flags) {
  if (cache.PrefersToGrow(block.size)) return Address{};
  shim.deferred_frees.Poll(cache);
  return shim.pool.slabs().Reuse(cache, block, flags);
}

void AllocateFromCache(HookedCall& hooked, SlabCache& cache, const Block& block,
                       const Substitution& substitution) {
  Shim& shim = hooked.shim();
  // If the driver would fail the call, the call is forwarded so that it gives its own error.
  if (shim.free_wait.ProbeError() != CUDA_SUCCESS) return;
  Address address = shim.pool.slabs().Reuse(cache, block, substitution.flags);
  if (address == Address{} && cache.pending().now != 0) [[unlikely]]
    address = ReuseDeferred(shim, cache, block, substitution.flags);
  if (address == Address{}) return AllocateInNewSlab(hooked, cache, block, substitution);
  substitution.write_outputs(address);
  hooked.Succeed();
  NoteSuccess(shim.ledger(), block);
}

}  // namespace

void AllocateThroughPool(HookedCall& hooked, int device, Block& block, ReadAllocation read,
                         const Substitution* substitution) {
  Shim& shim = hooked.shim();
  // With no context, or no such GPU, the driver has an error to give.
  if (!shim.ledger().HasDevice(device) || HeapRanOut()) return;
  block.device = static_cast<std::int8_t>(device);
  block.site = hooked.Site(block.kind, device);
  hooked.request.bytes = block.size;
  hooked.marker.intent.site = block.site;
  hooked.marker.intent.pins_on_host = IsPinned(block.kind) && !shim.ledger().Counts(block);
  hooked.marker.device = device;
  if (block.size != 0 && !hooked.is_retry() &&
      InjectsFailure(shim.settings(), shim.allocation_calls)) {
    hooked.request.cause = Cause::kInjected;
    return hooked.Fail(CUDA_ERROR_OUT_OF_MEMORY);
  }
  hooked.request.is_allocation = true;
  // Pinning does not count as work: a process that only pins memory has made a context for nothing.
  if (!IsPinned(block.kind)) hooked.NoteWork();
  if (shim.may_spill && substitution != nullptr) [[unlikely]] {
    if (hooked.attempt().spill == Attempt::Spill::kNow) {
      AllocateSpilled(hooked, block, substitution->write_outputs);
      if (hooked.result() == CUDA_SUCCESS) NoteSuccess(shim.ledger(), block);
      return;
    }
    AllowSpill(hooked, block);
  }
  const bool may_reuse = substitution != nullptr && substitution->may_reuse;
  if (SlabCache* const cache = may_reuse ? shim.pool.caches().For(block) : nullptr)
    return AllocateFromCache(hooked, *cache, block, *substitution);

  PrepareDriverCall(hooked, block);
  // A stream-ordered call must not wait for the GPU unless it would fail.
  if (block.kind != Kind::kAsync && shim.pool.caches().enabled()) MakeRoomFor(hooked, block);
  const auto call_driver = [&] {
    const bool succeeded =
        block.kind == Kind::kAsync ? hooked.CallDriverOnce() : hooked.CallDriverTimed();
    return succeeded ? std::optional(read()) : std::nullopt;
  };
  DriverUpstream upstream(hooked, block, call_driver);
  shim.pool.Allocate(block, upstream);
  shim.fallback.Refresh(device);
}

void AllocateInContext(HookedCall& hooked, Kind kind, Bytes size, ReadAllocation read,
                       const Substitution* substitution) {
  const DriverQueries& driver = hooked.shim().driver;
  Block block{.size = size, .context = HandleOf(driver.CurrentContext()), .kind = kind};
  const bool has_one_gpu = hooked.shim().ledger().device_count() == 1;
  const int device = block.context == Handle{} ? -1
                     : has_one_gpu             ? 0
                                               : driver.DeviceOfCurrentContext();
  AllocateThroughPool(hooked, device, block, read, substitution);
  // PyTorch rounds pinned memory up to a power of two.
  if (IsPinned(kind) && cache_request.size != 0 && hooked.result() == CUDA_SUCCESS)
    hooked.shim().ledger().AddPadding(block.site, SaturatingSub(size, cache_request.size));
}

}  // namespace cumemshim
