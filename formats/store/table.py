"""Tables with named columns. schema.py declares each one, and the reader and the writer go by that."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from timeloom.formats.base.arrays import FOREVER, Flags, Ints, joined, sum_by_key
from timeloom.formats.model import NONE

_Table = TypeVar("_Table", bound="Table")

INSTANTS = "instants"  # In place of a table: it has a row for each ns from 0 to the trace's duration.


@dataclass(eq=False)
class Declared:
    """Values lie in [low, high). Where `of` names a table, `high` is for each of its rows.

    Kernels check no bounds, so all that indexes or sizes an array needs such a limit.
    """

    low: int | None = None
    high: int = FOREVER
    of: str = ""
    stored: str = ""  # Its name in the file, where that differs.
    before: int | str | None = None  # What it holds in a file of format 1, if that lacks it.
    only_in_tiers: bool = False  # Whether the limit spares `totals`, which hold imported figures too.
    optional: bool = False  # Whether an object has None where the column has NONE.
    meaning: Callable[[int], Any] | None = None  # What an object has in place of the number.

    dtype: ClassVar[str] = "<i8"
    name = ""
    place = 0

    def __set_name__(self, _: type, name: str) -> None:
        self.name, self.stored = name, self.stored or name


class Column(Declared):
    def __get__(self, table: "Table", _: type) -> Ints:
        values: Ints = table.matrix[self.place]
        return values


class Real(Declared):
    """The matrix holds its bits."""

    dtype = "<f8"

    def __get__(self, table: "Table", _: type) -> NDArray[np.float64]:
        values: NDArray[np.float64] = table.matrix[self.place].view(np.float64)
        return values


class Text(Declared):
    """It is not in the matrix. Tables with texts are read and written as objects."""

    dtype = "u1"


def row_of(table: str, none: bool = False, **more: Any) -> Column:
    """A row number of that table; with `none`, or NONE."""
    return Column(NONE if none else 0, 1, table, **more)


def instant(**more: Any) -> Column:
    return row_of(INSTANTS, **more)


def flag() -> Column:
    return Column(0, 2, meaning=bool)


def one_of(kinds: type[IntEnum]) -> Column:
    return Column(0, len(kinds), meaning=list(kinds).__getitem__)


class Table:
    """Rows of numbers in one matrix, whose first axis is the column, so that kernels can take them."""

    group: ClassVar[str] = ""  # Where the file keeps it.
    chunk: ClassVar[int] = 8192
    numbers: ClassVar[tuple[Declared, ...]] = ()
    texts: ClassVar[tuple[Declared, ...]] = ()
    keys: ClassVar[int] = 0  # If rows add up: how many leading columns tell them apart,
    maxima: ClassVar[int] = 0  # and how many trailing ones keep their largest value.

    def __init_subclass__(cls, group: str = "") -> None:
        cls.group = group
        for column in vars(cls).copy().values():
            if isinstance(column, Text):
                cls.texts += (column,)
            elif isinstance(column, Declared):
                column.place = len(cls.numbers)
                cls.numbers += (column,)

    def __init__(self, matrix: Ints) -> None:
        self.matrix = matrix

    @classmethod
    def of(cls, **columns: ArrayLike | None) -> Self:
        """A single value fills its column. One that is None or left out is NONE, which means unknown."""
        size = next((np.size(values) for values in columns.values() if np.ndim(values)), 1)  # type: ignore[arg-type]
        table = cls(np.full((len(cls.numbers), size), NONE, np.int64))
        for name, values in columns.items():
            if values is not None:
                getattr(table, name)[:] = values
        return table

    @classmethod
    def of_rows(cls, rows: Sequence[Sequence[int]]) -> Self:
        """Rows may stop short of the last columns, which are then NONE."""
        table = cls(np.full((len(cls.numbers), len(rows)), NONE, np.int64))
        if rows:
            table.matrix[: len(rows[0])] = np.array(rows, np.int64).T
        return table

    @classmethod
    def joined(cls, tables: Sequence["Table"]) -> Self:
        return cls(joined([table.matrix for table in tables], len(cls.numbers)))

    def __len__(self) -> int:
        return int(self.matrix.shape[1])

    def where(self, chosen: Flags | Ints | slice) -> Self:
        """Each column stays contiguous, as kernels want it."""
        if isinstance(chosen, slice):
            return type(self)(self.matrix[:, chosen])
        return type(self)(self.matrix.take(np.flatnonzero(chosen) if chosen.dtype == np.bool_ else chosen, 1))

    def changed(self, **columns: ArrayLike) -> Self:
        table = type(self)(self.matrix.copy())
        for name, values in columns.items():
            getattr(table, name)[:] = values
        return table

    def cut_to(self, kind: type["_Table"]) -> "_Table":
        """With only the columns that `kind` has."""
        return kind(np.array([getattr(self, column.name) for column in kind.numbers]))

    @property
    def filled(self) -> Flags:
        """Which rows have a sum that is not 0."""
        found: Flags = np.count_nonzero(self.matrix[self.keys : len(self.numbers) - self.maxima], axis=0) > 0
        return found

    def summed(self) -> Self:
        """With one row for each key."""
        return type(self)(sum_by_key(self.matrix, self.keys, self.maxima))

    def strays(self, size: Callable[[str], int], totals: bool = False) -> Iterator[Declared]:
        """The columns that break their limits. `size` gives a table's number of rows."""
        for column, values in zip(self.numbers, self.matrix, strict=True) if len(self) else ():
            if isinstance(column, Real):
                if not np.isfinite(values.view(np.float64)).all():
                    yield column
            elif column.low is not None and not (totals and column.only_in_tiers):
                high = column.high * size(column.of) if column.of else column.high
                if values.min() < column.low or values.max() >= high:
                    yield column
