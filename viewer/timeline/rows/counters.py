"""A process's counters, such as its memory: levels as they were read, and growing ones as rates."""

from dataclasses import replace
from typing import Any

import numpy as np

from timeloom.analysis.counters import extremes, steps
from timeloom.formats.model import COLLECTIVE_BYTES, PROCESS_COUNTERS, TrackKind
from timeloom.formats.query.slices import counter_levels
from timeloom.viewer.timeline.raster import rates
from timeloom.viewer.timeline.rows.kind import Row, RowKind, Viewport

LEVELS = 2  # The height of a curve.
_BUILT_IN = (*PROCESS_COUNTERS, COLLECTIVE_BYTES)
_MOST_IMPORTED = 4


class CounterRows(RowKind):
    painter = "curve"

    def rows(self) -> list[Row]:
        """Those that would show more than a line at zero."""
        threads, counters = self.trace.track_rows.thread, self.trace.track_rows.metric
        tracks = np.flatnonzero(self.trace.track_rows.kind == TrackKind.COUNTER).tolist()
        if not tracks:
            return []
        low, high = extremes(self.trace)
        rows = []
        for track in sorted(tracks, key=lambda track: counters[track]):
            counter = self.trace.counters[counters[track]]
            if low[track] < high[track] or (low[track] == high[track] != 0 and not counter.cumulative):
                rows.append(Row(track, int(threads[track]), LEVELS, LEVELS, counter.name))
        own = [row for row in rows if self.trace.counters[counters[row.key]] not in _BUILT_IN]
        if self.trace.run.imported:  # Another tool's may be dozens for each rank.
            many = np.bincount([row.thread for row in own]) > _MOST_IMPORTED
            own = [row for row in own if not many[row.thread]]
        keys = {row.key for row in own}
        return [replace(row, asked=row.key in keys) for row in rows]

    def draw(self, viewport: Viewport) -> dict[str, Any]:
        """`values` has one for each pixel, or NaN. A level adds `low` and `high`, and a rate `readings`."""
        window, track = viewport.window, self.trace.tracks[viewport.key]
        counter, thread = self.trace.counters[track.metric], self.trace.threads[track.thread]
        about = {"name": counter.name, "unit": counter.unit, "rate": counter.cumulative, "basis": "exact"}
        drawn = steps(self.trace, viewport.key, window.start, window.end, window.width)
        drawn[:, np.arange(window.width) > (thread.process.end - window.start) / window.step] = np.nan
        if not counter.cumulative:
            return about | dict(zip(("values", "low", "high"), drawn, strict=True))
        levels = counter_levels(self.trace, viewport.key, window.start, window.end + 1, window.resolution)
        times, values = levels.time, levels.last
        if times.size and times[0] >= window.start:
            # A bucket is known by its last reading, which would leave out what grew in the very first.
            times, values = np.append(self._began(viewport.key), times), np.append(levels.low[0], values)
        return about | {"values": rates(times, values, window), "readings": drawn[0], "basis": "estimated"}

    def _began(self, track: int) -> int:
        return int(self.trace.index.start[self.trace.index.tiers(track)[0][0]])
