from __future__ import annotations

import json
import os
import tempfile
from pathlib import Path
from typing import Any

from cumemshim._library import call


class Report(dict[str, Any]):
    """The JSON report's fields. It prints, and shows in a notebook, as the short text report."""

    text = ""

    def __repr__(self) -> str:
        return self.text


def _write(path: str | os.PathLike[str]) -> None:
    try:
        call("write_report", os.fsencode(path))
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None


def report(path: str | os.PathLike[str] | None = None) -> Report:
    """A report of this moment. With a path it is saved too, in the format of the extension."""
    call("take_census")
    if path is not None:
        _write(path)
    return read_report()


def read_report() -> Report:
    """The same, without the look at Python's objects, which can take seconds."""
    with tempfile.TemporaryDirectory(prefix="cumemshim-") as folder:
        files = Path(folder, "report.json"), Path(folder, "report.txt")
        call("write_report_and_summary", *map(os.fsencode, files))
        made = Report(json.loads(files[0].read_bytes()))
        made.text = files[1].read_text(encoding="utf-8").rstrip()
    return made


def end_warm_up() -> None:
    """Says that the program has warmed up, so that nothing it has made so far counts as growth."""
    call("end_warm_up")
