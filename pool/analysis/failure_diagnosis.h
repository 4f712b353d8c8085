#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/functional/function_ref.h"
#include "pool/analysis/allocator_analyzer.h"
#include "pool/base/lock.h"
#include "pool/base/units.h"
#include "pool/ledger/ledger.h"
#include "pool/live/block_map.h"
#include "pool/live/virtual_memory.h"
#include "pool/model/block.h"
#include "pool/model/event.h"
#include "pool/model/snapshot.h"

namespace cumemshim {

// Keeps walks of the live blocks to about a tenth of the program's time, since a program may fail
// in a loop and have millions of blocks. A failure at a new call site always gets a walk. Any
// thread may call it.
class WalkLimiter {
 public:
  explicit WalkLimiter(const Ledger& ledger) : ledger_(ledger) {}

  // Runs `walk` unless walks have lately taken too much time. Returns whether it ran.
  bool TryWalk(SiteId site, absl::FunctionRef<void()> walk);

 private:
  const Ledger& ledger_;
  Mutex mutex_;
  absl::flat_hash_set<SiteId> seen_sites_ ABSL_GUARDED_BY(mutex_);
  // Each walk moves this time ahead by ten times as long as it took.
  std::uint64_t paid_off_at_ ABSL_GUARDED_BY(mutex_) = 0;
};

// Works out why an allocation or a free failed, and who holds the memory. The hooks call it on the
// failing thread once the driver call has returned. When the limiter allows no walk, the answer
// comes from the latest one, which is then no older than ten walks take.
class FailureDiagnosis {
 public:
  FailureDiagnosis(Ledger& ledger, const BlockMap& blocks, const FreeHistory& frees,
                   VirtualMemory& virtual_memory, AllocatorAnalyzer& analyzer)
      : ledger_(ledger),
        blocks_(blocks),
        frees_(frees),
        virtual_memory_(virtual_memory),
        analyzer_(analyzer) {}

  // Fills in what was wrong with a free that the driver rejected. `block` is the one that the
  // ledger had at this address, if any.
  [[gnu::noinline]] void ExplainBadFree(Address address, const std::optional<Block>& block,
                                        Event& event);
  // Fills in the trapped memory, and makes fragmentation the cause, if that memory would have been
  // enough for the request.
  void ExplainOutOfMemory(Event& event);
  // Fills in the event's OomContext with who holds the memory in this process. Returns every site
  // that holds any, with the largest first, and then the sites of segments and of layers, whose
  // memory those count already.
  Holders CollectHolders(Event& event);
  // Returns the allocators as they were at the latest OOM whose holders were collected. The list is
  // empty if nothing was idle then.
  std::vector<AllocatorSnapshot> AllocatorsAtLastOom();

 private:
  std::optional<SiteId> OwnerOfInterior(Address address, SiteId freed_at);
  std::shared_ptr<const std::vector<AllocatorSnapshot>> Allocators(SiteId failed_at);

  Ledger& ledger_;
  const BlockMap& blocks_;
  const FreeHistory& frees_;
  VirtualMemory& virtual_memory_;
  AllocatorAnalyzer& analyzer_;
  // Bad frees have a limiter of their own, so that they cannot leave an OOM with an old answer.
  WalkLimiter oom_walks_{ledger_};
  WalkLimiter free_walks_{ledger_};
  Mutex mutex_;
  std::shared_ptr<const std::vector<AllocatorSnapshot>> latest_allocators_ ABSL_GUARDED_BY(mutex_) =
      std::make_shared<const std::vector<AllocatorSnapshot>>();
  std::shared_ptr<const std::vector<AllocatorSnapshot>> at_last_oom_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_map<SiteId, std::optional<SiteId>> latest_owners_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace cumemshim
