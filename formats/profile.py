"""Profiles: a selection's costs as named rows, the most work first."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from timeloom.formats.arrays import Flags, Ints, sum_by_key
from timeloom.formats.costs import Costs, function_costs, is_logged, path_costs
from timeloom.formats.errors import TimeloomError
from timeloom.formats.functions import known
from timeloom.formats.model import (
    FILTERED_INDEX,
    FIXED_REGIONS,
    MORE_PATHS_INDEX,
    NONE,
    PROBE_INDEX,
    UNLOGGED,
    Basis,
    Metric,
)
from timeloom.formats.profiles.folding import folded_places
from timeloom.formats.profiles.net_time import call_times
from timeloom.formats.profiles.ranking import Part, Ranking, by_work, rank
from timeloom.formats.profiles.waiting import waiting_regions, waits_in
from timeloom.formats.selection import Selection, module_name, regions_in_module
from timeloom.formats.totals import totals_by_track
from timeloom.formats.trace import Trace
from timeloom.formats.trees import repeats

__all__ = ["GROUPINGS", "Line", "Profile", "Ranked", "Row", "Selection", "profile", "ranked"]

ORDERS = ("work", "exclusive", "inclusive", "calls")


@dataclass(slots=True)
class Row:
    """None means unknown, or that the field does not apply to the grouping."""

    name: str
    symbol: str | None = None
    module: str | None = None
    file: str | None = None
    line: int | None = None
    calls: int | None = None
    exclusive: float = 0  # Whole, unless the metric has fractions.
    inclusive: float | None = None
    exclusive_samples: int | None = None
    inclusive_samples: int | None = None
    throttled: bool = False
    waiting: float | None = None  # Within `exclusive`.
    basis: Basis = "exact"
    path: tuple[str, ...] | None = None
    address: int | None = None
    host: str | None = None
    pid: int | None = None
    tid: int | None = None
    rank: int | None = None
    region: int = NONE  # Among the trace's regions.
    key: int = NONE  # Equal for the same row in another metric, except by path.


_FIGURES = ("calls", "exclusive", "inclusive", "exclusive_samples", "inclusive_samples")
_LATER_COLUMNS = ("basis", "waiting")
_COLUMNS = ("name", "symbol", "module", "file", "line", *_FIGURES, "throttled")
_WHO = ("host", "pid", "tid", "rank")
_MORE_COLUMNS = {"path": ("path",), "address": ("address",), "thread": _WHO, "process": _WHO}


@dataclass
class Profile:
    """`total` is the sum of `exclusive` over all rows, also those that `top` left out."""

    metric: str
    unit: str
    basis: Basis
    by: str
    total: float
    total_samples: int | None
    rows: list[Row]
    row_count: int  # Before `top`.
    warnings: list[str] = field(default_factory=list)
    overhead: int | None = None  # The exclusive time of [timeloom].

    @property
    def columns(self) -> tuple[str, ...]:
        return _COLUMNS + _MORE_COLUMNS.get(self.by, ()) + _LATER_COLUMNS

    def records(self) -> Iterable[dict[str, Any]]:
        """The rows as scripts see them."""
        columns = self.columns
        return ({column: getattr(row, column) for column in columns} for row in self.rows)

    def facts(self) -> dict[str, Any]:
        """All that scripts see but the rows."""
        keys = ("metric", "unit", "basis", "total", "total_samples", "overhead", "warnings")
        return {key: getattr(self, key) for key in keys}


class Grouped(NamedTuple):
    """What a grouping gives. Its `wanted` says which regions count."""

    costs: Costs
    describe: Callable[[int], Row]  # Names the row of a key.
    regions: Ints | None  # For each of `costs`, a region that it holds, unless it may hold any.


def _labels(values: Iterable[Hashable]) -> Ints:
    """For each value, the position at which it first occurs."""
    first: dict[Hashable, int] = {}
    return np.array([first.setdefault(value, index) for index, value in enumerate(values)], np.int64)


def _region_rows(trace: Trace, selection: Selection) -> Callable[[int], Row]:
    regions, throttled = selection.regions(trace), selection.throttled(trace)

    def describe(index: int) -> Row:
        region = regions[index]
        known = (region.symbol or None, region.module or None, region.file or None, region.line or None)
        return Row(region.name, *known, throttled=bool(throttled[index]), region=index)

    return describe


def _of_regions(costs: Costs, wanted: Flags, describe: Callable[[int], Row]) -> Grouped:
    costs = costs.where(wanted[costs.keys])
    return Grouped(costs, describe, costs.keys)


def _by_function(trace: Trace, selection: Selection, wanted: Flags) -> Grouped:
    return _of_regions(function_costs(trace, selection), wanted, _region_rows(trace, selection))


def _by_path(trace: Trace, selection: Selection, wanted: Flags) -> Grouped:
    tree, costs = path_costs(trace, selection)
    parents, regions = tree.parent.tolist(), tree.region.tolist()
    shown, region_row = selection.regions(trace), _region_rows(trace, selection)

    def describe(node: int) -> Row:
        row, names = region_row(regions[node]), []
        while node != NONE:
            names.append(shown[regions[node]].name)
            node = parents[node]
        row.path = tuple(reversed(names))
        return row

    return Grouped(costs.where(wanted[tree.region]), describe, tree.region[wanted[tree.region]])


def _group_costs(trace: Trace, selection: Selection, labels: Ints) -> Costs:
    """A function stays in its own group, whichever others it shares a name with."""
    metric, selection = selection.chosen_metric(trace), replace(selection, renaming=None)
    paths = path_costs(trace, selection) if metric.has_stacks else None
    if paths is None or (is_logged(metric) and (paths[0].region == MORE_PATHS_INDEX).any()):
        costs = function_costs(trace, selection)  # Only whole paths can say which group called which.
        return costs.grouped(labels[costs.keys])
    tree, costs = paths
    return costs.grouped(labels[tree.region], ~repeats(tree.parent, labels[tree.region]))


def _by_component(trace: Trace, selection: Selection, wanted: Flags) -> Grouped:
    names = selection.components
    if names is None:
        raise TimeloomError(
            "a profile by component needs components. Pass --rules a file with [[component]]."
        )
    costs = _group_costs(trace, selection, _labels(zip(names, wanted.tolist(), strict=True)))
    return _of_regions(costs, wanted, lambda index: Row(names[index]))


def _by_module(trace: Trace, selection: Selection, wanted: Flags) -> Grouped:
    ours = *FIXED_REGIONS, UNLOGGED
    labels = _labels(region.module or region.name * (region in ours) for region in trace.regions)
    costs = _group_costs(trace, selection, labels)

    def describe(index: int) -> Row:
        region = trace.regions[index]
        name = module_name(region.module) or (region.name if region in ours else "[no module]")
        return Row(name, module=region.module or None)

    return _of_regions(costs, wanted, describe)


def _by_place(trace: Trace, selection: Selection, wanted: Flags, addresses: bool) -> Grouped:
    whole = function_costs(trace, selection)
    rows, places = folded_places(trace, selection, whole.keys, whole.exclusive)
    if selection.dropped is not None:
        rows = rows[:, ~selection.dropped[rows[0]]]
    rows, region_row = (
        np.vstack([selection.row_keys(trace)[rows[0]], rows[1:]]),
        _region_rows(trace, selection),
    )
    # What is left has no place: the cost of dropped callees, or that of a file which names no lines.
    counts = 0 * whole.keys if whole.exclusive_samples is None else whole.exclusive_samples
    nowhere = np.array([whole.keys, np.full(whole.keys.size, NONE), counts, whole.exclusive])
    placed = [rows[0], np.full(rows.shape[1], NONE), -rows[2], -rows[3]]
    rows = sum_by_key(np.hstack([rows, nowhere, placed]), keys=2)
    rows = rows[:, rows[3 if whole.exclusive_samples is None else 2 :].any(axis=0)]
    regions, locations, samples, values = rows[:, wanted[rows[0]]]
    if not addresses:
        locations = np.append(_labels((place.file, place.line) for place in places), NONE)[locations]
    keys = regions << 32 | locations + 1

    def describe(key: int) -> Row:
        row, location = region_row(key >> 32), (key & 0xFFFFFFFF) - 1
        place = None if location == NONE else places[location]
        row.file, row.line = (place.file or None, place.line or None) if place else (None, None)
        row.address = place.address if place and addresses else None
        return row

    costs = Costs(keys, values, exclusive_samples=None if whole.exclusive_samples is None else samples)
    costs = costs.grouped(keys)
    return Grouped(costs, describe, costs.keys >> 32)


def _thread_sums(trace: Trace, selection: Selection, wanted: Flags) -> Ints:
    """Rows of thread, cost, calls, samples, waiting and estimated, with NONE for a count that is unknown."""
    tracks, form = selection.tracks(trace), selection.chosen_metric(trace).form
    if selection.dropped is None and form == "calls":
        threads, regions, calls, own, waiting, estimated, _ = call_times(trace, selection).regions
        waiting = np.where(waiting_regions(trace)[regions], own, waiting)
        return np.array([threads, own, calls, np.full(own.size, NONE), waiting, estimated])[
            :, wanted[regions]
        ]
    if selection.dropped is None and form == "samples":
        tracks, stacks, samples, own = totals_by_track(trace, "stacks", tracks, *selection.window)
        tree, nodes = trace.stacks.part(stacks)
        waiting = own * (waits_in(trace, tree) != NONE)[nodes]
        rows = np.array(
            [trace.track_rows[0, tracks], own, np.full(own.size, NONE), samples, waiting, 0 * own]
        )
        return rows[:, wanted[tree.region[nodes]]]
    sums = []
    for thread in set(trace.track_rows[0, tracks].tolist()):
        costs = _by_function(trace, replace(selection, threads=[thread]), wanted).costs
        columns = costs.calls, costs.exclusive_samples
        counts = [NONE if column is None or NONE in column else column.sum() for column in columns]
        parts = [0 if column is None else column.sum() for column in (costs.waiting, costs.estimated)]
        sums.append((thread, costs.exclusive.sum(), *counts, *parts))
    return np.array(sums, np.int64).reshape(-1, 6).T


def _by_owner(trace: Trace, selection: Selection, wanted: Flags, processes: bool) -> Grouped:
    rows = _thread_sums(trace, selection, wanted)
    threads, values, calls, samples, waiting, estimated = rows[
        :, (rows[1] != 0) | (rows[2:4] > 0).any(axis=0)
    ]
    timed = selection.chosen_metric(trace).follows_time
    if processes:
        leaders: dict[tuple[str, int], int] = {}
        for index, thread in enumerate(trace.threads):
            if thread.tid == thread.pid or (thread.host, thread.pid) not in leaders:
                leaders[thread.host, thread.pid] = index
        threads = np.array([leaders[thread.host, thread.pid] for thread in trace.threads], np.int64)[threads]
    costs = Costs(
        threads,
        values,
        values,
        known(calls),
        known(samples),
        known(samples),
        waiting if timed else None,
        estimated,
    )

    def describe(index: int) -> Row:
        thread = trace.threads[index]
        name = thread.name or (f"process {thread.pid}" if processes else f"thread {thread.tid}")
        return Row(
            name, host=thread.host, pid=thread.pid, tid=None if processes else thread.tid, rank=thread.rank
        )

    return Grouped(
        costs.grouped(threads, np.ones(threads.size, np.bool_) if wanted.all() else None), describe, None
    )


GROUPINGS: dict[str, Callable[[Trace, Selection, Flags], Grouped]] = {
    "function": _by_function,
    "path": _by_path,
    "line": partial(_by_place, addresses=False),
    "address": partial(_by_place, addresses=True),
    "module": _by_module,
    "component": _by_component,
    "thread": partial(_by_owner, processes=False),
    "process": partial(_by_owner, processes=True),
}


def _with_samples(trace: Trace, selection: Selection, by: str) -> Selection:
    """Only samples know their line and address."""
    if not is_logged(selection.chosen_metric(trace)):
        return selection
    sampled = [metric.name for metric in trace.metrics if not is_logged(metric) and not metric.whole_run]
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
        selection = _with_samples(trace, selection, by)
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
    if metric.form == "maxima":
        yield f"Each figure of {metric.name}, and its total, is a maximum and not a sum."
    if not metric.has_stacks and selection.folds:
        # A grouping that keeps functions apart knows fewer callers, so its own row is the one to believe.
        unplaced = costs if by in ("module", "component") else function_costs(trace, selection)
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
