// This file lists who holds what, whether or not that is a problem: the holders at the peak, the
// driver's own memory, objects, and each library's total.
#include <algorithm>
#include <map>

#include "reporter/findings/enum_names.h"
#include "reporter/findings/findings.h"
#include "reporter/findings/origin.h"
#include "reporter/symbols/names.h"

namespace cumemshim {
namespace {

constexpr std::size_t kMaxPeakHolders = 500;
constexpr std::size_t kMaxObjectSites = 100;

}  // namespace

void FindPeakHolders(const SiteIndex& sites, Report& report) {
  const auto holders = [&](bool in_use) {
    const auto holds = [&](const SiteSnapshot& site) {
      return site.at_peak.count != 0 &&
             IsInUse(site.kind, report.devices.at(site.device).integrated) == in_use;
    };
    const auto add = [](const SiteSnapshot& site, Finding& holder) {
      AddHolding(site.at_peak, holder);
      holder.created += site.created;
    };
    return sites.Collect(holds, add, kMaxPeakHolders);
  };
  report.peak_holders = holders(/*in_use=*/true);
  report.host_peak_holders = holders(/*in_use=*/false);
}

std::vector<HiddenFinding> FindHidden(const std::vector<DeviceReport>& devices,
                                      const SiteIndex& sites) {
  // If the GPU's table shows the moment before its last context was destroyed, the memory that went
  // with that context is counted here too, so that the two agree.
  const auto bytes = [&](const SiteSnapshot& site) {
    return site.live.bytes + (devices.at(site.device).before_teardown ? site.abandoned.bytes : 0);
  };
  return sites.Collect<HiddenFinding>(
      [&](const SiteSnapshot& site) {
        return site.kind == Kind::kHidden && (bytes(site) != 0 || site.idle_contexts != 0);
      },
      [&](const SiteSnapshot& site, HiddenFinding& hidden) {
        hidden.bytes += bytes(site);
        hidden.row = EnumName(site.purpose);
        hidden.kernel = Demangle(site.kernel);
        hidden.bytes_per_thread = std::max(hidden.bytes_per_thread, site.bytes_per_thread);
        hidden.idle_contexts += site.idle_contexts;
      });
}

std::vector<Finding> FindObjects(const SiteIndex& sites) {
  const auto makes_objects = [](const SiteSnapshot& site) {
    return site.created != 0 && (IsObject(site.kind) || site.kind == Kind::kImported);
  };
  const auto add = [](const SiteSnapshot& site, Finding& objects) {
    AddHolding(site.live, objects);
    objects.abandoned_count += site.abandoned.count;
    objects.created += site.created;
  };
  return sites.Collect(makes_objects, add, kMaxObjectSites);
}

std::vector<OwnerTotal> TotalByOwner(const Report& report) {
  std::map<std::string, OwnerTotal> totals;
  for (const std::vector<Finding>* list : {&report.leaks, &report.retained}) {
    for (const Finding& held : *list) {
      OwnerTotal& total = totals[held.origin.owner];
      total.bytes += held.bytes;
      (IsObject(KindFromName(held.kind)) ? total.objects : total.blocks) += held.count;
    }
  }
  for (const HiddenFinding& hidden : report.hidden)
    totals[hidden.origin.owner].hidden_bytes += hidden.bytes;
  totals.erase("");
  std::vector<OwnerTotal> owners;
  for (auto& [owner, total] : totals) {
    total.owner = owner;
    owners.push_back(total);
  }
  std::stable_sort(owners.begin(), owners.end(),
                   [](const OwnerTotal& a, const OwnerTotal& b) { return a.bytes > b.bytes; });
  return owners;
}

std::vector<SpillFinding> FindSpills(const SiteIndex& sites) {
  constexpr std::size_t kMaxSpills = 64;
  return sites.Collect<SpillFinding>([](const SiteSnapshot& site) { return site.spill.peak != 0; },
                                     [](const SiteSnapshot& site, SpillFinding& spill) {
                                       spill.bytes += site.spill.peak;
                                       spill.created += site.created;
                                       spill.seconds = std::max(spill.seconds, site.spill.seconds);
                                     },
                                     kMaxSpills);
}

}  // namespace cumemshim
