// Roles, modules and keepers in PyTorch, and the pools of CuPy, XLA, ggml and the program itself.
// All but ggml are stand-ins here; tensor_test.cc and runtime_test.cc have the real ones, on a GPU.
#include "tests/e2e/harness.h"

namespace e2e {
namespace {

Environment WithStandIns(Environment settings = {}) {
  settings.insert(
      {{"TORCH_FOLDER", Program("")},
       {"PYTHONPATH", Program("stand_ins/site-packages") + ":" + Program("site-packages")},
       {"PYTHONDONTWRITEBYTECODE", "1"}});
  return settings;
}

Json FrameworkOf(const Json& report, const char* name) {
  return report["devices"][0]["frameworks"].at(name);
}

std::string UserFunction(const Json& finding) {
  return finding["stack"].at(Number(finding["user_frame"]))["function"];
}

class InEachPython : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    SIMULATED_ONLY();
    if (!std::filesystem::exists(Python())) GTEST_SKIP() << "needs tools/setup --tests";
  }
  static std::string Python() { return PythonHome(GetParam()) + "/bin/python"; }
};

// The model has 96 MiB of weights, and a batch of 5 MiB makes 120 MiB of activations.
TEST_P(InEachPython, TensorsAreSplitByRoleAndByModule) {
  const Outcome run = RunShimmed({Python(), Program("python_training.py"), "5"}, WithStandIns());
  ASSERT_EQ(run.status, 0) << run.err;
  EXPECT_EQ(FrameworkOf(run.Report("step0"), "pytorch")["roles"], (Json{{"parameters", 96 * kMiB},
                                                                        {"gradients", 96 * kMiB},
                                                                        {"optimizer", 192 * kMiB},
                                                                        {"activations", 0},
                                                                        {"other", 0}}));
  const Json pytorch = FrameworkOf(run.Report(), "pytorch");
  EXPECT_EQ(pytorch["roles_at_peak"], (Json{{"parameters", 96 * kMiB},
                                            {"gradients", 96 * kMiB},
                                            {"optimizer", 192 * kMiB},
                                            {"activations", (120 + 3) * kMiB + 512},
                                            {"other", 0}}));
  const Json& modules = pytorch["modules_at_peak"];
  EXPECT_EQ(WithField(modules, "name", "layers.3.mlp"), (Json{{"name", "layers.3.mlp"},
                                                              {"class", "Mlp"},
                                                              {"count", 1},
                                                              {"bytes", 18 * kMiB},
                                                              {"activations", 10 * kMiB}}));
  EXPECT_EQ(WithField(modules, "name", "layers.3")["bytes"], 27 * kMiB);
  EXPECT_EQ(WithField(modules, "name", "layers")["bytes"], 216 * kMiB);
  EXPECT_THAT(run.err, HasSubstr("by module: 144 MiB in layers.*.mlp (8 Mlp), 72.0 MiB in "
                                 "layers.*.attention (8 Attention)"));
}

TEST_P(InEachPython, GrowingTensorsAreTracedToWhatKeepsThem) {
  const Outcome run = RunShimmed({Python(), Program("python_keepers.py")}, WithStandIns());
  ASSERT_EQ(run.status, 0) << run.err;
  EXPECT_THAT(run.out, Not(HasSubstr("touched")));
  EXPECT_EQ(run.Fact("collects"), 0);
  using Keepers = std::map<std::string, std::string>;
  const Json running = run.Report("running");
  Keepers keepers;
  for (const Json& growth : running["growth"])
    keepers[UserFunction(growth)] =
        growth["kept_as"].get<std::string>() + " " + growth["kept_by"].get<std::string>();
  EXPECT_EQ(keepers, (Keepers{{"in_a_dict", "reference python_keepers.sessions[...]"},
                              {"in_an_attribute", "reference python_keepers.service.history[...]"},
                              {"in_a_slot", "reference python_keepers.worker.queue[...]"},
                              {"in_a_traceback", "traceback python_keepers.errors[...]"},
                              {"in_a_cycle", "garbage "},
                              {"in_native_code", "native "},
                              {"in_a_local", " "}}));
  EXPECT_EQ(FrameworkOf(running, "pytorch")["largest_tensors"].at(0),
            (Json{{"bytes", 9 * kMiB}, {"shape", "[9437184]"}, {"type", "torch.uint8"}}));
}

INSTANTIATE_TEST_SUITE_P(Frameworks, InEachPython,
                         testing::Values("3.9", "3.10", "3.11", "3.12", "3.13", "3.14", "3.15"),
                         [](const auto& test) { return "v3_" + test.param.substr(2); });

class Inside : public testing::Test {
 protected:
  void SetUp() override { SIMULATED_ONLY(); }
  static Outcome Python(Arguments arguments, Environment settings = {}) {
    arguments[0] = Program(arguments[0]);
    arguments.insert(arguments.begin(), "python3");
    return RunShimmed(arguments, WithStandIns(std::move(settings)));
  }
  static Json LastOom(const Outcome& run) {
    const Json events = run.Report()["events"];
    return *std::find_if(events.rbegin(), events.rend(),
                         [](const Json& event) { return event["type"] == "oom"; });
  }
};

TEST_F(Inside, TheKeepersAreFoundAtExitToo) {
  const Outcome run = Python({"python_keepers.py", "quietly"}, {{"CUMEMSHIM_REPORT", "exit.txt"}});
  for (const char* line :
       {"kept by python_keepers.sessions[...]", "garbage that gc.collect() would free",
        "held by an exception's traceback, which is kept by python_keepers.errors[...]"})
    EXPECT_THAT(ReadText(run.folder / "exit.txt"), HasSubstr(line));
}

// The context takes 518 MiB, so tensors have 1024. A step needs 384 MiB and 24 batches.
TEST_F(Inside, AnOomInTheForwardPassGivesABatchThatFits) {
  const Outcome run = Python({"python_training.py", "100"}, Budget("1542MiB"));
  EXPECT_EQ(run.status, 1);
  const Json scene = LastOom(run)["scene"];
  EXPECT_EQ(scene["roles"]["parameters"], 96 * kMiB);
  EXPECT_EQ(scene["roles"]["activations"], 900 * kMiB);
  EXPECT_EQ(WithField(scene["modules"], "name", "layers.1")["bytes"], 312 * kMiB);
  EXPECT_EQ(scene["batch"]["room"], 1024 * kMiB);
  EXPECT_EQ(scene["batch"]["fixed"], 384 * kMiB);
  EXPECT_EQ(scene["batch"]["scales"], 2400 * kMiB);
  EXPECT_EQ(scene["batch"]["logits"], 0);
  EXPECT_THAT(run.err, HasSubstr("try 20% of the batch size"));
  EXPECT_EQ(Python({"python_training.py", "20"}, Budget("1542MiB")).status, 0);
}

// Now a step needs 416 MiB and 89 batches, of which the logits are 64.
TEST_F(Inside, ALanguageModelsLogitsAreForeseen) {
  const Outcome early = Python({"python_training.py", "60", "language"}, Budget("1542MiB"));
  EXPECT_EQ(LastOom(early)["scene"]["batch"]["logits"], 64 * 60 * kMiB);
  EXPECT_THAT(early.err, HasSubstr("(3.75 GiB of it for the logits)"));
  EXPECT_THAT(early.err, HasSubstr("try 10% of the batch size"));
  EXPECT_THAT(early.err, testing::Not(HasSubstr("checkpoint")));

  const Outcome in_loss =
      Python({"python_training.py", "20", "language", "frozen"}, Budget("1542MiB"));
  EXPECT_EQ(LastOom(in_loss)["scene"]["batch"]["logits"], 64 * 20 * kMiB);
  EXPECT_THAT(in_loss.err, HasSubstr("try 30% of the batch size"));

  EXPECT_EQ(Python({"python_training.py", "6", "language"}, Budget("1542MiB")).status, 0);
}

TEST_F(Inside, ASlowFirstStepIsNotGrowthButActivationsThatAreKeptAre) {
  const Outcome first = Python({"python_training.py", "40", "slow"}, Budget("1542MiB"));
  EXPECT_EQ(first.status, 1);
  EXPECT_THAT(first.err, testing::Not(HasSubstr("cumemshim: grows")));
  const Outcome kept = Python({"python_training.py", "6", "slow", "leaky"}, Budget("1542MiB"));
  EXPECT_EQ(kept.status, 1);
  EXPECT_NE(kept.Report()["growth"], Json::array());
}

TEST_F(Inside, AnOomInTheOptimizerSaysThatNoBatchWouldFit) {
  const Outcome run = Python({"python_training.py", "1"}, Budget("818MiB"));
  EXPECT_THAT(run.err, HasSubstr("a smaller batch will not be enough"));
  EXPECT_EQ(WithField(LastOom(run)["scene"]["remedies"], "action", "leaner_optimizer")["bytes"],
            192 * kMiB);
  EXPECT_EQ(run.Report()["growth"], Json::array());
}

TEST_F(Inside, CupyAndPytorchEachHaveTheirRow) {
  const Outcome run = Python({"python_cupy.py"}, {{"CUMEMSHIM_REPORT", "exit.json,exit.txt"}});
  ASSERT_EQ(run.status, 0) << run.err;
  const Json both = run.Report("both");
  EXPECT_EQ(FrameworkOf(both, "cupy")["allocated"], 161 * kMiB);
  EXPECT_EQ(FrameworkOf(both, "cupy")["reserved"], 256 * kMiB);
  EXPECT_EQ(FrameworkOf(both, "pytorch")["allocated"], 6 * kMiB);
  EXPECT_EQ(FrameworkOf(both, "pytorch")["reserved"], 16 * kMiB);
  EXPECT_EQ(run.Now("both")["in_use"], 167 * kMiB);
  EXPECT_EQ(UserFunction(both["growth"].at(0)), "keep_frames");
  EXPECT_EQ(WithField(both["fragmentation"], "allocator", "CuPy cache")["trapped"], 95 * kMiB);
  EXPECT_EQ(run.Now("dropped")["in_use"], 6 * kMiB);
  EXPECT_THAT(run.err, testing::ContainsRegex("PyTorch cache +10 +16\n.*CuPy cache +95 +0\n"));
  EXPECT_THAT(Cumemshim({"report", run.folder / "exit.json"}).out,
              testing::ContainsRegex("CuPy cache +95 +0\n"));
}

TEST_F(Inside, ACupyThatIsNotRecognisedOrNotWantedIsLeftAlone) {
  const Outcome newer = Python({"python_cupy.py"}, {{"CUPY_CHANGE", "methods"}});
  for (const char* change : {"layout", "pointer"}) {
    const Outcome moved = Python({"python_cupy.py"}, {{"CUPY_CHANGE", change}});
    EXPECT_EQ(CountOf(moved.err, "this version of CuPy is not recognised"), 1) << change;
    EXPECT_EQ(moved.status, 0);
  }
  const Outcome off = Python({"python_cupy.py"}, {{"CUMEMSHIM_FRAMEWORKS", "off"}});
  EXPECT_EQ(CountOf(newer.err, "this version of CuPy is not recognised"), 1);
  for (const Outcome* run : {&newer, &off}) {
    EXPECT_EQ(run->Now("both")["in_use"], (256 + 6) * kMiB);
    EXPECT_FALSE(run->Report()["devices"][0]["frameworks"].contains("cupy"));
  }
}

TEST_F(Inside, CupysIdleBlocksAreReclaimedWhoeverHoldsTheGil) {
  for (const char* caller : {"CDLL", "PyDLL", "torch"}) {
    const auto run = [&](const char* ways) {
      return Python({"python_reclaim.py", caller},
                    {{"CUMEMSHIM_BUDGET", "1GiB"}, {"CUMEMSHIM_ON_OOM", ways}});
    };
    EXPECT_THAT(run("none").err, HasSubstr("to survive: CUMEMSHIM_ON_OOM=reclaim")) << caller;
    const Outcome saved = run("reclaim");
    EXPECT_EQ(saved.status, 0) << saved.err;
    EXPECT_THAT(saved.err, HasSubstr("reclaimed 256 MiB from CuPy's cache"));
  }
}

TEST_F(Inside, XlasArraysAreInUseAndGrowFromTheirLine) {
  const Outcome run =
      RunScenario("XlaKeepsOutputs", WithStandIns({{"CUMEMSHIM_FAIL_ON", "growth,oom"}}));
  const Json report = run.Report();
  EXPECT_EQ(report["failed_gates"], Json{"growth"});
  EXPECT_EQ(FrameworkOf(report, "xla")["allocated"], 160 * kMiB);
  EXPECT_EQ(FrameworkOf(report, "xla")["reserved"], 512 * kMiB);
  EXPECT_EQ(report["devices"][0]["peak"]["in_use"], 160 * kMiB);
  EXPECT_THAT(run.err, testing::ContainsRegex("grows 160 MiB in 40 arrays from [^\n]*inside::"));
}

TEST_F(Inside, AFailureInXlasPoolIsAnOom) {
  const Outcome run = RunScenario("XlaKeepsOutputs", WithStandIns({{"EXHAUST", "1"}}));
  const Json oom = LastOom(run);
  EXPECT_EQ(oom["cause"], "framework_pool");
  EXPECT_EQ(oom["shortfall"], 48 * kMiB);
  EXPECT_EQ(oom["scene"]["holders"][1]["bytes"], 160 * kMiB);
  EXPECT_THAT(
      run.err,
      HasSubstr("400 MiB did not fit in XLA's own pool, with 160 MiB in use of its 512 MiB"));
}

TEST_F(Inside, AFailureBesideXlasPoolIsToldOfIt) {
  const Outcome run = RunScenario(
      "XlaKeepsOutputs", WithStandIns({{"OUTSIDE", "1"}, {"CUMEMSHIM_BUDGET", "1040MiB"}}));
  EXPECT_THAT(run.err, HasSubstr("160 MiB in use, 352 MiB in XLA's cache"));
}

TEST(OwnPool, ItsBlocksAreInUseAndCanLeak) {
  const Outcome run = RunScenario("OwnPool", {{"CUMEMSHIM_FAIL_ON", "lost"}});
  EXPECT_EQ(run.status, 86);
  EXPECT_EQ(run.Now("both")["in_use"], 8 * kMiB);
  EXPECT_EQ(run.Now("both")["breakdown"]["framework_cache"], 120 * kMiB);
  const Json leaks = run.Report()["leaks"];
  ASSERT_EQ(leaks.size(), 1);
  EXPECT_EQ(leaks[0]["kind"], "pool_block");
  EXPECT_EQ(leaks[0]["bytes"], 3 * kMiB);
  EXPECT_EQ(RunScenario("OwnPool", {{"CUMEMSHIM_FAIL_ON", "lost"}, {"FIXED", "1"}}).status, 0);
  EXPECT_EQ(RunPlain({Program("scenarios"), "OwnPool"}).status, 0);
}

TEST(Ggml, ItsBuffersAreNamedByTheirUse) {
  SIMULATED_ONLY();
  const std::string library = DEPS_DIR "/ggml/lib/libggml-base.so";
  if (!std::filesystem::exists(library)) GTEST_SKIP() << "needs tools/setup --tests";
  const Outcome run =
      RunScenario("GgmlModel", {{"GGML_LIBRARY", library}, {"CUMEMSHIM_BUDGET", "1GiB"}});
  EXPECT_EQ(run.Fact("usage"), 1);
  Json buffers = {
      {"weights", 40 * kMiB}, {"kv_cache", 16 * kMiB}, {"compute", 6 * kMiB}, {"other", 0}};
  EXPECT_EQ(FrameworkOf(run.Report(), "ggml")["at_peak"], buffers);
  EXPECT_EQ(WithField(run.Report()["events"], "type", "oom")["scene"]["ggml"], buffers);
  buffers["compute"] = 0;
  EXPECT_EQ(FrameworkOf(run.Report(), "ggml")["now"], buffers);
  EXPECT_THAT(
      run.err,
      HasSubstr("peak  ggml: 40.0 MiB weights, 16.0 MiB KV cache, 6.00 MiB compute buffers"));
}

TEST(Nvtx, RangesBecomeScopesOnRequestAndStillReachAProfiler) {
  if (!std::filesystem::exists(Program("nvtx_user")))
    GTEST_SKIP() << "was built without NVTX's headers";
  const Environment profiled = {{"NVTX_INJECTION64_PATH", Program("libnvtx_profiler.so")}};
  EXPECT_EQ(RunShimmed({Program("nvtx_user")}).Report()["scopes"], Json::array());
  EXPECT_THAT(RunPlain({Program("nvtx_user")}, profiled).out, HasSubstr("pushed step\npopped"));
  for (Environment settings : {Environment{}, profiled}) {
    const std::string plain = RunPlain({Program("nvtx_user")}, settings).out;
    settings["CUMEMSHIM_NVTX"] = "on";
    const Outcome run = RunShimmed({Program("nvtx_user")}, settings);
    EXPECT_EQ(run.out, plain);
    const Json scopes = run.Report()["scopes"];
    EXPECT_EQ(scopes.size(), 2);
    EXPECT_EQ(WithField(scopes, "name", "step")["peak_in_use"], 4 * kMiB);
    EXPECT_EQ(WithField(scopes, "name", "solve")["peak_increase"], 10 * kMiB);
  }
}

}  // namespace
}  // namespace e2e
