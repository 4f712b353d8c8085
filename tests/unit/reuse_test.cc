// Placement in slabs, against a naive model.
#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <deque>
#include <map>
#include <random>

#include "pool/suballoc/slab_cache.h"
#include "shim/driver/ipc_handle.h"

namespace cumemshim {
namespace {

Bytes LogUniform(std::mt19937& random, Bytes least, Bytes most) {
  const double share = static_cast<double>(random()) / static_cast<double>(std::mt19937::max());
  return static_cast<Bytes>(
      static_cast<double>(least) *
      std::pow(static_cast<double>(most) / static_cast<double>(least), share));
}

TEST(Tlsf, NeverOverlapAlwaysMergeAndMissNoRoom) {
  constexpr Bytes kSize = 64 * kMiB;
  for (unsigned seed = 1; seed <= 5; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    Tlsf extents;
    // The ranges touch, and must stay apart all the same.
    const Tlsf::Id low = extents.AddRange(Address{0}, kSize, 0);
    const Tlsf::Id high = extents.AddRange(Address{kSize}, kSize, 0);
    std::map<Bytes, Bytes> taken = {{2 * kSize, 0}};
    std::vector<Tlsf::Id> ids;
    const auto largest_gap = [&] {
      Bytes largest = 0;
      Bytes end = 0;
      for (const auto& [start, size] : taken) {
        largest =
            std::max(largest, end < kSize && start > kSize ? std::max(kSize - end, start - kSize)
                                                           : start - end);
        end = start + size;
      }
      return largest;
    };
    const auto give = [&](std::size_t i) {
      taken.erase(Index(extents[ids[i]].start));
      extents.Free(ids[i]);
      ids.erase(ids.begin() + static_cast<std::ptrdiff_t>(i));
    };

    for (int step = 0; step < 3000; ++step) {
      const Bytes size = RoundUp(LogUniform(random, 1, kSize / 4), Tlsf::kUnit);
      if (!ids.empty() && random() % 5 < 2) {
        give(random() % ids.size());
      } else if (const Tlsf::Id id = extents.FindFree(0, size, kUnlimited); id == Tlsf::kNone) {
        // A bin is a thirty-second wide, and not all of the request's own is searched.
        ASSERT_LT(largest_gap(), size + size / 32 + 1);
      } else {
        extents.Allocate(id, size);
        const Bytes start = Index(extents[id].start);
        const auto next = taken.lower_bound(start);
        ASSERT_LE(start + size, next->first);
        ASSERT_TRUE(next == taken.begin() ||
                    std::prev(next)->first + std::prev(next)->second <= start);
        ASSERT_EQ(start / kSize, (start + size - 1) / kSize);
        taken[start] = size;
        ids.push_back(id);
      }
      ASSERT_TRUE(extents.Validate()) << "at step " << step;
    }
    while (!ids.empty()) give(random() % ids.size());
    EXPECT_EQ(extents.idle_bytes(), 2 * kSize);
    EXPECT_EQ(extents[low].size, kSize);
    EXPECT_EQ(extents[high].size, kSize);
  }
}

TEST(Tlsf, FindEverySizeAgainInItsOwnLaneOnly) {
  for (Bytes size = Tlsf::kUnit; size < Tlsf::kSizeLimit; size += RoundUp(size / 3, Tlsf::kUnit)) {
    Tlsf extents;
    const Tlsf::Id id = extents.AddRange(Address{0}, size, 3);
    EXPECT_EQ(extents.FindFree(3, size, size), id);
    EXPECT_EQ(extents.FindFree(3, Tlsf::kUnit, size), id);
    EXPECT_EQ(extents.FindFree(3, Tlsf::kUnit, size - 1), Tlsf::kNone);
    EXPECT_EQ(extents.FindFree(3, size + Tlsf::kUnit, kUnlimited), Tlsf::kNone);
    EXPECT_EQ(extents.FindFree(2, size, size), Tlsf::kNone);
  }
}

// A store over a driver that is only a list of what it has given.
class StoreModel {
 public:
  StoreModel(PoolMode mode, Bytes max_idle) {
    cache.Open({.context = Handle{1}}, {mode, max_idle});
  }

  SubBlock Allocate(Bytes size, unsigned flags = 0) {
    if (const std::optional<SubBlock> sub_block = cache.Allocate(size, flags)) return *sub_block;
    const Bytes slab = cache.PreferredSlabSize(size);
    const Address base{std::exchange(next_, next_ + RoundUp(slab, kDriverBlock))};
    slabs[base] = {slab, flags};
    peak = std::max(peak, held += slab);
    return cache.AddSlabAndAllocate(base, slab, size, flags);
  }
  void Free(const SubBlock& sub_block) {
    if (cache.Free(sub_block.placement)) Release(cache.EvictExcess());
  }
  void Release(const std::vector<PlacedBlock>& released) {
    for (const auto& [base, slab] : released) {
      EXPECT_EQ(slabs.at(base).first, slab.size);
      slabs.erase(base);
      held -= slab.size;
    }
  }

  SlabCache cache{0};
  std::map<Address, std::pair<Bytes, unsigned>> slabs;  // Size and flags.
  Bytes held = 0;
  Bytes peak = 0;

 private:
  Bytes next_ = kGiB;
};

bool Overlaps(const std::map<Address, Bytes>& ranges, Address start, Bytes size) {
  const auto after = ranges.lower_bound(Address{Index(start) + size});
  return after != ranges.begin() &&
         Index(std::prev(after)->first) + std::prev(after)->second > Index(start);
}

// The model's GPU passes each fence some time after it was recorded.
TEST(SlabCache, NeverReusesADeferredBlockBeforeItsFenceHasPassed) {
  for (unsigned seed = 1; seed <= 6; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    StoreModel model(seed % 2 == 0 ? PoolMode::kCache : PoolMode::kArena, 512 * kMiB);
    std::vector<std::pair<SubBlock, Bytes>> live;
    std::map<Address, Bytes> untouchable;
    std::vector<Address> deferred;
    std::deque<std::uint64_t> fences;
    std::size_t passed = 0;
    const auto pass = [&](std::uint64_t count) {
      for (; passed < count; ++passed) untouchable.erase(deferred[passed]);
      model.cache.ReleaseDeferred(count);
      model.Release(model.cache.EvictExcess());
    };
    for (int step = 0; step < 5000; ++step) {
      if (random() % 8 == 0) fences.push_back(model.cache.deferred_count());
      for (; !fences.empty() && random() % 10 == 0; fences.pop_front()) pass(fences.front());
      if (random() % 100 >= live.size()) {
        const Bytes size = LogUniform(random, 1, 128 * kMiB);
        live.emplace_back(model.Allocate(size), size);
        ASSERT_FALSE(Overlaps(untouchable, live.back().first.address, size));
        untouchable[live.back().first.address] = size;
        continue;
      }
      std::swap(live[random() % live.size()], live.back());
      const SubBlock freed = live.back().first;
      live.pop_back();
      if (model.cache.Defer(freed.placement)) {
        deferred.push_back(freed.address);
      } else {
        pass(deferred.size());
        untouchable.erase(freed.address);
        model.Free(freed);
      }
      ASSERT_LE(model.cache.pending().now, 512 * kMiB);
    }
    EXPECT_GT(deferred.size(), 2000);
    pass(deferred.size());
    for (const auto& [sub_block, size] : live) model.Free(sub_block);
    EXPECT_EQ(model.cache.pending().now, 0);
    model.Release(model.cache.EvictIdle());
    EXPECT_THAT(model.slabs, testing::IsEmpty());
  }
}

TEST(SlabCache, CallsAPendingBlockReleasableAndNotTrapped) {
  for (const PoolMode mode : {PoolMode::kCache, PoolMode::kArena}) {
    StoreModel model(mode, 512 * kMiB);
    model.Allocate(8 * kMiB);
    ASSERT_TRUE(model.cache.Defer(model.Allocate(64 * kMiB).placement));
    const SlabCacheContents contents = model.cache.Read();
    EXPECT_EQ(contents.idle, 64 * kMiB);
    EXPECT_EQ(contents.largest_free, 64 * kMiB);
    model.cache.ReleaseDeferred(1);
    model.Release(model.cache.EvictIdle());
    EXPECT_EQ(model.held, 8 * kMiB);
  }
}

TEST(IpcHandle, KeepsTheSlabsHandleWholeOrSaysThatItCannot) {
  std::mt19937 random(1);
  for (int nonzero = 0; nonzero <= 64; ++nonzero) {
    CUipcMemHandle original{};
    for (int i = 0; i < nonzero; ++i) original.reserved[i] = static_cast<char>(1 + random() % 255);
    std::shuffle(std::begin(original.reserved), std::end(original.reserved), random);
    CUipcMemHandle plain = original;
    EXPECT_FALSE(UnpackIpcHandle(plain));
    std::optional<CUipcMemHandle> packed = PackIpcHandle(original, {kGiB - 512, kGiB - 1});
    ASSERT_EQ(packed.has_value(), nonzero <= 45);
    if (!packed) continue;
    EXPECT_THAT(UnpackIpcHandle(*packed),
                testing::Optional(testing::FieldsAre(kGiB - 512, kGiB - 1)));
    EXPECT_THAT(packed->reserved, testing::ElementsAreArray(original.reserved));
  }
}

TEST(SlabCache, KeepsItsPromisesUnderRandomUse) {
  for (const PoolMode mode : {PoolMode::kCache, PoolMode::kArena}) {
    std::mt19937 random(7);
    StoreModel model(mode, 256 * kMiB);
    std::map<Address, std::pair<SubBlock, Bytes>> live;
    // The model's slabs never have the same addresses twice.
    std::map<Address, Bytes> exported;
    const auto give_any = [&] {
      const auto victim =
          std::next(live.begin(), static_cast<std::ptrdiff_t>(random() % live.size()));
      model.Free(victim->second.first);
      live.erase(victim);
    };
    for (int step = 0; step < 6000; ++step) {
      if (random() % 200 < live.size()) {
        give_any();
        ASSERT_LE(model.cache.idle_bytes(), 256 * kMiB);
        continue;
      }
      const Bytes size = LogUniform(random, 1, 2 * kGiB);
      const unsigned flags = random() % 2;
      const SubBlock sub_block = model.Allocate(size, flags);
      const Bytes start = Index(sub_block.address);
      const auto [entry, is_new] = live.try_emplace(sub_block.address, sub_block, size);
      ASSERT_TRUE(is_new);
      ASSERT_FALSE(Overlaps(exported, sub_block.address, size));
      ASSERT_TRUE(entry == live.begin() ||
                  Index(std::prev(entry)->first) + std::prev(entry)->second.second <= start);
      ASSERT_TRUE(std::next(entry) == live.end() || start + size <= Index(std::next(entry)->first));
      const auto& [base, slab] = *std::prev(model.slabs.upper_bound(sub_block.address));
      ASSERT_LE(start + size, Index(base) + slab.first);
      ASSERT_EQ(slab.second, flags);
      ASSERT_EQ(start % (size > kMiB ? 2 * kMiB : 512), 0);
      ASSERT_EQ(model.cache.Locate(Address{start + size - 1}), sub_block.address);
      if (mode == PoolMode::kCache || size > kGiB) {
        ASSERT_EQ(base, sub_block.address);
        ASSERT_LE(slab.first, RoundUp(size, size > kMiB ? 2 * kMiB : 512) * 5 / 4);
      }
      if (step % 50 == 0) {
        ASSERT_EQ(model.cache.Export(sub_block.placement), start - Index(base));
        exported[sub_block.address] = size;
      }
    }
    while (!live.empty()) give_any();
    EXPECT_EQ(model.cache.free_bytes(), model.held);
    model.Release(model.cache.EvictIdle());
    EXPECT_THAT(model.slabs, testing::IsEmpty());
  }
}

TEST(SlabCache, AnArenaOfIrregularSizesReservesLittleMoreThanItsPeak) {
  for (unsigned seed = 1; seed <= 3; ++seed) {
    std::mt19937 random(seed);
    StoreModel model(PoolMode::kArena, kUnlimited);
    std::vector<std::pair<SubBlock, Bytes>> blocks(1000);
    Bytes live = 0;
    Bytes peak = 0;
    for (std::size_t step = 0; step < 50'000; ++step) {
      auto& [sub_block, size] = blocks[step < blocks.size() ? step : random() % blocks.size()];
      if (size != 0) model.Free(sub_block);
      live -= std::exchange(size, LogUniform(random, 256, 64 * kMiB));
      sub_block = model.Allocate(size);
      peak = std::max(peak, live += size);
    }
    EXPECT_LE(model.peak, peak * 5 / 4) << "with seed " << seed;
  }
}

TEST(SlabCache, LetsTheLongestIdleSlabGoFirst) {
  StoreModel model(PoolMode::kCache, 100 * kMiB);
  const std::array pieces = {model.Allocate(40 * kMiB), model.Allocate(40 * kMiB),
                             model.Allocate(40 * kMiB)};
  for (const int i : {1, 0, 2}) model.Free(pieces[i]);
  EXPECT_THAT(model.slabs, testing::ElementsAre(testing::Key(pieces[0].address),
                                                testing::Key(pieces[2].address)));
}

TEST(SlabCache, IgnoresAPieceOfAContextThatIsGone) {
  StoreModel model(PoolMode::kCache, kUnlimited);
  const SubBlock old = model.Allocate(kMiB);
  EXPECT_EQ(model.cache.Close().slabs.size(), 1);
  model.cache.Open({.context = Handle{1}}, {PoolMode::kCache, kUnlimited});
  model.Allocate(kMiB);
  model.Free(old);
  EXPECT_EQ(model.cache.free_bytes(), 0);
}

}  // namespace
}  // namespace cumemshim
