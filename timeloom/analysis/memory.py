"""How the processes' memory grew, and who allocated what was never freed."""

import re
from dataclasses import dataclass

import numpy as np

from timeloom.analysis.activity import Who, described, who
from timeloom.analysis.counters import Floats, extremes, steps
from timeloom.formats.model import TrackKind
from timeloom.formats.profiles.costs import path_costs
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace

_COLUMNS = 240
_FEWEST_READINGS = 8  # For a trend.
_LEAST_GROWTH = 5 * 10**6
_ALLOCATOR = re.compile(
    r"(malloc|calloc|realloc|reallocarray|memalign|posix_memalign|aligned_alloc)$|operator new"
)


@dataclass(frozen=True)
class Growth:
    """One counter of one process, from its first reading until its last."""

    name: str
    who: Who
    start: int
    end: int
    highs: Floats  # The greatest value in each of equal stretches.
    peak: float
    last: float
    rate: float | None  # Bytes a second, if it kept growing.

    @property
    def basis(self) -> str:
        """The heap's track keeps each stretch's extremes. Other counters are read now and then."""
        return "exact" if self.name == "heap" else "sampled"


def _steady_rate(values: Floats, span: int) -> float | None:
    """By the medians of the last three quarters, as start-up fills the first and exit empties the last."""
    second, third, fourth = (float(np.median(part)) for part in np.array_split(values, 4)[1:])
    gain = fourth - second
    if gain < max(_LEAST_GROWTH, fourth / 10) or min(third - second, fourth - third) < gain / 5:
        return None
    return gain / (span / 2e9)


def growths(trace: Trace, most: int) -> tuple[list[Growth], int]:
    """The levels in bytes with the highest peaks, at most `most` of each counter, and how many there are."""
    rows = trace.track_rows
    threads, kinds, counters, counts = rows.thread, rows.kind, rows.metric, rows.count
    levels = [
        n for n, counter in enumerate(trace.counters) if counter.unit == "bytes" and not counter.cumulative
    ]
    tracks = np.flatnonzero((kinds == TrackKind.COUNTER) & np.isin(counters, levels) & (counts > 0))
    if not tracks.size:
        return [], 0
    peaks, found = extremes(trace)[1], []
    tracks = tracks[np.argsort(-peaks[tracks], kind="stable")]
    for counter in list(dict.fromkeys(counters[tracks].tolist()))[:most]:
        for track in tracks[counters[tracks] == counter][:most].tolist():
            blocks = trace.index.tiers(track)[0]
            start, end = int(trace.index.start[blocks[0]]), int(trace.index.end[blocks[-1]])
            drawn = steps(trace, track, start, max(end, start + 1), _COLUMNS)
            values, _, highs = drawn[:, np.isfinite(drawn[0])]
            if values.size:
                enough = min(counts[track], values.size) >= _FEWEST_READINGS and end > start
                rate = _steady_rate(values, end - start) if enough else None
                name, owner = trace.counters[counter].name, who(trace, int(threads[track]), process=True)
                found.append(
                    Growth(name, owner, start, end, highs, float(peaks[track]), float(values[-1]), rate)
                )
    return found, tracks.size


@dataclass(frozen=True)
class Site:
    """A call path that allocates. `name` is the program's own innermost function on it."""

    name: str
    callers: list[str]  # Innermost first.
    bytes: float
    blocks: int | None


@dataclass(frozen=True)
class Allocations:
    metric: str
    basis: str
    total: float
    sites: list[Site]
    site_count: int


def allocations(trace: Trace, selection: Selection, most: int) -> Allocations:
    """The largest paths of a metric in bytes that has stacks."""
    metric = selection.chosen_metric(trace)
    tree, costs = path_costs(trace, selection)
    costs = costs.where(costs.exclusive > 0)
    shown, sites = costs.where(np.argsort(-costs.exclusive, kind="stable")[:most]), []
    blocks = (
        shown.exclusive_samples.tolist() if metric.whole_run and shown.exclusive_samples is not None else []
    )
    for place, (node, size) in enumerate(zip(shown.keys.tolist(), shown.exclusive.tolist(), strict=True)):
        path = tree.regions_of(node)
        own = described(trace, [r for r in path if not _ALLOCATOR.match(trace.regions[r].name)], metric.basis)
        inner = [trace.regions[region].name for region in reversed(path)].index(own.name) if own else 0
        name, *callers = [selection.regions(trace)[region].name for region in path[::-1][inner:]]
        sites.append(Site(name, callers, metric.figure(size), blocks[place] if blocks else None))
    return Allocations(metric.name, metric.basis, metric.figure(costs.total(metric)), sites, costs.keys.size)
