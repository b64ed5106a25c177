"""A process's counters, such as its memory: levels as they were read, and growing ones as rates."""

from functools import cached_property
from typing import Any

import numpy as np

from timeloom.formats.model import TrackKind
from timeloom.formats.query.slices import Levels, counter_levels
from timeloom.formats.query.trace import Trace
from timeloom.formats.store.schema import FANOUT, RAW
from timeloom.viewer.timeline.raster import Floats, Ints, Window, rates
from timeloom.viewer.timeline.rows.kind import Row, RowKind, Viewport

LEVELS = 2  # The height of a curve.
_BATCH = 1024  # Nodes that are read at once.


def _top_nodes(trace: Trace) -> Ints:
    """The nodes of all counters that no higher node covers, by tier."""
    index = trace.index
    nodes = np.flatnonzero(trace.track_rows[1, index.track] == TrackKind.COUNTER)
    keys = index.tier[nodes] * len(trace.tracks) + index.track[nodes]
    order = np.argsort(keys, kind="stable")
    _, firsts, sizes = np.unique(keys[order], return_index=True, return_counts=True)
    return nodes[order][np.arange(nodes.size) >= (firsts + sizes // FANOUT * FANOUT).repeat(sizes)]


def extremes(trace: Trace) -> tuple[Floats, Floats]:
    """The least and greatest reading by track. A query for each would take seconds with many processes."""
    index, tops = trace.index, _top_nodes(trace)
    low, high = np.full(len(trace.tracks), np.inf), np.full(len(trace.tracks), -np.inf)
    for first in range(0, tops.size, _BATCH):
        nodes = tops[first : first + _BATCH]
        raw, summed = nodes[index.shift[nodes] == RAW], nodes[index.shift[nodes] != RAW]
        extents = list(zip(index.first[raw].tolist(), index.count[raw].tolist(), strict=True))
        readings = trace.store.take("readings", extents)[[1, 1]]
        for owners, bits in [
            (raw.repeat(index.count[raw]), readings),
            (index.summary_keys("levels", summed)[0], index.summaries("levels", summed)[2:]),
        ]:
            values = np.ascontiguousarray(bits).view(np.float64)
            np.minimum.at(low, index.track[owners], values[0])
            np.maximum.at(high, index.track[owners], values[1])
    return low, high


def _steps(levels: Levels, window: Window, until: int) -> dict[str, Floats]:
    """Each pixel's last, least and greatest value. A reading holds until the next, or else `until`."""
    # The last pixel takes in a reading on its very end, since no window goes beyond the end of the trace.
    columns = np.where(levels.time == window.end, window.width - 1, np.floor(window.pixels(levels.time)))
    held = np.append(np.nan, levels.last)[np.searchsorted(columns, np.arange(window.width + 1))]
    last = held[1:]
    low, high = np.fmin(held[:-1], last), np.fmax(held[:-1], last)
    inside = (columns >= 0) & (columns < window.width)
    np.fmin.at(low, columns[inside].astype(np.int64), levels.low[inside])
    np.fmax.at(high, columns[inside].astype(np.int64), levels.high[inside])
    over = np.arange(window.width) > (until - window.start) / window.step
    last[over] = low[over] = high[over] = np.nan
    return {"values": last, "low": low, "high": high}


class CounterRows(RowKind):
    painter = "curve"

    def rows(self) -> list[Row]:
        """Those that would show more than a line at zero."""
        threads, kinds, counters = self.trace.track_rows[:3]
        tracks = np.flatnonzero(kinds == TrackKind.COUNTER).tolist()
        if not tracks:
            return []
        low, high = extremes(self.trace)
        rows = []
        for track in sorted(tracks, key=lambda track: counters[track]):
            counter = self.trace.counters[counters[track]]
            if low[track] < high[track] or (low[track] == high[track] != 0 and not counter.cumulative):
                rows.append(Row(track, int(threads[track]), LEVELS, LEVELS, counter.name))
        return rows

    @cached_property
    def _ends(self) -> dict[tuple[str, int], int]:
        """When each process was last seen."""
        return {(t.host, t.pid): t.end for t in sorted(self.trace.threads, key=lambda thread: thread.end)}

    def draw(self, viewport: Viewport) -> dict[str, Any]:
        """`values` has one for each pixel, or NaN. A level also has the pixels' `low` and `high`."""
        window, track = viewport.window, self.trace.tracks[viewport.key]
        counter, thread = self.trace.counters[track.metric], self.trace.threads[track.thread]
        levels = counter_levels(self.trace, viewport.key, window.start, window.end + 1, window.resolution)
        about = {"name": counter.name, "unit": counter.unit, "rate": counter.cumulative, "basis": "exact"}
        if not counter.cumulative:
            return about | _steps(levels, window, self._ends[thread.host, thread.pid])
        times, values = levels.time, levels.last
        if times.size and times[0] >= window.start:
            # A bucket is known by its last reading, which would leave out what grew in the very first.
            times, values = np.append(self._began(viewport.key), times), np.append(levels.low[0], values)
        return about | {"values": rates(times, values, window), "basis": "estimated"}

    def _began(self, track: int) -> int:
        return int(self.trace.index.start[self.trace.index.tiers(track)[0][0]])
