// Plays libcupti.so: reports cuMemAlloc from inside the simulated driver. SIMGPU_CUPTI=taken plays
// a profiler that has subscribed first.
#include <cstring>

#include "shim/audit/cupti_abi.h"
#include "tests/sim/machine.h"

namespace {

namespace cupti = cumemshim::cupti;

cupti::BufferRequested request_buffer = nullptr;
cupti::BufferCompleted complete_buffer = nullptr;

void Report(std::uint64_t address, std::uint64_t bytes) {
  const cupti::MemoryRecord record{
      cupti::kMemoryActivity, cupti::kAllocation, cupti::kDevice, 0, address, bytes};
  std::uint8_t* buffer = nullptr;
  std::size_t size = 0;
  std::size_t most = 0;
  request_buffer(&buffer, &size, &most);
  std::memcpy(buffer, &record, sizeof(record));
  complete_buffer(nullptr, 0, buffer, size, sizeof(record));
}

}  // namespace

SIM_EXPORT int cuptiSubscribe(void** /*subscriber*/, void (* /*callback*/)(), void* /*data*/) {
  return sim::Option("SIMGPU_CUPTI", "") == "taken" ? cupti::kAlreadySubscribed : 0;
}

SIM_EXPORT int cuptiUnsubscribe(void* /*subscriber*/) { return 0; }

SIM_EXPORT int cuptiActivityRegisterCallbacks(cupti::BufferRequested request,
                                              cupti::BufferCompleted complete) {
  request_buffer = request;
  complete_buffer = complete;
  return 0;
}

SIM_EXPORT int cuptiActivityEnable(int /*kind*/) {
  sim_observe_allocations(Report);
  return 0;
}

SIM_EXPORT int cuptiActivityFlushAll(std::uint32_t /*flags*/) { return 0; }

SIM_EXPORT int cuptiActivityGetNextRecord(std::uint8_t* buffer, std::size_t /*used*/,
                                          cupti::MemoryRecord** record) {
  if (*record != nullptr) return 12;
  *record = reinterpret_cast<cupti::MemoryRecord*>(buffer);
  return 0;
}
