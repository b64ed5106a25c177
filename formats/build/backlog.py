"""Rows in time order that wait to become a block."""

from collections import deque

import numpy as np

from timeloom.formats.base.arrays import Ints


class Backlog:
    """A queue of rows, kept as the batches in which they came. The first column is the time."""

    def __init__(self, columns: int) -> None:
        self._columns = columns
        self._batches: deque[tuple[Ints, ...]] = deque()
        self.size = 0
        self.latest = 0

    def add(self, times: Ints, *others: Ints) -> int:
        """Returns how many rows had to be moved later to keep the order."""
        moved = 0
        if times[0] < self.latest or (times[1:] < times[:-1]).any():
            ordered = np.maximum.accumulate(np.maximum(times, self.latest))
            moved, times = int(np.count_nonzero(ordered != times)), ordered
        self._batches.append((times, *others))
        self.size += times.size
        self.latest = int(times[-1])
        return moved

    def before(self, time: int) -> int:
        """How many rows are earlier than `time`."""
        if time > self.latest:
            return self.size
        count = 0
        for times, *_ in self._batches:
            if times[-1] >= time:
                return count + int(np.searchsorted(times, time))
            count += times.size
        return count

    def peek(self, count: int) -> tuple[Ints, ...]:
        """The columns of the first rows. Batches that they span are joined for good."""
        if not count:
            return tuple(np.empty((self._columns, 0), np.int64))
        if self._batches[0][0].size < count:
            pieces, wanted = [], count
            while wanted:
                pieces.append(self._pop(wanted))
                wanted -= pieces[-1][0].size
            self._batches.appendleft(tuple(map(np.concatenate, zip(*pieces, strict=True))))
        return tuple(column[:count] for column in self._batches[0])

    def take(self, count: int) -> tuple[Ints, ...]:
        rows = self.peek(count)
        if count:
            self._pop(count)
        self.size -= count
        return rows

    def _pop(self, most: int) -> tuple[Ints, ...]:
        batch = self._batches.popleft()
        if batch[0].size > most:
            self._batches.appendleft(tuple(column[most:] for column in batch))
        return tuple(column[:most] for column in batch)

    def compact(self) -> None:
        """Copy the rows, as a few of them may keep a large batch alive."""
        if self.size:
            self._batches = deque([tuple(column.copy() for column in self.peek(self.size))])
