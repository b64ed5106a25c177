"""A track's contents in time order and in batches, cut to a window and filtered."""

from collections.abc import Iterator
from typing import NamedTuple, TypeVar

import numpy as np

from timeloom.formats.base.arrays import Flags, Ints
from timeloom.formats.base.jit import kernel
from timeloom.formats.model import FILTERED_INDEX, INHERIT, KIND_BITS, KIND_MASK, LEAVE, NONE
from timeloom.formats.query.arguments import block_arguments, call_strings
from timeloom.formats.query.replay import REGION
from timeloom.formats.query.slices import call_slices
from timeloom.formats.query.trace import Trace
from timeloom.formats.store.schema import Timed

_Timed = TypeVar("_Timed", bound=Timed)


class EventBatch(NamedTuple):
    times: Ints
    codes: Ints
    arguments: Ints | None = None  # For each event a row of the strings, or NONE. None if none has any.
    steps: Ints | None = None  # For each leave its Step. None where all are whole calls.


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

    def as_events(self, time: int, kind: int, strings: dict[int, int]) -> EventBatch:
        """`strings` are by depth."""
        depths = np.flatnonzero(self._stack != NONE)[:: -1 if kind & LEAVE else 1]
        arguments = np.array([strings.get(depth, NONE) for depth in depths.tolist()], np.int64)
        return EventBatch(
            np.full(depths.size, time),
            self._stack[depths] << KIND_BITS | kind,
            arguments if strings else None,
        )


def _cut_arguments(trace: Trace, track: int, time: int, leaving: int) -> dict[int, int]:
    """By depth, the string of the enter or of the leave of each call that a window's edge cuts."""
    nodes = trace.index.nodes
    if not 0 < time <= trace.duration or not any(
        nodes.arguments[blocks].any() for blocks in trace.index.tiers(track)[:1]
    ):
        return {}
    calls = np.array(call_slices(trace, track, time, time + 1, 1)[:4]).T.tolist()
    found = {call[2]: call_strings(trace, track, *call) for call in calls if call[0] < time}
    return {depth: strings[leaving] for depth, strings in found.items() if strings[leaving:]}


def event_batches(
    trace: Trace, track: int, window: tuple[int, int], dropped: Flags | None = None, closing: int = LEAVE
) -> Iterator[EventBatch]:
    """Balanced events. Leaves name their region here. Calls are cut at the window's edges.

    `closing` is the kind of the leaves at its end.
    """
    calls = _OpenCalls(np.zeros(len(trace.regions), np.bool_) if dropped is None else dropped)
    index = trace.index
    for place, block in enumerate(index.blocks(track, window)):
        events = index.events(block)
        first, last = np.searchsorted(events.time, window)
        if not place:
            calls.follow(np.append(index.stack(block)[:, REGION] << KIND_BITS, events.code[:first]))
            yield calls.as_events(window[0], INHERIT, _cut_arguments(trace, track, window[0], 0))
        codes = calls.follow(events.code[first:last])
        kept = codes != NONE
        strings = block_arguments(trace, block)[first:last][kept] if index.nodes.arguments[block] else None
        stored = events.code[first:last][kept]
        steps = (stored >> KIND_BITS) * (stored & LEAVE) if trace.knows_steps else None
        yield EventBatch(events.time[first:last][kept], codes[kept], strings, steps)
    leaves = calls.as_events(window[1], closing, _cut_arguments(trace, track, window[1], LEAVE))
    trace.store.check(not leaves.times.size or window[1] <= trace.duration, "a call never ends")
    yield leaves


def batches(trace: Trace, table: type[_Timed], track: int, window: tuple[int, int]) -> Iterator[_Timed]:
    """The Samples or Readings in the window. No batch is empty."""
    for block in trace.index.blocks(track, window):
        rows = trace.index.block(table, block)
        if rows := rows.where(slice(*np.searchsorted(rows.time, window))):
            yield rows
