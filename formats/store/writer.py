"""Appending to the tables of a new HDF5 file, in bounded memory."""

import errno
import io
import os
import sys
from collections import deque
from collections.abc import Collection, Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from timeloom.formats.base.arrays import joined
from timeloom.formats.model import FORMAT_VERSION, NONE
from timeloom.formats.store import chunks
from timeloom.formats.store.layers import LayeredFile
from timeloom.formats.store.schema import FORMAT_NAME, Strings
from timeloom.formats.store.table import Declared, Table

_TEXT_CHUNK = 1 << 18
_CHUNKS_IN_FLIGHT = 8
_MOST_PIECES = 128
_COMPRESSORS = min(4, max(1, (os.cpu_count() or 1) - 1))  # The builder itself needs a CPU.


class _ForgivingFile(io.FileIO):
    """Keeps a failed write from HDF5, which can crash when it closes a file that it could not write."""

    failure: OSError | None = None
    limit = sys.maxsize

    def _mind_limit(self, size: int) -> None:
        if size > self.limit:
            raise OSError(errno.EFBIG, os.strerror(errno.EFBIG))

    def write(self, data: Any) -> int:
        rest = memoryview(data).cast("B")
        size = len(rest)
        try:
            self._mind_limit(self.tell() + size)
            while rest and not self.failure:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.failure = error
        return size

    def truncate(self, size: int | None = None) -> int:
        try:
            self._mind_limit(size or 0)
            return super().truncate(size)
        except OSError as error:
            self.failure = self.failure or error
            return size or 0


@dataclass
class _Columns:
    """Those that grow together: a table's numbers, or the bytes of one of its texts."""

    group: str
    declared: tuple[Declared, ...]
    chunk: int
    rows: int = 0
    written: int = 0
    waiting: list[NDArray[Any]] = field(default_factory=list)
    joined: int = 0  # So many of the first that wait were made of many small ones.
    datasets: list[Any] = field(default_factory=list)


def _terminated(texts: Collection[str]) -> bytes:
    """Each as UTF-8 with a zero byte after it, and none within."""
    if (whole := "\0".join([*texts, ""])).count("\0") > len(texts):
        whole = "".join(text.replace("\0", "\\x00") + "\0" for text in texts)
    return whole.encode(errors="backslashreplace")


class StoreWriter:
    """Writes at most `limit` bytes to `path`. Errors call the file `name`.

    With a layered file it starts no thread, so that its process may fork.
    """

    def __init__(self, path: Path | LayeredFile, name: Path, limit: int | None = None) -> None:
        self._name = name
        self._raw = path if isinstance(path, LayeredFile) else _ForgivingFile(path, "x+")
        if isinstance(self._raw, _ForgivingFile):
            self._raw.limit = limit or sys.maxsize
        # Debian's h5dump rejects later versions; earlier ones have no checksums on their metadata.
        self._file = h5py.File(self._raw, "w", libver=("v110", "v110"))
        self._columns: dict[tuple[str, Declared], _Columns] = {}  # By group and first column.
        self._pool = ThreadPoolExecutor(_COMPRESSORS, "timeloom-compress")
        self._in_flight: deque[tuple[Any, int, int, Future[bytes]]] = deque()
        self.describe({"format": FORMAT_NAME, "format_version": FORMAT_VERSION})

    def describe(self, attributes: Mapping[str, int | str | None]) -> None:
        for key, value in attributes.items():
            if isinstance(value, str) and value:
                # Strings of fixed length lie in checksummed metadata; the usual kind does not.
                data = _terminated([value])[:-1]
                self._file.attrs.create(key, data, dtype=h5py.string_dtype(length=len(data)))
            elif isinstance(value, int):
                self._file.attrs[key] = np.int64(value)

    def _add(self, group: str, declared: tuple[Declared, ...], chunk: int, matrix: NDArray[Any]) -> int:
        if (columns := self._columns.get((group, declared[0]))) is None:
            columns = self._columns[group, declared[0]] = _Columns(group, declared, chunk)
        first = columns.rows
        columns.rows += matrix.shape[1]
        columns.waiting.append(matrix)
        if columns.rows - columns.written >= chunk:
            self._flush(columns, (columns.rows - columns.written) // chunk * chunk)
            columns.joined = 0
        elif len(columns.waiting) - columns.joined >= _MOST_PIECES:
            columns.waiting[columns.joined :] = [np.hstack(columns.waiting[columns.joined :])]
            columns.joined += 1
        return first

    def append(self, rows: Table, group: str = "") -> int:
        """Add rows, which must not change afterwards. Returns the index of the first."""
        return self._add(group or rows.group, rows.numbers, rows.chunk, rows.matrix)

    def size(self, table: type[Table]) -> int:
        columns = self._columns.get((table.group, table.numbers[0]))
        return columns.rows if columns else 0

    def _add_text(self, group: str, column: Declared, data: bytes) -> int:
        return self._add(group, (column,), _TEXT_CHUNK, np.frombuffer(data, np.uint8)[None])

    def add_strings(self, texts: Collection[str]) -> int:
        """Returns their bytes."""
        data = _terminated(texts)
        start = self._add_text(Strings.group, Strings.texts[0], data)
        self.append(Strings.of(end=start + 1 + np.flatnonzero(np.frombuffer(data, np.uint8) == 0)))
        return len(data)

    def write(self, table: type[Table], objects: Collection[object] = (), **given: Iterable[Any]) -> None:
        """A whole table. A column that is not `given` holds the objects' attribute of its name."""

        def values(column: Declared) -> Iterable[Any]:
            name = column.name
            found = given[name] if name in given else [getattr(each, name) for each in objects]
            return [NONE if value is None else value for value in found] if column.optional else found

        if table.numbers:
            self.append(table(np.array([list(values(column)) for column in table.numbers], np.int64)))
        for column in table.texts:
            self._add_text(table.group, column, _terminated(list(values(column))))

    def _flush(self, columns: _Columns, count: int) -> None:
        columns.datasets = columns.datasets or [
            self._file.create_dataset(
                f"{columns.group}/{column.stored}", (0,), column.dtype, maxshape=(None,),
                chunks=(min(columns.chunk, count),), shuffle=True, compression="gzip",
            )
            for column in columns.declared
        ]  # fmt: skip
        rows = joined(columns.waiting, len(columns.declared))
        for dataset, values in zip(columns.datasets, rows, strict=True):
            self._extend(dataset, columns.written, values[:count])
        columns.written += count
        columns.waiting = [rows[:, count:].copy()] if count < rows.shape[1] else []

    def _extend(self, dataset: Any, first: int, values: NDArray[Any]) -> None:
        (chunk,) = dataset.chunks
        for offset in range(0, values.size, chunk):
            piece = values[offset : offset + chunk]
            if isinstance(self._raw, LayeredFile):
                encoded: Future[bytes] = Future()
                encoded.set_result(chunks.encode(piece, chunk))
            else:
                encoded = self._pool.submit(chunks.encode, piece, chunk)
            self._in_flight.append((dataset.id, first + offset, piece.size, encoded))
            self._land(_CHUNKS_IN_FLIGHT)

    def _land(self, keep: int) -> None:
        while len(self._in_flight) > keep:
            dataset, first, count, encoded = self._in_flight.popleft()
            dataset.set_extent((first + count,))
            dataset.write_direct_chunk((first,), encoded.result())
            self._check()

    def _check(self) -> None:
        if self._raw.failure:
            raise OSError(self._raw.failure.errno, self._raw.failure.strerror, str(self._name))

    def finish(self) -> None:
        for columns in self._columns.values():
            if columns.rows > columns.written:
                self._flush(columns, columns.rows - columns.written)
        self._land(0)
        self._file.close()
        self._check()
        if isinstance(self._raw, _ForgivingFile):
            os.fsync(self._raw.fileno())  # The spool goes once this file is there, so it must really be.

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
        self._file.close()
        self._raw.close()
