"""What changed between two sides, each of one run or several, and whether it is more than noise."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import PurePosixPath
from typing import Literal

import numpy as np

from timeloom.analysis.diff import noise as diff_noise
from timeloom.analysis.diff.caveats import caveats
from timeloom.analysis.diff.noise import Floats, Intervals, typical
from timeloom.analysis.diff.runs import Figures, Key, Measured
from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.base.names import display_name
from timeloom.formats.model import BASES, Basis

TOTAL = "[total]"

Method = Literal["runs", "sampling", "exact", "unknown"]
_Table = dict[Key, Figures]
_SAME_CALLS = 0.05
_TICK_NS = 1e6
_ADVICE = "Record each side with `timeloom record --repeat 10`."


@dataclass(slots=True)
class Change:
    """An exclusive cost on both sides. `low` and `high` bound `change`. None means unknown."""

    name: str
    base: float
    new: float
    change: float
    relative: float | None = field(init=False)  # The change as a share of the base.
    significant: bool | None = None
    low: float | None = None
    high: float | None = None
    base_calls: float | None = None
    new_calls: float | None = None
    calls_change: float | None = field(init=False)
    status: Literal["new", "vanished"] | None = None
    path: tuple[str, ...] | None = None
    waiting_change: float = 0  # Within `change`.

    def __post_init__(self) -> None:
        self.relative = self.change / abs(self.base) if self.base else None
        base, new = self.base_calls, self.new_calls
        self.calls_change = None if base is None or new is None else new - base


def mostly_waiting(row: Change) -> bool:
    return abs(row.waiting_change) > abs(row.change - row.waiting_change)


@dataclass(slots=True)
class Diff:
    """Rows come with the largest change in work first, up or down."""

    metric: str
    unit: str
    basis: Basis
    by: str
    total: Change = field(repr=False)
    rows: list[Change] = field(repr=False)
    base_runs: int
    new_runs: int
    method: Method  # Where the intervals come from.
    noise: str  # The same as a sentence.
    fail_above: float | None = None  # A share of the base total: 0.1 for 10%.
    regressions: list[Change] = field(default_factory=list)  # The total and the functions that exceed it.
    warnings: list[str] = field(default_factory=list)
    base_total: float = field(init=False)
    new_total: float = field(init=False)
    regressed: bool = False  # Whether there are regressions. Never without a limit.

    def __post_init__(self) -> None:
        self.base_total, self.new_total = self.total.base, self.total.new


def _method(base: Sequence[Measured], new: Sequence[Measured]) -> Method:
    runs = [*base, *new]
    if len(runs) > 2:
        return "runs"
    if all(run.repeatable for run in runs):
        return "exact"
    counted = all(run.total_samples is not None for run in runs)
    return "sampling" if counted and any(run.total_samples for run in runs) else "unknown"


def _alternated(base: Sequence[Measured], new: Sequence[Measured]) -> bool:
    """Whether the sides took turns on one machine, so that its drift hit both alike."""
    starts = [(run.run.started, side) for side, runs in enumerate((base, new)) for run in runs]
    if len({start for start, _ in starts} - {None}) < len(starts):
        return False
    turns = sum(one[1] != other[1] for one, other in pairwise(sorted(starts)))
    return len({run.run.host for run in (*base, *new)}) == 1 and turns >= max(3, len(starts) / 2)


def _noise(method: Method, base: Sequence[Measured], new: Sequence[Measured], advice: str) -> str:
    level = f"{1 - diff_noise.RISK:.0%}"
    if method == "runs":
        text = f"Intervals come from the spread between runs, and hold together at {level}."
        if base[0].timed and not _alternated(base, new):
            text += " The sides did not take turns, so they also allow for drift in the machine's speed."
        return text
    return {
        "exact": "These are counts, which the same work gives again, so every change is significant.",
        "sampling": f"Intervals show sampling error only, at {level}. Run-to-run noise is unknown, and is "
        f"often larger. {advice}",
        "unknown": f"The noise is unknown: there is one run a side, and no sampling error. {advice}",
    }[method]


def _values(keys: list[Key], runs: Sequence[Measured], tables: list[_Table]) -> Floats:
    absent = Figures()
    columns = [
        [run.total, *(table.get(key, absent).value for key in keys)]
        for run, table in zip(runs, tables, strict=True)
    ]
    return np.array(columns, np.float64).T


def _plain(values: Floats) -> list[float]:
    return [int(value) if value.is_integer() else value for value in values.tolist()]


def _calls(keys: list[Key], tables: list[_Table]) -> list[float | None]:
    """The total's and each key's. Where a run counts calls, a function that it lacks had none."""
    columns = []
    for table in tables:
        absent = Figures(calls=0 if any(row.calls is not None for row in table.values()) else None)
        column = np.array([table.get(key, absent).calls for key in keys], np.float64)  # None gives NaN.
        columns.append(np.append(column.sum() if table else np.nan, column))
    calls = np.array(columns).T
    unknown = np.isnan(calls).any(axis=1).tolist()
    return [None if lacks else each for lacks, each in zip(unknown, _plain(typical(calls)), strict=True)]


def _recounted(base: float | None, new: float | None) -> bool:
    return base is not None and new is not None and abs(new - base) > _SAME_CALLS * base


def _worth(run: Measured) -> float:
    """The value of the sample in which a typical part of the total lies."""
    variances = [row.variance for row in run.functions.values() if row.variance is not None]
    if variances and run.total:
        return sum(variances) / abs(run.total)
    return abs(run.total) / run.total_samples if run.total_samples else 0


def _variances(keys: list[Key], run: Measured, table: _Table, expected: Floats) -> Floats:
    """The total's and each key's: the sum of the squares of its samples, as far as those are known.

    A row that happened to get no heavy sample could have got one. So that is at least what samples of the
    usual weight would give for its `expected` value.
    """
    usual = _worth(run)

    def variance(row: Figures) -> float:
        if row.variance is not None:
            return row.variance
        return abs(row.value) * max(usual, abs(row.value) / row.samples if row.samples else 0)

    seen = [abs(run.total) * usual, *(variance(table.get(key, Figures())) for key in keys)]
    found: Floats = np.maximum(seen, expected * usual)
    return found


def _waiting(keys: list[Key], tables: list[_Table]) -> Floats:
    absent = Figures()
    waits = np.array([[table.get(key, absent).waiting for key in keys] for table in tables], np.float64).T
    return typical(np.vstack([waits.sum(axis=0), waits]))


def _changes(
    base: Sequence[Measured], new: Sequence[Measured], old: list[_Table], fresh: list[_Table]
) -> tuple[list[Change], float]:
    """The total and then the rows, and the shift that was put down to the machine."""
    had, has = ({key for table in tables for key in table} for tables in (old, fresh))
    keys, method = sorted(had | has), _method(base, new)
    runs = _values(keys, base, old), _values(keys, new, fresh)
    before, after = map(typical, runs)
    calls = _calls(keys, old), _calls(keys, fresh)
    intervals = None
    if method == "runs":
        ticked = [any(key in table and table[key].ticked for table in (*old, *fresh)) for key in keys]
        intervals = diff_noise.run_intervals(
            *runs,
            timed=base[0].timed or new[0].timed,
            alternated=_alternated(base, new),
            worth=np.maximum(max(map(_worth, (*base, *new))), _TICK_NS * np.array([any(ticked), *ticked])),
            recounted={row for row, pair in enumerate(zip(*calls, strict=True)) if _recounted(*pair)},
        )
    elif method == "sampling":
        mean = np.abs(before + after) / 2
        variance = _variances(keys, base[0], old[0], mean) + _variances(keys, new[0], fresh[0], mean)
        intervals = diff_noise.sampling_intervals(before, after, variance)
    elif method == "exact":
        intervals = Intervals(after - before, after - before)

    columns = zip([(TOTAL,), *keys], *map(_plain, (before, after, after - before)), *calls, strict=True)
    rows = [Change(key[-1], b, n, c, base_calls=bc, new_calls=nc) for key, b, n, c, bc, nc in columns]
    for key, row in zip(keys, rows[1:], strict=True):
        row.status = "new" if key not in had else "vanished" if key not in has else None
        row.path = key
    if intervals:
        for row, low, high in zip(rows, _plain(intervals.low), _plain(intervals.high), strict=True):
            row.low, row.high, row.significant = low, high, low > 0 or high < 0
    for row, waited in zip(rows, _plain(_waiting(keys, fresh) - _waiting(keys, old)), strict=True):
        row.waiting_change = waited
    threads = max(run.threads for run in (*base, *new))

    def size(row: Change) -> tuple[float, ...]:
        """One slower function can keep all the other threads waiting, and it is the one to blame."""
        blame = row.change - row.waiting_change + row.waiting_change / threads
        return -abs(blame), -abs(row.calls_change or 0), -row.new

    rows[1:] = sorted(rows[1:], key=size)
    return rows, intervals.common if intervals else 0


def _base_tables(base: Sequence[Measured], new: Sequence[Measured]) -> list[_Table]:
    """Two builds of a program are one module, even if their files have different names."""
    tables = [run.rows for run in base]
    if base[0].by not in ("module", "package") or not (base[0].run.command and new[0].run.command):
        return tables
    old, fresh = ((PurePosixPath(side[0].run.command[0]).name,) for side in (base, new))
    if any(fresh in table for table in tables) or old in new[0].rows or fresh not in new[0].rows:
        return tables
    return [{fresh if key == old else key: row for key, row in table.items()} for table in tables]


def _judge(diff: Diff, functions: list[Change], limit: float, advice: str) -> None:
    above = [row for row in functions if row.change > limit * abs(diff.base_total)]
    diff.regressions = [row for row in above if row.significant]
    diff.regressed = bool(diff.regressions)
    names = ", ".join("the total" if row.name == TOTAL else display_name(row.name) for row in above[:3])
    if diff.method == "unknown":
        rose = f", although {names} rose by more than the limit" if above else ""
        diff.warnings.append(f"--fail-above cannot fail, as the noise is unknown{rose}. {advice}")
    elif above and not diff.regressions:
        diff.warnings.append(
            f"The rise of {names} is above the limit but within the noise, so it does not fail. "
            "More runs, taken in turns, would tell."
        )
    elif diff.regressions and diff.method == "sampling":
        diff.warnings.append(f"The verdict rests on sampling error alone, and may be noise. {advice}")


def compare(
    base: Sequence[Measured], new: Sequence[Measured], fail_above: float | None = None, advice: str = _ADVICE
) -> Diff:
    """`fail_above` is a share of the base total: 0.1 for 10%. `advice` says how to come by repeated runs."""
    if not base or not new:
        raise TimeloomError("a comparison needs at least one run on each side. Name a base and a new run.")
    if fail_above is not None and not 0 <= fail_above < float("inf"):
        raise TimeloomError(f"the limit {fail_above} is no share of the total. Give one such as 0.1 for 10%.")
    first = base[0]
    for run in (*base, *new):
        if (run.metric, run.unit, run.by) != (first.metric, first.unit, first.by):
            ours, theirs = (f"{r.source} has {r.metric} ({r.unit}) by {r.by}" for r in (first, run))
            raise TimeloomError(f"{ours}, but {theirs}. Measure both alike.")

    functions, common = _changes(base, new, [r.functions for r in base], [r.functions for r in new])
    rows = functions
    if first.by != "function":
        rows, _ = _changes(base, new, _base_tables(base, new), [run.rows for run in new])
    for row in functions if first.by == "path" else (*functions, *rows):
        row.path = None
    method, basis = _method(base, new), max((run.basis for run in (*base, *new)), key=BASES.index)
    diff = Diff(
        first.metric, first.unit, basis, first.by, functions[0], rows[1:], len(base), len(new),
        method, _noise(method, base, new, advice), fail_above, warnings=caveats(base, new),
    )  # fmt: skip
    if abs(common) > diff_noise.DRIFT:
        diff.warnings.append(
            f"Most functions changed by about {common:+.0%}, as they would if the "
            "machine's speed had changed, so that counts as noise. Record the sides in turns to tell."
        )
    for side in (base, new):
        if not any(run.total for run in side) and not side[0].repeatable:
            diff.warnings.append(f"{side[0].source} has no {first.metric} at all. Check what was recorded.")
    if fail_above is not None:
        _judge(diff, functions, fail_above, advice)
    return diff
