// One budget for several processes.
#include <unistd.h>
#include "tests/e2e/harness.h"

namespace e2e {
namespace {

Environment InGroup(const std::string& budget) {
  return {{"CUMEMSHIM_BUDGET", budget},
          {"CUMEMSHIM_GROUP", "../a job/" + std::to_string(getpid())},
          {"SIMGPU_SHARED", "card"}};
}

TEST(Group, FourShareOneBudgetAndTheKilledOnesShareComesBack) {
  const Outcome run =
      RunWatched({Program("scenarios"), "FourShareAndOneIsKilled"}, InGroup("4GiB"));
  ASSERT_EQ(run.status, 0) << run.err;
  const std::uint64_t first =
      run.Fact("contexts") + run.Fact("first_round") + run.Fact("while_all_live");
  EXPECT_LE(run.Fact("watched_peak"), 4 * kGiB);
  EXPECT_GT(first, 4 * kGiB - 16 * kMiB);
  EXPECT_LE(first, 4 * kGiB);
  EXPECT_NEAR(run.Fact("second_round"), run.Fact("share"), 32 * kMiB);
  EXPECT_THAT(run.err, HasSubstr("by the rest of the group"));
}

TEST(Group, HundredsOfKillsNeitherBreakNorLoseTheBudget) {
  SIMULATED_ONLY();
  Environment settings = InGroup("4GiB");
  settings["CUMEMSHIM_LOG"] = "off";
  const Outcome run = RunScenario("KillMembersAtRandom", settings);
  ASSERT_EQ(run.status, 0) << run.err;
  std::uint64_t peak = 0;
  ReadText(run.folder / "card").copy(reinterpret_cast<char*>(&peak), sizeof(peak));
  EXPECT_LE(peak, 4 * kGiB);
  EXPECT_GT(run.Fact("alone"), 4 * kGiB - 16 * kMiB);
  const Outcome states = RunPlain({Command(), "report", run.folder / "state"});
  EXPECT_EQ(states.status, 0) << states.err;
  EXPECT_THAT(states.out, Not(HasSubstr("damaged")));
}

TEST(Group, KnowsAGpuByItsUuid) {
  SIMULATED_ONLY();
  Environment settings = InGroup("2GiB");
  settings["SIMGPU_COUNT"] = "2";
  const Outcome run = RunScenario("ShareUnderOtherOrdinals", settings);
  EXPECT_EQ(run.Fact("first"), 1008 * kMiB);  // Beside two contexts of 518.
  EXPECT_EQ(run.Fact("second"), 0);
  EXPECT_EQ(run.Fact("elsewhere"), 1520 * kMiB);
}

TEST(Group, ADeadMemberIsNoticedWithNoDescriptorToSpare) {
  SIMULATED_ONLY();
  Environment settings = InGroup("2GiB");
  settings.erase("SIMGPU_SHARED");
  EXPECT_EQ(RunScenario("OutliveAMemberWithNoDescriptorToSpare", settings).Fact("taken"),
            1520 * kMiB);
}

TEST(Group, SharesTheHostBudget) {
  Environment settings = InGroup("");
  settings["CUMEMSHIM_HOST_BUDGET"] = "64MiB";
  const Outcome run = RunScenario("ShareHostBudget", settings);
  EXPECT_EQ(run.Fact("first"), 64 * kMiB);
  EXPECT_EQ(run.Fact("second"), 0);
  EXPECT_EQ(run.Fact("second_later"), 64 * kMiB);
}

TEST(Group, WithNoBudgetSaysThatItDoesNothing) {
  EXPECT_THAT(RunScenario("Clean", InGroup("")).err, HasSubstr("CUMEMSHIM_GROUP does nothing"));
}

TEST(Problems, IdleWorkersContextsAreNamed) {
  for (const Environment& settings : {Environment{{"SIMGPU_SHARED", "card"}}, InGroup("16GiB")}) {
    const Outcome run = RunScenario("IdleWorkers", settings);
    ASSERT_EQ(run.status, 0) << run.err;
    const Json oom = WithField(run.Report()["events"], "type", "oom");
    EXPECT_EQ(oom["cause"], settings.contains("CUMEMSHIM_GROUP") ? "budget" : "other_process");
    EXPECT_NEAR(Number(oom["shortfall"]), 4 * kGiB, 2 * kMiB);
    EXPECT_EQ(oom["scene"]["other_processes"]["idle_count"], 24);
    EXPECT_EQ(WithField(oom["scene"]["remedies"], "action", "close_idle_contexts")["bytes"],
              run.Fact("workers"));
    EXPECT_THAT(run.err, HasSubstr("24 with a context that never did any work"));
  }
}

}  // namespace
}  // namespace e2e
