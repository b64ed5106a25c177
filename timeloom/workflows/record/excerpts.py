"""Taking a trace from a recording that goes on."""

import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from timeloom.formats.spool.folder import Header, Spool
from timeloom.formats.spool.segments import Contents, Segment, segments_of

# After which the drain has counted the calls of a moment, and the kernel has sent its samples.
_WRITTEN_SECONDS = 0.13
_POLL_SECONDS, _PATIENCE_SECONDS = 0.02, 0.6


def _length(file: Path) -> tuple[int, int] | None:
    with suppress(FileNotFoundError):
        newest = max(segments_of(file), default=Segment(0, 0, 0, file))
        return newest.number, newest.path.stat().st_size
    return None


def contents_after(
    spool: Spool, header: Header, ago: float, files: ExitStack, ended: threading.Event | None = None
) -> Contents:
    """Once the spool has all up to `ago` seconds before now, or the recording has `ended`.

    The first write after a moment may have been gathered before it, so this waits for two.
    """
    wait, deadline = (ended or threading.Event()).wait, time.monotonic() - ago + _PATIENCE_SECONDS
    wait(max(0, _WRITTEN_SECONDS - ago))
    seen = {file: {_length(file)} for file in (spool.events, spool.samples) if file.exists()}
    while (
        any(len(each) < 3 for each in seen.values())
        and time.monotonic() < deadline
        and not wait(_POLL_SECONDS)
    ):
        for file, lengths in seen.items():
            lengths.add(_length(file))
    return Contents.held(spool, header, files)
