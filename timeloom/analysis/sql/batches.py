"""A table's rows as Arrow batches. Arrays are made from buffers, as `pyarrow.array` would import pandas."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa  # type: ignore[import-untyped]
from numpy.typing import NDArray

from timeloom.analysis.sql.tables import Column, Fields, Lookup, Number, Table, Type, Wanted
from timeloom.formats.base.arrays import Flags, Ints, distinct
from timeloom.formats.model import NONE

_TYPES = {"int": pa.int64(), "real": pa.float64(), "text": pa.large_string(), "flag": pa.bool_()}
_DTYPES = {"int": np.int64, "real": np.float64, "flag": np.bool_}
_WHOLE_DICTIONARY = 1024  # DuckDB converts each batch's dictionary anew, so a larger one is cut down first.


def _bits(flags: Flags | None) -> Any:
    return None if flags is None else pa.py_buffer(np.packbits(flags, bitorder="little"))


def _numbers(values: NDArray[Any], kind: Type, valid: Flags | None = None) -> Any:
    values = np.ascontiguousarray(values, _DTYPES[kind])
    data = _bits(values) if kind == "flag" else pa.py_buffer(values)
    return pa.Array.from_buffers(_TYPES[kind], values.size, [_bits(valid), data])


def array(values: Sequence[Any], kind: Type) -> Any:
    """None is NULL."""
    valid = np.array([value is not None for value in values], np.bool_)
    if kind != "text":
        return _numbers(np.array([value or 0 for value in values], _DTYPES[kind]), kind, valid)
    texts = [(value or "").encode(errors="replace") for value in values]
    ends = np.cumsum([0, *map(len, texts)], dtype=np.int64)
    buffers = [_bits(valid), pa.py_buffer(ends), pa.py_buffer(b"".join(texts))]
    return pa.Array.from_buffers(_TYPES[kind], len(texts), buffers)


class _Looker:
    """Texts go as a dictionary, by whose places DuckDB groups and compares."""

    def __init__(self, column: Lookup) -> None:
        self._kind, values = column.type, column.values
        self._valid = np.array([value is not None for value in values])
        self._complete = bool(self._valid[:-1].all())
        if self._kind == "text":
            self._values = array([value or "" for value in values], "text")
        else:
            self._values = np.array([value or 0 for value in values], _DTYPES[self._kind])

    def __call__(self, places: Ints) -> Any:
        known = self._complete and places.min() >= 0
        valid = None if known else self._valid[places]
        if self._kind != "text":
            return _numbers(self._values[places], self._kind, valid)
        texts, places = self._values, places if known else np.maximum(places, 0)
        if len(texts) > _WHOLE_DICTIONARY:
            used, places = distinct(places)
            texts = texts.take(_numbers(used, "int"))
        return pa.DictionaryArray.from_arrays(_numbers(places, "int", valid), texts, safe=False)


def _type(column: Column) -> Any:
    coded = isinstance(column, Lookup) and column.type == "text"
    return pa.dictionary(pa.int64(), _TYPES["text"]) if coded else _TYPES[column.type]


def schema(table: Table, names: Sequence[str]) -> Any:
    return pa.schema([(name, _type(table.columns[name])) for name in names])


def batches(table: Table, names: Sequence[str], wanted: Wanted) -> Iterator[Any]:
    """These columns of exactly the rows that are wanted."""
    columns, layout = [table.columns[name] for name in names], schema(table, names)
    lookers = {id(column): _Looker(column) for column in columns if isinstance(column, Lookup)}
    wanted.fields.update(column.field for column in columns)

    def converted(column: Column, rows: Fields, chosen: Ints | slice) -> Any:
        values = rows[column.field][chosen]
        if isinstance(column, Lookup):
            return lookers[id(column)](values)
        if isinstance(column, Number):
            return _numbers(values, column.type, values != NONE if column.nullable else None)
        return array(values.tolist(), column.type)

    for rows in table.scan(wanted):
        fitting = wanted.fitting(rows)
        chosen = slice(None) if fitting is None or fitting.all() else np.flatnonzero(fitting)
        if rows[columns[0].field][chosen].size:
            yield pa.RecordBatch.from_arrays([converted(c, rows, chosen) for c in columns], schema=layout)
