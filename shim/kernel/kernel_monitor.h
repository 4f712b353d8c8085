#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <optional>

#include "absl/functional/function_ref.h"
#include "pool/ledger/ledger.h"
#include "shim/kernel/call_marker.h"
#include "shim/kernel/rm_objects.h"

namespace cumemshim {

// The second boundary: sums the video memory that the kernel gives this process, and refuses what
// would break a budget. It runs under the driver's locks, and holds none of its own while the
// kernel works.
class KernelMonitor {
 public:
  // Makes the request and returns whether ioctl succeeded.
  using Forward = absl::FunctionRef<bool()>;

  explicit KernelMonitor(Ledger& ledger);

  // Joins a CUDA ordinal to the kernel's GPU. Returns false if that GPU was never seen.
  bool Attach(int device, const GpuIdentity& identity);

  // Returns false if it refused the request itself, without calling `forward`.
  bool Watch(RmRequest& request, CallMarker& call, Forward forward);

  void Attribute(const HiddenObject& hidden, SiteId site);

 private:
  struct Gpu {
    int device = 0;
    GpuIdentity identity;
  };

  bool UnderstandsDriver(const RmRequest& request);
  void Learn(const RmRequest& request);
  bool Allocate(RmRequest& request, CallMarker& call, Forward forward);
  // Returns the bytes that are held for the request, or nothing if it is refused.
  std::optional<Bytes> Admit(Bytes bytes, Need need, int device, CallMarker& call);
  void Free(const RmRequest& request, CallMarker& call, Forward forward);
  void Release(const RmObjects::Removed& removed, bool with_context = false);
  std::optional<PciAddress> AddressOf(std::uint32_t device_instance) const;
  std::optional<Gpu> GpuOf(std::uint32_t device_instance) const;

  Ledger& ledger_;
  std::atomic<int> driver_version_;  // The major number, or 0.
  std::mutex mutex_;
  RmObjects objects_;
  // An instance is neither the ordinal nor the device file's number, so it takes three steps.
  std::map<std::uint32_t, std::uint32_t> gpu_id_of_instance_;
  std::map<std::uint32_t, PciAddress> address_of_gpu_id_;
  std::vector<Gpu> gpus_;
};

}  // namespace cumemshim
