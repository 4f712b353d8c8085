// Real mistakes: the report gives the answer, and says nothing about the corrected program.
#include <regex>

#include "tests/e2e/harness.h"

namespace e2e {
namespace {

// Runs both twins and returns the faulty one's outcome.
Outcome RunTwins(const Arguments& command, Environment environment = {}) {
  Outcome faulty = RunShimmed(command, environment);
  EXPECT_EQ(faulty.status, 0) << faulty.err;
  environment["FIXED"] = "1";
  const Outcome fixed = RunShimmed(command, environment);
  EXPECT_EQ(fixed.status, 0) << fixed.err;
  EXPECT_THAT(fixed.err, HasSubstr("result=pass"));
  // Advice to use a pool goes by the driver's speed, which other processes can slow tenfold.
  std::string findings = std::regex_replace(fixed.err, std::regex("note  a pool would"), "");
  // Every run that defers its frees says how much was pending.
  if (DefersFrees())
    findings = std::regex_replace(findings, std::regex("note  frees were deferred"), "");
  EXPECT_THAT(findings, Not(testing::ContainsRegex("cumemshim: (leak|grows|note|stall|OOM) ")));
  return faulty;
}

Outcome RunTwins(const std::string& scenario, const Environment& environment = {}) {
  return RunTwins({Program("scenarios"), scenario}, environment);
}

TEST(Problem, PoolWarmedTooFar) {
  EXPECT_THAT(RunTwins("PoolWarmedTooFar").err,
              HasSubstr("1.00 GiB idle in pool 1, all releasable; its threshold was raised at"));
}

TEST(Problem, TheToolItselfTakesLittleRam) {
  const Arguments command = {Program("scenarios"), "Resident"};
  const Outcome run = RunShimmed(command);
  const auto added = static_cast<double>(run.Fact("resident")) -
                     static_cast<double>(RunPlain(command).Fact("resident"));
  EXPECT_LT(added, 8 * kMiB);
  EXPECT_NEAR(run.Report()["shim_memory"].get<double>(), added, 4 * kMiB);
  EXPECT_THAT(run.err, testing::ContainsRegex("shim RAM [1-9]"));
}

TEST(Problem, AFreeWaitsForTheGpu) {
  if (DefersFrees()) {
    const Json deferred = RunScenario("FreeWaitsForTheGpu").Report();
    EXPECT_GT(deferred["pool"]["pending"]["peak"], 0);
    for (const Json& stall : deferred["stalls"]) EXPECT_EQ(stall["waiting_calls"], 0);
  }
  const Outcome run = RunTwins("FreeWaitsForTheGpu", {{"CUMEMSHIM_POOL_FREE", "wait"}});
  const Json stall = AtLine(run.Report()["stalls"], run.Fact("site"));
  EXPECT_EQ(stall["waiting_calls"], 3);
  EXPECT_GT(stall["waiting_seconds"], 0.05);
  EXPECT_THAT(run.err, HasSubstr("3 probably waited for the GPU"));
}

TEST(Problem, AllocatingInALoopIsChurn) {
  const Outcome run = RunTwins("AllocatesInALoop", Tracked());
  const Json stall = AtLine(run.Report()["stalls"], run.Fact("site"));
  EXPECT_EQ(stall["calls"], 5000);
  EXPECT_EQ(stall["churn"], true);
}

TEST(Problem, TinyLeaksRankByCount) {
  const Outcome run = RunTwins("FewBytesOnEachEmptyFrame");
  EXPECT_THAT(run.err, HasSubstr("1.17 KiB in 300 blocks from FewBytesOnEachEmptyFrame "
                                 "problem_scenarios.cc:" +
                                 std::to_string(run.Fact("site"))));
}

TEST(Problem, AMillionEvents) {
  const Outcome run = RunTwins("AnEventForEachKernel");
  const Json leak = AtLine(run.Report()["leaks"], run.Fact("site"));
  EXPECT_EQ(leak["kind"], "event");
  EXPECT_THAT(run.err, HasSubstr("1000000 created, 0 destroyed"));
}

TEST(Problem, AGraphForEachToken) {
  const Outcome run = RunTwins("AGraphForEachToken", {{"CUMEMSHIM_BUDGET", "8GiB"}});
  run.ExpectCommittedEqualsNvml();
  const Json growth = run.Report("serving")["growth"];
  const double rate = 600e6 / static_cast<double>(run.Fact("paced_microseconds"));
  EXPECT_NEAR(WithField(growth, "kind", "executable_graph")["count_per_second"].get<double>(), rate,
              rate / 3);
  EXPECT_GT(WithField(growth, "kind", "driver_memory")["seconds_left"], 0);
  EXPECT_EQ(AtLine(run.Report()["leaks"], run.Fact("site"))["count"], 600);
  EXPECT_THAT(run.err, HasSubstr("the budget is reached in about"));
}

TEST(Problem, GrowthIsInTheLogOfAProcessThatWasKilled) {
  const Outcome run =
      RunScenario("AGraphForEachToken", {{"CUMEMSHIM_BUDGET", "8GiB"}, {"KILLED", "1"}});
  EXPECT_EQ(run.status, 128 + 9);
  EXPECT_THAT(run.err, HasSubstr("grows 600 executable graphs from AGraphForEachToken"));
  EXPECT_THAT(run.err, HasSubstr("the budget is reached in about"));
}

TEST(Problem, AModuleForEachWorkUnit) {
  const Outcome run = RunTwins("AModuleForEachWorkUnit");
  EXPECT_THAT(run.err, HasSubstr("leak  1000 modules from Load kernels.cc:"));
  EXPECT_THAT(run.err, HasSubstr("1000 created, 0 destroyed"));
}

TEST(Problem, APeerStillMapsTheBuffers) {
  const Outcome run = RunTwins("PeerStillMapsTheBuffers");
  run.ExpectCommittedEqualsNvml();
  EXPECT_EQ(run.Now("mapped")["in_use"], 0);
  EXPECT_LE(run.Now("mapped")["reserved"], Mode() == "track" ? 0 : 2 * kMiB);
  EXPECT_EQ(run.Report("mapped")["imported"]["now"], 40 * kMiB);
  EXPECT_EQ(AtLine(run.Report()["leaks"], run.Fact("site"))["kind"], "imported");
  EXPECT_THAT(run.err, HasSubstr("10 opened, 5 closed"));
}

TEST(Problem, AnIdlePoolCannotServeARequest) {
  const Outcome run = RunTwins("IdlePoolCannotServeARequest",
                               {{"CUMEMSHIM_BUDGET", "2GiB"}, {"CUMEMSHIM_WARN", "off"}});
  const Json oom = run.Report()["events"].at(0);
  EXPECT_EQ(oom["requested"], 133 * kMiB);
  EXPECT_EQ(oom["trapped"], run.Fact("chunks") * 31 * kMiB);
  EXPECT_THAT(run.err,
              HasSubstr("is idle but trapped, mostly by blocks from IdlePoolCannotServeARequest "
                        "problem_scenarios.cc:" +
                        std::to_string(run.Fact("site"))));
}

TEST(Problem, OnAFullDeviceThatIsFragmentation) {
  SIMULATED_ONLY();
  const Outcome run = RunScenario("IdlePoolCannotServeARequest", {{"SIMGPU_MIB", "2048"}});
  EXPECT_EQ(WithField(run.Report()["events"], "type", "oom")["cause"], "fragmentation");
}

TEST(Problem, AddressSpaceIsNotMemory) {
  const Outcome run = RunTwins("ReservesTooManyAddresses");
  EXPECT_EQ(run.Report()["events"].at(0)["cause"], "address_space");
  EXPECT_THAT(run.err, HasSubstr("128 TiB of address space was refused"));
}

TEST(Problem, ACacheWithoutABoundIsGrowthThoughItIsFreed) {
  const Outcome run = RunTwins("CacheWithoutABound");
  EXPECT_EQ(run.Report()["leaks"], Json::array());
  const double rate = 600 * 100 * 1024 * 1e6 / static_cast<double>(run.Fact("paced_microseconds"));
  EXPECT_NEAR(AtLine(run.Report()["growth"], run.Fact("site"))["bytes_per_second"].get<double>(),
              rate, rate / 3);
  EXPECT_EQ(RunScenario("CacheWithoutABound", {{"CUMEMSHIM_FAIL_ON", "growth"}}).status, 86);
}

TEST(Problem, GrowthOutlastsASlowReport) {
  const Outcome run = RunScenario("GrowsAndThenReportsSlowly");
  EXPECT_EQ(AtLine(run.Report()["growth"], run.Fact("site"))["count"], 600);
}

TEST(Problem, ACublasHandleForEachThread) {
  GPU_ONLY();
  const Outcome run = RunTwins({Program("runtime"), "HandleForEachThread"});
  const Json leak = AtLine(run.Report()["leaks"], run.Fact("site"));
  EXPECT_EQ(leak["owner"], "cuBLAS");
  EXPECT_EQ(leak["count"], 200);
  EXPECT_THAT(run.err, HasSubstr("note  cuBLAS holds"));
}

TEST(Problem, FftPlansAreNeverDestroyed) {
  GPU_ONLY();
  const Outcome run = RunTwins({Program("runtime"), "PlanForEachSession"});
  run.ExpectCommittedEqualsNvml();
  EXPECT_EQ(AtLine(run.Report()["leaks"], run.Fact("site"))["owner"], "cuFFT");
  EXPECT_GE(WithField(run.Report()["owners"], "owner", "cuFFT")["bytes"], 40 * 32 * kMiB);
  EXPECT_EQ(AtLine(run.Report()["growth"], run.Fact("site"))["owner"], "cuFFT");
}

}  // namespace
}  // namespace e2e
