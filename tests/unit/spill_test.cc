#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <map>
#include <random>

#include "pool/budget/spill_quota.h"
#include "pool/live/spilled_segments.h"
#include "pool/suballoc/spill_heap.h"
#include "shim/intercept/oom_policy.h"

namespace cumemshim {
namespace {

TEST(SpillQuota, AShareIsOfWhatWasAvailableAtTheFirstSpill) {
  using Answer = SpillQuota::Answer;
  SpillQuota quota;
  quota.SetLimit({.share = 0.5});
  EXPECT_EQ(quota.Check(501, 1000), Answer::kOverLimit);
  EXPECT_EQ(quota.Take(600, 2000), Answer::kFits);
  // The system's figure does not show the 600 yet.
  EXPECT_EQ(quota.Check(400, 900), Answer::kNoRam);
  quota.Settle(600, /*was_granted=*/true);
  EXPECT_EQ(quota.Check(400, 900), Answer::kFits);
  EXPECT_EQ(quota.Check(401, 9000), Answer::kOverLimit);
  EXPECT_EQ(quota.Check(SIZE_MAX, 9000), Answer::kOverLimit);
  quota.GiveBack(600);
  EXPECT_EQ(quota.Take(1000, 1000), Answer::kFits);
  quota.Settle(1000, /*was_granted=*/false);
  EXPECT_EQ(quota.Check(1000, 1000), Answer::kFits);
}

TEST(SpillHeap, NeverGivesOutBytesThatTheGpuMayStillTouch) {
  std::mt19937 random(1);
  SpillHeap heap;
  std::map<Bytes, Bytes> untouchable;
  std::map<Bytes, Bytes> chunks;
  Bytes next_chunk = kGiB;
  const auto finish = [&](Bytes start) {
    heap.MarkFinished(Address{start});
    untouchable.erase(start);
    for (const auto [chunk, size] : heap.Collect()) {
      EXPECT_EQ(chunks.extract(Index(chunk)).mapped(), size);
      EXPECT_EQ(untouchable.lower_bound(Index(chunk)),
                untouchable.lower_bound(Index(chunk) + size));
    }
  };
  for (int step = 0; step < 5000; ++step) {
    const Block block{.size = 1 + random() % (random() % 4 == 0 ? 5 * kMiB : 300 * kKiB)};
    std::optional<Address> placed = heap.Allocate(block);
    if (!placed) {
      heap.AddChunkAndAllocate(*(placed = Address{next_chunk}), block);
      next_chunk += chunks[next_chunk] = RoundUp(block.size, 2 * kMiB);
    }
    const Bytes start = Index(*placed);
    const auto after = untouchable.lower_bound(start);
    ASSERT_TRUE(after == untouchable.end() || after->first >= start + block.size);
    ASSERT_TRUE(after == untouchable.begin() || std::prev(after)->second <= start);
    ASSERT_EQ(heap.BlockAround(Address{start + block.size - 1}).value().address, *placed);
    untouchable[start] = start + block.size;
    const auto place = static_cast<std::ptrdiff_t>(random() % untouchable.size());
    const Bytes other = std::next(untouchable.begin(), place)->first;
    heap.MarkFreed(Address{other});
    ASSERT_FALSE(heap.BlockAround(Address{other}));
    if (untouchable.size() > 50) finish(other);
  }
  while (!untouchable.empty()) finish(untouchable.begin()->first);
  EXPECT_THAT(chunks, testing::IsEmpty());
  EXPECT_FALSE(heap.HasFreedBlocks());
}

TEST(SpilledSegments, ATensorMayLieAcrossPiecesOfWhichSomeHaveSpilled) {
  const SpilledSegments::Cache cache(Framework::kPytorch, 0);
  SpilledSegments segments;
  segments.Add(cache, Address{120 * kMiB}, 20 * kMiB, kGiB);
  segments.Add(cache, Address{160 * kMiB}, 20 * kMiB, kGiB);
  const auto change = [&](bool adds) {
    return segments.ChangeTensor(cache, Address{110 * kMiB}, 55 * kMiB, adds, 100 * kMiB);
  };
  EXPECT_EQ(change(/*adds=*/true), 25 * kMiB);
  EXPECT_FALSE(segments.TakeCacheToEmpty());
  EXPECT_EQ(change(/*adds=*/false), 25 * kMiB);
  EXPECT_EQ(segments.TakeCacheToEmpty(), cache);
  // They did not go, so trying again at once would be no use.
  EXPECT_FALSE(segments.TakeCacheToEmpty());
}

TEST(OomPolicies, ACacheSpillsOnlyWhenItHasStoppedBackingOff) {
  SpillMemory memory;
  const auto has_room = [](Bytes /*bytes*/) { return true; };
  const SpillPolicy policy(has_room, memory);
  const auto ask = [&](Bytes bytes) {
    return policy.OnOutOfMemory({.can_spill = true, .bytes = bytes, .is_for_cache = true});
  };
  EXPECT_EQ(ask(100), OomAction::kBounce);
  EXPECT_EQ(ask(90), OomAction::kBounce);
  EXPECT_EQ(ask(90), OomAction::kSubstitute);
  EXPECT_EQ(policy.OnOutOfMemory({.cause = Cause::kInjected, .can_spill = true}),
            OomAction::kGiveUp);
}

TEST(OomPolicies, AProbeEndsWhenTheProgramDoesSomeWork) {
  SpillMemory memory;
  const auto has_room = [](Bytes bytes) { return bytes <= 100; };
  const SpillPolicy policy(has_room, memory);
  const auto ask = [&](Bytes bytes, SiteId site, std::uint64_t launches) {
    return policy.OnOutOfMemory(
        {.can_spill = true, .bytes = bytes, .site = site, .launches = launches});
  };
  EXPECT_EQ(ask(200, SiteId{1}, 0), OomAction::kGiveUp);
  EXPECT_EQ(ask(100, SiteId{1}, 0), OomAction::kGiveUp);
  EXPECT_EQ(ask(100, SiteId{2}, 0), OomAction::kSubstitute);
  EXPECT_EQ(ask(100, SiteId{1}, 1), OomAction::kSubstitute);
}

TEST(OomPolicies, ReclaimingIsForTheGpusMemoryAlone) {
  std::vector<int> asked;
  const auto reclaim = [&](int device) {
    asked.push_back(device);
    return device == 1;
  };
  const ReclaimPolicy policy(reclaim);
  EXPECT_EQ(policy.OnOutOfMemory({.device = 1}), OomAction::kRetry);
  EXPECT_EQ(policy.OnOutOfMemory({.device = 2}), OomAction::kGiveUp);
  EXPECT_EQ(policy.OnOutOfMemory({.device = 1, .pins_on_host = true}), OomAction::kGiveUp);
  EXPECT_EQ(policy.OnOutOfMemory({.attempt = 50, .device = 1}), OomAction::kGiveUp);
  EXPECT_THAT(asked, testing::ElementsAre(1, 2));
}

}  // namespace
}  // namespace cumemshim
