// What an address is part of.
#include <cstring>

#include "tests/sim/driver.h"

const std::pair<const sim::U64, sim::Allocation>* sim::AllocationAround(U64 address) {
  const std::map<U64, Allocation>& all = TheDriver().allocations;
  auto found = all.upper_bound(address);
  if (found == all.begin()) return nullptr;
  --found;
  return address - found->first < found->second.size ? &*found : nullptr;
}

CUresult cuMemGetAddressRange(CUdeviceptr* base, size_t* size, CUdeviceptr address) {
  SIM_ENTER();
  const auto* const whole = sim::AllocationAround(address);
  if (const std::optional<sim::MappedRange> mapped = sim::MappingAround(address)) {
    *base = mapped->start;
    *size = mapped->size;
    return CUDA_SUCCESS;
  }
  if (whole == nullptr) return CUDA_ERROR_NOT_FOUND;
  *base = whole->first;
  *size = whole->second.size;
  return CUDA_SUCCESS;
}

CUresult cuPointerGetAttribute(void* answer, CUpointer_attribute attribute, CUdeviceptr address) {
  SIM_ENTER();
  const auto* const whole = sim::AllocationAround(address);
  if (const std::optional<sim::MappedRange> mapped = sim::MappingAround(address);
      mapped && attribute == CU_POINTER_ATTRIBUTE_MEMORY_TYPE) {
    *static_cast<unsigned*>(answer) = mapped->is_on_gpu ? CU_MEMORYTYPE_DEVICE : CU_MEMORYTYPE_HOST;
    return CUDA_SUCCESS;
  }
  const std::map<CUpointer_attribute, sim::U64> values = {
      {CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, whole != nullptr ? whole->first : 0},
      {CU_POINTER_ATTRIBUTE_RANGE_SIZE, whole != nullptr ? whole->second.size : 0},
      {CU_POINTER_ATTRIBUTE_BUFFER_ID, whole != nullptr ? whole->second.id : 0}};
  if (whole == nullptr || !values.contains(attribute)) return CUDA_ERROR_INVALID_VALUE;
  std::memcpy(answer, &values.at(attribute), sizeof(sim::U64));
  return CUDA_SUCCESS;
}

// This form does not fail for an address that it does not know.
CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute* attributes, void** answers,
                                CUdeviceptr address) {
  for (unsigned i = 0; i < count; ++i) cuPointerGetAttribute(answers[i], attributes[i], address);
  return CUDA_SUCCESS;
}

// With unified addresses all pinned memory is mapped.
CUresult cuMemHostGetFlags(unsigned* flags, void* pointer) {
  SIM_ENTER();
  const auto* const whole = sim::AllocationAround(reinterpret_cast<sim::U64>(pointer));
  if (whole == nullptr) return CUDA_ERROR_INVALID_VALUE;
  *flags = whole->second.flags | CU_MEMHOSTALLOC_DEVICEMAP;
  return CUDA_SUCCESS;
}
