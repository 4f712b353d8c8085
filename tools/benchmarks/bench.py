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
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

Figures = dict[str, float]
Contender = tuple[str, Callable[[], Figures]]
Settings = dict[str, str]


class Folder:
    """A build tree, or the folder that tools/gpu-suite made."""

    def __init__(self, root: Path, simulated: bool) -> None:
        self.root = root
        self.simulated = simulated

    def program(self, name: str) -> str:
        return str(self.root / "tests/bin" / name)

    def run(self, command: Sequence[str], settings: Settings | None) -> str:
        """With no settings there is no shim."""
        environment = {k: v for k, v in os.environ.items() if not k.startswith("CUMEMSHIM_")}
        preloads = [] if settings is None else [self.root / "lib/libcumemshim.so"]
        libraries = [str(self.root / "rmm"), os.environ.get("LD_LIBRARY_PATH", "")]
        if self.simulated:
            preloads.append(self.root / "tests/sim/libsimkernel.so")
            libraries.insert(0, str(self.root / "tests/sim"))
        environment["LD_PRELOAD"] = ":".join(map(str, preloads))
        environment["LD_LIBRARY_PATH"] = ":".join(filter(None, libraries))
        environment.update({f"CUMEMSHIM_{k}": v for k, v in (settings or {}).items()})
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        if done.returncode != 0:
            sys.exit(f"bench: {' '.join(command)} failed:\n{done.stdout}{done.stderr}")
        return done.stdout

    def figures(self, command: Sequence[str], settings: Settings | None = None) -> Figures:
        rows = (line.split() for line in self.run(command, settings).splitlines())
        return {row[0]: float(row[1]) for row in rows if len(row) == 2 and row[0][0].isalpha()}


MODES: dict[str, Settings | None] = {
    "plain": None,
    "track": {},
    "track, no stacks": {"STACKS": "0"},
    "cache": {"POOL": "cache"},
    "arena": {"POOL": "arena"},
    "arena, no stacks": {"POOL": "arena", "STACKS": "0"},
}


def on_gpu(folder: Folder) -> list[Contender]:
    calls = folder.program("calls")
    outputs: set[str] = set()

    def in_mode(settings: Settings | None) -> Figures:
        jobs = ["runtime", "pairs", "pinned", "irregular", "streams"]
        figures = folder.figures([calls, *jobs], settings)
        if "STACKS" not in (settings or {}):
            start = time.monotonic()
            outputs.add(folder.run([folder.program("sort_loop")], settings))
            figures["sort_loop_seconds"] = time.monotonic() - start
        if len(outputs) > 1:
            sys.exit(f"bench: the sort loop gave different sums: {outputs}")
        return figures

    peers = {
        "cudaMallocAsync": [calls, "async", "pairs", "irregular"],
        "CUB": [calls, "cub", "pairs", "irregular"],
        "RMM": [folder.program("calls_rmm"), "rmm", "pairs", "irregular"],
        "compute-sanitizer": [
            "compute-sanitizer",
            "--leak-check",
            "full",
            calls,
            "runtime",
            "pairs",
            "streams",
        ],
    }
    for name in [name for name, command in peers.items() if shutil.which(command[0]) is None]:
        print(f"bench: skipped {name}, which is not here", file=sys.stderr)
        del peers[name]
    contenders: list[Contender] = [
        (name, partial(in_mode, settings)) for name, settings in MODES.items()
    ]
    return contenders + [
        (name, partial(folder.figures, command)) for name, command in peers.items()
    ]


def simulated(folder: Folder) -> list[Contender]:
    scale = folder.program("scale")

    def in_mode(settings: Settings | None) -> Figures:
        few = folder.figures([scale, "live", "1000"], settings)
        many = folder.figures([scale, "live", "1000000"], settings)
        ended = folder.figures([scale, "leak", "1000000"], settings)["main_ended"]
        exit_seconds = time.monotonic() - ended
        start = time.monotonic()
        for _ in range(200):
            folder.run([scale], settings)
        return {
            "start_without_cuda_ms": (time.monotonic() - start) * 1000 / 200,
            "pair_1000_live": few["pair"],
            "pair_1000000_live": many["pair"],
            "resident_MiB_1000_live": few["resident"] / 2**20,
            "resident_bytes_a_block": (many["resident"] - few["resident"]) / 999_000,
            "exit_1000000_leaks_seconds": exit_seconds,
        }

    return [
        (name, partial(in_mode, settings))
        for name, settings in MODES.items()
        if "STACKS" not in (settings or {})
    ]


def print_table(samples: dict[str, dict[str, list[float]]]) -> None:
    row = "{:<28}{:<20}{:>10}{:>10}{:>10}  {}".format
    print(row("microseconds, unless named", "", "median", "least", "most", "against plain"))
    for figure, by_contender in samples.items():
        plain = statistics.median(by_contender.get("plain", [0]))
        for contender, values in by_contender.items():
            median = statistics.median(values)
            ratio = median / plain if plain > 0 else 0
            against = "" if ratio <= 0 else f"{ratio:.2f}x" if ratio > 0.5 else f"1/{1 / ratio:.1f}"
            spread = (f"{value:.3f}" for value in (median, min(values), max(values)))
            print(row(figure, contender, *spread, against))


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench", description=__doc__)
    parser.add_argument("rounds", nargs="?", type=int, default=5, help="default: 5")
    parser.add_argument("--only", help="the contenders, separated by colons: plain:track")
    parser.add_argument(
        "--simulated", action="store_true", help="measure how the shim scales, with no GPU"
    )
    parser.add_argument(
        "--folder", type=Path, default=Path(__file__).parent, help=argparse.SUPPRESS
    )
    arguments = parser.parse_args()
    folder = Folder(arguments.folder.resolve(), arguments.simulated)
    contenders = simulated(folder) if arguments.simulated else on_gpu(folder)
    names = [name for name, _ in contenders]
    wanted = arguments.only.split(":") if arguments.only else names
    if arguments.rounds < 1 or not set(wanted) <= set(names):
        parser.error(f"it takes one round or more, and any of: {':'.join(names)}")

    samples: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    # The contenders take turns, so that a machine which changes speed does so for all of them.
    for number in range(arguments.rounds):
        print(f"bench: round {number + 1} of {arguments.rounds}", file=sys.stderr)
        for name, measure in contenders:
            for figure, value in (measure() if name in wanted else {}).items():
                samples[figure][name].append(value)
    print_table(samples)
    if arguments.simulated and not arguments.only:
        print("bench: making 100 million calls", file=sys.stderr)
        churn = folder.figures([folder.program("scale"), "churn", "100000000"], {})
        print(f"RAM added over 100 million calls: {churn['resident_growth'] / 1024:.0f} KiB")


if __name__ == "__main__":
    main()
