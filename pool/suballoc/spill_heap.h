#pragma once

#include <atomic>
#include <map>
#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "pool/base/lock.h"
#include "pool/base/units.h"
#include "pool/model/block.h"
#include "pool/suballoc/tlsf.h"

namespace cumemshim {

// Places spilled blocks in chunks of host RAM that are mapped for a GPU. As in the driver, small
// blocks share a chunk and a large one has its own. It never calls the driver: a chunk that falls
// empty is handed to the caller to unmap.
//
// The hooks call it from any thread. It takes no other lock while it holds its own.
class SpillHeap {
 public:
  struct Range {
    Address start{};
    Bytes size = 0;
  };

  // Returns whether any block has ever been placed here.
  bool WasUsed() const { return was_used_.load(std::memory_order_relaxed); }
  static Bytes ChunkSizeFor(Bytes size) { return RoundUp(size, kDriverBlock); }
  // Places a block in a chunk that is here already, or returns nothing.
  std::optional<Address> Allocate(const Block& block);
  // Adds a chunk of ChunkSizeFor(block.size) bytes, and places the block at its start.
  void AddChunkAndAllocate(Address start, const Block& block);
  // Returns the block that an address lies in, unless that has been freed.
  std::optional<PlacedBlock> BlockAround(Address inside) const;

  // A free takes three steps. The program frees the block, then the GPU is known to have finished
  // with it, and then it is collected. The last may be left to a thread that can call the driver.
  void MarkFreed(Address address);
  void MarkFinished(Address address);
  void FinishIf(absl::FunctionRef<bool(const Block&)> has_gone);
  // Frees the finished blocks, and returns the chunks that are then empty.
  std::vector<Range> Collect();
  bool HasFinishedBlocks() const { return has_finished_.load(std::memory_order_relaxed); }
  bool HasFreedBlocks() const;

 private:
  struct Entry {
    Block block{};
    Tlsf::Id extent = Tlsf::kNone;
    bool is_freed = false;
    bool is_finished = false;
  };

  Address Place(Tlsf::Id extent, const Block& block) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Finish(Address address, Entry& entry) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  std::atomic<bool> was_used_ = false;
  std::atomic<bool> has_finished_ = false;
  mutable Mutex mutex_;
  std::map<int, Tlsf> chunks_by_device_ ABSL_GUARDED_BY(mutex_);
  std::map<Address, Entry> blocks_ ABSL_GUARDED_BY(mutex_);
  std::vector<Address> finished_ ABSL_GUARDED_BY(mutex_);
  std::size_t freed_count_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace cumemshim
