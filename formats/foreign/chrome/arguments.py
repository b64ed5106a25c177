"""The `args` of events. Their text goes to the builder at once, and a scratch file says whose each is."""

import os
import tempfile
from collections import deque
from itertools import compress, repeat
from typing import IO

import msgspec
import numpy as np

from timeloom.formats.base.arrays import Ints
from timeloom.formats.build.builder import Builder
from timeloom.formats.foreign.chrome import notices
from timeloom.formats.foreign.chrome.document import UNREADABLE, mended, parsed
from timeloom.formats.foreign.chrome.nesting import ORDER_SHIFT
from timeloom.formats.foreign.chrome.sorting import scratch_errors
from timeloom.formats.model import LEAVE, NONE


def _cells(tags: Ints) -> Ints:
    cells: Ints = 2 * np.abs(tags >> ORDER_SHIFT) + (tags & LEAVE)
    return cells


class Arguments:
    """Each order has two cells, for an enter and a leave. A cell holds a string's index plus one."""

    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self._file: IO[bytes] | None = None
        self._size = 0  # Cells.

    def close(self) -> None:
        if self._file:
            self._file.close()

    def _table(self, cells: Ints) -> np.ndarray:
        """It is mapped anew for each batch, so that its pages do not stay in memory."""
        with scratch_errors():
            self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
            if (lacking := int(cells.max(initial=0)) + 1 - self._size) > 0:
                os.posix_fallocate(self._file.fileno(), 8 * self._size, 8 * lacking)
                self._size += lacking
            return np.memmap(self._file, np.int64, "r+", shape=self._size)

    def add(self, tags: Ints, text: bytes, spans: Ints) -> None:
        values = [text[start:end] for start, end in zip(*spans.T.tolist(), strict=True)]
        if not values:
            return
        distinct = list(dict.fromkeys(values))
        try:
            deque(map(msgspec.json.decode, distinct), 0)
            valid = distinct
        except UNREADABLE:
            valid = [value if parsed(value) is not None else mended(value) for value in distinct]
        strings = self._builder.strings(list(map(bytes.decode, filter(None, valid))))
        rows = dict(zip(compress(distinct, valid), strings, strict=True))
        found, cells = np.fromiter(map(rows.get, values, repeat(NONE)), np.int64), _cells(tags)
        self._builder.note(notices.BAD_ARGUMENTS, int(np.count_nonzero(found == NONE)))
        self._table(cells)[cells] = found + 1

    def joined(self, slices: Ints) -> Ints:
        """Slices without their last column, the tag of their end. Its arguments go to their own leaves."""
        if self._file:
            ends, leaves = _cells(slices[:, -1] | LEAVE), _cells(slices[:, -2] | LEAVE)
            table = self._table(np.append(ends, leaves))
            table[leaves] = table[ends]
        return slices[:, :-1]

    def of(self, tags: Ints) -> Ints | None:
        """As the builder takes them."""
        return self._table(cells := _cells(tags))[cells] - 1 if self._file else None
