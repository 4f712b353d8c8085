#include "pool/analysis/failure_diagnosis.h"

#include <algorithm>

#include "pool/ledger/committed_account.h"
#include "pool/model/figures.h"
#include "pool/model/kinds.h"
#include "pool/region/region.h"

namespace cumemshim {
namespace {

constexpr std::uint64_t kRunTimePerWalkTime = 10;
// Walks may run ahead of their share by this much, so a burst of one second is never limited.
constexpr std::uint64_t kMaxWalkDebt = kRunTimePerWalkTime * 1'000'000'000;

// Returns whether the site's blocks take the kind of memory that ran short.
bool HoldsSameMemory(const Region& region, const SiteRecord& site, const Event& event) {
  if (event.on_host) return IsPinned(site.kind);
  return site.device == event.device && !IsCountedByTensors(region, site) &&
         (IsInUse(site.kind, region.devices[site.device].integrated) ||
          site.kind == Kind::kHidden || site.kind == Kind::kManaged);
}

// Fills in the part of the context that the call sites' counters give without a walk.
Holders CollectSiteHolders(const Region& region, Event& event) {
  OomContext& context = event.oom_context;
  Holders holders;
  for (std::uint32_t i = 0, count = region.site_count; i < count; ++i) {
    const SiteRecord& site = region.sites[i];
    if (site.bytes == 0 || !HoldsSameMemory(region, site, event)) continue;
    holders.push_back({static_cast<SiteId>(i), site.bytes, site.count});
  }
  std::sort(holders.begin(), holders.end(),
            [](const Holder& a, const Holder& b) { return a.bytes > b.bytes; });
  std::copy_n(holders.begin(), std::min(holders.size(), context.holders.size()),
              context.holders.begin());
  if (event.on_host) return holders;
  // The report works out each framework's cache and each module's memory from these.
  for (std::uint32_t i = 0, count = region.site_count; i < count; ++i) {
    const SiteRecord& site = region.sites[i];
    if (site.bytes != 0 && site.device == event.device &&
        (site.kind == Kind::kLayer || IsCountedByTensors(region, site)))
      holders.push_back({static_cast<SiteId>(i), site.bytes, site.count});
  }

  const SiteRecord& asking = region.sites[Index(event.site)];
  const bool is_pytorchs = asking.makes_segments && asking.framework == Framework::kPytorch;
  // PyTorch empties its cache by itself when it is refused. What stays is in the private pools of
  // graphs and MemPools, which empty_cache() does not free either.
  if (region.devices[event.device].sees_tensors &&
      !(is_pytorchs && event.type == EventType::kOom)) {
    // After a warning, it has yet to say that it is using the segment that it was just given.
    const FrameworkRecord& pytorch = region.frameworks[event.device][Index(Framework::kPytorch)];
    context.sub_allocator_idle =
        SaturatingSub(pytorch.segments, pytorch.tensors + (is_pytorchs ? event.requested : 0));
  }
  return holders;
}

}  // namespace

bool WalkLimiter::TryWalk(SiteId site, absl::FunctionRef<void()> walk) {
  const std::uint64_t start = ledger_.Now();
  ScopedLock lock(mutex_);
  const bool is_new_site = seen_sites_.insert(site).second;
  if (!is_new_site && SaturatingSub(paid_off_at_, start) >= kMaxWalkDebt) return false;
  lock.unlock();
  walk();
  const std::uint64_t taken = ledger_.Now() - start;
  lock.lock();
  // The debt is capped, so that the next walk never waits for more than this one's share.
  paid_off_at_ =
      std::clamp(paid_off_at_, start, start + kMaxWalkDebt) + kRunTimePerWalkTime * taken;
  return true;
}

// Returns the site of the live block that the address lies inside.
std::optional<SiteId> FailureDiagnosis::OwnerOfInterior(Address address, SiteId freed_at) {
  std::optional<SiteId> owner;
  const bool walked = free_walks_.TryWalk(freed_at, [&] {
    for (const auto& [start, live] : blocks_.List()) {
      if (Index(address) - Index(start) < live.size && live.kind != Kind::kArray) owner = live.site;
    }
  });
  const ScopedLock lock(mutex_);
  if (walked) latest_owners_[freed_at] = owner;
  return latest_owners_[freed_at];
}

std::shared_ptr<const std::vector<AllocatorSnapshot>> FailureDiagnosis::Allocators(
    SiteId failed_at) {
  std::shared_ptr<const std::vector<AllocatorSnapshot>> measured;
  const auto measure = [&] {
    measured = std::make_shared<const std::vector<AllocatorSnapshot>>(analyzer_.Measure());
  };
  oom_walks_.TryWalk(failed_at, measure);
  const ScopedLock lock(mutex_);
  if (measured != nullptr) latest_allocators_ = measured;
  return latest_allocators_;
}

void FailureDiagnosis::ExplainBadFree(Address address, const std::optional<Block>& block,
                                      Event& event) {
  const auto blame = [&](BadFreeReason reason, SiteId block_site) {
    event.bad_free_reason = reason;
    event.block_site = block_site;
    event.device = ledger_.region().sites[Index(block_site)].device;
  };
  event.bad_free_reason = BadFreeReason::kUnknownPointer;
  if (const std::optional<Block> exact = block ? block : virtual_memory_.MappedAt(address))
    return blame(BadFreeReason::kWrongFamily, exact->site);
  // Addresses are reused, so a live block comes before the history of frees.
  if (const std::optional<SiteId> owner = OwnerOfInterior(address, event.site))
    return blame(BadFreeReason::kInterior, *owner);
  if (const std::optional<PastFree> past = frees_.Find(address)) {
    blame(BadFreeReason::kDoubleFree, past->allocated_at);
    event.earlier_free = past->freed_at;
  }
}

void FailureDiagnosis::ExplainOutOfMemory(Event& event) {
  const CommittedAccount& account = ledger_.account(event.device);
  const Breakdown now = account.Read().now;
  // A block that was freed, and has since had a small one put in it, is a little short of its size.
  const Bytes enough = event.shortfall != 0
                           ? std::clamp(event.shortfall, event.requested / 2, event.requested)
                           : event.requested;
  if (enough == 0 || now.Reserved() - now.in_use < enough) return;

  const auto allocators = Allocators(event.site);
  Bytes trapped = 0;
  const AllocatorSnapshot* worst = nullptr;
  for (const AllocatorSnapshot& allocator : *allocators) {
    const bool is_on_host = allocator.purpose == Purpose::kPinned && account.ram() == nullptr;
    if (allocator.device != event.device || is_on_host) continue;
    trapped += allocator.trapped;
    if (worst == nullptr || allocator.trapped > worst->trapped) worst = &allocator;
  }
  if (worst == nullptr || trapped < enough) return;
  event.trapped = trapped;
  if (!worst->held_by.empty()) event.block_site = worst->held_by[0].site;
  if (event.cause == Cause::kDeviceFull) event.cause = Cause::kFragmentation;
}

Holders FailureDiagnosis::CollectHolders(Event& event) {
  Holders holders = CollectSiteHolders(ledger_.region(), event);
  event.has_oom_context = true;
  OomContext& context = event.oom_context;
  const CommittedAccount& account = ledger_.account(event.device);
  const Bytes beyond_room = SaturatingAdd(event.usage.Room(), event.shortfall);
  const bool would_fit =
      event.usage.limiter == Limiter::kHostBudget ||
      (event.usage.limiter == Limiter::kBudget && event.requested <= account.total() &&
       beyond_room <= account.ReadDevice().Room());
  if (would_fit && event.shortfall != 0)
    context.sufficient_budget = SaturatingAdd(event.usage.limit, event.shortfall);
  if (event.cause == Cause::kSystemRam && ledger_.ram() != nullptr)
    context.system = ledger_.ram()->Figures();
  if (event.on_host) return holders;

  context.managed = account.managed();
  context.figures = account.Read().now;
  const bool is_oom = event.type == EventType::kOom;
  const bool has_idle = context.figures.pool_idle != 0 || context.sub_allocator_idle != 0 ||
                        (is_oom && context.figures.Reserved() != context.figures.in_use);
  const auto allocators = has_idle ? Allocators(event.site) : nullptr;
  if (is_oom) {
    const ScopedLock lock(mutex_);
    at_last_oom_ = allocators;
  }
  if (!has_idle) return holders;
  for (const AllocatorSnapshot& allocator : *allocators) {
    if (allocator.device != event.device) continue;
    if (allocator.sub_allocator != nullptr &&
        allocator.sub_allocator->framework == Framework::kPytorch)
      context.sub_allocator_idle = SaturatingSub(context.sub_allocator_idle, allocator.trapped);
    if (allocator.purpose == Purpose::kPools || allocator.purpose == Purpose::kGraphs)
      context.releasable += allocator.releasable;
  }
  return holders;
}

std::vector<AllocatorSnapshot> FailureDiagnosis::AllocatorsAtLastOom() {
  const ScopedLock lock(mutex_);
  return at_last_oom_ != nullptr ? *at_last_oom_ : std::vector<AllocatorSnapshot>();
}

}  // namespace cumemshim
