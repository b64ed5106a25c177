"""The ways to sum a selection into rows: by function, path, line, module, thread and so on."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from timeloom.formats.base.arrays import Flags, Ints
from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.model import (
    FIXED_REGIONS,
    MORE_PATHS_INDEX,
    NONE,
    UNLOGGED,
    Basis,
    Process,
)
from timeloom.formats.profiles.costs import Costs, function_costs, is_logged, path_costs, shown_stacks
from timeloom.formats.profiles.functions import known
from timeloom.formats.profiles.kernel import kernel_regions
from timeloom.formats.profiles.net_time import call_times
from timeloom.formats.profiles.python_lines import placed_costs
from timeloom.formats.profiles.recursion import shown_paths
from timeloom.formats.profiles.totals import by_thread
from timeloom.formats.profiles.waiting import waiting_regions, waits_in
from timeloom.formats.query.packages import packages
from timeloom.formats.query.selection import Selection, module_name
from timeloom.formats.query.trace import Trace
from timeloom.formats.query.trees import repeats
from timeloom.formats.store.schema import PlaceSums, StackSums


@dataclass(slots=True)
class Row:
    """One row of a profile. None means unknown, or that the field does not apply to the grouping."""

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
    instruction: str | None = None
    host: str | None = None
    pid: int | None = None
    tid: int | None = None
    rank: int | None = None
    command: list[str] | None = None  # These five are a process's.
    ppid: int | None = None
    start: int | None = None
    end: int | None = None
    exit_status: int | None = None
    region: int = NONE  # Among the trace's regions.
    key: int = NONE  # Equal for the same row in another metric, except by path.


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
    tree, costs = shown_paths(trace, selection)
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


def set_rows(trace: Trace, by_package: bool) -> Callable[[int], Row]:
    """Names the module that a region is in, or its package if it has one."""
    above, ours = packages(trace) if by_package else None, (*FIXED_REGIONS, UNLOGGED)

    def describe(index: int) -> Row:
        if above and above[index]:
            return Row(above[index])
        region = trace.regions[index]
        name = module_name(region.module) or (region.name if region in ours else "[no module]")
        return Row(name, module=region.module or None)

    return describe


def _by_module(trace: Trace, selection: Selection, wanted: Flags, by_package: bool) -> Grouped:
    describe = set_rows(trace, by_package)
    rows = zip(map(describe, range(len(trace.regions))), wanted.tolist(), strict=True)
    labels = _labels((row.name, row.module, counts) for row, counts in rows)
    return _of_regions(_group_costs(trace, selection, labels), wanted, describe)


def _by_place(trace: Trace, selection: Selection, wanted: Flags, addresses: bool) -> Grouped:
    whole, rows, places = placed_costs(trace, selection, python_lines=not addresses)
    if selection.dropped is not None:
        rows = rows.where(~selection.dropped[rows.region])
    rows, region_row = (
        rows.changed(region=selection.row_keys(trace)[rows.region]),
        _region_rows(trace, selection),
    )
    if selection.fold_kernel:  # A place does not say whether its samples had a user frame.
        size = len(trace.regions)
        gave = np.bincount(rows.region, rows.value, size) > np.bincount(whole.keys, whole.exclusive, size)
        kernel = np.isin(rows.region, selection.row_keys(trace)[kernel_regions(trace)])
        rows = rows.where(~(kernel & (gave[rows.region] | ~np.isin(rows.region, whole.keys))))
    # What is left has no place: the cost of dropped callees, or that of a file which names no lines.
    counted = whole.exclusive_samples is not None
    nowhere = PlaceSums.of(
        region=whole.keys, samples=whole.exclusive_samples if counted else 0, value=whole.exclusive
    )
    placed = PlaceSums.of(region=rows.region, samples=-rows.samples, value=-rows.value)
    rows = PlaceSums.joined([rows, nowhere, placed]).summed()
    rows = rows.where(wanted[rows.region] & ((rows.value != 0) | (rows.samples != 0) & counted))
    locations = rows.location
    if not addresses:
        locations = np.append(_labels((place.file, place.line) for place in places), NONE)[locations]
    keys = rows.region << 32 | locations + 1

    def describe(key: int) -> Row:
        row, location = region_row(key >> 32), (key & 0xFFFFFFFF) - 1
        place = None if location == NONE else places[location]
        row.file, row.line = (place.file or None, place.line or None) if place else (None, None)
        row.address = place.address or None if place and addresses else None
        return row

    costs = Costs(keys, rows.value, exclusive_samples=rows.samples if counted else None)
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
        threads, stacks = by_thread(trace, StackSums, selection)
        (tree, nodes), own = trace.stacks.part(stacks.stack), stacks.value
        waiting = own * (waits_in(trace, tree) != NONE)[nodes]
        rows = np.array([threads, own, np.full(own.size, NONE), stacks.samples, waiting, 0 * own])
        regions = (
            shown_stacks(trace, selection, stacks.stack) if selection.fold_kernel else tree.region[nodes]
        )
        return rows[:, wanted[regions]]
    sums = []
    for thread in set(trace.track_rows.thread[tracks].tolist()):
        costs = _by_function(trace, replace(selection, threads=[thread]), wanted).costs
        columns = costs.calls, costs.exclusive_samples
        counts = [NONE if column is None or NONE in column else column.sum() for column in columns]
        parts = [0 if column is None else column.sum() for column in (costs.waiting, costs.estimated)]
        sums.append((thread, costs.exclusive.sum(), *counts, *parts))
    return np.array(sums, np.int64).reshape(-1, 6).T


def process_names(trace: Trace) -> dict[Process, str]:
    """Namesakes that work on different things go by their labels."""
    labels = defaultdict(set)
    for process in trace.processes:
        labels[process.name].add(process.label)
    return {
        each: (each.label if len(labels[each.name]) > 1 else each.name) or f"process {each.pid}"
        for each in trace.processes
    }


def _by_owner(trace: Trace, selection: Selection, wanted: Flags, processes: bool) -> Grouped:
    rows = _thread_sums(trace, selection, wanted)
    threads, values, calls, samples, waiting, estimated = rows[
        :, (rows[1] != 0) | (rows[2:4] > 0).any(axis=0)
    ]
    timed = selection.chosen_metric(trace).follows_time
    owners = [
        trace.main_threads[each.process] if processes else index if each.owner is None else each.owner
        for index, each in enumerate(trace.threads)
    ]
    threads = np.array(owners, np.int64)[threads]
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

    names = process_names(trace) if processes else {}

    def describe(index: int) -> Row:
        thread = trace.threads[index]
        row = Row(thread.name or f"thread {thread.tid}", host=thread.host, pid=thread.pid, rank=thread.rank)
        if not processes:
            return replace(row, tid=thread.tid)
        process = thread.process
        row.name, row.command, row.ppid = names[process], process.command or None, process.ppid
        row.start, row.end = (process.start, process.end) if process.end else (None, None)
        row.exit_status = process.exit_status
        return row

    return Grouped(
        costs.grouped(threads, np.ones(threads.size, np.bool_) if wanted.all() else None), describe, None
    )


GROUPINGS: dict[str, Callable[[Trace, Selection, Flags], Grouped]] = {
    "function": _by_function,
    "path": _by_path,
    "line": partial(_by_place, addresses=False),
    "address": partial(_by_place, addresses=True),
    "module": partial(_by_module, by_package=False),
    "package": partial(_by_module, by_package=True),
    "component": _by_component,
    "thread": partial(_by_owner, processes=False),
    "process": partial(_by_owner, processes=True),
}
