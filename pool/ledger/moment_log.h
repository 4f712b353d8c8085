#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "pool/base/units.h"
#include "pool/model/snapshot.h"
#include "pool/region/region.h"

namespace cumemshim {

// Remembers who held a GPU's memory at the fullest moment of each step of the run. There is a fixed
// number of steps, which double in length when they run out, so it takes at most a mebibyte.
//
// A fuller moment only advances an epoch counter. A call site's bytes are saved the first time that
// they change in a new epoch, and the sites are walked once, when the step ends.
//
// The Ledger calls it under the spin lock of the GPU's InUseCounters. Times are in nanoseconds
// since the start of the run.
class MomentLog {
 public:
  static constexpr std::size_t kSteps = 128;
  static constexpr std::size_t kMaxSitesInAStep = 1024;

  MomentLog(const Region& region, int device) : region_(region), device_(device) {}

  void BeforeChange(SiteId site, std::uint64_t now) {
    if (now >= step_ends_at_ || Index(site) >= saved_.size()) [[unlikely]]
      Advance(now);
    if (Saved& saved = saved_[Index(site)]; saved.epoch != epoch_)
      saved = {epoch_, region_.sites[Index(site)].bytes.load(std::memory_order_relaxed)};
  }
  void AfterChange(Bytes in_use) {
    level_ = in_use;
    if (in_use <= highest_) return;
    highest_ = in_use;
    ++epoch_;
  }
  Moments Read(std::uint64_t now);

 private:
  struct Saved {
    std::uint64_t epoch = 0;
    Bytes bytes = 0;
  };

  [[gnu::noinline]] void Advance(std::uint64_t now);
  std::shared_ptr<const FullestMoment> CollectFullest() const;

  const Region& region_;
  const int device_;
  // The first steps are four times as long as a Series' first windows, and so end with them.
  unsigned shift_ = 24;
  std::uint64_t step_ends_at_ = 0;
  std::uint64_t epoch_ = 1;
  Bytes level_ = 0;
  Bytes highest_ = 0;
  std::vector<Saved> saved_;
  std::vector<std::shared_ptr<const FullestMoment>> ended_;
};

}  // namespace cumemshim
