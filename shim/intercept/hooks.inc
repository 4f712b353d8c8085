// This file lists, once, every driver entry point that the shim wraps. The exports, the look-up
// tables and the tests of both are generated from it.
//
// HOOK(symbol, parameters, arguments, handler) gives the function's signature. In the handler,
// `call` forwards the arguments unchanged.
//
// WORDS(symbol, handler) needs no signature. Its arguments are the machine words a, b and so on.

// clang-format off
HOOK(cuInit, (unsigned flags), (flags), Init(call))
HOOK(cuGetProcAddress, (const char* name, void** function, int version, cuuint64_t flags),
     (name, function, version, flags), GetProcAddress(call, name, function))
HOOK(cuGetProcAddress_v2,
     (const char* name, void** function, int version, cuuint64_t flags, void* status),
     (name, function, version, flags, status), GetProcAddress(call, name, function))

// How much memory there is.
HOOK(cuMemGetInfo_v2, (size_t* free, size_t* total), (free, total), MemoryInfo(call, free, total))
HOOK(cuDeviceTotalMem_v2, (size_t* total, CUdevice device), (total, device),
     TotalMemory(call, total, device))

// Synchronous blocks.
HOOK(cuMemAlloc_v2, (CUdeviceptr* out, size_t size), (out, size),
     Allocate(call, Kind::kDevice, out, size))
HOOK(cuMemAllocManaged, (CUdeviceptr* out, size_t size, unsigned flags), (out, size, flags),
     Allocate(call, Kind::kManaged, out, size))
HOOK(cuMemAllocPitch_v2,
     (CUdeviceptr* out, size_t* pitch, size_t width, size_t height, unsigned element),
     (out, pitch, width, height, element), AllocatePitched(call, out, pitch, width, height, element))
HOOK(cuMemFree_v2, (CUdeviceptr pointer), (pointer), Free(call, Address{pointer}, Kind::kDevice))

// Stream-ordered blocks and their pools.
HOOK(cuMemAllocAsync, (CUdeviceptr* out, size_t size, CUstream stream), (out, size, stream),
     AllocateAsync(call, out, size, nullptr, stream))
HOOK(cuMemAllocAsync_ptsz, (CUdeviceptr* out, size_t size, CUstream stream), (out, size, stream),
     AllocateAsync(call, out, size, nullptr, PerThread(stream)))
HOOK(cuMemAllocFromPoolAsync, (CUdeviceptr* out, size_t size, CUmemoryPool pool, CUstream stream),
     (out, size, pool, stream), AllocateAsync(call, out, size, pool, stream))
HOOK(cuMemAllocFromPoolAsync_ptsz,
     (CUdeviceptr* out, size_t size, CUmemoryPool pool, CUstream stream),
     (out, size, pool, stream), AllocateAsync(call, out, size, pool, PerThread(stream)))
HOOK(cuMemFreeAsync, (CUdeviceptr pointer, CUstream stream), (pointer, stream),
     FreeAsync(call, pointer, stream))
HOOK(cuMemFreeAsync_ptsz, (CUdeviceptr pointer, CUstream stream), (pointer, stream),
     FreeAsync(call, pointer, PerThread(stream)))
HOOK(cuMemPoolCreate, (CUmemoryPool* out, const CUmemPoolProps* properties), (out, properties),
     PoolCreate(call, out, properties))
HOOK(cuMemPoolDestroy, (CUmemoryPool pool), (pool), PoolDestroy(call, pool))
HOOK(cuMemPoolSetAttribute, (CUmemoryPool pool, CUmemPool_attribute attribute, void* value),
     (pool, attribute, value), PoolSetAttribute(call, pool, attribute, value))
HOOK(cuMemPoolTrimTo, (CUmemoryPool pool, size_t keep), (pool, keep), PoolTrim(call, pool))
WORDS(cuDeviceSetMemPool, PoolMakeCurrent(call))
WORDS(cuMemSetMemPool, PoolMakeCurrent(call))
HOOK(cuDeviceGetDefaultMemPool, (CUmemoryPool* out, CUdevice device), (out, device),
     PoolOfDevice(call, out, device))
HOOK(cuDeviceGetMemPool, (CUmemoryPool* out, CUdevice device), (out, device),
     PoolOfDevice(call, out, device))
HOOK(cuMemGetDefaultMemPool, (CUmemoryPool* out, CUmemLocation* where, CUmemAllocationType type),
     (out, where, type), PoolOfLocation(call, out, where, type))
HOOK(cuMemGetMemPool, (CUmemoryPool* out, CUmemLocation* where, CUmemAllocationType type),
     (out, where, type), PoolOfLocation(call, out, where, type))
HOOK(cuMemPoolImportPointer, (CUdeviceptr* out, CUmemoryPool pool, CUmemPoolPtrExportData* data),
     (out, pool, data), PoolImportPointer(call, out))

// Pinned host memory.
HOOK(cuMemAllocHost_v2, (void** out, size_t size), (out, size),
     AllocateHost(call, out, size, std::nullopt))
HOOK(cuMemHostAlloc, (void** out, size_t size, unsigned flags), (out, size, flags),
     AllocateHost(call, out, size, flags))
HOOK(cuMemFreeHost, (void* pointer), (pointer), Free(call, AddressOf(pointer), Kind::kPinned))
HOOK(cuMemHostRegister_v2, (void* pointer, size_t size, unsigned flags), (pointer, size, flags),
     RegisterHost(call, pointer, size))
HOOK(cuMemHostUnregister, (void* pointer), (pointer), Free(call, AddressOf(pointer)))

// Arrays.
HOOK(cuArrayCreate_v2, (CUarray* out, const CUDA_ARRAY_DESCRIPTOR* shape), (out, shape),
     CreateArray(call, out, shape))
HOOK(cuArray3DCreate_v2, (CUarray* out, const CUDA_ARRAY3D_DESCRIPTOR* shape), (out, shape),
     CreateArray3D(call, out, shape))
HOOK(cuMipmappedArrayCreate,
     (CUmipmappedArray* out, const CUDA_ARRAY3D_DESCRIPTOR* shape, unsigned levels),
     (out, shape, levels), CreateMipmaps(call, out, shape, levels))
HOOK(cuArrayDestroy, (CUarray array), (array), Free(call, AddressOf(array)))
HOOK(cuMipmappedArrayDestroy, (CUmipmappedArray array), (array), Free(call, AddressOf(array)))

// Virtual memory.
HOOK(cuMemCreate,
     (CUmemGenericAllocationHandle* out, size_t size, const CUmemAllocationProp* properties,
      unsigned long long flags),
     (out, size, properties, flags), VirtualCreate(call, out, size, properties))
HOOK(cuMemRelease, (CUmemGenericAllocationHandle handle), (handle), VirtualRelease(call, handle))
HOOK(cuMemRetainAllocationHandle, (CUmemGenericAllocationHandle* out, void* inside), (out, inside),
     VirtualRetain(call, out, inside))
HOOK(cuMemGetAllocationPropertiesFromHandle,
     (CUmemAllocationProp* out, CUmemGenericAllocationHandle handle), (out, handle),
     VirtualProperties(call, out, handle))
HOOK(cuMemMap,
     (CUdeviceptr at, size_t size, size_t offset, CUmemGenericAllocationHandle handle,
      unsigned long long flags),
     (at, size, offset, handle, flags), VirtualMap(call, at, size, handle))
HOOK(cuMemUnmap, (CUdeviceptr at, size_t size), (at, size), VirtualUnmap(call, at, size))
HOOK(cuMemImportFromShareableHandle,
     (CUmemGenericAllocationHandle* out, void* shared, CUmemAllocationHandleType type),
     (out, shared, type), VirtualImport(call, out))
HOOK(cuMemExportToShareableHandle,
     (void* out, CUmemGenericAllocationHandle handle, CUmemAllocationHandleType type,
      unsigned long long flags),
     (out, handle, type, flags), VirtualExport(call, out, handle, type))
HOOK(cuMemAddressReserve,
     (CUdeviceptr* out, size_t size, size_t alignment, CUdeviceptr hint, unsigned long long flags),
     (out, size, alignment, hint, flags), ReserveAddresses(call, out, size))
HOOK(cuMemAddressFree, (CUdeviceptr at, size_t size), (at, size),
     DestroyObject(call, Kind::kAddressRange, Address{at}))

// What a pointer is part of.
HOOK(cuMemGetAddressRange_v2, (CUdeviceptr* base, size_t* size, CUdeviceptr pointer),
     (base, size, pointer), AddressRange(call, base, size, pointer))
HOOK(cuPointerGetAttribute, (void* answer, CUpointer_attribute attribute, CUdeviceptr pointer),
     (answer, attribute, pointer), PointerAttributes(call, 1, &attribute, &answer, pointer))
HOOK(cuPointerGetAttributes,
     (unsigned count, CUpointer_attribute* attributes, void** answers, CUdeviceptr pointer),
     (count, attributes, answers, pointer),
     PointerAttributes(call, count, attributes, answers, pointer))

// Other processes' memory.
HOOK(cuIpcGetMemHandle, (CUipcMemHandle* out, CUdeviceptr pointer), (out, pointer),
     IpcExport(call, out, pointer))
HOOK(cuIpcOpenMemHandle, (CUdeviceptr* out, CUipcMemHandle handle, unsigned flags),
     (out, handle, flags), IpcOpen(call, out, handle))
HOOK(cuIpcOpenMemHandle_v2, (CUdeviceptr* out, CUipcMemHandle handle, unsigned flags),
     (out, handle, flags), IpcOpen(call, out, handle))
HOOK(cuIpcCloseMemHandle, (CUdeviceptr pointer), (pointer), IpcClose(call, pointer))

// Other APIs' memory.
HOOK(cuImportExternalMemory,
     (CUexternalMemory* out, const CUDA_EXTERNAL_MEMORY_HANDLE_DESC* description),
     (out, description), ExternalImport(call, out, description))
HOOK(cuExternalMemoryGetMappedBuffer,
     (CUdeviceptr* out, CUexternalMemory memory, const CUDA_EXTERNAL_MEMORY_BUFFER_DESC* description),
     (out, memory, description), ExternalMapBuffer(call, out, memory, description))
HOOK(cuExternalMemoryGetMappedMipmappedArray,
     (CUmipmappedArray* out, CUexternalMemory memory, const void* description),
     (out, memory, description), ExternalMapArray(call, out, memory))
WORDS(cuDestroyExternalMemory, VirtualRelease(call, a))
WORDS(cuGraphicsGLRegisterBuffer, CreateObject(call, Kind::kGraphicsResource, As<void*>(a)))
WORDS(cuGraphicsGLRegisterImage, CreateObject(call, Kind::kGraphicsResource, As<void*>(a)))
WORDS(cuGraphicsEGLRegisterImage, CreateObject(call, Kind::kGraphicsResource, As<void*>(a)))
WORDS(cuGraphicsUnregisterResource, DestroyObject(call, Kind::kGraphicsResource, Address{a}))
WORDS(cuGraphicsMapResources, ForwardWithPurpose(call, Purpose::kObjects))
WORDS(cuGraphicsMapResources_ptsz, ForwardWithPurpose(call, Purpose::kObjects))

// Contexts. The runtime uses the forms without a suffix.
HOOK(cuDevicePrimaryCtxRetain, (CUcontext* out, CUdevice device), (out, device),
     PrimaryRetain(call, out, device))
HOOK(cuDevicePrimaryCtxRelease, (CUdevice device), (device), PrimaryMayEnd(call, device))
HOOK(cuDevicePrimaryCtxRelease_v2, (CUdevice device), (device), PrimaryMayEnd(call, device))
HOOK(cuDevicePrimaryCtxReset, (CUdevice device), (device), PrimaryReset(call, device))
HOOK(cuDevicePrimaryCtxReset_v2, (CUdevice device), (device), PrimaryReset(call, device))
HOOK(cuCtxCreate_v2, (CUcontext* out, unsigned flags, CUdevice device), (out, flags, device),
     ContextCreate(call, out, device))
HOOK(cuCtxCreate_v3, (CUcontext* out, void* affinity, int count, unsigned flags, CUdevice device),
     (out, affinity, count, flags, device), ContextCreate(call, out, device))
HOOK(cuCtxCreate_v4, (CUcontext* out, void* parameters, unsigned flags, CUdevice device),
     (out, parameters, flags, device), ContextCreate(call, out, device))
HOOK(cuCtxDestroy, (CUcontext context), (context), ContextDestroy(call, context))
HOOK(cuCtxDestroy_v2, (CUcontext context), (context), ContextDestroy(call, context))
HOOK(cuCtxAttach, (CUcontext* out, unsigned flags), (out, flags), ContextAttach(call, out))
HOOK(cuCtxDetach, (CUcontext context), (context), ContextDetach(call, context))
HOOK(cuCtxSetLimit, (CUlimit limit, size_t value), (limit, value), SetLimit(call, limit, value))
WORDS(cuCtxEnablePeerAccess, ForwardWithPurpose(call, Purpose::kContext))
HOOK(cuGreenCtxCreate, (void** out, void* resources, CUdevice device, unsigned flags),
     (out, resources, device, flags), GreenContextCreate(call, out, device))
HOOK(cuGreenCtxDestroy, (void* context), (context), GreenContextDestroy(call, context))

// Code is loaded lazily, by whichever of these first needs it.
WORDS(cuModuleGetFunction, LoadCode(call))
WORDS(cuModuleGetGlobal_v2, LoadCode(call))
WORDS(cuLibraryGetModule, LoadCode(call))
WORDS(cuLibraryGetKernel, LoadCode(call))
WORDS(cuLibraryGetGlobal, LoadCode(call))
WORDS(cuLibraryGetManaged, LoadCode(call))
WORDS(cuKernelGetFunction, LoadCode(call))
WORDS(cuKernelGetAttribute, LoadCode(call))
WORDS(cuKernelSetAttribute, LoadCode(call))
WORDS(cuFuncLoad, LoadCode(call))
WORDS(cuFuncGetAttribute, LoadCode(call))
WORDS(cuFuncSetAttribute, LoadCode(call))
WORDS(cuOccupancyMaxActiveBlocksPerMultiprocessor, LoadCode(call))
WORDS(cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, LoadCode(call))

// Work, which may also need code or more local memory.
WORDS(cuLaunchKernel, SubmitWork(call, As<CUfunction>(a)))
WORDS(cuLaunchKernel_ptsz, SubmitWork(call, As<CUfunction>(a)))
WORDS(cuLaunchKernelEx, SubmitWork(call, As<CUfunction>(b)))
WORDS(cuLaunchKernelEx_ptsz, SubmitWork(call, As<CUfunction>(b)))
WORDS(cuLaunchCooperativeKernel, SubmitWork(call, As<CUfunction>(a)))
WORDS(cuLaunchCooperativeKernel_ptsz, SubmitWork(call, As<CUfunction>(a)))
WORDS(cuMemsetD8_v2, SubmitWork(call, nullptr))
WORDS(cuMemsetD8_v2_ptds, SubmitWork(call, nullptr))
WORDS(cuMemsetD8Async, SubmitWork(call, nullptr))
WORDS(cuMemsetD8Async_ptsz, SubmitWork(call, nullptr))
WORDS(cuMemsetD32_v2, SubmitWork(call, nullptr))
WORDS(cuMemsetD32_v2_ptds, SubmitWork(call, nullptr))
WORDS(cuMemsetD32Async, SubmitWork(call, nullptr))
WORDS(cuMemsetD32Async_ptsz, SubmitWork(call, nullptr))

// Objects.
WORDS(cuModuleLoad, CreateObject(call, Kind::kModule, As<void*>(a)))
WORDS(cuModuleLoadData, CreateObject(call, Kind::kModule, As<void*>(a)))
WORDS(cuModuleLoadDataEx, CreateObject(call, Kind::kModule, As<void*>(a)))
WORDS(cuModuleLoadFatBinary, CreateObject(call, Kind::kModule, As<void*>(a)))
WORDS(cuModuleUnload, DestroyObject(call, Kind::kModule, Address{a}))
WORDS(cuLibraryLoadData, CreateObject(call, Kind::kLibrary, As<void*>(a)))
WORDS(cuLibraryLoadFromFile, CreateObject(call, Kind::kLibrary, As<void*>(a)))
WORDS(cuLibraryUnload, DestroyObject(call, Kind::kLibrary, Address{a}))
WORDS(cuStreamCreate, CreateObject(call, Kind::kStream, As<void*>(a)))
WORDS(cuStreamCreateWithPriority, CreateObject(call, Kind::kStream, As<void*>(a)))
WORDS(cuGreenCtxStreamCreate, CreateObject(call, Kind::kStream, As<void*>(a)))
WORDS(cuStreamDestroy, DestroyObject(call, Kind::kStream, Address{a}))
WORDS(cuStreamDestroy_v2, DestroyObject(call, Kind::kStream, Address{a}))
WORDS(cuEventCreate, CreateObject(call, Kind::kEvent, As<void*>(a)))
WORDS(cuEventDestroy, DestroyObject(call, Kind::kEvent, Address{a}))
WORDS(cuEventDestroy_v2, DestroyObject(call, Kind::kEvent, Address{a}))
WORDS(cuTexObjectCreate, CreateObject(call, Kind::kTexture, As<void*>(a)))
WORDS(cuTexObjectDestroy, DestroyObject(call, Kind::kTexture, Address{a}))
WORDS(cuSurfObjectCreate, CreateObject(call, Kind::kSurface, As<void*>(a)))
WORDS(cuSurfObjectDestroy, DestroyObject(call, Kind::kSurface, Address{a}))

// Graphs.
WORDS(cuGraphCreate, CreateObject(call, Kind::kGraph, As<void*>(a)))
WORDS(cuGraphClone, CreateObject(call, Kind::kGraph, As<void*>(a)))
WORDS(cuStreamBeginCapture, BeginCapture(call, As<CUstream>(a)))
WORDS(cuStreamBeginCapture_ptsz, BeginCapture(call, PerThread(As<CUstream>(a))))
WORDS(cuStreamBeginCapture_v2, BeginCapture(call, As<CUstream>(a)))
WORDS(cuStreamBeginCapture_v2_ptsz, BeginCapture(call, PerThread(As<CUstream>(a))))
WORDS(cuStreamBeginCaptureToGraph, BeginCapture(call, As<CUstream>(a), As<CUgraph>(b)))
WORDS(cuStreamBeginCaptureToGraph_ptsz,
      BeginCapture(call, PerThread(As<CUstream>(a)), As<CUgraph>(b)))
WORDS(cuStreamBeginRecaptureToGraph, BeginCapture(call, As<CUstream>(a), As<CUgraph>(c)))
WORDS(cuStreamBeginRecaptureToGraph_ptsz,
      BeginCapture(call, PerThread(As<CUstream>(a)), As<CUgraph>(c)))
WORDS(cuStreamEndCapture, EndCapture(call, As<CUstream>(a), As<CUgraph*>(b)))
WORDS(cuStreamEndCapture_ptsz, EndCapture(call, PerThread(As<CUstream>(a)), As<CUgraph*>(b)))
HOOK(cuGraphDestroy, (CUgraph graph), (graph), GraphDestroy(call, graph))
HOOK(cuGraphAddMemAllocNode,
     (void* out, CUgraph graph, const void* after, size_t count, CUDA_MEM_ALLOC_NODE_PARAMS* node),
     (out, graph, after, count, node), GraphAddAllocation(call, node))
HOOK(cuGraphAddNode, (void* out, CUgraph graph, const void* after, size_t count, void* node),
     (out, graph, after, count, node), GraphAddNode(call, node))
HOOK(cuGraphAddNode_v2,
     (void* out, CUgraph graph, const void* after, const void* edges, size_t count, void* node),
     (out, graph, after, edges, count, node), GraphAddNode(call, node))
WORDS(cuGraphAddNode_v3, GraphAddNode(call, As<void*>(f)))
HOOK(cuGraphInstantiate, (CUgraphExec* out, CUgraph graph, void* node, char* log, size_t size),
     (out, graph, node, log, size), GraphInstantiate(call, out, graph))
HOOK(cuGraphInstantiate_v2, (CUgraphExec* out, CUgraph graph, void* node, char* log, size_t size),
     (out, graph, node, log, size), GraphInstantiate(call, out, graph))
HOOK(cuGraphInstantiateWithFlags, (CUgraphExec* out, CUgraph graph, unsigned long long flags),
     (out, graph, flags), GraphInstantiate(call, out, graph))
HOOK(cuGraphInstantiateWithParams,
     (CUgraphExec* out, CUgraph graph, CUDA_GRAPH_INSTANTIATE_PARAMS* parameters),
     (out, graph, parameters), GraphInstantiate(call, out, graph, parameters))
HOOK(cuGraphInstantiateWithParams_ptsz,
     (CUgraphExec* out, CUgraph graph, CUDA_GRAPH_INSTANTIATE_PARAMS* parameters),
     (out, graph, parameters), GraphInstantiate(call, out, graph, parameters))
HOOK(cuGraphExecUpdate, (CUgraphExec executable, CUgraph graph, void* node, void* result),
     (executable, graph, node, result), GraphUpdate(call, executable, graph))
HOOK(cuGraphExecUpdate_v2, (CUgraphExec executable, CUgraph graph, void* result),
     (executable, graph, result), GraphUpdate(call, executable, graph))
HOOK(cuGraphExecDestroy, (CUgraphExec executable), (executable), GraphExecDestroy(call, executable))
HOOK(cuGraphLaunch, (CUgraphExec executable, CUstream stream), (executable, stream),
     GraphLaunch(call, executable, stream))
HOOK(cuGraphLaunch_ptsz, (CUgraphExec executable, CUstream stream), (executable, stream),
     GraphLaunch(call, executable, PerThread(stream)))
HOOK(cuGraphUpload, (CUgraphExec executable, CUstream stream), (executable, stream),
     GraphUpload(call, executable, stream))
HOOK(cuGraphUpload_ptsz, (CUgraphExec executable, CUstream stream), (executable, stream),
     GraphUpload(call, executable, PerThread(stream)))
WORDS(cuGraphAddKernelNode, LoadCode(call))
WORDS(cuGraphAddKernelNode_v2, LoadCode(call))
// clang-format on
