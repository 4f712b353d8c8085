#include "reporter/settings/settings.h"

#include <algorithm>
#include <array>
#include <climits>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "reporter/io/report_paths.h"
#include "reporter/settings/size.h"
#include "reporter/settings/spelling.h"

namespace cumemshim {
namespace {

std::vector<std::string> SplitList(const std::string& value, const char* separators) {
  std::vector<std::string> items;
  for (const auto part : absl::StrSplit(value, absl::ByAnyChar(separators))) {
    std::string item = TrimValue(std::string(part));
    if (!item.empty()) items.push_back(std::move(item));
  }
  return items;
}

// Splits at commas like SplitList, but keeps "0=1,5G" as one item, so that the error is about the
// comma in its number.
std::vector<std::string> SplitBudgets(const std::string& value) {
  std::vector<std::string> items;
  for (const std::string& item : SplitList(value, ",")) {
    const bool continues_number = !items.empty() && absl::ascii_isdigit(items.back().back()) &&
                                  absl::ascii_isdigit(item[0]) && !absl::StrContains(item, '=');
    if (continues_number) {
      absl::StrAppend(&items.back(), ",", item);
    } else {
      items.push_back(item);
    }
  }
  return items;
}

std::optional<std::string> ParseGpuName(const std::string& text) {
  std::string name = absl::AsciiStrToLower(TrimValue(text));
  // CUDA gives a MIG instance's UUID as it does a whole GPU's.
  if (name.starts_with("mig-")) name.replace(0, 3, "gpu");
  if (int ordinal = 0; absl::SimpleAtoi(name, &ordinal) && ordinal >= 0) {
    return absl::StrCat(ordinal);
  }
  const bool is_uuid = absl::StartsWith(name, "gpu-") && name.size() > 4 &&
                       name.find_first_not_of("0123456789abcdef-", 4) == std::string::npos;
  return is_uuid ? std::optional(name) : std::nullopt;
}

std::string ParseNumber(const std::string& value, int min, int max, int& number) {
  if (absl::SimpleAtoi(value, &number) && number >= min && number <= max) return "";
  return absl::StrCat("it is not a whole number from ", min, " to ", max);
}

std::string ParsePath(const std::string& value, std::string& path) {
  path = value;
  return value.size() < PATH_MAX ? "" : "it is too long";
}

// Each function from here to ParseLog parses one setting of settings.inc. It is given a value that
// has been trimmed and is not empty. It returns what is wrong with the value, or an empty string.
std::string ParseBudget(const std::string& value, Settings& settings) {
  for (const std::string& item : SplitBudgets(value)) {
    BudgetRule rule;
    const std::size_t equals = item.find('=');
    if (equals != std::string::npos) {
      const std::optional<std::string> gpu = ParseGpuName(item.substr(0, equals));
      if (!gpu) return absl::StrCat("\"", item.substr(0, equals), "\" is no ordinal or GPU UUID");
      rule.gpu = *gpu;
    }
    std::string problem;
    const std::optional<Limit> limit = ParseLimit(item.substr(equals + 1), problem);
    if (!limit) return problem;
    rule.limit = *limit;
    if (std::any_of(settings.budgets.begin(), settings.budgets.end(),
                    [&](const BudgetRule& other) { return other.gpu == rule.gpu; })) {
      return "it gives one GPU two budgets";
    }
    settings.budgets.push_back(rule);
  }
  return settings.budgets.empty() ? "it holds no size" : "";
}

std::string ParseHostBudget(const std::string& value, Settings& settings) {
  std::string problem;
  settings.host_budget = ParseLimit(value, problem);
  return problem;
}

std::string ParseMinAvailable(const std::string& value, Settings& settings) {
  std::string problem;
  settings.min_available = ParseLimit(value, problem);
  return problem;
}

std::string ParseSystemRoot(const std::string& value, Settings& settings) {
  return ParsePath(value, settings.system_root);
}

std::string ParseGroup(const std::string& value, Settings& settings) {
  settings.group = value;
  return value.size() <= kMaxGroupNameBytes ? "" : "it is too long";
}

std::string ParseStateDir(const std::string& value, Settings& settings) {
  settings.keeps_state = !absl::EqualsIgnoreCase(value, "off");
  return settings.keeps_state ? ParsePath(value, settings.state_dir) : "";
}

std::string ParseFailNth(const std::string& value, Settings& settings) {
  return ParseNumber(value, 1, INT_MAX, settings.fail_nth);
}

std::string ParseWarn(const std::string& value, Settings& settings) {
  std::string problem;
  const bool off = absl::EqualsIgnoreCase(value, "off");
  settings.warn = off ? Limit{} : ParseLimit(value, problem).value_or(Limit{});
  return problem;
}

std::string ParseOnOom(const std::string& value, Settings& settings) {
  const std::vector<std::string> ways = SplitList(absl::AsciiStrToLower(value), ", ");
  for (const std::string& way : ways) {
    if (way == "reclaim") {
      settings.on_oom.reclaim = true;
    } else if (way == "spill") {
      settings.on_oom.spill = true;
    } else if (way != "none") {
      return absl::StrCat("there is no way \"", way, "\"");
    }
  }
  return ways.empty() ? "it names no way" : "";
}

std::string ParseSpillLimit(const std::string& value, Settings& settings) {
  std::string problem;
  settings.spill_limit = ParseLimit(value, problem);
  return problem;
}

std::string ParseFailOn(const std::string& value, Settings& settings) {
  const std::vector<std::string> gates = SplitList(absl::AsciiStrToLower(value), ", ");
  for (const std::string& gate : gates) {
    if (gate == "leak") {
      settings.fail_on.leak = true;
    } else if (gate == "lost") {
      settings.fail_on.lost = true;
    } else if (gate == "growth") {
      settings.fail_on.growth = true;
    } else if (gate == "oom") {
      settings.fail_on.oom = true;
    } else if (gate == "bad_free") {
      settings.fail_on.bad_free = true;
    } else if (gate == "regression") {
      settings.fail_on.regression = true;
    } else if (gate == "spill") {
      settings.fail_on.spill = true;
    } else if (gate != "none") {
      return absl::StrCat("there is no gate \"", gate, "\"");
    }
  }
  return gates.empty() ? "it names no gate" : "";
}

std::string ParseExitCode(const std::string& value, Settings& settings) {
  return ParseNumber(value, 1, 255, settings.exit_code);
}

std::string ParseReport(const std::string& value, Settings& settings) {
  settings.reports = SplitList(value, ",");
  for (std::string& path : settings.reports) {
    if (path == "-") path = "/dev/stdout";
    if (!FormatOfPath(path)) return absl::StrCat("the name \"", path, "\" picks no known format");
  }
  return "";
}

std::string ParseRefresh(const std::string& value, Settings& settings) {
  const std::string number = value.ends_with('s') ? value.substr(0, value.size() - 1) : value;
  return ParseNumber(number, 1, 3600, settings.refresh_seconds);
}

std::string ParseBaseline(const std::string& value, Settings& settings) {
  return ParsePath(value, settings.baseline);
}

std::string ParseSuppressionsPath(const std::string& value, Settings& settings) {
  return ParsePath(value, settings.suppressions);
}

std::string ParseTolerance(const std::string& value, Settings& settings) {
  const bool is_share = value.ends_with('%');
  double amount = 0;
  if (absl::SimpleAtod(value.substr(0, value.size() - is_share), &amount) && amount >= 0) {
    settings.tolerance = {.bytes = 0, .share = amount / 100};
    if (amount == 0 || (is_share && amount <= 1e6)) return "";
    if (!is_share && amount <= 100)
      return absl::StrCat("it has no unit; did you mean ", amount < 1 ? amount * 100 : amount,
                          "%?");
  }
  std::string problem;
  settings.tolerance = ParseLimit(value, problem).value_or(Limit{});
  return problem;
}

std::string ParseStacks(const std::string& value, Settings& settings) {
  return ParseNumber(value, 0, kMaxStackDepth, settings.stack_depth);
}

std::string ParsePool(const std::string& value, Settings& settings) {
  for (const PoolMode mode : {PoolMode::kTrack, PoolMode::kCache, PoolMode::kArena}) {
    if (absl::EqualsIgnoreCase(value, EnumName(mode))) {
      settings.pool = mode;
      return "";
    }
  }
  return "there is no such mode";
}

std::string ParsePoolIdle(const std::string& value, Settings& settings) {
  std::string problem;
  settings.pool_idle = ParseLimit(value, problem).value_or(Limit{});
  return problem;
}

std::string ParsePoolFree(const std::string& value, Settings& settings) {
  settings.defers_frees = absl::EqualsIgnoreCase(value, "defer");
  return settings.defers_frees || absl::EqualsIgnoreCase(value, "wait")
             ? ""
             : "it is neither wait nor defer";
}

std::string ParseSwitch(const std::string& value, bool& is_on) {
  const std::string word = absl::AsciiStrToLower(value);
  is_on = word == "on";
  const bool known = is_on || word == "off" || absl::SimpleAtob(word, &is_on);
  return known ? "" : "it is neither on nor off";
}

std::string ParseCupti(const std::string& value, Settings& settings) {
  return ParseSwitch(value, settings.cupti);
}

std::string ParseNvtx(const std::string& value, Settings& settings) {
  return ParseSwitch(value, settings.nvtx);
}

std::string ParseFrameworks(const std::string& value, Settings& settings) {
  return ParseSwitch(value, settings.frameworks);
}

std::string ParseLog(const std::string& value, Settings& settings) {
  for (const auto& [word, level] : {std::pair("off", LogLevel::kOff),
                                    {"warn", LogLevel::kWarn},
                                    {"info", LogLevel::kInfo},
                                    {"debug", LogLevel::kDebug}}) {
    if (absl::EqualsIgnoreCase(value, word)) {
      settings.log = level;
      return "";
    }
  }
  return "there is no such level";
}

constexpr std::array kSettings = {
#define SETTING(name, heading, parser, placeholder, description) \
  SettingInfo{#name, heading, placeholder, description},
#include "reporter/settings/settings.inc"
#undef SETTING
};
constexpr std::array kParsers = {
#define SETTING(name, heading, parser, placeholder, description) &(parser),
#include "reporter/settings/settings.inc"
#undef SETTING
};

// Returns the setting that a misspelt name most likely meant.
std::string NearestSetting(const std::string& name) {
  std::vector<std::string> names;
  names.reserve(kSettings.size());
  for (const SettingInfo& setting : kSettings) names.emplace_back(setting.name);
  return Nearest(absl::AsciiStrToUpper(name), names);
}

// A shell leaves a ~ alone inside quotes, after "--flag=" and after a comma, and so do the files of
// systemd and Docker.
void ExpandHomes(const std::string& home, ParsedSettings& parsed) {
  const auto expand = [&](std::string& path, const std::string& folder) {
    if (ExpandHome(path, folder)) return;
    parsed.errors.push_back(
        absl::StrCat("the path \"", path, "\" starts with ~, but HOME is not set"));
  };
  const std::string home_in_pattern = absl::StrReplaceAll(home, {{"%", "%%"}});
  Settings& settings = parsed.settings;
  for (std::string& pattern : settings.reports) expand(pattern, home_in_pattern);
  expand(settings.baseline, home_in_pattern);
  expand(settings.suppressions, home_in_pattern);
  expand(settings.state_dir, home);
  expand(settings.system_root, home);
}

void ParseVariable(const std::string& variable, const std::string& value, ParsedSettings& parsed) {
  const std::string name = variable.substr(kSettingPrefix.size());
  for (std::size_t i = 0; i < kSettings.size(); ++i) {
    if (name != kSettings[i].name) continue;
    const std::string problem = kParsers[i](value, parsed.settings);
    if (!problem.empty()) {
      parsed.errors.push_back(absl::StrCat(variable, "=\"", value, "\": ", problem, " (it takes ",
                                           kSettings[i].description, ")"));
    }
    return;
  }
  parsed.warnings.push_back(absl::StrCat(variable, " is not a setting and is ignored; ",
                                         "the nearest is CUMEMSHIM_", NearestSetting(name)));
}

}  // namespace

bool BudgetRule::Names(int ordinal, std::string_view uuid) const {
  return gpu == absl::StrCat(ordinal) ||
         (gpu.starts_with("gpu-") && absl::AsciiStrToLower(std::string(uuid)).starts_with(gpu));
}

Bytes Settings::BudgetFor(int ordinal, std::string_view uuid, Bytes total) const {
  Bytes budget = kUnlimited;
  for (const BudgetRule& rule : budgets) {
    if (rule.Names(ordinal, uuid)) return rule.limit.Of(total);
    if (rule.gpu.empty()) budget = rule.limit.Of(total);
  }
  return budget;
}

Variables OurVariables(const char* const* environment) {
  Variables variables;
  for (; environment != nullptr && *environment != nullptr; ++environment) {
    const std::string_view entry = *environment;
    const std::size_t equals = entry.find('=');
    if (entry.starts_with(kSettingPrefix) && equals != std::string_view::npos) {
      variables.emplace(entry.substr(0, equals), entry.substr(equals + 1));
    }
  }
  return variables;
}

ParsedSettings ParseSettings(const Variables& variables, const char* home) {
  ParsedSettings parsed;
  for (const auto& [variable, raw] : variables) {
    if (variable == kRunDirVariable) {
      parsed.settings.run_dir = raw;
    } else if (variable == kRunOverflowVariable) {
      parsed.settings.run_overflow = raw;
    } else if (const std::string value = TrimValue(raw); !value.empty()) {
      ParseVariable(variable, value, parsed);
    }
  }
  ExpandHomes(home != nullptr ? home : "", parsed);
  const Settings& settings = parsed.settings;
  if (parsed.errors.empty() && !settings.group.empty() && settings.budgets.empty() &&
      !settings.host_budget) {
    parsed.warnings.emplace_back(
        "CUMEMSHIM_GROUP does nothing without CUMEMSHIM_BUDGET or CUMEMSHIM_HOST_BUDGET");
  }
  if (parsed.errors.empty() && settings.defers_frees && settings.pool == PoolMode::kTrack) {
    parsed.warnings.emplace_back(
        "CUMEMSHIM_POOL_FREE=defer does nothing without CUMEMSHIM_POOL=cache or arena");
  }
  if (parsed.errors.empty() && settings.spill_limit && !settings.on_oom.spill) {
    parsed.warnings.emplace_back(
        "CUMEMSHIM_SPILL_LIMIT does nothing without CUMEMSHIM_ON_OOM=spill");
  }
  if (parsed.errors.empty() && settings.fail_on.regression && settings.baseline.empty()) {
    parsed.errors.emplace_back(
        "CUMEMSHIM_FAIL_ON has regression, which needs an earlier JSON report in "
        "CUMEMSHIM_BASELINE");
  }
  return parsed;
}

std::span<const SettingInfo> AllSettings() { return kSettings; }

}  // namespace cumemshim
