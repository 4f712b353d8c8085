#pragma once

#include <cuda.h>

#include <array>
#include <cstdint>
#include <memory>
#include <vector>

#include "pool/base/lock.h"
#include "pool/suballoc/slab_cache.h"
#include "shim/driver/captures.h"
#include "shim/driver/driver_api.h"
#include "shim/driver/free_wait.h"

namespace cumemshim {

// Finds out when the GPU has finished with the blocks whose frees were deferred. A free itself
// calls the driver for nothing. An event that is recorded on the context at any later time covers
// all the work that came before the free, so one event serves many frees.
//
// The slab hooks call it from any thread. It never waits for the GPU, and holds a cache's mutex of
// its own while it asks the driver.
class DeferredFrees {
 public:
  DeferredFrees(const DriverApi& driver, const FreeWait& free_wait)
      : driver_(driver), free_wait_(free_wait) {}

  // Start-up calls this, before any hook can run.
  void Enable() { fences_ = std::make_unique<std::array<Fences, SlabCaches::kMaxCount>>(); }
  // During a capture a free takes the driver's own way, which gives the driver's own errors.
  bool CanDefer() const {
    return fences_ != nullptr && open_captures.load(std::memory_order_relaxed) == 0 &&
           free_wait_.CanUseEvents();
  }
  // Releases the pending blocks that the GPU has finished with.
  [[gnu::noinline]] void Poll(SlabCache& cache);
  // Forgets the events that have gone with a cache's context.
  void Forget(const SlabCache& cache);

 private:
  // A fence is an event that was recorded after this many frees had been deferred.
  struct Fence {
    CUevent event = nullptr;
    std::uint64_t frees = 0;
  };
  struct Fences {
    Mutex mutex;
    std::vector<Fence> recorded ABSL_GUARDED_BY(mutex);  // The oldest comes first.
    std::vector<CUevent> spare ABSL_GUARDED_BY(mutex);
  };

  void Record(const SlabCache& cache, Fences& fences) ABSL_EXCLUSIVE_LOCKS_REQUIRED(fences.mutex);

  const DriverApi& driver_;
  const FreeWait& free_wait_;
  std::unique_ptr<std::array<Fences, SlabCaches::kMaxCount>> fences_;
};

}  // namespace cumemshim
