#pragma once

#include <atomic>
#include <map>

#include "absl/container/flat_hash_map.h"
#include "pool/base/lock.h"
#include "pool/base/units.h"
#include "pool/budget/ram_account.h"
#include "pool/ledger/ledger.h"
#include "pool/live/block_map.h"
#include "pool/live/granule_cover.h"
#include "pool/model/block.h"
#include "pool/model/kinds.h"
#include "pool/suballoc/slab_cache.h"

namespace cumemshim {

// Decides where each GPU's committed figure comes from. It starts as the kernel's own, which is
// exact. If the kernel's requests turn out to be unseen, this class switches the GPU to an estimate
// for good, which it makes by applying the driver's rounding to the addresses of the live blocks.
// Any thread may call it, also while others allocate and free.
class CommittedEstimator {
 public:
  CommittedEstimator(Ledger& ledger, const BlockMap& blocks, const SlabCaches& caches)
      : ledger_(ledger), blocks_(blocks), caches_(caches) {}

  // Switches the GPU to estimates. Its budget is then applied by AdmissionControl.
  [[gnu::noinline]] void StopTrustingKernel(int device,
                                            FallbackReason why = FallbackReason::kUnseen);
  // Checks that a successful synchronous free gave `released` bytes back to the kernel, on drivers
  // where that is in doubt.
  [[gnu::noinline]] void CheckRelease(Address address, const Block& block, Bytes released);

  // Returns whether the block's committed memory has to be estimated.
  bool Estimates(const Block& block) const {
    return ledger_.Counts(block) && !ledger_.TrustsKernel(block.device) && !block.IsSubBlock() &&
           !block.IsSpilled();
  }
  // Returns whether the driver makes a kernel request for such a block when it is allocated.
  bool IsCommittedAtOnce(const Block& block) const {
    return ledger_.Counts(block) &&
           (block.kind != Kind::kManaged || ledger_.region().devices[block.device].commits_managed);
  }
  // Returns the RAM account if the block takes RAM by kernel requests that we cannot see, or null.
  RamAccount* UnseenRam(const Block& block) const;
  // Returns how much committed memory would grow if this block were allocated. Idle memory may turn
  // out not to fit it, so this can be too low by one request.
  Bytes GrowthFor(const Block& block) const;

  // Add comes after the block has entered the map of live blocks or its slab cache, and Remove
  // after it has left. Adding a block twice or removing an unknown one changes nothing, so a block
  // that comes or goes during the switch is still counted once.
  void Add(Address address, const Block& block);
  void Remove(Address address, const Block& block);

 private:
  bool HasCover(const Block& block) const {
    return block.kind == Kind::kDevice && Estimates(block);
  }
  GranuleCover& CoverOf(int device) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Count(Address address, const Block& block) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Publish(int device) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  Ledger& ledger_;
  const BlockMap& blocks_;
  const SlabCaches& caches_;
  // This many more large frees may give nothing back before the kernel's figure is given up.
  std::atomic<int> unseen_frees_allowed_ = 1;
  Mutex mutex_;
  absl::flat_hash_map<Address, Bytes> counted_sizes_ ABSL_GUARDED_BY(mutex_);
  std::map<int, GranuleCover> covers_by_device_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace cumemshim
