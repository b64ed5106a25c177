"""Costs over many runs of a catalogue: across versions, and summed."""

import re
import sqlite3
from collections import defaultdict
from dataclasses import dataclass
from statistics import median
from typing import NamedTuple

from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.base.fortran import procedure_name
from timeloom.formats.base.names import plain_name
from timeloom.formats.base.units import counted
from timeloom.formats.model import PROBE, TIME
from timeloom.services.catalogue.runs import Which, bounded
from timeloom.services.catalogue.schema import ATTRIBUTION, storable

FIGURES = ("exclusive", "inclusive", "calls")
ORDERS = ("natural", "time")

_EARLY = {"dev": 0, "alpha": 1, "beta": 2, "pre": 3, "rc": 4}


def version_key(version: str) -> list[tuple[int, int, str]]:
    """Numbers compare as numbers, and a pre-release comes before its release: 1.9, 1.10-rc1, 1.10, 1.10.1."""
    text = re.sub(r"^v(?=[0-9])", "", version.lower())
    text = re.sub(r"(?<=[0-9])([ab])(?=[0-9]+$)", lambda m: {"a": "alpha", "b": "beta"}[m[1]], text)
    key = []
    for digits, word in re.findall(r"([0-9]+)|([^\W\d_]+)", text):
        if digits:
            key.append((3, len(digits.lstrip("0")), digits.lstrip("0")))
        else:
            key.append((0, _EARLY[word], "") if word in _EARLY else (2, 0, word))
    return [*key, (1, 0, version)]


@dataclass(frozen=True)
class Point:
    """One version of one workload. The figures are None if no run of it knows the function."""

    workload: str
    version: str
    started: int  # Of its first run.
    median: float | None
    low: float | None
    high: float | None
    change: float | None  # Of the median since the workload's point before, as a fraction.
    runs: list[int]
    values: list[float | None]  # One for each run.


@dataclass(frozen=True)
class History:
    function: str | None  # None for the total.
    figure: str
    metric: str
    unit: str
    basis: str
    warnings: list[str]
    points: list[Point]


@dataclass(frozen=True)
class SummedRow:
    """A figure is None if any run that has the function does not know it."""

    name: str
    exclusive: float
    inclusive: float | None
    calls: int | None
    samples: int | None
    throttled: bool
    runs: int


@dataclass(frozen=True)
class Summed:
    metric: str
    unit: str
    basis: str
    total: float  # Also of the rows that `top` left out.
    runs: int
    warnings: list[str]
    rows: list[SummedRow]


class _Metric(NamedTuple):
    id: int
    name: str
    unit: str
    maximum: bool
    basis: str
    runs: int
    warnings: list[str]


def _metric(database: sqlite3.Connection, which: Which, name: str | None) -> _Metric:
    """The one named, or else the default of most of the runs."""
    condition, parameters = which.condition()
    (count,) = database.execute(f"SELECT count(*) FROM runs WHERE {condition}", parameters).fetchone()
    if not count:
        raise TimeloomError("no run in the catalogue fits. See `timeloom catalogue list` for what it has.")
    known = database.execute(
        f"""SELECT metrics.id, name, unit, maximum, group_concat(DISTINCT basis), count(*),
            sum(NOT complete OR coalesce(exit_status, 0) != 0)
            FROM runs CROSS JOIN totals ON run = runs.id CROSS JOIN metrics ON metrics.id = metric
            WHERE {condition} GROUP BY metrics.id ORDER BY sum(is_default) DESC, name""",
        parameters,
    ).fetchall()
    found = [row for row in known if row[1] == (known[0][1] if name is None else name)]
    if not found:
        names = ", ".join(sorted({row[1] for row in known})) or "none"
        raise TimeloomError(f"these runs have no metric{f' {name!r}' * bool(name)}. Theirs are: {names}.")
    if found[1:]:
        units = " and ".join(f"{row[2]}{' (a maximum)' * row[3]}" for row in found)
        raise TimeloomError(f"these runs give {found[0][1]} in {units}. Choose runs of one kind by a label.")
    number, chosen, unit, maximum, bases, runs, flawed = found[0]
    basis, warnings = " and ".join(sorted(bases.split(","))), []
    if runs < count:
        warnings.append(f"Left out for want of {chosen}: {counted(count - runs, 'run')} of {count:,}.")
    if "," in bases:
        warnings.append(f"These runs mix {basis} figures of {chosen}.")
    if flawed:
        warnings.append(f"Failed or incomplete, and so perhaps too cheap: {counted(flawed, 'run')}.")
    return _Metric(number, chosen, unit, bool(maximum), basis, runs, warnings)


def function_names(database: sqlite3.Connection, text: str, limit: int) -> list[str]:
    """Those that contain the text: an equal one first, then those of most runs."""
    found = database.execute(
        """SELECT name FROM functions WHERE instr(lower(name), lower(:text))
            ORDER BY name != :text, runs DESC, length(name), name LIMIT :limit""",
        {"text": storable(text), "limit": bounded(limit)},
    )
    return [name for (name,) in found]


def _function(database: sqlite3.Connection, name: str) -> tuple[int, str]:
    """The name may leave out the parameters, the namespace or the class, if only one function fits."""
    lookup = "SELECT id, name FROM functions WHERE name = ?"
    row = database.execute(lookup, [storable(name)]).fetchone()
    row = row or database.execute(lookup, [storable(procedure_name(name))]).fetchone()
    if row is None:
        near = function_names(database, name, -1)
        fits = [each for each in near if plain_name(each) == name]
        fits = fits or [each for each in near if plain_name(each).endswith((f"::{name}", f".{name}"))]
        if len(fits) != 1:
            problem = "several functions called" if fits else "no function"
            advice = (
                f"Name one in full, such as: {'; '.join((fits or near)[:5])}" if near else "Check the name"
            )
            raise TimeloomError(f"the catalogue has {problem} {name!r}. {advice}.")
        row = database.execute(lookup, fits).fetchone()
    return row[0], row[1]


class _Reading(NamedTuple):
    workload: str
    version: str
    host: str
    run: int
    started: int
    value: float | None
    throttled: bool | None  # None where the run does not have the function.
    missing: int  # Ranks.
    attribution: int  # Figures compare only where this is equal.


def _points(readings: list[_Reading], order: str) -> list[Point]:
    """`readings` are in order of time."""
    groups = defaultdict(list)
    for reading in readings:
        groups[reading.workload, reading.version].append(reading)
    places = sorted(groups, key=lambda key: (key[0], version_key(key[1]) if order == "natural" else []))
    points: list[Point] = []
    rules = 0
    for workload, version in places:
        group = groups[workload, version]
        values = [reading.value for reading in group]
        earlier, rules = rules, max(reading.attribution for reading in group)
        known = [each.value for each in group if each.value is not None and each.attribution == rules]
        middle, low, high = (median(known), min(known), max(known)) if known else (None, None, None)
        before = (
            points[-1].median if points and points[-1].workload == workload and rules == earlier else None
        )
        change = (middle - before) / abs(before) if before and middle is not None else None
        runs = [reading.run for reading in group]
        points.append(Point(workload, version, group[0].started, middle, low, high, change, runs, values))
    return points


def _history_warnings(readings: list[_Reading]) -> list[str]:
    warnings = []
    hosts: dict[str, set[str]] = defaultdict(set)
    for reading in readings:
        hosts[reading.workload] |= {reading.host} - {""}
    if (most := max(map(len, hosts.values()))) > 1:
        warnings.append(f"The runs of one workload come from {most:,} hosts, whose speeds may differ.")
    old = [reading for reading in readings if reading.attribution < ATTRIBUTION]
    if old and len(old) < len(readings):
        warnings.append(
            f"An earlier timeloom summed {counted(len(old), 'run')} by other rules, so no change is"
            " given against those. `timeloom catalogue add` sums a run anew, given its trace and its labels."
        )
    elif throttled := sum(bool(reading.throttled) for reading in old):
        warnings.append(f"The function is throttled in {counted(throttled, 'run')}, so its time is too low.")
    if lacking := sum(bool(reading.missing) for reading in readings):
        warnings.append(f"Left out until all their ranks have been added: {counted(lacking, 'run')}.")
    if unknown := sum(reading.value is None and not reading.missing for reading in readings):
        warnings.append(f"The figure is unknown in {counted(unknown, 'run')} of {len(readings):,}.")
    return warnings


def history(
    database: sqlite3.Connection, which: Which, name: str | None, metric: str | None, figure: str, order: str
) -> History:
    for word, choices in ((figure, FIGURES), (order, ORDERS)):
        if word not in choices:
            raise TimeloomError(f"a history cannot go by {word!r}. Choose from: {', '.join(choices)}.")
    if name is None and figure == "calls":
        raise TimeloomError("calls are known for each function, and not as a total. Name a function.")
    chosen = _metric(database, which, metric)
    function, name = (0, None) if name is None else _function(database, name)
    # No samples is a measured zero, but a function with no exact figure may be inlined or not logged.
    absent = "NULL" if figure == "calls" else "CASE WHEN basis != 'exact' THEN 0 END"
    value = f"CASE WHEN function IS NULL THEN {absent} ELSE figures.{figure} END"
    own = database.execute("SELECT id FROM functions WHERE name = ?", [PROBE.name]).fetchone() or [0]
    if not function:  # As in a comparison, the total is without the cost of recording.
        value = "total - coalesce(figures.exclusive, 0)"
    moved = figure != "calls" and (chosen.name == TIME or (function and chosen.basis != "exact"))
    rules = "attribution" if moved else ATTRIBUTION
    condition, parameters = which.condition()
    rows = database.execute(
        f"""SELECT workload, version, host, runs.id, started,
            CASE WHEN NOT missing THEN {value} END, throttled, missing, {rules}
            FROM runs CROSS JOIN totals ON totals.run = runs.id AND totals.metric = :metric
            LEFT JOIN figures ON figures.run = runs.id AND figures.metric = :metric AND function = :function
            WHERE {condition} ORDER BY started, runs.id""",
        parameters | {"metric": chosen.id, "function": function or own[0]},
    )
    readings = [_Reading(*row) for row in rows]
    # A workload that never has the function is not part of its history.
    having = {reading.workload for reading in readings if not function or reading.throttled is not None}
    if not having:
        raise TimeloomError(f"none of these runs has {chosen.name} for {name}. Try another metric or label.")
    readings = [reading for reading in readings if reading.workload in having]
    warnings, unit = chosen.warnings + _history_warnings(readings), chosen.unit
    figure, unit = figure if function else "total", "count" if figure == "calls" else unit
    return History(name, figure, chosen.name, unit, chosen.basis, warnings, _points(readings, order))


def summed(database: sqlite3.Connection, which: Which, metric: str | None, top: int | None) -> Summed:
    chosen = _metric(database, which, metric)
    condition, parameters = which.condition()
    parameters |= {"metric": chosen.id, "top": bounded(top or -1)}
    totals = database.execute(
        f"SELECT total FROM runs CROSS JOIN totals ON run = runs.id AND metric = :metric WHERE {condition}",
        parameters,
    )
    total = (max if chosen.maximum else sum)(value for (value,) in totals)

    def rows(combine: str) -> list[SummedRow]:
        columns = ", ".join(
            f"CASE WHEN count(figures.{name}) = count(*) THEN {combine}(figures.{name}) END"
            for name in (*FIGURES, "samples")
        )
        found = database.execute(
            f"""SELECT (SELECT name FROM functions WHERE id = function), {columns}, max(throttled), count(*)
                FROM runs CROSS JOIN figures ON run = runs.id AND metric = :metric
                WHERE {condition} GROUP BY function ORDER BY 2 DESC, 1 LIMIT :top""",
            parameters,
        )
        return [SummedRow(row[0], row[1], row[2], row[3], row[4], bool(row[5]), row[6]) for row in found]

    try:
        result = rows("max" if chosen.maximum else "sum")
    except sqlite3.OperationalError as error:
        if "overflow" not in str(error):
            raise
        result = rows("total")  # A fleet's nanoseconds can outgrow 64 bits, and this sums in floating point.
    notes = [f"Each figure of {chosen.name}, and its total, is a maximum and not a sum."] * chosen.maximum
    return Summed(chosen.name, chosen.unit, chosen.basis, total, chosen.runs, chosen.warnings + notes, result)
