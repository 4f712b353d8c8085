#pragma once

#include <cstdint>

namespace cumemshim {

struct PciAddress {
  std::uint32_t domain = 0;
  std::uint32_t bus = 0;
  std::uint32_t slot = 0;

  bool operator==(const PciAddress&) const = default;
};

// What the kernel boundary needs to know of a CUDA device.
struct GpuIdentity {
  PciAddress pci;
  // Local memory is sized for as many threads as the GPU can hold.
  std::uint64_t resident_threads = 0;
  bool integrated = false;
};

struct AttachedGpu {
  int device = 0;
  GpuIdentity identity;
};

}  // namespace cumemshim
