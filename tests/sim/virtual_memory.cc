// Virtual memory management.
#include "tests/sim/driver.h"

namespace sim {
namespace {

struct Physical {
  MemoryPtr memory;
  CUmemLocation location;
  int references = 1;
};

struct Mapping {
  U64 size;
  Physical* physical;
};

std::map<U64, Mapping>& Mappings() {
  static auto* const mappings = new std::map<U64, Mapping>;
  return *mappings;
}

void Drop(Physical* physical) {
  if (--physical->references == 0) delete physical;
}

}  // namespace

std::optional<MappedRange> MappingAround(U64 address) {
  const auto after = Mappings().upper_bound(address);
  if (after == Mappings().begin()) return std::nullopt;
  const auto& [start, mapping] = *std::prev(after);
  if (address - start >= mapping.size) return std::nullopt;
  return MappedRange{start, mapping.size,
                     mapping.physical->location.type == CU_MEM_LOCATION_TYPE_DEVICE};
}

}  // namespace sim

CUresult cuMemAddressReserve(CUdeviceptr* out, size_t size, size_t /*alignment*/,
                             CUdeviceptr /*hint*/, unsigned long long /*flags*/) {
  SIM_ENTER();
  if (size >= sim::U64{1} << 47) return CUDA_ERROR_OUT_OF_MEMORY;
  *out = sim::ReserveAddresses(size);
  return CUDA_SUCCESS;
}

CUresult cuMemAddressFree(CUdeviceptr /*address*/, size_t /*size*/) { return CUDA_SUCCESS; }

CUresult cuMemCreate(CUmemGenericAllocationHandle* out, size_t size,
                     const CUmemAllocationProp* properties, unsigned long long /*flags*/) {
  SIM_ENTER();
  constexpr int kHostNuma = 3;
  constexpr int kLocalityDomain = 6;
  if (static_cast<int>(properties->location.type) == kHostNuma) {
    if (std::getenv("SIMGPU_NO_HOST_MAPPING") != nullptr) return CUDA_ERROR_NOT_SUPPORTED;
    if (size % sim::kBlock != 0) return CUDA_ERROR_INVALID_VALUE;
    const sim::U32 handle = driver.kernel.AllocateSystem(0, size);
    if (handle == 0) return CUDA_ERROR_OUT_OF_MEMORY;
    *out = reinterpret_cast<CUmemGenericAllocationHandle>(
        new sim::Physical{std::make_shared<sim::Memory>(handle), properties->location});
    return CUDA_SUCCESS;
  }
  const int gpu = properties->location.id &
                  (static_cast<int>(properties->location.type) == kLocalityDomain ? 0xff : -1);
  if (size % sim::kBlock != 0 || !sim::HasGpu(gpu)) return CUDA_ERROR_INVALID_VALUE;
  sim::MemoryPtr memory = sim::AllocateVideo(gpu, size, sim::kPoolAttribute);
  if (memory == nullptr) return CUDA_ERROR_OUT_OF_MEMORY;
  *out = reinterpret_cast<CUmemGenericAllocationHandle>(
      new sim::Physical{memory, properties->location});
  return CUDA_SUCCESS;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
  SIM_ENTER();
  sim::Drop(reinterpret_cast<sim::Physical*>(handle));
  return CUDA_SUCCESS;
}

CUresult cuMemMap(CUdeviceptr at, size_t size, size_t /*offset*/,
                  CUmemGenericAllocationHandle handle, unsigned long long /*flags*/) {
  SIM_ENTER();
  auto* const physical = reinterpret_cast<sim::Physical*>(handle);
  ++physical->references;
  sim::Mappings()[at] = {size, physical};
  return CUDA_SUCCESS;
}

CUresult cuMemUnmap(CUdeviceptr at, size_t size) {
  SIM_ENTER();
  auto mapping = sim::Mappings().find(at);
  if (mapping == sim::Mappings().end() || size < mapping->second.size)
    return CUDA_ERROR_INVALID_VALUE;
  while (mapping != sim::Mappings().end() && mapping->first < at + size) {
    sim::Drop(mapping->second.physical);
    mapping = sim::Mappings().erase(mapping);
  }
  return CUDA_SUCCESS;
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle* out, void* inside) {
  SIM_ENTER();
  sim::Physical* const physical =
      std::prev(sim::Mappings().upper_bound(reinterpret_cast<sim::U64>(inside)))->second.physical;
  ++physical->references;
  *out = reinterpret_cast<CUmemGenericAllocationHandle>(physical);
  return CUDA_SUCCESS;
}

CUresult cuMemSetAccess(CUdeviceptr at, size_t /*size*/, const CUmemAccessDesc* /*access*/,
                        size_t /*count*/) {
  SIM_ENTER();
  return sim::MappingAround(at) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemGetAllocationPropertiesFromHandle(CUmemAllocationProp* out,
                                                CUmemGenericAllocationHandle handle) {
  *out = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
          .location = reinterpret_cast<sim::Physical*>(handle)->location};
  return CUDA_SUCCESS;
}
