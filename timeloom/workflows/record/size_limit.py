"""How `--max-size` is shared out. The spool stays until the trace is whole, so both must fit at once."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from timeloom.formats.base.errors import RecordError
from timeloom.formats.spool.folder import Spool

SMALLEST = 1_000_000
_SPARE = 50_000  # For the spool's header, its folder, and part-filled blocks of the file system.
_COMMANDS_SHARE = 0.01
_TRACE_SHARE = 0.4  # A trace is nearly always far smaller than its spool, but it has to hold all the names.


@dataclass(frozen=True)
class FileLimits:
    """Bytes for each file, or None for no limit."""

    events: int | None = None
    samples: int | None = None
    trace: int | None = None
    uprobes: int | None = None
    commands: int | None = None


def share_out(max_size: int | None, logs_calls: bool, samples: bool, probes: bool = False) -> FileLimits:
    if max_size is None:
        return FileLimits()
    trace, commands = int(max_size * _TRACE_SHARE), int(max_size * _COMMANDS_SHARE)
    each = (max_size - trace - commands - _SPARE) // max(1, logs_calls + samples + probes)
    return FileLimits(each, each, trace, each, commands)


@contextmanager
def left_over(max_size: int | None, spool: Spool) -> Iterator[int | None]:
    """Once the spool is whole, the trace may have all the space that it has not taken."""
    try:
        yield max_size and max_size - _SPARE - sum(file.stat().st_size for file in spool.folder.iterdir())
    except OSError as error:
        if max_size and error.errno == errno.EFBIG:
            raise RecordError("the trace does not fit beside its spool within --max-size.") from None
        raise
