// This header declares the searches that turn a snapshot's sites into the lists of a report. They
// are grouped by the file that defines them.
//
// build/build_report.cc calls them. They read a snapshot, which is a copy, so they need no lock.
#pragma once

#include <cstdint>
#include <vector>

#include "pool/model/snapshot.h"
#include "reporter/findings/roles.h"
#include "reporter/findings/site_index.h"
#include "reporter/model/report.h"

namespace cumemshim {

// Converts nanoseconds to seconds, rounded down to the microsecond.
inline double Seconds(std::uint64_t nanoseconds) {
  const std::uint64_t microseconds = nanoseconds / 1000;
  return static_cast<double>(microseconds) / 1e6;
}

// These are defined in growth.cc and leaks.cc.

// Fills in `report.growth` and `report.trends`, with their rates and the time until the GPU is
// full.
void FindGrowth(const Snapshot& snapshot, const SiteIndex& sites, Report& report);

// Sorts what is still held into `report.leaks` and `report.retained`. FindGrowth must have run.
void FindLeaks(const SiteIndex& sites, Report& report);

// These are defined in holders.cc.

// Fills in `report.peak_holders` and `report.host_peak_holders`. The devices must be there already.
void FindPeakHolders(const SiteIndex& sites, Report& report);
// Returns the sites at which the driver took memory for itself.
std::vector<HiddenFinding> FindHidden(const std::vector<DeviceReport>& devices,
                                      const SiteIndex& sites);
// Returns nothing if the snapshot has no moments, or nothing was in use at any.
std::optional<HoldersOverTime> FindHoldersOverTime(const SiteIndex& sites,
                                                   const DeviceReport& device);
// Returns the sites whose blocks have spilled at any time.
std::vector<SpillFinding> FindSpills(const SiteIndex& sites);
// Returns the sites that made objects or imported memory, even if none of that is left.
std::vector<Finding> FindObjects(const SiteIndex& sites);
// Adds up the report's leaked, retained and hidden memory for each library.
std::vector<OwnerTotal> TotalByOwner(const Report& report);

// These are defined in frameworks.cc and training_advice.cc.

// Gives each GPU its frameworks' figures, and adds their caches to the retained memory.
void FindFrameworks(const SiteIndex& sites, Report& report);
// Adds the estimate of a step's needs to a context that has its roles, with the remedies that would
// be enough.
void AddTrainingAdvice(const Event& event, const Snapshot& snapshot, HeldAt held_at,
                       OomContextReport& oom);

// These are defined in stalls.cc.

// Returns the sites whose calls took the most host time, with the costliest first.
std::vector<StallFinding> FindStalls(const SiteIndex& sites, double run_seconds);
// Estimates what a slab cache would have saved a run that was in track mode.
PoolReport EstimatePoolSaving(const SiteIndex& sites);

// These are defined in oom_context.cc and system_ram.cc.

// Says who held the memory at the event, and what would free some. The event must have a context.
OomContextReport DescribeOomContext(const Event& event, const Holders& holders,
                                    const SiteIndex& sites);
// Describes the machine's RAM, or returns nothing if it was never measured.
std::optional<SystemReport> DescribeSystem(const SystemFigures& system);

}  // namespace cumemshim
