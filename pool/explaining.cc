// Why a call failed, from the live blocks.
#include "pool/survey.h"
#include "pool/tracking_pool.h"

namespace cumemshim {

// Explaining a failure walks every block, and a program may fail in a loop.
bool TrackingPool::MaySearch() { return searches_left_ > 0 && searches_left_-- > 0; }

void TrackingPool::ExplainBadFree(Address address, const std::optional<Block>& block,
                                  Event& event) {
  const auto blame = [&](Mistake mistake, SiteId block_site) {
    event.mistake = mistake;
    event.block_site = block_site;
    event.device = ledger_.region().sites[Index(block_site)].device;
  };
  event.mistake = Mistake::kUnknownPointer;
  if (const std::optional<Block> exact = block ? block : virtual_memory_.MappedAt(address)) {
    return blame(Mistake::kWrongFamily, exact->site);
  }
  // Addresses are reused, so a live block comes before the history.
  for (const auto& [start, live] : MaySearch() ? blocks_.List() : std::vector<PlacedBlock>()) {
    const bool inside = Index(address) - Index(start) < live.size;
    if (inside && live.kind != Kind::kArray) return blame(Mistake::kInterior, live.site);
  }
  if (const std::optional<PastFree> past = frees_.Find(address)) {
    blame(Mistake::kDoubleFree, past->allocated_at);
    event.earlier_free = past->freed_at;
  }
}

void TrackingPool::ExplainOutOfMemory(Event& event) {
  const Breakdown now = ledger_.account(event.device).Read().now;
  // A block that was freed, and has since had a small one put in it, is a little short of its size.
  const Bytes enough = event.shortfall != 0
                           ? std::clamp(event.shortfall, event.requested / 2, event.requested)
                           : event.requested;
  if (enough == 0 || now.Reserved() - now.in_use < enough || !MaySearch()) return;
  Bytes trapped = 0;
  AllocatorSnapshot worst;
  for (const AllocatorSnapshot& allocator : Measure()) {
    const bool is_beside =
        allocator.purpose == Purpose::kPinned && ledger_.account(event.device).ram() == nullptr;
    if (allocator.device != event.device || is_beside) continue;
    trapped += allocator.trapped;
    if (allocator.trapped > worst.trapped) worst = allocator;
  }
  if (trapped < enough) return;
  event.trapped = trapped;
  if (!worst.held_by.empty()) event.block_site = worst.held_by[0].site;
  if (event.cause == Cause::kDeviceFull) event.cause = Cause::kFragmentation;
}

void TrackingPool::Survey(Event& event) {
  SurveySites(ledger_.region(), event);
  event.has_scene = true;
  Scene& scene = event.scene;
  const DeviceAccount& account = ledger_.account(event.device);
  const Bytes beyond_room = SaturatingAdd(event.gauge.Room(), event.shortfall);
  const bool would_fit =
      event.gauge.limiter == Limiter::kHostBudget ||
      (event.gauge.limiter == Limiter::kBudget && event.requested <= account.total() &&
       beyond_room <= account.ReadDevice().Room());
  if (would_fit && event.shortfall != 0)
    scene.sufficient_budget = SaturatingAdd(event.gauge.limit, event.shortfall);
  if (event.cause == Cause::kSystemRam && ledger_.ram() != nullptr)
    scene.system = ledger_.ram()->Figures();
  if (event.on_host) return;
  scene.managed = account.managed();
  scene.figures = ledger_.account(event.device).Read().now;
  if ((scene.figures.pool_idle == 0 && scene.pytorch_idle == 0) || !MaySearch()) return;
  for (const AllocatorSnapshot& allocator : Measure()) {
    if (allocator.device != event.device) continue;
    if (allocator.is_pytorch)
      scene.pytorch_idle = SaturatingSub(scene.pytorch_idle, allocator.trapped);
    if (allocator.purpose == Purpose::kPools || allocator.purpose == Purpose::kGraphs)
      scene.releasable += allocator.releasable;
  }
}

}  // namespace cumemshim
