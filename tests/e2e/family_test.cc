// Every family of memory with its true lifetime, and the memory that the driver takes for itself.
#include "tests/e2e/harness.h"

namespace e2e {
namespace {

TEST(Families, HostMemoryIsBesideTheGpus) {
  const Outcome run = RunExactly("HostMemory");
  EXPECT_EQ(run.Now("held")["reserved"], 0);
  EXPECT_EQ(run.Report("held")["host"]["pinned"]["now"], 150 * kMiB);
  EXPECT_EQ(run.Report()["host"]["managed"], Json({{"now", 0}, {"peak", 64 * kMiB}}));
  EXPECT_EQ(run.Report()["verdict"], "pass");
}

TEST(Families, ArraysCountTheirElements) {
  const Outcome run = RunExactly("Arrays");
  EXPECT_EQ(run.Now("array")["in_use"], 4000 * 4000 * 4);
  EXPECT_EQ(run.Now("array")["reserved"], 64 * kMiB);
  EXPECT_EQ(run.Now("mipmaps")["in_use"], (16 + 4 + 1) * kMiB);
  EXPECT_EQ(run.Now("exit")["reserved"], 0);
}

TEST(Families, VirtualMemoryCountsOnceUntilItsLastReference) {
  const Outcome run = RunExactly("VirtualMemory");
  EXPECT_EQ(run.Now("addresses")["reserved"], 0);
  EXPECT_EQ(run.Report("addresses")["address_space"]["now"], 64 * kGiB);
  EXPECT_EQ(run.Now("mapped_twice")["in_use"], 8 * kMiB);
  EXPECT_EQ(run.Now("retained")["in_use"], 8 * kMiB);
  EXPECT_EQ(run.Now("released")["reserved"], 0);
}

TEST(Families, ResetFreesAllButPoolMemory) {
  const Outcome run = RunExactly("Reset");
  EXPECT_EQ(run.Now("restarted")["in_use"], 5 * kMiB);
  EXPECT_EQ(run.Report()["leaks"], Json::array());
}

TEST(Families, DestroyingAContextFreesOnlyItsOwn) {
  const Outcome run = RunExactly("TwoContexts");
  EXPECT_EQ(run.Now("two")["in_use"], 12 * kMiB);
  EXPECT_EQ(run.Now("destroyed")["in_use"], 4 * kMiB);
  EXPECT_EQ(AtLine(run.Report()["leaks"], run.Fact("lost"))["abandoned_count"], 1);
}

TEST(Families, LocalMemoryHasItsOwnRow) {
  const Outcome run = RunExactly("LocalMemory");
  const std::uint64_t local = Number(run.Now("launched")["breakdown"]["local_memory"]);
  EXPECT_GE(local, 16 * kKiB * run.Fact("resident_threads"));
  EXPECT_LT(local, 17 * kKiB * run.Fact("resident_threads"));
  EXPECT_EQ(run.Now("shrunk")["committed"], run.Now("loaded")["committed"]);
  const Json hidden = WithField(run.Report("launched")["hidden"], "row", "local_memory");
  EXPECT_EQ(hidden["bytes"], local);
  EXPECT_EQ(hidden["kernel"], "big_frame");
  EXPECT_EQ(hidden["bytes_per_thread"], 16 * kKiB);
}

TEST(Families, StreamsCostMemoryThatStays) {
  const Outcome run = RunExactly("Streams");
  const auto cost =
      Number(run.Now("created")["committed"]) - Number(run.Now("before")["committed"]);
  EXPECT_GT(cost, 0);
  EXPECT_EQ(run.Now("destroyed")["breakdown"]["objects"], cost);
  EXPECT_EQ(AtLine(run.Report("destroyed")["hidden"], run.Fact("site"))["bytes"], cost);
  EXPECT_EQ(AtLine(run.Report("created")["retained"], run.Fact("site"))["count"], 200);
  const Json streams = AtLine(run.Report()["objects"], run.Fact("site"));
  EXPECT_EQ(streams["created"], 200);
  EXPECT_EQ(streams["count"], 0);
}

TEST(Families, GraphThatFreesWhatItAllocatesIsOnlyReserved) {
  const Outcome run = RunExactly("GraphCapture");
  EXPECT_EQ(run.Now("capturing")["reserved"], 0);
  EXPECT_EQ(run.Now("launched")["in_use"], 0);
  EXPECT_EQ(run.Now("launched")["reserved"], 256 * kMiB);
  EXPECT_EQ(run.Now("trimmed")["reserved"], 0);
}

TEST(Families, GraphMemoryIsInUseFromItsLaunchToItsFree) {
  const Outcome run = RunExactly("GraphOutlives");
  EXPECT_EQ(run.Now("instantiated")["reserved"], 0);
  EXPECT_EQ(run.Now("launched")["in_use"], 256 * kMiB);
  EXPECT_EQ(AtLine(run.Report("launched")["leaks"], run.Fact("site"))["kind"], "graph_memory");
  EXPECT_EQ(run.Now("free_captured")["in_use"], 256 * kMiB);
  EXPECT_EQ(run.Now("freed")["in_use"], 0);
  const Json pool = WithField(run.Report("freed")["fragmentation"], "allocator", "graph pool");
  EXPECT_EQ(pool["releasable"], 256 * kMiB);
  EXPECT_EQ(pool["estimated"], true);
  EXPECT_EQ(run.Now("trimmed")["reserved"], 0);
}

TEST(Families, GraphMemoryFromANodeSurvivesAReset) {
  const Outcome run = RunExactly("GraphNodeAndReset");
  EXPECT_EQ(run.Now("launched")["in_use"], 40 * kMiB);
  EXPECT_EQ(run.Now("restarted")["in_use"], 40 * kMiB);
}

void ExpectOneBlockAndNothingLeft(const Outcome& run) {
  ASSERT_EQ(run.status, 0) << run.err;
  run.ExpectCommittedEqualsNvml();
  EXPECT_EQ(run.Now("launched")["in_use"], 24 * kMiB);
  EXPECT_EQ(run.Report()["leaks"], Json::array());
  EXPECT_EQ(run.Report()["retained"], Json::array());
}

TEST(Families, AnUpdatedGraphAllocatesAsItsLastAcceptedUpdateSays) {
  const Outcome run = RunScenario("GraphUpdated");
  if (OnGpu() && run.status == 77) GTEST_SKIP() << "this driver does not update allocation nodes";
  ExpectOneBlockAndNothingLeft(run);
}

TEST(Families, AChildGraphAllocatesForItsParentAndGoesWithIt) {
  const Outcome run = RunScenario("GraphInAGraph");
  if (run.status == 77) GTEST_SKIP() << "needs the headers of CUDA 12.9";
  ExpectOneBlockAndNothingLeft(run);
}

TEST(Families, ACaptureIntoAGraphMakesNoNewOne) {
  const Outcome run = RunScenario("CaptureIntoGraphs");
  if (run.status == 77) GTEST_SKIP() << "needs the headers of CUDA 12.3";
  ASSERT_EQ(run.status, 0) << run.err;
  const Json left = run.Report()["retained"];
  EXPECT_EQ(left.size(), 2);
  EXPECT_EQ(AtLine(left, run.Fact("created"))["count"], 1);
  EXPECT_EQ(AtLine(left, run.Fact("captured"))["count"], 1);
}

TEST(Families, ANodeThatIsAddedInTheThirdFormAllocates) {
  const Outcome run = RunScenario("NodeInTheThirdForm");
  if (run.status == 77) GTEST_SKIP() << "needs a driver of CUDA 13.4 and the headers of 12.9";
  ExpectOneBlockAndNothingLeft(run);
}

TEST(Families, ARecaptureMakesNoNewGraph) {
  const Outcome run = RunScenario("RecaptureIntoAGraph");
  if (run.status == 77) GTEST_SKIP() << "needs a driver of CUDA 13.3";
  ASSERT_EQ(run.status, 0) << run.err;
  const Json left = run.Report()["retained"];
  EXPECT_EQ(left.size(), 1);
  EXPECT_EQ(AtLine(left, run.Fact("created"))["count"], 1);
}

TEST(Families, AHostPoolIsPinnedMemory) {
  const Outcome run = RunExactly("HostPool");
  EXPECT_EQ(run.Now("held")["reserved"], 0);
  EXPECT_EQ(run.Report("held")["host"]["pinned"]["now"], 3 * kMiB);
}

TEST(Families, AGreenContextsMemoryIsThePrimarys) {
  const Outcome run = RunScenario("GreenContext");
  if (run.status == 77) GTEST_SKIP() << "needs the headers of CUDA 12.4";
  run.ExpectCommittedEqualsNvml();
  EXPECT_EQ(run.Now("destroyed")["in_use"], 6 * kMiB);
  EXPECT_EQ(run.Now("restarted")["in_use"], 0);
}

TEST(Hidden, DeviceMallocCostsLocalMemoryAndAHeapAndEveryByteHasASite) {
  const Outcome run = RunExactly("DeviceHeap");
  const Json report = run.Report("launched");
  std::uint64_t named = 0;
  for (const Json& hidden : report["hidden"]) named += Number(hidden["bytes"]);
  EXPECT_EQ(named, run.Now("launched")["committed"]);
  EXPECT_GT(named, Number(run.Now("before")["committed"]) + 8 * kMiB);
  EXPECT_GT(run.Now("launched")["breakdown"]["local_memory"], 0);
}

TEST(Hidden, TheKernelIsNamedEvenAfterTheContextHasGone) {
  EXPECT_THAT(
      RunScenario("LocalMemoryThenRelease").err,
      testing::ContainsRegex(
          "kernel big_frame made the driver reserve .* of local memory \\(4.00 KiB a thread"));
}

TEST(Hidden, ADestroyedScratchContextIsNoLeakButForgottenOnesAreNamed) {
  const Outcome run = RunScenario("ScratchContexts");
  EXPECT_EQ(run.Report()["leaks"], Json::array());
  EXPECT_THAT(run.err,
              testing::ContainsRegex("3 contexts from ScratchContexts .* were not destroyed"));
}

TEST(Hidden, AContextThatDidNoWorkIsFlagged) {
  const Outcome run = RunExactly("IdleContext", Tracked());
  const Json idle = WithField(run.Report()["hidden"], "idle_contexts", 1);
  EXPECT_EQ(idle["stack"][0]["line"], run.Fact("site"));
  EXPECT_EQ(idle["bytes"], Number(run.Now("both")["committed"]) / 2);
  EXPECT_EQ(CountOf(run.err, "never launched a kernel"), 1);
}

TEST(Families, AnIdleContextPutsNoLockOnOtherContextsLaunches) {
  const Outcome run =
      RunScenario("LaunchesBesideAnIdleContext", Behind(Program("liblock_counter.so")));
  ASSERT_EQ(run.status, 0) << run.err;
  EXPECT_GT(run.Fact("locks_before"), 0);
  EXPECT_EQ(run.Fact("locks"), 0);
  EXPECT_EQ(WithField(run.Report("idle")["hidden"], "idle_contexts", 1)["stack"][0]["line"],
            run.Fact("site"));
  EXPECT_THAT(run.err, Not(HasSubstr("never launched a kernel")));
}

TEST(Families, ALocalityDomainIsItsGpusMemory) {
  SIMULATED_ONLY();
  const Json report = RunScenario("MemoryInALocalityDomain", {{"SIMGPU_COUNT", "2"}}).Report();
  EXPECT_EQ(report["devices"][1]["now"]["in_use"], 8 * kMiB);
  EXPECT_EQ(report["host"]["pinned"]["peak"], 0);
}

}  // namespace
}  // namespace e2e
