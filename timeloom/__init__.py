"""A trace recorder and timeline viewer for Linux."""

from typing import TYPE_CHECKING

from timeloom.api.annotations import counter, mark, region
from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.base.version import __version__

__all__ = [
    "Breakdown",
    "Calls",
    "CriticalPath",
    "Diff",
    "Imbalance",
    "Messages",
    "Profile",
    "Rows",
    "TimeloomError",
    "Trace",
    "Waits",
    "__version__",
    "counter",
    "diff",
    "get_include",
    "mark",
    "open",
    "recording",
    "region",
]

if TYPE_CHECKING:
    from timeloom.analysis.calls.calls import Calls
    from timeloom.analysis.critical.results import CriticalPath
    from timeloom.analysis.diff.changes import Diff
    from timeloom.analysis.parallel.breakdown import Breakdown
    from timeloom.analysis.parallel.imbalance import Imbalance
    from timeloom.analysis.parallel.traffic import Messages
    from timeloom.analysis.parallel.waits import Waits
    from timeloom.analysis.sql.rows import Rows
    from timeloom.api.reading import Trace, diff, open
    from timeloom.api.writing import get_include, recording
    from timeloom.formats.profiles.profile import Profile
else:
    _HOMES = {
        "Calls": "analysis.calls.calls",
        "Diff": "analysis.diff.changes",
        "CriticalPath": "analysis.critical.results",
        "Breakdown": "analysis.parallel.breakdown",
        "Imbalance": "analysis.parallel.imbalance",
        "Messages": "analysis.parallel.traffic",
        "Waits": "analysis.parallel.waits",
        "Rows": "analysis.sql.rows",
        "Profile": "formats.profiles.profile",
        **dict.fromkeys(("Trace", "diff", "open"), "api.reading"),
        **dict.fromkeys(("get_include", "recording"), "api.writing"),
    }

    def __getattr__(name: str) -> object:
        """Most programs only annotate, and the command cannot catch Ctrl-C until this module has loaded."""
        if name not in _HOMES:
            raise AttributeError(f"module 'timeloom' has no attribute {name!r}")
        from importlib import import_module

        return globals().setdefault(name, getattr(import_module(f"timeloom.{_HOMES[name]}"), name))


def __dir__() -> list[str]:
    return __all__
