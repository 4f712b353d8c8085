#include "pool/ledger/committed_account.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>

namespace cumemshim {

CommittedAccount::CommittedAccount(Region& region, int device, InUseCounters& in_use,
                                   RunClock clock, Limit warn, Peers* peers, RamAccount* ram)
    : record_(region.devices[device]),
      nesting_(region.nesting[device]),
      frameworks_(region.frameworks[device]),
      timeline_(region.timelines[device]),
      oom_(region.ooms[device]),
      spill_timeline_(region.spill_timelines[device]),
      in_use_(in_use),
      clock_(clock),
      peers_(peers),
      ram_(ram),
      warns_at_size_(warn.bytes != kUnlimited),
      budget_(Limiter::kBudget, {record_.budget, warn, peers}),
      capacity_(record_.total),
      limit_(record_.limit) {}

Admission CommittedAccount::Admit(Bytes bytes, bool may_refuse) {
  ScopedLock lock(mutex_);
  if (budget_.DependsOnPeers(bytes)) {
    lock.unlock();
    peers_->ForgetDead();
    lock.lock();
  }
  // An integrated GPU runs low when RAM does, which has a warning of its own.
  const Usage physical =
      ram_ == nullptr
          ? ReadDevice()
          : Usage{Limiter::kDevice, warns_at_size_ ? committed_.load() : 0, record_.total};
  const Admission admission = budget_.Admit(bytes, may_refuse, physical);
  if (admission.usage.limiter == Limiter::kBudget) by_group_ = admission.usage.by_group;
  RecordLimit();
  if (ram_ == nullptr || admission.refused) return admission;

  lock.unlock();
  const Admission of_ram = ram_->Admit(bytes, may_refuse, admission.held);
  if (of_ram.usage.limiter == Limiter::kSystemRam) SetFree(of_ram.usage.Room());
  lock.lock();
  if (of_ram.refused) budget_.Settle(admission.held, committed_ + managed_);
  return of_ram.refused || of_ram.warn ? of_ram : admission;
}

void CommittedAccount::Settle(Bytes held, Purpose purpose, Bytes granted) {
  const ScopedLock lock(mutex_);
  if (TrustsKernel()) record_.committed[Index(purpose)] += granted;
  CommittedChanged(held);
}

void CommittedAccount::Release(Purpose purpose, Bytes bytes, bool hold) {
  const ScopedLock lock(mutex_);
  if (TrustsKernel()) record_.committed[Index(purpose)] -= bytes;
  if (hold) budget_.Hold(bytes);
  if (hold && ram_ != nullptr) ram_->Hold(bytes);
  CommittedChanged();
}

void CommittedAccount::Recompute() {
  const ScopedLock lock(mutex_);
  CommittedChanged();
}

void CommittedAccount::ChangeManaged(Bytes change) {
  const ScopedLock lock(mutex_);
  managed_ += change;
  CommittedChanged();
}

// A block counts with the size that the driver would have rounded it up to.
void CommittedAccount::ChangeSpilled(const Block& block, bool adds) {
  const ScopedLock lock(mutex_);
  const std::uint64_t time = clock_.Now();
  oom_.spill.Change(DriverSizeOf(block.size), adds, time);
  spill_timeline_.Set(time, oom_.spill.bytes());
  has_spilled_async_ |= block.kind == Kind::kAsync;
  RecordMargin();
  CommittedChanged();
}

void CommittedAccount::NoteHeadroom(Bytes bytes) {
  const ScopedLock lock(mutex_);
  headroom_ = bytes;
  RecordMargin();
}

// A CUDA pool grows by a whole chunk, however little of it is wanted.
void CommittedAccount::RecordMargin() {
  oom_.margin = headroom_ + (has_spilled_async_ ? kUsualPoolChunk : 0);
}

void CommittedAccount::StopTrustingKernel(FallbackReason why) {
  const ScopedLock lock(mutex_);
  if (!TrustsKernel()) return;
  record_.fallback_reason = why;
  record_.source = CommittedSource::kEstimate;
  record_.committed = {};
  CommittedChanged();
}

void CommittedAccount::Estimate(Purpose purpose, Bytes committed) {
  const ScopedLock lock(mutex_);
  record_.committed[Index(purpose)] = committed;
  CommittedChanged();
}

void CommittedAccount::SetMeasuredTotal(std::optional<Bytes> total, Bytes reserved_before) {
  const ScopedLock lock(mutex_);
  record_.source = total ? CommittedSource::kNvml : CommittedSource::kEstimate;
  record_.committed[Index(Purpose::kUnattributed)] =
      SaturatingSub(total.value_or(0), std::min(reserved_before, Now().Reserved()));
  CommittedChanged();
}

void CommittedAccount::SetFree(Bytes free) {
  const ScopedLock lock(mutex_);
  capacity_ = std::min({record_.total, committed_ + free, cgroup_room_.load()});
  RecordLimit();
}

void CommittedAccount::SetCommitsManaged(bool commits) {
  const ScopedLock lock(mutex_);
  record_.commits_managed = commits;
}

void CommittedAccount::SetBeforeTeardown(std::optional<Breakdown> figures) {
  const ScopedLock lock(mutex_);
  record_.torn_down = figures.has_value();
  record_.before_teardown = figures.value_or(Breakdown{});
}

Usage CommittedAccount::ReadBudget() const {
  if (peers_ != nullptr) peers_->ForgetDead();
  const ScopedLock lock(mutex_);
  return budget_.Read();
}

DeviceFigures CommittedAccount::Read() const {
  const ScopedLock lock(mutex_);
  DeviceFigures figures{
      .now = Now(),
      .at_peak = record_.at_peak,
      .peak = {record_.sees_tensors ? nesting_.peak_in_use : record_.peak_in_use,
               record_.peak_reserved, record_.at_peak.Committed()},
      .before_teardown = record_.torn_down ? std::optional(record_.before_teardown) : std::nullopt,
      .committed = record_.committed};
  for (std::size_t i = 0; i < kFrameworkCount && record_.sees_tensors; ++i) {
    const FrameworkRecord& own = frameworks_[i];
    figures.frameworks[i] = {
        {own.tensors, own.peak_tensors}, {own.segments, own.peak_segments}, own.cache_at_peak};
  }
  return figures;
}

std::array<Series, 3> CommittedAccount::ReadSeries() const {
  const ScopedLock lock(mutex_);
  return {timeline_.reserved, timeline_.committed, spill_timeline_};
}

Bytes CommittedAccount::TakeRecentPeak() {
  const ScopedLock lock(mutex_);
  return std::exchange(recent_peak_, committed_);
}

Breakdown CommittedAccount::Now() const {
  BytesByPurpose in_use;
  std::copy(record_.in_use.begin(), record_.in_use.end(), in_use.begin());
  Breakdown now = BreakDown(in_use, record_.committed, nesting_.cached);
  if (record_.sees_tensors) {
    now.framework_cache = std::min(now.in_use, SaturatingSub(nesting_.segments, record_.tensors));
    now.in_use -= now.framework_cache;
  }
  return now;
}

// Passes a new total on to the budget, the RAM account, the peak and the timeline. `settled` is a
// hold that ends with this change.
void CommittedAccount::CommittedChanged(Bytes settled) {
  const Breakdown now = Now();
  committed_ = now.Committed();
  budget_.Settle(settled, committed_ + managed_);
  if (ram_ != nullptr) {
    constexpr std::size_t kManaged = Index(Purpose::kManaged);
    const Bytes lazy = record_.commits_managed
                           ? 0
                           : SaturatingSub(record_.in_use[kManaged], record_.committed[kManaged]);
    ram_->SetCommitted(SaturatingSub(committed_, lazy), lazy);
    ram_->EndHold(settled);
  }
  RecordPeak(now);
  RaiseSingleWriter(oom_.highest_sum, committed_ + (ram_ == nullptr ? managed_.load() : 0) +
                                          RoundUp(oom_.spill.bytes(), kDriverBlock));
  const std::uint64_t time = clock_.Now();
  timeline_.reserved.Set(time, now.Reserved());
  timeline_.committed.Set(time, now.Committed());
}

void CommittedAccount::RecordPeak(const Breakdown& now) {
  Breakdown& at_peak = record_.at_peak;
  record_.peak_reserved = std::max(record_.peak_reserved, now.Reserved());
  recent_peak_ = std::max(recent_peak_, now.Committed());
  // A sub-allocator's first segment counted as in use, whole, until its first tensor was seen.
  const bool is_outdated = at_peak.in_use > nesting_.peak_in_use && record_.sees_tensors;
  if (std::pair(now.Committed(), now.in_use) >
      std::pair(at_peak.Committed(), is_outdated ? 0 : at_peak.in_use)) {
    at_peak = now;
    for (FrameworkRecord& own : frameworks_)
      own.cache_at_peak = SaturatingSub(own.segments, own.tensors);
  }
  in_use_.SetLevelToBeat(now.Committed() == at_peak.Committed() ? at_peak.in_use : kUnlimited);
}

void CommittedAccount::RecordLimit() {
  limit_ = record_.limit = std::min<Bytes>(SaturatingSub(record_.budget, by_group_), capacity_);
}

Bytes HeldByOthers(const CommittedAccount& account) {
  // This process's managed memory may be on the GPU too, unseen.
  return SaturatingSub(account.total() - account.ReadDevice().limit, account.managed());
}

Cause CauseOf(const CommittedAccount& account, const Usage& usage, Bytes shortfall) {
  if (usage.limiter == Limiter::kBudget) return Cause::kBudget;
  if (usage.limiter == Limiter::kHostBudget) return Cause::kPinnedHost;
  if (usage.limiter == Limiter::kSystemRam || account.ram() != nullptr) return Cause::kSystemRam;
  // The driver keeps a little of any limit to itself.
  constexpr Bytes kSlack = 64 * kMiB;
  if (account.cgroup_room() <= account.ReadDevice().limit + kSlack) return Cause::kCgroupLimit;
  const Bytes others = HeldByOthers(account);
  const bool matter = others > std::min(usage.used, account.total() / 10);
  return matter && others >= shortfall ? Cause::kOtherProcess : Cause::kDeviceFull;
}

}  // namespace cumemshim
