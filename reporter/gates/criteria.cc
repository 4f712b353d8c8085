#include "reporter/gates/criteria.h"

#include "absl/strings/str_cat.h"
#include "reporter/files.h"
#include "reporter/formats/json.h"
#include "reporter/report_paths.h"

namespace cumemshim {
namespace {

constexpr Bytes kLargestSuppressions = kMiB;

}  // namespace

Criteria LoadCriteria(const Settings& settings, const Job& job, std::vector<std::string>& errors) {
  Criteria criteria{.gates = settings.fail_on};
  const auto load = [&](const char* setting, const std::string& pattern, const auto& use) {
    if (pattern.empty()) return;
    const std::string path = ExpandPath(pattern, job);
    try {
      use(path);
    } catch (const BadFile& problem) {
      errors.push_back(
          absl::StrCat("CUMEMSHIM_", setting, ": cannot use ", path, ": ", problem.what()));
    }
  };
  load("BASELINE", settings.baseline, [&](const std::string& path) {
    criteria.baseline = MakeBaseline(FromJson(ReadUsersFile(path, kLargestReport)).processes, job);
    criteria.baseline->path = path;
    criteria.baseline->tolerance = settings.tolerance;
  });
  load("SUPPRESSIONS", settings.suppressions, [&](const std::string& path) {
    criteria.suppressions = ParseSuppressions(ReadUsersFile(path, kLargestSuppressions));
  });
  return criteria;
}

}  // namespace cumemshim
