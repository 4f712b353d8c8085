#!/usr/bin/env python3
"""Times PyTorch as `calls` times CUDA: one batch of each job that it reads.
Usage: pytorch_jobs.py [history]"""

import importlib
import sys
import time
from collections.abc import Callable
from typing import Any

# By name, so that checking this file's types does not need PyTorch.
torch = importlib.import_module("torch")
torchvision = importlib.import_module("torchvision")
transformers = importlib.import_module("transformers")


def trainer(model: Any, inputs: Any) -> Callable[[], None]:
    optimizer = torch.optim.SGD(model.cuda().parameters(), lr=1e-4, momentum=0.9)

    def step() -> None:
        optimizer.zero_grad()
        model(inputs).square().mean().backward()
        optimizer.step()

    return step


def generator() -> Callable[[], object]:
    config = transformers.LlamaConfig(
        num_hidden_layers=4, hidden_size=256, intermediate_size=704, num_attention_heads=8
    )
    model = transformers.AutoModelForCausalLM.from_config(config).cuda().eval()
    prompt = torch.ones(1, 8, dtype=torch.long, device="cuda")
    return lambda: model.generate(prompt, min_new_tokens=16, max_new_tokens=16, pad_token_id=0)


def main() -> None:
    if "history" in sys.argv:
        torch.cuda.memory._record_memory_history(max_entries=100_000)
    small = torch.ones(16, device="cuda")
    encoder = torch.nn.TransformerEncoder(
        torch.nn.TransformerEncoderLayer(256, 8, batch_first=True), 6
    )
    jobs: dict[str, tuple[Callable[[], object], int]] = {
        "resnet50_step": (
            trainer(torchvision.models.resnet50(), torch.randn(128, 3, 224, 224, device="cuda")),
            1,
        ),
        # So small that the processor, not the GPU, sets its pace.
        "small_transformer_step": (trainer(encoder, torch.randn(8, 64, 256, device="cuda")), 4),
        "tiny_operation": (lambda: small + small, 2000),
        "generate": (generator(), 1),
    }
    for line in sys.stdin:
        operation, count = jobs[line.strip()]
        start = time.perf_counter()
        for _ in range(count):
            operation()
        torch.cuda.synchronize()
        print(line.strip(), (time.perf_counter() - start) / count * 1e6, flush=True)


main()
