// This file writes what CUMEMSHIM_ON_OOM did to keep the program alive, or could have done.
#include <algorithm>
#include <map>

#include "absl/strings/str_cat.h"
#include "reporter/formats/headings.h"
#include "reporter/formats/text.h"
#include "reporter/formats/text_util.h"

namespace cumemshim {
namespace {

constexpr std::size_t kBriefSpills = 3;

// Adds up the sites of one GPU that would print as the same line, and returns the largest first.
std::vector<SpillFinding> SpillsByLocation(const Report& report, int device,
                                           const Headings& headings) {
  std::vector<SpillFinding> places;
  std::map<std::string, std::size_t> index_of;
  for (const SpillFinding& spill : report.spills) {
    if (spill.device != device) continue;
    const auto [entry, is_new] = index_of.try_emplace(headings.Of(spill.origin), places.size());
    if (is_new) {
      places.push_back(spill);
    } else {
      SpillFinding& same = places[entry->second];
      same.bytes += spill.bytes;
      same.seconds = std::max(same.seconds, spill.seconds);
    }
  }
  std::stable_sort(places.begin(), places.end(),
                   [](const Finding& a, const Finding& b) { return a.bytes > b.bytes; });
  return places;
}

}  // namespace

void AddSpills(const Report& report, Detail detail, Lines& lines) {
  for (const DeviceReport& device : report.devices) {
    const Spill& spill = device.spill;
    if (spill.peak == 0) continue;
    const Headings headings(report.spills, report.peak_holders);
    lines.push_back(absl::StrCat(
        "spill GPU ", device.index, ": up to ", FormatBytes(spill.peak), " lay in host RAM, for ",
        FormatDuration(spill.seconds), " of the run's ", FormatDuration(report.seconds),
        "; it needed ", RoundUp(device.needed.value_or(0), kMiB) / kMiB, "MiB not to spill"));
    const std::vector<SpillFinding> places = SpillsByLocation(report, device.index, headings);
    for (const SpillFinding& place :
         FirstN(places, detail == Detail::kFull ? places.size() : kBriefSpills)) {
      lines.push_back(
          absl::StrCat(kIndent, "  up to ", FormatBytes(std::min(place.bytes, spill.peak)), " for ",
                       FormatDuration(place.seconds), " from ", headings.Of(place.origin)));
    }
  }
}

void AddReclaims(const Report& report, Lines& lines) {
  for (const DeviceReport& device : report.devices) {
    if (device.reclaimed.count == 0) continue;
    lines.push_back(
        absl::StrCat("note  GPU ", device.index, ": ", FormatBytes(device.reclaimed.bytes),
                     " of idle memory was reclaimed for ",
                     FormatCount(device.reclaimed.count, "call"), " that had run short"));
  }
}

void AddWayToSurvive(const OomContextReport& oom_context, Lines& lines) {
  if (!oom_context.cannot_reclaim_from.empty()) {
    lines.push_back(absl::StrCat(kIndent, "not reclaimed: ", oom_context.cannot_reclaim_from,
                                 " has no way to give its idle memory back"));
  }
  if (oom_context.would_survive_with.empty()) return;
  lines.push_back(absl::StrCat(
      kIndent, "to survive: CUMEMSHIM_ON_OOM=", oom_context.would_survive_with,
      oom_context.would_survive_with == "reclaim"
          ? " empties the idle caches and tries again"
          : " serves what does not fit from host RAM, slowly, and tells what the whole run needs"));
}

}  // namespace cumemshim
