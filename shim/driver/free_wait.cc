#include "shim/driver/free_wait.h"

#include "absl/cleanup/cleanup.h"
#include "shim/driver/captures.h"
#include "shim/driver/queries.h"
#include "shim/os/guard.h"

namespace cumemshim {

// A free waits for the block's own context, whichever is current.
CUresult FreeWait::InContext(CUcontext context, absl::FunctionRef<CUresult()> calls) const {
  CUcontext current = nullptr;
  if (const CUresult error = driver_.current_context.Result(&current); error != CUDA_SUCCESS)
    return error;
  if (current == context) return calls();
  if (const CUresult error = driver_.push_context.Result(context); error != CUDA_SUCCESS)
    return error;
  const absl::Cleanup pop = [&] { driver_.pop_context(&current); };
  return calls();
}

// A context that was told to sleep while it waits, and not to spin, gets an event that does so too.
CUevent FreeWait::NewEvent(const SlabCache& cache) const {
  CUevent event = nullptr;
  const CUresult result = InContext(ContextOf(cache.context()), [&] {
    unsigned flags = 0;
    driver_.context_flags(&flags);
    const bool sleeps = (flags & CU_CTX_SCHED_MASK) == CU_CTX_SCHED_BLOCKING_SYNC;
    return driver_.create_event.Result(
        &event, CU_EVENT_DISABLE_TIMING | (sleeps ? CU_EVENT_BLOCKING_SYNC : CU_EVENT_DEFAULT));
  });
  return result == CUDA_SUCCESS ? event : nullptr;
}

// If two threads both make one, the loser's goes with the context.
CUevent FreeWait::EventOf(const SlabCache& cache) {
  std::atomic<CUevent>& event = events_[cache.number()];
  if (event.load(std::memory_order_acquire) == nullptr) event = NewEvent(cache);
  return event.load(std::memory_order_acquire);
}

CUresult FreeWait::Wait(const SlabCache& cache) {
  if (CanUseEvents()) {
    const CaptureExclusion exclusion;
    if (CUevent event = exclusion.holds() ? EventOf(cache) : nullptr) {
      CUresult result = driver_.record_context.Result(ContextOf(cache.context()), event);
      // Asking is quicker than waiting, when there is nothing to wait for.
      if (result == CUDA_SUCCESS) result = driver_.query_event.Result(event);
      return result == CUDA_ERROR_NOT_READY ? driver_.synchronize_event.Result(event) : result;
    }
  }
  return WaitWithoutEvent(cache);
}

CUresult FreeWait::WaitWithoutEvent(const SlabCache& cache) {
  return InContext(ContextOf(cache.context()), [&] {
    // Leaving CUDA's pools full is only a matter of speed, so it is not done near a limit.
    const bool spares_pools =
        ledger_.region().pool_count > 1 && !ledger_.account(cache.device()).IsNearLimit(0);
    if (!spares_pools && !caches_.had_several_contexts()) {
      if (const CaptureExclusion exclusion; exclusion.holds())
        return driver_.synchronize_context.Result();
    }
    const CUresult error = ProbeError();
    return error != CUDA_SUCCESS ? error : FreeDummy(cache);
  });
}

// No peer is given access to a spilled block, so only its own context's work matters.
CUresult FreeWait::WaitForContext(CUcontext context) {
  if (context == nullptr) return CUDA_SUCCESS;
  return InContext(context, [&] {
    if (const CaptureExclusion exclusion; exclusion.holds())
      return driver_.synchronize_context.Result();
    if (const CUresult error = ProbeError(); error != CUDA_SUCCESS) return error;
    const Address dummy = NewDummy(Kind::kPinned);
    return dummy != Address{} ? Free(Kind::kPinned, dummy) : CUDA_ERROR_OUT_OF_MEMORY;
  });
}

CUresult FreeWait::FreeDummy(const SlabCache& cache) {
  std::atomic<Address>& kept = dummies_[cache.number()];
  // A pinned block's free waits for the context too, and needs no room on a GPU that is full.
  const bool has_room =
      kept != Address{} || ledger_.account(cache.device()).ReadLimit().Room() >= kDriverBlock;
  if (has_room) {
    const Address dummy = kept.exchange(NewDummy(cache.kind()));
    if (dummy != Address{}) return Free(cache.kind(), dummy);
  }
  for (const Kind kind : {has_room ? cache.kind() : Kind::kPinned, Kind::kPinned}) {
    if (const Address only = NewDummy(kind); only != Address{}) return Free(kind, only);
  }
  return driver_.synchronize_context.Result();
}

bool FreeWait::DropDummy(const SlabCache& cache) {
  const Address dummy = dummies_[cache.number()].exchange(Address{});
  return dummy != Address{} && Free(cache.kind(), dummy) == CUDA_SUCCESS;
}

Address FreeWait::NewDummy(Kind kind) {
  CUdeviceptr on_device = 0;
  void* on_host = nullptr;
  if (!(kind == Kind::kPinned ? driver_.allocate_host(&on_host, 1)
                              : driver_.allocate(&on_device, 1)))
    return Address{};
  const Address dummy = kind == Kind::kPinned ? AddressOf(on_host) : Address{on_device};
  if (audit_.running()) Guard([&] { audit_.Recorded(kind, dummy, 1); });
  return dummy;
}

CUresult FreeWait::Free(Kind kind, Address dummy) const {
  return kind == Kind::kPinned ? driver_.free_host.Result(reinterpret_cast<void*>(Index(dummy)))
                               : driver_.free.Result(CUdeviceptr{Index(dummy)});
}

}  // namespace cumemshim
