"""A selection's costs as arrays: by path, by function, or by any grouping of regions."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from timeloom.formats.base.arrays import Flags, Ints, sum_by_key
from timeloom.formats.model import FILTERED_INDEX, MORE_PATHS_INDEX, NONE, TIME, Basis, Metric, logged_time
from timeloom.formats.profiles.folding import folded_nodes
from timeloom.formats.profiles.functions import function_rows, known, no_stacks, sum_known
from timeloom.formats.profiles.kernel import folded_kernel
from timeloom.formats.profiles.net_time import call_times, summed
from timeloom.formats.profiles.python_samples import with_counted_python
from timeloom.formats.profiles.totals import totals
from timeloom.formats.profiles.waiting import waiting_regions, waits_in
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace
from timeloom.formats.query.trees import Tree, repeats
from timeloom.formats.store.schema import StackSums


def is_logged(metric: Metric) -> bool:
    """Whether the metric comes from enters and leaves, and not from samples."""
    return metric.form == "calls"


@dataclass(frozen=True)
class Costs:
    """One figure for each key. A column that is None is unknown, and so is a NONE in calls or inclusive."""

    keys: Ints
    exclusive: Ints
    inclusive: Ints | None = None
    calls: Ints | None = None
    exclusive_samples: Ints | None = None
    inclusive_samples: Ints | None = None
    waiting: Ints | None = None  # Within `exclusive`. None where the metric is not one of time.
    estimated: Ints | None = None  # Not 0 where the figures are estimates although the metric's are not.

    @property
    def work(self) -> Ints:
        return self.exclusive if self.waiting is None else self.exclusive - self.waiting

    def basis(self, metric: Metric, place: int | None = None) -> Basis:
        """That of one key, or else of all."""
        estimated = (
            self.estimated is not None and (self.estimated if place is None else self.estimated[place]).any()
        )
        return "estimated" if estimated else metric.basis

    def where(self, chosen: Flags | Ints) -> "Costs":
        return Costs(*(None if column is None else column[chosen] for column in vars(self).values()))  # type: ignore[arg-type]

    def total(self, metric: Metric) -> int:
        return int(self.exclusive.max(initial=0) if metric.form == "maxima" else self.exclusive.sum())

    def figures(self, name: str, metric: Metric) -> list[float | None]:
        """A column as people see it, with None for what is unknown."""
        column = getattr(self, name)
        values: list[Any] = [None] * self.keys.size if column is None else column.tolist()
        may_lack = name == "calls" or (name == "inclusive" and (is_logged(metric) or not metric.has_stacks))
        if column is not None and may_lack:
            values = [None if value == NONE else value for value in values]
        if metric.scale != 1 and name in ("exclusive", "inclusive", "waiting"):
            values = [value and metric.figure(value) for value in values]
        return values

    def grouped(self, labels: Ints, outermost: Flags | None = None) -> "Costs":
        """Summed by label. Inclusive figures count only where `outermost`; without it they are unknown."""
        columns = {name: column for name, column in vars(self).items() if column is not None}
        columns["keys"] = labels
        for name in columns.keys() & {"inclusive", "inclusive_samples"}:
            if outermost is None:
                del columns[name]
            else:
                columns[name] = columns[name] * outermost
        sums = dict(zip(columns, sum_by_key(np.array(list(columns.values()))), strict=True))
        if self.calls is not None:
            sums["calls"] = sum_known(np.array([labels, self.calls]))[1]
        return Costs(**sums)


def kept_regions(tree: Tree, dropped: Flags) -> Ints:
    """Each node's region once a filter is applied: NONE where the node joins its caller."""
    return np.where(dropped[tree.region], np.where(tree.parent == NONE, FILTERED_INDEX, NONE), tree.region)


def _own_costs(trace: Trace, selection: Selection, logged: bool) -> tuple[Tree, Ints, Ints]:
    """The unfiltered tree, the nodes that have a cost, and their count, cost, waiting and estimated."""
    metric = selection.chosen_metric(trace)
    if logged:
        times = call_times(trace, selection)
        rows = summed(times.paths)
        tree, places = times.tree.part(rows[0])
    else:
        sums = totals(trace, StackSums, selection.tracks(trace), *selection.window)
        tree, places = trace.stacks.part(sums.stack)
        tree, rows = with_counted_python(trace, selection, tree, sums.changed(stack=places).matrix)
        places, rows = rows[0], np.insert(rows, 3, 0, axis=0)
    if metric.follows_time:
        waits = waiting_regions(trace)[tree.region] if logged else waits_in(trace, tree) != NONE
        rows[3] = np.where(waits[places], rows[2], rows[3])
    return tree, places, rows[1:]


def _shown_regions(trace: Trace, selection: Selection, tree: Tree) -> Ints:
    """For each node the region that keys its row, or NONE where it joins its caller."""
    regions = tree.region if selection.dropped is None else kept_regions(tree, selection.dropped)
    folded = folded_nodes(trace, selection, tree) | folded_kernel(trace, selection, tree)
    shown: Ints = np.append(selection.row_keys(trace), NONE)[np.where(folded, NONE, regions)]
    return shown


def shown_stacks(trace: Trace, selection: Selection, stacks: Ints) -> Ints:
    """For each of these distinct stacks, the region in whose row its samples are."""
    tree, places = trace.stacks.part(stacks)
    tree, moved = tree.regrouped(_shown_regions(trace, selection, tree))
    regions: Ints = tree.region[moved[places]]
    return regions


def path_costs(trace: Trace, selection: Selection) -> tuple[Tree, Costs]:
    """The tree of the paths that the selection touches, and the costs of each of its nodes in order."""
    metric = selection.chosen_metric(trace)
    if not metric.has_stacks:
        raise no_stacks(trace, metric)
    logged = is_logged(metric)
    tree, places, figures = _own_costs(trace, selection, logged)
    regions = _shown_regions(trace, selection, tree)
    if (regions != tree.region).any() or (not logged and figures[3].any()):
        if logged:
            figures[0] *= regions[places] != NONE
        tree, moved = tree.regrouped(regions)
        places = moved[places]
    own = np.zeros((4, len(tree)), np.int64)
    for column, values in zip(own, figures, strict=True):
        np.add.at(column, places, values)
    counts, exclusive, waiting, estimated = own
    sums = tree.subtree_sums(own[:2])
    costs = Costs(np.arange(len(tree)), exclusive, sums[1], waiting=waiting if metric.follows_time else None)
    if logged:
        return tree, replace(costs, calls=counts, estimated=estimated)
    if metric.form == "weights":
        return tree, costs
    return tree, replace(costs, exclusive_samples=counts, inclusive_samples=sums[0], estimated=estimated)


def _handed_to_callers(trace: Trace, selection: Selection, dropped: Flags, rows: Ints) -> Ints:
    """Filter rows of a region and its figures. Only paths can say who the callers were."""
    tree, places, figures = _own_costs(trace, selection, logged=True)
    regions = kept_regions(tree, dropped)
    filtered, moved = tree.regrouped(regions)
    heirs, lost = filtered.region[moved[places]], dropped[tree.region[places]]
    own = np.zeros((1, len(tree)), np.int64)
    own[0, places] = figures[1]
    under_roots = tree.subtree_sums(own)[0, (tree.parent == NONE) & dropped[tree.region]].sum()
    untraced = rows[2, dropped[rows[0]]].sum() - figures[1, lost].sum()
    figures[0] *= regions[places] != NONE
    gains = np.vstack([heirs, figures, np.zeros_like(heirs)])[:, lost]
    rest = np.array(
        [[FILTERED_INDEX, 0, 0, 0, 0, under_roots], [MORE_PATHS_INDEX, 0, untraced, 0, 0, untraced]]
    )
    rows = sum_by_key(np.hstack([rows[:, ~dropped[rows[0]]], gains, rest.T]))
    return rows[:, rows[1:].any(axis=0)]


def _renamed(trace: Trace, selection: Selection, rows: Ints) -> Ints:
    """Merge rows of a region and its figures. Only paths can say how their inclusive times overlap."""
    keys, size = selection.row_keys(trace), len(trace.regions)
    merged = sum_by_key(np.vstack([keys[rows[0]], rows[1:]]))
    shared = np.bincount(keys[rows[0]], minlength=size)[merged[0]] > 1
    if shared.any():
        tree, costs = path_costs(trace, replace(selection, renaming=None))
        assert costs.inclusive is not None
        labels, (apart, together) = keys[tree.region], np.zeros((2, size), np.int64)
        np.add.at(apart, labels, costs.inclusive * (tree.recursive == 0))
        np.add.at(together, labels, costs.inclusive * ~repeats(tree.parent, labels))
        # Where the paths fall short of the functions' own sums, some calls lie beyond the limit on paths.
        traced = np.where(apart[merged[0]] == merged[-1], together[merged[0]], NONE)
        merged[-1, shared] = traced[shared]
    return merged


def _logged_costs(trace: Trace, selection: Selection) -> Costs:
    rows, timed = summed(call_times(trace, selection).regions), selection.chosen_metric(trace).follows_time
    rows[3] = np.where(waiting_regions(trace)[rows[0]], rows[2], rows[3])
    if selection.dropped is not None:
        rows = _handed_to_callers(trace, selection, selection.dropped, rows)
    if selection.renaming is not None:
        rows = _renamed(trace, selection, rows)
    regions, calls, exclusive, waiting, estimated, inclusive = rows
    return Costs(
        regions, exclusive, inclusive, calls, waiting=waiting if timed else None, estimated=estimated
    )


def function_costs(trace: Trace, selection: Selection) -> Costs:
    """Keyed by region."""
    metric = selection.chosen_metric(trace)
    if not metric.has_stacks:
        rows = function_rows(trace, selection)
        waits = metric.follows_time and metric.form != "maxima"
        waiting = rows.exclusive * waiting_regions(trace)[rows.region] if waits else None
        figures = known(rows.inclusive), known(rows.calls), known(rows.samples)
        return Costs(rows.region, rows.exclusive, *figures, waiting=waiting)
    if is_logged(metric):
        return _logged_costs(trace, selection)
    tree, costs = path_costs(trace, selection)
    costs = costs.grouped(tree.region, tree.recursive == 0)
    if metric.form == "weights" and logged_time() in trace.metrics:
        # Counters that were read at each enter and leave belong to those calls.
        timed = function_costs(trace, replace(selection, metric=TIME))
        calls = np.full(len(trace.regions), NONE)
        calls[timed.keys] = timed.calls
        return replace(costs, calls=calls[costs.keys])
    return costs
