"""A table as DuckDB scans it, as often as it likes, with the columns and conditions that each scan needs.

DuckDB has no public way to tell a source its conditions but as pyarrow's expressions, which cannot be read.
So pyproject.toml bounds its version. A condition that is accepted here is not checked again, so only
those are accepted whose meaning is beyond doubt: comparisons of whole numbers and of texts.
"""

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import pyarrow as pa  # type: ignore[import-untyped]
from duckdb._sources import ArrowScanSource
from duckdb._sources.nodes import Binary, Col, In, Lit, Node, Postfix, Unary

from timeloom.analysis.sql.batches import batches, schema
from timeloom.analysis.sql.tables import Column, Lookup, Number, Table, Wanted
from timeloom.formats.base.arrays import Flags

_COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "=": operator.eq, "!=": operator.ne, "<": operator.lt, "<=": operator.le, ">": operator.gt,
    ">=": operator.ge,
}  # fmt: skip
_CONSTANTS = {"int": int, "text": str}
_LOWEST, _BEYOND = -(2**63), 2**63


class _Declined(Exception):
    """DuckDB is to apply the condition itself."""


def _column(table: Table, node: Node) -> Column:
    if not isinstance(node, Col) or len(node.parts) != 1:
        raise _Declined
    return table.columns[node.parts[0]]


def _constant(column: Column, node: Node) -> Any:
    if not isinstance(node, Lit) or type(node.value) is not _CONSTANTS.get(column.type):
        raise _Declined
    return node.value


def _tested(column: Column, test: Callable[[Any], bool]) -> tuple[str, Flags, Flags]:
    if not isinstance(column, Lookup):
        raise _Declined
    known = np.array([value is not None for value in column.values])
    passed = np.array([value is not None and test(value) for value in column.values])
    return column.field, passed, known & ~passed


def _truth(table: Table, node: Node) -> tuple[str, Flags, Flags]:
    """The one field on which a condition depends, and the values for which it is true, and false."""
    match node:
        case Binary("AND" | "OR" as both, left, right):
            (name, true, false), (other, also_true, also_false) = _truth(table, left), _truth(table, right)
            if name == other and both == "AND":
                return name, true & also_true, false | also_false
            if name == other:
                return name, true | also_true, false & also_false
        case Unary("NOT", operand):
            name, true, false = _truth(table, operand)
            return name, false, true
        case Postfix("IS NULL" | "IS NOT NULL" as asked, operand):
            name, known, _ = _tested(_column(table, operand), lambda _: True)
            return (name, ~known, known) if asked == "IS NULL" else (name, known, ~known)
        case In(operand, values):
            column = _column(table, operand)
            return _tested(column, {_constant(column, value) for value in values}.__contains__)
        case Binary(sign, left, right) if sign in _COMPARISONS:
            constant = _constant(column := _column(table, left), right)
            return _tested(column, lambda value: _COMPARISONS[sign](value, constant))
    raise _Declined


def _narrow(table: Table, node: Node, wanted: Wanted) -> None:
    match node:
        case Binary("AND", left, right):
            _narrow(table, left, wanted)
            _narrow(table, right, wanted)
        case Binary("=" | "<" | "<=" | ">" | ">=" as sign, left, right) if isinstance(
            column := _column(table, left), Number
        ):
            value = _constant(column, right)
            low = _LOWEST if "<" in sign else value + (sign == ">")
            high = _BEYOND if ">" in sign else value + (sign != "<")
            wanted.limit(column.field, max(low, 0) if column.nullable else low, high)
        case _:
            wanted.allow(*_truth(table, node)[:2])


class Source(ArrowScanSource):
    """All of our code runs within `guard`, since DuckDB keeps only the text of an exception."""

    schema_is_stable = True

    def __init__(self, table: Table, guard: Callable[[], AbstractContextManager[None]]) -> None:
        super().__init__(table)
        self._table, self._guard, self._names = table, guard, list(table.columns)

    def __arrow_c_schema__(self) -> object:
        return schema(self._table, self._names).__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.stream(None, [])[0]

    def rows(self) -> int:
        with self._guard():
            return self._table.size()

    def accepts(self, predicate: Node) -> bool:
        with self._guard():
            try:
                _narrow(self._table, predicate, Wanted())
            except (_Declined, RecursionError):
                return False
            return True

    def _batches(self, names: list[str], filters: Sequence[Node]) -> Iterator[Any]:
        with self._guard():
            wanted = Wanted()
            for predicate in filters:
                _narrow(self._table, predicate, wanted)
            yield from batches(self._table, names, wanted)

    def stream(self, columns: Sequence[int] | None, filters: Sequence[Node]) -> tuple[object, bool]:
        names = [self._names[place] for place in columns] if columns else self._names
        reader = pa.RecordBatchReader.from_batches(schema(self._table, names), self._batches(names, filters))
        return reader.__arrow_c_stream__(), bool(columns)
