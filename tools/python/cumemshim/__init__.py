"""GPU memory figures, scopes and reports for a program that runs under cumemshim."""

from cumemshim._library import NotLoadedError, is_loaded
from cumemshim._report import Report, end_warm_up, report
from cumemshim._scope import Scope, scope
from cumemshim._usage import Usage, usage

__all__ = [
    "NotLoadedError",
    "Report",
    "Scope",
    "Usage",
    "end_warm_up",
    "is_loaded",
    "report",
    "scope",
    "usage",
]
