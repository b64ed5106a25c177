"""A critical path as a screen can show it: how much of each pixel it takes, and some of its hops."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from timeloom.formats.base.jit import kernel
from timeloom.formats.model import NONE
from timeloom.viewer.timeline.raster import Floats, Ints, Raster, Window, kernel_ints

SHADES = 8  # A pixel that the path fills has the last. One that it merely touches has the first.
_PIXELS_EACH = 4  # A timeline has space for one hop in so many pixels of its width.
_PIXELS_APART = 24  # Once they are thinned, there are two in a cell of at least this width.


@kernel
def _cover(
    starts: Ints, ends: Ints, threads: Ints, origin: int, step: float, firsts: Ints, lanes: Ints,
    shares: Floats, elsewhere: Raster,
) -> None:  # fmt: skip
    """The lanes of thread t are `lanes[firsts[t] : firsts[t + 1]]`."""
    width = elsewhere.size
    longest = np.zeros(width)
    for visit in range(starts.size):
        left, right = max((starts[visit] - origin) / step, 0.0), min((ends[visit] - origin) / step, width)
        thread = threads[visit]
        for column in range(int(left), int(np.ceil(right))):
            part = min(right, column + 1) - max(left, column)
            for place in range(firsts[thread], firsts[thread + 1]):
                shares[lanes[place], column] += part
            if firsts[thread] == firsts[thread + 1] and part > longest[column]:
                longest[column], elsewhere[column] = part, thread


@dataclass(frozen=True)
class Lit:
    shades: NDArray[np.uint8]  # For each lane and pixel, from 0 to SHADES.
    elsewhere: Raster  # For each pixel, a thread of no lane that the path is on, or NONE.
    hops: Ints  # The visits whose beginnings are drawn.
    hop_count: int  # Of which those were chosen.


class Visits:
    """The path's stays on one thread each, in time order. A hop leads from each to the next."""

    def __init__(self, steps: Ints, thread_count: int) -> None:
        """`steps` has rows of starts, durations and threads."""
        starts, ends, threads = steps[0], steps[0] + steps[1], steps[2]
        apart = (threads[1:] != threads[:-1]) | (starts[1:] != ends[:-1])
        self.steps = np.flatnonzero(np.append(True, apart)[: starts.size])  # The first of each visit.
        self.starts, self.threads = kernel_ints(starts[self.steps]), kernel_ints(threads[self.steps])
        self.ends = kernel_ints(ends[np.append(apart, True)[: starts.size]])
        self._reach = np.maximum.accumulate(self.ends)  # Visits can overlap where clocks disagree.
        self._thread_count = thread_count

    def _hops(self, window: Window, first: int, last: int, places: Ints) -> tuple[Ints, int]:
        """`places` is equal for threads that look alike on screen, and 0 for those that are not on it."""
        before = max(first - 1, 0)
        seen = places[self.threads[before : last + 1]]
        hops = np.flatnonzero(seen[1:] != seen[:-1]) + before + 1
        if hops.size and self.starts[hops[0]] < window.start:
            hops = hops[1:]
        if hops.size and self.ends[hops[-1] - 1] > window.end:
            hops = hops[:-1]
        if hops.size <= max(window.width // _PIXELS_EACH, 2):
            return hops, hops.size
        # Each cell keeps its first and last, so a visit that is longer than a cell keeps both of its own.
        # The cells are fixed in time, so a pan keeps them.
        cells = self.starts[hops] >> int(_PIXELS_APART * window.step).bit_length()
        apart = cells[1:] != cells[:-1]
        return hops[np.append(True, apart) | np.append(apart, True)], hops.size

    def lit(self, window: Window, lanes: Sequence[Sequence[int]]) -> Lit:
        """`lanes` lists the threads that each line on screen stands for. A thread may be in several."""
        pairs = sorted(
            {(t, lane) for lane, threads in enumerate(lanes) for t in threads if 0 <= t < self._thread_count}
        )
        threads, owned = map(kernel_ints, np.array(pairs, np.int64).reshape(-1, 2).T)
        firsts = np.searchsorted(threads, np.arange(self._thread_count + 1))
        first = int(np.searchsorted(self._reach, window.start, "right"))
        last = int(np.searchsorted(self.starts, window.end))
        shares, elsewhere = np.zeros((len(lanes), window.width)), np.full(window.width, NONE, np.int32)
        _cover(
            self.starts[first:last], self.ends[first:last], self.threads[first:last], window.start,
            window.step, firsts, owned, shares, elsewhere,
        )  # fmt: skip
        shades = np.where(shares > 0, np.rint(shares * SHADES).clip(1, SHADES), 0).astype(np.uint8)
        places = np.zeros(self._thread_count, np.int64)
        listed = np.unique(threads)
        places[listed] = owned[firsts[listed]] * len(lanes) + owned[firsts[listed + 1] - 1] + 1
        return Lit(shades, elsewhere, *self._hops(window, first, last, places))
