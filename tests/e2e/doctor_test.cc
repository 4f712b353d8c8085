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
    EXPECT_THAT(run.out, HasSubstr(line));
  }
}

TEST(Doctor, SaysWhatItCouldNotCheck) {
  SIMULATED_ONLY();
  EXPECT_THAT(Doctor({{"SIMGPU_NVML", "off"}}).out, HasSubstr("result=warn failed=0 unchecked=1"));
}

}  // namespace
}  // namespace e2e
