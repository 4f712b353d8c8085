"""Tests in which other tools read our output: parsers, a browser, a terminal and mpirun."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
from selenium import webdriver

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build"
SIMULATED = {
    "LD_LIBRARY_PATH": f"{BUILD}/tests/sim",
    "LD_PRELOAD": f"{BUILD}/tests/sim/libsimkernel.so",
    "TORCH_FOLDER": f"{BUILD}/tests/bin/",
    "PATH": f"{BUILD}/bin:{BUILD}/tests/bin:{ROOT}/.deps/bin:{os.environ['PATH']}",
}
MIB = 1 << 20
# What would end a string, an element, a comment, a cell, a block or a line in one of the formats.
HOSTILE = (
    "</script><img src=x onerror=document.title='taken'><!--]]>&amp;\"'``` | \\| @user "
    "[a](//example.invalid) /*script*/ \x1b[2J\n# EOF\r\u202e\uffff é \\"
)


def need(program):
    found = shutil.which(program, path=SIMULATED["PATH"])
    if not found:
        pytest.skip(f"needs {program}")
    return found


def eventually(holds):
    deadline = time.monotonic() + 60
    while not (result := holds()):
        assert time.monotonic() < deadline, "it did not happen"
        time.sleep(0.05)
    return result


class Machine:
    """A folder, and the simulated driver."""

    def __init__(self, folder):
        self.folder = folder
        self.environment = {**os.environ, **SIMULATED, "CUMEMSHIM_STATE_DIR": str(folder / "state")}

    def run(self, *command, status=0, **settings):
        done = subprocess.run(
            command,
            cwd=self.folder,
            env=self.environment | settings,
            text=True,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=240,
        )
        assert done.returncode == status, done.stdout
        return done.stdout

    def start(self, *command):
        return subprocess.Popen(
            command, cwd=self.folder, env=self.environment, stdin=subprocess.PIPE, bufsize=0
        )

    def read(self, name):
        return (self.folder / name).read_text()

    def demo(self, report):
        """It leaks 26 blocks of 48 MiB and 8 of 4 MiB, and runs out of its budget."""
        self.run(
            "cumemshim",
            "run",
            "--budget=2G",
            "--fail-on=leak",
            f"--report={report}",
            "--",
            "demo",
            status=86,
        )

    def training(self, report):
        """The stand-in for PyTorch trains a model of 96 MiB with Adam."""
        programs = Path(need("demo")).parent
        self.run(
            "cumemshim",
            "run",
            f"--report={report}",
            sys.executable,
            "-B",
            str(programs / "python_training.py"),
            "5",
            TORCH_FOLDER=f"{programs}/",
            PYTHONPATH=str(programs / "stand_ins/site-packages"),
        )

    def job(self, report):
        """Of four ranks at 200 MiB, rank 1 leaks 100 MiB and rank 2 peaks at 300."""
        return self.run(
            "cumemshim",
            "run",
            "--fail-on=leak",
            f"--report={report}",
            "--",
            "sh",
            "-c",
            "for r in 0 1 2 3; do RANK=$r scenarios Steady; done",
            status=86,
            LEAKY_RANK="1",
            HEAVY_RANK="2",
        )

    def hostile(self, output):
        """A report in which every name is HOSTILE."""

        def spoil(value, key=""):
            if isinstance(value, dict):
                return {name: spoil(each, name) for name, each in value.items()}
            if isinstance(value, list):
                return [spoil(each, key) for each in value]
            names = {
                "command",
                "hostname",
                "function",
                "file",
                "module",
                "name",
                "uuid",
                "owner",
                "call",
                "allocator",
                "id",
            }
            return HOSTILE if key in names else value

        self.demo("plain.json")
        report = spoil(json.loads(self.read("plain.json")))
        (self.folder / "hostile.json").write_text(json.dumps(report))
        self.run("cumemshim", "report", "-o", output, "hostile.json")


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


@pytest.fixture(scope="module")
def browser():
    options = webdriver.ChromeOptions()
    options.binary_location = need("chromium")
    # The last keeps it off the network, whatever the page or the browser would like.
    for flag in (
        "headless",
        "no-sandbox",
        "disable-dev-shm-usage",
        "window-size=1280,2400",
        "host-resolver-rules=MAP * ~NOTFOUND",
    ):
        options.add_argument(f"--{flag}")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(need("chromedriver"))) as driver:
        yield driver
