#include "shim/hooks/allocation.h"

#include "shim/hooks/slabs.h"
#include "shim/pressure/recovery.h"
#include "shim/process/heap.h"
#include "shim/process/own_memory.h"

namespace cumemshim {
namespace {

// Asking the driver what is free adds a few percent to a synchronous request of this size.
constexpr Bytes kLargeRequest = 64 * kMiB;

void NoteSuccess(Shim& shim, const Block& block) {
  if (recovery.IsWaiting())
    recovery.Allocated(block.kind, block.device, block.size, shim.ledger().events());
}

// `ask` makes the call, and returns what it gave.
template <typename Ask>
class DriverUpstream final : public Upstream {
 public:
  DriverUpstream(Interception& interception, const Block& block, const Ask& ask)
      : interception_(interception), block_(block), ask_(ask) {}

  std::optional<Allocation> Allocate() override {
    Shim& shim = interception_.shim();
    const std::optional<Allocation> made = ask_();
    interception_.CountTime(block_.site);
    if (!made) return made;
    if (made->address != Address{}) shim.audit().Recorded(block_.kind, made->address, made->size);
    NoteSuccess(shim, block_);
    return made;
  }

  void Judged(int device, Bytes growth, const Admission& admission) override {
    interception_.Judged(device, Need::kAllocation, growth != 0 ? growth : block_.size, admission);
  }

  Bytes NotYetResident() override { return NotResident(interception_.registers, block_.size); }

 private:
  Interception& interception_;
  const Block& block_;
  const Ask& ask_;
};

// Tells the kernel boundary what is coming, and brings the figures that it judges by up to date.
void PrepareToAsk(Interception& interception, const Block& block) {
  Shim& shim = interception.shim();
  if (shim.pool().KernelJudges(block)) {
    interception.marker.purpose = PurposeOf(block.kind);
    interception.marker.pool = block.pool;
    interception.marker.allocates = true;

    const bool is_large = block.size >= kLargeRequest && block.kind != Kind::kAsync;
    if (is_large || shim.CapacityIsStale(block.device)) shim.UpdateCapacity(block.device);
  }
  // Pools shrink at any synchronisation, so an estimate is stale until it is refreshed.
  shim.fallback().Refresh(block.device);
}

[[gnu::noinline]] void AllocateInNewSlab(Interception& interception, BlockStore& store,
                                         const Block& block, const Reusable& reusable) {
  Shim& shim = interception.shim();
  ReleaseExcess(interception, store);
  Block slab = block;
  slab.size = store.RoomySlab(block.size);
  PrepareToAsk(interception, slab);
  const Bytes least = BlockStore::LeastSlab(block.size);
  if (interception.is_retry() || shim.pool().IsCrowded(slab)) slab.size = least;
  interception.asked_for_more = slab.size != least;
  MakeRoomFor(interception, slab);

  const auto ask = [&]() -> std::optional<Allocation> {
    Address base{};
    if (!interception.ForwardTimed(
            [&] { return AllocateSlab(block.kind, reusable.flags, slab.size, base); }))
      return std::nullopt;
    reusable.deliver(base);
    return Allocation{base, slab.size};
  };
  DriverUpstream upstream(interception, block, ask);
  shim.pool().Grow(store, block, reusable.flags, slab.size, upstream);
  shim.fallback().Refresh(block.device);
}

void AllocateFromStore(Interception& interception, BlockStore& store, const Block& block,
                       const Reusable& reusable) {
  Shim& shim = interception.shim();
  // The driver is left to give its own error.
  if (shim.free_wait().Objection() != CUDA_SUCCESS) return;
  const Address address = shim.pool().Reuse(store, block, reusable.flags);
  if (address == Address{}) return AllocateInNewSlab(interception, store, block, reusable);
  reusable.deliver(address);
  interception.Succeed();
  NoteSuccess(shim, block);
}

}  // namespace

void AllocateThroughPool(Interception& interception, int device, Block& block, ReadAllocation read,
                         const Reusable* reusable) {
  Shim& shim = interception.shim();
  // With no context, or no such GPU, the driver has an error to give.
  if (!shim.ledger().HasDevice(device) || HeapRanOut()) return;
  block.device = static_cast<std::int8_t>(device);
  block.site = interception.Site(block.kind, device);
  interception.requested = block.size;
  interception.marker.site = block.site;
  interception.marker.pins_beside = IsPinned(block.kind) && !shim.ledger().Counts(block);
  interception.marker.device = device;
  if (block.size != 0 && !interception.is_retry() && shim.InjectsFailure()) {
    interception.cause = Cause::kInjected;
    return interception.Fail(CUDA_ERROR_OUT_OF_MEMORY);
  }
  interception.is_allocation = true;
  // A worker that only pins host memory has made a whole context for nothing.
  if (!IsPinned(block.kind)) interception.NoteWork();
  if (BlockStore* const store = reusable != nullptr ? shim.pool().stores().For(block) : nullptr)
    return AllocateFromStore(interception, *store, block, *reusable);

  PrepareToAsk(interception, block);
  // A stream-ordered call must not wait for the GPU unless it would fail.
  if (block.kind != Kind::kAsync && shim.pool().stores().enabled())
    MakeRoomFor(interception, block);
  const auto ask = [&] {
    const bool succeeded =
        block.kind == Kind::kAsync ? interception.Forward() : interception.ForwardTimed();
    return succeeded ? std::optional(read()) : std::nullopt;
  };
  DriverUpstream upstream(interception, block, ask);
  shim.pool().Allocate(block, upstream);
  shim.fallback().Refresh(device);
}

void AllocateInContext(Interception& interception, Kind kind, Bytes size, ReadAllocation read,
                       const Reusable* reusable) {
  const DriverQueries& driver = interception.shim().driver();
  Block block{.size = size, .context = HandleOf(driver.CurrentContext()), .kind = kind};
  const int device = block.context != Handle{} ? driver.DeviceOfCurrentContext() : -1;
  AllocateThroughPool(interception, device, block, read, reusable);
}

bool ForwardFree(Interception& interception) {
  // A destructor that runs after the driver has shut down has still done its part.
  return interception.Forward() || interception.result() == CUDA_ERROR_DEINITIALIZED;
}

}  // namespace cumemshim
