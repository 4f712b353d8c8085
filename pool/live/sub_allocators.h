#pragma once

#include <array>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "pool/base/lock.h"
#include "pool/base/units.h"
#include "pool/ledger/ledger.h"
#include "pool/live/block_map.h"
#include "pool/live/matched_segments.h"
#include "pool/live/spilled_segments.h"
#include "pool/model/block.h"
#include "pool/model/kinds.h"
#include "pool/model/sub_allocator.h"
#include "pool/region/region.h"
#include "pool/region/site_table.h"

namespace cumemshim {

// One sub-allocator's live blocks at one moment.
struct SubAllocatorBlocks {
  const SubAllocator* owner = nullptr;
  std::vector<PlacedBlock> tensors;
  // These segments stay when the cache is emptied, even if they are idle.
  absl::flat_hash_set<Address> private_segments;
};

// Keeps the live blocks, called tensors here, of every sub-allocator in the process, and knows
// which call sites take whose segments. Tensors have maps of their own, since one may start at the
// same address as its segment. A framework's hooks call this from any thread.
class SubAllocators final : private SegmentClassifier {
 public:
  explicit SubAllocators(Ledger& ledger);

  // Adds a sub-allocator that outlives this object. It is called before any hook can run.
  void Register(const SubAllocator& allocator);

  // Returns whether any of its segments is known on the GPU. Without stacks none is, and tensors
  // would then be counted on top of their segments.
  bool HasSegments(const SubAllocator& allocator, int device) const {
    return ledger_.region().frameworks[device][Index(allocator.info().framework)].segments != 0;
  }
  // These ignore an allocator that was not registered.
  void Allocated(const SubAllocator& allocator, Address address, Block tensor);
  void Freed(const SubAllocator& allocator, int device, Address address);
  std::optional<Block> Find(const SubAllocator& allocator, int device, Address address);
  // Moves the tensor at this address to a layer of its GPU, if it is still one from that site.
  void SetLayer(const SubAllocator& allocator, int device, Address address, SiteId site,
                SiteId layer);

  // These are for an allocator whose blocks need matching. Match comes before Allocated, and
  // returns the GPU of the segment that the address lies in, if it is in one. MatchedFreed is
  // called in place of Freed, and finds the GPU itself.
  std::optional<int> Match(const SubAllocator& allocator, Address address) {
    return matched_.AddBlock(allocator, address);
  }
  void MatchedFreed(const SubAllocator& allocator, Address address);
  // These are told of every segment that gets or loses its addresses. The matched tensors that are
  // left in one go with it.
  [[gnu::noinline]] void SegmentPlaced(Address address, const Block& segment);
  [[gnu::noinline]] void SegmentRemoved(Address address);

  // Returns the registered sub-allocator of this framework, or null.
  const SubAllocator* Of(Framework framework) const;
  SpilledSegments& spilled() { return spilled_; }
  // Returns the sub-allocator whose segments the site takes, or null.
  const SubAllocator* OwnerOf(SiteId site) const;
  std::vector<SubAllocatorBlocks> List() const;
  // Removes and returns the tensors that have gone with a GPU's last context.
  std::vector<SubAllocatorBlocks> Abandon(int device);

 private:
  // PyTorch holds a lock for each GPU anyway, and shards would not stay in the processor's cache.
  using Tables = std::array<BlockTable, kMaxDevices>;
  struct Entry {
    const SubAllocator* owner = nullptr;
    std::unique_ptr<Tables> tensors;
  };

  [[gnu::noinline]] void DropStale(const Block& stale);
  void Credit(const SubAllocator& allocator, Address address, const Block& tensor);
  Bytes TensorsOnGpu(SpilledSegments::Cache cache) const;
  [[gnu::noinline]] Bytes ChangeSpilled(const SubAllocator& allocator, Address address,
                                        const Block& tensor, bool adds);
  std::optional<Framework> ClaimSite(SiteId site, Kind kind,
                                     std::span<const std::string_view> modules) override;
  BlockTable* TableOf(const SubAllocator& allocator, int device) const;

  Ledger& ledger_;
  std::vector<Entry> entries_;
  SpilledSegments spilled_;
  mutable Mutex mutex_;
  absl::flat_hash_map<SiteId, const SubAllocator*> owners_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_set<Address> private_segments_ ABSL_GUARDED_BY(mutex_);
  MatchedSegments matched_;
};

}  // namespace cumemshim
