// PyTorch's tensors in the ledger: with a stand-in for its allocator, and on a GPU with itself.
#include "tests/e2e/harness.h"

namespace e2e {
namespace {

Environment StandIn(Environment settings = {}) {
  settings["TORCH_FOLDER"] = Program("");
  return settings;
}

// Returns the four figures that torch.cuda has too.
Json PytorchOf(const Json& report) {
  Json figures;
  for (const char* name : {"allocated", "reserved", "peak_allocated", "peak_reserved"})
    figures[name] = report["devices"][0]["frameworks"].at("pytorch").at(name);
  return figures;
}

TEST(Tensors, AreInUseInPlaceOfTheirSegments) {
  const Outcome run =
      RunExactly("TensorsAndCache", StandIn({{"CUMEMSHIM_FAIL_ON", "leak,growth"}}));
  EXPECT_EQ(run.Report("first")["devices"][0]["at_peak"], run.Now("first"));
  EXPECT_EQ(run.Report("first")["devices"][0]["peak"]["in_use"], kMiB);
  const std::uint64_t tensors = kMiB + 4 * kKiB;
  EXPECT_EQ(run.Now("cached")["in_use"], tensors + 2 * kMiB);
  EXPECT_EQ(run.Now("cached")["breakdown"]["framework_cache"], 360 * kMiB - tensors);
  for (const char* moment : {"emptied", "exit"}) {
    EXPECT_EQ(PytorchOf(run.Report(moment)), (Json{{"allocated", tensors},
                                                   {"reserved", 320 * kMiB},
                                                   {"peak_allocated", 301 * kMiB},
                                                   {"peak_reserved", 360 * kMiB}}))
        << moment;
  }
  const Json report = run.Report();
  EXPECT_EQ(report["devices"][0]["peak"]["in_use"], 301 * kMiB);
  EXPECT_EQ(report["scopes"].at(0)["peak_in_use"], 301 * kMiB);
  EXPECT_EQ(report["scopes"].at(0)["net_change"], tensors);
  EXPECT_EQ(AtLine(report["peak_holders"], run.Fact("spike"))["bytes"], 300 * kMiB);
  EXPECT_EQ(AtLine(report["retained"], run.Fact("weights"))["reason"], "tensor");
  EXPECT_EQ(WithField(report["retained"], "reason", "cache")["bytes"], 320 * kMiB - tensors);
}

TEST(Tensors, AreLiveInARunningProcessAndTheirCacheIsNoSiteInADiff) {
  const Outcome run = RunScenario("TensorsAndCache", StandIn());
  const std::string first = run.folder / "first.json";
  EXPECT_THAT(Cumemshim({"report", first}).out, HasSubstr("live  1.00 MiB in 1 tensor from"));
  const Outcome diff = Cumemshim({"diff", first, run.folder / "cached.json"});
  EXPECT_THAT(diff.out, HasSubstr("live  +4.00 KiB from"));
  EXPECT_THAT(diff.out, testing::Not(HasSubstr("gone")));
}

TEST(Tensors, ThatPinASegmentAreNamed) {
  const Outcome run = RunScenario("TensorsAndCache", StandIn());
  const Json cached = run.Report("cached");
  std::uint64_t reserved = 0;
  for (const Json& allocator : cached["fragmentation"]) reserved += Number(allocator["reserved"]);
  EXPECT_EQ(reserved, run.Now("cached")["reserved"]);
  EXPECT_EQ(WithField(cached["fragmentation"], "allocator", "PyTorch cache")["releasable"],
            40 * kMiB);
  const Json cache = WithField(run.Report()["fragmentation"], "allocator", "PyTorch cache");
  EXPECT_EQ(cache["trapped"], 319 * kMiB - 4 * kKiB);
  EXPECT_EQ(cache["largest_free"], 300 * kMiB - 4 * kKiB);
  EXPECT_EQ(cache["held_by"].at(0), AtLine(cache["held_by"], run.Fact("small")));
  EXPECT_EQ(cache["held_by"].at(0)["traps"], 300 * kMiB - 4 * kKiB);
}

TEST(Tensors, ThatTrapTheMemoryAreBlamedForAnOom) {
  const Outcome run = RunScenario("SmallTensorPinsASegment", StandIn(Budget("2GiB")));
  const Json oom = run.Report()["events"].back();
  EXPECT_EQ(oom["trapped"], kGiB - 2 * kMiB);
  EXPECT_THAT(run.err,
              HasSubstr("mostly by blocks from SmallTensorPinsASegment tensor_scenarios.cc:" +
                        std::to_string(run.Fact("small"))));
  EXPECT_THAT(run.err, Not(HasSubstr("empty_cache")));
}

TEST(Tensors, GrowWhereACacheDoesNot) {
  const Outcome run = RunScenario("TensorsPileUp", StandIn());
  EXPECT_EQ(run.Report()["growth"].size(), 1);
  EXPECT_EQ(AtLine(run.Report()["growth"], run.Fact("site"))["kind"], "tensor");
  EXPECT_EQ(RunScenario("TensorsPileUp", StandIn({{"FIXED", "1"}})).Report()["verdict"], "pass");
}

TEST(Tensors, WithoutStacksAreNotCountedTwice) {
  const Outcome run = RunScenario("TensorsAndCache", StandIn({{"CUMEMSHIM_STACKS", "0"}}));
  EXPECT_EQ(run.Now("cached")["in_use"], 362 * kMiB);
  EXPECT_EQ(run.Report()["devices"][0]["frameworks"], Json::object());
}

TEST(Tensors, AreInTheStateFile) {
  SIMULATED_ONLY();
  const Json state = StateOf(RunScenario("GrowingTensors", OnBoard("orin")));
  EXPECT_EQ(PytorchOf(state)["allocated"], state["devices"][0]["now"]["in_use"]);
  EXPECT_GT(state["devices"][0]["now"]["breakdown"]["framework_cache"], kGiB);
}

TEST(Tensors, PrivatePoolsPinnedRoundingAndExpandableRequestsAreToldTruly) {
  const Outcome run =
      RunExactly("PrivatePoolsPinningAndPieces",
                 Tracked({{"TORCH_FOLDER", Program("")}, {"CUMEMSHIM_BUDGET", "2GiB"}}));
  const Json idle = run.Report("idle");
  EXPECT_EQ(WithField(idle["fragmentation"], "allocator", "PyTorch cache")["releasable"],
            60 * kMiB);
  EXPECT_EQ(PytorchOf(run.Report("emptied"))["reserved"], 500 * kMiB);
  EXPECT_EQ(idle["host"]["pinned_rounding"], 31 * kMiB);
  const Json oom = run.Report()["events"].back();
  EXPECT_EQ(oom["requested"], 3 * kGiB);
  EXPECT_EQ(oom["shortfall"], kGiB + Number(run.Now("emptied")["committed"]));
}

class Pytorch : public testing::Test {
 protected:
  void SetUp() override {
    GPU_ONLY();
    static const bool is_there =
        RunPlain({"python3", "-c", "import importlib.util as u; assert u.find_spec('torch')"})
            .status == 0;
    if (!is_there) GTEST_SKIP() << "needs PyTorch";
  }
  static Outcome Run(const std::string& program, Environment settings = {}) {
    Outcome run = RunShimmed({"python3", Program("tensors.py"), program}, std::move(settings));
    EXPECT_EQ(run.status, 0) << run.err;
    return run;
  }
  static Environment Gated(const char* allocator = "") {
    return {{"CUMEMSHIM_FAIL_ON", "leak,growth,bad_free"}, {"PYTORCH_CUDA_ALLOC_CONF", allocator}};
  }
  static void ExpectOwnFigures(const Outcome& run, bool with_peaks = true) {
    run.ExpectCommittedEqualsNvml();
    for (const auto& entry : std::filesystem::directory_iterator(run.folder)) {
      if (entry.path().extension() != ".torch") continue;
      Json own = Json::parse(ReadText(entry.path()));
      if (!with_peaks) own["peak_allocated"] = own["peak_reserved"] = nullptr;
      EXPECT_EQ(PytorchOf(run.Report(entry.path().stem())), own) << entry.path().stem();
    }
  }
};

TEST_F(Pytorch, ACnnGivesItsOwnFiguresWithEachAllocator) {
  for (const std::string allocator : {"", "expandable_segments:True", "backend:cudaMallocAsync"}) {
    SCOPED_TRACE(allocator);
    const Outcome run = Run("cnn", Gated(allocator.c_str()));
    ExpectOwnFigures(run, /*with_peaks=*/!allocator.starts_with("backend"));
    EXPECT_GT(AtLine(run.Report()["peak_holders"], run.Fact("forward"))["bytes"], 100 * kMiB);
    if (allocator.starts_with("backend")) continue;
    const Json cache =
        WithField(run.Report("trained")["fragmentation"], "allocator", "PyTorch cache");
    EXPECT_EQ(cache["in_use"], PytorchOf(run.Report("trained"))["allocated"]);
    EXPECT_EQ(Number(cache["reserved"]) - Number(cache["releasable"]),
              PytorchOf(run.Report("emptied"))["reserved"]);
    EXPECT_GT(AtLine(run.Report("trained")["retained"], run.Fact("backward"))["bytes"], 40 * kMiB);
  }
}

TEST_F(Pytorch, RolesAreWithinTwoPercentOfTheModelsOwnSums) {
  for (const char* program : {"trainer", "lightning", "compiled", "momentum"}) {
    SCOPED_TRACE(program);
    const Outcome run = RunShimmed({"python3", Program("roles.py"), program});
    ASSERT_EQ(run.status, 0) << run.err;
    const Json roles = run.Report("step")["devices"][0]["frameworks"]["pytorch"]["roles"];
    for (const char* role : {"parameters", "gradients", "optimizer"})
      EXPECT_NEAR(roles[role], run.Fact(role), run.Fact(role) * 0.02) << role;
  }
}

TEST_F(Pytorch, ATransformerIsCleanCompiledGraphedAndProfiled) {
  const Outcome run = Run("transformer", Gated());
  ExpectOwnFigures(run);
  EXPECT_GT(run.Fact("profiled_allocations"), 100);
}

TEST_F(Pytorch, WhatIsCalledReleasableIsWhatEmptyingGives) {
  const Outcome run = Run("private_pools");
  const Json idle = run.Report("idle");
  EXPECT_EQ(
      WithField(idle["fragmentation"], "allocator", "PyTorch cache")["releasable"],
      Number(PytorchOf(idle)["reserved"]) - Number(PytorchOf(run.Report("emptied"))["reserved"]));
  EXPECT_GT(PytorchOf(run.Report("emptied"))["reserved"], 700 * kMiB);
  EXPECT_EQ(idle["host"]["pinned_rounding"], 31 * kMiB);
}

TEST_F(Pytorch, AnExpandableSegmentsOomIsOfTheWholeTensor) {
  const Outcome run = Run("too_large", {{"CUMEMSHIM_BUDGET", "2GiB"},
                                        {"PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True"}});
  EXPECT_THAT(run.err, HasSubstr("OOM   GPU 0: 1.75 GiB refused by the budget"));
  EXPECT_EQ(run.Report()["events"].back()["recovered"], false);
}

TEST_F(Pytorch, ItsProfilerStillSeesKernelsAndMemory) {
  const Outcome run = Run("profiled", Gated());
  ExpectOwnFigures(run);
  EXPECT_EQ(run.Fact("kernels"), 20);
  EXPECT_EQ(run.Fact("bytes"), 20 * 4 * kMiB);
}

TEST_F(Pytorch, TensorsCacheAndContextAreOneSum) {
  const Outcome run = Run("growing_sizes");
  ExpectOwnFigures(run);
  EXPECT_GT(run.Now("largest")["breakdown"]["framework_cache"], kGiB);
  EXPECT_EQ(AtLine(run.Report()["peak_holders"], run.Fact("pair"))["count"], 2);
  EXPECT_THAT(run.err, HasSubstr("in 2 tensors from growing_sizes tensors.py:"));
}

TEST_F(Pytorch, KeptResultsGrowFromTheirLine) {
  const Outcome run = Run("keeps_results");
  EXPECT_EQ(AtLine(run.Report()["growth"], run.Fact("site"))["kind"], "tensor");
  EXPECT_THAT(run.err, testing::ContainsRegex("grows .* tensors from detect tensors.py:"));
}

TEST_F(Pytorch, ItsOwnLimitLeavesOutTheContext) {
  const Outcome run = Run("limited");
  ExpectOwnFigures(run);
  const Json rows = run.Now("full")["breakdown"];
  EXPECT_LE(Number(rows["in_use"]) + Number(rows["framework_cache"]), 100 * kMiB);
  EXPECT_GT(rows["context"], 200 * kMiB);
  EXPECT_EQ(AtLine(run.Report("full")["retained"], run.Fact("site"))["bytes"], rows["in_use"]);
  EXPECT_GT(AtLine(run.Report("full")["hidden"], run.Fact("site"))["bytes"], 200 * kMiB);
}

TEST_F(Pytorch, SmallTensorsThatHoldAHugeSegmentAreBlamed) {
  const Outcome run = Run("pins_a_segment", Budget("6GiB"));
  const Json oom = run.Report()["events"].back();
  EXPECT_GT(oom["trapped"], 3 * kGiB);
  EXPECT_EQ(AtLine(Json::array({oom["block"]}), run.Fact("site"))["call"], "allocate");
  EXPECT_THAT(run.err, HasSubstr("mostly by blocks from pins_a_segment tensors.py:" +
                                 std::to_string(run.Fact("site"))));
}

}  // namespace
}  // namespace e2e
