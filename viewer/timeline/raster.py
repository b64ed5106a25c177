"""Turns calls and samples into rasters: one line for each level of a flame chart, one column a pixel."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from timeloom.formats.base.jit import kernel
from timeloom.formats.model import NONE

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Raster = NDArray[np.int32]

WIDE = 3  # Pixels from which a slice is drawn as a box of its own. Thinner ones are muted.


def kernel_ints(values: ArrayLike) -> Ints:
    """One array type for the kernels, so that each is compiled once."""
    return np.require(values, np.int64, ["C", "W"])


@dataclass(frozen=True, slots=True)
class Window:
    """The times [start, end), spread over `width` pixels."""

    start: int
    end: int
    width: int

    @property
    def step(self) -> float:
        """Nanoseconds in a pixel."""
        return (self.end - self.start) / self.width

    @property
    def resolution(self) -> int:
        return max(1, int(self.step))

    def pixels(self, times: Ints) -> Floats:
        return (times - self.start) / self.step

    def columns(self, starts: Ints, ends: Ints) -> tuple[Ints, Ints]:
        """The columns [left, right) of each span. However short, a span in the window has one."""
        left = np.floor(self.pixels(starts))
        right = np.maximum(np.floor(self.pixels(ends)), left + 1)
        return np.clip(left, 0, self.width).astype(np.int64), np.clip(right, 0, self.width).astype(np.int64)


@kernel
def paint_calls(owner: Raster, left: Ints, right: Ints, depth: Ints, duration: Ints) -> None:
    """Write each call's index into its cells. Of several calls in one cell, the longest stays."""
    for call in range(len(left)):
        level = depth[call]
        if 0 <= level < owner.shape[0]:
            for x in range(left[call], right[call]):
                rival = owner[level, x]
                if rival == NONE or duration[call] > duration[rival]:
                    owner[level, x] = call


@kernel
def hang_samples(
    frames: Raster,
    anchors: Ints,
    owner: Raster,
    calls: tuple[Ints, Ints, Ints],
    wide: NDArray[np.bool_],
    samples: tuple[Ints, Ints, Ints, Ints, Ints, Ints],
    parent: Ints,
    region: Ints,
) -> None:
    """Write the stack nodes that hang under each sample's innermost open region into `frames`.

    A sample takes only columns in which that region is the deepest call drawn, so it never appears
    under a call that it was not taken in. `anchors` gets the wide call that each column hangs from.
    """
    call_start, call_end, call_region = calls
    time, left, right, stack, depth, below = samples
    levels = frames.shape[0]
    for sample in range(len(time)):
        top = depth[sample]
        if below[sample] <= 0 or not 0 <= top < levels:
            continue
        innermost = stack[sample]
        for _ in range(below[sample]):
            if innermost != NONE:
                innermost = parent[innermost]
        for x in range(left[sample], right[sample]):
            if owner[top, x] != NONE or frames[top, x] != NONE:
                continue
            if top > 0:
                call = owner[top - 1, x]
                if call == NONE or innermost == NONE or call_region[call] != region[innermost]:
                    continue
                if wide[call]:
                    if not call_start[call] <= time[sample] <= call_end[call]:
                        continue
                    anchors[x] = call
            node = stack[sample]
            level = top + below[sample] - 1
            while level >= top and node != NONE:
                if level < levels and owner[level, x] == NONE:
                    frames[level, x] = node
                node = parent[node]
                level -= 1


@kernel
def lift_runs(frames: Raster, anchors: Ints) -> Ints:
    """Move the wide runs of one node under one call out of `frames`, as rows (level, left, right, node)."""
    levels, width = frames.shape
    runs = np.empty((levels * (width // WIDE), 4), np.int64)
    count = 0
    for level in range(levels):
        left = 0
        while left < width:
            node = frames[level, left]
            right = left + 1
            while right < width and frames[level, right] == node and anchors[right] == anchors[left]:
                right += 1
            if node != NONE and right - left >= WIDE:
                runs[count, 0] = level
                runs[count, 1] = left
                runs[count, 2] = right
                runs[count, 3] = node
                count += 1
                for x in range(left, right):
                    frames[level, x] = NONE
            left = right
    return runs[:count]


def sample_spans(times: Ints, interval: int, resolution: int) -> tuple[Ints, Ints]:
    """The time that each sample stands for: up to its neighbour, unless the thread paused in between.

    `interval` is the usual time between samples. Of samples closer than `resolution` only some are given.
    """
    starts, ends = times - interval // 2, times + (interval + 1) // 2
    gaps = np.diff(times)
    joined = gaps <= interval * 3 // 2 + 2 * resolution
    middles = (times[:-1] + gaps // 2)[joined]
    ends[:-1][joined] = middles
    starts[1:][joined] = middles
    return starts, ends


def coverage(left: Ints, right: Ints, width: int) -> Ints:
    """How many of the spans [left, right) cover each column."""
    edges = np.bincount(left, minlength=width + 1) - np.bincount(right, minlength=width + 1)
    return np.cumsum(edges[:width], dtype=np.int64)


def rates(times: Ints, totals: Floats, window: Window) -> Floats:
    """A growing total's mean growth a second in each column; NaN beyond its readings and where it fell."""
    if len(times) < 2:
        return np.full(window.width, np.nan)
    places = window.pixels(times)
    edges = np.arange(window.width + 1).clip(places[0], places[-1])
    # Counting from the window's start keeps the digits of a small growth in a large total.
    totals = totals - totals[max(int(np.searchsorted(places, 0)) - 1, 0)]
    growth, seconds = np.diff(np.interp(edges, places, totals)), np.diff(edges) * window.step / 1e9
    found: Floats = np.full(window.width, np.nan)
    np.divide(growth, seconds, out=found, where=(seconds > 0) & (growth >= 0))
    return found
