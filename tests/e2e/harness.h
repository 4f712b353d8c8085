// Runs a program under the shim in a folder of its own, on the simulated driver or, with --gpu, on
// the real one. Reports are read as plain JSON, not through the product's reader.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdint>
#include <filesystem>
#include <map>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

namespace e2e {

using Json = nlohmann::json;
using Environment = std::map<std::string, std::string>;
using Arguments = std::vector<std::string>;
using ::testing::HasSubstr;
using ::testing::Not;

inline constexpr std::uint64_t kKiB = 1024;
inline constexpr std::uint64_t kMiB = 1024 * kKiB;
inline constexpr std::uint64_t kGiB = 1024 * kMiB;

bool OnGpu();
#define SIMULATED_ONLY() \
  if (e2e::OnGpu()) GTEST_SKIP() << "needs the simulated driver"
#define GPU_ONLY() \
  if (!e2e::OnGpu()) GTEST_SKIP() << "needs a real GPU: see tools/gpu-suite"
// Whether `unshare -rm` gives a test mounts of its own.
bool CanMount();
#define NEEDS_MOUNTS() \
  if (!e2e::CanMount()) GTEST_SKIP() << "needs the right to mount a tmpfs"

// Of the build tree or the GPU suite's folder.
std::string Root();
std::string Program(const std::string& name);
std::string Library();
std::string Command();
// What tools/setup installs.
std::string PythonHome(const std::string& version);
// A new folder, removed when the tests end.
std::filesystem::path NewFolder();
std::string ReadText(const std::filesystem::path& path);
// In a new folder. Returns its path.
std::string NewFile(const std::string& contents);

struct Outcome {
  int status = 0;  // 128 + N after signal N.
  std::string out;
  std::string err;
  std::filesystem::path folder;

  // The last "name=value" that the program printed.
  std::uint64_t Fact(const std::string& name) const;
  // Checks that its tables add up. The exit report is "exit".
  Json Report(const std::string& name = "exit") const;
  // The `now` of one GPU at a checkpoint.
  Json Now(const std::string& checkpoint, int device = 0) const;
  // Compares committed with NVML at every checkpoint, of which there must be some.
  void ExpectCommittedEqualsNvml() const;
};

// Without the shim. LD_PRELOAD in `environment` goes in front of the simulated kernel.
Outcome RunPlain(Arguments arguments, Environment environment = {});
// With the shim, writing exit.json unless `environment` says otherwise.
Outcome RunShimmed(const Arguments& arguments, Environment environment = {});
// Fails the test if the scenario crashes, hangs or fails a check of its own. It may be killed.
Outcome RunScenario(const std::string& name, const Environment& environment = {});
// For a scenario that must end in abort().
Outcome RunToAbort(const std::string& name, const Environment& environment = {});
// RunScenario, expecting status 0 and committed equal to NVML at every checkpoint.
Outcome RunExactly(const std::string& name, const Environment& environment = {});
// RunShimmed, with NVML polled from outside for the fact "watched_peak".
Outcome RunWatched(Arguments arguments, Environment environment);
Outcome Cumemshim(Arguments arguments, const Environment& environment = {});
// `cumemshim report --format json` on the one state file that a run left.
Json StateOf(const Outcome& run);
Environment Budget(const std::string& size);
// With a second preload after the shim.
Environment Behind(const std::string& library, Environment settings = {});
// The suite runs in whichever CUMEMSHIM_POOL it is given.
std::string Mode();
// Returns whether it was also given CUMEMSHIM_POOL_FREE=defer.
bool DefersFrees();
// For a test of what the driver itself does with blocks.
Environment Tracked(Environment settings = {});
// A simulated board with files of its own, and any other settings.
Environment OnBoard(const std::string& board, Environment settings = {});

int CountOf(const std::string& text, const std::string& part);
std::uint64_t Number(const Json& value);
// The entry of a report's list whose user frame is on `line`; fails the test if there is none.
Json AtLine(const Json& list, std::uint64_t line);
Json WithField(const Json& list, const std::string& field, const Json& value);

}  // namespace e2e
