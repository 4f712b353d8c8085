#pragma once

#include <cuda.h>

#include <cstdint>
#include <cstring>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "pool/base/units.h"
#include "pool/ledger/ledger.h"
#include "pool/live/graph_memory.h"
#include "shim/driver/driver_api.h"
#include "shim/kernel/kernel_ledger.h"

namespace cumemshim {

inline Handle HandleOf(const void* object) {
  return Handle{reinterpret_cast<std::uintptr_t>(object)};
}
inline CUcontext ContextOf(Handle context) { return reinterpret_cast<CUcontext>(Index(context)); }
inline Address AddressOf(const void* pointer) {
  return Address{reinterpret_cast<std::uintptr_t>(pointer)};
}

// Returns the ordinal of the GPU that a location names, or nothing if it is not on one.
inline std::optional<int> GpuAt(const CUmemLocation& location) {
  // A locality domain is a part of a GPU. Its id has the ordinal in the first byte. Older headers
  // lack the constant, so the type is read as a number.
  constexpr int kLocalityDomain = 6;
  int type = 0;
  std::memcpy(&type, &location.type, sizeof(type));
  if (type == kLocalityDomain) return location.id & 0xff;
  return type == CU_MEM_LOCATION_TYPE_DEVICE ? std::optional(location.id) : std::nullopt;
}

struct GpuDescription {
  DeviceInfo info;
  GpuIdentity kernel;
};

// Makes the calls to the driver that the shim needs on its own account. None of them creates a
// context or disturbs a graph capture, and no query waits for the GPU. The hooks call it from any
// thread. They must hold none of the ledger's locks, and it has no lock itself.
class DriverQueries {
 public:
  explicit DriverQueries(const DriverApi& api = {}) : api_(api) {}

  const DriverApi& api() const { return api_; }

  std::vector<GpuDescription> DescribeGpus() const;
  CUcontext CurrentContext() const;
  // These three return -1 where there is no context.
  int CurrentDevice() const { return CurrentContext() != nullptr ? DeviceOfCurrentContext() : -1; }
  // This one is for callers that know there is a context. Without one it takes a microsecond.
  int DeviceOfCurrentContext() const;
  [[gnu::noinline]] int DeviceOf(CUstream stream) const;
  bool IsCapturing(CUstream stream) const;
  bool PrimaryContextIsActive(int device) const;
  CUmemoryPool CurrentPool(int device) const;
  std::optional<Bytes> PoolReserved(Handle pool) const;
  // These two concern the current context and its GPU.
  std::optional<Bytes> FreeMemory() const;
  Bytes StackSize() const;
  // These two give an empty or zero answer when the driver has none.
  std::string_view NameOf(CUfunction kernel) const;
  Bytes SizeAt(CUdeviceptr pointer) const;
  // Returns the memory nodes of a graph and its children. It asks the driver, so the answer is
  // right however the graph was built.
  MemoryNodes MemoryNodesOf(CUgraph graph) const;

  // These change the driver's state, and are only for a budget or the audit.
  void RestoreLocalMemory() const;
  void TrimPool(Handle pool) const;
  void TrimGraphs(int device) const;
  // Waits for the stream, and then frees the block synchronously.
  CUresult FreeAfter(CUstream stream, CUdeviceptr pointer) const;

  // Runs `query` in the relaxed capture mode, so that it does not invalidate a capture that is
  // under way. Returns its result, or false if the mode could not be set.
  bool InRelaxedMode(absl::FunctionRef<bool()> query) const;

 private:
  GpuDescription DescribeGpu(int device) const;

  DriverApi api_;
};

}  // namespace cumemshim
