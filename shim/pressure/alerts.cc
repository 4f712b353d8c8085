#include "shim/pressure/alerts.h"

#include "reporter/findings/origin.h"
#include "reporter/formats/phrases.h"
#include "reporter/formats/text.h"
#include "shim/pressure/neighbours.h"
#include "shim/pressure/recovery.h"
#include "shim/process/log.h"
#include "shim/process/reports.h"
#include "shim/process/throttle.h"

namespace cumemshim {
namespace {

constinit Throttle full_ooms;
// A search for the largest batch must not silence the failure that ends the program.
constinit Throttle brief_ooms(32);
constinit Throttle bad_frees;

bool Prints(Throttle& throttle) { return Logs(LogLevel::kWarn) && throttle.Allows(); }

void Survey(Shim& shim, Event& event, bool with_neighbours) {
  shim.pool().Survey(event);
  // With RAM short NVML can take seconds, and the picture of RAM has the other processes.
  if (with_neighbours && !event.on_host && event.cause != Cause::kSystemRam)
    event.scene.others = FindNeighbours(shim, event);
}

// A caching allocator drops its cache and asks again, unless it leaves caching to a CUDA pool.
bool CallerRetries(Shim& shim, SiteId site, Kind kind) {
  if (kind != Kind::kDevice && kind != Kind::kVirtual) return false;
  enum Answer : std::uint8_t { kNotAsked, kYes, kNo };
  static constinit std::array<std::atomic<Answer>, kMaxSites> answers{};
  std::atomic<Answer>& answer = answers[Index(site)];
  if (answer == kNotAsked) answer = IsCachingAllocator(OwnerOf(shim, site)) ? kYes : kNo;
  return answer == kYes;
}

}  // namespace

void AlertWarning(Shim& shim, const Warning& warning, SiteId site, bool call_failed) {
  Event event = warning.AsEvent();
  event.site = site;
  const bool prints = warning.printed && Logs(LogLevel::kWarn);
  // Taken first, or the time spent below would look like a plateau.
  const Snapshot growing = prints ? ReadGrowingSites(shim.ledger()) : Snapshot{};
  if (const std::optional<Event> known = shim.ledger().events().Find(event.key());
      prints || !known || !known->has_scene) {
    Survey(shim, event, event.cause == Cause::kOtherProcess || event.gauge.by_group != 0);
  }
  if (warning.recorded) {
    shim.ledger().events().Amend(event);
  } else {
    shim.pool().Record(event);
  }
  shim.state_file().Sync();
  if (!prints) return;
  const EventReport described = DescribeNow(shim, event);
  Lines lines;
  if (warning.requested != 0) lines.push_back(kIndent + CallChain(described.origin));
  if (!call_failed) AddScene(described, lines);  // Else the OOM report is about to.
  AddGrowth(DescribeGrowth(growing), Detail::kBrief, lines);
  Log(LogLevel::kWarn, lines);
  if (event.cause == Cause::kSystemRam) SyncStderr();
}

void AlertOutOfMemory(Shim& shim, Event event, Kind kind) {
  const std::optional<Event> known = shim.ledger().events().Find(event.key());
  const bool is_cache = CallerRetries(shim, event.site, kind);
  const bool retries = is_cache || (known && known->recovered);
  const bool is_final = !retries || recovery.IsFailedRetry(event, shim.ledger().Now());
  const bool is_repeat = known && known->scene_logged && known->requested == event.requested;
  const bool in_full = is_final && !is_repeat && Prints(full_ooms);
  const bool is_shortage = event.cause != Cause::kInjected && event.cause != Cause::kAddressSpace;
  if (is_shortage && (in_full || !known || !known->has_scene)) Survey(shim, event, is_final);
  event.scene_logged = in_full;
  shim.pool().Record(event);

  if (in_full) {
    const EventReport described = DescribeNow(shim, event);
    Lines lines;
    AddEvent(described, Detail::kBrief, lines);
    AddScene(described, lines);
    Log(LogLevel::kWarn, lines);
  } else if ((is_final ? !is_repeat : !known || !is_cache) && Prints(brief_ooms)) {
    event.scene = {};  // Its sites would take time to name.
    Log(LogLevel::kWarn,
        {OneLine(DescribeNow(shim, event), is_final ? "more in the report at exit"
                                                    : "the caller may free memory and retry")});
  }
  recovery.Failed(event, kind, retries, shim.ledger().Now());
}

void AlertBadFree(Shim& shim, const Event& event) {
  if (!shim.pool().Record(event) || !Prints(bad_frees)) return;
  PauseToReport([&] {
    Lines lines;
    AddEvent(DescribeNow(shim, event), Detail::kBrief, lines);
    Log(LogLevel::kWarn, lines);
  });
}

}  // namespace cumemshim
