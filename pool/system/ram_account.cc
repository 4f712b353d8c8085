#include "pool/system/ram_account.h"

namespace cumemshim {
namespace {

// The kernel's counters lag by up to a few hundred pages, so less would show nothing for certain.
constexpr Bytes kLeastTelling = 8 * kMiB;

}  // namespace

RamAccount::RamAccount(RamSource& source, SystemFigures& record, Bytes floor, Limit warn,
                       bool integrated)
    : source_(source), record_(record), floor_(floor), warn_(warn), integrated_(integrated) {
  record_ = {.floor = floor};
}

void RamAccount::Question::Answer(Bytes rise, Bytes taken) {
  ++asked_;
  if (rise >= taken * 3 / 4 && rise <= taken * 5 / 4) answer_ = Inclusion::kYes;
  Inclusion unknown = Inclusion::kUnknown;
  answer_.compare_exchange_strong(unknown, Inclusion::kNo);
}

// The next allocation takes from the driver's pool first, but only root can see how full that is.
// It is at most what this process freed to no effect, and at most the rise in what drivers hold
// beside this process's memory, which falls again if the kernel drains the pool.
Bytes RamAccount::PoolEstimate(const RamReading& ram) {
  if (!integrated_ || ram.unaccounted == kNotKnown) return 0;
  const Bytes foreign = SaturatingSub(ram.unaccounted, committed_ + held_);
  if (held_ == 0) least_foreign_ = std::min(least_foreign_, foreign);
  return std::min(not_returned_, SaturatingSub(foreign, least_foreign_));
}

Gauge RamAccount::GaugeOf(const RamReading& ram) {
  if (ram.available == kNotKnown) return {};
  record_.lowest_available = std::min({record_.lowest_available, ram.available, ram.cgroup_room});
  const Bytes pool = ram.driver_pool != kNotKnown ? ram.driver_pool : PoolEstimate(ram);
  // Pages from the pool leave what is available as it is, even below the floor.
  const Bytes room = SaturatingSub(ram.available, floor_) + (integrated_ ? pool : 0);
  const bool cgroup_binds = ram.cgroup_room != kUnlimited &&
                            SaturatingSub(ram.cgroup_room, floor_) < room &&
                            (in_cgroup_.answer() == Inclusion::kYes ||
                             (!integrated_ && in_cgroup_.answer() == Inclusion::kUnknown));
  const Bytes total = cgroup_binds ? ram.cgroup_limit : ram.total;
  const Bytes available =
      cgroup_binds ? ram.cgroup_room : std::max(ram.available, room == 0 ? 0 : room + floor_);
  return {.limiter = Limiter::kSystemRam,
          .used = SaturatingSub(total, available),
          .limit = SaturatingSub(total, floor_),
          .floor = std::min(floor_, total)};
}

Gauge RamAccount::Read() {
  const RamReading ram = source_.Read();
  const std::lock_guard lock(mutex_);
  return GaugeOf(ram);
}

Admission RamAccount::Admit(Bytes bytes, bool may_refuse, Bytes hold) {
  const std::lock_guard lock(mutex_);
  // Taken before the reading: what is settled after it would be in neither.
  const Bytes held = held_;
  Admission admission{.gauge = GaugeOf(source_.Read())};
  const Gauge& gauge = admission.gauge;
  const Bytes level = SaturatingAdd(gauge.used, bytes);
  admission.refused = may_refuse && HasFloor() && SaturatingAdd(level, held) > gauge.limit;
  if (!admission.refused) Hold(admission.held = hold);
  if (gauge.limiter != Limiter::kSystemRam || warn_ == Limit{}) return admission;

  const Bytes line = warn_.Of(gauge.limit);
  if (admission.refused) {
    admission.warn = low_.TripsInVain(level, line);
  } else {
    // The request that the machine may not survive is worth a second warning.
    const bool exhausts = bytes != 0 && level > gauge.limit + gauge.floor;
    admission.warn = low_.Trips(level, line) || (exhausts && !exhausted_);
    if (bytes != 0) exhausted_ = exhausts;
  }
  return admission;
}

bool RamAccount::Take(Bytes bytes, Route route, absl::FunctionRef<bool()> call) {
  Question& in_rss = route == Route::kKernel ? in_rss_ : pinned_in_rss_;
  const bool asks = bytes >= kLeastTelling && (in_rss.IsOpen() || in_cgroup_.IsOpen());
  const Bytes resident = asks ? source_.Resident() : kNotKnown;
  const Bytes room = asks ? source_.Read().cgroup_room : kUnlimited;
  if (!call()) return false;
  if (resident != kNotKnown) in_rss.Answer(SaturatingSub(source_.Resident(), resident), bytes);
  if (asks)
    in_cgroup_.Answer(
        room != kUnlimited ? SaturatingSub(room, source_.Read().cgroup_room) : kUnlimited, bytes);
  if (route == Route::kKernel) {
    const std::lock_guard lock(mutex_);
    not_returned_ = SaturatingSub(not_returned_, bytes);
  }
  return true;
}

bool RamAccount::Give(Bytes bytes, absl::FunctionRef<bool()> call) {
  const Bytes before = bytes >= kDriverBlock ? source_.Read().available : kNotKnown;
  if (!call()) return false;
  if (before == kNotKnown) return true;
  const Bytes returned = SaturatingSub(source_.Read().available, before);
  const std::lock_guard lock(mutex_);
  not_returned_ += SaturatingSub(bytes, returned);
  return true;
}

Bytes RamAccount::ProcessCpu(Bytes resident) const {
  if (resident == kNotKnown) return kNotKnown;
  if (in_rss_.answer() == Inclusion::kYes) return SaturatingSub(resident, committed_);
  // With no large request to tell by, the figure could count the GPU's memory twice.
  if (in_rss_.answer() == Inclusion::kUnknown && committed_ >= kLeastTelling) return kNotKnown;
  return SaturatingSub(resident, pinned_in_rss_.answer() == Inclusion::kYes ? pinned_.load() : 0);
}

SystemFigures RamAccount::Figures() {
  RamReading ram = source_.ReadInFull();
  const std::lock_guard lock(mutex_);
  GaugeOf(ram);
  const bool estimates_pool =
      integrated_ && ram.driver_pool == kNotKnown && ram.unaccounted != kNotKnown;
  if (estimates_pool) ram.driver_pool = PoolEstimate(ram);
  return record_ = {.ram = ram,
                    .measured = true,
                    .pool_is_estimate = estimates_pool,
                    .gpu_in_rss = (integrated_ ? in_rss_ : pinned_in_rss_).answer(),
                    .gpu_in_cgroup =
                        ram.cgroup_limit != kUnlimited ? in_cgroup_.answer() : Inclusion::kUnknown,
                    .process_gpu = integrated_ ? committed_ : pinned_,
                    .process_cpu = ProcessCpu(ram.resident),
                    .lowest_available = record_.lowest_available,
                    .floor = floor_};
}

}  // namespace cumemshim
