"""Finding the file whose code a finished trace's addresses refer to."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.query.trace import Trace

ANYWHERE = (Path("/"),)  # The roots for a terminal, where only the files' own reader sees them.


def refuse_other_addresses(trace: Trace) -> None:
    """Unless its addresses are those of one build of each module."""
    if trace.run.imported not in ("", "perf.data"):
        raise TimeloomError(f"Addresses from {trace.run.imported} cannot be matched to machine code.")
    if any(notice.name in ("mixed_builds", "several_builds") for notice in trace.notices):
        raise TimeloomError("The traces in this one ran different builds, so their addresses do not agree.")


def possible_files(trace: Trace, path: str, roots: Sequence[Path]) -> Iterator[tuple[Path, int]]:
    """Those that are the module if they have its build id, each with its ctime.

    A trace may be a stranger's. Only a build id, or a place under a root, entitles it to a file's code.
    """
    run, named = trace.run, Path(path)
    build_id = run.build_ids.get(path, "")
    tails = (root.joinpath(*named.parts[at:]) for root in roots for at in range(1, len(named.parts)))
    for file in (named, *tails) if build_id else (named,):
        try:
            changed = file.stat().st_ctime_ns
        except (OSError, ValueError):
            continue
        untouched = run.host == os.uname().nodename and changed <= (run.started or 0)
        if build_id or (untouched and any(map(file.resolve().is_relative_to, roots))):
            yield file, changed
