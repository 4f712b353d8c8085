#include "reporter/findings/verdict.h"

namespace cumemshim {

void Judge(const Gates& gates, Report& report) {
  bool any_finding =
      report.event_counts.warnings != 0 || !report.blind_spots.empty() || report.died;
  const auto check = [&](const char* gate, bool set, bool found) {
    any_finding |= found;
    if (set && found) report.failed_gates.emplace_back(gate);
  };
  check("leak", gates.leak, report.at_exit && !report.leaks.empty());
  check("growth", gates.growth, !report.growth.empty());
  check("oom", gates.oom, report.event_counts.ooms != 0);
  check("bad_free", gates.bad_free, report.event_counts.bad_frees != 0);
  // Having seen nothing must never pass for having found nothing.
  check("unobserved", gates.Any() && report.at_exit, report.devices.empty());
  report.verdict = !report.failed_gates.empty() ? "fail" : any_finding ? "warn" : "pass";
}

}  // namespace cumemshim
