// The functions behind include/cumemshim.h. The program may call them from any thread.
#define CUMEMSHIM_BUILDING_LIBRARY
#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <iterator>
#include <optional>
#include <string>

#include "absl/functional/function_ref.h"
#include "include/cumemshim.h"
#include "reporter/findings/merge.h"
#include "reporter/formats/text.h"
#include "reporter/io/files.h"
#include "reporter/io/report_paths.h"
#include "reporter/settings/size.h"
#include "shim/core/shim.h"
#include "shim/entry/startup.h"
#include "shim/frameworks/census.h"
#include "shim/frameworks/matched_allocator.h"
#include "shim/intercept/pressure_callback.h"
#include "shim/os/export.h"
#include "shim/os/guard.h"
#include "shim/os/large_stack.h"
#include "shim/os/log.h"
#include "shim/os/quiet_io.h"
#include "shim/reporting/reports.h"

namespace cumemshim {
namespace {

// Runs `work`, which returns 0 or an errno. Returns 0, or else sets errno and returns -1.
template <typename Work>
int ReturnToC(const Work& work) {
  // A signal handler, or an exit handler that one has led to, may find our locks held by its
  // thread.
  int error = InBookkeeping() ? EDEADLK : ENOMEM;
  if (!InBookkeeping()) Guard([&] { error = work(); });
  if (error == 0) return 0;
  errno = error;
  return -1;
}

// Does the same for work that names call sites, which needs a large stack.
int ReportToC(absl::FunctionRef<int()> work) {
  return ReturnToC([&] {
    int error = 0;
    RunOnLargeStack([&] { error = work(); });
    return error;
  });
}

Summary ReportOfThisMoment() {
  Shim* const shim = TrackingShim();
  const Configuration none{.job = ThisJob()};
  return SummaryOf(
      MakeReport(shim, shim != nullptr ? shim->configuration : none, /*at_exit=*/false));
}

// The caller may have been built with an older or a newer header.
template <typename Known>
void CopyOut(const Known& known, Known* out, std::size_t size) {
  std::memset(out, 0, size);
  std::memcpy(out, &known, std::min(size, sizeof(known)));
}

}  // namespace

CUMEMSHIM_EXPORT int cumemshim_write_report(const char* path) {
  return ReportToC([&] {
    const Summary report = ReportOfThisMoment();
    if (path != nullptr) return SaveReport(report, ExpandPath(path, report.processes[0].job));
    Print(ToText(report, Detail::kBrief));
    return 0;
  });
}

// The Python package calls this to get a report and its short text from one snapshot. No file
// extension selects the short text.
CUMEMSHIM_EXPORT int cumemshim_write_report_and_summary(const char* path,
                                                        const char* summary_path) {
  return ReportToC([&] {
    const Summary report = ReportOfThisMoment();
    const int error = SaveReport(report, path);
    const QuietIo quiet;
    return error != 0 ? error : WriteFileAtomically(summary_path, ToText(report, Detail::kBrief));
  });
}

// The Python package calls this before it asks for a report.
CUMEMSHIM_EXPORT int cumemshim_take_census() {
  TakeCensusNow();
  return 0;
}

CUMEMSHIM_EXPORT void cumemshim_pool_growing(int is_growing) {
  SetSegmentTaker(is_growing != 0 ? std::optional(Framework::kOwnPool) : std::nullopt);
}

CUMEMSHIM_EXPORT void cumemshim_pool_allocated(const void* block, std::size_t size) {
  RecordMatchedBlock(Framework::kOwnPool, AddressOf(block), size);
}

CUMEMSHIM_EXPORT void cumemshim_pool_freed(const void* block) {
  ForgetMatchedBlock(Framework::kOwnPool, AddressOf(block));
}

CUMEMSHIM_EXPORT int cumemshim_get_usage(int device, cumemshim_usage* usage, std::size_t size) {
  return ReturnToC([&] {
    if (usage == nullptr) return EINVAL;
    Shim* const shim = TrackingShim();
    if (shim == nullptr || !shim->ledger().HasDevice(device)) return ENODEV;
    shim->fallback.RefreshAll();
    const CommittedAccount& account = shim->ledger().account(device);
    const DeviceFigures figures = account.Read();
    const cumemshim_usage known{.in_use = figures.now.in_use,
                                .reserved = figures.now.Reserved(),
                                .committed = figures.now.Committed(),
                                .peak_in_use = figures.peak.in_use,
                                .peak_reserved = figures.peak.reserved,
                                .peak_committed = figures.peak.committed,
                                .budget = account.HasBudget() ? account.budget() : 0,
                                .framework_cache = figures.now.framework_cache};
    CopyOut(known, usage, size);
    return 0;
  });
}

CUMEMSHIM_EXPORT std::int64_t cumemshim_begin_scope(const char* name) {
  std::int64_t number = 0;
  const int result = ReturnToC([&] {
    Shim* const shim = GetOrCreateShim();
    if (name == nullptr || shim == nullptr) return name == nullptr ? EINVAL : ENODEV;
    number = shim->pool.scopes().Begin(name);
    return number != 0 ? 0 : ENOSPC;
  });
  return result == 0 ? number : result;
}

CUMEMSHIM_EXPORT int cumemshim_end_scope(std::int64_t number, cumemshim_scope* scope,
                                         std::size_t size) {
  return ReturnToC([&] {
    Shim* const shim = GetOrCreateShim();
    const std::optional<ScopeFigures> ended =
        shim != nullptr ? shim->pool.scopes().End(number) : std::nullopt;
    if (!ended) return EINVAL;
    if (scope != nullptr)
      CopyOut({ended->peak_in_use, ended->peak_increase, ended->net_change, ended->peak_committed},
              scope, size);
    return 0;
  });
}

CUMEMSHIM_EXPORT std::int64_t cumemshim_begin_leak_check() {
  std::int64_t number = 0;
  const int result = ReturnToC([&] {
    Shim* const shim = GetOrCreateShim();
    if (shim == nullptr) return ENODEV;
    number = shim->leak_checks.Begin();
    return number != 0 ? 0 : ENOSPC;
  });
  return result == 0 ? number : result;
}

CUMEMSHIM_EXPORT std::int64_t cumemshim_end_leak_check(std::int64_t number, char* text,
                                                       std::size_t size) {
  std::int64_t leaks = 0;
  const int result = ReportToC([&] {
    Shim* const shim = GetOrCreateShim();
    const std::optional<Report> report =
        shim != nullptr ? shim->leak_checks.End(number, shim->configuration.criteria)
                        : std::nullopt;
    if (!report) return EINVAL;
    leaks = std::ssize(report->leaks);
    if (text == nullptr || size == 0) return 0;
    Lines lines;
    AddLeaks(*report, Detail::kBrief, lines);
    const std::string all = JoinLines(lines);
    text[all.copy(text, size == 1 ? 0 : all.rfind('\n', size - 2) + 1)] = '\0';
    return 0;
  });
  return result == 0 ? leaks : result;
}

CUMEMSHIM_EXPORT int cumemshim_end_warm_up() {
  return ReturnToC([] {
    if (Shim* const shim = TrackingShim()) shim->ledger().EndWarmUp();
    return 0;
  });
}

CUMEMSHIM_EXPORT std::int64_t cumemshim_parse_size(const char* text) {
  std::optional<Limit> limit;
  const int result = ReturnToC([&] {
    std::string problem;
    if (text != nullptr) limit = ParseLimit(TrimValue(text), problem);
    return limit && limit->bytes <= INT64_MAX ? 0 : EINVAL;
  });
  return result == 0 && limit ? static_cast<std::int64_t>(limit->bytes) : -1;
}

CUMEMSHIM_EXPORT int cumemshim_set_pressure_callback(cumemshim_pressure_callback callback,
                                                     void* data) {
  return ReturnToC([&] {
    SetPressureCallback(callback, data);
    return 0;
  });
}

}  // namespace cumemshim
