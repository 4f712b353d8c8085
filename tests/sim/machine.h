// The simulated machine, set by SIMGPU_* variables, and the door to its kernel.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <string>

#define SIM_EXPORT extern "C" __attribute__((visibility("default")))

namespace sim {

inline constexpr std::uint64_t kMiB = 1 << 20;

inline std::string Option(const char* name, const char* otherwise) {
  const char* const value = std::getenv(name);
  return value != nullptr ? value : otherwise;
}

inline int GpuCount() { return std::stoi(Option("SIMGPU_COUNT", "1")); }
inline std::uint64_t TotalMemory() { return std::stoull(Option("SIMGPU_MIB", "81920")) * kMiB; }
// What other processes hold on each GPU.
inline std::uint64_t OthersMemory() { return std::stoull(Option("SIMGPU_OTHERS_MIB", "0")) * kMiB; }

// A GPU's four names all differ, as they can on a real machine.
inline std::uint32_t PciBus(int ordinal) { return 0x10 + 3 * ordinal; }
inline std::uint32_t GpuId(int ordinal) { return PciBus(ordinal) << 8; }
inline std::uint32_t DeviceInstance(int ordinal) { return GpuCount() - 1 - ordinal; }
inline unsigned char UuidByte(int ordinal) { return 0xa0 + ordinal; }

constexpr std::uint64_t RoundUp(std::uint64_t size, std::uint64_t step) {
  return (size + step - 1) / step * step;
}

}  // namespace sim

// Stands for opening /dev/nvidiactl.
SIM_EXPORT int sim_open_device();
// The same as ioctl, but out of any interposer's sight.
SIM_EXPORT int sim_request(unsigned long number, void* argument);
// The kernel's own sum for this process, which is what NVML reports.
SIM_EXPORT std::uint64_t sim_process_memory(int ordinal);

// For CUPTI: the simulated libcuda calls `observer` on each cuMemAlloc.
SIM_EXPORT void sim_observe_allocations(void (*observer)(std::uint64_t, std::uint64_t));
