"""Leaves the stand-in for CuPy's pool idle, and asks for more than is left beside it."""

import ctypes
import sys

import cupy

MIB = 1 << 20

pool = cupy.Pool()
pool.malloc(200 * MIB)
if sys.argv[1] == "torch":
    from torch import Tensor

    Tensor(400 * MIB)
else:
    # A call through PyDLL keeps the GIL.
    driver = getattr(ctypes, sys.argv[1])("libcuda.so.1")
    sys.exit(driver.cuMemAlloc_v2(ctypes.byref(ctypes.c_uint64()), ctypes.c_size_t(400 * MIB)))
