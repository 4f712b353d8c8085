#include "pool/ledger/moment_log.h"

#include <algorithm>
#include <cstddef>

namespace cumemshim {

std::shared_ptr<const FullestMoment> MomentLog::CollectFullest() const {
  FullestMoment moment;
  std::vector<FullestMoment::Share> shares;
  for (std::uint32_t i = 0, count = region_.site_count; i < count; ++i) {
    const SiteRecord& site = region_.sites[i];
    const bool has_changed = i < saved_.size() && saved_[i].epoch == epoch_;
    const Bytes bytes = has_changed ? saved_[i].bytes : site.bytes.load(std::memory_order_relaxed);
    if (bytes == 0 || site.device != device_ || IsCountedByTensors(region_, site) ||
        !(IsInUse(site.kind, region_.devices[device_].integrated) || i == Index(SiteId::kUnknown)))
      continue;
    moment.total += bytes;
    shares.push_back({bytes, i});
  }
  const auto end = shares.begin() + std::min(std::ssize(shares), std::ptrdiff_t{kMaxSitesInAStep});
  std::nth_element(shares.begin(), end, shares.end(),
                   [](auto a, auto b) { return a.bytes > b.bytes; });
  moment.largest.assign(shares.begin(), end);
  return std::make_shared<const FullestMoment>(std::move(moment));
}

void MomentLog::Advance(std::uint64_t now) {
  saved_.resize(region_.site_count);
  if (now >> shift_ > ended_.size()) {
    ended_.push_back(CollectFullest());
    // Nothing has changed since, so the present is the fullest moment of every later step so far.
    ++epoch_;
    highest_ = level_;
    std::shared_ptr<const FullestMoment> present;
    for (;;) {
      const std::size_t steps = std::min<std::uint64_t>(now >> shift_, kSteps);
      if (steps > ended_.size() && present == nullptr) present = CollectFullest();
      ended_.resize(steps, present);
      if (steps < kSteps) break;
      for (std::size_t i = 0; i < kSteps / 2; ++i)
        ended_[i] = ended_[2 * i + (ended_[2 * i + 1]->total > ended_[2 * i]->total ? 1 : 0)];
      ended_.resize(kSteps / 2);
      ++shift_;
    }
  }
  step_ends_at_ = (ended_.size() + 1) << shift_;
}

Moments MomentLog::Read(std::uint64_t now) {
  Advance(now);
  Moments moments{static_cast<double>(std::uint64_t{1} << shift_) / 1e9, ended_};
  moments.steps.push_back(CollectFullest());
  return moments;
}

}  // namespace cumemshim
