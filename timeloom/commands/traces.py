"""Finding and opening the trace that a command is to read."""

from pathlib import Path
from typing import TYPE_CHECKING

from timeloom.commands.printing import say
from timeloom.commands.progress import importing
from timeloom.formats.base.errors import TimeloomError

if TYPE_CHECKING:
    from timeloom.formats.query.trace import Trace


def newest_trace() -> Path:
    from timeloom.formats.query.trace import is_trace

    files = [file for file in Path().glob("*") if not file.name.startswith(".") and file.is_file()]
    files.sort(key=lambda file: file.stat().st_mtime_ns, reverse=True)
    path = next(filter(is_trace, files), None)
    if path is None:
        raise TimeloomError("there is no trace in this folder. Name a file, or run `timeloom record`.")
    say(f"reading {path}, the newest trace here")
    return path


def open_trace(path: Path | None, keep: Path | None = None) -> "Trace":
    """The trace in `path`, or the newest one in the current folder. `keep` is as for `open_any`."""
    from timeloom.formats.opening import open_any
    from timeloom.formats.spool.places import spool_of

    if path and not path.exists() and (spool := spool_of(path)).folder.is_dir():
        raise TimeloomError(
            f"{path} has not been built. If its recording was interrupted, run `{spool.recover_command()}`."
        )
    return open_any(path or newest_trace(), importing, keep)
