// Seeded shapes of a site's life, which must or must not be found to grow. docs/report.md gives the
// rates that this prints.
#include <gtest/gtest.h>

#include <deque>
#include <functional>
#include <random>

#include "pool/analysis/trend.h"
#include "pool/region/site_history.h"

namespace cumemshim {
namespace {

constexpr int kSeeds = 200;
constexpr std::uint64_t kMillisecond = 1'000'000;

// Plays a program against one site's history. It runs 400 to 2,000 steps of a few kernels each.
class Program {
 public:
  explicit Program(unsigned seed) : random_(seed) {
    steps = Between(400, 2000);
    kernels_ = Between(1, 20);
  }

  int Between(int low, int high) { return low + static_cast<int>(random_() % (high - low + 1)); }

  Block Allocate(Bytes size = kMiB) {
    const Block block{.size = size, .born = WorkStamp(progress_.Work())};
    ++progress_.allocations;
    history_.Add(block, held_++, {progress_, now_});
    return block;
  }
  void Free(const Block& block) {
    history_.Remove(block, progress_.Work());
    --held_;
  }
  void Keep(int count = 1) {
    while (count-- > 0) kept.push_back(Allocate());
  }
  // Starts a block of random size, and ends some, so that up to `most` are in flight.
  void Churn(int most) {
    in_flight.push_back(Allocate(Between(1, 64) * kMiB));
    for (const int wanted = Between(most / 4, most); std::ssize(in_flight) > wanted;
         in_flight.pop_front())
      Free(in_flight.front());
  }
  void FreeAll(std::deque<Block>& blocks, std::uint64_t nanoseconds_each = 0) {
    for (; !blocks.empty(); blocks.pop_back(), now_ += nanoseconds_each) Free(blocks.back());
  }
  void Run(const std::function<void(int)>& step) {
    for (int i = 0; i < steps; ++i, now_ += 10 * kMillisecond) {
      step(i);
      progress_.launches += Between(kernels_, 2 * kernels_);
    }
  }
  void Idle(std::uint64_t nanoseconds) { now_ += nanoseconds; }

  std::optional<Growth> Trend() const {
    return FindTrend({.kind = Kind::kDevice,
                      .created = progress_.allocations,
                      .survival = history_.Read(progress_.Work())},
                     progress_, /*warm_up=*/0);
  }
  bool Grows() const {
    const std::optional<Growth> trend = Trend();
    return trend && !trend->is_weak && (trend->amid_work || trend->seconds >= kMinSecondsOfGrowth);
  }

  int steps = 0;
  std::deque<Block> kept;
  std::deque<Block> in_flight;

 private:
  std::mt19937 random_;
  int kernels_ = 0;
  SiteHistory history_{};
  Progress progress_;
  std::uint64_t now_ = 0;
  std::uint64_t held_ = 0;
};

struct Shape {
  const char* name;
  void (*play)(Program& program);
};

constexpr auto kLeaks = std::to_array<Shape>({
    {"a step in each of 5 epochs",
     [](Program& p) {
       const int epoch = p.steps / 5;
       const int at = p.Between(0, epoch - 1);
       const int count = p.Between(1, 10);
       p.Run([&](int i) { p.Keep(i % epoch == at && i / epoch < 5 ? count : 0); });
     }},
    {"a late start at a busy site",
     [](Program& p) {
       const int start = p.steps * p.Between(50, 60) / 100;
       const int every = p.Between(1, 10);
       p.Run([&](int i) {
         p.Churn(16);
         p.Keep(i >= start && i % every == 0 ? 1 : 0);
       });
     }},
    {"no larger than its site's churn",
     [](Program& p) {
       const int most = p.Between(12, 32);
       const int every = p.steps / p.Between(most / 2, most);
       p.Run([&](int i) {
         p.Churn(most);
         p.Keep(i % every == 0 ? 1 : 0);
       });
     }},
    {"three bursts",
     [](Program& p) {
       const std::array starts = {p.Between(5, 28), p.Between(38, 61), p.Between(71, 95)};
       const int count = p.Between(2, 50);
       p.Run([&](int i) {
         for (const int percent : starts) p.Keep(i == p.steps * percent / 100 ? count : 0);
       });
     }},
});

constexpr auto kCleanShapes = std::to_array<Shape>({
    {"random churn",
     [](Program& p) {
       const int most = p.Between(4, 64);
       p.Run([&](int /*i*/) { p.Churn(most); });
     }},
    {"random replacement",
     [](Program& p) {
       p.Keep(p.Between(10, 300));
       p.Run([&](int /*i*/) {
         Block& block = p.kept[p.Between(0, static_cast<int>(p.kept.size()) - 1)];
         p.Free(block);
         block = p.Allocate(p.Between(1, 64) * kMiB);
       });
     }},
    {"a sawtooth",
     [](Program& p) {
       const int period = p.steps / p.Between(3, 40) + p.Between(0, 9);
       p.Run([&](int i) { i % period == 0 ? p.FreeAll(p.kept) : p.Keep(); });
     }},
    {"a warm-up",
     [](Program& p) {
       const int end = p.steps * p.Between(1, 50) / 100;
       p.Run([&](int i) {
         p.Churn(8);
         p.Keep(i < end ? 1 : 0);
       });
     }},
    {"a bounded cache",
     [](Program& p) {
       const int capacity = p.steps * p.Between(1, 50) / 100;
       p.Run([&](int /*i*/) {
         p.Keep();
         if (std::ssize(p.kept) <= capacity) return;
         p.Free(p.kept.front());
         p.kept.pop_front();
       });
     }},
    {"a sweep over a dozen sizes",
     [](Program& p) {
       const int each = p.steps / 12 + 1;
       p.Run([&](int i) {
         if (i % each != 0) return;
         const Block larger = p.Allocate((i / each + 1) * 8 * kMiB);
         p.FreeAll(p.kept);
         p.kept.push_back(larger);
       });
     }},
});

// The seed also picks how the program ends: at once, after an hour's idling, or by a slow teardown.
int SeedsThatGrow(const Shape& shape) {
  int found = 0;
  for (unsigned seed = 0; seed < kSeeds; ++seed) {
    Program program(seed);
    shape.play(program);
    if (seed % 4 == 1 || seed % 4 == 3) program.Idle(3'600'000 * kMillisecond);
    if (seed % 4 >= 2) {
      program.FreeAll(program.in_flight, 1000 * kMillisecond);
      program.FreeAll(program.kept, 1000 * kMillisecond);
    }
    found += program.Grows() ? 1 : 0;
  }
  std::printf("%s: %d of %d seeds grow\n", shape.name, found, kSeeds);
  return found;
}

TEST(Growth, EachShapeOfLeakIsFoundInNineSeedsOfTen) {
  for (const Shape& shape : kLeaks) EXPECT_GE(SeedsThatGrow(shape), kSeeds * 9 / 10) << shape.name;
}

TEST(Growth, EachCleanShapeRaisesAnAlarmInOneSeedOfAHundredAtMost) {
  for (const Shape& shape : kCleanShapes)
    EXPECT_LE(SeedsThatGrow(shape), kSeeds / 100) << shape.name;
}

TEST(Growth, TheRateIsThatOfTheWorkWhateverIdlingFollows) {
  for (unsigned seed = 0; seed < 20; ++seed) {
    Program program(seed);
    program.Run([&](int /*i*/) { program.Keep(); });
    program.Idle(3'600'000 * kMillisecond);
    const Growth growth = program.Trend().value_or(Growth{});
    EXPECT_NEAR(growth.bytes_per_second, 100.0 * kMiB, 5.0 * kMiB) << seed;
    EXPECT_EQ(growth.held.count, program.steps);
    EXPECT_EQ(growth.held.bytes, program.steps * kMiB);
  }
}

TEST(Growth, ThreeSingleBlocksAreOnlyAWeakTrend) {
  Program program(1);
  program.Run(
      [&](int i) { program.Keep(i % (program.steps / 3 + 1) == program.steps / 6 ? 1 : 0); });
  EXPECT_TRUE(program.Trend().value_or(Growth{}).is_weak);
}

TEST(Growth, OneBufferThatIsReplacedByALargerOneAtEveryStepGrows) {
  Program program(1);
  program.Run([&](int i) {
    const Block larger = program.Allocate((i + 1) * kMiB);
    program.FreeAll(program.kept);
    program.kept.push_back(larger);
  });
  EXPECT_TRUE(program.Grows());
}

TEST(WorkStamp, RoundsDownByLessThanAThousandth) {
  std::mt19937_64 random(1);
  for (int i = 0; i < 10'000; ++i) {
    const std::uint64_t work = random() >> (i % 60 + 4);
    ASSERT_LE(work - WorkStamp(work).work(), work / 1000) << work;
  }
}

}  // namespace
}  // namespace cumemshim
