// Every driver entry point that the shim wraps, once. The exports, the look-up tables and the
// tests of both follow from this list.
//
// HOOK(symbol, parameters, arguments, handler): `call` forwards the arguments unchanged.
// MARKER(symbol, purpose): only names what the kernel gives during the call.

// clang-format off
HOOK(cuInit, (unsigned flags), (flags), Init(call))
HOOK(cuGetProcAddress, (const char* name, void** function, int version, cuuint64_t flags),
     (name, function, version, flags), GetProcAddress(call, name, function))
HOOK(cuGetProcAddress_v2,
     (const char* name, void** function, int version, cuuint64_t flags, void* status),
     (name, function, version, flags, status), GetProcAddress(call, name, function))

// Synchronous blocks.
HOOK(cuMemAlloc_v2, (CUdeviceptr* out, size_t size), (out, size),
     Allocate(call, Kind::kDevice, out, size))
HOOK(cuMemAllocManaged, (CUdeviceptr* out, size_t size, unsigned flags), (out, size, flags),
     Allocate(call, Kind::kManaged, out, size))
HOOK(cuMemAllocPitch_v2,
     (CUdeviceptr* out, size_t* pitch, size_t width, size_t height, unsigned element),
     (out, pitch, width, height, element), AllocatePitched(call, out, pitch, width, height))
HOOK(cuMemFree_v2, (CUdeviceptr pointer), (pointer), Free(call, Address{pointer}))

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
     Free(call, Address{pointer}))
HOOK(cuMemFreeAsync_ptsz, (CUdeviceptr pointer, CUstream stream), (pointer, stream),
     Free(call, Address{pointer}))
HOOK(cuMemPoolCreate, (CUmemoryPool* out, const CUmemPoolProps* properties), (out, properties),
     PoolCreate(call, out, properties))
HOOK(cuMemPoolDestroy, (CUmemoryPool pool), (pool), PoolDestroy(call, pool))
HOOK(cuMemPoolSetAttribute, (CUmemoryPool pool, CUmemPool_attribute attribute, void* value),
     (pool, attribute, value), PoolSetAttribute(call, pool, attribute, value))
HOOK(cuMemPoolTrimTo, (CUmemoryPool pool, size_t keep), (pool, keep), PoolTrim(call, pool))
HOOK(cuDeviceGetDefaultMemPool, (CUmemoryPool* out, CUdevice device), (out, device),
     PoolOfDevice(call, out, device))
HOOK(cuDeviceGetMemPool, (CUmemoryPool* out, CUdevice device), (out, device),
     PoolOfDevice(call, out, device))
HOOK(cuMemGetDefaultMemPool, (CUmemoryPool* out, CUmemLocation* where, CUmemAllocationType type),
     (out, where, type), PoolOfLocation(call, out, where, type))
HOOK(cuMemGetMemPool, (CUmemoryPool* out, CUmemLocation* where, CUmemAllocationType type),
     (out, where, type), PoolOfLocation(call, out, where, type))

// Pinned host memory.
HOOK(cuMemAllocHost_v2, (void** out, size_t size), (out, size), AllocateHost(call, out, size))
HOOK(cuMemHostAlloc, (void** out, size_t size, unsigned flags), (out, size, flags),
     AllocateHost(call, out, size))
HOOK(cuMemFreeHost, (void* pointer), (pointer), Free(call, AddressOf(pointer)))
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
HOOK(cuMemMap,
     (CUdeviceptr at, size_t size, size_t offset, CUmemGenericAllocationHandle handle,
      unsigned long long flags),
     (at, size, offset, handle, flags), VirtualMap(call, at, size, handle))
HOOK(cuMemUnmap, (CUdeviceptr at, size_t size), (at, size), VirtualUnmap(call, at, size))

// Contexts. The runtime uses the forms without a suffix.
HOOK(cuDevicePrimaryCtxRetain, (CUcontext* out, CUdevice device), (out, device),
     PrimaryRetain(call, device))
HOOK(cuDevicePrimaryCtxRelease, (CUdevice device), (device), PrimaryMayEnd(call, device))
HOOK(cuDevicePrimaryCtxRelease_v2, (CUdevice device), (device), PrimaryMayEnd(call, device))
HOOK(cuDevicePrimaryCtxReset, (CUdevice device), (device), PrimaryMayEnd(call, device))
HOOK(cuDevicePrimaryCtxReset_v2, (CUdevice device), (device), PrimaryMayEnd(call, device))
HOOK(cuCtxCreate_v2, (CUcontext* out, unsigned flags, CUdevice device), (out, flags, device),
     ContextCreate(call, out, device))
HOOK(cuCtxCreate_v3, (CUcontext* out, void* affinity, int count, unsigned flags, CUdevice device),
     (out, affinity, count, flags, device), ContextCreate(call, out, device))
HOOK(cuCtxCreate_v4, (CUcontext* out, void* parameters, unsigned flags, CUdevice device),
     (out, parameters, flags, device), ContextCreate(call, out, device))
HOOK(cuCtxDestroy, (CUcontext context), (context), ContextDestroy(call, context))
HOOK(cuCtxDestroy_v2, (CUcontext context), (context), ContextDestroy(call, context))
MARKER(cuCtxSetLimit, kContext)
MARKER(cuCtxEnablePeerAccess, kContext)
MARKER(cuGreenCtxCreate, kContext)

// Code is loaded lazily, by whichever of these first needs it.
MARKER(cuModuleLoad, kCode)
MARKER(cuModuleLoadData, kCode)
MARKER(cuModuleLoadDataEx, kCode)
MARKER(cuModuleLoadFatBinary, kCode)
MARKER(cuModuleGetFunction, kCode)
MARKER(cuModuleGetGlobal_v2, kCode)
MARKER(cuLibraryLoadData, kCode)
MARKER(cuLibraryLoadFromFile, kCode)
MARKER(cuLibraryGetModule, kCode)
MARKER(cuLibraryGetKernel, kCode)
MARKER(cuLibraryGetGlobal, kCode)
MARKER(cuLibraryGetManaged, kCode)
MARKER(cuKernelGetFunction, kCode)
MARKER(cuKernelGetAttribute, kCode)
MARKER(cuKernelSetAttribute, kCode)
MARKER(cuFuncLoad, kCode)
MARKER(cuFuncGetAttribute, kCode)
MARKER(cuFuncSetAttribute, kCode)
MARKER(cuOccupancyMaxActiveBlocksPerMultiprocessor, kCode)
MARKER(cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, kCode)
MARKER(cuLaunchKernel, kCode)
MARKER(cuLaunchKernel_ptsz, kCode)
MARKER(cuLaunchKernelEx, kCode)
MARKER(cuLaunchKernelEx_ptsz, kCode)
MARKER(cuLaunchCooperativeKernel, kCode)
MARKER(cuLaunchCooperativeKernel_ptsz, kCode)
MARKER(cuMemsetD8_v2, kCode)
MARKER(cuMemsetD8_v2_ptds, kCode)
MARKER(cuMemsetD8Async, kCode)
MARKER(cuMemsetD8Async_ptsz, kCode)
MARKER(cuMemsetD32_v2, kCode)
MARKER(cuMemsetD32_v2_ptds, kCode)
MARKER(cuMemsetD32Async, kCode)
MARKER(cuMemsetD32Async_ptsz, kCode)

// Streams, events and graphs.
MARKER(cuStreamCreate, kObjects)
MARKER(cuStreamCreateWithPriority, kObjects)
MARKER(cuGreenCtxStreamCreate, kObjects)
MARKER(cuEventCreate, kObjects)
MARKER(cuTexObjectCreate, kObjects)
MARKER(cuSurfObjectCreate, kObjects)
MARKER(cuGraphInstantiate, kObjects)
MARKER(cuGraphInstantiate_v2, kObjects)
MARKER(cuGraphInstantiateWithFlags, kObjects)
MARKER(cuGraphInstantiateWithParams, kObjects)
MARKER(cuGraphInstantiateWithParams_ptsz, kObjects)
MARKER(cuGraphUpload, kObjects)
MARKER(cuGraphUpload_ptsz, kObjects)
MARKER(cuGraphLaunch, kObjects)
MARKER(cuGraphLaunch_ptsz, kObjects)
// clang-format on
