"""Lanes for what fits no thread's stack: async slices, and slices that overlap without nesting."""

from collections.abc import Iterator
from contextlib import closing
from functools import cache
from itertools import groupby
from operator import itemgetter

import numpy as np

from timeloom.formats.base.arrays import FOREVER, Flags, Ints
from timeloom.formats.build.builder import Builder
from timeloom.formats.foreign.chrome import notices
from timeloom.formats.foreign.chrome.collecting import Collection
from timeloom.formats.foreign.chrome.nesting import CODE_MASK, UNNAMED
from timeloom.formats.foreign.chrome.sorting import Sorter, in_batches
from timeloom.formats.foreign.chrome.threads import ThreadTable
from timeloom.formats.foreign.reading.packing import FreeLanes
from timeloom.formats.model import (
    KIND_BITS,
    KIND_MASK,
    LEAVE,
    NONE,
    UNFINISHED,
    UNKNOWN_INDEX,
    Lane,
    LaneKind,
)

_SEARCHED = 1000  # Open slices of one id among which an end looks for its name.
_HEADER = -FOREVER  # In place of a slice's start, so that it sorts first.


def _families(collection: Collection, builder: Builder, last: int) -> Iterator[tuple[int, ...]]:
    """A family is the slices of one id from when one opens until none is open, and stays on one lane.

    Rows are the family's start, tag and thread, then a slice's start, end, tag and the tag of its end; or
    _HEADER and the family's end.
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
                yield *family, start, time, began | (tag & KIND_MASK == UNFINISHED), tag
                if not opened:
                    yield *family, _HEADER, time, 0, 0
        for _, start, began in opened:
            yield *family, start, last, began | LEAVE, 0
        if opened:
            yield *family, _HEADER, last, 0, 0


class Lanes:
    """Those of a process or a thread. Families come in the order of their starts, and take the first free."""

    def __init__(self, threads: ThreadTable, pid: int | str, lane: Lane) -> None:
        self._threads, self._free, self._latest = (
            threads,
            FreeLanes(lambda: threads.new_lane(pid, lane)),
            NONE,
        )

    def take(self, start: int, end: int) -> int:
        self._latest = self._free.take(start, end)
        return self._latest

    def move(self, sorter: Sorter, slices: Ints, firsts: Flags) -> None:
        """`firsts` says which slices begin a family."""
        lanes = [self._latest, *(self.take(start, -end) for start, end in slices[firsts, 1:3].tolist())]
        slices[:, 0] = np.array(lanes)[np.cumsum(firsts)]
        self._threads.saw(
            slices[:, 0], slices[:, 1], np.where(slices[:, 3] & LEAVE, slices[:, 1], -slices[:, 2])
        )
        sorter.add(slices)


def _placed(threads: ThreadTable, families: Sorter) -> Iterator[tuple[int, ...]]:
    lanes_of = cache(lambda pid: Lanes(threads, pid, Lane(LaneKind.ASYNC)))
    lane = 0
    for first, _, thread, start, end, tag in families.rows():
        if start == _HEADER:  # An export names the lane.
            lane = thread if thread in threads.lanes else lanes_of(threads.keys[thread][0]).take(first, end)
        else:
            yield lane, start, -end, tag


def lay_out(collection: Collection, builder: Builder) -> None:
    """Move the async slices among the others. One with no end lasts until the trace ends."""
    with closing(Sorter(6)) as families:
        for rows in in_batches(_families(collection, builder, int(collection.threads.ends.max()))):
            families.add(collection.arguments.joined(rows))
        collection.async_edges.close()
        for slices in in_batches(_placed(collection.threads, families)):
            collection.threads.saw(slices[:, 0], slices[:, 1], -slices[:, 2])
            collection.slices.add(slices)
            collection.sliced.update(slices[:, 0].tolist())
