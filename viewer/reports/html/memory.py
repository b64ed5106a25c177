"""Memory over time, and the paths that allocated it."""

from dataclasses import replace

import numpy as np

from timeloom.analysis.findings import clipped, leaks, memory_growth, named
from timeloom.analysis.memory import Allocations, Growth, allocations, growths
from timeloom.formats.base.units import format_size
from timeloom.formats.model import HEAP_METRICS
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace
from timeloom.viewer.reports.html import blocks
from timeloom.viewer.reports.html.blocks import Cell, Chart, Heading, Note, Section, Table, Timeline, figure
from timeloom.viewer.reports.html.timeline import ticks

_MOST_CURVES = 3  # Counters, and processes for each.
_MOST_SITES = 8
_MEANINGS = dict(
    zip(HEAP_METRICS, ("ever allocated", "not freed by the end", "live at the peak"), strict=True)
) | {
    "definitely lost": "with no pointer left to it",
    "leaked bytes": "never freed",
    "MEM_LIVE": "not freed when the profile was written",
    "MEM_TOTAL": "ever allocated",
}


def _curve(growth: Growth, duration: int) -> tuple[str, str, Chart]:
    times = np.linspace(growth.start, growth.end, growth.highs.size) / max(duration, 1)
    points = list(zip(times.tolist(), (growth.highs / (growth.peak or 1)).clip(0, 1).tolist(), strict=True))
    title = f"{clipped(growth.name, 32)} of {clipped(str(growth.who), 48)}"
    return title, f"peak {format_size(growth.peak)}", Chart(title, points=points)


def _sites(heap: Allocations) -> list[blocks.Block]:
    counts, rows = any(site.blocks is not None for site in heap.sites), []
    for site in heap.sites:
        callers = " ← ".join([*map(named, site.callers[:3]), *["…"] * bool(site.callers[3:])])
        row = [Cell(named(site.name)), Cell(callers, "faint"), figure(site.bytes, "bytes", heap.total)]
        rows.append([*row, figure(site.blocks)] if counts else row)
    return [
        Heading(f"{heap.metric}: {format_size(heap.total)} {_MEANINGS[heap.metric]}", heap.basis),
        Table(["Allocated in", "Called from", "Size", *["Blocks"] * counts], rows),
        *blocks.left_out(
            len(rows), heap.site_count, "smaller path", f"profile --by path --metric {heap.metric!r}"
        ),
    ]


def memory(trace: Trace, selection: Selection) -> Section:
    section = Section("memory", "Memory")
    curves, count = growths(trace, _MOST_CURVES)
    if curves:
        section.blocks += [
            Timeline(ticks(trace.duration), [_curve(growth, trace.duration) for growth in curves]),
            Note("Each curve runs from zero to its own peak."),
            *blocks.left_out(len(curves), count, "smaller curve", "view"),
        ]
    metrics = dict.fromkeys(m.name for m in trace.metrics if m.name in _MEANINGS and m.has_stacks)
    heaps = [allocations(trace, replace(selection, metric=name), _MOST_SITES) for name in metrics]
    for heap in heaps:
        section.blocks += _sites(heap)
    section.findings = [*memory_growth(curves), *leaks(heaps)]
    if not section.blocks:
        section.absent = "This input has no readings of memory and no profile of the heap."
    return section
