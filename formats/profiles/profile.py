"""Profiles: a selection's costs as named rows, the most work first."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from timeloom.formats.base.arrays import Flags, Ints
from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.model import (
    FILTERED_INDEX,
    NONE,
    PROBE_INDEX,
    Basis,
    Metric,
)
from timeloom.formats.profiles.costs import Costs, function_costs, is_logged
from timeloom.formats.profiles.groupings import GROUPINGS, Grouped, Row
from timeloom.formats.profiles.ranking import Part, Ranking, by_work, rank
from timeloom.formats.query.selection import Selection, regions_in_module
from timeloom.formats.query.trace import Trace

if TYPE_CHECKING:
    import pandas

__all__ = ["GROUPINGS", "Line", "Profile", "Ranked", "Row", "Selection", "profile", "ranked"]

ORDERS = ("work", "exclusive", "inclusive", "calls")
GROUPS = ("module", "package", "component")  # The groupings whose rows are sets of functions.
ESTIMATED_PATHS = (
    "A throttled function of --probe has an exact count, and its split among paths is estimated."
)

_FIGURES = ("calls", "exclusive", "inclusive", "exclusive_samples", "inclusive_samples")
_LATER_COLUMNS = ("basis", "waiting")
_COLUMNS = ("name", "symbol", "module", "file", "line", *_FIGURES, "throttled")
_WHO = ("host", "pid", "tid", "rank")
_MORE_COLUMNS = {"path": ("path",), "address": ("address",), "thread": _WHO, "process": _WHO}
_LAST_COLUMNS = {"address": ("instruction",), "process": ("command", "ppid", "start", "end", "exit_status")}
_WHOLE = "line", "calls", "exclusive_samples", "inclusive_samples", *_WHO[1:], *_LAST_COLUMNS["process"][1:]


@dataclass
class Profile:
    """Costs, the most work first. `total` is the sum of `exclusive`, also over rows that `top` left out."""

    metric: str
    unit: str
    basis: Basis
    by: str
    total: float
    total_samples: int | None
    rows: list[Row] = field(repr=False)  # There may be millions, and a notebook prints what a cell returns.
    row_count: int  # Before `top`.
    warnings: list[str] = field(default_factory=list)
    overhead: int | None = None  # The exclusive time of [timeloom].

    @property
    def columns(self) -> tuple[str, ...]:
        return _COLUMNS + _MORE_COLUMNS.get(self.by, ()) + _LATER_COLUMNS + _LAST_COLUMNS.get(self.by, ())

    def records(self) -> list[dict[str, Any]]:
        """The rows as dicts, with the keys that apply to the grouping."""
        return list(self.each_record())

    def each_record(self) -> Iterator[dict[str, Any]]:
        columns = self.columns
        return ({column: getattr(row, column) for column in columns} for row in self.rows)

    def to_pandas(self) -> "pandas.DataFrame":
        """The rows as a data frame, whose `attrs` hold the profile's other attributes."""
        try:
            import pandas
        except ImportError as error:
            raise TimeloomError("to_pandas needs pandas. Install `timeloom[pandas]`.") from error
        frame = pandas.DataFrame(self.records(), columns=list(self.columns), dtype=object)
        cost = "Float64" if isinstance(self.total, float) else "Int64"
        types = dict.fromkeys(_WHOLE, "Int64") | {"address": "UInt64", "throttled": "bool"}
        types |= dict.fromkeys(("exclusive", "inclusive", "waiting"), cost)
        frame = frame.astype({column: types[column] for column in self.columns if column in types})
        frame.attrs.update(self.facts().items())
        return frame

    def facts(self) -> dict[str, Any]:
        """All that scripts see but the rows."""
        keys = ("metric", "unit", "basis", "total", "total_samples", "overhead", "warnings")
        return {key: getattr(self, key) for key in keys}


def with_samples(trace: Trace, selection: Selection, by: str) -> Selection:
    """Only samples know their line and address."""
    if not is_logged(selection.chosen_metric(trace)):
        return selection
    sampled = [metric.name for metric in trace.metrics if not is_logged(metric) and not metric.of_heap]
    if not sampled:
        raise TimeloomError(
            f"a profile by {by} needs samples, and {trace.path} has none. Record with sampling."
        )
    if selection.metric:
        raise TimeloomError(f"`time` is known per call, not per {by}. Choose a sampled metric: {sampled[0]}.")
    return replace(selection, metric=sampled[0])


def _summed(
    trace: Trace, selection: Selection | None, by: str, module: str | None
) -> tuple[Selection, Grouped]:
    if by not in GROUPINGS:
        raise TimeloomError(f"cannot profile by {by!r}. Choose from: {', '.join(GROUPINGS)}.")
    selection = selection or Selection()
    if by in ("line", "address"):
        selection = with_samples(trace, selection, by)
    metric = selection.chosen_metric(trace)
    if metric.form == "maxima" and by != "function":
        raise TimeloomError(f"{metric.name} is a maximum, so it cannot be summed by {by}. Ask by function.")
    wanted = np.ones(len(trace.regions), np.bool_) if module is None else regions_in_module(trace, module)
    selection = selection.parted(wanted)
    return selection, GROUPINGS[by](trace, selection, wanted)


def _is_probe(grouped: Grouped) -> Flags:
    return (
        np.zeros(grouped.costs.keys.size, np.bool_)
        if grouped.regions is None
        else grouped.regions == PROBE_INDEX
    )


def _rows(grouped: Grouped, places: Ints, metric: Metric) -> list[Row]:
    shown = grouped.costs.where(places)
    rows = [grouped.describe(key) for key in shown.keys.tolist()]
    for place, (row, key) in enumerate(zip(rows, shown.keys.tolist(), strict=True)):
        row.key, row.basis = key, shown.basis(metric, place)
    for name in (*_FIGURES, "waiting"):
        for row, figure in zip(rows, shown.figures(name, metric), strict=True):
            setattr(row, name, figure)
    return rows


def _warnings(trace: Trace, selection: Selection, costs: Costs, by: str) -> Iterator[str]:
    metric = selection.chosen_metric(trace)
    yield from (*trace.warnings, *selection.warnings)
    if by == "path" and is_logged(metric) and trace.paths_estimated.any():
        yield ESTIMATED_PATHS
    if metric.form == "maxima":
        yield f"Each figure of {metric.name}, and its total, is a maximum and not a sum."
    if not metric.has_stacks and selection.fold_kernel:
        yield "With no stacks, the kernel's cost cannot go to its callers."
    if not metric.has_stacks and selection.folds:
        # A grouping that keeps functions apart knows fewer callers, so its own row is the one to believe.
        unplaced = costs if by in GROUPS else function_costs(trace, selection)
        if unplaced.exclusive[unplaced.keys == FILTERED_INDEX].any():
            yield "With no stacks, some folded functions' cost is in [filtered], not in callers."
    elif not metric.has_stacks and selection.dropped is not None and selection.dropped.any():
        yield "With no stacks, filtered functions' cost cannot go to their callers."


def _profile(trace: Trace, selection: Selection, grouped: Grouped, by: str, places: Ints) -> Profile:
    metric, costs = selection.chosen_metric(trace), grouped.costs
    samples = None if costs.exclusive_samples is None else int(costs.exclusive_samples.sum())
    result = Profile(
        metric.name, metric.unit, costs.basis(metric), by, metric.figure(costs.total(metric)), samples,
        _rows(grouped, places, metric), costs.keys.size, list(_warnings(trace, selection, costs, by)),
    )  # fmt: skip
    if is_logged(metric) and trace.is_recording:
        own = grouped.costs if grouped.regions is not None else function_costs(trace, selection)
        probe = _is_probe(grouped) if own is grouped.costs else own.keys == PROBE_INDEX
        result.overhead = int(own.exclusive[probe].sum())
    return result


def profile(
    trace: Trace,
    selection: Selection | None = None,
    by: str = "function",
    module: str | None = None,
    top: int | None = None,
    sort: str = "work",
) -> Profile:
    """Sum a selection. With `module`, only the cost of that module's functions counts."""
    if sort not in ORDERS:
        raise TimeloomError(f"cannot sort by {sort!r}. Choose from: {', '.join(ORDERS)}.")
    selection, grouped = _summed(trace, selection, by, module)
    order = by_work(grouped.costs, _is_probe(grouped))
    if sort != "work":
        if (figures := getattr(grouped.costs, sort)) is None:
            name = selection.chosen_metric(trace).name
            raise TimeloomError(
                f"{name} by {by} has no {sort} figure to sort by. Choose another order or metric."
            )
        order = order[np.argsort(-figures[order], kind="stable")]
    return _profile(trace, selection, grouped, by, order[:top])


@dataclass(slots=True)
class Line:
    """One line of a ranking. Code that is only sampled has a row with no figures."""

    part: Part
    row: Row
    cost: float
    within: str | None = None  # For such code, the logged function whose time holds most of it.
    within_all: bool = True


@dataclass
class Ranked:
    """`profile` has the rows of `lines`."""

    profile: Profile
    lines: list[Line]
    ranking: Ranking
    whole: float  # What shares are of.

    def title(self, part: Part) -> str:
        """What the cost of a part's lines is."""
        plain = all(line.part == Part.WORK and line.cost == line.row.exclusive for line in self.lines)
        return "exclusive" if plain else ("work", "waiting", "overhead")[part]


def ranked(
    trace: Trace,
    selection: Selection | None = None,
    by: str = "function",
    module: str | None = None,
    top: int | None = None,
) -> Ranked:
    """A profile as people are shown it."""
    selection, grouped = _summed(trace, selection, by, module)
    metric, costs = selection.chosen_metric(trace), grouped.costs
    ranking = rank(
        trace, selection, costs, None if by == "function" and module is None else _is_probe(grouped)
    )
    shown = ranking.first(top)
    places = np.flatnonzero(np.isin(costs.keys, ranking.key[shown]))
    result = _profile(trace, selection, grouped, by, places)
    rows, lines = {row.key: row for row in result.rows}, []
    for at in shown.tolist():
        key, within = int(ranking.key[at]), int(ranking.within[at])
        row = replace(grouped.describe(key), key=key, basis="sampled") if ranking.sampled[at] else rows[key]
        line = Line(Part(ranking.part[at]), row, metric.figure(int(ranking.cost[at])))
        if within != NONE:
            line.within, line.within_all = selection.regions(trace)[within].name, bool(ranking.within_all[at])
        lines.append(line)
    return Ranked(result, lines, ranking, metric.figure(ranking.whole))
