"""One run's figures, under names that match across builds."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from timeloom.analysis.diff.matching import matched, stable_module, stable_name
from timeloom.analysis.diff.sampling_error import sampling_variances
from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.model import BASES, PROBE, Basis, Metric
from timeloom.formats.profiles.profile import Row, profile
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace
from timeloom.formats.run import Run

GROUPINGS = ("function", "path", "module", "package", "component")

Key = tuple[str, ...]  # A name, or a path of names from the root.

_CLOCKS = re.compile(r"cyc|time|clock|tick|sec|^PAPI_", re.IGNORECASE)
_WORK = re.compile(r"instructions|faults|branches|alloc|inuse", re.IGNORECASE)


@dataclass(slots=True)
class Figures:
    """An exclusive cost. None means unknown."""

    value: float = 0
    calls: int | None = None
    samples: int | None = None
    waiting: float = 0  # Within `value`.
    variance: float | None = None  # Of sampling, where single samples are known.
    ticked: bool = False  # Whether it is a time that is estimated from the recorder's tick.


@dataclass
class Measured:
    """All that a comparison needs of one run. It keeps no file open, and can be pickled."""

    metric: str
    unit: str
    basis: Basis
    by: str
    total: float
    total_samples: int | None  # None unless the metric was sampled.
    rows: dict[Key, Figures]
    functions: dict[Key, Figures]  # The verdict rests on these, whatever the rows are.
    repeatable: bool = False  # Whether it is a count that the same work gives again.
    timed: bool = True  # Whether it depends on the machine's speed.
    source: str = ""
    run: Run = field(default_factory=Run)
    threads: int = 1
    untimed: bool = False  # Whether its throttled calls were not timed, so that a model stands in.
    complete: bool = True
    warnings: tuple[str, ...] = ()


def _is_repeatable(trace: Trace, metric: Metric) -> bool:
    if metric.basis != "exact" or metric.unit == "ns" or _CLOCKS.search(f"{metric.name} {metric.unit}"):
        return False
    # What is read along a timeline, or at enters and leaves, is a real machine's clock or counter.
    return metric.whole_run or not (trace.has_timeline or metric.form == "calls")


def _key(row: Row, by: str) -> Key:
    if by in ("module", "package"):
        return (stable_module(row.name),)
    return (row.name,) if by == "component" else tuple(map(stable_name, row.path or (row.name,)))


def _plus(one: int | None, other: int | None) -> int | None:
    return None if one is None or other is None else one + other


def _figures(rows: list[Row], by: str, metric: Metric, variances: Sequence[float] = ()) -> dict[Key, Figures]:
    """Without our own cost, which changes with what is throttled and says nothing of the program."""
    found: dict[Key, Figures] = {}
    ticks = metric.form == "calls" and any(row.throttled for row in rows)
    for row in rows:
        if row.name == PROBE.name:
            continue
        # Only modules can share a key here: two versions of a library are one.
        same = found.setdefault(_key(row, by), Figures(calls=0, samples=0))
        same.value += row.exclusive
        same.waiting += row.waiting or 0
        same.calls, same.samples = _plus(same.calls, row.calls), _plus(same.samples, row.exclusive_samples)
        same.variance = variances[row.region] if variances else None
        same.ticked |= ticks and row.basis == "estimated"
    return found


def measure(trace: Trace, selection: Selection, by: str = "function") -> Measured:
    """Sum a selection for `compare`."""
    if by not in GROUPINGS:
        raise TimeloomError(f"cannot compare by {by!r}. Choose from: {', '.join(GROUPINGS)}.")
    selection, _ = matched(trace, selection)
    metric, flat = selection.chosen_metric(trace), profile(trace, selection)
    weighed = metric.form == "samples" and trace.has_timeline and not metric.whole_run
    variances = (sampling_variances(trace, selection) / metric.scale**2).tolist() if weighed else []
    functions = _figures(flat.rows, "function", metric, variances)
    own = [row for row in flat.rows if row.name == PROBE.name]
    samples = flat.total_samples and flat.total_samples - sum(row.exclusive_samples or 0 for row in own)
    repeatable = _is_repeatable(trace, metric)
    return Measured(
        metric.name,
        metric.unit,
        max((metric.basis, *(row.basis for row in flat.rows if row not in own)), key=BASES.index),
        by,
        flat.total - sum(row.exclusive for row in own),
        None if metric.basis == "exact" else samples,
        functions if by == "function" else _figures(profile(trace, selection, by).rows, by, metric),
        functions,
        repeatable,
        timed=not (repeatable or metric.unit == "bytes" or _WORK.search(metric.name)),
        source=str(trace.path),
        run=trace.run,
        threads=max(1, len(set(trace.track_rows.thread[selection.tracks(trace)].tolist()))),
        untimed=trace.store.version == 1 and any(row.throttled and row.calls for row in flat.rows),
        complete=trace.complete,
        warnings=tuple(flat.warnings),
    )
