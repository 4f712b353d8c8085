// CUMEMSHIM_ON_OOM: reclaiming other allocators' idle memory, and spilling to host RAM.
#include "tests/e2e/harness.h"

namespace e2e {
namespace {

constexpr int kOutOfMemory = 2;

Environment Surviving(const std::string& ways, Environment settings = {}) {
  settings.insert(
      {{"CUMEMSHIM_BUDGET", "2GiB"}, {"CUMEMSHIM_ON_OOM", ways}, {"TORCH_FOLDER", Program("")}});
  return settings;
}

Json GpuOf(const Outcome& run, const std::string& checkpoint = "exit") {
  return run.Report(checkpoint)["devices"][0];
}

TEST(Reclaim, AnIdleCacheNoLongerStarvesOthers) {
  for (const char* scenario : {"AllocatesBehindAFullCache", "LaunchesBehindAFullCache"}) {
    const Outcome starved = RunExactly(scenario, Surviving("none"));
    EXPECT_EQ(starved.Fact("result"), kOutOfMemory) << scenario;
    EXPECT_THAT(starved.err, HasSubstr("to survive: CUMEMSHIM_ON_OOM=reclaim"));

    const Outcome saved = RunExactly(scenario, Surviving("reclaim"));
    EXPECT_EQ(saved.Fact("result"), 0) << saved.err;
    EXPECT_EQ(saved.Report()["event_counts"]["ooms"], 0);
    EXPECT_EQ(GpuOf(saved)["reclaimed"]["bytes"],
              GpuOf(starved, "after")["frameworks"]["pytorch"]["reserved"]);
    EXPECT_THAT(saved.err, testing::ContainsRegex("reclaimed .* from PyTorch's cache on GPU 0"));
    EXPECT_THAT(saved.err, HasSubstr("of idle memory was reclaimed for 1 call"));
  }
  RunExactly("LaunchesAGraphBehindAFullCache", Surviving("reclaim"));
}

TEST(Reclaim, LeavesACaptureAlone) {
  const Outcome run = RunScenario("RunsShortDuringACapture", Surviving("reclaim"));
  EXPECT_EQ(run.Fact("during"), kOutOfMemory);
  EXPECT_EQ(run.Fact("afterwards"), 0);
}

TEST(Reclaim, ACacheThatThrowsOrHangsCostsOnlyTheOriginalError) {
  for (const std::string fault : {"throw", "hang"}) {
    const Outcome run =
        RunScenario("AllocatesBehindAFullCache", Surviving("reclaim", {{"TORCH_FAULT", fault}}));
    EXPECT_EQ(run.Fact("result"), kOutOfMemory);
    EXPECT_EQ(CountOf(run.err, "gave up waiting for PyTorch"), fault == "hang");
    EXPECT_EQ(run.Report()["blind_spots"], Json::array());
  }
}

TEST(Reclaim, SavesAnAllocationFromTheFloorOfABoard) {
  SIMULATED_ONLY();
  const auto run = [](const char* ways) {
    return RunScenario("AllocatesBehindAFullCache",
                       OnBoard("orin", Surviving(ways, {{"CUMEMSHIM_BUDGET", ""},
                                                        {"CUMEMSHIM_MIN_AVAILABLE", "1GiB"}})));
  };
  const Outcome refused = run("spill");
  EXPECT_EQ(refused.Fact("result"), kOutOfMemory);
  EXPECT_EQ(CountOf(refused.err, "there is nowhere to spill"), 1);
  EXPECT_EQ(run("reclaim").Fact("result"), 0);
}

TEST(Spill, CoversEachFamilyAndPassesForDeviceMemory) {
  const Outcome run = RunExactly("SpillsEachFamily", Surviving("spill"));
  const Json spilled = GpuOf(run, "spilled");
  EXPECT_EQ(spilled["spill"]["now"], (100 + 8 + 40 + 20) * kMiB);
  EXPECT_LE(spilled["now"]["committed"], 2 * kGiB);
  EXPECT_EQ(GpuOf(run)["spill"]["now"], 0);
  EXPECT_THAT(GpuOf(run)["timeline"]["spilled"], testing::Contains(168 * kMiB));
  EXPECT_EQ(AtLine(run.Report()["spills"], run.Fact("plain"))["bytes"], 99 * kMiB);
  EXPECT_EQ(run.Report()["event_counts"]["ooms"], 0);
  EXPECT_EQ(run.Report()["leaks"], Json::array());
  EXPECT_THAT(run.err, HasSubstr("spilling to host RAM, which is far slower: 99.0 MiB"));
  EXPECT_THAT(run.err, HasSubstr("cudaIpcGetMemHandle cannot share memory that has spilled"));
}

TEST(Spill, StaysWithinItsLimitAndGivesRamBack) {
  const Outcome run =
      RunScenario("GivesSpilledRamBack", Surviving("spill", {{"CUMEMSHIM_SPILL_LIMIT", "64MiB"}}));
  EXPECT_EQ(run.status, 0) << run.err;
  EXPECT_EQ(GpuOf(run)["spill"]["peak"], 64 * kMiB);
  EXPECT_EQ(CountOf(run.err, "would pass CUMEMSHIM_SPILL_LIMIT, which is 64.0 MiB"), 1);
}

TEST(Spill, NeverGoesBelowTheFloor) {
  const Outcome run = RunShimmed({Program("scenarios"), "NeedsMoreThanItsBudget"},
                                 Surviving("spill", {{"CUMEMSHIM_MIN_AVAILABLE", "100%"}}));
  EXPECT_THAT(run.err, HasSubstr("cannot spill 81.0 MiB: only 0 B of RAM can be spared"));
  EXPECT_THAT(run.err, HasSubstr("refused by the budget"));
}

TEST(Spill, SaysOnceThatADriverCannot) {
  SIMULATED_ONLY();
  const Outcome old = RunShimmed({Program("scenarios"), "NeedsMoreThanItsBudget"},
                                 Surviving("spill", {{"SIMGPU_NO_HOST_MAPPING", "1"}}));
  EXPECT_EQ(CountOf(old.err, "there is nowhere to spill: this driver"), 1);
  EXPECT_THAT(old.err, HasSubstr("refused by the budget"));
}

TEST(Spill, ABudgetOfWhatWasNeededDoesNotSpill) {
  const Environment gated = {{"CUMEMSHIM_FAIL_ON", "spill"}, {"FIXED", "1"}};
  EXPECT_THAT(RunShimmed({Program("scenarios"), "NeedsMoreThanItsBudget"}, Surviving("none")).err,
              HasSubstr("to survive: CUMEMSHIM_ON_OOM=spill"));
  const Outcome first = RunScenario("NeedsMoreThanItsBudget", Surviving("spill", gated));
  EXPECT_EQ(first.Report()["failed_gates"], Json::array({"spill"}));
  const std::uint64_t needed = Number(GpuOf(first)["needed"]);
  EXPECT_THAT(first.err,
              HasSubstr("it needed " + std::to_string(needed / kMiB) + "MiB not to spill"));

  Environment roomy = gated;
  roomy["CUMEMSHIM_BUDGET"] = std::to_string(needed / kMiB) + "MiB";
  const Outcome second = RunExactly("NeedsMoreThanItsBudget", Surviving("spill", roomy));
  EXPECT_EQ(GpuOf(second)["spill"]["peak"], 0);
  EXPECT_LE(needed, Number(GpuOf(second)["peak"]["committed"]) + 96 * kMiB);
}

TEST(Spill, ASpilledBlockCanStillBeALeak) {
  const Outcome run = RunExactly("NeedsMoreThanItsBudget", Surviving("spill"));
  EXPECT_EQ(AtLine(run.Report()["leaks"], run.Fact("site"))["bytes"], 81 * kMiB);
  EXPECT_EQ(GpuOf(run)["spill"]["now"], 82 * kMiB);
  EXPECT_EQ(GpuOf(run)["now"]["in_use"], 0);
}

TEST(Spill, AProbeFindsWhatTheGpuHas) {
  const Outcome run = RunScenario("ProbesForTheLargestSize", Surviving("spill"));
  EXPECT_EQ(run.Fact("found"), kGiB);
  EXPECT_EQ(GpuOf(run)["spill"]["peak"], 0);
}

TEST(Spill, ACacheIsRefusedFirst) {
  const Outcome run = RunScenario("CacheMakesRoomForItself", Surviving("spill"));
  EXPECT_EQ(GpuOf(run)["spill"]["peak"], 0);
  EXPECT_EQ(run.Report()["event_counts"]["ooms"], 0);
}

TEST(Spill, IdleSegmentsLeaveACacheOnceThereIsRoom) {
  const Outcome run = RunExactly("OneLargeBatch", Surviving("spill"));
  const Json large = GpuOf(run, "large");
  EXPECT_EQ(Number(large["spill"]["now"]) + Number(large["now"]["in_use"]), 2000 * kMiB);
  EXPECT_LE(large["now"]["committed"], 2 * kGiB - 64 * kMiB);
  EXPECT_EQ(GpuOf(run, "after")["spill"]["now"], 0);
}

TEST(Spill, ACacheThatAlwaysNeedsItKeepsIt) {
  const Outcome run = RunExactly("EveryBatchIsLarge", Surviving("spill"));
  const auto segments_made = [&](const char* checkpoint) {
    std::uint64_t made = 0;
    const Json report = run.Report(checkpoint);
    for (const Json& site : report["spills"]) made += Number(site["created"]);
    return made;
  };
  EXPECT_GT(segments_made("settled"), 0);
  EXPECT_EQ(segments_made("later"), segments_made("settled"));
  EXPECT_GT(GpuOf(run, "later")["spill"]["now"], 0);
  EXPECT_EQ(GpuOf(run, "small")["spill"]["now"], 0);
}

TEST(Survival, ThreadsReclaimAndSpillBesideCaptures) {
  const Outcome run = RunExactly("ThreadsReclaimSpillAndCapture", Surviving("reclaim,spill"));
  EXPECT_EQ(GpuOf(run, "end")["spill"]["now"], 0);
  EXPECT_GT(GpuOf(run, "end")["spill"]["peak"], 0);
  EXPECT_EQ(run.Now("end")["in_use"], 0);
  EXPECT_EQ(run.Report()["blind_spots"], Json::array());
}

TEST(Spill, AProgramOfOneAndAHalfBudgetsGetsTheRightResults) {
  GPU_ONLY();
  const Outcome first = RunWatched({Program("oversized")}, Surviving("spill"));
  ASSERT_EQ(first.status, 0) << first.err;
  EXPECT_EQ(first.Fact("wrong_words"), 0);
  EXPECT_LE(first.Fact("watched_peak"), 2 * kGiB);
  EXPECT_GT(GpuOf(first)["spill"]["peak"], 900 * kMiB);
  first.ExpectCommittedEqualsNvml();
  const std::string needed = std::to_string(Number(GpuOf(first)["needed"])) + "B";
  const Outcome second =
      RunShimmed({Program("oversized")}, Surviving("spill", {{"CUMEMSHIM_BUDGET", needed}}));
  EXPECT_EQ(second.Fact("wrong_words"), 0);
  EXPECT_EQ(GpuOf(second)["spill"]["peak"], 0);
}

class RealFrameworks : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override { GPU_ONLY(); }
  static Arguments Python(const std::string& name, Arguments more = {}) {
    more.insert(more.begin(), {"python3", Program("survival.py"), name});
    return more;
  }
};

using TwoFrameworks = RealFrameworks;
TEST_P(TwoFrameworks, TheSecondGetsTheFirstsIdleMemoryIfThatCanGiveItBack) {
  const std::string first = GetParam();
  const Outcome run = RunShimmed({"python3", Root() + "/tests/cases/two_frameworks.py", first,
                                  first == "torch" ? "cupy" : "torch"},
                                 Surviving("reclaim", {{"CUMEMSHIM_BUDGET", "4GiB"}}));
  EXPECT_EQ(run.status, first == "jax" ? 1 : 0) << run.err;
  EXPECT_THAT(run.err, HasSubstr(first == "jax" ? "XLA has no way to give its idle memory back"
                                                : "reclaimed 2.50 GiB"));
}
INSTANTIATE_TEST_SUITE_P(Reclaim, TwoFrameworks, testing::Values("cupy", "torch", "jax"));

using FirstUse = RealFrameworks;
TEST_P(FirstUse, WorksBehindAFullCache) {
  const Outcome run =
      RunShimmed(Python(GetParam()), Surviving("reclaim", {{"CUMEMSHIM_BUDGET", "3GiB"}}));
  EXPECT_EQ(run.status, 0) << run.err;
  // cuDNN takes only code for itself, which no budget refuses.
  if (GetParam() != "start_cudnn") {
    EXPECT_THAT(run.err, HasSubstr("from PyTorch's cache"));
  }
}
INSTANTIATE_TEST_SUITE_P(Reclaim, FirstUse,
                         testing::Values("start_cublas", "start_cudnn", "start_nccl",
                                         "launch_large_stack"));

using LargeBatch = RealFrameworks;
TEST_P(LargeBatch, GivesTheSameLossesAndLeavesNothingSpilled) {
  const Environment allocator = {{"PYTORCH_CUDA_ALLOC_CONF", GetParam()}};
  Environment settings = Surviving("spill", allocator);
  settings["CUMEMSHIM_BUDGET"] = "3GiB";
  const Outcome run = RunWatched(Python("one_large_batch"), settings);
  ASSERT_EQ(run.status, 0) << run.err;
  EXPECT_EQ(run.Fact("digest"), RunPlain(Python("one_large_batch"), allocator).Fact("digest"));
  EXPECT_LE(run.Fact("watched_peak"), 3 * kGiB);
  EXPECT_GT(GpuOf(run)["needed"], 3900 * kMiB);
  EXPECT_EQ(GpuOf(run, "recovered")["spill"]["now"], 0) << run.out << run.err;
  run.ExpectCommittedEqualsNvml();
}
INSTANTIATE_TEST_SUITE_P(Spill, LargeBatch,
                         testing::Values("backend:native", "expandable_segments:True",
                                         "backend:cudaMallocAsync"));

TEST_F(RealFrameworks, SoakWithBothPoliciesLeavesTheLedgerExact) {
  const Outcome run = RunShimmed(Python("soak", {"120"}),
                                 Surviving("reclaim,spill", {{"CUMEMSHIM_BUDGET", "1500MiB"}}));
  ASSERT_EQ(run.status, 0) << run.err;
  EXPECT_GT(run.Fact("fewest_rounds"), 10);
  EXPECT_GT(GpuOf(run)["spill"]["peak"], 0);
  EXPECT_GT(GpuOf(run)["reclaimed"]["count"], 0);
  run.ExpectCommittedEqualsNvml();
}

}  // namespace
}  // namespace e2e
