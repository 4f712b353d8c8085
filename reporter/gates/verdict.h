// This header decides a report's verdict, from the gates, the baseline and the suppressions that
// the user chose.
//
// BuildReport calls ApplyCriteria as its last step, and the JUnit format walks kGates. Nothing here
// has shared state or a lock.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "reporter/gates/baseline.h"
#include "reporter/gates/suppressions.h"
#include "reporter/model/report.h"
#include "reporter/settings/settings.h"

namespace cumemshim {

// The criteria are all that a verdict depends on besides the report. LoadCriteria reads them.
struct Criteria {
  Gates gates;
  std::optional<Baseline> baseline;
  std::vector<Suppression> suppressions;
};

// A Gate is one kind of finding that can fail a run. `is_set` selects its switch in the settings,
// and `finds` says whether a report has such a finding.
struct Gate {
  const char* name;
  bool Gates::*is_set;
  bool (*finds)(const Report& report);
};
extern const std::array<Gate, 7> kGates;

// Applies the suppressions and the baseline, and sets the verdict: "fail" when a gate trips, "warn"
// for findings that no gate covers, and otherwise "pass".
void ApplyCriteria(const Criteria& criteria, Report& report);

}  // namespace cumemshim
