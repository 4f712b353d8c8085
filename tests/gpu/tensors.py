"""PyTorch programs, clean and faulty. Usage: tensors.py NAME

At each checkpoint they leave torch.cuda's own figures beside the shim's report and NVML's."""

import contextlib
import json
import sys
import time
from pathlib import Path

import frameworks
import torch
from torch import nn

MIB = 1 << 20
printed = set()


def at(name, value):
    """Prints the caller's line."""
    if name not in printed:
        printed.add(name)
        print(f"{name}={sys._getframe(1).f_lineno}", flush=True)
    return value


def checkpoint(name):
    torch.cuda.synchronize()
    frameworks.checkpoint(name)
    own = {
        "allocated": torch.cuda.memory_allocated(),
        "reserved": torch.cuda.memory_reserved(),
        "peak_allocated": torch.cuda.max_memory_allocated(),
        "peak_reserved": torch.cuda.max_memory_reserved(),
    }
    Path(f"{name}.torch").write_text(json.dumps(own))


def train(model, optimizer, inputs, labels):
    optimizer.zero_grad()
    loss = nn.functional.cross_entropy(at("forward", model(inputs)), labels)
    at("backward", loss.backward())
    optimizer.step()


def cnn():
    import torchvision

    model = torchvision.models.resnet18().cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    data = [(torch.randn(3, 128, 128), index % 10) for index in range(640)]
    loader = torch.utils.data.DataLoader(data, batch_size=32, num_workers=2, pin_memory=True)
    checkpoint("model")
    for epoch in range(4):
        for images, labels in loader:
            train(model, optimizer, images.cuda(non_blocking=True), labels.cuda())
        checkpoint(f"epoch{epoch}" if epoch < 3 else "trained")
    torch.cuda.empty_cache()
    checkpoint("emptied")


def transformer():
    layer = nn.TransformerEncoderLayer(256, 8, batch_first=True)
    model = nn.Sequential(
        nn.Embedding(1000, 256), nn.TransformerEncoder(layer, 4), nn.Flatten(0, 1)
    ).cuda()
    optimizer = torch.optim.AdamW(model.parameters())

    def step():
        length = int(torch.randint(32, 256, ()))
        tokens = torch.randint(256, (16, length), device="cuda")
        with torch.autocast("cuda"):
            train(model, optimizer, tokens, tokens.flatten())

    for _ in range(200):
        step()
    checkpoint("trained")
    with torch.profiler.profile(
        activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True
    ) as profile:
        step()
    allocations = sum(event.self_device_memory_usage != 0 for event in profile.events())
    print(f"profiled_allocations={allocations}")

    x = torch.randn(1024, 1024, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = (x + 1).relu() * 2
    graph.replay()
    assert torch.equal(y, (x + 1).relu() * 2)
    checkpoint("graphed")
    compiled = torch.compile(lambda x: x.sin() + x.cos())
    for _ in range(3):
        assert torch.allclose(compiled(x), x.sin() + x.cos(), atol=1e-5)
    torch.cuda.empty_cache()
    checkpoint("compiled")


def profiled():
    x = torch.randn(1024, 1024, device="cuda")
    with torch.profiler.profile(profile_memory=True) as profile:
        kept = [x + i for i in range(20)]
        checkpoint("profiling")
    events = profile.events()
    print(f"kernels={sum('elementwise_kernel' in event.name for event in events)}")
    print(f"bytes={sum(e.self_device_memory_usage for e in events if e.name == 'aten::add')}")
    checkpoint("profiled")
    return kept


def growing_sizes():
    for n in (100, 500, 1000, 2000, 5000, 10000, 20000):
        a, b = at("pair", [torch.randn(n, n, device="cuda"), torch.randn(n, n, device="cuda")])
        c = a + b
        c = a + b
    checkpoint("largest")
    return c


def detect(image):
    return at("site", image * 2)


def keeps_results():
    image = torch.ones(512, 512, device="cuda")
    results = []
    for _ in range(200):
        results.append(detect(image + 1))
        torch.cuda.empty_cache()
        time.sleep(0.01)


def limited():
    tensors = []
    try:
        while True:
            tensors.append(at("site", torch.empty(7 * MIB, dtype=torch.uint8, device="cuda")))
            total = torch.cuda.get_device_properties(0).total_memory
            torch.cuda.set_per_process_memory_fraction(100e6 / total)
    except torch.OutOfMemoryError:
        checkpoint("full")


def pins_a_segment():
    kept = []
    try:
        for _ in range(2):
            torch.empty(4096 * MIB, dtype=torch.uint8, device="cuda")
            kept.append(at("site", torch.empty(2 * MIB, dtype=torch.uint8, device="cuda")))
    except torch.OutOfMemoryError:
        assert len(kept) == 1


def private_pools():
    def scratch(size):
        torch.ones(size * MIB, dtype=torch.uint8, device="cuda")

    pool = torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(pool):
        scratch(512)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        scratch(256)
    scratch(68)
    torch.empty(33 * MIB, dtype=torch.uint8, pin_memory=True)
    checkpoint("idle")
    torch.cuda.empty_cache()
    checkpoint("emptied")


def too_large():
    with contextlib.suppress(torch.OutOfMemoryError):
        torch.empty(1792 * MIB, dtype=torch.uint8, device="cuda")


def data_parallel():
    """Under torchrun. NCCL refuses two ranks on one GPU."""
    torch.distributed.init_process_group("gloo")
    rank = torch.distributed.get_rank()
    model = nn.parallel.DistributedDataParallel(nn.Linear(1024, 1024).cuda())
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    inputs = torch.randn(1024 + rank * 16384, 1024, device="cuda")
    for _ in range(5):
        train(model, optimizer, inputs, inputs.argmax(1))
    sys.stdout.write(f"peak{rank}={torch.cuda.max_memory_allocated()}\n")
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    globals()[sys.argv[1]]()
