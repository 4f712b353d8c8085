#include "pool/survey.h"

#include <algorithm>
#include <vector>
#include "pool/region/site_table.h"

namespace cumemshim {
namespace {

bool Competes(const Region& region, const SiteRecord& site, const Event& event) {
  if (event.on_host) return IsPinned(site.kind);
  return site.device == event.device &&
         (IsCounted(site.kind, region.devices[site.device].integrated) ||
          site.kind == Kind::kHidden || site.kind == Kind::kManaged);
}

bool IsPytorchSegment(const Region& region, const SiteRecord& site) {
  const std::span<const Frame> stack = StackOf(region, site);
  return std::any_of(stack.begin(), stack.end(), [&](Frame frame) {
    return !frame.is_text() &&
           TextOf(region, region.modules[Index(frame.module())].path).ends_with("libc10_cuda.so");
  });
}

}  // namespace

void SurveySites(const Region& region, Event& event) {
  std::vector<Holder> holders;
  Bytes pytorch = 0;
  for (std::uint32_t i = 0, count = region.site_count; i < count; ++i) {
    const SiteRecord& site = region.sites[i];
    if (site.bytes == 0 || !Competes(region, site, event)) continue;
    holders.push_back({static_cast<SiteId>(i), site.bytes, site.count});
    if (IsOnGpu(site.kind) && IsPytorchSegment(region, site)) pytorch += site.bytes;
  }
  std::partial_sort_copy(holders.begin(), holders.end(), event.scene.holders.begin(),
                         event.scene.holders.end(),
                         [](const Holder& a, const Holder& b) { return a.bytes > b.bytes; });
  if (const DeviceRecord& device = region.devices[event.device]; device.has_pytorch) {
    // PyTorch has yet to say that it is using a segment which it has only just been given.
    const bool just_given = event.type == EventType::kWarning &&
                            IsPytorchSegment(region, region.sites[Index(event.site)]);
    event.scene.pytorch_idle =
        SaturatingSub(pytorch, device.pytorch_allocated + (just_given ? event.requested : 0));
  }
}

}  // namespace cumemshim
