"""A table that may not fit in memory, kept in a scratch folder."""

import itertools
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from timeloom.formats.base.arrays import Ints, joined

BATCH = 1 << 16  # Rows.


class Spill:
    """Rows come back in the order in which they were added. No file stays open."""

    def __init__(self, folder: Path, columns: int) -> None:
        self._folder, self._columns = folder, columns
        with tempfile.NamedTemporaryFile(dir=folder, delete=False) as file:
            self._path = Path(file.name)
        self.size = 0

    def add(self, rows: Ints) -> None:
        if rows.size:
            with self._path.open("ab") as file:
                file.write(rows.T.tobytes())
            self.size += rows.shape[1]

    def batches(self) -> Iterator[Ints]:
        for first in range(0, self.size, BATCH):
            count, offset = min(BATCH, self.size - first) * self._columns, first * self._columns * 8
            values = np.fromfile(self._path, np.int64, count, offset=offset)
            yield np.ascontiguousarray(values.reshape(-1, self._columns).T)

    def whole(self) -> Ints:
        return joined(list(self.batches()), self._columns)

    def discard(self) -> None:
        self._path.unlink()
        self.size = 0

    def dealt(self, count: int, hand: Callable[[Ints], Ints]) -> "list[Spill]":
        """Moves each row to the one of `count` new tables that `hand` gives for it."""
        if count == 1:
            return [self]
        parts = [Spill(self._folder, self._columns) for _ in range(count)]
        for rows in self.batches():
            hands = hand(rows)
            order = np.argsort(hands, kind="stable")
            edges = np.searchsorted(hands[order], np.arange(count + 1)).tolist()
            for part, (first, last) in zip(parts, itertools.pairwise(edges), strict=True):
                part.add(rows[:, order[first:last]])
        self.discard()
        return parts
