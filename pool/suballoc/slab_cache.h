// The slab caches of the pool modes. A SlabCache holds one kind of memory for one context, and
// SlabCaches holds them all.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/container/btree_set.h"
#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/functional/function_ref.h"
#include "pool/base/lock.h"
#include "pool/base/units.h"
#include "pool/ledger/committed_account.h"
#include "pool/ledger/ledger.h"
#include "pool/model/block.h"
#include "pool/model/kinds.h"
#include "pool/suballoc/tlsf.h"

namespace cumemshim {

struct SubBlock {
  Address address{};
  Placement placement;
};

// Describes a cache's slabs at one moment.
struct SlabCacheContents {
  PoolMode mode = PoolMode::kTrack;
  Block prototype{};               // It has the context, kind and GPU that the slabs share.
  std::vector<PlacedBlock> slabs;  // They are sorted by address.
  Bytes free = 0;
  Bytes idle = 0;  // This part of `free` is in slabs that hold nothing that is in use.
  Bytes largest_free = 0;
};

// Keeps one context's device memory, or its pinned memory: the slabs that the driver gave, and
// which parts of them are allocated. It never calls the driver. A slab that it evicts is no longer
// its own, and is for the caller to free.
//
// The SlabAllocator and the hooks call it from any thread. It takes no other lock while it holds
// its own.
class SlabCache {
 public:
  // Pinned memory's flags are below this. Only blocks with the same flags share a slab.
  static constexpr unsigned kFlagCount = 9;

  struct Options {
    PoolMode mode = PoolMode::kCache;
    Bytes max_idle = 0;
    CommittedAccount* account = nullptr;  // It is null unless the memory is among a GPU's figures.
  };

  explicit SlabCache(std::uint8_t number) : number_(number) {}

  // Puts a closed cache to use for the context, the kind and the GPU of `prototype`.
  void Open(const Block& prototype, const Options& options);
  // Empties the cache when its context has gone and taken the slabs with it. Returns what it held.
  SlabCacheContents Close();
  // Returns zero while the cache is closed.
  Handle context() const { return context_.load(std::memory_order_acquire); }
  // These two take no lock. Open sets them before it publishes the context, and they stay the same
  // until the cache is opened again.
  Kind kind() const ABSL_NO_THREAD_SAFETY_ANALYSIS { return prototype_.kind; }
  int device() const ABSL_NO_THREAD_SAFETY_ANALYSIS { return prototype_.device; }
  std::uint8_t number() const { return number_; }

  // Allocates a sub-block from the slabs that the cache has. Returns nothing if none has room.
  std::optional<SubBlock> Allocate(Bytes size, unsigned flags);
  // These two say how large a slab to ask the driver for when Allocate has failed. The first gives
  // the smallest that will do, and the second leaves room for later requests.
  static Bytes MinSlabSize(Bytes size) { return DriverSizeOf(size); }
  Bytes PreferredSlabSize(Bytes size) const;
  // Adds a new slab, and allocates a sub-block at its start.
  SubBlock AddSlabAndAllocate(Address base, Bytes slab_size, Bytes size, unsigned flags);

  // Frees a sub-block, which no work on the GPU may touch any more. Returns whether EvictExcess now
  // has something to evict.
  bool Free(Placement placement);

  // Takes back a sub-block that work on the GPU may still touch. It is pending, and is not reused,
  // until ReleaseDeferred has covered it. Returns false, and does nothing, if too much is pending.
  bool Defer(Placement placement);
  // Returns how many frees have ever been deferred. It takes no lock.
  std::uint64_t deferred_count() const { return deferred_count_.load(std::memory_order_acquire); }
  // Frees the pending sub-blocks among the first `count` that were deferred. The caller has seen
  // the GPU finish all the work that it was given before deferred_count() had that value.
  void ReleaseDeferred(std::uint64_t count);
  // Says whether a request that Allocate has failed should get a new slab although something is
  // pending. Asking the GPU costs as much as the rest of a call, so a loop that keeps on missing is
  // given more blocks to go round, and then asks once for them all.
  bool PrefersToGrow(Bytes size);
  Level pending() const {
    return {pending_bytes_.load(std::memory_order_relaxed),
            peak_pending_.load(std::memory_order_relaxed)};
  }

  // Evicts the slabs that have been idle longest, until the idle memory is within its bound.
  std::vector<PlacedBlock> EvictExcess();
  // Evicts every slab that holds nothing.
  std::vector<PlacedBlock> EvictIdle();

  // Returns the start of the extent, free or allocated, that holds this address. Returns nothing if
  // the address is in no slab.
  std::optional<Address> Locate(Address inside) const;
  // Marks a sub-block as shared with another process, so that its bytes are never handed out again.
  // Returns its offset in its slab, since another process can map only a whole one.
  Bytes Export(Placement placement);
  // Returns the sub-block's value for CU_POINTER_ATTRIBUTE_BUFFER_ID. No other sub-block of any
  // cache has had that number, and no allocation of the driver's has.
  std::uint64_t BufferIdOf(Placement placement);

  // The free bytes include the pending ones, and the idle bytes do not.
  Bytes free_bytes() const { return free_bytes_.load(std::memory_order_relaxed); }
  Bytes idle_bytes() const { return idle_bytes_.load(std::memory_order_relaxed); }
  SlabCacheContents Read() const;

 private:
  // Orders slabs by address. A slab is known by the id of its first extent alone, to save room,
  // since the cache mode has a slab for every block.
  struct ByStart {
    using is_transparent = void;
    Address StartOf(Address address) const { return address; }
    Address StartOf(Tlsf::Id id) const { return (*tlsf)[id].start; }
    bool operator()(auto a, auto b) const { return StartOf(a) < StartOf(b); }

    const Tlsf* tlsf;
  };

  // Returns whether a block of this size may share its slab with others.
  bool Splits(Bytes size) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);
  Bytes SizeOfSlab(Tlsf::Id slab) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);
  // Returns false for a sub-block of an earlier context, which went when the cache was closed.
  bool IsCurrent(Placement placement) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_) {
    return placement.epoch == epoch_;
  }
  SubBlock AllocateFrom(Tlsf::Id id, Bytes size) ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);
  Bytes MaxIdle() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);
  Bytes MaxPending() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);
  void FreeExtent(Tlsf::Id id) ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);
  // Returns whether all of this extent's slab is free or retired.
  [[gnu::noinline]] bool IsSlabUnused(Tlsf::Id id) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);
  std::vector<PlacedBlock> EvictDownTo(Bytes idle) ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);
  PlacedBlock Describe(Address base, Bytes size) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);
  SlabCacheContents ReadLocked() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);
  // Copies the free and idle bytes to where they can be read without the lock.
  void Publish() ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);

  const std::uint8_t number_;
  std::atomic<Handle> context_{};
  std::atomic<Bytes> free_bytes_ = 0;
  std::atomic<Bytes> idle_bytes_ = 0;
  std::atomic<Bytes> pending_bytes_ = 0;
  std::atomic<Bytes> peak_pending_ = 0;
  std::atomic<std::uint64_t> deferred_count_ = 0;

  mutable SpinLock lock_;
  Block prototype_ ABSL_GUARDED_BY(lock_);
  Options options_ ABSL_GUARDED_BY(lock_);
  std::uint16_t epoch_ ABSL_GUARDED_BY(lock_) = 0;
  Tlsf tlsf_ ABSL_GUARDED_BY(lock_);
  absl::btree_set<Tlsf::Id, ByStart> slabs_ ABSL_GUARDED_BY(lock_){ByStart{&tlsf_}};
  // This has the whole size of each slab that may be split.
  absl::flat_hash_map<Tlsf::Id, Bytes> split_sizes_ ABSL_GUARDED_BY(lock_);
  Bytes slab_bytes_ ABSL_GUARDED_BY(lock_) = 0;
  Bytes peak_allocated_ ABSL_GUARDED_BY(lock_) = 0;
  Bytes peak_live_ ABSL_GUARDED_BY(lock_) = 0;           // This leaves out what was pending.
  std::deque<Tlsf::Id> pending_ ABSL_GUARDED_BY(lock_);  // The oldest comes first.
  // The latest misses while something was pending were all for this size.
  Bytes missed_size_ ABSL_GUARDED_BY(lock_) = 0;
  unsigned misses_ ABSL_GUARDED_BY(lock_) = 0;
  bool has_had_free_ ABSL_GUARDED_BY(lock_) = false;
  absl::flat_hash_set<Tlsf::Id> exported_ ABSL_GUARDED_BY(lock_);
  // These sub-blocks were exported and then freed. Each stays allocated until its slab can go.
  absl::flat_hash_set<Tlsf::Id> retired_ ABSL_GUARDED_BY(lock_);
  // Each of these is a retired extent in a slab that holds nothing else any more.
  std::vector<Tlsf::Id> in_unused_slabs_ ABSL_GUARDED_BY(lock_);
  absl::flat_hash_map<Tlsf::Id, std::uint64_t> buffer_ids_ ABSL_GUARDED_BY(lock_);
  std::uint64_t buffer_id_count_ ABSL_GUARDED_BY(lock_) = 0;
};

// Owns the slab caches of every context. The hooks call it from any thread. A cache is never
// destroyed, only closed and used again, so it is found without a lock. The mutex lets one thread
// at a time open caches, and is held while a cache's own is taken.
class SlabCaches {
 public:
  static constexpr std::size_t kMaxCount = 256;

  explicit SlabCaches(Ledger& ledger) : ledger_(ledger) {}

  // Sets the mode and the bound on idle memory, before any context exists. If `max_idle` is a
  // share, the whole is the GPU or its budget, and for pinned memory it is `pinnable`.
  void Configure(PoolMode mode, Limit max_idle, Bytes pinnable);
  PoolMode mode() const { return mode_; }
  bool enabled() const { return mode_ != PoolMode::kTrack; }

  // Opens a context's two caches, unless it has them or none are left. `prepare` is called on each
  // cache just before it opens.
  void Open(Handle context, int device, absl::FunctionRef<void(const SlabCache&)> prepare);
  // Returns the cache that serves such a block, or null if the block is to be left to the driver.
  SlabCache* For(const Block& block) const;
  SlabCache& Of(Placement placement) const { return *caches_[placement.cache]; }
  // Returns every cache, including the closed ones, which are empty.
  std::span<const std::unique_ptr<SlabCache>> all() const {
    return {caches_.data(), count_.load(std::memory_order_acquire)};
  }
  // Returns whether there have ever been two contexts at once.
  bool had_several_contexts() const { return all().size() > 2; }

  std::optional<Address> Locate(Address inside) const;
  // Returns whether the cache's memory is among the GPU's figures. With no GPU given, it returns
  // whether that memory is pinned.
  bool CountsTowards(const SlabCache& cache, std::optional<int> device) const;
  // Returns the GPU's bytes in slabs that hold nothing, which could go to any request.
  Bytes IdleBytes(int device) const;
  // Returns whether a cache that counts towards the GPU has idle slabs or pending sub-blocks.
  bool MayRelease(std::optional<int> device) const;
  // Adds up what is pending in all the caches. The peak is the sum of their own.
  Level Pending() const;
  std::vector<SlabCacheContents> Read() const;

 private:
  SlabCache* FindOrAddClosed() ABSL_EXCLUSIVE_LOCKS_REQUIRED(open_mutex_);

  Ledger& ledger_;
  PoolMode mode_ = PoolMode::kTrack;
  Limit max_idle_;
  Bytes pinnable_ = 0;
  Mutex open_mutex_;
  // These two are written under the mutex. A cache is complete before the count publishes it.
  std::atomic<std::size_t> count_ = 0;
  std::array<std::unique_ptr<SlabCache>, kMaxCount> caches_;
};

}  // namespace cumemshim
