// This file gives each GPU its frameworks' figures, as each framework would report them itself.
#include <algorithm>
#include <array>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "reporter/findings/findings.h"
#include "reporter/findings/layers.h"
#include "reporter/findings/roles.h"

namespace cumemshim {
namespace {

constexpr std::size_t kMaxReportedModules = 500;

using ByFramework = std::array<Bytes, kFrameworkCount>;

// Divides a row of the breakdown among the frameworks that were seen. Their own figures were not
// read at quite the same moment, so the last one takes what is left.
ByFramework DivideCache(Bytes cache, const DeviceFigures& figures, const ByFramework& claims) {
  ByFramework shares{};
  Bytes* last = nullptr;
  for (std::size_t i = 0; i < kFrameworkCount; ++i) {
    if (figures.frameworks[i].segments.peak == 0) continue;
    shares[i] = std::min(claims[i], cache);
    cache -= shares[i];
    last = &shares[i];
  }
  if (last != nullptr) *last += cache;
  return shares;
}

void AddSubAllocators(const Snapshot& snapshot, HeldAt held_now, DeviceReport& device,
                      Report& report) {
  const DeviceFigures& figures = snapshot.devices.at(device.index).figures;
  ByFramework allocated{};
  for (const SiteSnapshot& site : snapshot.sites) {
    if (site.device == device.index && IsInSegment(site.kind))
      allocated[Index(site.framework)] += held_now(site).bytes;
  }
  ByFramework idle_now{};
  ByFramework idle_at_peak{};
  for (std::size_t i = 0; i < kFrameworkCount; ++i) {
    const FrameworkFigures& own = figures.frameworks[i];
    idle_now[i] =
        SaturatingSub(device.before_teardown ? own.segments.peak : own.segments.now, allocated[i]);
    idle_at_peak[i] = own.cache_at_peak;
  }
  const ByFramework cache = DivideCache(device.now.framework_cache, figures, idle_now);
  const ByFramework cache_at_peak =
      DivideCache(device.at_peak.framework_cache, figures, idle_at_peak);
  for (std::size_t i = 0; i < kFrameworkCount; ++i) {
    const FrameworkFigures& own = figures.frameworks[i];
    if (own.segments.peak == 0) continue;
    device.frameworks.sub_allocators[i] = {allocated[i], allocated[i] + cache[i], own.tensors.peak,
                                           own.segments.peak, cache_at_peak[i]};
    if (cache[i] == 0) continue;
    const std::string name(kSubAllocators[i].name);
    const bool is_own = kSubAllocators[i].framework == Framework::kOwnPool;
    report.retained.push_back({.id = absl::StrCat(is_own ? "own-pool" : absl::AsciiStrToLower(name),
                                                  "-cache-", device.index),
                               .kind = kFrameworkCache,
                               .device = device.index,
                               .bytes = cache[i],
                               .reason = "cache",
                               .origin = {.owner = name}});
  }
}

// With its cudaMallocAsync backend, PyTorch's tensors are ordinary blocks and its cache is a
// pool's.
void AddAsyncPytorch(const Snapshot& snapshot, HeldAt held_now, DeviceReport& device) {
  Bytes allocated = 0;
  bool is_used = false;
  for (const SiteSnapshot& site : snapshot.sites) {
    if (site.device != device.index || site.kind != Kind::kAsync ||
        !MakesPytorchTensors(snapshot, site))
      continue;
    allocated += held_now(site).bytes;
    is_used = true;
  }
  if (is_used)
    device.frameworks[Framework::kPytorch] = {allocated, allocated + device.now.pool_idle};
}

}  // namespace

void FindFrameworks(const SiteIndex& sites, Report& report) {
  const Snapshot& snapshot = sites.snapshot();
  // As for leaks, what went with the context on the way out still counts.
  const auto held_now = [&](const SiteSnapshot& site) {
    Holding held = site.live;
    return report.at_exit ? held += site.abandoned : held;
  };
  const auto held_at_peak = [](const SiteSnapshot& site) { return site.at_peak; };
  for (const SiteSnapshot& site : snapshot.sites) {
    if (IsPinned(site.kind) && site.created != 0)
      report.host.pinned_rounding += site.padding / site.created * site.at_peak.count;
  }
  for (DeviceReport& device : report.devices) {
    AddSubAllocators(snapshot, held_now, device, report);
    std::optional<FrameworkReport>& pytorch = device.frameworks[Framework::kPytorch];
    if (!pytorch) AddAsyncPytorch(snapshot, held_now, device);
    if (pytorch) {
      pytorch->roles = SplitByRole(sites, device.index, held_now);
      pytorch->roles_at_peak = SplitByRole(sites, device.index, held_at_peak);
      pytorch->modules_at_peak =
          SplitByModule(snapshot, device.index, held_at_peak, kMaxReportedModules);
      pytorch->largest_tensors = std::move(report.largest_tensors[device.index]);
    }
    const GgmlReport ggml{SumGgmlBuffers(snapshot, device.index, held_now),
                          SumGgmlBuffers(snapshot, device.index, held_at_peak)};
    if (ggml.now.Total() + ggml.at_peak.Total() != 0) device.frameworks.ggml = ggml;
  }
}

}  // namespace cumemshim
