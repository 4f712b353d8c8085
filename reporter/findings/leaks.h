#pragma once

#include "pool/snapshot.h"
#include "reporter/findings/site_index.h"
#include "reporter/report.h"

namespace cumemshim {

// Sorts what is still held into `report.leaks` and `report.retained`.
void FindLeaks(const Snapshot& snapshot, const SiteIndex& sites, Report& report);

}  // namespace cumemshim
