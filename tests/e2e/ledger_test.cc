// In use against arithmetic, and committed against NVML.
#include "tests/e2e/harness.h"

namespace e2e {
namespace {

TEST(Ledger, RoundingIsReservedButNotInUse) {
  const Outcome run = RunExactly("Rounding", Tracked());
  EXPECT_EQ(run.Now("context")["reserved"], 0);
  EXPECT_EQ(run.Now("context")["breakdown"]["context"], run.Now("context")["committed"]);
  EXPECT_EQ(run.Now("small")["in_use"], 100);
  EXPECT_EQ(run.Now("small")["reserved"], 2 * kMiB);
  EXPECT_EQ(run.Now("odd")["reserved"], 6 * kMiB);
  EXPECT_EQ(run.Report("odd")["fragmentation"][0]["rounding"], 2 * kMiB - 1);
  const std::uint64_t most = 100 + 2 * kMiB + 1 + run.Fact("pitch") * 5000;
  EXPECT_EQ(run.Now("pitched")["in_use"], most);
  EXPECT_EQ(run.Now("freed")["reserved"], 0);
  const Json device = run.Report()["devices"][0];
  EXPECT_EQ(device["peak"]["in_use"], most);
  EXPECT_EQ(device["at_peak"], run.Now("pitched"));
}

TEST(Ledger, SmallBlocksTrapTheDriversBlocks) {
  const Outcome run = RunExactly("SmallBlocksTrapMemory", Tracked());
  const Json blocks =
      WithField(run.Report("sparse")["fragmentation"], "allocator", "driver blocks");
  EXPECT_EQ(blocks["in_use"], 8 * kMiB);
  EXPECT_EQ(blocks["reserved"], 256 * kMiB);
  EXPECT_EQ(blocks["trapped"], 248 * kMiB);
  EXPECT_EQ(blocks["releasable"], 0);
  EXPECT_EQ(AtLine(blocks["held_by"], run.Fact("site"))["count"], 128);
}

TEST(Ledger, WarmedPoolShowsEightInUseOfTenReserved) {
  const Outcome run = RunExactly("WarmPool");
  EXPECT_EQ(run.Now("warm")["in_use"], 8 * kGiB);
  EXPECT_EQ(run.Now("warm")["reserved"], 10 * kGiB);
  EXPECT_EQ(run.Now("warm")["breakdown"]["pool_idle"], 2 * kGiB);
  EXPECT_THAT(run.err, HasSubstr("10.0 GiB idle in the default pool, all releasable; its threshold "
                                 "was raised at KeepIdleMemory scenario.cc:" +
                                 std::to_string(run.Fact("threshold"))));
}

TEST(Ledger, ReleasableIsWhatTrimmingGivesBack) {
  const Outcome run = RunExactly("FragmentedPool");
  const Json pool = WithField(run.Report("sparse")["fragmentation"], "allocator", "pool 1");
  EXPECT_EQ(pool["reserved"], 256 * kMiB);
  EXPECT_EQ(pool["in_use"], 16 * kMiB);
  EXPECT_EQ(pool["releasable"], 256 * kMiB - run.Fact("reserved_after_trim"));
  EXPECT_EQ(pool["trapped"], run.Fact("reserved_after_trim") - 16 * kMiB);
  EXPECT_EQ(AtLine(pool["held_by"], run.Fact("site"))["count"], 4);
}

TEST(Ledger, PoolsGrowShrinkAndOutliveTheirHandle) {
  const Outcome run = RunExactly("PoolLifetimes", Tracked());
  EXPECT_EQ(run.Now("one_byte")["in_use"], 1);
  EXPECT_EQ(run.Now("one_byte")["reserved"], 32 * kMiB);
  EXPECT_EQ(run.Now("synchronised")["reserved"], 0);
  EXPECT_EQ(run.Report("destroyed")["fragmentation"][0]["allocator"], "destroyed pool 1");
  EXPECT_EQ(run.Now("destroyed")["reserved"], 32 * kMiB);
  EXPECT_EQ(run.Now("gone")["reserved"], 0);
  EXPECT_EQ(run.Now("crossed")["reserved"], 0);
}

TEST(Ledger, NamesWhoHeldThePeak) {
  const Outcome run = RunScenario("PeakHolders", Tracked());
  const Json holders = run.Report()["peak_holders"];
  EXPECT_EQ(holders.size(), 2);
  EXPECT_EQ(AtLine(holders, run.Fact("first"))["bytes"], 64 * kMiB);
  EXPECT_EQ(AtLine(holders, run.Fact("second"))["bytes"], 32 * kMiB);
}

void ExpectTheModelsFigures(const Outcome& run) {
  const Json settled = run.Report("settled");
  EXPECT_EQ(run.Now("settled")["in_use"], run.Fact("in_use"));
  EXPECT_EQ(settled["host"]["pinned"]["now"], run.Fact("pinned"));
  EXPECT_EQ(settled["host"]["managed"]["now"], run.Fact("managed"));
  std::uint64_t objects = 0;
  for (const Json& site : settled["objects"]) objects += Number(site["count"]);
  EXPECT_EQ(objects, run.Fact("objects"));
  EXPECT_EQ(run.Report()["leaks"], Json::array());
  EXPECT_EQ(run.Now("exit")["in_use"], 0);
}

TEST(Ledger, RandomCallsOfEveryFamilyAgreeWithANaiveModel) {
  for (const char* scenario : {"ModelOneThread", "ModelManyThreads"}) {
    for (const char* seed : {"1", "2", "3"}) {
      SCOPED_TRACE(std::string(scenario) + " with seed " + seed);
      ExpectTheModelsFigures(RunExactly(scenario, {{"SEED", seed}}));
    }
  }
}

TEST(Soak, MinutesOfMixedLoadLeaveTheLedgerExact) {
  GPU_ONLY();
  const Outcome run = RunExactly("Soak", {{"SEED", "4"}, {"SOAK_SECONDS", "180"}});
  ExpectTheModelsFigures(run);
  EXPECT_LT(run.Report()["shim_memory"], 8 * kMiB);
  std::printf("soak: %lu blocks and objects\n", run.Fact("made"));
}

TEST(Ledger, CApiGivesTheSameFigures) {
  const Outcome run = RunScenario("Usage");
  EXPECT_EQ(run.Fact("error_before_cuda"), ENODEV);
  EXPECT_EQ(run.Fact("in_use"), 5 * kMiB);
  EXPECT_EQ(run.Fact("reserved"), 6 * kMiB);
  EXPECT_EQ(run.Fact("committed"), run.Fact("nvml"));
  EXPECT_EQ(run.Fact("report_error"), ENOENT);
}

}  // namespace
}  // namespace e2e
