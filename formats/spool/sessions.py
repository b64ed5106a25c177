"""Finishing the traces of a session's killed ranks, as an abort leaves them, when the folder is read."""

import time
from contextlib import suppress
from pathlib import Path

from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.base.processes import boot_id
from timeloom.formats.spool.folder import SUFFIX, Spool

_QUIET_SECONDS = 5  # A recorder writes several times a second.


def _is_due(spool: Spool) -> bool:
    """A file system may keep locks to one host. A trace that was built too early is built again."""
    written = max(path.stat().st_mtime for path in spool.files + spool.passing_files if path.exists())
    if spool.output.exists() and spool.output.stat().st_mtime >= written:
        return False
    run = spool.read_header().run
    return run.in_session and (run.boot == boot_id() or time.time() - written > _QUIET_SECONDS)


def finish_killed_ranks(folder: Path) -> None:
    """What cannot be finished stays as it is, and those who read the folder name it."""
    for spool in map(Spool, sorted(folder.glob(f"?*.h5{SUFFIX}"))):
        with suppress(TimeloomError, OSError, ValueError):
            if _is_due(spool):
                from timeloom.formats.spool.reader import build_trace

                with spool.held():
                    build_trace(spool, spool.output, force=True)
                    spool.mark_recovered()
