"""The rows of a query as text. Each batch is printed as it comes, so any number of rows will do."""

import csv
import json
import math
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import msgspec

from timeloom.analysis.sql.engine import Answer
from timeloom.formats.base.names import spreadsheet_text
from timeloom.formats.profiles.spreadsheet import csv_line
from timeloom.viewer.reports.columns import Column, aligned

_NULL = "NULL"
_encode = msgspec.json.Encoder(enc_hook=str, decimal_format="number").encode


def _is_number(kind: object) -> bool:
    return str(kind).startswith(("int", "uint", "float", "double"))


def _text(value: Any) -> str:
    return value if isinstance(value, str) else _encode(value).decode().strip('"')


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.12g}" if math.isfinite(value) and abs(value) < 1e12 else repr(value)
    return _NULL if value is None else _text(value)


def table_lines(answer: Answer) -> Iterator[str]:
    """A batch of thousands of rows has its own titles and widths."""

    def page(columns: list[list[Any]]) -> Iterator[str]:
        named = zip(answer.schema, columns, strict=True)
        return aligned([Column(f.name, list(map(_cell, c)), left=not _is_number(f.type)) for f, c in named])

    if answer.schema.names == ["explain_key", "explain_value"]:  # A drawing.
        yield from (plan for batch in answer.batches for plan in batch["explain_value"].to_pylist())
        return
    empty = True
    for batch in answer.batches:
        yield from page([column.to_pylist() for column in batch.columns])
        empty = False
    if empty:
        yield from page([[] for _ in answer.schema])


def _csv_cells(column: Any) -> list[Any]:
    values: list[Any] = column.to_pylist()
    if _is_number(column.type):
        return values
    if str(column.type) in ("string", "large_string", "bool"):
        texts = {value: spreadsheet_text(_text(value)) for value in set(values) - {None}}
        return list(map(texts.get, values))
    return [None if value is None else spreadsheet_text(_text(value)) for value in values]


def csv_lines(answer: Answer) -> Iterator[str]:
    yield csv_line(answer.schema.names)
    for batch in answer.batches:
        lines: list[str] = []
        csv.writer(SimpleNamespace(write=lines.append)).writerows(
            zip(*map(_csv_cells, batch.columns), strict=True)
        )
        if lines:
            yield "\n".join([line[:-2] for line in lines])


def json_lines(answer: Answer) -> Iterator[str]:
    """One row to a line. A number that is not finite is null."""
    yield f'{{"columns": {json.dumps(answer.schema.names)}, "rows": ['
    held = ""
    for batch in answer.batches:
        for row in map(_encode, batch.to_pylist()):
            if held:
                yield f"{held},"
            held = row.decode() if row.isascii() else json.dumps(json.loads(row))
    yield from filter(None, [held])
    yield f'], "warnings": {json.dumps(answer.warnings)}}}'
