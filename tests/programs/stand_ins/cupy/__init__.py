"""Plays CuPy's pool, which has one segment of 256 MiB and never reuses a part of it."""

import ctypes
import os
import sys
import threading
import types

_driver = ctypes.CDLL("libcuda.so.1")
_path = os.environ["TORCH_FOLDER"] + "libcupy_memory.so"
_native = ctypes.PyDLL(_path)
_native.GetHooks.restype = ctypes.py_object
_local = threading.local()


def own_hooks():
    return vars(_local).setdefault("hooks", {})


_has_hooks = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_int)(lambda _: "hooks" in vars(_local))
_get_hooks = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_int)(lambda _: own_hooks())
_argument = os.environ.get("CUPY_ARGUMENT", "int __pyx_skip_dispatch")
_signatures = f"int ({_argument})".encode(), f"PyObject *({_argument})".encode()
_new_capsule = ctypes.pythonapi.PyCapsule_New
_new_capsule.restype = ctypes.py_object

_native["PyInit_memory_hook"]
sys.modules["cupy.cuda.memory_hook"] = types.SimpleNamespace(
    __pyx_capi__={
        "_has_memory_hooks": _new_capsule(_has_hooks, _signatures[0], None),
        "get_memory_hooks": _new_capsule(_get_hooks, _signatures[1], None),
    }
)
_native.ImportFunctions(_has_hooks, _get_hooks)
sys.modules["cupy.cuda.memory"] = types.SimpleNamespace(__file__=_path, MemoryPool=object)
_native["PyInit_core"]


def _tell(event, **facts):
    for hook in _native.GetHooks().values() if _native.HasHooks() else ():
        getattr(hook, event)(device_id=0, **facts)


def get_default_memory_pool():
    return Pool.latest


class Pool:
    def __init__(self, managed=False):
        Pool.latest = self
        context = ctypes.c_void_p()
        self.segment = ctypes.c_uint64()
        self.used = 0
        size = ctypes.c_size_t(256 << 20)
        _tell("alloc_preprocess", mem_size=size.value)
        _driver.cuInit(0)
        _driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
        _driver.cuCtxSetCurrent(context)
        if managed:
            _driver.cuMemAllocManaged(ctypes.byref(self.segment), size, 1)
        else:
            _driver.cuMemAlloc_v2(ctypes.byref(self.segment), size)
        _tell("alloc_postprocess", mem_size=size.value, mem_ptr=self.segment.value)

    def malloc(self, size):
        address = self.segment.value + self.used
        self.used += size
        _tell("malloc_preprocess", size=size, mem_size=size)
        _tell("malloc_postprocess", size=size, mem_size=size, mem_ptr=address, pmem_id=1)
        return address

    def free(self, address):
        for event in ("free_preprocess", "free_postprocess"):
            _tell(event, mem_size=0, mem_ptr=address, pmem_id=1)

    def free_all_blocks(self):
        self.drop()

    def drop(self):
        """CuPy calls no hook for the blocks of a pool that has gone."""
        _driver.cuMemFree_v2(self.segment)
