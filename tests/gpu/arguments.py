"""Gives wrapped calls null pointers, zero sizes and unknown flags, and prints what the driver says.
Those that crash the driver itself are left out."""

import ctypes

MIB = 1 << 20
cuda = ctypes.CDLL("libcuda.so.1")


def call(name, *arguments):
    words = [ctypes.c_uint64(each) if isinstance(each, int) else each for each in arguments]
    return getattr(cuda, name)(*words)


def made(name, *arguments):
    handle = ctypes.c_uint64()
    assert call(name, ctypes.byref(handle), *arguments) == 0, name
    return handle.value


def ints(*values):
    return (ctypes.c_int * 64)(*values)


assert call("cuInit", 0) == 0
call("cuCtxSetCurrent", made("cuDevicePrimaryCtxRetain", 0))
out, block = ints(), made("cuMemAlloc_v2", MIB)
pool, graph = made("cuDeviceGetDefaultMemPool", 0), made("cuGraphCreate", 0)
on_gpu, square = ints(1, 0, 1, 0), ints(8, 0, 8, 0, 0x20, 1)
made("cuMemAllocPitch_v2", out, 100, 10, 4)

CASES = {
    "cuMemGetInfo_v2": [(0, 0), (out, 0), (0, out)],
    "cuDeviceTotalMem_v2": [(0, 0), (out, 99)],
    "cuMemAlloc_v2": [(0, MIB), (0, 0), (out, 0), (out, 2**64 - 1)],
    "cuMemAllocManaged": [(0, MIB, 1), (0, 0, 1), (out, 0, 1), (out, MIB, 64)],
    "cuMemAllocPitch_v2": [
        (0, out, 100, 10, 4),
        (out, 0, 100, 10, 4),
        (out, out, 100, 0, 4),
        (out, out, 0, 10, 4),
        (out, out, 100, 10, 3),
        (out, out, 100, 2**60, 4),
    ],
    "cuMemFree_v2": [(0,), (block + 1,)],
    "cuMemAllocAsync": [(0, MIB, 0), (0, 0, 0), (out, 0, 0), (out, 2**64 - 1, 0)],
    "cuMemAllocFromPoolAsync": [(0, MIB, pool, 0), (0, 0, pool, 0), (out, MIB, 0, 0)],
    "cuMemFreeAsync": [(0, 0), (block + 1, 0)],
    "cuMemPoolCreate": [(0, on_gpu), (out, 0), (out, ints(1, 0, 1, 99))],
    "cuMemPoolDestroy": [(0,), (pool,)],
    "cuMemPoolSetAttribute": [(0, 4, out)],
    "cuMemPoolTrimTo": [(0, 0)],
    "cuDeviceGetDefaultMemPool": [(0, 0), (out, 99)],
    "cuDeviceGetMemPool": [(0, 0)],
    "cuMemGetDefaultMemPool": [(0, ints(1, 0), 1), (out, 0, 1)],
    "cuMemAllocHost_v2": [(0, MIB), (0, 0), (out, 0)],
    "cuMemHostAlloc": [(0, MIB, 0), (0, 0, 0), (out, 0, 0), (out, MIB, 64)],
    "cuMemFreeHost": [(0,), (block,)],
    "cuMemHostRegister_v2": [(0, MIB, 0), (out, 0, 0), (out, 8, 1024)],
    "cuMemHostUnregister": [(0,), (block,)],
    "cuArrayCreate_v2": [(0, square), (out, 0), (out, ints())],
    "cuArray3DCreate_v2": [(out, 0), (out, ints())],
    "cuMipmappedArrayCreate": [(out, 0, 1), (out, ints(8, 0, 8, 0, 0, 0, 0x20, 1), 2**31)],
    "cuArrayDestroy": [(0,)],
    "cuMipmappedArrayDestroy": [(0,)],
    "cuMemCreate": [
        (0, 2 * MIB, on_gpu, 0),
        (out, 2 * MIB, 0, 0),
        (out, 0, on_gpu, 0),
        (out, 1, on_gpu, 0),
        (out, 2 * MIB, ints(1, 0, 1, -5), 0),
    ],
    "cuMemRelease": [(0,)],
    "cuMemRetainAllocationHandle": [(0, block), (out, block)],
    "cuMemMap": [(0, 0, 0, 0, 0)],
    "cuMemUnmap": [(0, 0), (block, MIB)],
    "cuMemAddressReserve": [(0, 2 * MIB, 0, 0, 0), (out, 0, 0, 0, 0)],
    "cuMemAddressFree": [(0, 0)],
    "cuMemGetAddressRange_v2": [(0, 0, block), (out, out, 0)],
    "cuPointerGetAttribute": [(0, 12, block), (out, 999, block)],
    "cuPointerGetAttributes": [(0, 0, 0, block), (1, ints(12), ints(), block)],
    "cuIpcGetMemHandle": [(0, block), (out, 0)],
    "cuIpcCloseMemHandle": [(0,)],
    "cuDevicePrimaryCtxRetain": [(0, 0), (out, 99)],
    "cuDevicePrimaryCtxRelease_v2": [(99,)],
    "cuCtxCreate_v2": [(0, 0, 0), (out, 0, 99)],
    "cuCtxDestroy_v2": [(0,)],
    "cuCtxAttach": [(0, 0)],
    "cuGreenCtxCreate": [(0, 0, 0, 1)],
    "cuStreamCreate": [(0, 0), (out, 64)],
    "cuStreamDestroy_v2": [(0,)],
    "cuEventCreate": [(0, 0)],
    "cuEventDestroy_v2": [(0,)],
    "cuModuleLoadData": [(out, 0)],
    "cuLaunchKernel": [(0,) * 11],
    "cuLaunchKernelEx": [(0,) * 4],
    "cuGraphCreate": [(0, 0)],
    "cuGraphAddMemAllocNode": [(out, graph, 0, 0, 0)],
    "cuGraphAddNode": [(out, graph, 0, 0, 0)],
    "cuGraphInstantiateWithFlags": [(0, graph, 0), (out, 0, 0)],
    "cuGraphInstantiateWithParams": [(out, graph, 0), (out, 0, ints(2))],
    "cuGraphExecUpdate_v2": [(0, graph, out)],
    "cuGraphLaunch": [(0, 0)],
    "cuGraphUpload": [(0, 0)],
    "cuGraphExecDestroy": [(0,)],
    "cuGraphDestroy": [(0,)],
    "cuStreamEndCapture": [(0, 0)],
}
for name, cases in CASES.items():
    for number, case in enumerate(cases if hasattr(cuda, name) else []):
        print(name, number, call(name, *case), flush=True)
