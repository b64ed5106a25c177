"""The whole run at a glance: its activity, and the top of the busiest threads' flame charts."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from timeloom.analysis.activity import who
from timeloom.analysis.findings import clipped
from timeloom.formats.base.units import format_time
from timeloom.formats.query.trace import Trace
from timeloom.viewer.reports.html.blocks import Box, Chart, Note, Section, Timeline, left_out
from timeloom.viewer.timeline.layout import thread_order
from timeloom.viewer.timeline.overview import activity
from timeloom.viewer.timeline.raster import Window
from timeloom.viewer.timeline.rows.flame import SAMPLED, UNFINISHED, FlameRows
from timeloom.viewer.timeline.rows.kind import Viewport

MOST_THREADS = 8
_MOST_BOXES = 1600
_COLUMNS = 400
_LEVELS = 32  # Shared by the threads.
_FEWEST_LEVELS, _MOST_LEVELS = 4, 12
_DEEPEST = 48
_IDLE = 0.03  # Of the busiest thread's samples. A thread with fewer, and no calls, gets no row.


def ticks(duration: int) -> list[tuple[float, str]]:
    """Round times, as fractions of the duration. The last leaves space for its label."""
    duration = max(duration, 1)
    power = 10 ** max(0, math.floor(math.log10(duration / 8)))
    step = next(power * n for n in (1, 2, 5, 10) if power * n * 8 >= duration)
    unit, size = next(u for u in (("s", 10**9), ("ms", 10**6), ("µs", 10**3), ("ns", 1)) if step >= u[1])
    times = range(0, math.ceil(duration * 0.94), step)
    return [(time / duration, f"{time // size:,} {unit}" if time else "0") for time in times]


def _boxes(rows: FlameRows, thread: int, window: Window) -> Iterator[Box]:
    metric = rows.trace.default_metric
    drawn = rows.draw(Viewport(thread, window, range(_DEEPEST), metric.name if metric else None))
    palette = [(clipped(name), colour, style) for _, style, name, colour in drawn["palette"]]
    for start, end, level, entry in drawn["boxes"].tolist():
        name, colour, style = palette[int(entry)]
        remark = {SAMPLED: " (sampled)", UNFINISHED: " (never returned)"}.get(style, "")
        detail = f"{format_time(end - start)} from {format_time(start)}{remark}"
        place = start / window.end, (end - start) / window.end
        yield Box(*place, int(level), colour, name, detail, "sampled" if style == SAMPLED else "")
    for level, cells in enumerate(drawn["cells"].tolist()):
        column = 0
        for entry, run in itertools.groupby(cells):
            width = len(list(run))
            if entry:
                name, colour, _ = palette[entry - 1]
                place = column / window.width, width / window.width
                yield Box(*place, level, colour, name, "too short to tell apart", "thin")
            column += width


def _top(boxes: list[Box], levels: int) -> tuple[list[Box], int]:
    """The levels to show, and how many sampled ones above them hold one function throughout, as `_start`."""
    skipped, deepest = 0, max((box.level for box in boxes), default=0)
    while deepest - skipped >= levels:
        below = [box for box in boxes if box.level == skipped + 1]
        if any(box.kind == "" for box in boxes if box.level == skipped):
            break
        widths = {box.name: sum(b.width for b in below if b.name == box.name) for box in below}
        if not widths or max(widths.values()) < 0.9 * sum(box.width for box in boxes if box.level == 0):
            break
        skipped += 1
    kept = [box for box in boxes if 0 <= box.level - skipped < levels]
    lowest = max((box.level for box in kept if box.kind != "thin"), default=deepest)
    kept = [box for box in kept if box.level <= lowest + 1]  # One stray sample must not make a tall row.
    return [replace(box, level=box.level - skipped) for box in kept], skipped


def _thread_chart(rows: FlameRows, thread: int, levels: int, most: int) -> tuple[str, str, Chart]:
    """A busy thread is drawn more coarsely until it fits, as leaving boxes out would show it as idle."""
    columns = _COLUMNS
    while True:
        window = Window(0, max(rows.trace.duration, 1), columns)
        boxes, skipped = _top(list(_boxes(rows, thread, window)), levels)
        if len(boxes) <= most or columns * levels <= most:
            break
        columns = columns * 2 // 3
    title = clipped(str(who(rows.trace, thread)), 48)
    return title, f"from level {skipped + 1}" if skipped else "", Chart(f"Calls of {title}", boxes[:most])


def timeline(trace: Trace) -> Section:
    section = Section("timeline", "Timeline")
    rows = FlameRows(trace) if trace.has_timeline else None
    if rows is None or not (rows.tracks.of_calls or rows.tracks.of_samples):
        section.absent = "This input has no calls or samples with times, so there is no timeline to draw."
        return section
    weight: dict[int, tuple[int, int]] = {}
    for thread in {*rows.tracks.of_calls, *rows.tracks.of_samples}:
        samples = max((trace.tracks[t].count for t in rows.tracks.of_samples.get(thread, [])), default=0)
        calls = rows.tracks.of_calls.get(thread)
        weight[thread] = samples, 0 if calls is None else trace.tracks[calls].count
    least = _IDLE * max(weight.values())[0]
    active = sorted(thread for thread, (samples, events) in weight.items() if events or samples >= least)
    chosen = sorted(active, key=weight.__getitem__, reverse=True)[:MOST_THREADS]
    busiest = [thread for thread in thread_order(trace) if thread in chosen]
    busiest.sort(key=lambda thread: trace.threads[thread].rank or 0)
    levels = min(max(_LEVELS // len(busiest), _FEWEST_LEVELS), _MOST_LEVELS)
    shape = activity(trace, _COLUMNS // 2)
    points = list(zip(np.linspace(0, 1, shape.size).tolist(), shape.tolist(), strict=True))
    meaning = "threads sampled" if rows.tracks.of_samples else "depth of calls"
    charts = [("Activity", meaning, Chart("Activity over time", points=points))]
    charts += [_thread_chart(rows, thread, levels, _MOST_BOXES // len(busiest)) for thread in busiest]
    section.blocks = [
        Timeline(ticks(trace.duration), charts),
        Note(
            f"Up to {levels} levels of each thread's stack, callers above callees. Pale boxes in italics are "
            "sampled stacks, and pale strips are calls too short to tell apart."
        ),
        *left_out(len(busiest), len(weight), "quieter thread", "view"),
    ]
    return section
