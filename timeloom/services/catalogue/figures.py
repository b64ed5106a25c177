"""A run's figures by metric and function: in the tables, packed, and summed over a job's ranks."""

import sqlite3
import zlib
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import msgspec

from timeloom.formats.model import BASES, Basis


class Row(NamedTuple):
    """None means unknown."""

    name: str
    exclusive: int | float
    inclusive: int | float | None
    calls: int | None
    samples: int | None
    throttled: int


class Figures(NamedTuple):
    """Of one metric. In a list of them, the default metric is first."""

    metric: str
    unit: str
    maximum: int  # Whether figures combine by maximum, and not by sum.
    basis: Basis
    total: int | float
    samples: int | None
    rows: list[Row]


def packed(figures: list[Figures]) -> bytes:
    return zlib.compress(msgspec.msgpack.encode(figures))


def unpacked(data: bytes) -> list[Figures]:
    return msgspec.msgpack.decode(zlib.decompress(data), type=list[Figures])


def _of_known(combine: Callable[[Any], Any], values: Iterable[Any]) -> Any:
    return None if None in (values := tuple(values)) else combine(values)


def _sum(terms: list[Figures]) -> Figures:
    first, rows = terms[0], dict[str, list[Row]]()
    combine = max if first.maximum else sum
    for term in terms:
        for row in term.rows:
            rows.setdefault(row.name, []).append(row)
    summed = []
    for name, same in rows.items():
        _, *columns, throttled = zip(*same, strict=True)
        exclusive, inclusive, calls, samples = (_of_known(combine, column) for column in columns)
        summed.append(Row(name, exclusive, inclusive, calls, samples, max(throttled)))
    return first._replace(
        basis=max((term.basis for term in terms), key=BASES.index),
        total=_of_known(combine, (term.total for term in terms)),
        samples=_of_known(combine, (term.samples for term in terms)),
        rows=summed,
    )


def summed(terms: Iterable[list[Figures]]) -> list[Figures]:
    metrics = dict[tuple[object, ...], list[Figures]]()
    for term in terms:
        for figures in term:
            metrics.setdefault(figures[:3], []).append(figures)
    return list(map(_sum, metrics.values()))


def read_figures(database: sqlite3.Connection, run: int) -> list[Figures]:
    totals = database.execute(
        """SELECT id, name, unit, maximum, basis, total, samples
            FROM totals JOIN metrics ON metrics.id = metric WHERE run = ? ORDER BY is_default DESC, name""",
        [run],
    ).fetchall()
    rows = """SELECT name, exclusive, inclusive, calls, samples, throttled
        FROM figures JOIN functions ON functions.id = function WHERE run = ? AND metric = ?"""
    return [
        Figures._make([*facts, list(map(Row._make, database.execute(rows, (run, metric))))])
        for metric, *facts in totals
    ]


def write_figures(database: sqlite3.Connection, run: int, figures: list[Figures]) -> None:
    """In place of those that the run has."""
    own = "id IN (SELECT function FROM figures WHERE run = ?)"
    database.execute(f"UPDATE functions SET runs = runs - 1 WHERE {own}", [run])
    database.executemany(
        "INSERT INTO functions (name, runs) VALUES (?, 1) ON CONFLICT (name) DO UPDATE SET runs = runs + 1",
        ((name,) for name in dict.fromkeys(row.name for each in figures for row in each.rows)),
    )
    database.execute(f"DELETE FROM functions WHERE runs = 0 AND {own}", [run])
    for table in ("figures", "totals"):
        database.execute(f"DELETE FROM {table} WHERE run = ?", [run])
    for position, each in enumerate(figures):
        database.execute("INSERT OR IGNORE INTO metrics (name, unit, maximum) VALUES (?, ?, ?)", each[:3])
        (metric,) = database.execute(
            "SELECT id FROM metrics WHERE (name, unit, maximum) = (?, ?, ?)", each[:3]
        ).fetchone()
        database.execute(
            "INSERT INTO totals VALUES (?, ?, ?, ?, ?, ?)",
            (run, metric, each.basis, each.total, each.samples, position == 0),
        )
        database.executemany(
            "INSERT INTO figures SELECT ?, ?, id, ?, ?, ?, ?, ? FROM functions WHERE name = ?",
            ((run, metric, *row[1:], row.name) for row in each.rows),
        )
