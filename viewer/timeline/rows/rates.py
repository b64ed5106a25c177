"""How often a thread's sampled events happened, such as its cache misses in a second."""

from functools import lru_cache
from typing import Any

import numpy as np

from timeloom.formats.base.arrays import joined
from timeloom.formats.model import TrackKind
from timeloom.formats.query.trace import Trace
from timeloom.formats.registry import FORMATS
from timeloom.formats.store.schema import StackSums
from timeloom.viewer.timeline.raster import Ints, Window, rates
from timeloom.viewer.timeline.rows.counters import LEVELS
from timeloom.viewer.timeline.rows.kind import Row, RowKind, Viewport

# A node that spans less than one such part of the window is drawn from its sum alone. So no more than about
# this many blocks are read sample by sample.
_PARTS = 64


class RateRows(RowKind):
    painter = "curve"

    def __init__(self, trace: Trace) -> None:
        super().__init__(trace)
        self._block = lru_cache(maxsize=256)(self._read_block)
        self._node = lru_cache(maxsize=1 << 15)(self._read_node)

    def rows(self) -> list[Row]:
        """A counter that was read has a track of its own."""
        metrics, read = self.trace.metrics, {counter.name for counter in self.trace.counters}
        shown = [m.unit != "ns" and not (m.form == "weights" and m.name in read) for m in metrics]
        return [
            Row(index, track.thread, LEVELS, LEVELS, metrics[track.metric].name)
            for index, track in enumerate(self.trace.tracks)
            if track.kind == TrackKind.SAMPLES and track.count and shown[track.metric]
        ]

    def _read_block(self, block: int) -> Ints:
        samples = self.trace.index.samples(block)
        return np.array([samples.time, samples.value])

    def _read_node(self, node: int) -> Ints:
        index = self.trace.index
        total = index.summaries(StackSums, np.array([node])).value.sum()
        return np.array([[index.start[node], index.end[node]], [0, total]])

    def _growth(self, track: int, window: Window) -> Ints:
        """Times, and the events since the time before, from before the window until after it."""
        index = self.trace.index
        blocks = index.tiers(track)[0]
        before, after = blocks[index.start[blocks] < window.start], blocks[index.end[blocks] >= window.end]
        start = min([window.start, *index.end[before[-1:]].tolist()])
        end = max([window.end, *(index.start[after[:1]] + 1).tolist()])
        part = (window.end - window.start) // _PARTS
        cover = index.cover(track, start, end, lambda nodes: index.end[nodes] - index.start[nodes] < part)
        pieces = [*map(self._node, cover.nodes.tolist()), *map(self._block, cover.blocks.tolist())]
        born = np.array([[self.trace.threads[self.trace.tracks[track].thread].start], [0]])
        return joined([born, *sorted(pieces, key=lambda piece: (piece[0, 0], piece[0, -1]))], 2)

    def draw(self, viewport: Viewport) -> dict[str, Any]:
        """As for a counter. A sample's events are spread over the time since the sample before it."""
        metric = self.trace.metrics[self.trace.tracks[viewport.key].metric]
        times, events = self._growth(viewport.key, viewport.window)
        if metric.form == "weights" and self.trace.run.imported == FORMATS["otf2"].title:
            events = np.append(0, events[:-1])  # Growth is kept at the start of its stretch, in its call.
        values = rates(times, np.cumsum(events, dtype=np.float64), viewport.window)
        return {
            "name": metric.name,
            "unit": metric.unit,
            "rate": True,
            "basis": metric.basis,
            "values": values,
        }
