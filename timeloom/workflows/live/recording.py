"""A recording in progress, as another process can see it without getting in its way."""

import os
import time
from contextlib import suppress
from pathlib import Path

from timeloom.formats.base.errors import DamagedError, TimeloomError
from timeloom.formats.base.locking import locked_by_another
from timeloom.formats.spool.folder import SUFFIX, Header, Spool
from timeloom.formats.spool.places import spool_named, spool_of, spools_in
from timeloom.recorder.machine import kernel_now

_START_SECONDS = 10  # A recorder makes its spool, sets everything up, and only then writes the header.
_REMOTE_SILENCE_SECONDS = 120  # A network file system may show changes a minute late.


def file_identity(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns


def _silence(spool: Spool) -> float:
    """The seconds since anything was written."""
    files = spool.folder, spool.header, spool.events, spool.samples, spool.uprobes
    return time.time() - max((found[1] for found in map(file_identity, files) if found), default=0) / 1e9


def _is_locked(spool: Spool) -> bool | None:
    """None if the file system cannot say. A recorder locks before it writes the header, so ask after that."""
    descriptor = os.open(spool.folder, os.O_RDONLY)
    try:
        return locked_by_another(descriptor, shared=True)
    finally:
        os.close(descriptor)


def _header_once_written(spool: Spool) -> Header:
    while True:
        try:
            return spool.read_header()
        except TimeloomError as error:
            unwritten = isinstance(error, DamagedError) or not spool.header.exists()
            if not (unwritten and 0 <= _silence(spool) < _START_SECONDS):
                raise
        time.sleep(0.05)


class Recording:
    """`output` is the trace that it will leave."""

    def __init__(self, spool: Spool) -> None:
        self.spool, self.output = spool, spool.output
        self.header = _header_once_written(spool)
        # With --force, the last run's trace is still there. This run's is newer than its header.
        found, header = file_identity(self.output), file_identity(spool.header)
        self._replaced = found if found and header and found[1] < header[1] else None
        self.started = self.header.run.started
        self._is_local = self.header.run.host == os.uname().nodename

    @property
    def recover_command(self) -> str:
        return self.spool.recover_command(*["--force"] * bool(self._replaced))

    def now(self) -> int:
        """The present, on the trace's clock."""
        if self._is_local:
            return kernel_now() - self.header.kernel_origin
        return time.time_ns() - (self.header.run.started or 0)

    def has_recorder(self) -> bool:
        try:
            locked = _is_locked(self.spool)
        except OSError:
            return False
        if locked or (locked is not None and self._is_local):
            return locked
        return _silence(self.spool) < _REMOTE_SILENCE_SECONDS

    def has_stopped(self) -> bool:
        """Whether the run is over, though its trace may not be there yet."""
        with suppress(TimeloomError, OSError):
            return self.spool.read_header().finished
        return False

    def has_trace(self) -> bool:
        return file_identity(self.output) not in (None, self._replaced)


def _newest_here() -> Recording | None:
    found = []
    for spool in spools_in(Path()):
        with suppress(TimeloomError, OSError):
            if (recording := Recording(spool)).has_recorder():
                found.append(recording)
    return min(found, key=Recording.now, default=None)


def in_progress(path: Path | None) -> Recording | None:
    """The recording that is to become `path`, or whose spool that is. With no path, the newest one here."""
    if path is None:
        return _newest_here()
    if not path.name:
        return None
    spool = spool_named(path) if path.suffix == SUFFIX else spool_of(path)
    if not os.path.isdir(spool.folder):
        return None
    try:
        recording = Recording(spool)
    except (TimeloomError, OSError):
        if os.path.isfile(path):
            return None
        raise
    if recording.has_trace():
        return recording if path == spool.name else None
    if recording.has_recorder():
        return recording
    if os.path.isfile(path):
        return None
    raise TimeloomError(
        f"{spool.name} is the spool of an interrupted recording. Build its trace with "
        f"`{recording.recover_command}`."
    )
