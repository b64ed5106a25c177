"""A trace recorder and timeline viewer for Linux."""

from typing import TYPE_CHECKING

from timeloom.api.annotations import counter, mark, region
from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.base.version import __version__

__all__ = [
    "Calls",
    "Diff",
    "Imbalance",
    "Messages",
    "Profile",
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
    from timeloom.api.reading import Trace, diff, open
    from timeloom.api.results import Calls, Diff, Imbalance, Messages, Profile, Waits
    from timeloom.api.writing import get_include, recording
else:

    def __getattr__(name: str) -> object:
        """Most programs only annotate, and the command cannot catch Ctrl-C until this module has loaded."""
        if name not in __all__:
            raise AttributeError(f"module 'timeloom' has no attribute {name!r}")
        from importlib import import_module

        home = "results" if name[0].isupper() and name != "Trace" else "reading"
        home = "writing" if name in ("get_include", "recording") else home
        return globals().setdefault(name, getattr(import_module(f"timeloom.api.{home}"), name))


def __dir__() -> list[str]:
    return __all__
