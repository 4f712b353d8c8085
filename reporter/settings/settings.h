// This header turns the text of the CUMEMSHIM_* variables into a Settings value. settings.inc
// describes each setting.
//
// The shim calls it at start-up, and the command calls it to check its flags. It does not read the
// environment itself, so both get the same results and the same errors. It has no shared state and
// takes no lock.
#pragma once

#include <cstdlib>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "pool/base/units.h"
#include "pool/model/frame.h"
#include "pool/model/kinds.h"
#include "reporter/settings/report_format.h"

namespace cumemshim {

inline constexpr std::string_view kSettingPrefix = "CUMEMSHIM_";
// `cumemshim run` sets these two to tell each process where to leave its report; see RunMailbox.
inline constexpr const char* kRunDirVariable = "CUMEMSHIM_RUN_DIR";
inline constexpr const char* kRunOverflowVariable = "CUMEMSHIM_RUN_OVERFLOW";
// A process exits with this status if a setting is wrong.
inline constexpr int kBadSettingStatus = 2;
inline constexpr std::size_t kMaxGroupNameBytes = 100;

enum class LogLevel { kOff, kWarn, kInfo, kDebug };

constexpr const char* EnumName(PoolMode mode) {
  return mode == PoolMode::kTrack ? "track" : mode == PoolMode::kCache ? "cache" : "arena";
}

// A BudgetRule is one item of CUMEMSHIM_BUDGET, such as "0=4GiB".
struct BudgetRule {
  // This is an ordinal or the start of a UUID in lower case. It is empty in the rule for every GPU.
  std::string gpu;
  Limit limit;

  // Returns whether the rule names this GPU in particular.
  bool Names(int ordinal, std::string_view uuid) const;
};

// Gates says which kinds of finding fail the run.
struct Gates {
  bool leak = false;
  bool growth = false;
  bool oom = false;
  bool bad_free = false;
  bool regression = false;
  bool lost = false;
  bool spill = false;

  bool Any() const { return leak || lost || growth || oom || bad_free || regression || spill; }
};

struct Settings {
  std::vector<BudgetRule> budgets;
  std::optional<Limit> host_budget;
  std::optional<Limit> min_available;
  std::string system_root;  // An empty root stands for /.
  std::string group;
  int fail_nth = 0;
  bool keeps_state = true;
  std::string state_dir;  // An empty folder stands for the default one.
  Limit warn{.share = 0.9};
  OomPolicies on_oom;
  std::optional<Limit> spill_limit;
  Gates fail_on;
  int exit_code = 86;
  std::vector<std::string> reports;
  int refresh_seconds = 2;
  std::string baseline;
  Limit tolerance{.share = 0.05};  // The share may be above 1.
  std::string suppressions;
  // The default is this deep because cuDNN under PyTorch is some 40 frames from the caller's code.
  int stack_depth = 64;
  PoolMode pool = PoolMode::kTrack;
  Limit pool_idle{.share = 0.1};
  bool defers_frees = false;
  bool nvtx = false;
  bool cupti = false;
  bool frameworks = true;
  LogLevel log = LogLevel::kInfo;
  std::string run_dir;
  std::string run_overflow;

  // A framework's memory is known by its stacks.
  bool SeesInsideFrameworks() const { return frameworks && stack_depth != 0; }
  // Returns the budget of a GPU with `total` bytes, or kUnlimited if it has none. A rule that names
  // the GPU overrides the rule for every GPU.
  Bytes BudgetFor(int ordinal, std::string_view uuid, Bytes total) const;
};

struct ParsedSettings {
  Settings settings;
  // Each error and warning is a whole sentence. If there is any error, the program must not run.
  std::vector<std::string> errors;
  std::vector<std::string> warnings;
};

using Variables = std::map<std::string, std::string>;

// Returns the CUMEMSHIM_* entries of a list shaped like `environ`, which may be null.
Variables OurVariables(const char* const* environment);
// A ~ at the start of a path stands for `home`, which may be null.
ParsedSettings ParseSettings(const Variables& variables, const char* home = std::getenv("HOME"));

// A SettingInfo describes one setting, for the command's flags and help.
struct SettingInfo {
  const char* name;  // The name lacks the CUMEMSHIM_ prefix.
  const char* heading;
  const char* placeholder;
  const char* description;
};
std::span<const SettingInfo> AllSettings();

}  // namespace cumemshim
