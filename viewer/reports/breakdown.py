"""A breakdown of time by kind, for people and for spreadsheets."""

from collections.abc import Iterator, Sequence
from dataclasses import astuple, fields

from timeloom.analysis.parallel.breakdown import Breakdown, Spent
from timeloom.formats.base.units import counted, format_time
from timeloom.formats.profiles.spreadsheet import csv_line
from timeloom.viewer.reports.columns import Column, aligned, figures, shares

TITLES = ("computation", "MPI", "OpenMP", "locks", "I/O", "idle")  # In the order of TimeKind.
UNLOGGED_WAITS = "Without --locks and --io, time blocked on a lock or in I/O is idle."


def extremes(rows: Sequence[Spent], most: int | None) -> list[Spent]:
    """So many of those with the most and the least computation, in their own order."""
    order = sorted(range(len(rows)), key=lambda index: -rows[index].compute)
    if most is not None and len(rows) > most:
        del order[(most + 1) // 2 : len(rows) - most // 2]
    return [rows[index] for index in sorted(order)]


def efficiencies(result: Breakdown) -> list[tuple[str, float, str]]:
    """Name, value and meaning."""
    named = (
        ("load balance", result.load_balance, "mean computation / the most"),
        ("communication efficiency", result.communication_efficiency, "the most computation / run time"),
        ("parallel efficiency", result.parallel_efficiency, "their product"),
    )
    return [(name, value, meaning) for name, value, meaning in named if value is not None]


def scope(result: Breakdown) -> str:
    span = format_time(result.end - result.start)
    return f"the {span} between MPI_Init and MPI_Finalize" if result.without_startup else span


def remarks(result: Breakdown, shown: int) -> Iterator[str]:
    if shown < len(result.rows):
        yield f"Of {counted(len(result.rows), result.by)}, these {shown:,} compute most and least."
    if any(row.threads > 1 for row in result.rows):
        yield "A rank's times are summed over its working threads."
    *_, locks, io, idle = totals = result.totals
    if 10 * idle > sum(totals) and not (locks or io):
        yield UNLOGGED_WAITS


def breakdown_lines(result: Breakdown, top: int | None) -> Iterator[str]:
    rows, totals = extremes(result.rows, top), result.totals
    yield from (f"time by {result.by}, over {scope(result)} ({result.basis})", "")
    columns = [Column(result.by, [*(row.name for row in rows), "all"], left=True)]
    if any(row.threads > 1 for row in rows):
        columns.append(Column("threads", [*figures(row.threads for row in rows), ""]))
    for kind, title in enumerate(TITLES):
        times = figures((row.times[kind] or None for row in rows), "ns")
        columns.append(Column(title, [*times, *shares([totals[kind] or None], sum(totals))]))
    yield from aligned(columns)
    yield from remarks(result, len(rows))
    if found := efficiencies(result):
        yield ""
        yield from (f"{name:<24}  {value:6.1%}  {meaning}" for name, value, meaning in found)


def breakdown_csv(rows: Sequence[Spent]) -> Iterator[str]:
    yield csv_line([column.name for column in fields(Spent)])
    yield from (csv_line(astuple(row)) for row in rows)
