"""Sorting more rows than fit into memory: sorted runs go to a temporary file, and are merged from there."""

import os
import tempfile
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import IO

import numpy as np
from numpy.typing import ArrayLike

from timeloom.formats.base.arrays import FOREVER, Ints
from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.base.jit import kernel

RUN = 1 << 18  # Rows.
_FEWEST = 256  # Rows that are read of a run at once.


@kernel
def _merge_sort(rows: Ints, order: Ints, spare: Ints) -> None:
    """Halves that are in order cost one comparison, and traces are nearly in order."""

    def after(one: int, other: int) -> bool:
        for column in range(rows.shape[1]):
            if rows[one, column] != rows[other, column]:
                return bool(rows[one, column] > rows[other, column])
        return False

    width = 1
    while width < order.size:
        for middle in range(width, order.size, 2 * width):
            if not after(order[middle - 1], order[middle]):
                continue
            right = min(width, order.size - middle)
            for place in range(right):
                spare[place] = order[middle + place]
            left = middle
            while right:
                if left > middle - width and after(order[left - 1], spare[right - 1]):
                    order[left + right - 1] = order[left - 1]
                    left -= 1
                else:
                    order[left + right - 1] = spare[right - 1]
                    right -= 1
        width *= 2


def _count_until(rows: Ints, bound: list[int]) -> int:
    """How many of the sorted rows do not come after `bound`, which may have fewer columns."""
    return bisect_right(range(len(rows)), bound, key=lambda row: rows[row, : len(bound)].tolist())


def _sorted(parts: list[Ints]) -> Ints:
    rows = np.concatenate(parts)
    order = np.arange(len(rows))
    _merge_sort(rows, order, np.empty_like(order))
    return rows.take(order, axis=0)


@contextmanager
def scratch_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise TimeloomError(
            f"cannot sort the events in {tempfile.gettempdir()}: {error.strerror}. "
            "Set TMPDIR to a folder with more free space."
        ) from None


class Sorter:
    """Rows of integers, which come back in lexicographic order. Here the first axis is the row."""

    def __init__(self, width: int) -> None:
        self.width = width
        self._waiting: list[Ints] = []
        self._held = 0
        self._file: IO[bytes] | None = None
        self._runs = [0]  # The rows at which they begin and end.

    def close(self) -> None:
        self._waiting = []
        if self._file:
            self._file.close()

    def add(self, rows: ArrayLike) -> None:
        table = np.asarray(rows, np.int64).reshape(-1, self.width)
        if table.size:
            self._waiting.append(table)
            self._held += len(table)
            if self._held >= RUN:
                self._spill()

    def add_columns(self, *columns: ArrayLike) -> None:
        self.add(np.stack(np.broadcast_arrays(*columns), axis=1))

    def _spill(self) -> None:
        with scratch_errors():
            self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
            self._file.write(_sorted(self._waiting).data)
            self._file.flush()
        self._runs.append(self._runs[-1] + self._held)
        self._waiting, self._held = [], 0

    def _read(self, first: int, count: int) -> Ints:
        assert self._file
        rows = np.empty((count, self.width), np.int64)
        os.preadv(self._file.fileno(), [rows.data], first * rows.strides[0])
        return rows

    def batches(self) -> Iterator[Ints]:
        """May be called again, once nothing more is added."""
        if not self._file:
            if self._waiting:
                self._waiting = [_sorted(self._waiting)]
                yield self._waiting[0]
            return
        if self._waiting:
            self._spill()
        places, ends = self._runs[:-1], self._runs[1:]
        share = max(_FEWEST, 2 * RUN // len(ends))
        heads = [np.empty((0, self.width), np.int64)] * len(ends)
        while True:
            for run, head in enumerate(heads):
                if len(head) <= share // 2 and (count := min(share - len(head), ends[run] - places[run])):
                    heads[run] = np.concatenate([head, self._read(places[run], count)])
                    places[run] += count
            if not (lasts := [head[-1].tolist() for head in heads if len(head)]):
                return
            # No row that is still on disk comes before the least of the last rows read.
            bound, parts = min(lasts), []
            for run, head in enumerate(heads):
                if count := _count_until(head, bound):
                    parts.append(head[:count])
                    heads[run] = head[count:]
            yield parts[0] if len(parts) == 1 else _sorted(parts)

    def rows(self) -> Iterator[list[int]]:
        for batch in self.batches():
            for first in range(0, len(batch), 10_000):
                yield from batch[first : first + 10_000].tolist()


def in_batches(rows: Iterator[tuple[int, ...]]) -> Iterator[Ints]:
    while batch := list(islice(rows, 10_000)):
        yield np.array(batch)


class Cursor:
    """Reads on through a sorter whose first columns are a track and a time."""

    def __init__(self, sorter: Sorter) -> None:
        self._batches = sorter.batches()
        self._rows = next(self._batches, None)

    def until(self, track: int, time: int = FOREVER) -> Iterator[Ints]:
        """The rows that have not been taken yet, up to and including this time of this track."""
        while self._rows is not None and (count := _count_until(self._rows, [track, time])):
            rows = self._rows
            self._rows = rows[count:] if count < len(rows) else next(self._batches, None)
            yield rows[:count]

    def skip_to(self, track: int) -> None:
        for _ in self.until(track - 1):
            pass
