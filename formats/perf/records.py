"""Splits bytes into perf records, and reads one field of many records at a time."""

from dataclasses import dataclass
from mmap import mmap

import numpy as np
from numpy.typing import NDArray

from timeloom.formats.base.errors import DamagedError
from timeloom.formats.base.jit import kernel
from timeloom.formats.perf.abi import Record

Ints = NDArray[np.int64]

_TRACING_DATA, _AUXTRACE = int(Record.TRACING_DATA), int(Record.AUXTRACE)


def damaged(what: str) -> DamagedError:
    return DamagedError(f"the perf data is damaged: {what}. Record it again.")


@kernel
def _walk(data: NDArray[np.uint8], start: int, end: int, offsets: Ints) -> tuple[int, int]:
    count = 0
    while start + 8 <= end and count < len(offsets):
        size = np.int64(data[start + 6]) + 256 * np.int64(data[start + 7])
        if size < 8 or start + size > end:
            break
        # Two kinds are followed by data that their size leaves out.
        if size >= 12 and data[start + 1] == 0 and (data[start] == _TRACING_DATA or data[start] == _AUXTRACE):
            for place in range(4):
                size += np.int64(data[start + 8 + place]) << 8 * place
            if start + size > end:
                break
        offsets[count] = start
        count += 1
        start += size  # type: ignore[assignment]
    return count, start


def spans(starts: Ints, lengths: Ints, step: int = 1) -> Ints:
    """start, start + step, ... for each start and length, joined."""
    firsts = np.cumsum(lengths) - lengths
    bases: Ints = np.repeat(starts - step * firsts, lengths)
    return bases + step * np.arange(len(bases), dtype=np.int64)


def groups(*keys: Ints) -> list[Ints]:
    """The rows that agree in all keys, each group in its original order."""
    order = np.lexsort(keys)
    changes = np.any([np.diff(key[order]) != 0 for key in keys], axis=0)
    return np.split(order, np.flatnonzero(changes) + 1) if len(order) else []


@dataclass(frozen=True, slots=True)
class Records:
    """Whole records in a buffer."""

    data: bytes | mmap
    offsets: Ints

    @staticmethod
    def split(data: bytes | mmap, start: int, end: int) -> tuple["Records", int]:
        """Also returns where they stop: before `end` if the last is cut off or makes no sense."""
        pieces, array = [], np.frombuffer(data, np.uint8)
        while True:
            offsets = np.empty(1 << 16, np.int64)
            count, start = _walk(array, start, min(end, len(data)), offsets)
            pieces.append(offsets[:count])
            if count < len(offsets):
                return Records(data, np.concatenate(pieces)), start

    def __len__(self) -> int:
        return len(self.offsets)

    def __getitem__(self, which: slice | Ints | NDArray[np.bool_]) -> "Records":
        return Records(self.data, self.offsets[which])

    def words_at(self, positions: Ints) -> Ints:
        """Signed 64-bit words, at any alignment."""
        count = max(len(self.data) - 7, 0)
        if len(positions) and not 0 <= positions.min() <= positions.max() < count:
            raise damaged("a record is shorter than its fields")
        words: Ints = np.ndarray((count,), "<i8", self.data, strides=(1,))
        return words[positions]

    def word(self, index: int) -> Ints:
        """Word 0 is the header."""
        return self.words_at(self.offsets + 8 * index)

    @property
    def types(self) -> Ints:
        return self.word(0) & 0xFFFFFFFF

    @property
    def miscs(self) -> Ints:
        return self.word(0) >> 32 & 0xFFFF

    @property
    def ends(self) -> Ints:
        return self.offsets + (self.word(0) >> 48 & 0xFFFF)

    def of_type(self, *types: Record) -> "Records":
        return self[np.isin(self.types, types)]

    def each(self) -> list[tuple[int, int, bytes]]:
        """Type, misc and body, for the kinds that are few."""
        columns = (self.types.tolist(), self.miscs.tolist(), self.offsets.tolist(), self.ends.tolist())
        return [(kind, misc, self.data[at + 8 : end]) for kind, misc, at, end in zip(*columns, strict=True)]
