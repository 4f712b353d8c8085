#include "shim/driver/free_wait.h"

#include "absl/cleanup/cleanup.h"
#include "shim/driver/captures.h"
#include "shim/driver/queries.h"
#include "shim/process/guard.h"

namespace cumemshim {

FreeWait::Functions FreeWait::Functions::Resolve() {
  Functions found;
  found.allocate.Bind("cuMemAlloc_v2");
  found.allocate_host.Bind("cuMemAllocHost_v2");
  found.free.Bind("cuMemFree_v2");
  found.free_host.Bind("cuMemFreeHost");
  found.synchronize.Bind("cuCtxSynchronize");
  found.current_context.Bind("cuCtxGetCurrent");
  found.push_context.Bind("cuCtxPushCurrent_v2");
  found.pop_context.Bind("cuCtxPopCurrent_v2");
  found.launch_host.Bind("cuLaunchHostFunc");
  return found;
}

// A free waits for the block's own context, whichever is current.
CUresult FreeWait::Wait(const BlockStore& store) {
  auto* const owner = reinterpret_cast<CUcontext>(Index(store.context()));
  CUcontext current = nullptr;
  if (const CUresult error = driver_.current_context.Result(&current); error != CUDA_SUCCESS)
    return error;
  if (current == owner) return WaitInContext(store);
  if (const CUresult error = driver_.push_context.Result(owner); error != CUDA_SUCCESS)
    return error;
  const absl::Cleanup pop = [&] { driver_.pop_context(&current); };
  return WaitInContext(store);
}

CUresult FreeWait::WaitInContext(const BlockStore& store) {
  // Sparing CUDA's pools is only a matter of speed, and not worth the last of the memory.
  const bool spares_pools =
      ledger_.region().pool_count > 1 && !ledger_.account(store.device()).IsCrowded(0);
  if (!spares_pools && !stores_.had_several_contexts()) {
    ++capture_breakers;
    const absl::Cleanup done = [&] { --capture_breakers; };
    if (!expects_captures) return driver_.synchronize.Result();
  }
  const CUresult objection = Objection();
  return objection != CUDA_SUCCESS ? objection : FreeDecoy(store);
}

CUresult FreeWait::FreeDecoy(const BlockStore& store) {
  std::atomic<Address>& kept = decoys_[store.number()];
  // A pinned block's free waits for the context too, and needs no room on a GPU that is full.
  const bool has_room =
      kept != Address{} || ledger_.account(store.device()).ReadLimit().Room() >= kDriverBlock;
  if (has_room) {
    const Address decoy = kept.exchange(NewDecoy(store.kind()));
    if (decoy != Address{}) return Free(store.kind(), decoy);
  }
  for (const Kind kind : {has_room ? store.kind() : Kind::kPinned, Kind::kPinned}) {
    if (const Address only = NewDecoy(kind); only != Address{}) return Free(kind, only);
  }
  return driver_.synchronize.Result();
}

bool FreeWait::DropDecoy(const BlockStore& store) {
  const Address decoy = decoys_[store.number()].exchange(Address{});
  return decoy != Address{} && Free(store.kind(), decoy) == CUDA_SUCCESS;
}

Address FreeWait::NewDecoy(Kind kind) {
  CUdeviceptr on_device = 0;
  void* on_host = nullptr;
  if (!(kind == Kind::kPinned ? driver_.allocate_host(&on_host, 1)
                              : driver_.allocate(&on_device, 1)))
    return Address{};
  const Address decoy = kind == Kind::kPinned ? AddressOf(on_host) : Address{on_device};
  if (audit_.running()) Guard([&] { audit_.Recorded(kind, decoy, 1); });
  return decoy;
}

CUresult FreeWait::Free(Kind kind, Address decoy) const {
  return kind == Kind::kPinned ? driver_.free_host.Result(reinterpret_cast<void*>(Index(decoy)))
                               : driver_.free.Result(CUdeviceptr{Index(decoy)});
}

}  // namespace cumemshim
