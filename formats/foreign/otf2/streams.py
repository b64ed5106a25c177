"""The records that go beside each thread's enters and leaves in an export."""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator
from operator import itemgetter

import numpy as np

from timeloom.formats.base.arrays import Ints
from timeloom.formats.foreign.otf2.records import Kind, Record
from timeloom.formats.perf.records import groups


def rows(*columns: Ints | int) -> Iterator[Record]:
    """Sorted by the first column, and made into tuples a few at a time."""
    table = np.array(np.broadcast_arrays(*columns))
    table = table[:, np.argsort(table[0], kind="stable")]
    for start in range(0, table.shape[1], 1 << 14):
        yield from zip(*table[:, start : start + (1 << 14)].tolist(), strict=True)


class Streams:
    """At equal times, what ends a call's work comes `before` the events, and what begins it `after` them."""

    def __init__(self) -> None:
        self.before: dict[int, list[Iterable[Record]]] = defaultdict(list)
        self.after: dict[int, list[Iterable[Record]]] = defaultdict(list)

    def add(self, threads: Ints, times: Ints, kind: Kind | Ints, *fields: Ints | int, after: bool) -> None:
        """Rows of equal time keep their order. Fields beyond those of a row's kind are ignored."""
        columns = np.broadcast_arrays(times, kind, *fields)
        for own in groups(threads):
            streams = (self.after if after else self.before)[int(threads[own[0]])]
            streams.append(rows(*(column[own] for column in columns)))

    def around(self, thread: int, events: Iterable[Record]) -> Iterator[Record]:
        streams = *self.before.pop(thread, ()), events, *self.after.pop(thread, ())
        return heapq.merge(*streams, key=itemgetter(0))
