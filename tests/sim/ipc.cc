// Other processes' memory.
#include <cstring>

#include "tests/sim/driver.h"

CUresult cuIpcGetMemHandle(CUipcMemHandle* handle, CUdeviceptr address) {
  SIM_ENTER();
  const auto* const whole = sim::AllocationAround(address);
  if (whole == nullptr) return CUDA_ERROR_INVALID_VALUE;
  const std::array<sim::U64, 2> contents = {whole->first, whole->second.size};
  std::memcpy(handle, contents.data(), sizeof(contents));
  return CUDA_SUCCESS;
}

CUresult cuIpcOpenMemHandle(CUdeviceptr* out, CUipcMemHandle handle, unsigned /*flags*/) {
  SIM_ENTER_CONTEXT();
  std::array<sim::U64, 2> contents{};
  std::memcpy(contents.data(), &handle, sizeof(contents));
  *out = contents[0] + (sim::U64{1} << 46);
  const sim::Allocation import{sim::Allocation::Family::kImported, contents[1], context};
  const auto [entry, is_new] = driver.allocations.try_emplace(*out, import);
  if (!is_new) ++entry->second.opens;
  return CUDA_SUCCESS;
}

CUresult cuIpcCloseMemHandle(CUdeviceptr address) {
  SIM_ENTER();
  if (--driver.allocations.at(address).opens == 0) driver.allocations.erase(address);
  return CUDA_SUCCESS;
}
