#include "shim/intercept/spill.h"

#include <atomic>
#include <bit>
#include <string>

#include "absl/strings/str_cat.h"
#include "reporter/formats/text_util.h"
#include "shim/driver/captures.h"
#include "shim/driver/host_mapping.h"
#include "shim/intercept/reclaim.h"
#include "shim/os/large_stack.h"
#include "shim/os/log.h"
#include "shim/os/rate_limiter.h"
#include "shim/reporting/reports.h"

namespace cumemshim {
namespace {

// A framework loads kernels as it meets new shapes, and code cannot spill.
constexpr Bytes kHeadroomForCode = 64 * kMiB;
// Pinned pages cannot be swapped out, so this much is left available even where no floor is set.
constexpr Bytes kMinRamLeft = 256 * kMiB;

constinit std::atomic<bool> driver_cannot_spill = false;

Bytes RamToSpare(Ledger& ledger) {
  const Usage ram = ledger.ram()->Read();
  if (ram.limiter != Limiter::kSystemRam) return 0;
  return SaturatingSub(ram.Room(), SaturatingSub(kMinRamLeft, ram.floor));
}

// Takes RAM within the quota. `call_driver` asks for it.
CUresult TakeRam(HookedCall& hooked, Bytes size, absl::FunctionRef<CUresult()> call_driver) {
  Ledger& ledger = hooked.shim().ledger();
  if (ledger.spill_quota().Take(size, RamToSpare(ledger)) != SpillQuota::Answer::kFits)
    return CUDA_ERROR_OUT_OF_MEMORY;
  const CUresult result = hooked.InDriver(call_driver);
  ledger.spill_quota().Settle(size, result == CUDA_SUCCESS);
  const bool is_unsupported =
      result == CUDA_ERROR_NOT_SUPPORTED || result == CUDA_ERROR_INVALID_VALUE;
  if (is_unsupported && !driver_cannot_spill.exchange(true))
    Log(LogLevel::kWarn,
        {"there is nowhere to spill: this driver cannot map host RAM for the GPU"});
  return result;
}

std::optional<Address> PlaceInRam(HookedCall& hooked, const Block& block) {
  Shim& shim = hooked.shim();
  const DriverApi& driver = shim.driver.api();
  if (block.kind == Kind::kVirtual) {
    Handle handle{};
    const auto create = [&] { return CreateInHostRam(driver, block.device, block.size, handle); };
    if (TakeRam(hooked, block.size, create) != CUDA_SUCCESS) return std::nullopt;
    return static_cast<Address>(handle);
  }
  SpillHeap& heap = shim.pool.spill_heap();
  if (const std::optional<Address> shared = heap.Allocate(block)) return shared;
  const Bytes size = SpillHeap::ChunkSizeFor(block.size);
  Address start{};
  const auto map = [&] { return MapHostRam(driver, block.device, size, start); };
  if (TakeRam(hooked, size, map) != CUDA_SUCCESS) return std::nullopt;
  heap.AddChunkAndAllocate(start, block);
  return start;
}

void SaySpilling(Shim& shim, const Block& block) {
  static constinit RateLimiter limiter;
  if (!Logs(LogLevel::kWarn) || !limiter.Allows()) return;
  RunOnLargeStack([&] {
    Log(LogLevel::kWarn,
        {absl::StrCat("spilling to host RAM, which is far slower: ", FormatBytes(block.size),
                      " did not fit on GPU ", block.device, ", at ",
                      FormatLocation(DescribeNow(shim.region, {.site = block.site}).origin))});
  });
}

// The driver runs this on its own thread, which may not call CUDA.
void OnStreamReachedSpilledFree(void* address) {
  Guard([&] { TrackingShim()->pool.spill_heap().MarkFinished(AddressOf(address)); });
}

}  // namespace

void AllowSpill(HookedCall& hooked, const Block& block) {
  if (hooked.attempt().spill != Attempt::Spill::kNotYet || block.size == 0 ||
      !CanSpill(block.kind) || driver_cannot_spill)
    return;
  hooked.request.can_spill = true;
  Ledger& ledger = hooked.shim().ledger();
  // PyTorch's stream-ordered allocator has no segments to know it by.
  if (!ledger.IsSegment(block) && (block.kind != Kind::kAsync || Interpreter::Get() == nullptr))
    return;
  hooked.marker.intent.headroom = kHeadroomForCode;
  if (ledger.region().ooms[block.device].margin < kHeadroomForCode)
    ledger.account(block.device).NoteHeadroom(kHeadroomForCode);
}

bool HasRoomToSpill(HookedCall& hooked, Bytes bytes) {
  Shim& shim = hooked.shim();
  SpillQuota& quota = shim.ledger().spill_quota();
  const auto check = [&] {
    CollectSpilled(hooked);
    return quota.Check(bytes, RamToSpare(shim.ledger()));
  };
  SpillQuota::Answer answer = check();
  // Blocks that were freed in stream order may be all that is in the way.
  if (answer != SpillQuota::Answer::kFits && shim.pool.spill_heap().HasFreedBlocks() &&
      open_captures == 0) {
    hooked.InDriver([&] { return shim.free_wait.WaitForContext(shim.driver.CurrentContext()); });
    answer = check();
  }
  if (answer == SpillQuota::Answer::kFits) return true;
  static constinit RateLimiter limiter;
  if (!limiter.Allows()) return false;
  const Bytes spare = RamToSpare(shim.ledger());
  Log(LogLevel::kWarn,
      {absl::StrCat("cannot spill ", FormatBytes(bytes), ": ",
                    answer == SpillQuota::Answer::kOverLimit && spare != 0
                        ? "that would pass CUMEMSHIM_SPILL_LIMIT, which is " +
                              FormatBytes(quota.ReadLimit(spare))
                        : "only " + FormatBytes(spare) + " of RAM can be spared")});
  return false;
}

void AllocateSpilled(HookedCall& hooked, Block block,
                     absl::FunctionRef<void(Address)> write_outputs) {
  Shim& shim = hooked.shim();
  block.placement.role = Role::kSpilled;
  block.pool = PoolId::kNone;
  hooked.Fail(CUDA_ERROR_OUT_OF_MEMORY);
  const bool is_first = shim.region.ooms[block.device].spill.bytes() == 0;
  const std::optional<Address> address = PlaceInRam(hooked, block);
  if (!address) return;
  write_outputs(*address);
  hooked.Succeed();
  shim.pool.tracker().Record(block, Allocation{*address, block.size});
  if (block.kind != Kind::kVirtual) shim.audit.AddKnown(*address, block.size);
  if (is_first) SaySpilling(shim, block);
}

bool FreeSpilled(HookedCall& hooked, Address address, const Block& block,
                 std::optional<CUstream> stream) {
  Shim& shim = hooked.shim();
  SpillHeap& heap = shim.pool.spill_heap();
  if (stream) {
    if (shim.driver.IsCapturing(*stream)) {
      hooked.Fail(CUDA_ERROR_INVALID_VALUE);
      return false;
    }
    // The mark comes first, because the stream may get there at once.
    heap.MarkFreed(address);
    hooked.CallDriverOnce([&] {
      return shim.free_wait.Notify(*stream, OnStreamReachedSpilledFree,
                                   std::bit_cast<void*>(address));
    });
    return hooked.CallDriverToFree();
  }
  CUcontext owner =
      block.context != Handle{} ? ContextOf(block.context) : shim.driver.CurrentContext();
  if (hooked.CallDriverTimed([&] { return shim.free_wait.WaitForContext(owner); })) {
    heap.MarkFinished(address);
    CollectSpilled(hooked);
  }
  return hooked.CallDriverToFree();
}

std::optional<PlacedBlock> SpilledAround(Shim& shim, Address inside) {
  if (!shim.may_spill) return std::nullopt;
  if (const std::optional<PlacedBlock> placed = shim.pool.spill_heap().BlockAround(inside))
    return placed;
  const std::optional<Block> mapped = shim.pool.virtual_memory().MappedAt(inside);
  return mapped && mapped->IsSpilled() ? std::optional(PlacedBlock{.block = *mapped})
                                       : std::nullopt;
}

void RefuseToShareSpilled(HookedCall& hooked, const char* call_name) {
  hooked.Fail(CUDA_ERROR_NOT_SUPPORTED);
  static constinit RateLimiter limiter;
  if (!limiter.Allows()) return;
  Log(LogLevel::kWarn, {absl::StrCat("error: ", call_name,
                                     " cannot share memory that has spilled to host RAM; make "
                                     "shared buffers first, or give this program more room")});
}

void CollectSpilled(HookedCall& hooked) {
  Shim& shim = hooked.shim();
  if (!shim.pool.spill_heap().HasFinishedBlocks()) return;
  for (const SpillHeap::Range& chunk : shim.pool.spill_heap().Collect()) {
    hooked.InDriver([&] { UnmapHostRam(shim.driver.api(), chunk.start, chunk.size); });
    shim.ledger().spill_quota().GiveBack(chunk.size);
  }
}

void TidySpilled(HookedCall& hooked) {
  if (open_captures != 0) return;
  CollectSpilled(hooked);
  Shim& shim = hooked.shim();
  if (const auto cache = shim.pool.sub_allocators().spilled().TakeCacheToEmpty())
    EmptyCache(shim, cache->first, /*is_in_other_cache=*/false);
}

}  // namespace cumemshim
