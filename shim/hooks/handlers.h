// The handlers that hooks.inc names, by family. The exported wrappers call them on the program's
// thread, with no lock of ours held. Each returns the result that the program is to get.
#pragma once

#include <cuda.h>

#include <optional>

#include "shim/intercept/intercept.h"

// Such a handler is compiled as one function, except for its rare paths, which are marked noinline.
#define HOT_HANDLER [[gnu::flatten, gnu::noinline]]

namespace cumemshim {

// A _ptsz function takes the null stream to be the thread's own.
inline CUstream PerThread(CUstream stream) {
  return stream != nullptr ? stream : CU_STREAM_PER_THREAD;
}

// These are in context_hooks.cc.
CUresult PrimaryRetain(const Call& call, CUcontext* out, CUdevice device);
CUresult PrimaryMayEnd(const Call& call, CUdevice device);
CUresult PrimaryReset(const Call& call, CUdevice device);
CUresult ContextCreate(const Call& call, CUcontext* out, CUdevice device);
CUresult ContextDestroy(const Call& call, CUcontext context);
CUresult ContextAttach(const Call& call, CUcontext* out);
CUresult ContextDetach(const Call& call, CUcontext context);
CUresult GreenContextCreate(const Call& call, void** out, CUdevice device);
CUresult GreenContextDestroy(const Call& call, void* context);
CUresult SetLimit(const Call& call, CUlimit limit, size_t value);
HOT_HANDLER CUresult SubmitWork(const Call& call, CUfunction kernel);

// These are in block_hooks.cc.
HOT_HANDLER CUresult Allocate(const Call& call, Kind kind, CUdeviceptr* out, size_t size);
CUresult AllocatePitched(const Call& call, CUdeviceptr* out, size_t* pitch, size_t width,
                         size_t height, unsigned element);
CUresult AllocateHost(const Call& call, void** out, size_t size, std::optional<unsigned> flags);
CUresult RegisterHost(const Call& call, void* pointer, size_t size);
HOT_HANDLER CUresult Free(const Call& call, Address address, Kind family = Kind::kOther);
HOT_HANDLER CUresult FreeAsync(const Call& call, CUdeviceptr pointer, CUstream stream);
CUresult CreateArray(const Call& call, CUarray* out, const CUDA_ARRAY_DESCRIPTOR* shape);
CUresult CreateArray3D(const Call& call, CUarray* out, const CUDA_ARRAY3D_DESCRIPTOR* shape);
CUresult CreateMipmaps(const Call& call, CUmipmappedArray* out,
                       const CUDA_ARRAY3D_DESCRIPTOR* shape, unsigned levels);

// These are in pool_hooks.cc.
HOT_HANDLER CUresult AllocateAsync(const Call& call, CUdeviceptr* out, size_t size,
                                   CUmemoryPool pool, CUstream stream);
CUresult PoolCreate(const Call& call, CUmemoryPool* out, const CUmemPoolProps* properties);
CUresult PoolDestroy(const Call& call, CUmemoryPool pool);
CUresult PoolSetAttribute(const Call& call, CUmemoryPool pool, CUmemPool_attribute attribute,
                          const void* value);
CUresult PoolTrim(const Call& call, CUmemoryPool pool);
CUresult PoolMakeCurrent(const Call& call);
CUresult PoolOfDevice(const Call& call, CUmemoryPool* out, CUdevice device);
CUresult PoolOfLocation(const Call& call, CUmemoryPool* out, const CUmemLocation* where,
                        CUmemAllocationType type);

// These are in virtual_hooks.cc.
CUresult VirtualCreate(const Call& call, CUmemGenericAllocationHandle* out, size_t size,
                       const CUmemAllocationProp* properties);
CUresult VirtualRelease(const Call& call, CUmemGenericAllocationHandle handle);
CUresult VirtualRetain(const Call& call, CUmemGenericAllocationHandle* out, void* inside);
CUresult VirtualProperties(const Call& call, CUmemAllocationProp* out,
                           CUmemGenericAllocationHandle handle);
CUresult VirtualMap(const Call& call, CUdeviceptr at, size_t size,
                    CUmemGenericAllocationHandle handle);
CUresult VirtualUnmap(const Call& call, CUdeviceptr at, size_t size);
CUresult VirtualImport(const Call& call, CUmemGenericAllocationHandle* out);
CUresult VirtualExport(const Call& call, const void* out, CUmemGenericAllocationHandle handle,
                       CUmemAllocationHandleType type);
CUresult ExternalImport(const Call& call, CUexternalMemory* out,
                        const CUDA_EXTERNAL_MEMORY_HANDLE_DESC* description);
CUresult ExternalMapBuffer(const Call& call, CUdeviceptr* out, CUexternalMemory memory,
                           const CUDA_EXTERNAL_MEMORY_BUFFER_DESC* description);
CUresult ExternalMapArray(const Call& call, CUmipmappedArray* out, CUexternalMemory memory);

// These are in object_hooks.cc. `out` points to where the driver writes the new handle.
CUresult LoadCode(const Call& call);
CUresult CreateObject(const Call& call, Kind kind, const void* out);
CUresult DestroyObject(const Call& call, Kind kind, Address handle);
CUresult ReserveAddresses(const Call& call, CUdeviceptr* out, size_t size);
// These two may change the very argument that the call will forward.
CUresult IpcOpen(const Call& call, CUdeviceptr* out, CUipcMemHandle& handle);
CUresult IpcClose(const Call& call, CUdeviceptr& pointer);
CUresult PoolImportPointer(const Call& call, CUdeviceptr* out);

// These are in graph_hooks.cc.
CUresult BeginCapture(const Call& call, CUstream stream, CUgraph target = nullptr);
CUresult EndCapture(const Call& call, CUstream stream, const CUgraph* out);
CUresult GraphAddAllocation(const Call& call, const CUDA_MEM_ALLOC_NODE_PARAMS* node);
CUresult GraphAddNode(const Call& call, const void* parameters);
CUresult GraphDestroy(const Call& call, CUgraph graph);
CUresult GraphInstantiate(const Call& call, CUgraphExec* out, CUgraph graph,
                          CUDA_GRAPH_INSTANTIATE_PARAMS* parameters = nullptr);
CUresult GraphUpdate(const Call& call, CUgraphExec executable, CUgraph graph);
CUresult GraphExecDestroy(const Call& call, CUgraphExec executable);
CUresult GraphUpload(const Call& call, CUgraphExec executable, CUstream stream);
CUresult GraphLaunch(const Call& call, CUgraphExec executable, CUstream stream);

// These are in query_hooks.cc. `pointer` refers to the very argument that the call will forward, so
// that a handler can change it.
CUresult AddressRange(const Call& call, CUdeviceptr* base, size_t* size, CUdeviceptr& pointer);
CUresult PointerAttributes(const Call& call, unsigned count, const CUpointer_attribute* attributes,
                           void* const* answers, CUdeviceptr& pointer);
CUresult IpcExport(const Call& call, CUipcMemHandle* out, CUdeviceptr& pointer);
CUresult MemoryInfo(const Call& call, size_t* free, size_t* total);
CUresult TotalMemory(const Call& call, size_t* total, CUdevice device);

}  // namespace cumemshim
