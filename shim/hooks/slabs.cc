#include "shim/hooks/slabs.h"

#include <algorithm>
#include <bit>

#include "shim/hooks/allocation.h"
#include "shim/hooks/hook_table.h"

namespace cumemshim {
namespace {

// Pieces whose stream-ordered free has yet to happen, in each store.
constinit std::array<std::atomic<int>, Stores::kMost> waiting_for_stream{};

// By way of any later interposer, which must see the memory that the process really holds.
template <typename... Arguments>
CUresult CallOnward(HookId hook, Arguments... arguments) {
  const OwnCall own_call;
  const Onward onward(hook);
  return reinterpret_cast<CUresult (*)(Arguments...)>(onward.function())(arguments...);
}

CUresult FreeSlab(const PlacedBlock& slab) {
  return slab.block.kind == Kind::kPinned
             ? CallOnward(HookId::k_cuMemFreeHost, reinterpret_cast<void*>(Index(slab.address)))
             : CallOnward(HookId::k_cuMemFree_v2, CUdeviceptr{Index(slab.address)});
}

// The call in hand need not be a free, and must not break a capture that it would leave alone.
bool InDriverRelaxed(Interception& interception, absl::FunctionRef<bool()> calls) {
  return interception.InDriver([&] { return interception.shim().driver().InRelaxedMode(calls); });
}

bool Release(Interception& interception, const std::vector<PlacedBlock>& slabs) {
  Shim& shim = interception.shim();
  for (const PlacedBlock& slab : slabs) {
    const Bytes before = interception.marker.released;
    bool freed = false;
    shim.pool().ReleaseSlab(slab, [&] {
      return freed = InDriverRelaxed(interception, [&] { return FreeSlab(slab) == CUDA_SUCCESS; });
    });
    if (!freed) continue;
    shim.pool().CheckRelease(slab.address, slab.block, interception.marker.released - before);
    shim.fallback().Refresh(slab.block.device);
  }
  return !slabs.empty();
}

// A decoy can make the driver take a block, which the program's own small ones may then share.
CUresult WaitAsFreeDoes(Interception& interception, const BlockStore& store) {
  Shim& shim = interception.shim();
  CallMarker& marker = interception.marker;
  const bool is_counted = shim.pool().stores().Competes(store, store.device());
  const absl::Cleanup restore = [&, purpose = marker.purpose,
                                 allocates = std::exchange(marker.allocates, false)] {
    marker.purpose = purpose;
    marker.allocates = allocates;
  };
  if (is_counted) marker.purpose = PurposeOf(store.kind());
  return shim.free_wait().Wait(store);
}

// On the driver's thread, which may not call CUDA: any excess waits for the next free or slab.
void StreamHasPassed(void* data) {
  const auto placement = std::bit_cast<Placement>(data);
  Guard([&] { Shim::Tracking()->pool().stores().Of(placement).Give(placement); });
  --waiting_for_stream[placement.store];
}

CUresult FreeAfterStream(Shim& shim, Placement placement, CUstream stream) {
  if (shim.driver().IsCapturing(stream)) return CUDA_ERROR_INVALID_VALUE;
  ++waiting_for_stream[placement.store];
  const CUresult result =
      shim.free_wait().Notify(stream, StreamHasPassed, std::bit_cast<void*>(placement));
  if (result != CUDA_SUCCESS) --waiting_for_stream[placement.store];
  return result;
}

}  // namespace

CUresult AllocateSlab(Kind kind, unsigned flags, Bytes size, Address& base) {
  static_assert(sizeof(base) == sizeof(void*) && sizeof(base) == sizeof(CUdeviceptr));
  void* const out = &base;
  if (kind == Kind::kDevice) return CallOnward(HookId::k_cuMemAlloc_v2, out, size);
  return flags == kNoHostFlags ? CallOnward(HookId::k_cuMemAllocHost_v2, out, size)
                               : CallOnward(HookId::k_cuMemHostAlloc, out, size, flags);
}

void ReleaseExcess(Interception& interception, BlockStore& store) {
  Release(interception, store.TakeExcess());
}

bool GiveIdleBack(Interception& interception, std::optional<int> device) {
  Shim& shim = interception.shim();
  bool gave = false;
  for (const auto& store : shim.pool().stores().all()) {
    if (!shim.pool().stores().Competes(*store, device)) continue;
    const int home = store->device();
    const auto still = KeepSlabsStill(shim, home);
    // Its context may have ended meanwhile, and its decoy with it.
    if (store->context() == Handle{} || store->device() != home) continue;
    if (waiting_for_stream[store->number()] != 0) {
      InDriverRelaxed(interception,
                      [&] { return WaitAsFreeDoes(interception, *store) == CUDA_SUCCESS; });
    }
    gave |= Release(interception, store->TakeIdle());
    gave |= InDriverRelaxed(interception, [&] { return shim.free_wait().DropDecoy(*store); });
  }
  return gave;
}

void MakeRoomFor(Interception& interception, const Block& block) {
  TrackingPool& pool = interception.shim().pool();
  const bool is_beside = IsPinned(block.kind) && !pool.ledger().Counts(block);
  const std::optional<int> device = is_beside ? std::nullopt : std::optional<int>(block.device);
  const bool keeps_some =
      std::any_of(pool.stores().all().begin(), pool.stores().all().end(), [&](const auto& store) {
        return store->idle_bytes() != 0 && pool.stores().Competes(*store, device);
      });
  if (keeps_some && pool.IsCrowded(block)) GiveIdleBack(interception, device);
}

bool FreeInSlab(Interception& interception, const Block* piece, Kind family,
                std::optional<CUstream> stream) {
  Shim& shim = interception.shim();
  if (piece == nullptr || piece->kind != family) {
    // The driver would take the first byte of a slab for the slab.
    interception.Forward([&] {
      const CUresult objection = stream ? CUDA_SUCCESS : shim.free_wait().Objection();
      return objection != CUDA_SUCCESS ? objection : CUDA_ERROR_INVALID_VALUE;
    });
    return false;
  }
  BlockStore& store = shim.pool().stores().Of(piece->placement);
  if (stream) {
    interception.Forward([&] { return FreeAfterStream(shim, piece->placement, *stream); });
  } else if (interception.ForwardTimed([&] { return WaitAsFreeDoes(interception, store); }) &&
             store.Give(piece->placement)) {
    ReleaseExcess(interception, store);
  }
  return ForwardFree(interception);
}

std::unique_lock<std::recursive_mutex> KeepSlabsStill(Shim& shim, int device) {
  if (!shim.pool().stores().enabled() || !shim.ledger().HasDevice(device)) return {};
  return std::unique_lock(shim.slabs_mutex(device));
}

}  // namespace cumemshim
