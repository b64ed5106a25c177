"""Sharing out a wait for a lock among the threads that held it meanwhile."""

from array import array
from bisect import bisect_right

import numpy as np

from timeloom.formats.base.arrays import Ints
from timeloom.formats.base.jit import kernel

_SLICES = 4  # Of a wait whose parts are too many to keep.
_LONG_SHARE = 16  # A part that takes more than one in so many of its wait is always kept as it is.


@kernel
def _parts(holds: Ints, since: int, waiter: int, reading: bool) -> Ints:
    """Rows of an end and a thread, which follow one another from `since`. `waiter` stands for no holder.

    `holds` has rows of start, end, thread and whether it read, by end. Those that overlap share their time.
    """
    holds = holds[(holds[:, 2] != waiter) & ((holds[:, 3] == 0) | (not reading))]
    count = len(holds)
    starts = np.maximum(holds[:, 0], since)
    order = np.argsort(starts, kind="mergesort")
    parts, share_at_start = np.empty((2 * count, 2), np.int64), np.zeros(count)
    made = begun = 0
    now, share, given = since, 0.0, 0.0  # `share` is what a thread that had always held it would be due.
    for ended in range(count):
        while begun < count and starts[order[begun]] <= holds[ended, 1]:
            start = starts[order[begun]]
            if begun > ended:
                share += (start - now) / (begun - ended)
            elif start > now:
                given = float(start - since)
                parts[made] = start, waiter
                made += 1
            now, share_at_start[order[begun]] = start, share
            begun += 1
        share += (holds[ended, 1] - now) / (begun - ended)
        now = holds[ended, 1]
        given += share - share_at_start[ended]
        if made and parts[made - 1, 1] == holds[ended, 2]:
            made -= 1
        parts[made] = min(now, since + round(given)), holds[ended, 2]
        made += 1
    return parts[:made]


@kernel
def _fewer(parts: Ints, since: int, waiter: int, debts: Ints) -> Ints:
    """Each run of short parts goes whole to the one of its threads that is owed most.

    `debts` carries to later waits what each thread has been spared, so that its sum comes out right.
    Its last entry is for no holder.
    """
    whole, made, first, begin = parts[-1, 0] - since, 0, 0, since
    fewer = np.empty_like(parts)
    slots = np.where(parts[:, 1] == waiter, len(debts) - 1, parts[:, 1])
    for row in range(len(parts)):
        end = parts[row, 0]
        length = end - (parts[row - 1, 0] if row else since)
        debts[slots[row]] += length
        if (
            row + 1 == len(parts)
            or (end - begin) * _SLICES >= whole
            or max(length, parts[row + 1, 0] - end) * _LONG_SHARE > whole
        ):
            chosen = first + np.argmax(debts[slots[first : row + 1]])
            debts[slots[chosen]] -= end - begin
            fewer[made] = end, parts[chosen, 1]
            made, first, begin = made + 1, row + 1, end
    return fewer[:made]


class Holds:
    """Who has held one lock, since the oldest wait for it began."""

    __slots__ = ("_last_write", "_rows", "_taken")

    def __init__(self) -> None:
        self._rows = array("q")
        self._taken: dict[int, int] = {}
        self._last_write = 0

    @property
    def last_release(self) -> int:
        return self._rows[-3] if self._rows else -1

    def take(self, thread: int, time: int) -> None:
        self._taken[thread] = time

    def release(self, thread: int, time: int, by_reader: bool) -> int:
        """Gives the hold's start. A thread that was not seen to take the lock had it as long as it can."""
        start = self._start(thread, self._last_write if by_reader else self.last_release, time)
        self._rows.extend((start, time, thread, by_reader))
        self._taken.pop(thread, None)
        self._last_write = self._last_write if by_reader else time
        return start

    def _start(self, thread: int, earliest: int, time: int) -> int:
        return min(time, max(earliest, self._taken.get(thread, 0)))

    def _first_after(self, time: int) -> int:
        return 4 * bisect_right(range(1, len(self._rows), 4), time, key=self._rows.__getitem__)

    def forget_before(self, time: int) -> None:
        if 2 * (first := self._first_after(time)) > len(self._rows) > 4:
            del self._rows[: first - 4]

    def parts(self, since: int, waiter: int, reading: bool, held: tuple[int, int] | None) -> Ints:
        """Rows of an end and a thread. `held` is the end of the wait, and a thread that had not let go."""
        rows = self._rows[self._first_after(since) :]
        if held:
            end, thread = held
            rows.extend((self._start(thread, self.last_release, end), end, thread, False))
        return _parts(np.frombuffer(rows, np.int64).reshape(-1, 4), since, waiter, reading)


class Allowance:
    """Keeps the number of links in step with the number of turns, however long the queues are."""

    def __init__(self) -> None:
        self._links = 1 << 14
        self._debts = np.zeros(1, np.int64)

    def add_turn(self) -> None:
        self._links += 2

    def fitted(self, parts: Ints, since: int, waiter: int, threads: int) -> Ints:
        if len(parts) <= _SLICES:
            return parts
        if len(parts) <= self._links:
            self._links -= len(parts)
            return parts
        if threads >= len(self._debts):
            self._debts = np.insert(self._debts, -1, np.zeros(threads, np.int64))
        return _fewer(parts, since, waiter, self._debts)
