#pragma once

#include "pool/ledger/device_account.h"

namespace cumemshim {

// What other processes hold on the GPU, going by what the device can still give.
inline Bytes HeldByOthers(const DeviceAccount& account) {
  // This process's managed memory may be on the GPU too, unseen.
  return SaturatingSub(account.total() - account.ReadDevice().limit, account.managed());
}

// Other processes are to blame if the request would fit without them, and they hold either more
// than this one or a good part of the GPU.
inline Cause CauseOf(const DeviceAccount& account, const Gauge& gauge, Bytes shortfall) {
  if (gauge.limiter == Limiter::kBudget) return Cause::kBudget;
  if (gauge.limiter == Limiter::kHostBudget) return Cause::kPinnedHost;
  if (gauge.limiter == Limiter::kSystemRam || account.ram() != nullptr) return Cause::kSystemRam;
  const Bytes others = HeldByOthers(account);
  const bool matter = others > std::min(gauge.used, account.total() / 10);
  return matter && others >= shortfall ? Cause::kOtherProcess : Cause::kDeviceFull;
}

}  // namespace cumemshim
