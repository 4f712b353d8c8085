"""Plays CuPy's pool, which has one segment of 256 MiB and never reuses a part of it."""

import ctypes
import os
import sys
import types

_driver = ctypes.CDLL("libcuda.so.1")
_native = ctypes.PyDLL(os.environ["TORCH_FOLDER"] + "libcupy_memory.so")
_native.MakeClasses.restype = ctypes.py_object
_change = os.environ.get("CUPY_CHANGE")

_native["PyInit_memory_hook"]
MemoryPool, PooledMemory = _native.MakeClasses(_change == "layout")
sys.modules["cupy.cuda.memory"] = types.SimpleNamespace(
    MemoryPool=object if _change == "methods" else MemoryPool, PooledMemory=PooledMemory
)
_native["PyInit_core"]


def get_default_memory_pool():
    return Pool.latest


class MemoryPointer:
    __slots__ = ("device_id", "mem")

    def __init__(self, memory):
        self.device_id = 0
        self.mem = memory


class Pool(MemoryPool):
    def __init__(self, managed=False):
        Pool.latest = self
        self.managed = managed
        self.segment = ctypes.c_uint64()
        self.used = 0

    def grow(self):
        context = ctypes.c_void_p()
        size = ctypes.c_size_t(256 << 20)
        _driver.cuInit(0)
        _driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
        _driver.cuCtxSetCurrent(context)
        if self.managed:
            _driver.cuMemAllocManaged(ctypes.byref(self.segment), size, 1)
        else:
            _driver.cuMemAlloc_v2(ctypes.byref(self.segment), size)

    def take(self, size):
        if not self.segment:
            self.grow()
        memory = PooledMemory()
        memory.ptr = self.segment.value + self.used
        memory.size = size
        self.used += size
        if _change == "pointer":
            return types.SimpleNamespace(mem=memory)
        return MemoryPointer(memory)

    def free_all_blocks(self):
        """The segment goes whatever is in it, as when a pool is destroyed."""
        _driver.cuMemFree_v2(self.segment)
