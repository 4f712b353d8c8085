// Every route to the driver, and what the library shows to the loader.
#include <set>
#include <sstream>

#include "tests/e2e/harness.h"

namespace e2e {
namespace {

std::set<std::string> LastWords(const std::string& text, const std::string& in_lines_with) {
  std::set<std::string> words;
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) {
    if (line.find(in_lines_with) != std::string::npos)
      words.insert(line.substr(line.rfind(' ') + 1));
  }
  return words;
}

TEST(Interception, EveryLookUpRouteIsSeen) {
  for (const char* route : {"dlsym", "default", "proc", "proc_v2", "ptsz"}) {
    SCOPED_TRACE(route);
    const Outcome run = RunShimmed({Program("lookup"), route});
    run.ExpectCommittedEqualsNvml();
    const Json leaks = run.Report()["leaks"];
    EXPECT_EQ(leaks.size(), 2);
    EXPECT_EQ(AtLine(leaks, run.Fact("plain"))["bytes"], 5000);
    EXPECT_EQ(AtLine(leaks, run.Fact("async"))["bytes"], 3000);
    EXPECT_EQ(run.Report()["blind_spots"], Json::array());
  }
}

TEST(Interception, ALibraryThatOnlyForwardsHidesNothing) {
  SIMULATED_ONLY();
  const std::string sim = Root() + "/tests/sim";
  const Environment forwarding = {
      {"LD_LIBRARY_PATH", sim + "/forwarding:" + sim + "/inner:" + sim}};
  for (const char* route : {"dlsym", "proc", "proc_v2"}) {
    const Outcome run = RunShimmed({Program("lookup"), route}, forwarding);
    run.ExpectCommittedEqualsNvml();
    EXPECT_EQ(AtLine(run.Report()["leaks"], run.Fact("plain"))["bytes"], 5000) << route;
    EXPECT_EQ(run.Report()["leaks"].size(), 2) << route;
  }
}

TEST(Interception, ProbesGetTheAnswersThatTheyWouldWithoutTheShim) {
  const Outcome plain = RunPlain({Program("lookup"), "probe"});
  const Outcome shimmed = RunShimmed({Program("lookup"), "probe"});
  EXPECT_EQ(plain.Fact("found"), 0);
  EXPECT_EQ(plain.Fact("in_driver"), 1);
  EXPECT_EQ(shimmed.out, plain.out);
  EXPECT_EQ(shimmed.err, "");
}

TEST(Interception, APluginKeepsItsScopeAndItsNamesAfterDlclose) {
  const Outcome run = RunShimmed({Program("lookup"), "plugin", Program("libplugin.so")});
  EXPECT_EQ(run.Fact("finds_itself"), 1);
  EXPECT_EQ(run.Fact("next_is_not_itself"), 1);
  EXPECT_EQ(AtLine(run.Report()["leaks"], run.Fact("site"))["stack"][0]["function"], "RunPlugin");
}

TEST(Interception, AnAllocatorWithoutAWrapperIsAdmitted) {
  SIMULATED_ONLY();
  EXPECT_THAT(RunShimmed({Program("lookup"), "future"}).err,
              HasSubstr("a form of cuMemAlloc that this version does not wrap"));
}

TEST(Interception, CudaOutOfSightFailsTheGate) {
  const Outcome run = RunShimmed({Program("lookup"), "deepbind", Program("libplugin.so")},
                                 {{"CUMEMSHIM_FAIL_ON", "leak"}, {"SIMGPU_ROUTE", "hidden"}});
  EXPECT_EQ(run.status, 86);
  EXPECT_THAT(run.err, HasSubstr("nothing was observed"));
}

TEST(Interception, CudaStartedOutOfSightIsTrackedFromTheFirstCallSeen) {
  const Outcome run = RunShimmed({Program("lookup"), "latecomer", Program("libplugin.so")});
  ASSERT_EQ(run.status, 0) << run.err;
  EXPECT_EQ(AtLine(run.Report()["leaks"], run.Fact("late"))["bytes"], 6 * kMiB);
  run.ExpectCommittedEqualsNvml();
}

TEST(Interception, PreloadingTwiceGivesOneReport) {
  const std::filesystem::path copy = NewFolder() / "second.so";
  std::filesystem::copy_file(Library(), copy);
  const Outcome run = RunExactly("Leak", {{"LD_PRELOAD", Library() + ":" + copy.string()}});
  EXPECT_EQ(CountOf(run.err, "result="), 1);
}

TEST(Interception, ALaterInterposerKeepsWorkingAndHidesNothing) {
  const Environment both = {{"LD_PRELOAD", Library() + ":" + Program("libquota.so")}};
  EXPECT_THAT(RunShimmed({Program("scenarios"), "FillPlain"}, both).err, HasSubstr("gave 800"));
  EXPECT_EQ(RunScenario("DeviceHeap", both).status, 0);
  EXPECT_EQ(RunExactly("Leak", both).Report()["leaks"].at(0)["count"], 3);
  EXPECT_EQ(RunShimmed({Program("lookup"), "default"}, both).Report()["leaks"].size(), 2);
}

TEST(Linkage, ExportsOnlyTheHooksAndTheCApi) {
  const std::set<std::string> expected = {
#define HOOK(symbol, parameters, arguments, handler) #symbol,
#define WORDS(symbol, handler) #symbol,
#include "shim/intercept/hooks.inc"
      "__asan_default_options",
      "dlclose",
      "dlsym",
      "ioctl",
      "_exit",
      "_Exit",
      "wait",
      "waitid",
      "waitpid",
      "wait3",
      "wait4",
      "cumemshim_write_report",
      "cumemshim_write_report_and_summary",
      "cumemshim_get_usage",
      "cumemshim_begin_scope",
      "cumemshim_end_scope",
      "cumemshim_begin_leak_check",
      "cumemshim_end_leak_check",
      "cumemshim_end_warm_up",
      "cumemshim_parse_size",
      "cumemshim_set_pressure_callback",
      "cumemshim_take_census",
      "cumemshim_pool_growing",
      "cumemshim_pool_allocated",
      "cumemshim_pool_freed",
      "ggml_backend_buft_alloc_buffer",
      "ggml_backend_buffer_set_usage",
      "ggml_backend_buffer_free",
      "ggml_backend_tensor_alloc",
      "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE"};
  EXPECT_EQ(LastWords(RunPlain({"nm", "-D", "--defined-only", Library()}).out, " "), expected);
}

TEST(Linkage, NeedsOnlyGlibcAndLibgcc) {
  const std::set<std::string> needed =
      LastWords(RunPlain({"readelf", "-d", Library()}).out, "NEEDED");
  EXPECT_THAT(needed, testing::Contains("[libgcc_s.so.1]"));
  EXPECT_THAT(needed,
              testing::Each(testing::MatchesRegex(
                  R"(\[(libgcc_s|libc|libm|libdl|libpthread|ld-linux[-a-z0-9]*)\.so\..\])")));
}

}  // namespace
}  // namespace e2e
