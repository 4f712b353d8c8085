#!/usr/bin/env python3
"""Times PyTorch with a share of its memory spilled to host RAM. Usage: spill_jobs.py LIBRARY

Each job runs once without a budget, and then under budgets that leave out a share of its peak.
"""

import importlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

SHARES = (0.05, 0.2, 0.5)
WARM_UP = 4
STEPS = 7


def training(torch: Any) -> Callable[[], object]:
    layer = torch.nn.TransformerEncoderLayer(1024, 16, 4096, dropout=0, batch_first=True)
    model = torch.nn.TransformerEncoder(layer, 8).to("cuda", torch.bfloat16)
    optimizer = torch.optim.Adam(model.parameters())
    batch = torch.randn(16, 512, 1024, device="cuda", dtype=torch.bfloat16)

    def step() -> None:
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()

    return step


def streaming(torch: Any) -> Callable[[], object]:
    """It reads every byte once in a step, as a language model does for each token."""
    weights = [torch.ones(16 << 20, device="cuda") for _ in range(48)]
    return lambda: [each.sum() for each in weights]


JOBS = {"training": training, "streaming": streaming}


def time_job(name: str) -> None:
    # By name, so that checking this file's types does not need PyTorch.
    torch = importlib.import_module("torch")
    step = JOBS[name](torch)
    times = []
    for _ in range(WARM_UP + STEPS):
        start = time.perf_counter()
        step()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    print(statistics.median(times[WARM_UP:]))


def run(library: str, job: str, budget: int | None) -> tuple[float, dict[str, Any]]:
    """Returns the seconds for a step, and the GPU's entry in the report."""
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.json")
        settings = {"ON_OOM": "spill", "LOG": "off", "REPORT": str(report)}
        settings["BUDGET"] = f"{budget}B" if budget else ""
        environment = {f"CUMEMSHIM_{name}": value for name, value in settings.items()}
        environment = {**os.environ, **environment, "LD_PRELOAD": library}
        seconds = subprocess.check_output([sys.executable, __file__, job], env=environment)
        return float(seconds), json.loads(report.read_text())["devices"][0]


def compare(library: str) -> None:
    for job in JOBS:
        whole, gpu = run(library, job, None)
        peak = gpu["peak"]
        print(f"{job}: {whole * 1000:.1f} ms a step, {peak['reserved'] >> 20} MiB", flush=True)
        for share in SHARES:
            seconds, spilled = run(library, job, gpu["needed"] - int(share * peak["reserved"]))
            print(
                f"  {spilled['spill']['peak'] / peak['reserved']:.0%} spilled: "
                f"{seconds * 1000:.1f} ms, {seconds / whole:.1f} times as long",
                flush=True,
            )


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    if sys.argv[1] in JOBS:
        time_job(sys.argv[1])
    else:
        compare(os.path.abspath(sys.argv[1]))
