"""A trace of our own, from a selection of another."""

from pathlib import Path

from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace


def write(trace: Trace, selection: Selection, path: Path) -> list[str]:
    from timeloom.formats.build.builder import Builder
    from timeloom.formats.combine.copying import copy_trace

    with Builder(path) as builder:
        copy_trace(trace, selection, builder)
    if selection.metric is not None and len(trace.metrics) > 1:
        return [f"A trace keeps all its metrics, not {selection.metric} alone."]
    return []
