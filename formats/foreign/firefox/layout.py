"""The layout of a profile. Gecko's own has rows and a schema, and the processed one has columns.

Tables have moved from version to version, so a reader looks for each where it may be, whatever the version.
"""

from collections.abc import Sequence
from typing import Annotated, Any, TypeVar

import msgspec
import numpy as np

from timeloom.formats.base.arrays import Ints
from timeloom.formats.model import NONE
from timeloom.formats.profiles.ledger import Reals

_Item = TypeVar("_Item")

LATEST_MS = 3e12  # So that the sum or difference of two times fits, in ns.
_Time = Annotated[float, msgspec.Meta(ge=-LATEST_MS, le=LATEST_MS)]
RawTable = dict[str, Any] | None
Id = int | str | None


class BadTable(Exception):
    """Its text names the column."""


class Table:
    def __init__(self, raw: Any) -> None:
        self._raw = raw if isinstance(raw, dict) else {}
        self._schema = self._raw.get("schema")

    def _column(self, name: str) -> list[Any]:
        if self._schema is None:
            values = self._raw.get(name) or []
        elif not isinstance(self._schema, dict) or not isinstance(rows := self._raw.get("data"), list):
            raise BadTable(name)
        elif (place := self._schema.get(name)) is None:
            values = []
        else:  # A row ends with its last value that is not null.
            try:
                values = [row[place] if len(row) > place else None for row in rows]
            except (TypeError, LookupError) as error:
                raise BadTable(name) from error
        if not isinstance(values, list):
            raise BadTable(name)
        return values

    def values(self, name: str, size: int | None = None) -> list[Any]:
        """A column. Given the `size` of another, one that is absent or short is filled with None."""
        values = self._column(name)
        return values if size is None else values[:size] + [None] * (size - len(values))

    def numbers(self, name: str, size: int | None = None) -> Reals:
        """With NaN for null."""
        try:
            numbers = np.array(self.values(name, size), np.float64)
        except (TypeError, ValueError, OverflowError) as error:
            raise BadTable(name) from error
        if numbers.ndim != 1:
            raise BadTable(name)
        return numbers

    def indices(self, name: str, size: int | None = None) -> Ints:
        """With NONE for null."""
        found: Ints = np.nan_to_num(self.numbers(name, size), nan=NONE).clip(NONE, 2**53).astype(np.int64)
        return found

    def times(self, size: int) -> Reals:
        """In ms, with NaN for one that is missing or impossible."""
        if self._column("timeDeltas"):
            return possible(np.cumsum(possible(self.numbers("timeDeltas", size))))
        return possible(self.numbers("time", size))


def possible(times: Reals) -> Reals:
    return np.where(np.abs(times) < LATEST_MS / 4, times, np.nan)


def item(items: Sequence[_Item], index: Any) -> _Item | None:
    return items[index] if isinstance(index, int) and 0 <= index < len(items) else None


class Library(msgspec.Struct, rename="camel"):
    name: str | None = None
    path: str | None = None
    code_id: str | None = None
    start: int | None = None  # These three are only in Gecko's own format, and in old processed ones.
    end: int | None = None
    offset: int | None = None


class Tables(msgspec.Struct, rename="camel"):
    """What each thread has for itself, or in later versions shares with the others."""

    stack_table: RawTable = None
    frame_table: RawTable = None
    func_table: RawTable = None
    resource_table: RawTable = None
    sources: RawTable = None
    string_array: list[str] | None = None
    string_table: list[str] | None = None


class Thread(Tables, rename="camel"):
    name: str | None = None
    process_name: str | None = None
    process_type: str | int | None = None
    pid: Id = None
    tid: Id = None
    libs: list[Library] | None = None
    samples: RawTable = None
    markers: RawTable = None
    js_allocations: RawTable = None
    native_allocations: RawTable = None


class Counter(msgspec.Struct, rename="camel"):
    name: str = ""
    category: str = ""
    pid: Id = None
    samples: RawTable = None
    sample_groups: Any = None
    old_groups: Any = msgspec.field(default=None, name="sample_groups")
    display: dict[str, Any] | None = None


class MarkerSchema(msgspec.Struct):
    name: str = ""
    fields: list[dict[str, Any]] = []
    data: list[dict[str, Any]] = []  # The same, in Gecko's own format and in old processed ones.


class Meta(msgspec.Struct, rename="camel"):
    interval: Annotated[float, msgspec.Meta(ge=0, le=1e9)] = 1
    start_time: _Time = 0
    version: int = 0
    preprocessed_profile_version: int = 0
    product: str | None = None
    oscpu: str | None = None
    sample_units: dict[str, str] | None = None
    marker_schema: list[MarkerSchema] = []


class Profile(msgspec.Struct):
    """In old versions, a string is JSON again. Among the threads, it is another process."""

    meta: Meta | None = None
    libs: list[Library] | str = []
    shared: Tables | None = None
    threads: list[Thread | str] = []
    processes: "list[Profile | str]" = []
    counters: list[Counter] | None = None
    profile: "Profile | None" = None  # As the developer tools saved it, up to Firefox 97.
