// The functions behind include/cumemshim.h.
#define CUMEMSHIM_BUILDING_LIBRARY
#include <algorithm>

#include "include/cumemshim.h"
#include "reporter/formats/text.h"
#include "shim/pressure/callback.h"
#include "shim/process/export.h"
#include "shim/process/guard.h"
#include "shim/process/log.h"
#include "shim/process/report_paths.h"
#include "shim/process/reports.h"

namespace cumemshim {
namespace {

// Runs `work`, which returns 0 or an errno, in the C convention.
template <typename Work>
int ReturnToC(const Work& work) {
  int error = ENOMEM;
  Guard([&] { error = work(); });
  if (error == 0) return 0;
  errno = error;
  return -1;
}

}  // namespace

CUMEMSHIM_EXPORT int cumemshim_write_report(const char* path) {
  return ReturnToC([&] {
    Shim* const shim = Shim::Tracking();
    const Report report =
        MakeReport(shim, shim != nullptr ? shim->settings().fail_on : Gates{}, /*at_exit=*/false);
    if (path != nullptr) return SaveReport(report, ExpandReportPath(path));
    WriteToStderr(ToText(report, Detail::kBrief));
    return 0;
  });
}

CUMEMSHIM_EXPORT int cumemshim_get_usage(int device, cumemshim_usage* usage, std::size_t size) {
  return ReturnToC([&] {
    if (usage == nullptr) return EINVAL;
    Shim* const shim = Shim::Tracking();
    if (shim == nullptr || !shim->ledger().HasDevice(device)) return ENODEV;
    shim->fallback().RefreshAll();
    const DeviceAccount& account = shim->ledger().account(device);
    const DeviceFigures figures = account.Read();
    const cumemshim_usage known{.in_use = figures.now.in_use,
                                .reserved = figures.now.Reserved(),
                                .committed = figures.now.Committed(),
                                .peak_in_use = figures.peak.in_use,
                                .peak_reserved = figures.peak.reserved,
                                .peak_committed = figures.peak.committed,
                                .budget = account.HasBudget() ? account.budget() : 0};
    // The caller may have been built with an older or a newer header.
    std::memset(usage, 0, size);
    std::memcpy(usage, &known, std::min(size, sizeof(known)));
    return 0;
  });
}

CUMEMSHIM_EXPORT int cumemshim_set_pressure_callback(cumemshim_pressure_callback callback,
                                                     void* data) {
  return ReturnToC([&] {
    SetPressureCallback(callback, data);
    return 0;
  });
}

}  // namespace cumemshim
