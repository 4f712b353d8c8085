// Every line of a report must be true, and the report must be short.
#include <set>

#include "tests/e2e/harness.h"

namespace e2e {
namespace {

Environment WithTorch(Environment settings = {}) {
  settings["TORCH_FOLDER"] = Program("");
  return settings;
}

std::string FunctionsIn(const Json& origin) {
  std::string names;
  for (const Json& frame : origin.at("stack"))
    names += frame.at("function").get<std::string>() + "\n";
  return names;
}

std::uint64_t SumOfBytes(const Json& list) {
  std::uint64_t sum = 0;
  for (const Json& entry : list) sum += Number(entry.at("bytes"));
  return sum;
}

TEST(Verdict, IdlingAndASlowTeardownExcuseNoGrowth) {
  const Outcome run = RunScenario("KeptUntilShutdown", Budget("4GiB"));
  const Json growth = run.Report()["growth"];
  ASSERT_EQ(growth.size(), 2) << run.err;
  EXPECT_EQ(growth[0]["bytes"], 400 * kMiB);
  EXPECT_EQ(growth[0]["count"], 200);
  EXPECT_EQ(growth[0]["seconds_left"], growth[1]["seconds_left"]);
  EXPECT_LE(CountOf(run.err, "the budget is reached"), 1);
}

TEST(Verdict, LoadingIsNotGrowth) {
  EXPECT_EQ(RunScenario("LoadsSlowlyThenRuns").Report()["verdict"], "pass");
}

TEST(Verdict, ALeakShowsThroughItsOwnSitesChurn) {
  EXPECT_GE(Number(RunScenario("LeakAmidChurn").Report()["growth"].at(0)["bytes"]), 45 * kMiB);
  EXPECT_EQ(RunScenario("LeakAmidChurn", {{"FIXED", "1"}}).Report()["verdict"], "pass");
}

TEST(Verdict, AStackIsTrueOfAllItsTensors) {
  const Json model = RunScenario("OneLineMakesAModel", WithTorch()).Report()["peak_holders"].at(0);
  EXPECT_EQ(model["bytes"], 256 * kMiB + 512);
  EXPECT_THAT(FunctionsIn(model),
              testing::AllOf(HasSubstr("OneLineMakesAModel"), Not(HasSubstr("MakeScalar")),
                             Not(HasSubstr("MakeLayer"))));
  ASSERT_EQ(model["parts"].size(), 33);
  EXPECT_EQ(SumOfBytes(model["parts"]), model["bytes"]);
  EXPECT_THAT(FunctionsIn(model["parts"].back()), HasSubstr("MakeScalar"));
}

TEST(Verdict, TheHoldersOfAnOomAreWholeAndAddUp) {
  const Outcome run = RunScenario("OneLineMakesAModel", WithTorch());
  const Json scene = run.Report()["events"].back()["scene"];
  EXPECT_EQ(WithField(scene["holders"], "kind", "tensor")["bytes"], 256 * kMiB + 512);
  std::uint64_t total = 0;
  for (const char* row : {"in_use", "context", "code", "local_memory", "objects", "unattributed"})
    total += Number(scene["breakdown"][row]);
  EXPECT_EQ(SumOfBytes(scene["holders"]) + Number(scene["other_holders"]), total);
  EXPECT_THAT(run.err, HasSubstr("256 MiB in 33 tensors from OneLineMakesAModel"));
}

TEST(Verdict, ARunThatDiesOfAnOomIsToldBrieflyWithTheCauseFirst) {
  for (const Environment& ending : {Environment{}, Environment{{"FIXED", "1"}}}) {
    const Outcome run = Cumemshim({"run", "--budget", "2GiB", "--fail-on", "lost,growth", "--",
                                   Program("scenarios"), "RunsOutAndAborts"},
                                  ending);
    EXPECT_LE(CountOf(run.err, "\n"), 35) << run.err;
    EXPECT_EQ(CountOf(run.err, "cumemshim: OOM "), 2) << run.err;
    EXPECT_EQ(CountOf(run.err, "that is a lower bound"), 1);
    EXPECT_THAT(run.err, testing::ContainsRegex("RunsOutAndAborts, pid [^\n]*\ncumemshim: OOM "));
  }
}

TEST(Verdict, ACleanRunTakesAboutADozenLines) {
  EXPECT_LE(CountOf(RunScenario("LoadsSlowlyThenRuns").err, "\n"), 12);
}

TEST(Verdict, ARetryThatFailsHalfwayIsNoRecovery) {
  const Outcome run = RunScenario("RetryFailsHalfway", Budget("1GiB"));
  EXPECT_EQ(run.Report()["event_counts"]["ooms"], 2);
  EXPECT_THAT(run.err, Not(HasSubstr("recovered")));
}

TEST(Verdict, FindingsThatShareAWrapperAreHeadedByTheirCallers) {
  const std::string both = RunScenario("TwoCallersOfOneWrapper").err;
  EXPECT_THAT(both,
              testing::ContainsRegex(
                  "2.00 MiB in 1 block from verdict::LoadWeights [^\n]*, via verdict::Wrapper"));
  EXPECT_THAT(both,
              testing::ContainsRegex(
                  "1.00 MiB in 1 block from verdict::TrackRequest [^\n]*, via verdict::Wrapper"));
  EXPECT_THAT(RunScenario("TwoCallersOfOneWrapper", {{"FIXED", "1"}}).err,
              HasSubstr("1 block from verdict::Wrapper"));
}

// The simulated context takes 518 MiB, so both blocks spill.
TEST(Verdict, SpillsAndASummarysRowsAreHeadedByTheCallersOfAWrapper) {
  SIMULATED_ONLY();
  const Outcome run = RunScenario(
      "TwoCallersOfOneWrapper",
      {{"SIMGPU_MIB", "519"}, {"CUMEMSHIM_ON_OOM", "spill"}, {"CUMEMSHIM_REPORT", "exit.md"}});
  EXPECT_THAT(run.err, testing::ContainsRegex("up to 2.00 MiB for [^\n]* verdict::LoadWeights"));
  EXPECT_THAT(ReadText(run.folder / "exit.md"), HasSubstr("| ` verdict::TrackRequest"));
}

TEST(Verdict, InAStrippedProgramASuppressionHidesNoOtherLeak) {
  const std::string stripped = NewFolder() / "stripped";
  ASSERT_EQ(RunPlain({"strip", "-o", stripped, Program("scenarios")}).status, 0);
  const std::string id = RunShimmed({stripped, "TwoCallersOfOneWrapper"}, {{"FIXED", "1"}})
                             .Report()["leaks"]
                             .at(0)["id"];
  const Environment suppressing = {{"CUMEMSHIM_SUPPRESSIONS", NewFile("leak:" + id)}};
  EXPECT_EQ(RunShimmed({stripped, "OnlyTheSecondCaller"}, suppressing).Report()["leaks"].size(), 1);
  EXPECT_EQ(RunShimmed({stripped, "TwoCallersOfOneWrapper"}, suppressing)
                .Report()["suppressed"]
                .at(0)["bytes"],
            2 * kMiB);
}

TEST(Verdict, AStrippedRuntimeIsNotTakenForTheUsersCode) {
  GPU_ONLY();
  const std::string stripped = NewFolder() / "stripped";
  ASSERT_EQ(RunPlain({"strip", "-o", stripped, Program("leaky_static")}).status, 0);
  const auto places = [](const std::string& program) {
    std::set<Json> found;
    const Json report = RunShimmed({program}).Report();
    for (const Json& leak : report["leaks"]) {
      found.insert(Json::array({leak["call"], leak["bytes"]}));
    }
    return found;
  };
  EXPECT_EQ(places(stripped), places(Program("leaky_static")));
}

TEST(Verdict, AProgramThatIsDeletedKeepsItsNames) {
  const std::string copy = NewFolder() / "copy";
  std::filesystem::copy_file(Program("scenarios"), copy);
  EXPECT_THAT(RunShimmed({copy, "DeletesItself"}, {{"COPY", copy}}).err,
              HasSubstr("from verdict::Wrapper verdict_scenarios.cc:"));
}

TEST(Verdict, ASiteBehindAnOpaqueCacheIsCalledWhatItIs) {
  EXPECT_THAT(RunScenario("BehindCubsCache").err, HasSubstr("this is where CUB's cache grew"));
}

TEST(Verdict, OnlyWhatComesAfterAMarkedWarmUpIsGrowth) {
  EXPECT_EQ(RunScenario("WarmsUpSlowly", {{"WARM", ""}, {"FIXED", "1"}}).Report()["growth"].size(),
            1);
  for (const std::string& marker : {std::string("itself"), "'" + Command() + "' warm "}) {
    const Outcome run = RunScenario("WarmsUpSlowly", {{"WARM", marker}, {"FIXED", "1"}});
    EXPECT_EQ(run.status, 0) << run.err;
    EXPECT_EQ(run.Report()["growth"], Json::array()) << marker;
  }
  const Json later = RunScenario("WarmsUpSlowly", {{"WARM", "itself"}}).Report()["growth"];
  EXPECT_THAT(Number(later.at(0)["count"]), testing::AllOf(testing::Gt(130), testing::Lt(150)));
  const Outcome nobody = Cumemshim({"warm", "1"});
  EXPECT_EQ(nobody.status, 2);
  EXPECT_THAT(nobody.err, HasSubstr("cannot mark"));
}

TEST(Verdict, TopLeavesAMarkedWarmUpOutToo) {
  const std::string script = NewFile(R"("$1" top; echo marked; "$1" warm "$2"; "$1" top)");
  const Outcome run = RunScenario(
      "WarmsUpSlowly", {{"WARM", "sh '" + script + "' '" + Command() + "' "}, {"FIXED", "1"}});
  const std::size_t mark = run.out.find("marked\n");
  ASSERT_NE(mark, std::string::npos) << run.out << run.err;
  EXPECT_THAT(run.out.substr(0, mark), HasSubstr("270 MiB and growing, from"));
  EXPECT_THAT(run.out.substr(mark), HasSubstr("270 MiB is from"));
}

TEST(Verdict, ALibraryThatStartsSlowlyTripsNoGate) {
  const Json report =
      RunScenario("LibraryStartsSlowly", {{"PLUGIN", Program("libslow_start.so")}}).Report();
  EXPECT_EQ(report["growth"], Json::array());
  EXPECT_EQ(WithField(report["trends"], "owner", "NCCL")["count"], 192);
}

TEST(Verdict, ALibraryThatIsStartedAgainAndAgainGrowsThoughNoKernelRuns) {
  const Environment settings = {{"PLUGIN", Program("libslow_start.so")}, {"REPEATED", "1"}};
  const Json growth = RunScenario("LibraryStartsSlowly", settings).Report()["growth"];
  EXPECT_EQ(WithField(growth, "count", 180)["owner"], "NCCL");
}

TEST(Verdict, AFreeWithoutAContextIsBadUnlessItIsTriedAgain) {
  const Outcome run = RunScenario("FreeWithoutAContext");
  EXPECT_EQ(WithField(run.Report()["events"], "type", "bad_free")["mistake"], "no_context");
  EXPECT_THAT(run.err, HasSubstr("BAD FREE  this thread had no current context"));
  EXPECT_EQ(RunScenario("FreeWithoutAContext", {{"FIXED", "1"}}).Report()["verdict"], "pass");
}

TEST(Verdict, ALeakSaysWhatKindOfBlockItIs) {
  const std::string pools = RunScenario("LostFromEachKindOfPool").err;
  EXPECT_THAT(pools, testing::ContainsRegex("1 pinned block from [^\n]*: no cuMemFreeAsync"));
  EXPECT_THAT(pools, HasSubstr("a graph's launch allocated it"));
  EXPECT_THAT(pools, Not(HasSubstr("reset")));
  EXPECT_THAT(RunScenario("PoolBlockSurvivesAReset").err,
              HasSubstr("a reset of the GPU did not free it"));
}

TEST(Verdict, TheDeviceHeapIsNotCode) {
  for (const Environment& settings : {Environment{}, Budget("8GiB")}) {
    const Outcome run = RunScenario("LargeDeviceHeap", settings);
    EXPECT_LT(Number(run.Now("exit")["breakdown"]["code"]), 100 * kMiB);
    EXPECT_THAT(run.err, HasSubstr("the heap for malloc in kernels took 20"));
  }
}

TEST(Verdict, AMessageThatCouldNotBeWrittenIsKeptForTheExit) {
  const Outcome run = RunScenario("FailsWhileStderrIsCaptured");
  EXPECT_EQ(ReadText(run.folder / "captured"), "");
  EXPECT_EQ(CountOf(run.err, "5.00 MiB in 1 block from verdict::"), 1) << run.err;
  EXPECT_THAT(run.Report()["unwritten_messages"].dump(), HasSubstr("OOM"));
}

// Returns the highest resident set of the program and of the command, by the kernel's account.
std::uint64_t PeakRam(const Environment& settings) {
  const std::string measure =
      "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True);"
      "print(f'kib={resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss}')";
  const Outcome run = RunPlain({"python3", "-c", measure, Command(), "run", "--report", "exit.json",
                                "--", Program("scenarios"), "SitesByTheThousand"},
                               settings);
  EXPECT_THAT(run.err, HasSubstr(settings.contains("FIXED") ? "result=pass"
                                                            : "leaks=" + settings.at("SITES")));
  return run.Fact("kib") * kKiB;
}

TEST(ReportRam, FiftyThousandCleanSitesTakeUnder150MiB) {
  SIMULATED_ONLY();
  EXPECT_LT(PeakRam({{"SITES", "50000"}, {"FIXED", "1"}}), 150 * kMiB);
}

TEST(ReportRam, TenThousandLeaksWithJsonTakeUnder200MiB) {
  SIMULATED_ONLY();
  EXPECT_LT(PeakRam({{"SITES", "10000"}}), 200 * kMiB);
}

TEST(ReportRam, AFullSiteTableIsAdmitted) {
  SIMULATED_ONLY();
  const Outcome run = RunScenario("SitesByTheThousand", {{"SITES", "66000"}, {"FIXED", "1"}});
  EXPECT_THAT(run.err, HasSubstr("blind the table of call sites is full"));
}

}  // namespace
}  // namespace e2e
