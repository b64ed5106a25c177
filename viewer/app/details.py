"""All about one slice that the user has picked."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import numpy as np

from timeloom.analysis.calls.calls import explain
from timeloom.formats.base.arrays import FOREVER, Flags, Ints
from timeloom.formats.model import TrackKind
from timeloom.formats.query.arguments import as_text, call_arguments
from timeloom.formats.query.occurrences import CUT_SHORT, DEPTH, END, START, block_calls, blocks_with
from timeloom.formats.query.slices import call_slices, sample_picks
from timeloom.formats.query.trace import Trace
from timeloom.viewer.app.channel import Answer, Question
from timeloom.viewer.app.linking import call_links
from timeloom.viewer.reports.processes import process_facts
from timeloom.viewer.timeline.labels import label
from timeloom.viewer.timeline.picking import named_slice, run_around, sample_frames, tracks_of


def _frame(trace: Trace, region: int, call: Answer | None) -> Answer:
    short, colour = label(trace.regions[region])
    return {
        "region": region,
        "name": trace.regions[region].name,
        "short": short,
        "colour": colour,
        "call": call,
    }


def _enclosing(trace: Trace, track: int, start: int, end: int, levels: int) -> Iterator[Answer]:
    """The calls in the first `levels` levels that contain [start, end], root first."""
    calls = call_slices(trace, track, start, start + 1, 1)
    around = np.flatnonzero((calls.start <= start) & (calls.end >= end) & (calls.depth < levels))
    around = around[np.argsort(-calls.start[around])]  # Of two that meet at an instant, the later.
    for row in around[np.unique(calls.depth[around], return_index=True)[1]].tolist():
        begin, stop, depth, region = (int(column[row]) for column in calls[:4])
        yield named_slice(trace.tracks[track].thread, depth, region, begin, stop, False)


def _find_call(trace: Trace, track: int, depth: int, region: int, start: int, end: int) -> list[int] | None:
    """Start, end and unfinished: of the call with just these times, or else the longest in that pixel."""
    wanted, window = np.arange(len(trace.regions)) == region, (start, start + 1)
    for block in blocks_with(trace, track, wanted, window):
        for row in block_calls(trace, block, wanted, window).T.tolist():
            if (row[END], row[DEPTH]) == (end, depth):
                return [row[START], row[END], row[CUT_SHORT]]
    for resolution in (end - start, (end - start) // 2, (end - start) // 64):
        calls = call_slices(trace, track, start, end + 1, max(resolution, 1))
        rows = np.flatnonzero((calls.region == region) & (calls.depth == depth))
        if rows.size:
            row = rows[(calls.end - calls.start)[rows].argmax()]
            return [int(calls.start[row]), int(calls.end[row]), int(calls.unfinished[row])]
    return None


def _shown(arguments: dict[str, Any]) -> list[tuple[str, str]]:
    """As texts, since JavaScript would round a large integer."""
    return [(name, as_text(value)) for name, value in arguments.items()]


def _call_details(trace: Trace, thread: int, depth: int, region: int, start: int, end: int) -> Answer | None:
    logged = tracks_of(trace, thread, TrackKind.REGIONS)
    for track in logged + tracks_of(trace, thread, TrackKind.MARKS):
        if found := _find_call(trace, track, depth, region, start, end):
            start, end, unfinished = found
            mark = track not in logged
            levels = FOREVER if mark else depth
            stack = [call for each in logged for call in _enclosing(trace, each, start, end, levels)]
            call = named_slice(thread, depth, region, start, end, False) | {"mark": mark}
            return {
                "call": call,
                "explained": None
                if mark
                else asdict(explain(trace, [start, end, depth, region, unfinished, track])),
                "arguments": _shown(call_arguments(trace, track, start, end, depth, region)),
                "stack": [_frame(trace, each["region"], each) for each in [*stack, call]],
            }
    return None


def _sample_details(
    trace: Trace, thread: int, depth: int, region: int, start: int, end: int, metric: str | None
) -> Answer | None:
    tree = trace.stacks

    def candidates(track: int) -> Iterator[tuple[int, int, list[tuple[int, int | None]]]]:
        """Samples in the slice, from its middle outwards. Deep in a zoom the nearest lies off the screen."""
        reach = 0
        while True:
            low, high = max(start - reach, 0), end + reach + 1
            picks = sample_picks(trace, track, low, high, max((high - low) >> 10, 1))
            for row in np.argsort(np.abs(2 * picks.time - start - end)).tolist():
                time, stack, above, below = (
                    int(column[row]) for column in (picks.time, picks.stack, picks.depth, picks.below)
                )
                yield time, above, sample_frames(trace, stack, above, below)
            if picks.time.size > 8 or reach > trace.duration:
                return
            reach = max(8 * reach, end - start, 1000)

    for track in tracks_of(trace, thread, TrackKind.SAMPLES, metric)[:1]:
        for time, above, frames in candidates(track):
            places = [
                place
                for place, (node, level) in enumerate(frames)
                if tree.region[node] == region and (max(above - 1, 0) if level is None else level) == depth
            ]
            if not places:
                continue
            frames = frames[: places[-1] + 1]
            chosen = frames[-1][0]

            def passes(stacks: Ints, chosen: int = chosen) -> Flags:
                while (deeper := tree.depth[stacks] > tree.depth[chosen]).any():
                    stacks = np.where(deeper, tree.parent[stacks], stacks)
                through: Flags = stacks == chosen
                return through

            run = run_around(trace, track, time, passes)
            logged = tracks_of(trace, thread, TrackKind.REGIONS)
            calls = [call for each in logged for call in _enclosing(trace, each, time, time, above)]
            stack = []
            for node, level in frames[:-1]:
                named, call = int(tree.region[node]), None
                if level is not None:
                    call = named_slice(thread, level, named, time, time, True)
                elif calls and calls[0]["region"] == named:
                    call = calls.pop(0)
                stack.append(_frame(trace, named, call))
            call = named_slice(thread, depth, region, run.start, run.end, True)
            return {"call": call, "run": asdict(run), "stack": [*stack, _frame(trace, region, call)]}
    return None


def details(trace: Trace, question: Question) -> Answer:
    """All about the slice that the page names, with its true times. `call` is None if there is none such."""
    thread, depth, region = (int(question[field]) for field in ("thread", "depth", "region"))
    start, end = int(np.floor(question["start"])), int(np.ceil(question["end"]))
    if question.get("sampled"):
        found = _sample_details(trace, thread, depth, region, start, end, question.get("metric"))
    else:
        found = _call_details(trace, thread, depth, region, start, end)
    if found is None:
        return {"call": None}
    if trace.links and not found["call"].get("mark"):
        found["links"] = call_links(trace, thread, found["call"]["start"], found["call"]["end"])
    if len(trace.processes) > 1:  # The page's header tells of a single one.
        process = trace.threads[thread].process
        found["process"] = [("Name", f"{process.label} (pid {process.pid})".strip()), *process_facts(process)]
    named = trace.regions[region]
    source = {"module": named.module, "file": named.file, "line": named.line}
    return {**found, **source, "throttled": bool(trace.throttled[region])}
