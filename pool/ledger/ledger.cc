#include "pool/ledger/ledger.h"

#include <algorithm>
#include <cstddef>

#include "pool/base/lock.h"
#include "pool/region/time_series.h"

namespace cumemshim {
namespace {

constexpr auto kRelaxed = std::memory_order_relaxed;
// Writing the time at every change would have all threads fight over one cache line.
constexpr std::uint64_t kLastChangeStep = 1'000'000;

bool TakesPinnedRam(const Block& block) {
  return IsPinned(block.kind) && block.kind != Kind::kRegistered;
}

// Of the memory that is reserved for the program, only external memory is attributed in this way.
Block AsBlock(const Commitment& memory) {
  return {.size = memory.size,
          .site = memory.site,
          .born = memory.born,
          .kind = IsReserved(memory.purpose) ? Kind::kExternal : Kind::kHidden,
          .device = static_cast<std::int8_t>(memory.device)};
}

}  // namespace

Ledger::Ledger(Region& region, Clock clock, Clock coarse_clock)
    : region_(region),
      clock_(clock),
      start_(clock()),
      coarse_clock_{coarse_clock != nullptr ? coarse_clock : clock, start_},
      sites_(region),
      pools_(region),
      events_(region, sites_) {
  if (device_count() == 0) region.process.started_at = start_;
  for (int device = 0; device < device_count(); ++device) {
    gpus_[device] = std::make_unique<Gpu>(region, device, coarse_clock_, Limit{}, nullptr, nullptr);
  }
}

void Ledger::SetHostBudget(const BudgetTerms& terms) {
  region_.host_budget = terms.budget;
  host_account_ = std::make_unique<HostAccount>(terms);
}

void Ledger::WatchRam(RamSource& source, Bytes floor, Limit warn, bool integrated) {
  ram_ = std::make_unique<RamAccount>(source, clock_, region_.system, floor, warn, integrated);
}

void Ledger::SetOomPolicies(OomPolicies policies, Limit spill_limit) {
  region_.on_oom = policies;
  spill_quota_.SetLimit(spill_limit);
}

void Ledger::AddDevice(const DeviceInfo& info, Limit warn, Peers* peers) {
  const int device = device_count();
  DeviceRecord& record = region_.devices[device];
  record.uuid = sites_.InternText(info.uuid);
  record.name = sites_.InternText(info.name);
  record.integrated = info.integrated;
  record.commits_managed = info.commits_managed;
  record.total = info.total;
  record.budget = info.budget;
  record.limit = std::min(info.total, info.budget);
  sites_.PrepareWrite(&region_.timelines[device], sizeof(TimelineRecord));
  if (region_.on_oom.spill) sites_.PrepareWrite(&region_.spill_timelines[device], sizeof(Series));
  gpus_[device] = std::make_unique<Gpu>(region_, device, coarse_clock_, warn, peers,
                                        info.integrated ? ram() : nullptr);
  region_.device_count = device + 1;
}

void Ledger::RenameDevice(int device, const DeviceInfo& info) {
  DeviceRecord& record = region_.devices[device];
  record.uuid = sites_.InternText(info.uuid);
  record.name = sites_.InternText(info.name);
  account(device).SetCommitsManaged(info.commits_managed);
}

std::uint64_t Ledger::ChangeAmounts(SiteRecord& site, std::uint64_t epoch, Bytes bytes, bool adds) {
  if (site.epoch.load(kRelaxed) != epoch) {
    site.bytes_at_peak.store(site.bytes.load(kRelaxed), kRelaxed);
    site.count_at_peak.store(site.count.load(kRelaxed), kRelaxed);
    site.epoch.store(epoch, kRelaxed);
  }
  AddSingleWriter(site.bytes, adds ? bytes : -bytes);
  return AddSingleWriter(site.count, adds ? 1 : -1);
}

void Ledger::ChangeLayerAmounts(SiteRecord& layer, Bytes bytes, bool adds) {
  ChangeAmounts(layer, PeakEpoch(layer.device), bytes, adds);
  if (adds) AddSingleWriter(layer.created, 1);
}

void Ledger::ChangeLayer(SiteId layer, Bytes bytes, bool adds, std::optional<std::uint64_t> since) {
  if (layer == SiteId::kUnknown) return;
  SiteRecord& site = SiteAt(layer);
  const ScopedLock lock(in_use(site.device).lock());
  ChangeLayerAmounts(site, bytes, adds);
  if (!since || *since == site.epoch) return;
  site.bytes_at_peak = adds ? site.bytes_at_peak + bytes : SaturatingSub(site.bytes_at_peak, bytes);
  site.count_at_peak = adds ? site.count_at_peak + 1 : SaturatingSub(site.count_at_peak, 1);
}

void Ledger::NoteBackwardEnded(SiteId site) {
  EvidenceRecord& evidence = region_.evidence[Index(site)];
  RaisePeak(evidence.kept_after_backward, SiteAt(site).bytes.load(kRelaxed));
  evidence.has_seen_backward_end.store(true, kRelaxed);
}

void Ledger::ChangeSite(const Block& block, Step step, std::uint64_t epoch, std::uint64_t now) {
  SiteRecord& site = SiteAt(block.site);
  const std::uint64_t count =
      ChangeAmounts(site, epoch, IsObject(block.kind) ? 0 : block.size, step != Step::kCredit);
  RaiseSingleWriter(site.highest_count, count);
  if (step == Step::kCreate && block.kind != Kind::kHidden) AddSingleWriter(site.created, 1);

  SiteHistory& history = region_.evidence[Index(block.site)].history;
  if (step == Step::kCharge) return history.Restore(block);
  const Progress progress = region_.progress.Read();
  step == Step::kCreate ? history.Add(block, count - 1, {progress, now})
                        : history.Remove(block, progress.Work());
}

std::optional<Survival> Ledger::ReadSurvival(SiteId site, std::uint64_t work) const {
  ScopedLock lock(in_use(region_.sites[Index(site)].device).lock());
  const SiteHistory history = region_.evidence[Index(site)].history;
  lock.unlock();
  return history.Read(work);
}

std::uint64_t Ledger::BeginChange(const Block& block, Step step) {
  const std::uint64_t now = coarse_clock_.Now();
  if (now > region_.process.last_change.load(kRelaxed) + kLastChangeStep)
    region_.process.last_change.store(now, kRelaxed);
  if (SiteAt(block.site).device != block.device) [[unlikely]]
    ChangeForeignSite(block, step, now);
  return now;
}

void Ledger::ChangeBlock(const Block& block, Step step) {
  const std::uint64_t now = BeginChange(block, step);
  const SiteRecord& site = SiteAt(block.site);
  Gpu& gpu = *gpus_[block.device];
  ScopedLock lock(gpu.in_use.lock());
  gpu.moments.BeforeChange(block.site, now);
  // The site comes first, because a peak that this block sets must find the block there.
  if (site.device == block.device) ChangeSite(block, step, PeakEpochOf(region_, site), now);
  if (!Counts(block)) return;

  const bool adds = step != Step::kCredit;
  // What has spilled counts for its site, but is no part of the GPU's figures.
  if (block.IsSpilled()) [[unlikely]] {
    lock.unlock();
    return ChangeSpilled(block, adds, now);
  }
  if (site.makes_segments) gpu.in_use.ChangeSegments(site.framework, block.size, adds);
  const bool moves_committed = gpu.in_use.ChangeBlocks(PurposeOf(block.kind), block.size, adds);
  gpu.moments.AfterChange(gpu.in_use.AddToTimeline(now));
  lock.unlock();
  if (moves_committed) gpu.account.Recompute();
}

void Ledger::ChangeTensor(const Block& tensor, Step step) {
  const std::uint64_t now = BeginChange(tensor, step);
  const SiteRecord& site = SiteAt(tensor.site);
  const bool adds = step != Step::kCredit;
  Gpu& gpu = *gpus_[tensor.device];
  ScopedLock lock(gpu.in_use.lock());
  gpu.moments.BeforeChange(tensor.site, now);
  if (site.device == tensor.device) ChangeSite(tensor, step, PeakEpoch(tensor.device), now);
  if (tensor.layer() != SiteId::kUnknown)
    ChangeLayerAmounts(SiteAt(tensor.layer()), tensor.size, adds);
  const bool moves_committed =
      gpu.in_use.ChangeTensors(site.framework, tensor.size - tensor.spilled_part(), adds);
  gpu.moments.AfterChange(gpu.in_use.AddToTimeline(now));
  lock.unlock();
  if (moves_committed) [[unlikely]]
    gpu.account.Recompute();
}

// A site can belong to another GPU than its block does. The catch-all site always belongs to GPU 0.
void Ledger::ChangeForeignSite(const Block& block, Step step, std::uint64_t now) {
  const SiteRecord& site = SiteAt(block.site);
  const ScopedLock lock(in_use(site.device).lock());
  ChangeSite(block, step, PeakEpochOf(region_, site), now);
}

void Ledger::ChangeSpilled(const Block& block, bool adds, std::uint64_t now) {
  account(block.device).ChangeSpilled(block, adds);
  const ScopedLock lock(in_use(SiteAt(block.site).device).lock());
  region_.evidence[Index(block.site)].spill.Change(block.size, adds, now);
}

void Ledger::ChangeSide(const Block& block, Side side, bool adds) {
  const Bytes change = adds ? block.size : -block.size;
  if (block.kind == Kind::kManaged && !Counts(block)) account(block.device).ChangeManaged(change);
  LevelRecord& level = region_.sides[Index(side)];
  if (RaisePeak(level.peak, level.now.fetch_add(change, kRelaxed) + change))
    ++region_.side_epochs[Index(side)];
  if (!block.IsSubBlock()) ChangeSlab(block, adds);
}

void Ledger::ChangeSlab(const Block& block, bool adds) {
  const Bytes change = adds ? block.size : -block.size;
  if (IsPinned(block.kind) && host_account_) host_account_->Change(change);
  if (TakesPinnedRam(block) && ram_) ram_->ChangePinned(change);
}

void Ledger::Charge(const Block& block, bool is_new) {
  ChangeBlock(block, is_new ? Step::kCreate : Step::kCharge);
  if (const std::optional<Side> side = SideOf(block.kind)) ChangeSide(block, *side, /*adds=*/true);
}

void Ledger::Credit(const Block& block) {
  ChangeBlock(block, Step::kCredit);
  if (const std::optional<Side> side = SideOf(block.kind)) ChangeSide(block, *side, /*adds=*/false);
}

bool Ledger::RecordEvent(Event event, const Holders& holders) {
  event.nanoseconds = Now();
  return events_.Add(event, holders);
}

Moments Ledger::ReadMoments(int device) const {
  const ScopedLock lock(in_use(device).lock());
  return gpus_[device]->moments.Read(coarse_clock_.Now());
}

Timeline Ledger::ReadTimeline(int device, std::uint64_t now) const {
  // Each series is copied under its own lock, and neither lock is held while the other is taken.
  const auto [reserved, committed, spilled] = account(device).ReadSeries();
  std::array all = {in_use(device).ReadSeries(), reserved, committed, spilled};
  const Peaks peak = account(device).Read().peak;
  if (peak.committed == 0) return {};
  for (const Series& series : all) now = std::max(now, series.window_start());
  for (Series& series : all) series.Advance(now);

  Timeline timeline{static_cast<double>(all[0].window_nanoseconds()) / 1e9, all[0].peaks(),
                    all[1].peaks(), all[2].peaks()};
  // Only a damaged state file makes the lengths differ.
  timeline.reserved.resize(timeline.in_use.size());
  timeline.committed.resize(timeline.in_use.size());
  if (region_.ooms[device].spill.peak() != 0) {
    timeline.spilled = all[3].peaks();
    timeline.spilled.resize(timeline.in_use.size());
  }
  for (std::size_t i = 0; i < timeline.in_use.size(); ++i) {
    // A sub-allocator's first segment counted as in use, whole, until its first tensor was seen.
    timeline.in_use[i] = std::min(timeline.in_use[i], peak.in_use);
    // A change may reach the three series in different windows.
    timeline.reserved[i] = std::max(timeline.reserved[i], timeline.in_use[i]);
    timeline.committed[i] = std::max(timeline.committed[i], timeline.reserved[i]);
  }
  return timeline;
}

void Ledger::Abandon(const Block& block) {
  IsInSegment(block.kind) ? CreditTensor(block) : Credit(block);
  SiteAt(block.site).abandoned_bytes += block.size;
  ++SiteAt(block.site).abandoned_count;
}

void Ledger::ForgetAbandoned(int device, std::optional<Kind> only) {
  for (std::uint32_t i = 0, count = region_.site_count; i < count; ++i) {
    SiteRecord& site = region_.sites[i];
    if (site.device == device && site.kind == only.value_or(site.kind)) {
      site.abandoned_bytes = site.abandoned_count = 0;
    }
  }
}

void Ledger::CountCall(SiteId site, std::uint64_t nanoseconds, bool waited) {
  SiteRecord& record = SiteAt(site);
  record.calls.fetch_add(1, kRelaxed);
  record.nanoseconds.fetch_add(nanoseconds, kRelaxed);
  RaisePeak(record.slowest, nanoseconds);
  if (!waited) return;
  ++record.waiting_calls;
  record.waiting_nanoseconds += nanoseconds;
}

void Ledger::Commit(Bytes held, const Commitment& granted) {
  if (granted.pool != PoolId::kNone && granted.size != 0) {
    pools_.AddChunk(granted.pool, granted.size);
  }
  account(granted.device).Settle(held, granted.purpose, granted.size);
}

void Ledger::Attribute(Commitment& commitment, SiteId site) {
  commitment.site = site;
  if (site == SiteId::kUnknown) return;
  commitment.born = Stamp({}).born;
  Charge(AsBlock(commitment), /*is_new=*/true);
}

void Ledger::Release(const Commitment& commitment, bool with_context, bool hold) {
  if (commitment.site != SiteId::kUnknown) {
    with_context ? Abandon(AsBlock(commitment)) : Credit(AsBlock(commitment));
  }
  if (commitment.pool != PoolId::kNone) pools_.RemoveChunk(commitment.pool, commitment.size);
  account(commitment.device).Release(commitment.purpose, commitment.size, hold);
}

}  // namespace cumemshim
