#pragma once

#include <string>

#include "reporter/report.h"
#include "shim/process/shim.h"

namespace cumemshim {

std::string CommandLine();

// With no shim, a report which says that CUDA was not seen.
Report MakeReport(Shim* shim, const Gates& gates, bool at_exit);

// In the format that its extension picks. Returns 0 or an errno.
int SaveReport(const Report& report, const std::string& path);

// Names one event's sites while the program runs.
EventReport DescribeNow(Shim& shim, const Event& event);

// The library or allocator that calls CUDA there; empty for the program.
std::string OwnerOf(Shim& shim, SiteId site);
// Names the sites from ReadGrowingSites.
Report DescribeGrowth(const Snapshot& growing);

}  // namespace cumemshim
