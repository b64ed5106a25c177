"""Telling which file is the module that ran: the one at its path now, or a copy in the spool.

A module with no build id is known by a time at which it was at its path. That takes the place of the id, as
`+NS` since the start of the run or as `@NS` since 1970. Importing this loads no array library.
"""

import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

FOLDER = "modules"  # In a spool.
FROM_MEMORY = ".loaded"  # The suffix of a copy that has only what the loader maps.

_THROUGH_PROCESS = re.compile(r"^/proc/\d+(/task/\d+)?/root(?=/)")
_TIME = re.compile(r"[+@]-?[0-9]{1,19}")


def is_time(identity: str) -> bool:
    return bool(_TIME.fullmatch(identity))


def _prefix(path: str) -> str:
    """A recording that attaches to a container knows the files that it already has by a way through /proc."""
    return hashlib.sha256(os.fsencode(_THROUGH_PROCESS.sub("", path))).hexdigest()[:24]


def copy_name(path: str, changed: int) -> str:
    """`changed` is when the file came to be as it is. The copy's own mtime is when it last was so."""
    return f"{_prefix(path)}-{changed}"


def _unchanged_since(path: Path, time: int) -> bool:
    """A ctime cannot be set back. A folder's is later than its mtime if it was moved into place."""
    with suppress(OSError):
        folders = [folder.stat() for folder in path.parents]
        moved = any(status.st_ctime_ns > max(time, status.st_mtime_ns) for status in folders)
        return path.stat().st_ctime_ns <= time and not moved
    return False


class Copies:
    """`started` is the wall clock at the start of the run, in ns."""

    def __init__(self, spool: Path, started: int | None) -> None:
        self._folder, self._started = spool / FOLDER, started or 0

    def all_of(self, path: str) -> Iterator[Path]:
        """Whole ones first."""
        return iter(sorted(self._folder.glob(f"{_prefix(path)}-*"), key=lambda copy: copy.suffix))

    def as_it_ran(self, path: str, identity: str, deleted: bool) -> Path | None:
        """For a module with no build id. With no time either, it must date from before the run."""
        time = int(identity[1:] or 0) + (0 if identity.startswith("@") else self._started)
        fitting = []
        for copy in self.all_of(path):
            changed = copy.name.partition("-")[2]
            if changed.isdecimal() and int(changed) <= time <= copy.stat().st_mtime_ns:
                fitting.append(copy)
        if not deleted and _unchanged_since(Path(path), time):
            status = Path(path).stat()
            if all(copy.name == copy_name(path, status.st_ctime_ns) for copy in fitting):
                return Path(path)
        return fitting[0] if len(fitting) == 1 else None
