"""The C API of the preloaded library."""

from __future__ import annotations

import ctypes
import functools
import os
from typing import Any


class NotLoadedError(RuntimeError):
    """The process was not started under cumemshim."""

    def __init__(self) -> None:
        super().__init__(
            "cumemshim is not loaded, and has to be there when the process starts: run it as "
            "`cumemshim run -- python ...`, or for a notebook `cumemshim run -- jupyter lab`"
        )


@functools.cache
def _process() -> ctypes.CDLL:
    return ctypes.CDLL(None, use_errno=True)


def is_loaded() -> bool:
    """Whether this process runs under cumemshim."""
    return hasattr(_process(), "cumemshim_begin_scope")


def call(name: str, *arguments: Any, returns: type = ctypes.c_int) -> int:
    if not is_loaded():
        raise NotLoadedError
    function = _process()[f"cumemshim_{name}"]
    function.restype = returns
    result: int = function(*arguments)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def to_bytes(size: float | str) -> int:
    if not isinstance(size, str):
        return int(size)
    try:
        return call("parse_size", size.encode(), returns=ctypes.c_int64)
    except OSError:
        raise ValueError(f"{size!r} is not a size of 1 MiB or more, such as 4GiB") from None


def format_bytes(size: int) -> str:
    for unit, step in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if abs(size) >= step:
            return f"{size / step:.2f} {unit}"
    return f"{size} B"
