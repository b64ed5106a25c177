"""Packing slices that belong to no thread's stack onto as few lanes as they need."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from heapq import heappop, heappush
from typing import NamedTuple

from timeloom.formats.build.builder import Builder
from timeloom.formats.foreign.reading.limits import MOST_LANES, check_count, check_depth
from timeloom.formats.foreign.reading.source import Source
from timeloom.formats.model import KIND_BITS, LEAVE, NONE, UNFINISHED


class FreeLanes:
    """Slices come in the order of their starts, and take the first lane that is free."""

    def __init__(self, new_lane: Callable[[], int]) -> None:
        self._new_lane = new_lane
        self._busy: list[tuple[int, int]] = []
        self._free: list[int] = []

    def take(self, start: int, end: int) -> int:
        while self._busy and self._busy[0][0] <= start:
            heappush(self._free, heappop(self._busy)[1])
        lane = heappop(self._free) if self._free else self._new_lane()
        heappush(self._busy, (end, lane))
        return lane


class Slice(NamedTuple):
    start: int
    end: int
    region: int
    string: int = NONE  # Its arguments.
    unfinished: bool = False
    nests: bool = False  # Whether it may lie in another such slice, as a callee does.


def add_packed(
    source: Source, builder: Builder, slices: Iterable[Slice], metric: int, new_lane: Callable[[int], int]
) -> None:
    """Those that nest share one lane. `new_lane` makes the builder's thread for the lane of a number."""
    events = defaultdict[int, list[int]](list)  # For each lane: time, code and string by turns.
    free, opened = FreeLanes(lambda: len(events) + 1), list[Slice]()

    def leave(lane: int, each: Slice) -> None:
        events[lane] += each.end, UNFINISHED if each.unfinished else LEAVE, NONE

    for each in sorted(slices, key=lambda each: (each.start, -each.end)):
        while opened and opened[-1].end <= each.start:
            leave(0, opened.pop())
        nested = each.nests and (not opened or each.end <= opened[-1].end)
        lane = 0 if nested else free.take(each.start, each.end)
        events[lane] += each.start, each.region << KIND_BITS, each.string
        if nested:
            opened.append(each)
            check_depth(source, len(opened))
        else:
            leave(lane, each)
        check_count(source, len(events), MOST_LANES, "slices at once")
    while opened:
        leave(0, opened.pop())
    for number, (_, rows) in enumerate(sorted(events.items()), 1):
        builder.add_events(thread := new_lane(number), rows[::3], rows[1::3], metric, rows[2::3])
        builder.end_thread(thread)
