"""Reading stretches of a trace's tables, with every chunk and every index checked."""

import inspect
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import Any, TypeVar

import h5py
import numpy as np
from numpy.typing import NDArray

from timeloom.formats.base.arrays import FOREVER, Ints
from timeloom.formats.base.errors import DamagedError, TimeloomError, UnknownFormatError
from timeloom.formats.model import FORMAT_VERSION, NONE
from timeloom.formats.store import chunks
from timeloom.formats.store.layers import LayeredFile
from timeloom.formats.store.schema import ATTRIBUTES, FORMAT_NAME, SIGNATURE, TABLES, Strings
from timeloom.formats.store.table import INSTANTS, Declared, Real, Table

_Table = TypeVar("_Table", bound=Table)
_Object = TypeVar("_Object")

_SMALL_CHUNK = 1 << 16  # Bytes.
_STRINGS_APART, _STRINGS_A_READ = 256, 1 << 14  # To read one alone costs as much as the former.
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
        self._sizes: dict[tuple[str, type[Table]], int] = {}
        self._small_chunk = lru_cache(maxsize=1024)(_Column.load)
        self._large_chunk = lru_cache(maxsize=192)(_Column.load)
        with self._checked():
            # Cluster file systems may have no locks.
            self._file = h5py.File(file, "r") if file else h5py.File(path, "r", locking=False)
            self._attributes = self._file.attrs
        try:
            self._check_version()
            duration, timeline = self.number("duration"), self.number("timeline")
            self.check(duration is not None and 0 <= duration < FOREVER, "it has no duration")
            self.check(timeline in (0, 1), "it does not say whether it has a timeline")
        except TimeloomError:
            self.close()
            raise
        self.duration, self.has_timeline = duration or 0, bool(timeline)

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
        """For a bound that depends on more than the column. `take` sees to those of the schema."""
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
            if key not in self._attributes:
                return None
            value = self._attributes[key]
            if not isinstance(value, np.integer) or int(value) >= 2**63:
                raise ValueError(f"its attribute {key} is not an integer")
            return int(value)

    def text(self, key: str) -> str:
        with self._checked():
            value = self._attributes[key] if key in self._attributes else ""  # noqa: SIM401 (get hides damage)
            return value.decode(errors="replace") if isinstance(value, bytes) else str(value)

    def attributes(self) -> dict[str, Any]:
        """Those of a Run that the file has."""
        with self._checked():
            present = ATTRIBUTES.keys() & set(self._attributes)
        found = {key: (self.text if ATTRIBUTES[key] == "" else self.number)(key) for key in present}
        return {key: bool(value) if ATTRIBUTES[key] is False else value for key, value in found.items()}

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

    def _stored(self, group: str, column: Declared) -> _Column | None:
        return self._column(f"{group}/{column.stored}", column.dtype)

    def _predates(self, column: Declared) -> bool:
        return self.version == 1 and column.before is not None

    def size(self, table: type[Table], group: str = "") -> int:
        """How many rows of numbers a table has. None is read."""
        group = group or table.group
        if (group, table) not in self._sizes:
            with self._checked():
                columns = [self._stored(group, each) for each in table.numbers if not self._predates(each)]
            sizes = {column.size if column else 0 for column in columns}
            self.check(len(sizes) <= 1, f"the columns of {group} differ in length")
            self._sizes[group, table] = max(sizes, default=0)
        return self._sizes[group, table]

    def stored_bytes(self, table: type[Table], group: str = "") -> int:
        """What a table takes in the file."""
        with self._checked():
            paths = (f"{group or table.group}/{each.stored}" for each in table.numbers + table.texts)
            return sum(dataset.get_storage_size() for dataset in filter(None, map(self._object, paths)))

    def _size_of(self, name: str) -> int:
        """For a bound, one column will do. The others are compared with it if they are ever read."""
        if name == INSTANTS:
            return self.duration + 1
        table = TABLES[name]
        with self._checked():
            own = (self._stored(table.group, each) for each in table.numbers if not self._predates(each))
            column = next(own, None)
        return column.size if column else 0

    def _fill(self, target: NDArray[Any], column: _Column, first: int, cached: bool) -> None:
        small = column.chunk * column.dtype.itemsize <= _SMALL_CHUNK
        load = _Column.load if not cached else self._small_chunk if small else self._large_chunk
        done = 0
        while done < target.size:
            index, offset = divmod(first + done, column.chunk)
            piece = load(column, index)[offset : offset + target.size - done]
            target[done : done + piece.size] = piece.view(target.dtype)
            done += piece.size

    def take(
        self, table: type[_Table], extents: list[tuple[int, int]], group: str = "", cached: bool = True
    ) -> _Table:
        """The rows of several (first, count) stretches, one after the other, all within their limits."""
        extents, group = [extent for extent in extents if extent[1]], group or table.group
        if not extents:
            return table.joined([])
        size, total = self.size(table, group), sum(count for _, count in extents)
        there = all(0 <= first < first + count <= size for first, count in extents)
        self.check(there and total <= size, f"rows of {group} are missing")
        rows = table(np.empty((len(table.numbers), total), np.int64))
        with self._checked():
            for declared, values in zip(table.numbers, rows.matrix, strict=True):
                if self._predates(declared) or not (column := self._stored(group, declared)):
                    values[:] = declared.before
                    continue
                done = 0
                for first, count in extents:
                    self._fill(values[done : done + count], column, first, cached)
                    done += count
        for stray in rows.strays(self._size_of, group.startswith("totals/")):
            wrong = "not finite" if isinstance(stray, Real) else "out of range"
            raise self.damaged(f"a value of {group}/{stray.stored} is {wrong}")
        return rows

    def read(self, table: type[_Table], group: str = "") -> _Table:
        """All the numbers of a table."""
        return self.take(table, [(0, self.size(table, group))], group, cached=False)

    def _texts(self, group: str, declared: Declared, span: tuple[int, int] | None = None) -> list[str]:
        with self._checked():
            column = self._stored(group, declared)
            size = column.size if column else 0
            first, end = span or (0, size)
            self.check(first <= end <= size, f"some of {group}/{declared.stored} is missing")
            data = np.empty(end - first, np.uint8)
            if column:
                self._fill(data, column, first, cached=bool(span))
            return data.tobytes().decode().split("\0")[:-1]

    def strings(self, rows: Ints) -> list[str]:
        """Rows of the table of strings, which may be too long to read whole. Near ones are read together."""
        used, places = np.unique(rows, return_inverse=True)
        found = np.empty(used.size, object)
        apart = (np.diff(used, prepend=-_STRINGS_APART) >= _STRINGS_APART) | (
            np.diff(used // _STRINGS_A_READ, prepend=NONE) > 0
        )
        for start, end in pairwise([*np.flatnonzero(apart).tolist(), used.size]):
            first, count = int(used[start]), int(used[end - 1] - used[start]) + 1
            found[start:end] = np.array(self._run_of_strings(first, count), object)[used[start:end] - first]
        texts: list[str] = found[places].tolist()
        return texts

    def _run_of_strings(self, first: int, count: int) -> list[str]:
        self.check(first >= 0, "a string is missing")
        ends = self.take(Strings, [(max(0, first - 1), count + bool(first))]).end
        found = self._texts(Strings.group, Strings.texts[0], (int(ends[0]) * bool(first), int(ends[-1])))
        self.check(len(found) == count, "a string has the wrong length")
        return found

    def string(self, row: int) -> str:
        return self._run_of_strings(row, 1)[0]

    def columns(self, table: type[Table]) -> dict[str, list[Any]]:
        """A whole table, with the values that objects have."""
        found = {}
        for column, values in zip(table.numbers, self.read(table).matrix.tolist(), strict=True):
            if column.optional:
                values = [None if value == NONE else value for value in values]
            found[column.name] = list(map(column.meaning, values)) if column.meaning else values
        for column in table.texts:
            old = self._predates(column)
            found[column.name] = (
                [column.before] * self.size(table) if old else self._texts(table.group, column)
            )
        self.check(len(set(map(len, found.values()))) == 1, f"the columns of {table.group} differ in length")
        return found

    def objects(self, table: type[Table], kind: Callable[..., _Object]) -> list[_Object]:
        """One for each row. Each parameter of `kind` is given the column of its name."""
        columns = self.columns(table)
        return list(map(kind, *map(columns.__getitem__, inspect.signature(kind).parameters)))
