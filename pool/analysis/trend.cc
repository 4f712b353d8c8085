// There are three kinds of evidence, which are tried in this order:
//   old survivors   Blocks that have far outlived every block that the site has freed. They show a
//                   leak however much the same site churns.
//   a rising floor  The fewest blocks that the site holds keeps rising. That shows a leak among
//                   blocks which live long anyway, and a queue that never drains.
//   swelling        One block is replaced by a larger one, again and again.
// Positions in the run are measured in windows of work.
#include "pool/analysis/trend.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <vector>

#include "pool/region/site_history.h"

namespace cumemshim {
namespace {

constexpr std::size_t kMinSteps = 3;
constexpr std::uint64_t kMinSureCount = 4;
// The steps must span this share of the work, and the last must come after this share of it.
constexpr double kMinSpanShare = 0.25;
constexpr double kMinEndShare = 0.6;
// What is made in this first share of the work is start-up, and a pause of this share is no
// plateau.
constexpr double kEighth = 0.125;
// A sweep over rising sizes sets far fewer records than this, and so do random sizes.
constexpr std::uint32_t kMinSizeRecords = 64;
constexpr std::uint64_t kMinWorkOfRise = 100;

using ByWindow = std::array<Holding, SiteHistory::kWindows>;

double Real(std::uint64_t number) { return static_cast<double>(number); }

// Holds the evidence of several sites, added up.
struct Evidence {
  ByWindow survivors{};
  Holding total;
  std::array<std::uint64_t, SiteHistory::kWindows> lows{};
  std::uint64_t created = 0;
  Survival joined;  // Its cohorts and lows are not used.
  double window_work = 1;
  double skipped = 0;  // This many windows of warm-up have been left out.
  double end = 0;      // This is the length of the run.

  double Length(std::uint64_t work) const { return Real(work) / window_work; }
  double Position(std::uint64_t work) const { return std::max(Length(work) - skipped, 0.0); }

  // Leaves out every window that has any of this much work in it.
  void Skip(std::uint64_t work) {
    const auto count =
        static_cast<std::ptrdiff_t>(std::min(std::ceil(Length(work)), Real(SiteHistory::kWindows)));
    std::fill(std::shift_left(survivors.begin(), survivors.end(), count), survivors.end(),
              Holding{});
    std::shift_left(lows.begin(), lows.end(), count);
    skipped = static_cast<double>(count);
    end = std::max(end - skipped, 0.0);
  }
};

Evidence AddUp(std::span<const SiteSnapshot* const> sites, const Progress& end) {
  Evidence evidence{.window_work = Real(std::uint64_t{1} << SiteHistory::ShiftFor(end.Work()))};
  evidence.end = evidence.Position(end.Work());
  for (const SiteSnapshot* site : sites) {
    evidence.created += site->created;
    if (!site->survival) continue;
    const Survival& own = *site->survival;
    Survival& joined = evidence.joined;
    const bool is_first = evidence.total.count == 0;
    if (is_first || own.first.progress.Work() < joined.first.progress.Work())
      joined.first = own.first;
    if (own.last.progress.Work() >= joined.last.progress.Work()) joined.last = own.last;
    joined.as_of = std::max(joined.as_of, own.as_of);
    joined.longest_life = std::max(joined.longest_life, own.longest_life);
    if (own.size_records > joined.size_records) {
      joined.size_records = own.size_records;
      joined.first_record_at = own.first_record_at;
      joined.last_record_at = own.last_record_at;
      joined.largest = own.largest;
    }
    for (const auto& [window, survivors] : own.cohorts) {
      evidence.survivors[window] += survivors;
      evidence.total += survivors;
    }
    for (std::size_t i = 0; i < own.lows.size(); ++i) evidence.lows[i] += own.lows[i];
  }
  return evidence;
}

// Returns the total of the windows whose middles lie in this part of the run.
Holding SumBetween(const ByWindow& rises, double begin, double end) {
  Holding sum;
  for (std::size_t i = 0; i < rises.size(); ++i) {
    if (Real(i) + 0.5 >= begin && Real(i) + 0.5 < end) sum += rises[i];
  }
  return sum;
}

// Describes where in the run the rises are.
struct Steps {
  // One burst can fall into two neighbouring windows, so those count as one step.
  std::vector<std::size_t> starts;
  std::size_t last = 0;
  std::size_t pauses = 0;
  double longest_pause = 0;
  double mean_pause = 0;  // It is zero if every window has a rise.
};

Steps FindSteps(const ByWindow& rises) {
  Steps steps;
  for (std::size_t i = 0; i < rises.size(); ++i) {
    if (rises[i].count == 0) continue;
    if (!steps.starts.empty() && i > steps.last + 1) {
      steps.longest_pause = std::max(steps.longest_pause, Real(i - steps.last));
      steps.mean_pause += (Real(i - steps.last) - steps.mean_pause) / Real(++steps.pauses);
    }
    if (steps.starts.empty() || i > steps.starts.back() + 1) steps.starts.push_back(i);
    steps.last = i;
  }
  return steps;
}

// Fills in how fast the site grew. It gained `gain` over this many windows.
void SetRate(const Evidence& evidence, Holding gain, double windows, Growth& growth) {
  const Survival& site = evidence.joined;
  const std::uint64_t work = SaturatingSub(site.last.progress.Work(), site.first.progress.Work());
  const double seconds = Real(SaturatingSub(site.last.nanoseconds, site.first.nanoseconds)) / 1e9;
  // The site's own pace turns work into time, so idling before or after it changes nothing.
  const double taken = work == 0 ? 0 : windows / evidence.Length(work) * seconds;
  growth.seconds = std::min(seconds, taken);
  if (taken <= 0) return;
  growth.bytes_per_second = Real(gain.bytes) / taken;
  growth.count_per_second = Real(gain.count) / taken;
}

// Judges whether the rises go on for as long as the work does. None can be known after `horizon`.
std::optional<Growth> JudgeRises(const Evidence& evidence, const ByWindow& rises, double horizon) {
  const double end = evidence.end;
  const Steps steps = FindSteps(rises);
  if (steps.starts.size() < kMinSteps) return std::nullopt;
  const std::size_t first = steps.starts[0];
  const double after_last = Real(steps.last + 1);
  const double span = after_last - Real(first);
  const bool has_levelled_off =
      after_last < kMinEndShare * end ||
      horizon - after_last > std::max(2 * steps.mean_pause, kEighth * end);
  const bool is_steady_late =
      std::count_if(steps.starts.begin(), steps.starts.end(), [&](std::size_t start) {
        return Real(start + 1) > end / 2;
      }) >= std::ptrdiff_t{kMinSteps};
  // Loading one thing at the start and another much later makes only two steps, however long each
  // is.
  const bool is_two_loads =
      !is_steady_late && steps.pauses == 1 && steps.longest_pause > span * 2 / 3;
  if (span < kMinSpanShare * end || has_levelled_off || is_two_loads) return std::nullopt;

  Growth growth{.held = SumBetween(rises, 0, Real(rises.size()))};
  const std::uint64_t early = SumBetween(rises, kEighth * end, end / 2).count;
  const std::uint64_t late = SumBetween(rises, end / 2, Real(rises.size())).count;
  const bool is_slowing = 4 * late < early || (!is_steady_late && 8 * late < growth.held.count);
  growth.is_weak = is_slowing || growth.held.count < kMinSureCount;
  // The first window may have a warm-up in it, so the rate is that of the rest.
  const double stopped_at =
      std::min(after_last, evidence.Position(evidence.joined.last.progress.Work()));
  SetRate(evidence, SumBetween(rises, Real(first + 1), after_last), stopped_at - Real(first + 1),
          growth);
  return growth;
}

std::optional<Growth> ByOldSurvivors(const Evidence& evidence) {
  const Survival& site = evidence.joined;
  const double young = 2 * evidence.Length(site.longest_life);
  if (young > kMinSpanShare * evidence.end) return std::nullopt;
  if (site.longest_life == 0) return JudgeRises(evidence, evidence.survivors, evidence.end);
  ByWindow old{};
  const double oldest_young =
      std::clamp(evidence.Position(site.as_of) - young, 0.0, Real(old.size()));
  const auto old_windows = static_cast<std::size_t>(oldest_young);
  std::copy_n(evidence.survivors.begin(), old_windows, old.begin());
  return JudgeRises(evidence, old, Real(old_windows));
}

std::optional<Growth> ByRisingFloor(const Evidence& evidence) {
  const auto last = std::min(static_cast<std::size_t>(evidence.end), SiteHistory::kWindows - 1);
  // A rise counts only if the floor never sinks below it again.
  ByWindow rises{};
  std::uint64_t floor = std::min(evidence.lows[last], evidence.total.count);
  std::uint64_t deepest_fall = 0;
  for (std::size_t i = last; i-- > 0;) {
    deepest_fall = std::max(deepest_fall, SaturatingSub(evidence.lows[i], floor));
    const std::uint64_t count = SaturatingSub(floor, evidence.lows[i]);
    rises[i] = {evidence.total.bytes / evidence.total.count * count, count};
    floor -= count;
  }
  // A floor that wanders at random also ends higher now and then, but not by far more than it
  // falls.
  const std::uint64_t late = SumBetween(rises, evidence.end / 2, evidence.end).count;
  if (late < std::max<std::uint64_t>(2 * kMinSureCount, 8 * deepest_fall)) return std::nullopt;
  std::optional<Growth> growth = JudgeRises(evidence, rises, Real(last));
  if (growth) growth->held = evidence.total;
  return growth;
}

std::optional<Growth> BySwelling(const Evidence& evidence) {
  const Survival& site = evidence.joined;
  const double last = evidence.Position(site.last_record_at);
  const double span = last - evidence.Position(site.first_record_at);
  if (site.size_records < kMinSizeRecords || span < kMinSpanShare * evidence.end ||
      last < (1 - kEighth) * evidence.end)
    return std::nullopt;
  // One buffer that swells is an accumulator, whose old block may not have been freed yet. Several
  // that swell together are usually the KV cache of one long answer.
  const bool is_one_buffer = evidence.total.count <= 2;
  Growth growth{.held = is_one_buffer ? Holding{site.largest, 1} : evidence.total,
                .is_weak = !is_one_buffer};
  SetRate(evidence, {growth.held.bytes, 0}, span, growth);
  return growth;
}

}  // namespace

std::optional<Growth> FindTrend(std::span<const SiteSnapshot* const> sites, const Progress& end,
                                std::uint64_t warm_up) {
  for (const SiteSnapshot* site : sites) {
    if (site->growth) return site->growth;
  }
  Evidence evidence = AddUp(sites, end);
  evidence.Skip(warm_up);
  if (warm_up != 0 && evidence.end < 1) return std::nullopt;
  const Progress& first = evidence.joined.first.progress;
  const Progress& last = evidence.joined.last.progress;
  const std::uint64_t launches = SaturatingSub(last.launches, first.launches);
  // A site that was done before most of the kernels ran was loading what they work on.
  if (evidence.total.count == 0 || SaturatingSub(end.launches, last.launches) > 2 * launches)
    return std::nullopt;

  std::optional<Growth> best;
  for (const auto judge : {ByOldSurvivors, ByRisingFloor, BySwelling}) {
    const std::optional<Growth> growth = judge(evidence);
    if (growth && (!best || (best->is_weak && !growth->is_weak))) best = growth;
  }
  if (!best) return best;
  const std::uint64_t work = SaturatingSub(last.Work(), first.Work());
  const std::uint64_t count = best->held.count;
  best->amid_work = work >= kMinWorkOfRise &&
                    (2 * launches >= count || work >= 8 * count || evidence.created >= 2 * count);
  best->amid_kernels = launches != 0;
  if (IsObject(sites[0]->kind)) {
    best->held.bytes = 0;
    best->bytes_per_second = 0;
  } else {
    best->count_per_second = 0;
  }
  return best;
}

}  // namespace cumemshim
