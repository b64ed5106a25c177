"""Appending to the tables of a new HDF5 file, in bounded memory."""

import errno
import io
import os
import sys
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from timeloom.formats.base.arrays import Ints, joined
from timeloom.formats.model import FORMAT_VERSION
from timeloom.formats.store import chunks
from timeloom.formats.store.layers import LayeredFile
from timeloom.formats.store.schema import FORMAT_NAME, layout, number_type

_TEXT_CHUNK = 1 << 18
_CHUNKS_IN_FLIGHT = 8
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
class _Table:
    rows: int = 0
    written: int = 0
    waiting: list[Ints] = field(default_factory=list)
    datasets: list[Any] = field(default_factory=list)


def _utf8(text: str) -> bytes:
    return text.replace("\0", "\\x00").encode(errors="backslashreplace")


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
        self._tables: dict[str, _Table] = {}
        self._pool = ThreadPoolExecutor(_COMPRESSORS, "timeloom-compress")
        self._in_flight: deque[tuple[Any, int, int, Future[bytes]]] = deque()
        self.describe({"format": FORMAT_NAME, "format_version": FORMAT_VERSION})

    def describe(self, attributes: Mapping[str, int | str | None]) -> None:
        for key, value in attributes.items():
            if isinstance(value, str) and value:
                # Strings of fixed length lie in checksummed metadata; the usual kind does not.
                data = _utf8(value)
                self._file.attrs.create(key, data, dtype=h5py.string_dtype(length=len(data)))
            elif isinstance(value, int):
                self._file.attrs[key] = np.int64(value)

    def append(self, name: str, rows: Ints) -> int:
        """Add rows, which must not change afterwards. Returns the index of the first."""
        table = self._tables.setdefault(name, _Table())
        first = table.rows
        table.rows += rows.shape[1]
        table.waiting.append(rows)
        chunk = layout(name).chunk
        if table.rows - table.written >= chunk:
            self._flush(name, (table.rows - table.written) // chunk * chunk)
        return first

    def size(self, name: str) -> int:
        return self._tables[name].rows if name in self._tables else 0

    def write(self, name: str, records: Iterable[Sequence[int | str]]) -> None:
        """A whole table. Each record has the table's numbers, then its texts."""
        columns: list[Any] = list(zip(*records, strict=True))
        numbers, texts = layout(name).numbers, layout(name).texts
        if columns and numbers:
            self.append(name, np.array(columns[: len(numbers)], np.int64))
        for column, values in zip(texts, columns[len(numbers) :], strict=bool(columns)):
            data = np.frombuffer(b"".join(_utf8(value) + b"\0" for value in values), np.uint8)
            self._extend(self._create(f"{name}/{column}", "u1", min(data.size, _TEXT_CHUNK)), 0, data)

    def _create(self, path: str, dtype: str, chunk: int) -> Any:
        return self._file.create_dataset(
            path, (0,), dtype, maxshape=(None,), chunks=(chunk,), shuffle=True, compression="gzip"
        )

    def _flush(self, name: str, count: int) -> None:
        table, shape = self._tables[name], layout(name)
        if not table.datasets:
            chunk = min(shape.chunk, count)
            table.datasets = [
                self._create(f"{name}/{column}", number_type(column), chunk) for column in shape.numbers
            ]
        rows = joined(table.waiting, len(shape.numbers))
        for dataset, values in zip(table.datasets, rows, strict=True):
            self._extend(dataset, table.written, values[:count])
        table.written += count
        table.waiting = [rows[:, count:].copy()] if count < rows.shape[1] else []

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
        for name, table in self._tables.items():
            if table.rows > table.written:
                self._flush(name, table.rows - table.written)
        self._land(0)
        self._file.close()
        self._check()
        if isinstance(self._raw, _ForgivingFile):
            os.fsync(self._raw.fileno())  # The spool goes once this file is there, so it must really be.

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
        self._file.close()
        self._raw.close()
