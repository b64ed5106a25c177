"""Async slices belong to no thread's stack, so they are laid out on made-up threads of their process."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from functools import cache
from itertools import groupby, islice
from operator import itemgetter

import numpy as np
from sortedcontainers import SortedList

from timeloom.formats.base.arrays import FOREVER
from timeloom.formats.build.builder import Builder
from timeloom.formats.foreign.chrome import notices
from timeloom.formats.foreign.chrome.collecting import Collection
from timeloom.formats.foreign.chrome.nesting import CODE_MASK, UNNAMED
from timeloom.formats.foreign.chrome.sorting import Sorter
from timeloom.formats.model import KIND_BITS, KIND_MASK, LEAVE, UNFINISHED, UNKNOWN_INDEX

_BATCH = 10_000
_SEARCHED = 1000  # Open slices of one id among which an end looks for its name.
_HEADER = -FOREVER  # In place of a slice's start, so that it sorts first.


def _families(collection: Collection, builder: Builder, last: int) -> Iterator[tuple[int, ...]]:
    """A family is the slices of one id from when one opens until none is open, and stays on one lane.

    Rows are the family's start, tag and thread, then a slice's start, end and tag; or _HEADER and its end.
    """
    for _, edges in groupby(collection.async_edges.rows(), itemgetter(0)):
        opened: list[tuple[int, int, int]] = []  # Region, start and tag.
        family = (0, 0, 0)
        for _, time, tag, thread in edges:
            region = (tag & CODE_MASK) >> KIND_BITS
            if not tag & LEAVE:
                family = family if opened else (time, tag, thread)
                opened.append((region, time, tag if region != UNNAMED else tag | UNKNOWN_INDEX << KIND_BITS))
            elif not opened:
                builder.note(notices.NO_BEGINNING)
            else:
                places = range(len(opened) - 1, max(-1, len(opened) - _SEARCHED), -1)
                place = next((place for place in places if region in (UNNAMED, opened[place][0])), -1)
                builder.note(notices.RENAMED, place < 0)
                _, start, began = opened.pop(place)
                yield *family, start, time, began | (tag & KIND_MASK == UNFINISHED)
                if not opened:
                    yield *family, _HEADER, time, 0
        for _, start, began in opened:
            yield *family, start, last, began | LEAVE
        if opened:
            yield *family, _HEADER, last, 0


class _Lanes:
    """Those of one process. Families come in the order of their starts, and take the first that is free."""

    def __init__(self) -> None:
        self._busy: SortedList[tuple[int, int]] = SortedList()
        self._free: SortedList[int] = SortedList()

    def take(self, start: int, end: int) -> int:
        while self._busy and self._busy[0][0] <= start:
            self._free.add(self._busy.pop(0)[1])
        lane = self._free.pop(0) if self._free else len(self._busy)
        self._busy.add((end, lane))
        return lane


def _placed(collection: Collection, families: Sorter) -> Iterator[tuple[int, ...]]:
    processes: dict[int | str, _Lanes] = defaultdict(_Lanes)
    lane_of = cache(collection.threads.lane)
    lane = 0
    for first, _, thread, start, end, tag in families.rows():
        if start == _HEADER:
            pid = collection.threads.keys[thread][0]
            lane = lane_of(pid, processes[pid].take(first, end))
        else:
            yield lane, start, -end, tag


def lay_out(collection: Collection, builder: Builder) -> None:
    """Move the async slices among the others. One with no end lasts until the trace ends."""
    with closing(Sorter(6)) as families:
        rows = _families(collection, builder, int(collection.threads.ends.max()))
        while batch := list(islice(rows, _BATCH)):
            families.add(batch)
        collection.async_edges.close()
        rows = _placed(collection, families)
        while batch := list(islice(rows, _BATCH)):
            slices = np.array(batch)
            collection.threads.saw(slices[:, 0], slices[:, 1], -slices[:, 2])
            collection.slices.add(slices)
    collection.sliced |= collection.threads.lanes
