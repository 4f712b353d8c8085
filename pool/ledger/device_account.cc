#include "pool/ledger/device_account.h"

#include <algorithm>

namespace cumemshim {

DeviceAccount::DeviceAccount(DeviceRecord& record, Limit warn, Peers* peers, RamAccount* ram)
    : record_(record),
      ram_(ram),
      warns_at_size_(warn.bytes != kUnlimited),
      allowance_(Limiter::kBudget, {record.budget, warn, peers}),
      capacity_(record.total),
      limit_(record.limit) {}

bool DeviceAccount::ChangeInUse(Purpose purpose, Bytes bytes, bool adds) {
  const Bytes change = adds ? bytes : -bytes;
  AddAlone(record_.in_use[Index(purpose)], change);
  const Bytes total = AddAlone(record_.total_in_use, change);
  if (total > record_.peak_in_use.load(std::memory_order_relaxed))
    record_.peak_in_use.store(total, std::memory_order_relaxed);
  // Committed peaks inside the driver call, before its block is in use, and may then stay level.
  // The fullest moment of that plateau is the one worth showing. An estimate follows in use.
  // So does managed memory that is committed only when it is touched.
  return (adds && total > in_use_to_beat_.load(std::memory_order_relaxed)) || !TrustsKernel() ||
         purpose == Purpose::kManaged;
}

void DeviceAccount::Reconsider() {
  const std::lock_guard lock(mutex_);
  CommittedChanged();
}

void DeviceAccount::ChangeManaged(Bytes change) {
  const std::lock_guard lock(mutex_);
  managed_ += change;
  CommittedChanged();
}

Admission DeviceAccount::Admit(Bytes bytes, bool may_refuse) {
  std::unique_lock lock(mutex_);
  // An integrated GPU runs low when RAM does, which has a warning of its own.
  const Gauge physical =
      ram_ == nullptr
          ? ReadDevice()
          : Gauge{Limiter::kDevice, warns_at_size_ ? committed_.load() : 0, record_.total};
  const Admission admission = allowance_.Admit(bytes, may_refuse, physical);
  if (admission.gauge.limiter == Limiter::kBudget) by_group_ = admission.gauge.by_group;
  RecordLimit();
  if (ram_ == nullptr || admission.refused) return admission;

  lock.unlock();
  const Admission of_ram = ram_->Admit(bytes, may_refuse, admission.held);
  if (of_ram.gauge.limiter == Limiter::kSystemRam) SetFree(of_ram.gauge.Room());
  lock.lock();
  if (of_ram.refused) allowance_.Settle(admission.held, committed_ + managed_);
  return of_ram.refused || of_ram.warn ? of_ram : admission;
}

void DeviceAccount::Settle(Bytes held, Purpose purpose, Bytes granted) {
  const std::lock_guard lock(mutex_);
  if (TrustsKernel()) record_.committed[Index(purpose)] += granted;
  CommittedChanged(held);
}

void DeviceAccount::Release(Purpose purpose, Bytes bytes, bool hold) {
  const std::lock_guard lock(mutex_);
  if (TrustsKernel()) record_.committed[Index(purpose)] -= bytes;
  if (hold) allowance_.Hold(bytes);
  if (hold && ram_ != nullptr) ram_->Hold(bytes);
  CommittedChanged();
}

Gauge DeviceAccount::ReadBudget() const {
  const std::lock_guard lock(mutex_);
  return allowance_.Read();
}

void DeviceAccount::RecordLimit() {
  limit_ = record_.limit = std::min<Bytes>(SaturatingSub(record_.budget, by_group_), capacity_);
}

void DeviceAccount::StopTrustingKernel(Distrust why) {
  const std::lock_guard lock(mutex_);
  if (!TrustsKernel()) return;
  record_.source = CommittedSource::kEstimate;
  record_.distrust = why;
  record_.committed = {};
  CommittedChanged();
}

void DeviceAccount::Estimate(Purpose purpose, Bytes committed) {
  const std::lock_guard lock(mutex_);
  record_.committed[Index(purpose)] = committed;
  CommittedChanged();
}

void DeviceAccount::SetMeasuredTotal(std::optional<Bytes> total) {
  const std::lock_guard lock(mutex_);
  record_.source = total ? CommittedSource::kNvml : CommittedSource::kEstimate;
  record_.committed[Index(Purpose::kUnattributed)] =
      SaturatingSub(total.value_or(0), Now().Reserved());
  CommittedChanged();
}

void DeviceAccount::SetFree(Bytes free) {
  const std::lock_guard lock(mutex_);
  capacity_ = std::min(record_.total, committed_ + free);

  RecordLimit();
}

void DeviceAccount::SetBeforeTeardown(std::optional<Breakdown> figures) {
  const std::lock_guard lock(mutex_);
  record_.torn_down = figures.has_value();
  record_.before_teardown = figures.value_or(Breakdown{});
}

DeviceFigures DeviceAccount::Read() const {
  const std::lock_guard lock(mutex_);
  return {
      .now = Now(),
      .at_peak = record_.at_peak,
      .peak = {record_.peak_in_use, record_.peak_reserved, record_.at_peak.Committed()},
      .before_teardown = record_.torn_down ? std::optional(record_.before_teardown) : std::nullopt,
      .committed = record_.committed};
}

Breakdown DeviceAccount::Now() const {
  BytesByPurpose in_use;
  std::copy(record_.in_use.begin(), record_.in_use.end(), in_use.begin());
  return BreakDown(in_use, record_.committed, record_.cached_units * kCachedUnit);
}

void DeviceAccount::CommittedChanged(Bytes settled) {
  const Breakdown now = Now();
  committed_ = now.Committed();
  allowance_.Settle(settled, committed_ + managed_);
  if (ram_ != nullptr) {
    constexpr std::size_t kManaged = Index(Purpose::kManaged);
    const Bytes lazy = record_.commits_managed
                           ? 0
                           : SaturatingSub(record_.in_use[kManaged], record_.committed[kManaged]);
    ram_->SetCommitted(SaturatingSub(committed_, lazy), lazy);
    ram_->EndHold(settled);
  }
  RecordPeak(now);
}

void DeviceAccount::RecordPeak(const Breakdown& now) {
  Breakdown& at_peak = record_.at_peak;
  record_.peak_reserved = std::max(record_.peak_reserved, now.Reserved());
  if (std::pair(now.Committed(), now.in_use) > std::pair(at_peak.Committed(), at_peak.in_use)) {
    at_peak = now;
    ++record_.peak_epoch;
  }
  in_use_to_beat_ = now.Committed() == at_peak.Committed() ? at_peak.in_use : kUnlimited;
}

}  // namespace cumemshim
