#include "pool/block_layout.h"

#include <algorithm>
#include <tuple>

namespace cumemshim {
namespace {

constexpr std::size_t kMostStretches = 32;
// The parts of a stretch that can be told apart.
constexpr Bytes kResolution = 64;

void JoinNeighbours(Stretch& stretch) {
  std::sort(stretch.occupants.begin(), stretch.occupants.end(),
            [](const Occupant& a, const Occupant& b) { return a.offset < b.offset; });
  const bool is_crowded = stretch.occupants.size() > kResolution;
  std::vector<Occupant> joined;
  for (const Occupant& next : stretch.occupants) {
    if (!joined.empty()) {
      Occupant& last = joined.back();
      const bool continues = last.site == next.site && last.offset + last.bytes == next.offset;
      if (continues || (is_crowded && next.offset - last.offset < stretch.size / kResolution)) {
        if (next.bytes > last.bytes) last.site = next.site;
        last.bytes = next.offset + next.bytes - last.offset;
        continue;
      }
    }
    joined.push_back(next);
  }
  stretch.occupants = std::move(joined);
}

}  // namespace

std::vector<Stretch> LayOut(std::vector<Stretch> stretches, std::span<const PlacedBlock> blocks) {
  std::sort(stretches.begin(), stretches.end(), [](const Stretch& a, const Stretch& b) {
    return std::tie(b.free, a.start) < std::tie(a.free, b.start);
  });
  stretches.resize(std::min(stretches.size(), kMostStretches));
  stretches.shrink_to_fit();
  std::sort(stretches.begin(), stretches.end(),
            [](const Stretch& a, const Stretch& b) { return a.start < b.start; });
  for (const auto& [address, block] : blocks) {
    const Bytes start = Index(address);
    const Bytes end = start + block.size;
    auto stretch = std::partition_point(
        stretches.begin(), stretches.end(),
        [&](const Stretch& each) { return Index(each.start) + each.size <= start; });
    for (; stretch != stretches.end() && Index(stretch->start) < end; ++stretch) {
      const Bytes base = Index(stretch->start);
      const Bytes offset = SaturatingSub(start, base);
      stretch->occupants.push_back(
          {offset, std::min(end - base, stretch->size) - offset, block.site});
    }
  }
  for (Stretch& stretch : stretches) JoinNeighbours(stretch);
  return stretches;
}

}  // namespace cumemshim
