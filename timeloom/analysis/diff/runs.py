"""One run's figures, under names that match across builds."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from timeloom.analysis.diff.sampling_error import sampling_variances
from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.model import PROBE, Basis, Metric, Run
from timeloom.formats.profiles.profile import Row, profile
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace

GROUPINGS = ("function", "path", "module", "component")

BASES: tuple[Basis, ...] = ("exact", "sampled", "estimated")  # The surest first.

Key = tuple[str, ...]  # A name, or a path of names from the root.

_CLONES = r"(?:\.(?:cold|part|isra|constprop|lto_priv|localalias|llvm|__uniq|specialized)(?:\.\d+)*)+"
_UNSTABLE = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"(?<=.)'\d+$", ""),  # Callgrind's depth of recursion.
        (rf" \[clone {_CLONES}\]| \({_CLONES}\)", ""),
        (rf"(?<=.){_CLONES}$", ""),
        (r"::h[0-9a-f]{16}$", ""),  # Rust's hash.
        (r"(^|\+| at )0x[0-9a-fA-F]+\b", r"\g<1>0x…"),
        (r"(\.(?i:[ch](?:c|h|pp|xx)?|cu|f\d*|py|pyx|[cm]?js|ts|go|rs|rb|java|jl))(?::\d+)+\b", r"\1"),
    )
]
_VERSION = re.compile(r"(?:-[0-9][0-9.]*)?\.so(?:\.\d+)*$")
_CLOCKS = re.compile(r"cyc|time|clock|tick|sec|^PAPI_", re.IGNORECASE)
_WORK = re.compile(r"instructions|faults|branches|alloc|inuse", re.IGNORECASE)


@lru_cache(maxsize=1 << 16)
def stable_name(name: str) -> str:
    """A function's name without what a rebuild changes: clone suffixes, addresses and line numbers."""
    for pattern, replacement in _UNSTABLE:
        name = pattern.sub(replacement, name)
    return name


def shared_metrics(runs: Sequence[Trace]) -> dict[str, Metric]:
    """Those that every run has in one unit, in the first run's order."""
    shared = set.intersection(*({(m.name, m.unit) for m in run.metrics} for run in runs))
    return {m.name: m for m in runs[0].metrics if (m.name, m.unit) in shared}


def usual_metric(base: Trace, new: Trace, shared: Collection[str]) -> str:
    """The one to compare unless another is asked for: the default of either side, or else the first."""
    defaults = (metric.name for metric in (new.default_metric, base.default_metric) if metric)
    return next(name for name in (*defaults, *shared) if name in shared)


@dataclass(slots=True)
class Figures:
    """An exclusive cost. None means unknown."""

    value: float = 0
    calls: int | None = None
    samples: int | None = None
    waiting: float = 0  # Within `value`.
    variance: float | None = None  # Of sampling, where single samples are known.
    beaten: bool = False  # Whether it is a time that rests on the recorder's beat.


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
    if by == "module":
        return (_VERSION.sub(".so", row.name),)
    return (row.name,) if by == "component" else tuple(map(stable_name, row.path or (row.name,)))


def _plus(one: int | None, other: int | None) -> int | None:
    return None if one is None or other is None else one + other


def _merged(rows: list[Row], by: str, metric: Metric, variances: Sequence[float] = ()) -> dict[Key, Figures]:
    """Without our own cost, which changes with what is throttled and says nothing of the program."""
    merged: dict[Key, Figures] = {}
    beats = metric.form == "calls" and any(row.throttled for row in rows)
    for row in rows:
        if (row.path or (row.name,))[-1] == PROBE.name:
            continue
        variance = variances[row.region] if variances else None
        if (known := merged.get(key := _key(row, by))) is None:
            merged[key] = Figures(row.exclusive, row.calls, row.exclusive_samples, row.waiting or 0, variance)
            merged[key].beaten = beats and row.basis == "estimated"
            continue
        known.waiting += row.waiting or 0
        known.variance = None if variance is None else variance + (known.variance or 0)
        both = known.value, row.exclusive
        known.value = max(both) if metric.form == "maxima" else sum(both)
        known.calls = _plus(known.calls, row.calls)
        known.samples = _plus(known.samples, row.exclusive_samples)
    return merged


def measure(trace: Trace, selection: Selection, by: str = "function") -> Measured:
    """Sum a selection for `compare`."""
    if by not in GROUPINGS:
        raise TimeloomError(f"cannot compare by {by!r}. Choose from: {', '.join(GROUPINGS)}.")
    metric, flat = selection.chosen_metric(trace), profile(trace, selection)
    weighed = metric.form == "samples" and trace.has_timeline and not metric.whole_run
    variances = (sampling_variances(trace, selection) / metric.scale**2).tolist() if weighed else []
    functions = _merged(flat.rows, "function", metric, variances)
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
        functions if by == "function" else _merged(profile(trace, selection, by).rows, by, metric),
        functions,
        repeatable,
        timed=not (repeatable or metric.unit == "bytes" or _WORK.search(metric.name)),
        source=str(trace.path),
        run=trace.run,
        threads=max(1, len(set(trace.track_rows[0, selection.tracks(trace)].tolist()))),
        untimed=trace.store.version == 1 and any(row.throttled and row.calls for row in flat.rows),
        complete=trace.complete,
        warnings=tuple(flat.warnings),
    )
