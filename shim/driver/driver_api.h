// The driver's functions that the shim calls on its own account. Each is named once, here, and
// takes its signature from cuda.h. They are looked up at run time, so the library links no CUDA
// library.
#pragma once

#include <cuda.h>

#include "shim/os/guard.h"

namespace cumemshim {

// Wraps one function, which an old driver may lack. Any thread may call it, but not while it holds
// a lock of the ledger's, because the driver's kernel requests take those.
template <typename Signature>
class DriverFunction {
 public:
  // Keeps what an earlier call bound, so the newest form of a function is to be given first.
  void Bind(void* function) {
    if (function_ == nullptr) function_ = reinterpret_cast<Signature*>(function);
  }

  bool exists() const { return function_ != nullptr; }

  template <typename... Arguments>
  CUresult Result(Arguments... arguments) const {
    const OwnDriverCall own_call;
    return function_ != nullptr ? function_(arguments...) : CUDA_ERROR_NOT_SUPPORTED;
  }
  // Makes the call and returns whether it succeeded.
  template <typename... Arguments>
  bool operator()(Arguments... arguments) const {
    return Result(arguments...) == CUDA_SUCCESS;
  }

 private:
  Signature* function_ = nullptr;
};

// Each entry is a member of DriverApi and the symbol that it is bound to.
#define CUMEMSHIM_DRIVER_FUNCTIONS(FUNCTION)                         \
  FUNCTION(version, cuDriverGetVersion)                              \
  FUNCTION(device_count, cuDeviceGetCount)                           \
  FUNCTION(device_name, cuDeviceGetName)                             \
  FUNCTION(device_uuid, cuDeviceGetUuid_v2)                          \
  FUNCTION(device_total, cuDeviceTotalMem_v2)                        \
  FUNCTION(device_attribute, cuDeviceGetAttribute)                   \
  FUNCTION(device_pool, cuDeviceGetMemPool)                          \
  FUNCTION(primary_state, cuDevicePrimaryCtxGetState)                \
  FUNCTION(current_context, cuCtxGetCurrent)                         \
  FUNCTION(current_device, cuCtxGetDevice)                           \
  FUNCTION(push_context, cuCtxPushCurrent_v2)                        \
  FUNCTION(pop_context, cuCtxPopCurrent_v2)                          \
  FUNCTION(synchronize_context, cuCtxSynchronize)                    \
  FUNCTION(context_flags, cuCtxGetFlags)                             \
  FUNCTION(create_event, cuEventCreate)                              \
  FUNCTION(query_event, cuEventQuery)                                \
  FUNCTION(synchronize_event, cuEventSynchronize)                    \
  FUNCTION(get_limit, cuCtxGetLimit)                                 \
  FUNCTION(set_limit, cuCtxSetLimit)                                 \
  FUNCTION(stream_context, cuStreamGetCtx)                           \
  FUNCTION(stream_capturing, cuStreamIsCapturing)                    \
  FUNCTION(synchronize_stream, cuStreamSynchronize)                  \
  FUNCTION(exchange_capture_mode, cuThreadExchangeStreamCaptureMode) \
  FUNCTION(launch_host, cuLaunchHostFunc)                            \
  FUNCTION(memory_info, cuMemGetInfo_v2)                             \
  FUNCTION(address_range, cuMemGetAddressRange_v2)                   \
  FUNCTION(pointer_attribute, cuPointerGetAttribute)                 \
  FUNCTION(allocate, cuMemAlloc_v2)                                  \
  FUNCTION(allocate_host, cuMemAllocHost_v2)                         \
  FUNCTION(free, cuMemFree_v2)                                       \
  FUNCTION(free_host, cuMemFreeHost)                                 \
  FUNCTION(create_memory, cuMemCreate)                               \
  FUNCTION(release_memory, cuMemRelease)                             \
  FUNCTION(reserve_addresses, cuMemAddressReserve)                   \
  FUNCTION(free_addresses, cuMemAddressFree)                         \
  FUNCTION(map, cuMemMap)                                            \
  FUNCTION(unmap, cuMemUnmap)                                        \
  FUNCTION(set_access, cuMemSetAccess)                               \
  FUNCTION(pool_attribute, cuMemPoolGetAttribute)                    \
  FUNCTION(trim_pool, cuMemPoolTrimTo)                               \
  FUNCTION(trim_graphs, cuDeviceGraphMemTrim)                        \
  FUNCTION(graph_nodes, cuGraphGetNodes)                             \
  FUNCTION(node_type, cuGraphNodeGetType)                            \
  FUNCTION(node_allocation, cuGraphMemAllocNodeGetParams)            \
  FUNCTION(node_free, cuGraphMemFreeNodeGetParams)                   \
  FUNCTION(node_child, cuGraphChildGraphNodeGetGraph)

struct DriverApi {
  // Loads the driver if need be, which takes the loader's lock.
  static DriverApi Resolve();

  // NOLINTNEXTLINE(bugprone-macro-parentheses)
#define DECLARE_FUNCTION(member, symbol) DriverFunction<decltype(symbol)> member;
  CUMEMSHIM_DRIVER_FUNCTIONS(DECLARE_FUNCTION)
#undef DECLARE_FUNCTION
  // The first toolkits of CUDA 12 do not declare these. The second really takes a CUkernel.
  DriverFunction<CUresult(const char**, CUfunction)> function_name, kernel_name;
  DriverFunction<CUresult(CUcontext, CUevent)> record_context;
};

// Returns whether somebody has called cuInit.
bool DriverHasStarted();

}  // namespace cumemshim
