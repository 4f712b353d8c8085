// PyTorch's figures as torch.cuda would give them.
#include <algorithm>

#include "reporter/findings/findings.h"
#include "reporter/findings/origin.h"

namespace cumemshim {

void FindFrameworks(const Snapshot& snapshot, Report& report) {
  for (DeviceReport& device : report.devices) {
    const DeviceFigures& figures = snapshot.devices.at(device.index).figures;
    Bytes allocated = 0;
    for (const Finding& kept : report.retained)
      allocated += kept.device == device.index && IsTensor(kept) ? kept.bytes : 0;
    if (figures.tensors) {
      const Bytes cache = device.now.framework_cache;
      device.frameworks.pytorch = {allocated, allocated + cache, figures.tensors->peak,
                                   figures.segments.peak};
      if (cache == 0) continue;
      report.retained.push_back({.id = "pytorch-cache-" + std::to_string(device.index),
                                 .kind = kFrameworkCache,
                                 .device = device.index,
                                 .bytes = cache,
                                 .reason = "cache",
                                 .origin = {.owner = "PyTorch"}});
    } else if (allocated != 0 || std::any_of(report.peak_holders.begin(), report.peak_holders.end(),
                                             [&](const Finding& holder) {
                                               return holder.device == device.index &&
                                                      IsTensor(holder);
                                             })) {
      device.frameworks.pytorch = {allocated, allocated + device.now.pool_idle};
    }
  }
}

}  // namespace cumemshim
