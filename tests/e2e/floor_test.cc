// CUMEMSHIM_MIN_AVAILABLE against the real /proc and cgroup files, and on a discrete GPU.
#include <fstream>
#include "tests/e2e/harness.h"

namespace e2e {
namespace {

Environment WithMeminfo(const char* text) {
  const std::filesystem::path root = NewFolder();
  std::filesystem::create_directory(root / "proc");
  std::ofstream(root / "proc/meminfo") << text;
  return {{"CUMEMSHIM_SYSTEM_ROOT", root}, {"CUMEMSHIM_MIN_AVAILABLE", "400M"}};
}

TEST(Floor, HoldsAgainstRealMemoryPressure) {
  // The simulated board takes real RAM; a real discrete GPU does so by pinning.
  Environment settings = {{"SIMGPU_BOARD", "orin"}, {"KIND", OnGpu() ? "pinned" : "plain"}};
  // Other programs on this machine move the figures too.
  for (int attempt = 1;; ++attempt) {
    const Outcome before = RunScenario("ReadTheMachine", settings);
    const Json system = before.Report()["system"];
    ASSERT_EQ(system["total"], before.Fact("total"));
    ASSERT_EQ(system["gaps"], Json::array());
    const std::uint64_t floor = Number(system["available"]) - 400 * kMiB;
    settings["CUMEMSHIM_MIN_AVAILABLE"] = std::to_string(floor);
    const Outcome run = RunScenario("FillRam", settings);
    settings.erase("CUMEMSHIM_MIN_AVAILABLE");
    const bool held = run.status == 0 && run.Fact("first") > 100 * kMiB &&
                      run.Fact("first") < 900 * kMiB && run.Fact("available") > floor - 64 * kMiB;
    if (!held && attempt < 4) continue;
    ASSERT_TRUE(held) << run.out << run.err;
    EXPECT_EQ(WithField(run.Report()["events"], "type", "oom")["cause"], "system_ram");
    const Json full = run.Report("full")["system"];
    EXPECT_GE(full["process_gpu"], run.Fact("second"));
    EXPECT_LT(full["process_cpu"], Number(system["process_cpu"]) + 64 * kMiB) << "counted twice";
    return;
  }
}

TEST(Floor, OnADiscreteGpuRefusesPinnedMemoryAlone) {
  Environment settings = WithMeminfo("MemTotal: 8000000 kB\nMemAvailable: 419840 kB\n");
  settings["KIND"] = "pinned";
  const Outcome pinned = RunScenario("FillRam", settings);
  EXPECT_EQ(pinned.Fact("first"), 0);
  EXPECT_THAT(pinned.err, HasSubstr("16.0 MiB refused: 410 MiB of RAM is available, and "
                                    "CUMEMSHIM_MIN_AVAILABLE keeps 400 MiB: 6.00 MiB short"));
  settings["KIND"] = "plain";
  EXPECT_EQ(RunScenario("FillRam", settings).Fact("first"), 1600 * kMiB);
  const Outcome registered = RunScenario("RegisterTouchedAndUntouchedPages", settings);
  EXPECT_EQ(registered.status, 0) << registered.err;
}

TEST(Floor, GoesByItsLastReadingWhileThereIsNoOther) {
  const Outcome run = RunScenario("MeminfoGoesAway",
                                  WithMeminfo("MemTotal: 8000000 kB\nMemAvailable: 419840 kB\n"));
  EXPECT_EQ(run.status, 0) << run.err;
}

TEST(Floor, WithNoFiguresRefusesNothingAndSaysSo) {
  Environment settings = WithMeminfo("MemTotal: 8000000 kB\nMemAvailable: 41");
  const Outcome run = RunScenario("OneOfEachFamily", settings);
  EXPECT_EQ(run.Fact("results"), 0);
  EXPECT_TRUE(run.Report()["system"]["available"].is_null());
  EXPECT_THAT(run.err, HasSubstr("CUMEMSHIM_MIN_AVAILABLE did nothing"));
  EXPECT_THAT(run.err, HasSubstr("not known: available RAM"));
}

}  // namespace
}  // namespace e2e
