"""How long one function's calls take, and what held up the slowest."""

from itertools import pairwise
from typing import Any

import numpy as np

from timeloom.analysis.activity import who
from timeloom.analysis.calls.calls import (
    about_steps,
    call_counts,
    costliest_callee,
    coverage,
    duration_counts,
    explain,
    percentile,
)
from timeloom.analysis.calls.durations import log_histogram, spread_blocks
from timeloom.formats.base.names import display_name
from timeloom.formats.base.units import counted, format_time
from timeloom.formats.model import RegionKind, TrackKind
from timeloom.formats.profiles.totals import totals
from timeloom.formats.query.occurrences import slowest_calls, tracks_with
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace
from timeloom.formats.store.schema import RegionSums
from timeloom.viewer.app.panels.figures import subject

SLOWEST = 10
_MANY = 10  # Calls that make a distribution worth a look.


def _time(value: int | None) -> dict[str, Any]:
    return {"value": value, "text": "–" if value is None else format_time(value)}


def _slow_call(trace: Trace, row: list[int]) -> dict[str, Any]:
    start, end, depth, region, _, track, _ = row
    call, thread = explain(trace, row), trace.tracks[track].thread
    callee = costliest_callee(call)
    name = callee.name if callee else None
    inside = totals(trace, RegionSums, np.array([track]), start, end).region.tolist() if callee else []
    child = next((each for each in inside if trace.regions[each].name == name), None)
    spent = _time(callee.inclusive if callee else call.exclusive)
    states = {"running": call.running, "blocked": call.blocked, "preempted": call.preempted}
    states["suspended"] = call.suspended or None
    return {
        "place": {"thread": thread, "start": start, "end": end, "depth": depth, "region": region},
        "duration": _time(call.duration),
        "start": _time(start),
        "thread": str(who(trace, thread)),
        "states": [{"name": name, **_time(time)} for name, time in states.items() if time is not None],
        "culprit": {"label": display_name(name or "itself"), "name": name, "region": child, **spent},
        "unfinished": call.unfinished,
    }


def suits(trace: Trace) -> bool:
    return trace.has_timeline and trace.events > 0


def query(trace: Trace, selection: Selection, options: dict[str, Any]) -> dict[str, Any]:
    """The calls that begin in the selection, as in `timeloom calls`. Option: `region`."""
    tracks, window = selection.tracks(trace, TrackKind.REGIONS), selection.window
    sums = totals(trace, RegionSums, tracks, *window)
    sums = sums.where(trace.kinds[sums.region] != RegionKind.ARTIFICIAL)
    ranked = sums.region[np.lexsort((-sums.inclusive, sums.calls < 2, sums.calls < _MANY, sums.calls < 1))]
    region, answer = subject(trace, options, ranked)
    if region is None:
        return answer
    name = trace.regions[region].name
    wanted = np.array([each.name == name for each in trace.regions])
    count, unseen = call_counts(trace, selection, wanted)
    answer["notes"] = notes = [coverage(trace, "This function", count, unseen)] * bool(unseen)
    tracks = tracks_with(trace, tracks, wanted)
    slowest = [_slow_call(trace, c) for c in slowest_calls(trace, tracks, wanted, window, SLOWEST).T.tolist()]
    if not slowest:
        if unseen or trace.throttled[region] or wanted[trace.totals(RegionSums)[1].region].any():
            return {
                **answer,
                "empty": "No logged call of this function begins in this range and these threads.",
            }
        return {**answer, "empty": "This function was only sampled, so its single calls are not known."}

    counts = duration_counts(trace, spread_blocks(trace, tracks, wanted, window), wanted, window)
    read = int(counts[1].sum())
    longest, estimated = slowest[0]["duration"]["value"], read < count
    if counts[3].any():
        notes[:] = [about_steps("This function", read)]
        count, unseen, estimated = read, 0, False
    if estimated:
        notes.append(
            f"Histogram and percentiles are estimated from {counted(read, 'call')} across the range. "
            "The count, the maximum and the slowest calls are exact."
        )
    bins = []
    if read:
        edges, heights = log_histogram(counts, longest)
        bins = [
            {"from": low, "until": high, "calls": round(height * count / read) if estimated else height}
            for (low, high), height in zip(pairwise(edges.tolist()), heights.tolist(), strict=True)
        ]
    ranks = [
        {"name": f"p{percent}", **_time(percentile(counts, percent, unseen))} for percent in (50, 90, 99)
    ]
    return {
        **answer,
        "count": max(count, read),
        "basis": "estimated" if estimated or unseen else "exact",
        "percentiles": [*ranks, {"name": "max", **_time(longest)}],
        "bins": bins,
        "slowest": slowest,
    }
