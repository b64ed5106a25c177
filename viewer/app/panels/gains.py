"""What making each function faster would gain, as `timeloom critical-path` ranks it."""

from typing import Any

import numpy as np

from timeloom.analysis.critical.results import Steps
from timeloom.analysis.gains import Ranking, regions_by_name
from timeloom.formats.base.names import short_name
from timeloom.formats.base.units import counted, format_time
from timeloom.formats.model import Region
from timeloom.formats.query.trace import Trace
from timeloom.viewer.app.panels.figures import LONGEST_NAME, function
from timeloom.viewer.timeline.labels import label

TAB = {"name": "gains", "title": "Gains", "view": "gains", "whole": "Whole path"}

_STEPS = 10


def _process(trace: Trace, name: str) -> dict[str, Any]:
    """A row that leads to the longest-lived of the processes that go by this name."""
    starts, ends = trace.lifetimes
    places = [place for place, process in enumerate(trace.processes) if process.label == name]
    threads = np.flatnonzero(np.isin(trace.thread_processes, places))
    row = {"region": None, "key": name, "label": name[:LONGEST_NAME], "hint": name[:LONGEST_NAME]}
    if not threads.size:
        return row | {"colour": label(Region(name))[1]}
    thread = int(threads[(ends - starts)[threads].argmax()])
    return row | {
        "colour": label(Region(trace.threads[thread].process.name))[1],
        "place": {"thread": thread, "start": starts[thread], "end": ends[thread]},
    }


def _longest_steps(steps: Steps) -> list[dict[str, Any]]:
    durations = steps.rows[1]
    longest = np.argpartition(-durations, _STEPS)[:_STEPS] if len(steps) > _STEPS else np.arange(len(steps))
    return [
        {
            "place": {"thread": steps.rows[2, place], "start": step.start, "end": step.start + step.duration},
            "duration": format_time(step.duration),
            "start": format_time(step.start),
            "thread": step.thread,
            "name": short_name(step.name)[:LONGEST_NAME],
            "after": step.after,
        }
        for place in np.sort(longest).tolist()
        for step in [steps[place]]
    ]


def shown(trace: Trace, ranked: Ranking, steps: Steps) -> dict[str, Any]:
    from timeloom.analysis.critical.critical import ASSUMPTIONS

    regions, whole = regions_by_name(trace), max(ranked.duration, 1)
    best = max((gain.gain for gain, _ in ranked.gains), default=0)

    def time(value: int, **more: object) -> dict[str, Any]:
        return {
            "value": value,
            "text": format_time(value),
            "hint": f"{value / whole:.1%} of the path",
            **more,
        }

    rows = [
        {
            **(function(trace, regions[row.name]) if row.name in regions else _process(trace, row.name)),
            "cells": [
                time(gain.gain, share=gain.gain / (best or 1)),
                *map(time, (gain.predicted, row.inclusive, row.on_path)),
                time(row.total, hint=None),
            ],
        }
        for gain, row in ranked.gains
    ]
    cores = f" It is replayed on {counted(ranked.cores, 'core')}." if ranked.cores else ""
    share = ranked.unexplained / whole
    return {
        "basis": ranked.basis,
        "notes": ranked.cautions,
        "rows": rows,
        "unexplained": f"Unexplained waits: {format_time(ranked.unexplained)}, or {share:.1%} of the path.",
        "assumptions": ASSUMPTIONS + cores,
        "steps": _longest_steps(steps),
        "step_count": len(steps),
    }
