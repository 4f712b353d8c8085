// Plays libnvidia-ml.so.1: the kernel's sum for this process. SIMGPU_NVML=off makes it fail.
#include <unistd.h>

#include "tests/sim/machine.h"

namespace {

struct ProcessInfo {
  unsigned pid;
  unsigned long long used;
  unsigned gpu_instance, compute_instance;
};

}  // namespace

SIM_EXPORT int nvmlInit_v2() { return sim::Option("SIMGPU_NVML", "on") == "on" ? 0 : 9; }

SIM_EXPORT int nvmlDeviceGetHandleByUUID(const char* uuid, std::intptr_t* device) {
  *device = std::stoi(std::string(uuid + 4, 2), nullptr, 16) - sim::UuidByte(0) + 1;
  return 0;
}

SIM_EXPORT int nvmlDeviceGetComputeRunningProcesses_v3(std::intptr_t device, unsigned* count,
                                                       ProcessInfo* processes) {
  const std::uint64_t used = sim_process_memory(static_cast<int>(device - 1));
  processes[0] = {1, 123 * sim::kMiB};  // Somebody else.
  processes[1] = {static_cast<unsigned>(getpid()), used};
  *count = used != 0 ? 2 : 1;
  return 0;
}
