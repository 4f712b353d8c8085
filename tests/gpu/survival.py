"""PyTorch programs that run out of memory under a budget. Usage: survival.py NAME [ARGUMENT]"""

import ctypes
import os
import random
import sys
import threading
import time
import zlib

import torch
from frameworks import checkpoint

MIB = 1 << 20


def fill_cache():
    free = torch.cuda.mem_get_info()[0] // (2 * MIB) * (2 * MIB)
    torch.empty(free, dtype=torch.uint8, device="cuda")


def start_cublas():
    fill_cache()
    assert ctypes.CDLL("libcublas.so.13").cublasCreate_v2(ctypes.byref(ctypes.c_void_p())) == 0


def start_cudnn():
    images = torch.ones(2, 8, 32, 32, device="cuda")
    weights = torch.ones(8, 8, 3, 3, device="cuda")
    fill_cache()
    assert torch.nn.functional.conv2d(images, weights).cpu().max() == 72


def start_nccl():
    ones = torch.ones(1024, device="cuda")
    torch.distributed.init_process_group(
        "nccl", store=torch.distributed.HashStore(), rank=0, world_size=1
    )
    fill_cache()
    torch.distributed.all_reduce(ones)
    assert ones.cpu().sum() == 1024
    torch.distributed.destroy_process_group()


def launch_large_stack():
    import cupy

    source = """extern "C" __global__ void deep(int* out) {
        volatile int frame[1024];
        for (int i = 0; i < 1024; ++i) frame[i] = i;
        *out = frame[*out + 7];
    }"""
    kernel = cupy.RawKernel(source, "deep")
    kernel.compile()
    out = cupy.zeros(1, cupy.int32)
    fill_cache()
    kernel((1,), (1,), (out,))
    assert out.get()[0] == 7


def one_large_batch():
    """The sixth batch takes a third more than a budget of 3 GiB."""
    os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
    torch.manual_seed(0)
    torch.use_deterministic_algorithms(True)
    layers = [each for _ in range(12) for each in (torch.nn.Linear(1024, 1024), torch.nn.GELU())]
    model = torch.nn.Sequential(*layers).cuda()
    optimizer = torch.optim.Adam(model.parameters())
    losses = []
    for step in range(14):
        start = time.perf_counter()
        optimizer.zero_grad()
        batch = torch.randn(30_000 if step == 5 else 8192, 1024, device="cuda")
        loss = (model(batch) - batch).square().mean()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
        print(f"step{step}_microseconds={(time.perf_counter() - start) * 1e6:.0f}")
        if step == 10:
            checkpoint("recovered")
    print(f"digest={zlib.crc32(repr(losses).encode())}")


def soak(seconds):
    """Both frameworks take turns at the whole budget, beside captures and a busy interpreter."""
    import cupy

    def with_torch(size):
        assert torch.full((size,), 3, dtype=torch.uint8, device="cuda")[-1].item() == 3

    def with_cupy(size):
        assert cupy.full(size, 5, cupy.uint8)[-1].get() == 5

    def with_runtime(size):
        stream = cupy.cuda.get_current_stream().ptr
        block = cupy.cuda.runtime.mallocAsync(size, stream)
        cupy.cuda.runtime.memsetAsync(block, 1, size, stream)
        cupy.cuda.runtime.freeAsync(block, stream)
        cupy.cuda.runtime.free(cupy.cuda.runtime.malloc(size))

    def capture(_):
        stream = cupy.cuda.get_current_stream()
        stream.begin_capture(cupy.cuda.runtime.streamCaptureModeThreadLocal)
        cupy.add(counter, 1, out=counter)
        stream.end_capture().launch(stream)
        stream.synchronize()
        time.sleep(0.01)

    def hold_the_gil(_):
        ctypes.PyDLL(None).usleep(20_000)
        time.sleep(0.02)

    def repeat(job):
        sizes = random.Random(len(rounds))
        rounds.append(0)
        mine = len(rounds) - 1
        with cupy.cuda.Stream(non_blocking=True), torch.cuda.stream(torch.cuda.Stream()):
            while time.monotonic() < end:
                job(sizes.randint(1, 400) * MIB)
                rounds[mine] += 1

    counter = cupy.zeros(1)
    cupy.add(counter, 1, out=counter)
    rounds = []
    failures = []
    threading.excepthook = lambda failure: failures.append(failure.exc_value)
    end = time.monotonic() + float(seconds)
    jobs = [with_torch, with_cupy, with_runtime] * 2 + [capture, hold_the_gil]
    threads = [threading.Thread(target=repeat, args=(job,)) for job in jobs]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert not failures, failures
    print(f"fewest_rounds={min(rounds)}\nrounds={sum(rounds)}")
    torch.cuda.synchronize()
    checkpoint("end")


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
