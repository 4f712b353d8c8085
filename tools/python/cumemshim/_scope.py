from __future__ import annotations

import contextlib
import ctypes
import dataclasses
from collections.abc import Iterator

from cumemshim._library import call, format_bytes


@dataclasses.dataclass
class Scope:
    """What the whole process did, in bytes over all its GPUs. It is filled in at the end."""

    name: str
    peak_in_use: int = 0
    peak_increase: int = 0
    net_change: int = 0
    peak_committed: int = 0

    def __str__(self) -> str:
        return (
            f"{self.name}: peak {format_bytes(self.peak_in_use)} in use, "
            f"{format_bytes(self.peak_increase)} above its start; "
            f"net change {format_bytes(self.net_change)}"
        )


@contextlib.contextmanager
def scope(name: str) -> Iterator[Scope]:
    """Measures a `with` block, or each call of a function that it decorates, for the report."""
    measured = Scope(name)
    number = 0
    # The child of a process that has started CUDA is not tracked, and its figures stay zero.
    with contextlib.suppress(OSError):
        number = call("begin_scope", name.encode(errors="backslashreplace"), returns=ctypes.c_int64)
    try:
        yield measured
    finally:
        words = (ctypes.c_int64 * 4)()
        with contextlib.suppress(OSError):
            call("end_scope", ctypes.c_int64(number), words, ctypes.c_size_t(ctypes.sizeof(words)))
        measured.peak_in_use, measured.peak_increase = words[0], words[1]
        measured.net_change, measured.peak_committed = words[2], words[3]
