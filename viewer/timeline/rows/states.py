"""The strip above a thread that shows whether it was running, blocked or preempted."""

from typing import Any

import numpy as np

from timeloom.formats.model import NONE, STATE_REGIONS, State, TrackKind
from timeloom.formats.profiles.totals import totals
from timeloom.formats.query.slices import call_slices
from timeloom.formats.query.trace import Trace
from timeloom.formats.store.schema import RegionSums
from timeloom.viewer.timeline.raster import WIDE, Ints, Window, coverage
from timeloom.viewer.timeline.tracks import tracks_by_thread

MIXED = len(State)  # A pixel with too many switches for one state to stand for it.


def _touched(window: Window, starts: Ints, ends: Ints) -> tuple[Ints, Ints]:
    """The columns [left, right) in which any part of each span lies."""
    left, right = np.floor(window.pixels(starts)), np.ceil(window.pixels(ends))
    return left.clip(0, window.width).astype(np.int64), right.clip(0, window.width).astype(np.int64)


class StateStrips:
    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.tracks = tracks_by_thread(trace, TrackKind.STATES)

    def _states(self, regions: Ints) -> Ints:
        distinct, inverse = np.unique(regions, return_inverse=True)
        named = [self.trace.regions[region] for region in distinct.tolist()]
        self.trace.store.check(all(each in STATE_REGIONS for each in named), "a state is of no known kind")
        return np.array([STATE_REGIONS.index(each) for each in named], np.int64)[inverse]

    def _stretches(self, thread: int, window: Window) -> tuple[Ints, Ints, Ints]:
        """Starts, ends and states, in time order."""
        found = call_slices(self.trace, self.tracks[thread], window.start, window.end, window.resolution)
        order = np.lexsort((found.end, found.start))
        return found.start[order], found.end[order], self._states(found.region[order])

    def draw(self, thread: int, window: Window) -> dict[str, Any] | None:
        """`cells` has each pixel's state plus one, or 0. `boxes` has (start, end, state) of wide stretches.

        The level of detail keeps only some thin stretches, and those are no fair sample. So a pixel takes a
        state only if the stretches at hand prove that it lasted for half of it.
        """
        if thread not in self.tracks:
            return None
        start, end, state = self._stretches(thread, window)
        left, right = window.pixels(start), window.pixels(end)
        shares = np.zeros((len(State), window.width))
        for each in np.unique(state).tolist():
            edges = np.column_stack((left, right))[state == each].clip(0, window.width)
            lengths = edges[:, 1] - edges[:, 0]
            spent = np.cumsum(lengths)
            curve = np.column_stack((spent - lengths, spent)).ravel()
            shares[each] = np.diff(np.interp(np.arange(window.width + 1), edges.ravel(), curve))
        cells = np.where(shares.max(axis=0) >= 0.5, shares.argmax(axis=0), NONE)
        # What the level of detail leaves out lies in gaps of less than a pixel.
        bounds = np.concatenate(([window.start], np.column_stack((start, end)).ravel(), [window.end]))
        lasting = np.diff(bounds)
        thin = np.flatnonzero((lasting > 0) & (lasting < window.step) & bool(start.size))
        # A sleeper's brief waking is worth seeing, though it fills little of its pixel.
        switching = coverage(*_touched(window, bounds[thin], bounds[thin + 1]), window.width) > 0
        cells[switching & ((cells == NONE) | (cells == State.BLOCKED))] = MIXED
        boxes = np.column_stack((start, end, state))[right - left >= WIDE]
        return {"cells": (cells + 1).astype(np.uint8), "boxes": boxes.astype(np.float64)}

    def describe(self, thread: int, window: Window, target: dict[str, Any]) -> dict[str, Any]:
        """For a pixel with no wide stretch, the exact time in each state."""
        if not target.get("thin"):
            return {}
        rows = totals(self.trace, RegionSums, np.array([self.tracks[thread]]), window.start, window.end)
        return {"spent": np.bincount(self._states(rows.region), rows.exclusive, len(State)).tolist()}
