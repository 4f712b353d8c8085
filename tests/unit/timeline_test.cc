// What the page draws: the timeline, the scopes' spans and the map.
#include <cmath>
#include <map>
#include <random>

#include "pool/analysis/fragmentation.h"
#include "tests/unit/pool_fixture.h"

namespace cumemshim {
namespace {

TEST(Series, AgreesWithAListOfEveryChange) {
  for (const std::uint64_t longest_gap : {1'000'000ULL, 300'000'000ULL, 100'000'000'000ULL}) {
    std::mt19937_64 random(longest_gap);
    Series series{};
    std::vector<std::pair<std::uint64_t, Bytes>> changes = {{0, 0}};
    for (int i = 0; i < 3000; ++i) {
      changes.emplace_back(changes.back().first + random() % longest_gap * (i % 500 == 0 ? 200 : 1),
                           random() % 1000);
      series.Set(changes.back().first, changes.back().second);
    }
    const std::uint64_t window = series.window_nanoseconds();
    std::vector<Bytes> expected(changes.back().first / window + 1);
    for (std::size_t i = 0; i < changes.size(); ++i) {
      const std::uint64_t until = changes[std::min(i + 1, changes.size() - 1)].first;
      for (std::uint64_t at = changes[i].first / window; at <= until / window; ++at)
        expected[at] = std::max(expected[at], changes[i].second);
    }
    EXPECT_EQ(series.peaks(), expected);
    EXPECT_GT(expected.size(), Series::kWindows / 2);
  }
}

class Charted : public PoolFixture {};

TEST_F(Charted, ADayKeepsAnInstantsPeak) {
  AddDevice();
  Commit(Purpose::kBlocks, 2 * kGiB);
  for (std::uint64_t second = 0; second < 86'400; ++second) {
    now = second * 1'000'000'000;
    const std::int64_t scope =
        second < 3600 || second == 80'000 ? pool().scopes().Begin("busy") : 0;
    Allocate(512, {.size = second == 50'000 ? kGiB : kMiB, .site = Site(1)});
    Free(512);
    pool().scopes().End(scope);
  }
  const Snapshot snapshot = pool().TakeSnapshot();
  const Timeline& timeline = snapshot.devices.at(0).timeline;
  EXPECT_LE(timeline.in_use.size(), 512);
  EXPECT_EQ(timeline.in_use.at(50'000 / timeline.step_seconds), kGiB);
  EXPECT_EQ(std::count(timeline.in_use.begin(), timeline.in_use.end(), kMiB),
            timeline.in_use.size() - 1);
  EXPECT_THAT(timeline.committed, testing::Each(2 * kGiB));

  const std::vector<TimeSpan>& spans = snapshot.scopes.at(0).spans;
  EXPECT_LE(spans.size(), 128);
  EXPECT_EQ(spans.front().start, 0);
  EXPECT_EQ(spans.end()[-2].end, 3599);
  EXPECT_EQ(spans.back().start, 80'000);
}

TEST_F(Charted, ThePeaksHoldersAreThoseOfTheMostInUse) {
  AddDevice();
  Commit(Purpose::kBlocks, kDriverBlock);
  Allocate(512, {.size = 1000, .site = Site(1)});
  Free(512);
  Allocate(512, {.size = 10, .site = Site(2)});
  Commit(Purpose::kCode, kDriverBlock);
  const Snapshot snapshot = pool().TakeSnapshot();
  EXPECT_EQ(snapshot.sites.end()[-2].at_peak.bytes, 1000);
  EXPECT_EQ(snapshot.sites.back().at_peak.bytes, 0);
}

TEST(LayOut, CutsBlocksAtTheEdgesAndJoinsASitesNeighbours) {
  const auto block = [](Bytes at, Bytes size, int site) {
    return PlacedBlock{Address{at}, {.size = size, .site = SiteId(site)}};
  };
  const std::vector blocks = {block(1500, 100, 2), block(900, 200, 1), block(1400, 100, 2),
                              block(1900, 300, 3)};
  const std::vector<Chunk> map = LayOut({{Address{1000}, 1000, 600}}, blocks);
  using testing::FieldsAre;
  EXPECT_THAT(map.at(0).occupants,
              testing::ElementsAre(FieldsAre(0, 100, SiteId{1}), FieldsAre(400, 200, SiteId{2}),
                                   FieldsAre(900, 100, SiteId{3})));
}

TEST(LayOut, IsBoundedAndKeepsTheEmptiest) {
  std::vector<Chunk> stretches;
  std::vector<PlacedBlock> blocks;
  for (Bytes i = 0; i < 100; ++i) stretches.push_back({Address{i * kMiB}, kMiB, i});
  for (Bytes at = 0; at < 100 * kMiB; at += kKiB) blocks.push_back({Address{at}, {.size = 1}});
  const std::vector<Chunk> map = LayOut(stretches, blocks);
  EXPECT_EQ(map.size(), 32);
  EXPECT_EQ(map.at(0).free, 68);
  EXPECT_EQ(map.at(0).occupants.size(), 64);
}

TEST_F(Charted, EachStepHasTheHoldersOfItsFullestMoment) {
  AddDevice();
  Commit(Purpose::kBlocks, 64 * kGiB);
  std::mt19937_64 random(1);
  using Held = std::map<SiteId, Bytes>;
  const auto total = [](const Held& held) {
    Bytes sum = 0;
    for (const auto& [site, bytes] : held) sum += bytes;
    return sum;
  };
  std::vector<std::pair<std::uint64_t, Held>> changes = {{0, {}}};
  for (int i = 0; i < 4000; ++i) {
    now += random() % 5'000'000 * (i % 500 == 0 ? 3000 : 1);
    Held held = changes.back().second;
    const std::uint64_t which = 1 + random() % 12;
    if (held.erase(Site(which)) != 0) {
      Free(which * kGiB);
    } else {
      Allocate(which * kGiB,
               {.size = held[Site(which)] = 1 + random() % kGiB, .site = Site(which)});
    }
    changes.emplace_back(ledger().Now(), held);
  }
  const Moments moments = pool().TakeSnapshot().devices.at(0).moments;
  const auto step = static_cast<std::uint64_t>(std::llround(moments.step_seconds * 1e9));
  std::vector<Held> expected(changes.back().first / step + 1);
  for (std::size_t i = 0; i < changes.size(); ++i) {
    const std::uint64_t until = changes[std::min(i + 1, changes.size() - 1)].first;
    for (std::uint64_t at = changes[i].first / step; at <= until / step; ++at) {
      if (total(changes[i].second) > total(expected[at])) expected[at] = changes[i].second;
    }
  }
  std::vector<Held> found;
  for (const auto& moment : moments.steps) {
    Held& held = found.emplace_back();
    for (const auto share : moment->largest) held[static_cast<SiteId>(share.site)] = share.bytes;
    EXPECT_EQ(moment->total, total(held));
  }
  EXPECT_EQ(found, expected);
  EXPECT_GT(found.size(), MomentLog::kSteps / 2);
  EXPECT_LE(found.size(), MomentLog::kSteps);
}

}  // namespace
}  // namespace cumemshim
