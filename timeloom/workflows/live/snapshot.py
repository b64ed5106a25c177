"""A trace of what another process's recording holds now."""

import os
from contextlib import ExitStack
from pathlib import Path

from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.base.outputs import refuse_existing
from timeloom.formats.spool.segments import Excerpt
from timeloom.workflows.live.recording import in_progress
from timeloom.workflows.record.claiming import numbered
from timeloom.workflows.record.excerpts import contents_after


def take_snapshot(file: Path | None, output: Path | None, force: bool) -> Path:
    """Returns the trace's name. The data is taken before numba loads, as a flight recorder soon drops it."""
    recording = in_progress(file)
    if not recording or not recording.has_recorder():
        if file and file.is_file():
            raise TimeloomError(
                f"nothing is recording into {file}. It is a finished trace: open it as it is."
            )
        place = f"into {file}" if file else "in this folder"
        raise TimeloomError(
            f"nothing is recording {place}. Name the FILE of a running `timeloom record -o FILE`."
        )
    output = output or numbered(recording.output, 1)
    if os.path.realpath(output) == os.path.realpath(recording.output):
        raise TimeloomError(
            f"the recording will write {output} when it ends. Give the snapshot another name."
        )
    refuse_existing(output, force)
    with ExitStack() as files:
        spool, header, excerpt = recording.spool, recording.header, Excerpt(recording.now())
        contents = contents_after(spool, header, 0, files)
        from timeloom.formats.spool.reader import build_excerpt

        build_excerpt(spool, header, contents, excerpt, output, force)
    return output
