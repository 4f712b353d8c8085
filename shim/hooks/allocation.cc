#include "shim/hooks/allocation.h"
#include "shim/pressure/recovery.h"
#include "shim/process/own_memory.h"

namespace cumemshim {
namespace {

// Asking the driver what is free adds a few percent to a synchronous request of this size.
constexpr Bytes kLargeRequest = 64 * kMiB;

class DriverUpstream final : public Upstream {
 public:
  DriverUpstream(Interception& interception, const Block& block, ReadAllocation read)
      : interception_(interception), block_(block), read_(read) {}

  std::optional<Allocation> Allocate() override {
    Shim& shim = interception_.shim();
    const bool succeeded =
        block_.kind == Kind::kAsync ? interception_.Forward() : interception_.ForwardTimed();
    interception_.CountTime(block_.site);
    if (!succeeded) return std::nullopt;
    const Allocation made = read_();
    if (made.address != Address{}) shim.audit().Recorded(block_.kind, made.address, made.size);
    if (recovery.IsWaiting())
      recovery.Allocated(block_.kind, block_.device, block_.size, shim.ledger().events());
    return made;
  }

  void Judged(int device, Bytes growth, const Admission& admission) override {
    interception_.Judged(device, Need::kAllocation, growth != 0 ? growth : block_.size, admission);
  }

  Bytes NotYetResident() override { return NotResident(interception_.registers, block_.size); }

 private:
  Interception& interception_;
  const Block& block_;
  ReadAllocation read_;
};

}  // namespace

void AllocateThroughPool(Interception& interception, int device, Block block, ReadAllocation read) {
  Shim& shim = interception.shim();
  // With no context, or no such GPU, the driver has an error to give.
  if (!shim.ledger().HasDevice(device)) return;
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
  if (shim.pool().KernelJudges(block)) {
    interception.marker.purpose = PurposeOf(block.kind);
    interception.marker.pool = block.pool;
    interception.marker.allocates = true;

    const bool is_large = block.size >= kLargeRequest && block.kind != Kind::kAsync;
    if (is_large || shim.CapacityIsStale(device)) shim.UpdateCapacity(device);
  }
  DriverUpstream upstream(interception, block, read);
  // Pools shrink at any synchronisation, so an estimate is stale until it is refreshed.
  shim.fallback().Refresh(device);
  shim.pool().Allocate(block, upstream);
  shim.fallback().Refresh(device);
}

CUresult AllocateInContext(const Call& call, Kind kind, Bytes size, ReadAllocation read,
                           const void* registers) {
  return Intercept(call, Purpose::kContext, [&](Interception& interception) {
    const DriverQueries& driver = interception.shim().driver();
    const Block block{.size = size, .context = HandleOf(driver.CurrentContext()), .kind = kind};
    interception.registers = registers;
    AllocateThroughPool(interception, driver.CurrentDevice(), block, read);
  });
}

bool ForwardFree(Interception& interception) {
  // A destructor that runs after the driver has shut down has still done its part.
  return interception.Forward() || interception.result() == CUDA_ERROR_DEINITIALIZED;
}

}  // namespace cumemshim
