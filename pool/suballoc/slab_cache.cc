#include "pool/suballoc/slab_cache.h"

#include <algorithm>
#include <iterator>
#include <utility>

namespace cumemshim {
namespace {

// Larger requests get slabs of their own even in an arena, which bounds what one block can trap.
constexpr Bytes kMaxSplitSize = kGiB;
// An arena's slabs for large blocks have at least these sizes. The pinned ones are smaller, because
// pinning takes 0.4 ms for each MiB and the RAM is lost to everyone else.
constexpr Bytes kMinPinnedArenaSlab = 8 * kMiB;
constexpr Bytes kMinArenaSlab = 32 * kMiB;
// Until the first free, this many slabs get no spare room. A program that takes a few buffers and
// keeps them gains nothing from it, and may want to share those buffers with other processes.
constexpr std::size_t kMaxExactSlabs = 64;
// This much may stay idle, however little the program has used.
constexpr Bytes kMinIdleAllowed = 64 * kMiB;
// This much may be pending, however little the program has used. Pinned memory gets a quarter.
constexpr Bytes kMinPendingAllowed = 256 * kMiB;
// A loop gets one more block after this many misses, and no more than this many blocks.
constexpr unsigned kMissesBeforeGrowing = 32;

// Packed blocks and larger ones never share a slab, so a tiny block cannot pin a large one down.
std::size_t LaneOf(Bytes size, unsigned flags) {
  static_assert(3 * SlabCache::kFlagCount <= Tlsf::kLanes);
  return 3 * flags + (size <= kMaxPackedSize ? 0 : size <= kMaxSplitSize ? 1 : 2);
}

}  // namespace

void SlabCache::Open(const Block& prototype, const Options& options) {
  const ScopedLock lock(lock_);
  prototype_ = prototype;
  prototype_.placement = {.cache = number_, .role = Role::kSlab};
  options_ = options;
  context_ = prototype.context;
}

SlabCacheContents SlabCache::Close() {
  const ScopedLock lock(lock_);
  context_ = Handle{};
  ++epoch_;
  SlabCacheContents contents = ReadLocked();
  slabs_.clear();
  split_sizes_.clear();
  tlsf_ = {};
  exported_.clear();
  retired_.clear();
  in_unused_slabs_.clear();
  pending_.clear();
  pending_bytes_ = peak_live_ = 0;
  buffer_ids_.clear();
  slab_bytes_ = peak_allocated_ = 0;
  has_had_free_ = false;
  Publish();
  return contents;
}

bool SlabCache::Splits(Bytes size) const {
  return options_.mode == PoolMode::kArena && size <= kMaxSplitSize;
}

Bytes SlabCache::SizeOfSlab(Tlsf::Id slab) const {
  const auto split = split_sizes_.find(slab);
  return split != split_sizes_.end() ? split->second : tlsf_[slab].size;
}

Bytes SlabCache::PreferredSlabSize(Bytes size) const {
  const ScopedLock lock(lock_);
  // A B-tree's size is signed in the oldest supported Abseil.
  const bool has_few_slabs = std::cmp_less(slabs_.size(), kMaxExactSlabs);
  if (!Splits(size) || (!has_had_free_ && has_few_slabs)) return MinSlabSize(size);
  if (size <= kMaxPackedSize) return kDriverBlock;
  // Larger slabs merge better, but the last one is mostly waste.
  const Bytes min_size = prototype_.kind == Kind::kPinned ? kMinPinnedArenaSlab : kMinArenaSlab;
  const Bytes wanted = std::clamp(slab_bytes_ / 24, min_size, kMaxSplitSize);
  // The slab is a multiple of this size, so that more such blocks leave no unusable remainder.
  return std::max(MinSlabSize(size), wanted - wanted % MinSlabSize(size));
}

std::optional<SubBlock> SlabCache::Allocate(Bytes size, unsigned flags) {
  const Bytes min_size = MinSlabSize(size);
  const ScopedLock lock(lock_);
  const Tlsf::Id id = tlsf_.FindFree(LaneOf(size, flags), min_size,
                                     Splits(size) ? kUnlimited : min_size + min_size / 4);
  return id != Tlsf::kNone ? std::optional(AllocateFrom(id, size)) : std::nullopt;
}

SubBlock SlabCache::AddSlabAndAllocate(Address base, Bytes slab_size, Bytes size, unsigned flags) {
  const ScopedLock lock(lock_);
  const Tlsf::Id slab = tlsf_.AddRange(base, slab_size, LaneOf(size, flags));
  slabs_.insert(slab);
  if (Splits(size)) split_sizes_[slab] = slab_size;
  slab_bytes_ += slab_size;
  return AllocateFrom(slab, size);
}

SubBlock SlabCache::AllocateFrom(Tlsf::Id id, Bytes size) {
  tlsf_.Allocate(id, Splits(size) ? MinSlabSize(size) : tlsf_[id].size);
  const Bytes allocated = slab_bytes_ - tlsf_.free_bytes();
  peak_allocated_ = std::max(peak_allocated_, allocated);
  peak_live_ = std::max(peak_live_, allocated - pending().now);
  Publish();
  return {tlsf_[id].start, {id, epoch_, number_, Role::kSubBlock}};
}

bool SlabCache::Free(Placement placement) {
  const ScopedLock lock(lock_);
  if (!IsCurrent(placement)) return false;
  FreeExtent(placement.extent);
  Publish();
  return !in_unused_slabs_.empty() || tlsf_.idle_bytes() > MaxIdle();
}

void SlabCache::FreeExtent(Tlsf::Id id) {
  has_had_free_ = true;
  if (!buffer_ids_.empty()) buffer_ids_.erase(id);
  if (!exported_.empty() && exported_.erase(id) != 0) {
    retired_.insert(id);
  } else {
    // Free extents merge, so if the slab has a retired one it is beside this.
    const auto [previous, next] = tlsf_[tlsf_.Free(id)].neighbours;
    id = previous != Tlsf::kNone ? previous : next;
  }
  if (!retired_.empty() && id != Tlsf::kNone && IsSlabUnused(id)) in_unused_slabs_.push_back(id);
}

bool SlabCache::Defer(Placement placement) {
  const ScopedLock lock(lock_);
  if (!IsCurrent(placement)) return true;
  const Bytes bytes = pending().now + tlsf_[placement.extent].size;
  if (bytes > MaxPending()) return false;
  pending_.push_back(placement.extent);
  has_had_free_ = true;
  pending_bytes_.store(bytes, std::memory_order_relaxed);
  RaiseSingleWriter(peak_pending_, bytes);
  deferred_count_.store(deferred_count() + 1, std::memory_order_release);
  Publish();
  return true;
}

void SlabCache::ReleaseDeferred(std::uint64_t count) {
  const ScopedLock lock(lock_);
  for (; deferred_count() - pending_.size() < count; pending_.pop_front()) {
    AddSingleWriter(pending_bytes_, -Bytes{tlsf_[pending_.front()].size});
    FreeExtent(pending_.front());
  }
  Publish();
}

bool SlabCache::PrefersToGrow(Bytes size) {
  const ScopedLock lock(lock_);
  if (std::exchange(missed_size_, size) != size) misses_ = 0;
  return ++misses_ % kMissesBeforeGrowing == 0 && pending_.size() < kMissesBeforeGrowing &&
         pending().now + MinSlabSize(size) <= MaxPending();
}

// Nothing is left pending when memory is nearly full.
Bytes SlabCache::MaxPending() const {
  if (options_.account != nullptr && options_.account->IsNearLimit(0)) return 0;
  const Bytes least = kMinPendingAllowed / (prototype_.kind == Kind::kPinned ? 4 : 1);
  return std::min(options_.max_idle, std::max(peak_live_, least));
}

// Returns how much may stay idle. A program that goes through several sizes in turn needs more than
// its peak kept, but nothing is kept when memory is nearly full.
Bytes SlabCache::MaxIdle() const {
  if (options_.account != nullptr && options_.account->IsNearLimit(0)) return 0;
  return std::min(options_.max_idle, std::max(2 * peak_allocated_, kMinIdleAllowed));
}

bool SlabCache::IsSlabUnused(Tlsf::Id id) const {
  for (const auto direction : {&Tlsf::Links::previous, &Tlsf::Links::next}) {
    for (Tlsf::Id at = id; at != Tlsf::kNone; at = tlsf_[at].neighbours.*direction) {
      if (!tlsf_[at].is_free && !retired_.contains(at)) return false;
    }
  }
  return true;
}

std::vector<PlacedBlock> SlabCache::EvictExcess() {
  const ScopedLock lock(lock_);
  return EvictDownTo(MaxIdle());
}

std::vector<PlacedBlock> SlabCache::EvictIdle() {
  const ScopedLock lock(lock_);
  return EvictDownTo(0);
}

std::vector<PlacedBlock> SlabCache::EvictDownTo(Bytes idle) {
  std::vector<PlacedBlock> evicted;
  const auto evict = [&](Tlsf::Id range) ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_) {
    evicted.push_back(Describe(tlsf_[range].start, tlsf_[range].size));
    slab_bytes_ -= tlsf_[range].size;
    slabs_.erase(range);
    split_sizes_.erase(range);
    tlsf_.RemoveRange(range);
  };
  for (Tlsf::Id id : std::exchange(in_unused_slabs_, {})) {
    // The slab may have been given a new block since, or may have been listed twice.
    if (!retired_.contains(id) || !IsSlabUnused(id)) continue;
    for (;;) {
      retired_.erase(id);
      id = tlsf_.Free(id);
      if (tlsf_[id].IsWholeRange()) break;
      const auto [previous, next] = tlsf_[id].neighbours;
      id = previous != Tlsf::kNone ? previous : next;
    }
    evict(id);
  }
  while (tlsf_.idle_bytes() > idle) evict(tlsf_.oldest_idle());
  Publish();
  return evicted;
}

std::optional<Address> SlabCache::Locate(Address inside) const {
  const ScopedLock lock(lock_);
  const auto after = slabs_.upper_bound(inside);
  if (after == slabs_.begin()) return std::nullopt;
  Tlsf::Id id = *std::prev(after);
  if (Index(inside) - Index(tlsf_[id].start) >= SizeOfSlab(id)) return std::nullopt;
  // At most 4,096 small blocks share a slab, or 512 large ones.
  while (Index(inside) - Index(tlsf_[id].start) >= tlsf_[id].size) id = tlsf_[id].neighbours.next;
  return tlsf_[id].start;
}

Bytes SlabCache::Export(Placement placement) {
  const ScopedLock lock(lock_);
  if (!IsCurrent(placement)) return 0;
  exported_.insert(placement.extent);
  const Address start = tlsf_[placement.extent].start;
  return Index(start) - Index(tlsf_[*std::prev(slabs_.upper_bound(start))].start);
}

std::uint64_t SlabCache::BufferIdOf(Placement placement) {
  const ScopedLock lock(lock_);
  std::uint64_t& buffer_id = buffer_ids_[placement.extent];
  // The driver's own ids count up from 1, so ours start far above them.
  if (buffer_id == 0) buffer_id = (number_ + std::uint64_t{1}) << 48 | ++buffer_id_count_;
  return buffer_id;
}

PlacedBlock SlabCache::Describe(Address base, Bytes size) const {
  PlacedBlock slab{base, prototype_};
  slab.block.size = size;
  return slab;
}

SlabCacheContents SlabCache::Read() const {
  const ScopedLock lock(lock_);
  return ReadLocked();
}

SlabCacheContents SlabCache::ReadLocked() const {
  SlabCacheContents contents{options_.mode, prototype_, {}, free_bytes()};
  // A pending sub-block counts as free, because it is waited for before any request fails.
  const absl::flat_hash_set<Tlsf::Id> pending(pending_.begin(), pending_.end());
  contents.slabs.reserve(slabs_.size());
  for (const Tlsf::Id slab : slabs_) {
    const Bytes size = SizeOfSlab(slab);
    contents.slabs.push_back(Describe(tlsf_[slab].start, size));
    Bytes run = 0;
    for (Tlsf::Id id = slab; id != Tlsf::kNone; id = tlsf_[id].neighbours.next) {
      run = tlsf_[id].is_free || pending.contains(id) ? run + tlsf_[id].size : 0;
      contents.largest_free = std::max(contents.largest_free, run);
    }
    if (run == size) contents.idle += size;
  }
  return contents;
}

void SlabCache::Publish() {
  const Bytes free = tlsf_.free_bytes() + pending().now;
  if (options_.account != nullptr && free != free_bytes())
    options_.account->ChangeCached(free_bytes(), free);
  free_bytes_.store(free, std::memory_order_relaxed);
  idle_bytes_.store(tlsf_.idle_bytes(), std::memory_order_relaxed);
}

void SlabCaches::Configure(PoolMode mode, Limit max_idle, Bytes pinnable) {
  mode_ = mode;
  max_idle_ = max_idle;
  pinnable_ = pinnable;
}

void SlabCaches::Open(Handle context, int device,
                      absl::FunctionRef<void(const SlabCache&)> prepare) {
  if (!enabled()) return;
  const ScopedLock lock(open_mutex_);
  CommittedAccount& account = ledger_.account(device);
  for (const Kind kind : {Kind::kDevice, Kind::kPinned}) {
    const Block prototype{
        .size = 1, .context = context, .kind = kind, .device = static_cast<std::int8_t>(device)};
    SlabCache* const cache = For(prototype) == nullptr ? FindOrAddClosed() : nullptr;
    if (cache == nullptr) continue;
    prepare(*cache);
    const bool is_counted = ledger_.Counts(prototype);
    const Bytes whole =
        std::min(is_counted ? std::min(account.total(), account.budget()) : kUnlimited,
                 kind == Kind::kPinned ? pinnable_ : kUnlimited);
    cache->Open(prototype, {mode_, max_idle_.Of(whole), is_counted ? &account : nullptr});
  }
}

SlabCache* SlabCaches::FindOrAddClosed() {
  for (const auto& cache : all()) {
    if (cache->context() == Handle{}) return cache.get();
  }
  const std::size_t count = count_;
  if (count == kMaxCount) return nullptr;
  caches_[count] = std::make_unique<SlabCache>(count);
  count_ = count + 1;
  return caches_[count].get();
}

SlabCache* SlabCaches::For(const Block& block) const {
  if (block.context == Handle{} || block.size == 0 || block.size >= Tlsf::kSizeLimit / 2)
    return nullptr;
  for (const auto& cache : all()) {
    if (cache->context() == block.context && cache->kind() == block.kind) return cache.get();
  }
  return nullptr;
}

std::optional<Address> SlabCaches::Locate(Address inside) const {
  for (const auto& cache : all()) {
    if (const std::optional<Address> start = cache->Locate(inside)) return start;
  }
  return std::nullopt;
}

bool SlabCaches::CountsTowards(const SlabCache& cache, std::optional<int> device) const {
  if (cache.context() == Handle{}) return false;
  if (!device) return cache.kind() == Kind::kPinned;
  return cache.device() == *device &&
         IsCounted(cache.kind(), ledger_.region().devices[*device].integrated);
}

Bytes SlabCaches::IdleBytes(int device) const {
  Bytes idle = 0;
  for (const auto& cache : all()) idle += CountsTowards(*cache, device) ? cache->idle_bytes() : 0;
  return idle;
}

bool SlabCaches::MayRelease(std::optional<int> device) const {
  return std::any_of(all().begin(), all().end(), [&](const auto& cache) {
    return (cache->idle_bytes() != 0 || cache->pending().now != 0) && CountsTowards(*cache, device);
  });
}

Level SlabCaches::Pending() const {
  Level sum;
  for (const auto& cache : all()) {
    sum.now += cache->pending().now;
    sum.peak += cache->pending().peak;
  }
  return sum;
}

std::vector<SlabCacheContents> SlabCaches::Read() const {
  std::vector<SlabCacheContents> contents;
  for (const auto& cache : all()) contents.push_back(cache->Read());
  return contents;
}

}  // namespace cumemshim
