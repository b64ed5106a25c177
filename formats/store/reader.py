"""Reading stretches of a trace's tables, with every chunk and every index checked."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from timeloom.formats.base.arrays import FOREVER, Ints, no_rows
from timeloom.formats.base.errors import DamagedError, TimeloomError, UnknownFormatError
from timeloom.formats.model import FORMAT_VERSION
from timeloom.formats.store import chunks
from timeloom.formats.store.layers import LayeredFile
from timeloom.formats.store.limits import INSTANTS, limits
from timeloom.formats.store.schema import ADDED_COLUMNS, FORMAT_NAME, REALS, SIGNATURE, layout, number_type

_SMALL_CHUNK = 1 << 16  # Bytes.
_LARGEST_CHUNK = 1 << 26
_BEST_COMPRESSION = 1100  # Deflate cannot pack more bytes than this into one.
_OUR_FILTERS = [h5py.h5z.FILTER_SHUFFLE, h5py.h5z.FILTER_DEFLATE]


class _Column:
    """On h5py's low-level objects: the usual ones would add a third to the time to read a small trace."""

    def __init__(self, path: str, dataset: Any, dtype: str) -> None:
        if not isinstance(dataset, h5py.h5d.DatasetID):
            raise ValueError(f"/{path} is not a column")
        settings, shape = dataset.get_create_plist(), dataset.shape
        elsewhere = settings.get_layout() == h5py.h5d.VIRTUAL or settings.get_external_count()
        if shape is None or len(shape) != 1 or dataset.dtype != dtype or elsewhere:
            raise ValueError(f"/{path} is not a column")
        filters = [settings.get_filter(index)[0] for index in range(settings.get_nfilters())]
        self._dataset = dataset
        self.dtype: np.dtype[Any] = np.dtype(dtype)
        self.size: int = shape[0]
        self.direct = filters == _OUR_FILTERS  # Otherwise a tool such as h5repack has rewritten it.
        chunked = settings.get_layout() == h5py.h5d.CHUNKED
        self.chunk: int = settings.get_chunk()[0] if chunked else _SMALL_CHUNK
        if self.chunk * self.dtype.itemsize > _LARGEST_CHUNK:
            raise ValueError(f"/{path} has chunks of more than {_LARGEST_CHUNK:,} bytes")

    def load(self, index: int) -> NDArray[Any]:
        first = index * self.chunk
        if self.direct:
            skipped_filters, stored = self._dataset.read_direct_chunk((first,))
            if not skipped_filters:
                return chunks.decode(stored, self.chunk, self.dtype)
        return np.asarray(h5py.Dataset(self._dataset)[first : first + self.chunk])


class StoreReader:
    """An open trace file. A table that is absent has no rows. A layered `file` stands in for `path`."""

    def __init__(self, path: Path, file: LayeredFile | None = None) -> None:
        self.path, self._layered = path, file
        if not file:
            self._check_signature()
        self.bytes = file.layer.size if file else os.path.getsize(path)
        self._objects: dict[str, Any] = {}
        self._columns: dict[str, _Column | None] = {}
        self._sizes: dict[str, int] = {}
        self._small_chunk = lru_cache(maxsize=1024)(_Column.load)
        self._large_chunk = lru_cache(maxsize=192)(_Column.load)
        with self._checked():
            # Cluster file systems may have no locks.
            self._file = h5py.File(file, "r") if file else h5py.File(path, "r", locking=False)
        try:
            self._check_version()
            duration, timeline = self.number("duration"), self.number("timeline")
            self.check(duration is not None and 0 <= duration < FOREVER, "it has no duration")
            self.check(timeline in (0, 1), "it does not say whether it has a timeline")
        except TimeloomError:
            self.close()
            raise
        self.duration, self.has_timeline = duration or 0, bool(timeline)
        self._sizes[INSTANTS] = self.duration + 1

    def _check_signature(self) -> None:
        if self.path.is_dir():
            if self.path.suffix == ".spool":
                raise TimeloomError(f"{self.path} is a spool. Build its trace with `timeloom recover`.")
            raise TimeloomError(f"{self.path} is a folder. Name a trace file.")
        try:
            with self.path.open("rb") as file:
                head = file.read(len(SIGNATURE))
        except OSError as error:
            raise TimeloomError(f"cannot read {self.path}: {error.strerror}. Check the name.") from error
        if head != SIGNATURE:
            what = "not a trace" if head else "empty"
            raise UnknownFormatError(f"{self.path} is {what}. Name a file that `timeloom record` wrote.")

    def _check_version(self) -> None:
        if self.text("format") != FORMAT_NAME:
            raise UnknownFormatError(f"{self.path} is HDF5, but not a trace. Name one that timeloom wrote.")
        self.version = self.number("format_version") or 0
        self.check(self.version > 0, "it has no format version")
        if self.version > FORMAT_VERSION:
            raise TimeloomError(
                f"{self.path} has format version {self.version}, and this timeloom reads up to "
                f"{FORMAT_VERSION}. Upgrade timeloom."
            )

    def close(self) -> None:
        self._small_chunk.cache_clear()
        self._large_chunk.cache_clear()
        self._file.close()
        if self._layered:
            self._layered.close()

    def damaged(self, cause: str) -> DamagedError:
        return DamagedError(f"{self.path} is damaged: {cause}. Copy it again, or record anew.")

    def check(self, holds: object, cause: str) -> None:
        if not holds:
            raise self.damaged(cause)

    def check_range(self, values: Ints, low: int, high: int, what: str) -> None:
        """For a bound that depends on more than the column. `take` sees to those in `limits`."""
        self.check(
            not values.size or (low <= values.min() and values.max() < high), f"a {what} is out of range"
        )

    @contextmanager
    def _checked(self) -> Iterator[None]:
        try:
            yield
        except (OSError, RuntimeError, KeyError, ValueError, TypeError, AttributeError) as error:
            cause = str(error).strip("'\"")
            raise self.damaged("it is cut short" if "truncated file" in cause else cause) from error

    def number(self, key: str) -> int | None:
        with self._checked():
            if key not in self._file.attrs:
                return None
            value = self._file.attrs[key]
            if not isinstance(value, np.integer) or int(value) >= 2**63:
                raise ValueError(f"its attribute {key} is not an integer")
            return int(value)

    def text(self, key: str) -> str:
        with self._checked():
            value = self._file.attrs[key] if key in self._file.attrs else ""  # noqa: SIM401 (get hides damage)
            return value.decode(errors="replace") if isinstance(value, bytes) else str(value)

    def _object(self, path: str) -> Any:
        """The group or dataset, or None. A link could lead to another file, so none is followed."""
        if path not in self._objects:
            above, _, name = path.rpartition("/")
            group, key = self._object(above) if above else self._file.id, name.encode()
            if group is not None and not isinstance(group, h5py.h5g.GroupID):
                raise ValueError(f"/{above} is not a table")
            if group is None or not group.links.exists(key):
                return self._objects.setdefault(path, None)
            if group.links.get_info(key).type != h5py.h5l.TYPE_HARD:
                raise ValueError(f"{path} is a link to somewhere else")
            self._objects[path] = h5py.h5o.open(group, key)
        return self._objects[path]

    def _column(self, path: str, dtype: str) -> _Column | None:
        if path not in self._columns:
            if (dataset := self._object(path)) is None:
                return self._columns.setdefault(path, None)
            column = _Column(path, dataset, dtype)
            if column.size * column.dtype.itemsize > self.bytes * _BEST_COMPRESSION:
                raise ValueError(f"{path} is longer than the file can hold")
            self._columns[path] = column
        return self._columns[path]

    def _numbers(self, table: str, name: str) -> _Column | None:
        return self._column(f"{table}/{name}", number_type(name))

    def _predates(self, table: str, name: str) -> bool:
        return self.version == 1 and f"{table}/{name}" in ADDED_COLUMNS

    def size(self, table: str) -> int:
        """How many rows of numbers a table has. None is read."""
        if table not in self._sizes:
            with self._checked():
                names = [name for name in layout(table).numbers if not self._predates(table, name)]
                columns = [self._numbers(table, name) for name in names]
            sizes = {column.size if column else 0 for column in columns}
            self.check(len(sizes) <= 1, f"the columns of {table} differ in length")
            self._sizes[table] = max(sizes, default=0)
        return self._sizes[table]

    def _check_values(self, table: str, rows: Ints) -> None:
        for name, limit, values in zip(layout(table).numbers, limits(table), rows, strict=True):
            if limit:
                high = limit.high * self.size(limit.of) if limit.of else limit.high
                self.check_range(values, limit.low, high, f"value of {table}/{name}")
            elif name in REALS:
                self.check(np.isfinite(values.view(np.float64)).all(), f"{table}/{name} is not finite")

    def _fill(self, target: NDArray[Any], column: _Column, first: int, cached: bool) -> None:
        small = column.chunk * column.dtype.itemsize <= _SMALL_CHUNK
        load = _Column.load if not cached else self._small_chunk if small else self._large_chunk
        done = 0
        while done < target.size:
            index, offset = divmod(first + done, column.chunk)
            piece = load(column, index)[offset : offset + target.size - done]
            target[done : done + piece.size] = piece.view(target.dtype)
            done += piece.size

    def take(self, table: str, extents: list[tuple[int, int]], cached: bool = True) -> Ints:
        """The rows of several (first, count) stretches, one after the other, all within their `limits`."""
        names = layout(table).numbers
        extents = [extent for extent in extents if extent[1]]
        if not extents:
            return no_rows(len(names))
        size, total = self.size(table), sum(count for _, count in extents)
        there = all(0 <= first < first + count <= size for first, count in extents)
        self.check(there and total <= size, f"rows of {table} are missing")
        rows = np.empty((len(names), total), np.int64)
        with self._checked():
            for name, values in zip(names, rows, strict=True):
                if self._predates(table, name) or not (column := self._numbers(table, name)):
                    values[:] = ADDED_COLUMNS[f"{table}/{name}"]
                    continue
                done = 0
                for first, count in extents:
                    self._fill(values[done : done + count], column, first, cached)
                    done += count
        self._check_values(table, rows)
        return rows

    def rows(self, table: str) -> Ints:
        """All the numbers of a table."""
        return self.take(table, [(0, self.size(table))], cached=False)

    def _texts(self, path: str) -> list[str]:
        with self._checked():
            column = self._column(path, "u1")
            data = np.empty(column.size if column else 0, np.uint8)
            if column:
                self._fill(data, column, 0, cached=False)
            return data.tobytes().decode().split("\0")[:-1]

    def records(self, table: str) -> list[tuple[Any, ...]]:
        """A whole table. Each record has the table's numbers, then its texts."""
        columns = self.rows(table).tolist()
        for name in layout(table).texts:
            path = f"{table}/{name}"
            old = self._predates(table, name)
            columns.append([ADDED_COLUMNS[path]] * self.size(table) if old else self._texts(path))
        self.check(len(set(map(len, columns))) == 1, f"the columns of {table} differ in length")
        return list(zip(*columns, strict=True))
