"""Cuts a flight recorder's trace to the time that it is to show."""

import shutil
from pathlib import Path

from timeloom.formats.base.outputs import whole_file
from timeloom.formats.base.units import format_time
from timeloom.formats.build.builder import Builder
from timeloom.formats.combine.copying import copy_trace
from timeloom.formats.model import Notice
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace
from timeloom.formats.spool.segments import Excerpt

_SLACK = 0.05  # A trace that is shorter than was asked by less than this share is not worth a notice.


def cut_to_last(
    whole: Path, output: Path, force: bool, limit: int | None, last: int, since: int, excerpt: Excerpt | None
) -> None:
    """`whole` holds only threads and stacks before `since`."""
    with Trace(whole) as trace:
        end = min(excerpt.end, trace.duration + 1) if excerpt else trace.duration + 1
        wanted = max(0, end - last)
        start = wanted if not excerpt or excerpt.start is None else max(0, min(wanted, excerpt.start))
        start = min(max(start, since), end - 1)
        if start or excerpt:
            with Builder(output, force=force, limit=limit) as builder:
                copy_trace(trace, Selection(start=start, end=end), builder)
                builder.run.settings["cut"] = f"from {format_time(start)} until {format_time(end)} of the run"
                if start - wanted > _SLACK * (end - wanted):
                    text = (
                        f"Only the last {format_time(end - start)} are here, as there was no space for more"
                        " on the disk or within --max-size."
                    )
                    builder.note(Notice("last-shortened", text))
            return
    with whole_file(output, force) as temporary:
        shutil.move(whole, temporary)
