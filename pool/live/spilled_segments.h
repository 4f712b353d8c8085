#pragma once

#include <atomic>
#include <map>
#include <optional>
#include <utility>

#include "pool/base/lock.h"
#include "pool/base/units.h"
#include "pool/model/kinds.h"

namespace cumemshim {

// Follows the segments that a sub-allocator has in host RAM, and says when its cache should be
// emptied to be rid of them. Left alone, it would go on putting tensors there long after the GPU
// had room again, and every step would be slow.
//
// Emptying is wasted if the same memory has to spill again at once, as it does when every step is
// too large. So a cache is emptied at the first chance, but after such a waste only once the
// program has gone twice as long without running short. Length is measured in the bytes of new
// tensors.
//
// SubAllocators calls it from any thread. It takes no other lock while it holds its own.
class SpilledSegments {
 public:
  // Names one sub-allocator's cache on one GPU.
  using Cache = std::pair<Framework, int>;

  // Until this is true, tensors need not be reported.
  bool IsWatching() const { return is_watching_.load(std::memory_order_relaxed); }
  // In both of these, `on_gpu` is the bytes of the cache's tensors that are in the GPU's memory.
  void Add(Cache cache, Address address, Bytes size, Bytes on_gpu);
  // Notes a tensor that comes or goes, and returns how much of it lies in host RAM.
  Bytes ChangeTensor(Cache cache, Address address, Bytes size, bool adds, Bytes on_gpu);
  void Remove(Address address);

  // Returns a cache that should be emptied now, and takes it that this is done.
  std::optional<Cache> TakeCacheToEmpty();

 private:
  struct Segment {
    Cache cache;
    Bytes size = 0;
    Bytes used = 0;
  };
  struct State {
    Bytes spilled = 0;
    Bytes idle = 0;  // This much of it is in segments that hold no tensor.
    Bytes spilled_tensors = 0;
    Bytes tensors = 0;
    Bytes fits = 0;  // The GPU held this much in tensors when it was last full.
    // These are moments and lengths, by the bytes of all the tensors made so far.
    Bytes now = 0;
    Bytes short_at = 0;
    Bytes patience = 0;
    Bytes next_try_at = 0;
    Bytes backoff = 0;
    bool was_emptied = false;

    void NoteShortage();
    bool ShouldEmpty() const;
  };

  std::atomic<bool> is_watching_ = false;
  std::atomic<bool> may_have_cache_to_empty_ = false;
  Mutex mutex_;
  std::map<Address, Segment> segments_ ABSL_GUARDED_BY(mutex_);
  std::map<Cache, State> states_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace cumemshim
