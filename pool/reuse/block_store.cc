#include "pool/reuse/block_store.h"

#include <algorithm>

namespace cumemshim {
namespace {

// The driver aligns blocks up to this size to 512 bytes, and larger ones to 2 MiB. The two never
// share a slab here, so a tiny block cannot pin a large one down.
constexpr Bytes kLargestSmall = kMiB;
// Larger requests get slabs of their own even in an arena, which bounds what one block can trap.
constexpr Bytes kLargestSplit = kGiB;
// Pinning takes 0.4 ms for each MiB, and the RAM is lost to everyone else.
constexpr Bytes kLeastRoomyPinned = 8 * kMiB;
constexpr Bytes kLeastRoomy = 32 * kMiB;
// A program that takes a few buffers and keeps them gains nothing from spare room, and those are
// the buffers that it may want to share with other processes.
constexpr std::size_t kFirstFew = 64;
// So much may stay idle however little the program has used.
constexpr Bytes kLeastIdleBound = 64 * kMiB;

std::size_t LaneOf(Bytes size, unsigned flags) {
  static_assert(3 * BlockStore::kFlagCount <= Extents::kLanes);
  return 3 * flags + (size <= kLargestSmall ? 0 : size <= kLargestSplit ? 1 : 2);
}

}  // namespace

void BlockStore::Open(const Block& like, const Terms& terms) {
  const std::lock_guard lock(mutex_);
  like_ = like;
  like_.placement = {.store = number_, .role = Role::kSlab};
  terms_ = terms;
  context_ = like.context;
}

StoreContents BlockStore::Close() {
  const std::lock_guard lock(mutex_);
  context_ = Handle{};
  ++epoch_;
  StoreContents contents = ReadLocked();
  slabs_.clear();
  split_sizes_.clear();
  extents_ = {};
  exported_.clear();
  retired_.clear();
  identities_.clear();
  held_ = most_taken_ = 0;
  has_had_free_ = false;
  Publish();
  return contents;
}

bool BlockStore::Splits(Bytes size) const {
  return terms_.mode == PoolMode::kArena && size <= kLargestSplit;
}

Bytes BlockStore::SizeOfSlab(Extents::Id slab) const {
  const auto split = split_sizes_.find(slab);
  return split != split_sizes_.end() ? split->second : extents_[slab].size;
}

Bytes BlockStore::LeastSlab(Bytes size) {
  return RoundUp(size, size <= kLargestSmall ? Extents::kUnit : kDriverBlock);
}

Bytes BlockStore::RoomySlab(Bytes size) const {
  const std::lock_guard lock(mutex_);
  if (!Splits(size) || (!has_had_free_ && slabs_.size() < kFirstFew)) return LeastSlab(size);
  if (size <= kLargestSmall) return kDriverBlock;
  // Larger slabs merge better, but the last one is mostly waste.
  const Bytes least = like_.kind == Kind::kPinned ? kLeastRoomyPinned : kLeastRoomy;
  const Bytes wanted = std::clamp(held_ / 24, least, kLargestSplit);
  // More blocks of this size leave no stub.
  return std::max(LeastSlab(size), wanted - wanted % LeastSlab(size));
}

std::optional<Piece> BlockStore::Take(Bytes size, unsigned flags) {
  const Bytes least = LeastSlab(size);
  const std::lock_guard lock(mutex_);
  const Extents::Id id =
      extents_.FindFree(LaneOf(size, flags), least, Splits(size) ? kUnlimited : least + least / 4);
  return id != Extents::kNone ? std::optional(TakeFrom(id, size)) : std::nullopt;
}

Piece BlockStore::AddSlabAndTake(Address base, Bytes slab_size, Bytes size, unsigned flags) {
  const std::lock_guard lock(mutex_);
  const Extents::Id slab = extents_.AddRange(base, slab_size, LaneOf(size, flags));
  slabs_.insert(slab);
  if (Splits(size)) split_sizes_[slab] = slab_size;
  held_ += slab_size;
  return TakeFrom(slab, size);
}

Piece BlockStore::TakeFrom(Extents::Id id, Bytes size) {
  extents_.Take(id, Splits(size) ? LeastSlab(size) : extents_[id].size);
  most_taken_ = std::max(most_taken_, held_ - extents_.free_bytes());
  Publish();
  return {extents_[id].start, {id, epoch_, number_, Role::kPiece}};
}

bool BlockStore::Give(Placement placement) {
  const std::lock_guard lock(mutex_);
  if (!IsOwn(placement)) return false;
  has_had_free_ = true;
  if (!identities_.empty()) identities_.erase(placement.extent);
  if (!exported_.empty() && exported_.erase(placement.extent) != 0) {
    retired_.push_back(placement.extent);
    return true;
  }
  const Extents::Id before = extents_[extents_.Give(placement.extent)].neighbours.previous;
  Publish();
  const bool frees_retired = !retired_.empty() && before != Extents::kNone && HoldsOnly(before);
  return frees_retired || extents_.idle_bytes() > IdleBound();
}

// A program that goes through several sizes in turn needs more than its peak kept.
Bytes BlockStore::IdleBound() const {
  if (terms_.account != nullptr && terms_.account->IsCrowded(0)) return 0;
  return std::min(terms_.most_idle, std::max(2 * most_taken_, kLeastIdleBound));
}

bool BlockStore::HoldsOnly(Extents::Id first) const {
  const auto [previous, next] = extents_[first].neighbours;
  return previous == Extents::kNone &&
         (next == Extents::kNone ||
          (extents_[next].is_free && extents_[next].neighbours.next == Extents::kNone));
}

std::vector<PlacedBlock> BlockStore::TakeExcess() {
  const std::lock_guard lock(mutex_);
  return TakeDownTo(IdleBound());
}

std::vector<PlacedBlock> BlockStore::TakeIdle() {
  const std::lock_guard lock(mutex_);
  return TakeDownTo(0);
}

std::vector<PlacedBlock> BlockStore::TakeDownTo(Bytes idle) {
  std::vector<PlacedBlock> taken;
  const auto take = [&](Extents::Id range) {
    taken.push_back(Describe(extents_[range].start, extents_[range].size));
    held_ -= extents_[range].size;
    slabs_.erase(range);
    split_sizes_.erase(range);
    extents_.RemoveRange(range);
  };
  std::erase_if(retired_, [&](Extents::Id id) {
    if (!HoldsOnly(id)) return false;
    take(extents_.Give(id));
    return true;
  });
  while (extents_.idle_bytes() > idle) take(extents_.oldest_idle());
  Publish();
  return taken;
}

std::optional<Address> BlockStore::Locate(Address inside) const {
  const std::lock_guard lock(mutex_);
  const auto after = slabs_.upper_bound(inside);
  if (after == slabs_.begin()) return std::nullopt;
  Extents::Id id = *std::prev(after);
  if (Index(inside) - Index(extents_[id].start) >= SizeOfSlab(id)) return std::nullopt;
  // At most 4,096 small blocks share a slab, or 512 large ones.
  while (Index(inside) - Index(extents_[id].start) >= extents_[id].size)
    id = extents_[id].neighbours.next;
  return extents_[id].start;
}

bool BlockStore::Export(Placement placement) {
  const std::lock_guard lock(mutex_);
  if (!IsOwn(placement) || extents_[placement.extent].neighbours.previous != Extents::kNone)
    return false;
  exported_.insert(placement.extent);
  return true;
}

std::uint64_t BlockStore::Identify(Placement placement) {
  const std::lock_guard lock(mutex_);
  std::uint64_t& identity = identities_[placement.extent];
  // The driver counts up from 1.
  if (identity == 0) identity = (number_ + std::uint64_t{1}) << 48 | ++identity_count_;
  return identity;
}

PlacedBlock BlockStore::Describe(Address base, Bytes size) const {
  PlacedBlock slab{base, like_};
  slab.block.size = size;
  return slab;
}

StoreContents BlockStore::Read() const {
  const std::lock_guard lock(mutex_);
  return ReadLocked();
}

StoreContents BlockStore::ReadLocked() const {
  StoreContents contents{terms_.mode, like_, {}, extents_.free_bytes(), extents_.idle_bytes()};
  contents.slabs.reserve(slabs_.size());
  for (const Extents::Id slab : slabs_) {
    contents.slabs.push_back(Describe(extents_[slab].start, SizeOfSlab(slab)));
    for (Extents::Id id = slab; id != Extents::kNone; id = extents_[id].neighbours.next) {
      if (extents_[id].is_free)
        contents.largest_free = std::max(contents.largest_free, extents_[id].size);
    }
  }
  return contents;
}

void BlockStore::Publish() {
  if (terms_.account != nullptr) terms_.account->ChangeCached(free_bytes(), extents_.free_bytes());
  free_bytes_.store(extents_.free_bytes(), std::memory_order_relaxed);
  idle_bytes_.store(extents_.idle_bytes(), std::memory_order_relaxed);
}

}  // namespace cumemshim
