#include "pool/suballoc/spill_heap.h"

#include <iterator>
#include <utility>

namespace cumemshim {

// A large block fills its chunk, so all the free extents are in the chunks of small ones.
std::optional<Address> SpillHeap::Allocate(const Block& block) {
  if (block.size > kMaxPackedSize) return std::nullopt;
  const ScopedLock lock(mutex_);
  const Tlsf::Id extent =
      chunks_by_device_[block.device].FindFree(0, DriverSizeOf(block.size), kUnlimited);
  return extent != Tlsf::kNone ? std::optional(Place(extent, block)) : std::nullopt;
}

void SpillHeap::AddChunkAndAllocate(Address start, const Block& block) {
  const ScopedLock lock(mutex_);
  Place(chunks_by_device_[block.device].AddRange(start, ChunkSizeFor(block.size), 0), block);
  was_used_ = true;
}

Address SpillHeap::Place(Tlsf::Id extent, const Block& block) {
  Tlsf& chunks = chunks_by_device_[block.device];
  chunks.Allocate(extent, DriverSizeOf(block.size));
  blocks_[chunks[extent].start] = {block, extent};
  return chunks[extent].start;
}

std::optional<PlacedBlock> SpillHeap::BlockAround(Address inside) const {
  const ScopedLock lock(mutex_);
  const auto after = blocks_.upper_bound(inside);
  if (after == blocks_.begin()) return std::nullopt;
  const auto& [start, entry] = *std::prev(after);
  if (entry.is_freed || Index(inside) - Index(start) >= entry.block.size) return std::nullopt;
  return PlacedBlock{start, entry.block};
}

void SpillHeap::MarkFreed(Address address) {
  const ScopedLock lock(mutex_);
  const auto found = blocks_.find(address);
  if (found != blocks_.end() && !std::exchange(found->second.is_freed, true)) ++freed_count_;
}

void SpillHeap::Finish(Address address, Entry& entry) {
  if (!std::exchange(entry.is_freed, true)) ++freed_count_;
  if (!std::exchange(entry.is_finished, true)) finished_.push_back(address);
  has_finished_ = true;
}

void SpillHeap::MarkFinished(Address address) {
  const ScopedLock lock(mutex_);
  if (const auto found = blocks_.find(address); found != blocks_.end())
    Finish(address, found->second);
}

void SpillHeap::FinishIf(absl::FunctionRef<bool(const Block&)> has_gone) {
  const ScopedLock lock(mutex_);
  for (auto& [address, entry] : blocks_) {
    // A block that was freed in stream order waits for its own notice.
    if (!entry.is_freed && has_gone(entry.block)) Finish(address, entry);
  }
}

std::vector<SpillHeap::Range> SpillHeap::Collect() {
  std::vector<Range> emptied;
  const ScopedLock lock(mutex_);
  for (const Address address : std::exchange(finished_, {})) {
    const Entry entry = blocks_.extract(address).mapped();
    --freed_count_;
    Tlsf& chunks = chunks_by_device_[entry.block.device];
    const Tlsf::Id merged = chunks.Free(entry.extent);
    if (!chunks[merged].IsWholeRange()) continue;
    emptied.push_back({chunks[merged].start, chunks[merged].size});
    chunks.RemoveRange(merged);
  }
  has_finished_ = false;
  return emptied;
}

bool SpillHeap::HasFreedBlocks() const {
  const ScopedLock lock(mutex_);
  return freed_count_ != 0;
}

}  // namespace cumemshim
