// Who held memory at the peak, and the scopes' peaks.
#include <algorithm>
#include <map>

#include "absl/strings/str_cat.h"
#include "reporter/findings/origin.h"
#include "reporter/formats/phrases.h"
#include "reporter/formats/text.h"

namespace cumemshim {
namespace {

constexpr std::size_t kBriefPeaks = 3;
constexpr std::size_t kFullPeaks = 20;

void AddOpaqueCaches(const Report& report, Lines& lines) {
  std::map<std::string, Bytes> by_owner;
  for (const Finding& holder : report.peak_holders) {
    if (IsCachingAllocator(holder.origin.owner) && !IsTensor(holder))
      by_owner[holder.origin.owner] += holder.bytes;
  }
  for (const auto& [owner, bytes] : by_owner) {
    lines.push_back(absl::StrCat("peak  ", FormatBytes(bytes), " is what ", owner,
                                 " took from CUDA; how much of that it used cannot be seen"));
  }
}

std::string ScopeLine(const ScopeFigures& scope) {
  const auto change = static_cast<Bytes>(scope.net_change);
  return absl::StrCat(
      "scope ", scope.name, scope.count > 1 ? " (" + Count(scope.count, "time") + ")" : "",
      ": peak ", FormatBytes(scope.peak_in_use), " in use, ", FormatBytes(scope.peak_increase),
      " above its start; net change ",
      scope.net_change < 0 ? "-" + FormatBytes(-change) : "+" + FormatBytes(change));
}

}  // namespace

void AddPeaks(const Report& report, Detail detail, Lines& lines) {
  // A framework's tensors do not leak, so for its users the peak is the finding.
  const bool has_tensors =
      std::any_of(report.devices.begin(), report.devices.end(),
                  [](const DeviceReport& device) { return device.frameworks.pytorch.has_value(); });
  if (has_tensors || detail == Detail::kFull) {
    for (const Finding& holder :
         FirstOf(report.peak_holders, detail == Detail::kFull ? kFullPeaks : kBriefPeaks))
      lines.push_back(absl::StrCat("peak  ", AmountAndPlace(holder)));
  }
  AddOpaqueCaches(report, lines);
  for (const ScopeFigures& scope :
       FirstOf(report.scopes, detail == Detail::kFull ? SIZE_MAX : kBriefPeaks))
    lines.push_back(ScopeLine(scope));
}

}  // namespace cumemshim
