"""Plays PyTorch's native module, over the stand-in for its allocator."""

import contextlib
import ctypes
import os

_driver = ctypes.CDLL("libcuda.so.1")
_context = ctypes.c_void_p()
_driver.cuInit(0)
_driver.cuDevicePrimaryCtxRetain(ctypes.byref(_context), 0)
ctypes.CDLL(os.environ["TORCH_FOLDER"] + "libc10.so")
_allocator = ctypes.CDLL(os.environ["TORCH_FOLDER"] + "libc10_cuda.so")
_allocator.TorchAllocate.restype = ctypes.c_uint64

DisableTorchFunction = contextlib.nullcontext


class _TensorBase:
    def __init__(self, size, requires_grad=False, rows=None):
        _driver.cuCtxSetCurrent(_context)
        self._free = _allocator.TorchFree
        self._address = ctypes.c_uint64(_allocator.TorchAllocate(ctypes.c_size_t(size)))
        if not self._address:
            raise MemoryError("CUDA out of memory")
        self._size = size
        self._shape = (rows, size // rows) if rows else (size,)
        self._requires_grad = requires_grad

    def __del__(self):
        self._free(self._address)

    is_cuda = property(lambda self: True)
    _python_dispatch = property(lambda self: False)
    requires_grad = property(lambda self: self._requires_grad)
    dtype = property(lambda self: "torch.uint8")

    def data_ptr(self):
        return self._address.value

    def numel(self):
        return self._size

    def size(self):
        return self._shape

    def dim(self):
        return len(self._shape)

    def __len__(self):
        return self._shape[0]

    def storage_offset(self):
        return 0

    def element_size(self):
        return 1

    def get_device(self):
        return 0
