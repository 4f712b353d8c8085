// Runs the realistic programs of tests/gpu/cases, which need a real GPU and are built where they
// run.
#include <regex>

#include "tests/e2e/harness.h"

namespace e2e {
namespace {

class Cases : public testing::Test {
 protected:
  void SetUp() override {
    GPU_ONLY();
    if (RunPlain({"nvcc", "--version"}).status != 0) GTEST_SKIP() << "needs nvcc";
    ASSERT_EQ(RunPlain({"bash", Folder() + "/build"}).status, 0);
  }

  static std::string Folder() { return Root() + "/tests/cases"; }

  static Outcome FillBudget(const std::string& api) {
    Outcome run = RunShimmed(
        {Folder() + "/bin/refused_" + api},
        {{"CUMEMSHIM_BUDGET", "1500MiB"}, {"OCL_ICD_FILENAMES", "libnvidia-opencl.so.1"}});
    EXPECT_EQ(run.status, 0) << run.err;
    EXPECT_EQ(run.Fact("recovered"), 1) << api;
    EXPECT_EQ(WithField(run.Report()["events"], "type", "oom")["call"], "ioctl") << api;
    EXPECT_LE(Number(run.Report()["devices"][0]["peak"]["committed"]), (1500 + 32) * kMiB) << api;
    return run;
  }
};

TEST_F(Cases, EachGetsItsLabelledVerdict) {
  const Outcome run =
      RunPlain({"python3", Folder() + "/score.py", Folder(), Command(), "--out", "logs"});
  EXPECT_EQ(run.status, 0) << run.out << run.err;
  EXPECT_EQ(CountOf(run.out, "right "), 43);
}

TEST_F(Cases, AFineTuneFinishesWithTheBatchThatIsAdvised) {
  const auto finetune = [](int batch) {
    return RunShimmed({"python3", Folder() + "/finetune.py", "--layers", "16", "--steps", "6",
                       "--batch", std::to_string(batch)},
                      Budget("6GiB"));
  };
  const Outcome first = finetune(32);
  EXPECT_EQ(first.status, 1);
  std::smatch advice;
  ASSERT_TRUE(std::regex_search(first.err, advice, std::regex(R"(logits\).*try (\d+)% of)")))
      << first.err;
  const int batch = 32 * std::stoi(advice[1]) / 100;
  EXPECT_GE(batch, 4);
  const Outcome second = finetune(batch);
  EXPECT_EQ(second.status, 0) << second.err;
}

TEST_F(Cases, OtherApisSurviveABudget) {
  constexpr int kOpenClAllocationFailure = 4;
  const Outcome opencl = FillBudget("opencl");
  EXPECT_EQ(opencl.Fact("error"), kOpenClAllocationFailure);
  EXPECT_EQ(opencl.Fact("recovered_again"), 1);
  // OpenGL goes on without an error.
  EXPECT_EQ(FillBudget("opengl").Fact("made"), 40);
  EXPECT_NE(FillBudget("nvdec").Fact("error"), 0);
}

}  // namespace
}  // namespace e2e
