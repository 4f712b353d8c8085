// CUMEMSHIM_POOL=cache and arena.
#include "tests/e2e/harness.h"

namespace e2e {
namespace {

class Reuse : public testing::TestWithParam<std::string> {
 protected:
  static bool IsArena() { return GetParam() == "arena"; }
  static Environment InMode(Environment settings = {}) {
    settings["CUMEMSHIM_POOL"] = GetParam();
    settings.insert({"CUMEMSHIM_POOL_FREE", "wait"});
    return settings;
  }
  static Environment Deferring(Environment settings = {}) {
    settings["CUMEMSHIM_POOL_FREE"] = "defer";
    return InMode(settings);
  }
  static Json Store(const Json& report, const std::string& kind = "") {
    return WithField(report["fragmentation"], "allocator", "cumemshim " + kind + GetParam());
  }
};

TEST_P(Reuse, KeepsTheDriversRules) {
  for (const char* rules : {"RulesOfBadFrees", "RulesOfPointers", "RulesOfPinnedFlags",
                            "RulesOfCaptures", "RulesOfWaiting", "RulesOfCudaPools"}) {
    SCOPED_TRACE(rules);
    const Outcome plain = RunPlain({Program("scenarios"), rules});
    const Outcome pooled = RunScenario(rules, InMode());
    EXPECT_EQ(plain.status, 0) << plain.err;
    EXPECT_EQ(pooled.status, 0) << pooled.err;
    EXPECT_EQ(pooled.out, plain.out);
  }
}

TEST_P(Reuse, ExplainsBadFreesAsTrackingDoes) {
  const auto mistakes = [](const Environment& settings) {
    std::vector<Json> found;
    const Json events = RunScenario("RulesOfBadFrees", settings).Report()["events"];
    for (const Json& event : events) found.push_back({event["mistake"], event["count"]});
    return found;
  };
  EXPECT_THAT(mistakes(InMode()),
              testing::AllOf(testing::SizeIs(testing::Gt(6)), mistakes(Tracked())));
}

TEST_P(Reuse, ServesDevicePitchedAndPinnedBlocksAgain) {
  const Outcome run = RunExactly("ReuseBlocks", InMode());
  // The first pitched block comes from the driver, which says what the pitch is.
  EXPECT_LE(run.Fact("addresses"), 4);
  EXPECT_EQ(run.Fact("pitch"), RunPlain({Program("scenarios"), "ReuseBlocks"}).Fact("pitch"));
  EXPECT_EQ(run.Now("live")["in_use"], 16 * kMiB - 19 + run.Fact("pitch") * 1000);
  EXPECT_EQ(run.Now("live")["breakdown"]["rounding"], 4 * kMiB + 19 - run.Fact("pitch") * 1000);
  const Json idle = run.Report("idle");
  EXPECT_EQ(run.Now("idle")["breakdown"]["shim_cache"], run.Now("idle")["reserved"]);
  EXPECT_EQ(Store(idle)["releasable"], run.Now("idle")["reserved"]);
  EXPECT_EQ(Store(idle, "pinned ")["releasable"], 4 * kMiB);
  EXPECT_EQ(idle["host"]["pinned"]["now"], 0);
  EXPECT_EQ(run.Report()["verdict"], "pass");
  EXPECT_EQ(run.Report()["pool"]["mode"], GetParam());
}

TEST_P(Reuse, SaysWhichBlockTrapsWhat) {
  const Outcome run = RunExactly("OneSmallBlockInALargeOnesPlace", InMode());
  for (const char* moment : {"kept", "exit"}) {
    SCOPED_TRACE(moment);
    const Json store = Store(run.Report(moment));
    EXPECT_EQ(run.Report(moment)["fragmentation"].size(), 1);
    EXPECT_EQ(store["reserved"], (IsArena() ? 100 : 104) * kMiB);
    EXPECT_EQ(store["in_use"], 3 * kMiB);
    EXPECT_EQ(store["rounding"], kMiB);
    EXPECT_EQ(store["trapped"], (IsArena() ? 97 : 1) * kMiB);
    EXPECT_EQ(store["largest_free"], (IsArena() ? 96 : 100) * kMiB);
    EXPECT_EQ(AtLine(store["held_by"], run.Fact("site"))["bytes"], 3 * kMiB);
    EXPECT_EQ(run.Now(moment)["breakdown"]["shim_cache"], store["largest_free"]);
  }
  EXPECT_EQ(AtLine(run.Report()["leaks"], run.Fact("site"))["bytes"], 3 * kMiB);
}

TEST_P(Reuse, IdleMemoryIsBoundedAndCountsAsFree) {
  const Outcome bounded = RunExactly("FreeAGibibyte", InMode({{"CUMEMSHIM_POOL_IDLE", "200MiB"}}));
  EXPECT_EQ(bounded.Now("idle")["reserved"], 192 * kMiB);
  EXPECT_EQ(RunExactly("OnlyEverFreeInAStream", InMode({{"CUMEMSHIM_POOL_IDLE", "8MiB"}}))
                .Now("last")["reserved"],
            512 * kMiB);
  // A budget makes the figure one that other processes cannot move.
  const Outcome by_default = RunExactly("FreeAGibibyte", InMode(Budget("4GiB")));
  EXPECT_EQ(by_default.Now("idle")["reserved"], 384 * kMiB);
  EXPECT_EQ(by_default.Fact("lost"), 0);
}

TEST_P(Reuse, IdleMemoryGoesBackBeforeABudgetRefuses) {
  const Environment unbounded = InMode({{"CUMEMSHIM_POOL_IDLE", "100%"},
                                        {"CUMEMSHIM_BUDGET", "2GiB"},
                                        {"CUMEMSHIM_HOST_BUDGET", "64MiB"},
                                        {"CUMEMSHIM_FAIL_ON", "oom"}});
  const Outcome run = RunExactly("IdleMemoryMakesRoom", unbounded);
  EXPECT_EQ(run.Now("idle")["breakdown"]["shim_cache"], 1100 * kMiB);
  const Outcome pinned = RunScenario("IdlePinnedMemoryMakesRoom", unbounded);
  EXPECT_EQ(pinned.status, 0) << pinned.err;
  EXPECT_EQ(pinned.Report()["event_counts"]["warnings"], 0);
  for (const char* scenario :
       {"OnlyTheLeastSlabFits", "TakeWhatIsFreeBesideHoles", "AllocateInAStreamNearTheLimit"})
    EXPECT_EQ(RunScenario(scenario, unbounded).status, 0) << scenario;
}

TEST_P(Reuse, IdleMemoryGoesBackBeforeTheGpuIsFull) {
  SIMULATED_ONLY();
  for (const char* route : {"alloc", "hidden"}) {
    const Outcome run = RunScenario("IdleMemoryMakesRoom", InMode({{"CUMEMSHIM_POOL_IDLE", "100%"},
                                                                   {"SIMGPU_MIB", "2048"},
                                                                   {"SIMGPU_ROUTE", route},
                                                                   {"CUMEMSHIM_FAIL_ON", "oom"}}));
    EXPECT_EQ(run.status, 0) << route << run.err;
    EXPECT_EQ(run.Now("idle")["breakdown"]["shim_cache"], 1100 * kMiB) << route;
  }
}

TEST_P(Reuse, OnAFullGpuAFreeStillBreaksNoCapture) {
  SIMULATED_ONLY();
  const Outcome run = RunScenario("FreeBesideACaptureOnAFullGpu", InMode({{"SIMGPU_MIB", "600"}}));
  EXPECT_EQ(run.status, 0) << run.err;
}

TEST_P(Reuse, OnABoardPinnedSlabsAreCountedIn) {
  SIMULATED_ONLY();
  const Outcome run = RunScenario("ReuseBlocks", InMode(OnBoard("orin")));
  const Json idle = run.Report("idle");
  EXPECT_EQ(run.Now("idle")["breakdown"]["shim_cache"], Number(Store(idle)["reserved"]) + 4 * kMiB);
  EXPECT_EQ(idle["devices"][0]["committed_source"], "kernel");
}

TEST_P(Reuse, AStreamOrderedFreeNeitherWaitsNorIsReusedEarly) {
  const Outcome run = RunScenario("FreeInAStreamThatIsBusy", InMode());
  EXPECT_EQ(run.Fact("still_busy"), 1);
  EXPECT_EQ(run.Fact("reused_early"), 0);
  EXPECT_EQ(run.Fact("reused_later"), 1);
}

TEST_P(Reuse, AnExportedBlockIsNeverHandedOutAgain) {
  const Outcome run = RunExactly("ExportBlocks", InMode());
  EXPECT_EQ(CountOf(run.err, "set CUMEMSHIM_POOL=cache"), IsArena() ? 1 : 0);
  EXPECT_EQ(run.Now("one_freed")["breakdown"]["shim_cache"], (IsArena() ? 16 : 32) * kMiB);
  EXPECT_EQ(run.Now("both_freed")["reserved"], (IsArena() ? 0 : 32) * kMiB);
}

TEST_P(Reuse, AnImporterWithTheShimFindsEachBlockOfASlab) {
  SIMULATED_ONLY();
  const Json closed = RunExactly("ImportBlocksOfOneSlab", InMode()).Report("closed");
  EXPECT_EQ(closed["imported"]["now"], 0);
  EXPECT_GE(closed["imported"]["peak"], 16 * kMiB);
}

TEST_P(Reuse, ADeferredFreeNeitherWaitsNorIsReusedEarly) {
  const Outcome run = RunExactly("FreeBehindABusyGpu", Deferring());
  EXPECT_EQ(run.Fact("still_busy"), 1);
  EXPECT_EQ(run.Fact("reused_early"), 0);
  EXPECT_EQ(run.Fact("reused_later"), 1);
  EXPECT_EQ(run.Report("pending")["pool"]["pending"]["now"], 16 * kMiB);
  EXPECT_EQ(run.Now("pending")["in_use"], 16 * kMiB);
  EXPECT_THAT(run.err, HasSubstr("frees were deferred: up to 16.0 MiB was pending"));
}

TEST_P(Reuse, PendingMemoryIsBoundedAndIsWaitedForBeforeAnythingFails) {
  const Outcome run =
      RunExactly("FreeFasterThanTheGpuWorks",
                 Deferring({{"CUMEMSHIM_BUDGET", "2GiB"}, {"CUMEMSHIM_FAIL_ON", "oom,leak"}}));
  EXPECT_GT(run.Report()["pool"]["pending"]["peak"], 16 * kMiB);
  EXPECT_LE(run.Report()["pool"]["pending"]["peak"], 2 * kGiB / 10);
}

TEST_P(Reuse, DeferringKeepsTheDriversRulesOfErrorsAndCaptures) {
  for (const char* rules : {"RulesOfBadFrees", "RulesOfPointers", "RulesOfCaptures"})
    EXPECT_EQ(RunScenario(rules, Deferring()).out, RunPlain({Program("scenarios"), rules}).out)
        << rules;
  const Outcome run =
      RunExactly("ThreadsNeverShareABlock", Deferring({{"CUMEMSHIM_POOL_IDLE", "32MiB"}}));
  EXPECT_EQ(run.Now("settled")["in_use"], run.Fact("in_use"));
}

TEST_P(Reuse, NoKernelOrCopyTouchesADeferredBlockOnceItIsReused) {
  GPU_ONLY();
  const Outcome run = RunShimmed({Program("pooled"), "churn"}, Deferring());
  EXPECT_EQ(run.status, 0) << run.err;
  EXPECT_EQ(run.Fact("wrong"), 0);
  EXPECT_GT(run.Fact("freed_while_busy"), 1000);
  EXPECT_LT(run.Fact("addresses"), 2000);
}

TEST_P(Reuse, SlabsBelongToTheirContextAndGoWithIt) {
  const Outcome run =
      RunExactly("ContextsKeepTheirOwnBlocks", InMode({{"CUMEMSHIM_FAIL_ON", "leak,bad_free"}}));
  EXPECT_EQ(run.Now("both")["breakdown"]["shim_cache"], 16 * kMiB);
  EXPECT_EQ(run.Now("one")["breakdown"]["shim_cache"], 8 * kMiB);
  EXPECT_EQ(run.Now("reset")["reserved"], 0);
}

TEST_P(Reuse, ThreadsNeverShareABlockNorBreakACapture) {
  const Outcome run =
      RunExactly("ThreadsNeverShareABlock", InMode({{"CUMEMSHIM_POOL_IDLE", "32MiB"}}));
  EXPECT_EQ(run.Now("settled")["in_use"], run.Fact("in_use"));
  const Json settled = run.Report("settled");
  EXPECT_EQ(Store(settled)["in_use"], run.Fact("in_use"));
  std::uint64_t reserved = 0;
  for (const Json& allocator : settled["fragmentation"]) reserved += Number(allocator["reserved"]);
  EXPECT_EQ(reserved, run.Now("settled")["reserved"]);
}

TEST_P(Reuse, ABlockThatAKernelStillWritesToIsNotHandedOut) {
  GPU_ONLY();
  const Outcome run = RunShimmed({Program("pooled"), "writes"}, InMode());
  EXPECT_EQ(run.Fact("reused"), 8);
  EXPECT_EQ(run.Fact("overwritten"), 0);
}

TEST_P(Reuse, AnImporterReadsTheRightBytesOrIsRefused) {
  GPU_ONLY();
  const Outcome shimmed = RunShimmed({Program("pooled"), "export", ""}, InMode());
  EXPECT_EQ(shimmed.out,
            "imported=1\nimported=2\nimported=3\nimported=4\nimported=5\nimported=6\n");
  const Outcome run = RunShimmed({Program("pooled"), "export", "LD_PRELOAD="}, InMode());
  EXPECT_EQ(run.status, 0) << run.err;
  EXPECT_THAT(run.out,
              testing::MatchesRegex("imported=1\n(imported|refused)=2\n(imported|refused)=3\n"
                                    "imported=4\n(imported|refused)=5\n(imported|refused)=6\n"));
  EXPECT_EQ(CountOf(run.out, "refused") != 0, IsArena());
  EXPECT_EQ(CountOf(run.err, "only a process under cumemshim can open") != 0, IsArena());
}

// The blocks take 4 MiB each, so one of these budgets is filled to the byte.
TEST_P(Reuse, TheDecoyStaysWithinAFullBudget) {
  for (const std::uint64_t budget : {2 * kGiB, 2 * kGiB + 2 * kMiB}) {
    const Outcome run = RunScenario(
        "TakeRoute", InMode({{"CUMEMSHIM_BUDGET", std::to_string(budget)}, {"ROUTE", "odd"}}));
    EXPECT_EQ(run.status, 0) << run.err;
    EXPECT_LE(run.Report("freed")["devices"][0]["peak"]["committed"], budget);
  }
}

TEST_P(Reuse, CallbacksAndFaultsGiveTheDriversErrors) {
  GPU_ONLY();
  const Outcome run = RunShimmed({Program("pooled"), "fault"}, InMode());
  EXPECT_EQ(run.Fact("allocate"), 700);
  EXPECT_EQ(run.out, RunPlain({Program("pooled"), "fault"}).out);
}

INSTANTIATE_TEST_SUITE_P(Pool, Reuse, testing::Values("cache", "arena"),
                         [](const auto& test) { return test.param; });

TEST(Tracking, SaysWhatAPoolWouldSave) {
  const Outcome run = RunScenario("AllocateLargeBlocksInALoop", Tracked());
  EXPECT_EQ(run.Report()["pool"]["reusable_allocations"], 3999);
  EXPECT_LT(run.Report()["pool"]["saving_seconds"], run.Report()["seconds"]);
  EXPECT_THAT(run.err, HasSubstr("on 3999 allocations: set CUMEMSHIM_POOL=cache"));
  EXPECT_THAT(RunScenario("AllocateLargeBlocksInALoop", {{"CUMEMSHIM_POOL", "cache"}}).err,
              Not(HasSubstr("would save")));
  EXPECT_THAT(RunScenario("FreeAGibibyte", Tracked()).err, Not(HasSubstr("would save")));
}

TEST(Tracking, SaysWhatDeferringWouldSaveAndAtWhichFree) {
  const Outcome run = RunScenario("FreeBehindABusyGpu", Tracked());
  EXPECT_EQ(run.Fact("still_busy"), 0);
  const Json pool = run.Report()["pool"];
  EXPECT_EQ(AtLine(pool["deferrable"], run.Fact("free"))["waiting_seconds"],
            pool["deferring_seconds"]);
  EXPECT_THAT(
      run.err,
      testing::ContainsRegex(
          "deferring frees would save up to [^\n]*\n[^\n]* in 1 free at FreeBehindABusyGpu"));
}

}  // namespace
}  // namespace e2e
