#include "pool/region/low_water.h"

#include <algorithm>

namespace cumemshim {
namespace {

constexpr std::uint64_t kMillisecond = 1'000'000;
// Any loop that fills a container looks like growth for a moment. To count, a site must keep it up
// for half a second, and for a tenth of the run or else a minute.
constexpr std::uint64_t kShortestLife = 500 * kMillisecond;
constexpr std::uint64_t kLongEnoughLife = 60'000 * kMillisecond;

}  // namespace

void LowWater::Start(std::uint64_t now) {
  start_ = now;
  width_ = 8 * kMillisecond;
  open_ = 0;
}

std::uint64_t LowWater::Advance(std::uint64_t now, std::uint64_t low, std::uint64_t level) {
  lows_[open_] = low;
  while (now >= window_end()) {
    if (open_ + 1 < kWindows) {
      lows_[++open_] = level;
      continue;
    }
    for (std::size_t i = 0; i < kWindows / 2; ++i)
      lows_[i] = std::min(lows_[2 * i], lows_[2 * i + 1]);
    width_ *= 2;
    open_ = kWindows / 2 - 1;
  }
  return lows_[open_];
}

std::optional<Growth> LowWater::FindGrowth(std::uint64_t age) const {
  // A program that tidies up at the very end has grown all the same, so life ends at the top.
  std::size_t top = 0;
  for (std::size_t i = 0; i <= open_; ++i) top = lows_[i] >= lows_[top] ? i : top;
  const std::size_t count = top + 1;
  const std::uint64_t life = count * width_;
  if (top < open_ * 3 / 4 || life < std::clamp(age / 10, kShortestLife, kLongEnoughLife)) {
    return std::nullopt;
  }

  const auto low_in_eighth = [&](std::size_t eighth) {
    return *std::min_element(lows_.begin() + count * eighth / 8,
                             lows_.begin() + count * (eighth + 1) / 8);
  };
  for (std::size_t eighth = 4; eighth < 8; ++eighth) {
    if (low_in_eighth(eighth) <= low_in_eighth(eighth - 1)) return std::nullopt;
  }
  if (lows_[top] <= low_in_eighth(7)) return std::nullopt;  // It has levelled off.

  const std::size_t half = count / 2;
  const std::size_t reached =
      std::find(lows_.begin() + half, lows_.end(), lows_[top]) - lows_.begin();
  const auto nanoseconds = static_cast<double>(std::max<std::size_t>(reached - half, 1) * width_);
  return Growth{lows_[top], static_cast<double>(lows_[top] - lows_[half]) * 1e9 / nanoseconds};
}

}  // namespace cumemshim
