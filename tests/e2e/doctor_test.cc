// `cumemshim doctor`.
#include "tests/e2e/harness.h"

namespace e2e {
namespace {

Outcome Doctor(const Environment& environment) {
  return RunPlain({Command(), "doctor"}, environment);
}

TEST(Doctor, PassesOnADiscreteGpuWhateverTheUsersSettings) {
  const Outcome run = Doctor({{"CUMEMSHIM_BUDGET", "nonsense"}, {"CUMEMSHIM_FAIL_NTH", "1"}});
  if (std::getenv("SHOW_REPORTS") != nullptr) std::fputs(run.out.c_str(), stdout);
  EXPECT_EQ(run.status, 0) << run.out << run.err;
  EXPECT_THAT(run.out, HasSubstr("ok    committed agrees with NVML"));
  EXPECT_THAT(run.out, HasSubstr("result=pass failed=0 unchecked=0"));
  EXPECT_THAT(run.out, Not(HasSubstr(Root())));
}

TEST(Doctor, FindsAnIndependentSourceOnEachBoard) {
  SIMULATED_ONLY();
  EXPECT_THAT(Doctor(OnBoard("gb10")).out, HasSubstr("ok    committed agrees with NVML"));
  EXPECT_THAT(Doctor(OnBoard("orin", {{"SIMGPU_DEBUGFS", "on"}})).out,
              HasSubstr("ok    committed agrees with debugfs"));
  const Outcome run = Doctor(OnBoard("orin"));
  EXPECT_EQ(run.status, 0) << run.out;
  EXPECT_THAT(run.out, HasSubstr("ok    committed agrees with MemAvailable"));
}

TEST(Doctor, FailsWhereTheShimIsBlindOrWrong) {
  SIMULATED_ONLY();
  const std::vector<std::pair<Environment, const char*>> cases = {
      {{{"SIMGPU_COUNT", "0"}}, "FAIL  CUDA starts"},
      {{{"SIMGPU_ROUTE", "hidden"}}, "FAIL  the kernel driver's requests are read"},
      {OnBoard("orin", {{"SIMGPU_ROUTE", "quiet_free"}}), "FAIL  freed memory is seen to go back"},
      {OnBoard("orin", {{"SIMGPU_ROUTE", "held"}, {"SIMGPU_DEBUGFS", "on"}}),
       "FAIL  committed agrees with debugfs"}};
  for (const auto& [machine, line] : cases) {
    const Outcome run = Doctor(machine);
    EXPECT_EQ(run.status, 1);
    EXPECT_THAT(run.out,
                testing::ContainsRegex(std::string(line) + "[^\n]*\ncumemshim: +next: [a-z]"));
  }
}

TEST(Doctor, SaysWhatItCouldNotCheck) {
  SIMULATED_ONLY();
  EXPECT_THAT(Doctor({{"SIMGPU_NVML", "off"}}).out, HasSubstr("result=warn failed=0 unchecked=1"));
}

TEST(Doctor, NamesARequestThatNoSourceLists) {
  SIMULATED_ONLY();
  EXPECT_THAT(Doctor(OnBoard("orin", {{"SIMGPU_ROUTE", "renumbered"}})).out,
              HasSubstr("nvmap got the unknown request 0x40204ec8 (number 200, 32 bytes) in "
                        "cuDevicePrimaryCtxRetain"));
  EXPECT_THAT(Doctor(OnBoard("orin", {{"SIMGPU_ROUTE", "jetpack7"}})).out,
              Not(HasSubstr("unknown request")));
}

// Returns the path of a recording of this machine.
std::string Record(const Environment& machine = {}) {
  const Outcome run = RunPlain({Command(), "doctor", "--record", "machine.json"}, machine);
  EXPECT_THAT(run.out, HasSubstr("names no user, host, folder or other process")) << run.err;
  return run.folder / "machine.json";
}

Outcome Replay(const std::string& path) { return RunPlain({Program("replay"), path}); }

TEST(Recording, ReplaysToTheFiguresThatNvmlGave) {
  const Outcome replay = Replay(Record());
  EXPECT_EQ(replay.status, 0) << replay.out << replay.err;
  for (const char* step : {"1-bytes-held", "pinned-freed", "pool-freed", "virtual-held",
                           "registered-held", "launched", "full"})
    EXPECT_THAT(replay.out, HasSubstr(step));
}

TEST(Recording, ReplaysOnEveryRouteAndBoard) {
  SIMULATED_ONLY();
  const auto orin = [](const char* route) {
    return OnBoard("orin", {{"SIMGPU_ROUTE", route}, {"SIMGPU_DEBUGFS", "on"}});
  };
  for (const Environment& machine :
       {Environment{{"SIMGPU_ROUTE", "short"}}, Environment{{"SIMGPU_ROUTE", "heap"}},
        Environment{{"SIMGPU_ROUTE", "transfer"}, {"SIMGPU_COUNT", "2"}}, OnBoard("gb10"),
        orin("short"), orin("reimport"), orin("jetpack7")}) {
    const Outcome replay = Replay(Record(machine));
    EXPECT_EQ(replay.status, 0) << replay.out << replay.err;
    EXPECT_THAT(replay.out, HasSubstr("frame-held"));
    if (machine.contains("SIMGPU_BOARD")) {
      EXPECT_THAT(replay.out, HasSubstr("floor  full"));
    }
  }
}

TEST(Recording, OfAMachineThatTheDecodersGetWrongFailsItsReplay) {
  SIMULATED_ONLY();
  for (const char* route : {"renumbered", "held"}) {
    const Outcome replay =
        Replay(Record(OnBoard("orin", {{"SIMGPU_ROUTE", route}, {"SIMGPU_DEBUGFS", "on"}})));
    EXPECT_EQ(replay.status, 1);
    EXPECT_GT(replay.Fact("differing"), 0);
  }
  EXPECT_THAT(Replay(Record(OnBoard("orin"))).out, HasSubstr("on a Jetson, record as root"));
}

TEST(Recording, SaysHowEachFunctionWasLookedUp) {
  const Json driver = Json::parse(ReadText(Record()))["runs"][0]["entries"][0];
  EXPECT_EQ(driver["lookups"]["cuMemAlloc_v2"]["cuGetProcAddress"], "libcuda.so.1:cuMemAlloc_v2");
  EXPECT_EQ(driver["lookups"]["cuMemAlloc_v2"]["same"], true);
  EXPECT_NE(driver["libraries"]["libcuda.so.1"]["build_id"], "");
}

TEST(Recording, HoldsNoAddressesFoldersOrOtherProcessesNames) {
  SIMULATED_ONLY();
  // Two runs differ in every address, and must not differ in any request.
  const auto requests = [](const std::string& path) {
    Json all;
    const Json recording = Json::parse(ReadText(path));
    for (const Json& entry : recording["runs"][1]["entries"]) {
      if (entry.contains("request")) all.push_back(entry);
    }
    return all;
  };
  const Json first = requests(Record({{"SIMGPU_ROUTE", "transfer"}}));
  EXPECT_GT(first.size(), 10);
  EXPECT_EQ(first, requests(Record({{"SIMGPU_ROUTE", "transfer"}})));

  const std::string text = ReadText(Record(OnBoard("orin", {{"SIMGPU_DEBUGFS", "on"}})));
  EXPECT_THAT(text, HasSubstr("user other 0 4096K"));
  EXPECT_THAT(text, HasSubstr(R"({"closed":)"));
  for (const std::string& secret : {Root(), std::string("a neighbour"), std::string("/job/step")})
    EXPECT_THAT(text, Not(HasSubstr(secret)));
}

TEST(Recording, ThatIsDamagedOrNewerIsRefused) {
  const std::string text = ReadText(Record());
  const auto with = [&](const std::string& part, const std::string& replacement) {
    return std::string(text).replace(text.find(part), part.size(), replacement);
  };
  const std::vector<std::pair<std::string, const char*>> cases = {
      {text.substr(0, text.size() / 2), "it may have been cut short"},
      {with(R"("before":")", R"("before":"00)"), "it was damaged or edited"},
      {with(R"("version":1)", R"("version":2)"), "of version 2, and this build reads version 1"},
      {"[]", "it is not a recording"}};
  for (const auto& [contents, message] : cases) {
    const Outcome replay = Replay(NewFile(contents));
    EXPECT_EQ(replay.status, 2);
    EXPECT_THAT(replay.err, HasSubstr(message));
  }
}

TEST(Recording, ToAPathThatCannotBeWrittenStopsAtOnce) {
  const Outcome run = RunPlain({Command(), "doctor", "--record", "/dev/null/machine.json"});
  EXPECT_EQ(run.status, 2);
  EXPECT_EQ(run.out, "");
  EXPECT_THAT(run.err, HasSubstr("cannot be written"));
}

TEST(Recording, EachOneFromARealMachineReplays) {
  SIMULATED_ONLY();
  const std::filesystem::path folder = SOURCE_DIR "/tests/data/recordings";
  ASSERT_FALSE(std::filesystem::is_empty(folder));
  for (const auto& file : std::filesystem::directory_iterator(folder)) {
    const Outcome replay = Replay(NewFile(RunPlain({"gzip", "-dc", file.path()}).out));
    EXPECT_GE(replay.Fact("compared"), 20);
    EXPECT_EQ(replay.status, 0) << file.path() << "\n" << replay.out << replay.err;
  }
}

}  // namespace
}  // namespace e2e
