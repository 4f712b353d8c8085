#pragma once

#include <array>
#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "pool/analysis/allocator_analyzer.h"
#include "pool/analysis/failure_diagnosis.h"
#include "pool/base/lock.h"
#include "pool/base/units.h"
#include "pool/ledger/ledger.h"
#include "pool/ledger/scope_table.h"
#include "pool/live/block_map.h"
#include "pool/live/graph_memory.h"
#include "pool/live/object_table.h"
#include "pool/live/sub_allocators.h"
#include "pool/live/virtual_memory.h"
#include "pool/model/block.h"
#include "pool/model/figures.h"
#include "pool/model/snapshot.h"
#include "pool/region/region.h"
#include "pool/suballoc/slab_cache.h"
#include "pool/suballoc/spill_heap.h"
#include "pool/tracking/admission_control.h"
#include "pool/tracking/block_tracker.h"
#include "pool/tracking/committed_estimator.h"
#include "pool/tracking/slab_allocator.h"

namespace cumemshim {

// What the hooks call: every allocation and free goes through here on its way to the driver. This
// class owns the pool's parts, and does only the few things that involve several of them. Any
// thread may call it.
class TrackingPool {
 public:
  TrackingPool(Region& region, Clock clock, Clock coarse_clock = nullptr)
      : ledger_(region, clock, coarse_clock) {}

  // Asks the upstream for a block and records it. tracker().Free is the way back.
  void Allocate(const Block& block, Upstream& upstream) {
    tracker_.IsFastPath(block) ? tracker_.Record(block, upstream.Allocate())
                               : admission_.Allocate(block, upstream);
  }
  // Applies the allocations and frees that a launch of this executable graph makes.
  void GraphLaunched(Handle executable);
  void ContextCreated(int device);
  // Credits all that went with a context. If it was the GPU's last, `before` has the figures from
  // before the driver began to destroy it.
  void ContextDestroyed(int device, absl::FunctionRef<bool(Handle)> is_that_context,
                        std::optional<Breakdown> before);
  // Notes that the program has reset a GPU, which frees only the blocks that belong to its context.
  void DeviceReset(int device);
  Snapshot TakeSnapshot();

  // Stands for one block or object that was never freed, whether or not its context still exists.
  struct Unfreed : VirtualMemory::Named {
    bool survived_reset = false;
  };
  // Lists those of the sites that `wanted` accepts. Tensors are left out, as is memory that has no
  // address or handle.
  std::vector<Unfreed> ListUnfreed(absl::FunctionRef<bool(SiteId)> wanted);

  Ledger& ledger() { return ledger_; }
  ScopeTable& scopes() { return scopes_; }
  ObjectTable& objects() { return objects_; }
  VirtualMemory& virtual_memory() { return virtual_memory_; }
  ExportedMemory& exported() { return exported_; }
  GraphMemory& graphs() { return graphs_; }
  SubAllocators& sub_allocators() { return sub_allocators_; }
  SlabCaches& caches() { return caches_; }
  SpillHeap& spill_heap() { return spill_heap_; }
  FailureDiagnosis& diagnosis() { return diagnosis_; }
  CommittedEstimator& estimator() { return estimator_; }
  BlockTracker& tracker() { return tracker_; }
  AdmissionControl& admission() { return admission_; }
  SlabAllocator& slabs() { return slabs_; }

 private:
  // Each part is handed those above it that it needs.
  Ledger ledger_;
  ScopeTable scopes_{ledger_};
  BlockMap blocks_;
  FreeHistory frees_;
  ObjectTable objects_{ledger_};
  ExportedMemory exported_{ledger_};
  SubAllocators sub_allocators_{ledger_};
  VirtualMemory virtual_memory_{ledger_, exported_, sub_allocators_};
  GraphMemory graphs_{blocks_};
  SlabCaches caches_{ledger_};
  SpillHeap spill_heap_;
  AllocatorAnalyzer analyzer_{ledger_, blocks_, caches_, virtual_memory_, sub_allocators_};
  FailureDiagnosis diagnosis_{ledger_, blocks_, frees_, virtual_memory_, analyzer_};
  CommittedEstimator estimator_{ledger_, blocks_, caches_};
  BlockTracker tracker_{ledger_, blocks_,         frees_,    virtual_memory_,
                        graphs_, sub_allocators_, estimator_};
  AdmissionControl admission_{ledger_, estimator_, tracker_};
  SlabAllocator slabs_{ledger_, caches_, estimator_, tracker_, admission_};

  struct EndedContexts {
    std::vector<PlacedBlock> abandoned;
    std::uint64_t reset_at = 0;  // The program had done this much work at the GPU's last reset.
  };
  Mutex mutex_;
  std::array<EndedContexts, kMaxDevices> ended_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace cumemshim
