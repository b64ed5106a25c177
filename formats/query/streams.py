"""A track's contents in time order and in batches, cut to a window and filtered."""

from collections.abc import Iterator

import numpy as np

from timeloom.formats.base.arrays import Flags, Ints
from timeloom.formats.base.jit import kernel
from timeloom.formats.model import FILTERED_INDEX, INHERIT, KIND_BITS, KIND_MASK, LEAVE, NONE
from timeloom.formats.query.replay import REGION
from timeloom.formats.query.trace import Trace


def blocks_in(trace: Trace, track: int, window: tuple[int, int]) -> list[int]:
    blocks: list[int] = trace.index.cover(track, *window, lambda nodes: nodes < 0).blocks.tolist()
    return blocks


@kernel
def _follow(codes: Ints, stack: Ints, depth: int, dropped: Flags, kept: Ints) -> int:
    """`stack` has each open call's region, or NONE for a dropped one. Returns the new depth."""
    for event in range(codes.size):
        kind, region = codes[event] & KIND_MASK, codes[event] >> KIND_BITS
        if not kind & LEAVE:
            if dropped[region]:
                region = NONE if depth else FILTERED_INDEX
            stack[depth] = region
            depth += 1
        elif depth:
            depth -= 1
            region = stack[depth]
        else:
            region = NONE
        kept[event] = NONE if region == NONE else region << KIND_BITS | kind
    return depth


class _OpenCalls:
    def __init__(self, dropped: Flags) -> None:
        self._dropped = dropped
        self._stack: Ints = np.empty(0, np.int64)

    def follow(self, codes: Ints) -> Ints:
        """The codes with the regions of leaves filled in, and NONE for the events that are dropped."""
        stack, kept = np.concatenate([self._stack, codes]), np.empty_like(codes)
        self._stack = stack[
            : _follow(np.ascontiguousarray(codes), stack, self._stack.size, self._dropped, kept)
        ]
        return kept

    def as_events(self, time: int, kind: int) -> tuple[Ints, Ints]:
        regions = self._stack[self._stack != NONE][:: -1 if kind & LEAVE else 1]
        return np.full(regions.size, time), regions << KIND_BITS | kind


def event_batches(
    trace: Trace, track: int, window: tuple[int, int], dropped: Flags | None = None
) -> Iterator[tuple[Ints, Ints]]:
    """Balanced times and codes. Leaves name their region here. Calls are cut at the window's edges."""
    calls = _OpenCalls(np.zeros(len(trace.regions), np.bool_) if dropped is None else dropped)
    for place, block in enumerate(blocks_in(trace, track, window)):
        times, codes = trace.index.events(block)
        first, last = np.searchsorted(times, window)
        if not place:
            calls.follow(np.append(trace.index.stack(block)[:, REGION] << KIND_BITS, codes[:first]))
            yield calls.as_events(window[0], INHERIT)
        kept = calls.follow(codes[first:last])
        yield times[first:last][kept != NONE], kept[kept != NONE]
    times, codes = calls.as_events(window[1], LEAVE)
    trace.store.check(not times.size or window[1] <= trace.duration, "a call never ends")
    yield times, codes


def sample_batches(trace: Trace, track: int, window: tuple[int, int]) -> Iterator[Ints]:
    """Rows of time, stack, value, depth, below and location."""
    for block in blocks_in(trace, track, window):
        rows = trace.index.samples(block)
        yield rows[:, slice(*np.searchsorted(rows[0], window))]
