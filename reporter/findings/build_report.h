#pragma once

#include "pool/settings/settings.h"
#include "pool/snapshot.h"
#include "reporter/report.h"
#include "reporter/symbols/symbolizer.h"

namespace cumemshim {

// Completes `report`, which comes with what only the caller knows: the pid, the command, the
// moment and the blind spots.
Report BuildReport(Report report, const Snapshot& snapshot, const Gates& gates,
                   const LineSource& line_source);

EventReport DescribeEvent(const Event& event, Origin origin);

}  // namespace cumemshim
