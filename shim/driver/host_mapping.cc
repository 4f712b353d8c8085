#include "shim/driver/host_mapping.h"

#include <algorithm>
#include <cstring>

namespace cumemshim {
namespace {

// The first toolkits of CUDA 12 lack these two constants.
constexpr int kLocationHostNuma = 3;
constexpr int kAttributeHostNumaId = 134;

}  // namespace

CUresult CreateInHostRam(const DriverApi& driver, int device, Bytes size, Handle& handle) {
  int node = 0;
  driver.device_attribute(&node, static_cast<CUdevice_attribute>(kAttributeHostNumaId), device);
  CUmemAllocationProp properties{.type = CU_MEM_ALLOCATION_TYPE_PINNED};
  std::memcpy(&properties.location.type, &kLocationHostNuma, sizeof(kLocationHostNuma));
  // A machine without NUMA gives -1.
  properties.location.id = std::max(node, 0);
  CUmemGenericAllocationHandle made = 0;
  const CUresult result = driver.create_memory.Result(&made, size, &properties, 0);
  handle = Handle{made};
  return result;
}

CUresult MapHostRam(const DriverApi& driver, int device, Bytes size, Address& start) {
  Handle memory{};
  CUresult result = CreateInHostRam(driver, device, size, memory);
  if (result != CUDA_SUCCESS) return result;
  const CUmemAccessDesc access{{CU_MEM_LOCATION_TYPE_DEVICE, device},
                               CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  CUdeviceptr at = 0;
  result = driver.reserve_addresses.Result(&at, size, kDriverBlock, 0, 0);
  if (result == CUDA_SUCCESS) result = driver.map.Result(at, size, 0, Index(memory), 0);
  if (result == CUDA_SUCCESS) result = driver.set_access.Result(at, size, &access, 1);
  // From here on the mapping alone holds the memory.
  driver.release_memory(Index(memory));
  start = Address{at};
  if (result != CUDA_SUCCESS && at != 0) UnmapHostRam(driver, start, size);
  return result;
}

void UnmapHostRam(const DriverApi& driver, Address start, Bytes size) {
  driver.unmap(Index(start), size);
  driver.free_addresses(Index(start), size);
}

}  // namespace cumemshim
