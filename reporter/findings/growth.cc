// This file decides which trends are findings and which are only notes, by what the memory is and
// whose it is. pool/analysis/trend.cc finds the trends. docs/report.md gives the rules for users.

#include <cmath>
#include <map>
#include <optional>
#include <string>

#include "absl/strings/str_cat.h"
#include "pool/analysis/trend.h"
#include "reporter/findings/enum_names.h"
#include "reporter/findings/findings.h"
#include "reporter/findings/layers.h"
#include "reporter/findings/origin.h"

namespace cumemshim {
namespace {

// This many objects or tensors are a finding however little memory they take.
constexpr std::uint64_t kManyBlocks = 200;
constexpr Bytes kMinTensorBytes = kMiB;
// The driver and the graphics libraries keep adding small pieces for themselves.
constexpr Bytes kMinDriverBytes = 32 * kMiB;
// cuBLAS and cuDNN load a kernel for each new shape, up to about this much.
constexpr Bytes kMinLibraryCodeBytes = 256 * kMiB;
// A cache takes a few more blocks as it meets new sizes.
constexpr std::uint64_t kMinCacheBlocks = 8;

enum class Certainty { kNothing, kNote, kSure };

// Tells what a program does only once, which can be slow and can make hundreds of blocks.
class OneTimeWork {
 public:
  explicit OneTimeWork(const SiteIndex& sites)
      : sites_(sites), first_step_count_(ParameterCountInFirstStep(sites.snapshot())) {}

  // Returns whether a model's first step could have made this many tensors at one place.
  bool FitsFirstStep(std::uint64_t count) const { return count <= first_step_count_; }

  // Returns whether this is one call that starts a library, such as NCCL. Most of the sites inside
  // such a call have made just one block. If the call is made again and again, few have.
  bool StartsLibrary(const Origin& origin) {
    constexpr int kMinSingleSites = 3;
    if (!calls_) CountSites();
    const Sites inside = (*calls_)[KeyOf(origin)];
    return inside.single >= kMinSingleSites && inside.single > inside.repeated;
  }

 private:
  struct Sites {
    int single = 0;
    int repeated = 0;
  };

  static std::string KeyOf(const Origin& origin) {
    if (!origin.user_frame) return origin.owner;
    const StackFrame& caller = origin.stack[*origin.user_frame];
    return absl::StrCat(origin.owner, "\n", caller.function, "\n", caller.line, "\n",
                        caller.offset);
  }

  void CountSites() {
    calls_.emplace();
    for (const SiteSnapshot& site : sites_.snapshot().sites) {
      if (site.created == 0 || IsObject(site.kind) || IsInSegment(site.kind)) continue;
      Sites& inside = (*calls_)[KeyOf(sites_.OriginOf(site))];
      ++(site.created == 1 ? inside.single : inside.repeated);
    }
  }

  const SiteIndex& sites_;
  const std::uint64_t first_step_count_;
  std::optional<std::map<std::string, Sites>> calls_;
};

// `place` has the kind and the origin of the sites that grow.
Certainty Judge(const Growth& growth, const Finding& place, Purpose purpose, Phase phase,
                OneTimeWork& once) {
  const Kind kind = KindFromName(place.kind);
  const auto [bytes, count] = growth.held;
  const bool is_slow = growth.seconds >= kMinSecondsOfGrowth;
  bool matters = true;
  bool may_be_start_up = false;
  bool lasts = is_slow || growth.amid_work;
  if (IsObject(kind)) {
    const bool is_code = kind == Kind::kModule || kind == Kind::kLibrary;
    matters = count >= kManyBlocks && !(is_code && IsLibraryCode(place.origin));
  } else if (kind == Kind::kHidden) {
    matters =
        bytes >= (purpose == Purpose::kCode && IsLibraryCode(place.origin) ? kMinLibraryCodeBytes
                                                                           : kMinDriverBytes);
  } else if (kind == Kind::kExternal) {
    // Another API's own work is not seen, so only the clock can tell its loading from a leak.
    matters = bytes >= kMinDriverBytes;
    lasts = is_slow;
  } else if (IsTensor(place)) {
    // A framework launches kernels to build a model, too.
    matters = bytes >= kMinTensorBytes || count >= kManyBlocks;
    // A model's first step makes hundreds of gradients, and the optimizer's state for each.
    const bool is_one_for_each_parameter =
        phase == Phase::kBackward || phase == Phase::kOptimizerState;
    lasts = is_slow || (growth.amid_work && count >= kManyBlocks && !is_one_for_each_parameter);
    // That step is slow, since it loads code, and a run that is short of memory ends in it.
    if (once.FitsFirstStep(count) && (is_one_for_each_parameter || phase == Phase::kForward))
      lasts = false;
  } else if (!OpaqueCacheOf(place).empty()) {
    matters = count >= kMinCacheBlocks && (bytes >= kMinTensorBytes || count >= kManyBlocks);
  } else {
    may_be_start_up =
        !place.origin.owner.empty() && !growth.amid_kernels && once.StartsLibrary(place.origin);
  }
  if (!matters || !lasts) return Certainty::kNothing;
  return growth.is_weak || may_be_start_up ? Certainty::kNote : Certainty::kSure;
}

// Holds the growth of each place under the first of its sites.
using GrowthBySite = std::map<SiteId, Growth>;

std::vector<GrowthFinding> CollectGrowth(const SiteIndex& sites, const GrowthBySite& growing) {
  return sites.Collect<GrowthFinding>(
      [&](const SiteSnapshot& site) { return growing.contains(site.id); },
      [&](const SiteSnapshot& site, GrowthFinding& finding) {
        const Growth& growth = growing.at(site.id);
        AddHolding(growth.held, finding);
        finding.created += site.created;
        finding.bytes_per_second += growth.bytes_per_second;
        finding.count_per_second += growth.count_per_second;
      });
}

// Any of a finding's sites may be the one that the census wrote its answer for.
void AddKeepers(const SiteIndex& sites, std::vector<GrowthFinding>& growth) {
  for (const SiteSnapshot& site : sites.snapshot().sites) {
    if (site.keeper.empty()) continue;
    for (GrowthFinding& finding : growth) {
      if (finding.id != sites.IdOf(site.id)) continue;
      Keeper keeper = Keeper::Decode(site.keeper);
      finding.kept_as = std::move(keeper.how);
      finding.kept_by = std::move(keeper.path);
    }
  }
}

bool TakesGpuMemory(const Snapshot& snapshot, const Finding& finding) {
  const Kind kind = KindFromName(finding.kind);
  return IsInUse(kind, snapshot.devices.at(finding.device).info.integrated) ||
         kind == Kind::kHidden;
}

// The time left is the process's, so it is worked out from all the sites that grow on a GPU.
void SetTimeLeft(const Snapshot& snapshot, std::vector<GrowthFinding>& growth) {
  std::vector<double> rates(snapshot.devices.size());
  for (const GrowthFinding& site : growth) {
    if (TakesGpuMemory(snapshot, site)) rates.at(site.device) += site.bytes_per_second;
  }
  for (GrowthFinding& site : growth) {
    if (!TakesGpuMemory(snapshot, site) || rates[site.device] <= 0) continue;
    const DeviceSnapshot& device = snapshot.devices.at(site.device);
    const Bytes room = SaturatingSub(
        device.limit, device.figures.before_teardown.value_or(device.figures.now).Committed());
    site.seconds_left = std::round(static_cast<double>(room) / rates[site.device]);
  }
}

}  // namespace

void FindGrowth(const Snapshot& snapshot, const SiteIndex& sites, Report& report) {
  GrowthBySite sure;
  GrowthBySite weak;
  OneTimeWork once(sites);
  for (const SiteIndex::Place& place : sites.places()) {
    const std::optional<Growth> growth = FindTrend(place, snapshot.progress, snapshot.warm_up);
    if (!growth) continue;
    const SiteSnapshot& first = *place[0];
    const Certainty certainty =
        Judge(*growth, {.kind = EnumName(first.kind), .origin = sites.OriginOf(first)},
              first.purpose, PhaseOf(snapshot, first), once);
    if (certainty != Certainty::kNothing)
      (certainty == Certainty::kSure ? sure : weak)[first.id] = *growth;
  }
  report.growth = CollectGrowth(sites, sure);
  SetTimeLeft(snapshot, report.growth);
  AddKeepers(sites, report.growth);
  std::erase_if(weak, [&](const auto& entry) {
    return std::any_of(report.growth.begin(), report.growth.end(),
                       [&](const Finding& growth) { return growth.id == sites.IdOf(entry.first); });
  });
  report.trends = CollectGrowth(sites, weak);
}

}  // namespace cumemshim
