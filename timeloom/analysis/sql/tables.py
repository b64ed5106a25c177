"""What a table is: columns over the fields of a scan, which is told what is wanted of it."""

import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from timeloom.formats.base.arrays import FOREVER, Flags, Ints
from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.base.names import some
from timeloom.formats.model import TrackKind
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace

Type = Literal["int", "real", "text", "flag"]
Fields = Mapping[str, NDArray[Any]]  # Some rows. The arrays have one length, and there is at least one.


@dataclass(frozen=True)
class Number:
    """A field as it is. With `nullable`, NONE stands for NULL."""

    field: str
    type: Type = "int"
    nullable: bool = False


@dataclass(frozen=True)
class Objects:
    """A field of Python's values, among which may be None."""

    field: str
    type: Type


@dataclass(frozen=True)
class Lookup:
    """The value at the place that a field gives, such as a region's name. NONE stands for NULL."""

    field: str
    type: Type
    make: Callable[[], Iterable[Any]]

    @cached_property
    def values(self) -> list[Any]:
        return [*self.make(), None]


Column = Number | Objects | Lookup


@dataclass
class Wanted:
    """A scan must give every row that fits. It may give others, as `fitting` is applied to all."""

    fields: set[str] = field(default_factory=set)
    allowed: dict[str, Flags] = field(default_factory=dict)  # For each value of a field, and then for NONE.
    ranges: dict[str, tuple[int, int]] = field(default_factory=dict)  # The first value, and the first beyond.

    def flags(self, name: str, size: int) -> Flags:
        return self.allowed[name][:size] if name in self.allowed else np.ones(size, np.bool_)

    def range(self, name: str, within: tuple[int, int] = (0, FOREVER)) -> tuple[int, int]:
        low, high = self.ranges.get(name, within)
        return max(low, within[0]), min(high, within[1])

    def allow(self, name: str, flags: Flags) -> None:
        self.fields.add(name)
        self.allowed[name] = flags & self.allowed.get(name, True)

    def limit(self, name: str, low: int, high: int) -> None:
        self.fields.add(name)
        self.ranges[name] = self.range(name, (low, high))

    def fitting(self, rows: Fields) -> Flags | None:
        """None for all."""
        tests = [flags[rows[name]] for name, flags in self.allowed.items()]
        tests += [(low <= rows[name]) & (rows[name] < high) for name, (low, high) in self.ranges.items()]
        return np.logical_and.reduce(tests) if tests else None


@dataclass(frozen=True)
class Table:
    columns: Mapping[str, Column]
    scan: Callable[[Wanted], Iterable[Fields]]
    size: Callable[[], int]  # About so many rows. A join keeps its smaller side in memory.


@dataclass(frozen=True)
class Scope:
    """The part of a trace that the tables hold, and what their scans had to say about it."""

    trace: Trace
    selection: Selection
    stopped: threading.Event = field(default_factory=threading.Event)
    _said: dict[str, set[str]] = field(default_factory=dict)

    def proceed(self) -> None:
        """For each block of a scan, which may read a long way before it has a row to give."""
        if self.stopped.is_set():
            raise TimeloomError("the query was stopped.")

    def warn(self, text: str) -> None:
        self._said.setdefault(text, set())

    def warn_of(self, regions: Ints, text: str) -> None:
        """If there are any. Their names follow the text."""
        if names := {self.trace.regions[region].name for region in np.unique(regions).tolist()}:
            self._said.setdefault(text, set()).update(names)

    @property
    def warnings(self) -> list[str]:
        said = list(self._said.items())
        return [f"{text}: {some(sorted(names))}." if names else text for text, names in said]

    def tracks(self, kind: TrackKind, wanted: Wanted) -> Ints:
        """Those of the threads that are wanted. A trace of totals has no single events to scan."""
        if not self.trace.has_timeline:
            self.warn(
                f"{self.trace.path} holds totals and no timeline, so it has no single calls or samples. "
                "The tables profile and stack_total have its figures."
            )
            return np.empty(0, np.int64)
        tracks = self.selection.tracks(self.trace, kind)
        return tracks[wanted.flags("thread", self.trace.thread_count)[self.trace.track_rows.thread[tracks]]]

    def count(self, *kinds: TrackKind) -> int:
        tracks = np.concatenate([self.selection.tracks(self.trace, kind) for kind in kinds])
        return int(self.trace.track_rows.count[tracks].sum())


def filled(size: int, value: int) -> Ints:
    """It takes no memory."""
    return np.broadcast_to(np.int64(value), size)


def listing(make: Callable[[], Iterable[Sequence[Any]]], **types: Type) -> Table:
    """A table that is small enough to hold. `make` gives its rows, when they are first needed."""
    rows = Lookup("row", "int", make)

    def column(place: int, kind: Type) -> Lookup:
        return Lookup("row", kind, lambda: (row[place] for row in rows.values[:-1]))

    def size() -> int:
        return len(rows.values) - 1

    columns = {name: column(place, kind) for place, (name, kind) in enumerate(types.items())}
    return Table(columns, lambda _: [{"row": np.arange(size())}], size)
