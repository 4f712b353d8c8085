"""Gives each test's peak of GPU memory, and fails a test on a limit or a leak."""

from __future__ import annotations

import gc
import sys
from collections import Counter
from collections.abc import Generator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pytest

from cumemshim._holdings import Holdings
from cumemshim._library import NotLoadedError, format_bytes, is_loaded, to_bytes
from cumemshim._scope import scope
from cumemshim._usage import total_in_use

if TYPE_CHECKING:
    from pluggy import Result

_PEAK = "gpu_memory_peak"


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("cumemshim", "GPU memory, under `cumemshim run -- pytest`")
    group.addoption(
        "--gpu-memory-limit", metavar="SIZE", help="fail a test that takes more, such as 2GiB"
    )
    group.addoption(
        "--gpu-memory-leaks", action="store_true", help="fail a test that leaves GPU memory in use"
    )
    group.addoption(
        "--gpu-memory-top", metavar="N", type=int, default=10, help="list the N highest peaks (10)"
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "gpu_memory(limit=None, leaks=False): fail above a size, or on a leak"
    )
    limit = config.getoption("gpu_memory_limit")
    try:
        defaults = Rules(
            None if limit is None else to_bytes(limit), config.getoption("gpu_memory_leaks")
        )
        if defaults.leaks and not is_loaded():
            raise NotLoadedError
    except (NotLoadedError, ValueError) as error:
        raise pytest.UsageError(str(error)) from None
    if is_loaded():
        config.pluginmanager.register(Watcher(defaults))


def pytest_runtest_setup(item: pytest.Item) -> None:
    if not is_loaded() and item.get_closest_marker("gpu_memory"):
        item.warn(pytest.PytestWarning(f"gpu_memory was not checked: {NotLoadedError()}"))


@dataclass
class Rules:
    limit: int | None
    leaks: bool

    def marked(self, limit: float | str | None = None, *, leaks: bool | None = None) -> Rules:
        return Rules(
            self.limit if limit is None else to_bytes(limit), self.leaks if leaks is None else leaks
        )


class Watcher:
    """It measures a test's own body: what fixtures hold is neither its peak nor its leak."""

    def __init__(self, defaults: Rules) -> None:
        self.defaults = defaults
        self.holdings = Holdings()
        self.peaks: dict[str, int] = {}
        self.has_own_fixtures = False
        self.before: Counter[str] | None = None  # While a test's body is checked for leaks.
        self.suspects: Counter[str] = Counter()

    @pytest.hookimpl(hookwrapper=True)
    def pytest_fixture_setup(
        self, fixturedef: pytest.FixtureDef[object]
    ) -> Generator[None, None, None]:
        self.has_own_fixtures |= fixturedef.scope == "function"
        if self.before is None or fixturedef.scope == "function":
            yield
            return
        # The body has asked for a fixture that outlives it.
        earlier = self.holdings.read()
        yield
        self.before = self.before + (self.holdings.read() - earlier)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, Result[None], None]:
        rules, problems = self.defaults, []
        if mark := item.get_closest_marker("gpu_memory"):
            try:
                rules = rules.marked(*mark.args, **mark.kwargs)
            except (TypeError, ValueError) as error:
                problems.append(f"bad gpu_memory mark: {error}")
        if rules.leaks or rules.limit is not None:
            _drop_earlier_garbage()
        self.before = self.holdings.read() if rules.leaks else None
        with scope(item.nodeid) as measured:
            outcome = yield
        item.user_properties.append((_PEAK, measured.peak_increase))
        # Its own failure says more, and the traceback keeps its tensors alive.
        if outcome.excinfo is not None:
            return
        if rules.limit is not None and measured.peak_increase > rules.limit:
            took, limit = format_bytes(measured.peak_increase), format_bytes(rules.limit)
            problems.append(f"it took {took} of GPU memory, and its limit is {limit}")
        if self.before is not None:
            after = self.holdings.read()
            # Replacing one tensor with another of its size is no leak.
            if sum(after.values()) > sum(self.before.values()):
                self.suspects = after - self.before
        if not self.has_own_fixtures and getattr(item, "cls", None) is None:
            problems += _describe(self.suspects)
            self.suspects = Counter()
        _fail(outcome, problems)

    # What the body added to a fixture or to `self`, such as gradients, goes only now.
    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> Generator[None, Result[None], None]:
        before, suspects = self.before, self.suspects
        self.before, self.suspects, self.has_own_fixtures = None, Counter(), False
        outcome = yield
        if before is not None and suspects and outcome.excinfo is None:
            getattr(item, "funcargs", {}).clear()
            gc.collect()
            _fail(outcome, _describe(suspects & (self.holdings.read() - before)))

    # From the reports, which also come from pytest-xdist's workers.
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        peak = dict(report.user_properties).get(_PEAK)
        if isinstance(peak, int) and peak > 0:
            self.peaks[report.nodeid] = peak

    def pytest_terminal_summary(
        self, terminalreporter: pytest.TerminalReporter, config: pytest.Config
    ) -> None:
        highest = Counter(self.peaks).most_common(max(config.getoption("gpu_memory_top"), 0))
        if highest:
            terminalreporter.section("peak GPU memory")
        for name, peak in highest:
            terminalreporter.line(f"{format_bytes(peak):>12}  {name}")


def _drop_earlier_garbage() -> None:
    """Or it would go during the test, and hide as much. pytest keeps the last failure's frames."""
    for name in ("last_type", "last_value", "last_traceback", "last_exc"):
        vars(sys).pop(name, None)
    if total_in_use() != 0:
        gc.collect()


def _describe(leaks: Counter[str]) -> list[str]:
    return [
        f"it left {format_bytes(size)} of GPU memory from {place}"
        for place, size in leaks.most_common(5)
    ]


def _fail(outcome: Result[None], problems: list[str]) -> None:
    if problems:
        outcome.force_exception(pytest.fail.Exception("\n".join(problems), pytrace=False))
