#pragma once

#include <cuda.h>

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "pool/ledger/ledger.h"
#include "shim/driver/driver_function.h"
#include "shim/kernel/gpu_identity.h"

namespace cumemshim {

inline Handle HandleOf(const void* object) {
  return Handle{reinterpret_cast<std::uintptr_t>(object)};
}
inline Address AddressOf(const void* pointer) {
  return Address{reinterpret_cast<std::uintptr_t>(pointer)};
}

struct GpuDescription {
  DeviceInfo info;
  GpuIdentity kernel;
};

// All that the shim asks of the driver on its own account. None of it creates a context or disturbs
// a graph capture, and no query waits for the GPU.
class DriverQueries {
 public:
  static DriverQueries Resolve();

  std::vector<GpuDescription> DescribeGpus() const;
  CUcontext CurrentContext() const;
  // These give -1 where there is no context.
  int CurrentDevice() const { return CurrentContext() != nullptr ? DeviceOfCurrentContext() : -1; }
  // Takes the driver a microsecond if there is none.
  int DeviceOfCurrentContext() const;
  [[gnu::noinline]] int DeviceOf(CUstream stream) const;
  bool IsCapturing(CUstream stream) const;
  bool PrimaryContextIsActive(int device) const;
  CUmemoryPool CurrentPool(int device) const;
  std::optional<Bytes> PoolReserved(Handle pool) const;
  // Of the current context's device.
  std::optional<Bytes> FreeMemory() const;
  Bytes StackSize() const;
  // These two give an empty or zero answer when the driver has none.
  std::string_view NameOf(CUfunction kernel) const;
  Bytes SizeAt(CUdeviceptr pointer) const;

  // These change the driver's state, and are only for a budget or the audit.
  void RestoreLocalMemory() const;
  void TrimPool(Handle pool) const;
  void TrimGraphs(int device) const;
  // Waits for the stream, then frees.
  CUresult FreeAfter(CUstream stream, CUdeviceptr pointer) const;

  // For calls that would otherwise invalidate a capture that is under way.
  bool InRelaxedMode(absl::FunctionRef<bool()> query) const;

 private:
  GpuDescription DescribeGpu(int device) const;

  DriverFunction<CUresult(int*)> device_count_;
  DriverFunction<CUresult(char*, int, CUdevice)> device_name_;
  DriverFunction<CUresult(CUuuid*, CUdevice)> device_uuid_;
  DriverFunction<CUresult(size_t*, CUdevice)> device_total_;
  DriverFunction<CUresult(int*, CUdevice_attribute, CUdevice)> device_attribute_;
  DriverFunction<CUresult(CUmemoryPool*, CUdevice)> device_pool_;
  DriverFunction<CUresult(CUdevice, unsigned*, int*)> primary_state_;
  DriverFunction<CUresult(CUcontext*)> current_context_;
  DriverFunction<CUresult(CUdevice*)> current_device_;
  DriverFunction<CUresult(CUcontext)> push_context_;
  DriverFunction<CUresult(CUcontext*)> pop_context_;
  DriverFunction<CUresult(CUstream, CUcontext*)> stream_context_;
  DriverFunction<CUresult(CUstream, CUstreamCaptureStatus*)> stream_capturing_;
  DriverFunction<CUresult(CUstreamCaptureMode*)> exchange_capture_mode_;
  DriverFunction<CUresult(CUmemoryPool, CUmemPool_attribute, void*)> pool_attribute_;
  DriverFunction<CUresult(size_t*, size_t*)> memory_info_;
  DriverFunction<CUresult(size_t*, CUlimit)> limit_;
  DriverFunction<CUresult(const char**, CUfunction)> function_name_;
  DriverFunction<CUresult(const char**, CUfunction)> kernel_name_;
  DriverFunction<CUresult(CUdeviceptr*, size_t*, CUdeviceptr)> address_range_;
  DriverFunction<CUresult(CUlimit, size_t)> set_limit_;
  DriverFunction<CUresult(CUmemoryPool, size_t)> trim_pool_;
  DriverFunction<CUresult(CUdevice)> trim_graphs_;
  DriverFunction<CUresult(CUstream)> synchronize_;
  DriverFunction<CUresult(CUdeviceptr)> free_;
};

// Whether somebody has called cuInit.
bool DriverHasStarted();

}  // namespace cumemshim
