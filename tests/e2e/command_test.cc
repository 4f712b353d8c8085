// The cumemshim command.
#include <csignal>
#include <fstream>

#include "tests/e2e/harness.h"

namespace e2e {
namespace {

TEST(RunCommand, FlagsAreTheSettings) {
  const Outcome run = Cumemshim({"run", "--budget", "2G", "--fail-on", "oom", "--exit-code", "7",
                                 "--report", "exit.json", "--", Program("scenarios"), "FillPlain"});
  EXPECT_EQ(run.status, 7);
  EXPECT_EQ(run.Report()["devices"][0]["budget"], 2 * kGiB);
  EXPECT_EQ(CountOf(run.err, "result="), 1);
  run.ExpectCommittedEqualsNvml();
}

TEST(RunCommand, ABadSettingStopsItBeforeTheProgramStarts) {
  const Outcome run = Cumemshim({"run", "--budget", "4", "--", "echo", "started"});
  EXPECT_EQ(run.status, 2);
  EXPECT_EQ(run.out, "");
  EXPECT_THAT(run.err, HasSubstr("did you mean 4GiB?"));
}

TEST(RunCommand, PassesArgumentsStatusAndSignalsThrough) {
  EXPECT_EQ(Cumemshim({"run", "--", "printf", "%s|", "[a,b]", "", "--", "--help"}).out,
            "[a,b]||--|--help|");
  EXPECT_EQ(Cumemshim({"run", "--fail-on", "leak", "--", "sh", "-c", "exit 5"}).status, 5);
  EXPECT_EQ(Cumemshim({"run", "--", "sh", "-c", "sh -c \"kill $PPID\"; exec sleep 20"}).status,
            128 + SIGTERM);
  EXPECT_EQ(Cumemshim({"run", "--", "no-such-program"}).status, 127);
  EXPECT_EQ(Cumemshim({"run", "./app"}).status, 2);
}

TEST(RunCommand, SaysWhyAProgramCannotStart) {
  namespace fs = std::filesystem;
  const fs::path plain = NewFile("");
  const fs::path foreign = NewFile("\177ELF for another processor");
  fs::permissions(foreign, fs::perms::owner_all);
  const auto run = [](const std::string& path) {
    const Outcome outcome = Cumemshim({"run", "--", "file"}, {{"PATH", path}});
    EXPECT_EQ(outcome.status, 126);
    return outcome.err;
  };
  const std::string denied = "/nowhere:" + plain.parent_path().string();
  EXPECT_THAT(run(denied), HasSubstr("cannot run file: Permission denied"));
  EXPECT_THAT(run(denied + ":" + foreign.parent_path().string()), HasSubstr("Exec format error"));
}

TEST(RunCommand, AGateFailsWhenNoProcessUsedCuda) {
  const Outcome run = Cumemshim({"run", "--fail-on", "leak", "--", "true"});
  EXPECT_EQ(run.status, 86);
  EXPECT_THAT(run.err, HasSubstr("no process used CUDA"));
  EXPECT_EQ(Cumemshim({"run", "--", "true"}).status, 0);
}

TEST(RunCommand, AGateCoversTheWholeTree) {
  const Outcome run = Cumemshim({"run", "--fail-on", "leak", "--", "sh", "-c",
                                 "$0 LeakThenRelease; $0 Killed; $0 Clean", Program("scenarios")});
  EXPECT_EQ(run.status, 86);
  EXPECT_THAT(run.err, HasSubstr("used CUDA but left no report"));
  EXPECT_THAT(run.err, testing::ContainsRegex("result=fail leaks=1 [^\n]* processes=3\n$"));
  EXPECT_EQ(Cumemshim({"run", "--fail-on", "leak", "--", "sh", "-c", "$0 Killed; $0 Clean",
                       Program("scenarios")})
                .status,
            86);
}

TEST(RunCommand, WorksFromAFolderWithASpace) {
  const std::filesystem::path prefix = NewFolder() / "my tools";
  std::filesystem::create_directory(prefix);
  for (const char* part : {"bin", "lib"}) std::filesystem::copy(Root() + "/" + part, prefix / part);
  const Outcome run =
      RunPlain({prefix / "bin/cumemshim", "run", "--", Program("scenarios"), "Leak"});
  EXPECT_THAT(run.err, HasSubstr("leak_scenarios.cc:"));
}

TEST(ReportCommand, GivesBackWhatTheProcessWrote) {
  const Outcome run = RunScenario(
      "FillAsync", {{"CUMEMSHIM_BUDGET", "2G"}, {"CUMEMSHIM_REPORT", "exit.json,exit.txt"}});
  const std::string json = run.folder / "exit.json";
  EXPECT_EQ(Cumemshim({"report", json}).out, ReadText(run.folder / "exit.txt"));
  EXPECT_EQ(Cumemshim({"report", "--format", "json", json}).out, ReadText(json));
}

TEST(ReportCommand, NamesTheBadFileAndStillPrintsTheRest) {
  const Outcome run = RunScenario("Clean");
  const std::string cut = run.folder / "cut.json";
  std::ofstream(cut) << ReadText(run.folder / "exit.json").substr(0, 200);
  const Outcome report = Cumemshim({"report", cut, "absent.json", run.folder / "exit.json"});
  EXPECT_EQ(report.status, 2);
  EXPECT_THAT(report.err, HasSubstr("cut.json: it ends too early"));
  EXPECT_THAT(report.err, HasSubstr("absent.json: No such file"));
  EXPECT_THAT(report.out, HasSubstr("result=pass"));
}

}  // namespace
}  // namespace e2e
