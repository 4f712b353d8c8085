#!/usr/bin/env python3
"""Times programs plain, under the shim in each mode, and with its peers."""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

Figures = dict[str, float]
# The name of the figure, the contender, and the value.
Sample = tuple[str, str, float]

PAIRS = ("pair_4KiB", "pair_16MiB")
STREAMS = ("async_pair", "async_pair_16_threads", "launch")
# Each of these leaves the process changed, so they come last and in this order.
LATE = (
    "pair_16MiB_after_async",
    "pair_16MiB_after_capture",
    "alternating",
    "launch_beside_idle_context",
)
JOBS = (*PAIRS, "pinned_pair_16MiB", *STREAMS, *LATE)
PYTORCH_JOBS = ("resnet50_step", "small_transformer_step", "tiny_operation", "generate")
ARRAY_JOBS = ("tiny_cupy_operation", "tiny_jax_operation", "tiny_jax_step")
TURNS = 15


@dataclass
class Contender:
    name: str
    settings: dict[str, str] | None = None  # With none there is no shim.
    jobs: tuple[str, ...] = JOBS
    variant: str = "runtime"
    program: str = "calls"
    wrapper: tuple[str, ...] = ()
    library: Path = Path("lib/libcumemshim.so")

    def runs_whole_programs(self) -> bool:
        return self.jobs == JOBS and "STACKS" not in (self.settings or {})


CONTENDERS = (
    Contender("plain"),
    Contender("track", {}),
    Contender("track, no stacks", {"STACKS": "0"}),
    Contender("track, budget", {"BUDGET": "50%"}, STREAMS),
    Contender("cache", {"POOL": "cache"}),
    Contender("arena", {"POOL": "arena"}),
    Contender("cache, defer", {"POOL": "cache", "POOL_FREE": "defer"}),
    Contender("arena, defer", {"POOL": "arena", "POOL_FREE": "defer"}),
    Contender("arena, no stacks", {"POOL": "arena", "STACKS": "0"}),
    Contender("cudaMallocAsync", jobs=PAIRS, variant="async"),
    Contender("CUB", jobs=PAIRS, variant="cub"),
    Contender("RMM", jobs=PAIRS, variant="rmm", program="calls_rmm"),
    Contender(
        "compute-sanitizer",
        jobs=PAIRS + STREAMS,
        wrapper=("compute-sanitizer", "--leak-check=full", "--error-exitcode=0"),
    ),
)
PYTORCH_CONTENDERS = (
    Contender("plain", None, PYTORCH_JOBS, program="pytorch_jobs.py"),
    Contender("track", {}, PYTORCH_JOBS, program="pytorch_jobs.py"),
    Contender("PyTorch's history", None, PYTORCH_JOBS, "history", "pytorch_jobs.py"),
)
ARRAY_CONTENDERS = (
    Contender("plain", None, ARRAY_JOBS, program="array_jobs.py"),
    Contender("track", {}, ARRAY_JOBS, program="array_jobs.py"),
)


@dataclass
class Folder:
    """A build tree, or the folder that tools/gpu-suite made."""

    root: Path
    simulated: bool

    def has(self, contender: Contender) -> bool:
        needs = [*contender.wrapper[:1], str(self.root / "tests/bin" / contender.program)]
        return all(shutil.which(need) for need in needs)

    def start(self, contender: Contender, program: str, *arguments: str) -> subprocess.Popen[str]:
        environment = {k: v for k, v in os.environ.items() if not k.startswith("CUMEMSHIM_")}
        environment.update({f"CUMEMSHIM_{k}": v for k, v in (contender.settings or {}).items()})
        environment["CUMEMSHIM_LOG"] = "off"
        preloads = [] if contender.settings is None else [self.root / contender.library]
        libraries = [str(self.root / "rmm"), os.environ.get("LD_LIBRARY_PATH", "")]
        if self.simulated:
            preloads.append(self.root / "tests/sim/libsimkernel.so")
            libraries.insert(0, str(self.root / "tests/sim"))
        environment["LD_PRELOAD"] = ":".join(map(str, preloads))
        environment["LD_LIBRARY_PATH"] = ":".join(filter(None, libraries))
        command = [*contender.wrapper, str(self.root / "tests/bin" / program), *arguments]
        return subprocess.Popen(
            command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )

    def run(self, contender: Contender, program: str, *arguments: str) -> Figures:
        process = self.start(contender, program, *arguments)
        rows = [line.split() for line in process.communicate()[0].splitlines()]
        if process.returncode != 0:
            sys.exit(f"bench: {program} failed for {contender.name}")
        return {name: float(value) for name, value in rows}


def one_batch(process: subprocess.Popen[str], job: str) -> float:
    assert process.stdin and process.stdout
    print(job, file=process.stdin, flush=True)
    for line in process.stdout:
        if line.startswith(job):
            return float(line.split()[1])
    sys.exit(f"bench: {job} failed")


def take_turns(folder: Folder, contenders: list[Contender]) -> Iterator[Sample]:
    """A processor's speed drifts by half, so all run on one, some milliseconds at a time."""
    everywhere = os.sched_getaffinity(0)
    running = [(each, folder.start(each, each.program, each.variant)) for each in contenders]
    for job in dict.fromkeys(job for each in contenders for job in each.jobs):
        players = [(each.name, process) for each, process in running if job in each.jobs]
        for _, process in players:
            # This warms it up, and starts any threads before the pinning.
            os.sched_setaffinity(process.pid, everywhere)
            one_batch(process, job)
            if "threads" not in job:
                os.sched_setaffinity(process.pid, {max(everywhere)})
        turns = [[one_batch(process, job) for _, process in players] for _ in range(TURNS)]
        for (name, _), times in zip(players, zip(*turns, strict=True), strict=True):
            yield job, name, statistics.median(times)
    for _, process in running:
        process.communicate()


def on_gpu(folder: Folder, contenders: list[Contender]) -> Iterator[Sample]:
    yield from take_turns(folder, contenders)
    sums = set()
    for each in contenders:
        if not each.wrapper and PAIRS[0] in each.jobs:
            for figure, value in folder.run(each, each.program, each.variant, "irregular").items():
                yield figure, each.name, value
        if each.runs_whole_programs():
            start = time.monotonic()
            sums.add(folder.run(each, "sort_loop")["sum"])
            yield "sort_loop_seconds", each.name, time.monotonic() - start
    if len(sums) > 1:
        sys.exit(f"bench: the sort loop gave different sums: {sums}")


def starts(folder: Folder, contenders: list[Contender]) -> Iterator[Sample]:
    def milliseconds(contender: Contender) -> float:
        start = time.monotonic()
        folder.run(contender, "scale")
        return (time.monotonic() - start) * 1000

    turns = [[milliseconds(each) for each in contenders] for _ in range(200)]
    for each, times in zip(contenders, zip(*turns, strict=True), strict=True):
        yield "start_without_cuda_ms", each.name, statistics.median(times)


def simulated(folder: Folder, contenders: list[Contender]) -> Iterator[Sample]:
    for each in contenders:
        few = folder.run(each, "scale", "live", "1000")
        many = folder.run(each, "scale", "live", "1000000")
        for job in ("pair", "scattered"):
            yield f"{job}_1000_live", each.name, few[job]
            yield f"{job}_1000000_live", each.name, many[job]
        yield "resident_MiB_1000_live", each.name, few["resident"] / 2**20
        yield "resident_bytes_a_block", each.name, (many["resident"] - few["resident"]) / 999_000
        ended = folder.run(each, "scale", "leak", "1000000")["main_ended"]
        yield "exit_1000000_leaks_seconds", each.name, time.monotonic() - ended
    yield from starts(folder, contenders)


def print_table(samples: dict[str, dict[str, list[float]]]) -> None:
    def spread(values: list[float]) -> str:
        median = statistics.median(values)
        digits = 0 if median >= 100 else 1 if median >= 10 else 2
        return f"{median:.{digits}f} ({min(values):.{digits}f} to {max(values):.{digits}f})"

    row = "{:<28}{:<19}{:<30}{}".format
    print(row("microseconds, unless named", "", "median (least to most)", "against plain"))
    for figure, by_contender in samples.items():
        for name, values in by_contender.items():
            plain = by_contender.get("plain", [])
            ratios = [value / base for value, base in zip(values, plain, strict=False)]
            if name == "plain" or not ratios:
                against = ""
            elif statistics.median(ratios) < 0.5:
                against = "faster by " + spread([1 / ratio for ratio in ratios])
            else:
                against = "times " + spread(ratios)
            print(row(figure, name, spread(values), against).rstrip())


def main() -> None:
    names = list(dict.fromkeys(each.name for each in CONTENDERS + PYTORCH_CONTENDERS))
    parser = argparse.ArgumentParser(prog="bench", description=__doc__)
    parser.add_argument("rounds", nargs="?", type=int, default=5, help="default: 5")
    parser.add_argument("--only", action="append", choices=names, help="may be repeated")
    parser.add_argument(
        "--against", type=Path, metavar="LIBRARY", help="also time another build, in track mode"
    )
    kinds = parser.add_mutually_exclusive_group()
    kinds.add_argument("--pytorch", action="store_true", help="training steps and tiny operations")
    kinds.add_argument("--arrays", action="store_true", help="tiny operations of CuPy and JAX")
    kinds.add_argument("--simulated", action="store_true", help="how the shim scales; needs no GPU")
    parser.add_argument(
        "--folder", type=Path, default=Path(__file__).parent, help=argparse.SUPPRESS
    )
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error("it takes one round or more")
    folder = Folder(arguments.folder.resolve(), arguments.simulated)
    if arguments.against and not arguments.against.is_file():
        parser.error(f"there is no library {arguments.against}")
    is_python = arguments.pytorch or arguments.arrays
    field = (
        PYTORCH_CONTENDERS if arguments.pytorch else ARRAY_CONTENDERS if is_python else CONTENDERS
    )
    contenders = []
    for each in field:
        if each.name not in (arguments.only or names):
            continue
        if each.runs_whole_programs() if folder.simulated else folder.has(each):
            contenders.append(each)
        elif not folder.simulated:
            print(f"bench: skipped {each.name}, which is not here", file=sys.stderr)
    if arguments.against:
        track = next(each for each in field if each.name == "track")
        contenders.append(replace(track, name="other build", library=arguments.against.resolve()))

    measure = simulated if folder.simulated else take_turns if is_python else on_gpu
    samples: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    try:
        for number in range(arguments.rounds):
            print(f"bench: round {number + 1} of {arguments.rounds}", file=sys.stderr)
            for figure, name, value in measure(folder, contenders):
                samples[figure][name].append(value)
    except KeyboardInterrupt:
        sys.exit("bench: interrupted, so the last round is incomplete")
    finally:
        print_table(samples)
    if folder.simulated and not arguments.only:
        print("bench: making 100 million calls", file=sys.stderr)
        churn = folder.run(Contender("track", {}), "scale", "churn", "100000000")
        print(f"RAM added over 100 million calls: {churn['resident_growth'] / 1024:.0f} KiB")


if __name__ == "__main__":
    main()
