#pragma once

#include <cuda.h>

#include <array>
#include <atomic>

#include "absl/functional/function_ref.h"
#include "pool/ledger/ledger.h"
#include "pool/suballoc/slab_cache.h"
#include "shim/audit/cupti_audit.h"
#include "shim/driver/driver_api.h"

namespace cumemshim {

// Does all that the driver's free does except give the memory back, for a block that a pool mode
// keeps or that has spilled. A free fails during a capture, in a callback and in a broken context,
// and it waits for the work that could touch the block. The hooks call this class from any thread,
// in place of the driver. It has no lock.
//
// An event that is recorded on the whole context does that wait in a sixth of the time. But
// recording it breaks captures that a free leaves alone, and it knows nothing of peer GPUs. Where
// that could matter, the driver is given a dummy to free instead, which is a tiny block of the same
// context. Drivers before 555 have no such event. There the context is synchronised, as long as
// there is no CUDA pool, which that would empty.
class FreeWait {
 public:
  FreeWait(const DriverApi& driver, const SlabCaches& caches, const Ledger& ledger,
           CuptiAudit& audit)
      : driver_(driver), caches_(caches), ledger_(ledger), audit_(audit) {}

  // Returns the error that the driver would give any allocation or free on this thread now, or
  // CUDA_SUCCESS.
  CUresult ProbeError() const { return driver_.free.Result(CUdeviceptr{0}); }
  // Waits as the driver would for a free of one of the cache's blocks, and returns the same result.
  CUresult Wait(const SlabCache& cache);
  // Does the same for a block that is in no cache.
  CUresult WaitForContext(CUcontext context);
  // Has the driver call `done` once the stream's work so far has finished.
  CUresult Notify(CUstream stream, CUhostFn done, void* data) const {
    return driver_.launch_host.Result(stream, done, data);
  }

  // Frees the cache's dummy, and returns whether it had one.
  bool DropDummy(const SlabCache& cache);
  // Forgets a dummy and an event that have gone with their context.
  void Forget(const SlabCache& cache) {
    dummies_[cache.number()] = Address{};
    events_[cache.number()] = nullptr;
  }

  // Returns whether an event on the context covers all the work that a free would wait for.
  bool CanUseEvents() const {
    return driver_.record_context.exists() && !caches_.had_several_contexts();
  }
  // Makes an event in the cache's context, or returns null.
  [[gnu::noinline]] CUevent NewEvent(const SlabCache& cache) const;

 private:
  CUresult InContext(CUcontext context, absl::FunctionRef<CUresult()> calls) const;
  CUevent EventOf(const SlabCache& cache);
  [[gnu::noinline]] CUresult WaitWithoutEvent(const SlabCache& cache);
  CUresult FreeDummy(const SlabCache& cache);
  Address NewDummy(Kind kind);
  CUresult Free(Kind kind, Address dummy) const;

  const DriverApi& driver_;
  const SlabCaches& caches_;
  const Ledger& ledger_;
  CuptiAudit& audit_;
  // Each cache keeps one dummy. The next is made before it is freed, so that the driver keeps the 2
  // MiB chunk that they lie in.
  std::array<std::atomic<Address>, SlabCaches::kMaxCount> dummies_{};
  // Threads share a cache's event. Another's recording can only move it past more work.
  std::array<std::atomic<CUevent>, SlabCaches::kMaxCount> events_{};
};

}  // namespace cumemshim
