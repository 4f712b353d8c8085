"""PyTorch and JAX programs that meet a budget. Usage: budgets.py NAME"""

import os
import sys

SKIPPED = 77
MIB = 1 << 20


def growing_tensors():
    import torch

    for n in (100, 500, 1000, 2000, 5000, 10000, 20000):
        a, b = torch.randn(n, n, device="cuda"), torch.randn(n, n, device="cuda")
        c = a + b
        c = a + b
    assert torch.equal(c[0], a[0] + b[0])


def first_use_while_full():
    import torch
    import torch.nn.functional as nn

    x = torch.ones(64, 64, device="cuda")
    index = torch.zeros(64, dtype=torch.long, device="cuda")
    image = x.view(1, 1, 64, 64)
    operations = [
        lambda: x.sum(),
        lambda: x.cumsum(0),
        lambda: x.sort()[0],
        lambda: x.topk(3)[0],
        lambda: x.softmax(0),
        lambda: x @ x,
        lambda: x[index],
        lambda: x.index_select(0, index),
        lambda: x.scatter_add(0, index.expand(64, 64), x),
        lambda: x.erf(),
        lambda: x.lgamma(),
        lambda: x.unique(),
        lambda: x.multinomial(2),
        lambda: torch.fft.fft(x).real,
        lambda: torch.linalg.inv(x + torch.eye(64, device="cuda")),
        lambda: nn.conv2d(image, image[..., :3, :3]),
        lambda: nn.layer_norm(x, (64,)),
        lambda: nn.cross_entropy(x, index),
    ]
    ballast = []
    for size in (64 * MIB, 20 * MIB):
        try:
            while True:
                ballast.append(torch.empty(size, dtype=torch.uint8, device="cuda"))
        except torch.OutOfMemoryError:
            pass

    failed = 0
    for operation in operations:
        try:
            operation().cpu()
        except RuntimeError as error:
            failed += 1
            print(str(error).splitlines()[0], file=sys.stderr)
    print(f"failed_while_full={failed}")
    ballast.clear()
    torch.cuda.empty_cache()
    for operation in operations:
        assert operation().cpu().isfinite().all()


def first_collective():
    import torch
    import torch.distributed as distributed

    weights = torch.ones(100 * MIB, device="cuda")
    free, _ = torch.cuda.mem_get_info()
    torch.empty(free - 20 * MIB, dtype=torch.uint8, device="cuda")
    print(f"idle={torch.cuda.memory_reserved() - torch.cuda.memory_allocated()}", flush=True)
    distributed.init_process_group("nccl", store=distributed.HashStore(), rank=0, world_size=1)
    distributed.all_reduce(weights)


def convolve():
    import jax

    assert jax.default_backend() == "gpu"
    image = jax.numpy.ones((8, 16, 64, 64))
    result = jax.lax.conv(image, jax.numpy.ones((16, 16, 3, 3)), (1, 1), "VALID")
    assert float(result[0, 0, 0, 0]) == 16 * 3 * 3


def convolve_with_no_room():
    import ctypes

    import jax

    jax.numpy.ones(1).block_until_ready()
    driver = ctypes.CDLL("libcuda.so.1")
    pointer = ctypes.c_void_p()
    driver.cuDevicePrimaryCtxRetain(ctypes.byref(pointer), 0)
    driver.cuCtxSetCurrent(pointer)
    for size in (32 * MIB, 512 * 1024, 512):
        while driver.cuMemAlloc_v2(ctypes.byref(pointer), ctypes.c_size_t(size)) == 0:
            pass
    convolve()


PROGRAMS = [
    growing_tensors,
    first_use_while_full,
    first_collective,
    convolve,
    convolve_with_no_room,
]

if __name__ == "__main__":
    os.environ.pop("XLA_PYTHON_CLIENT_PREALLOCATE", None)
    try:
        {program.__name__: program for program in PROGRAMS}[sys.argv[1]]()
    except ModuleNotFoundError as missing:
        print(missing, file=sys.stderr)
        sys.exit(SKIPPED)
