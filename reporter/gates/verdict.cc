#include "reporter/gates/verdict.h"

#include <algorithm>

namespace cumemshim {
namespace {

bool HasLost(const Report& report) {
  return report.at_exit && !std::all_of(report.leaks.begin(), report.leaks.end(),
                                        [](const Finding& leak) { return leak.IsReferenced(); });
}

bool HasRegressed(const Report& report) {
  return report.baseline &&
         std::any_of(report.baseline->peaks.begin(), report.baseline->peaks.end(),
                     [](const PeakChange& peak) { return peak.Exceeds(); });
}

bool HasSpilled(const Report& report) {
  return std::any_of(report.devices.begin(), report.devices.end(),
                     [](const DeviceReport& device) { return device.spill.peak != 0; });
}

}  // namespace

constexpr std::array<Gate, 7> kGates = {{
    {"leak", &Gates::leak,
     [](const Report& report) { return report.at_exit && !report.leaks.empty(); }},
    {"lost", &Gates::lost, HasLost},
    {"growth", &Gates::growth, [](const Report& report) { return !report.growth.empty(); }},
    {"oom", &Gates::oom, [](const Report& report) { return report.event_counts.ooms != 0; }},
    {"regression", &Gates::regression, HasRegressed},
    {"bad_free", &Gates::bad_free,
     [](const Report& report) { return report.event_counts.bad_frees != 0; }},
    {"spill", &Gates::spill, HasSpilled},
}};

void ApplyCriteria(const Criteria& criteria, Report& report) {
  Suppress(criteria.suppressions, report);
  if (criteria.baseline) report.baseline = CompareWithBaseline(*criteria.baseline, report);
  bool any_finding =
      report.event_counts.warnings != 0 || !report.blind_spots.empty() || report.died;
  for (const Gate& gate : kGates) {
    const bool found = gate.finds(report);
    any_finding |= found;
    if (!(criteria.gates.*gate.is_set)) continue;
    report.gates.emplace_back(gate.name);
    if (found) report.failed_gates.emplace_back(gate.name);
  }
  // A run that was not observed must never pass as a run in which nothing was found.
  if (criteria.gates.Any() && report.at_exit && (report.devices.empty() || report.missed_calls))
    report.failed_gates.emplace_back("unobserved");
  report.verdict = !report.failed_gates.empty() ? "fail" : any_finding ? "warn" : "pass";
}

}  // namespace cumemshim
