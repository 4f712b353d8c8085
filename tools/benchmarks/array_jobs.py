#!/usr/bin/env python3
"""Times CuPy and JAX as `calls` times CUDA: one batch of each job that it reads."""

import importlib
import os
import sys
import time
from collections.abc import Callable
from typing import Any

# Several of these processes share the GPU.
os.environ["XLA_PYTHON_CLIENT_MEM_FRACTION"] = "0.05"
# By name, so that checking this file's types needs neither.
cupy = importlib.import_module("cupy")
jax = importlib.import_module("jax")

BATCH = 1000


def main() -> None:
    in_cupy = cupy.ones(16, cupy.float32)
    in_jax = jax.numpy.ones((16, 16))
    gradient = jax.grad(lambda weights: jax.numpy.tanh(weights @ weights).sum())
    step = jax.jit(lambda weights: weights - 0.01 * gradient(weights))
    jobs: dict[str, tuple[Callable[[], Any], Callable[[Any], object]]] = {
        "tiny_cupy_operation": (lambda: in_cupy + in_cupy, lambda last: last.device.synchronize()),
        "tiny_jax_operation": (lambda: in_jax + in_jax, jax.block_until_ready),
        "tiny_jax_step": (lambda: step(in_jax), jax.block_until_ready),
    }
    for line in sys.stdin:
        operation, wait = jobs[line.strip()]
        start = time.perf_counter()
        for _ in range(BATCH - 1):
            operation()
        wait(operation())
        print(line.strip(), (time.perf_counter() - start) / BATCH * 1e6, flush=True)


main()
