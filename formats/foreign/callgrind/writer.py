"""The callgrind format, for KCachegrind and callgrind_annotate.

Recursive calls go to `name'2`, as callgrind's own do, so that the inclusive cost of `name` is exact.
Comments carry what the format cannot, for timeloom's reader.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from timeloom.formats.base.arrays import Ints, sum_by_key
from timeloom.formats.base.names import printable
from timeloom.formats.foreign.callgrind.reader import ROOT
from timeloom.formats.foreign.reading.notices import INCOMPLETE_NOTE
from timeloom.formats.foreign.reading.regions import ORIGIN
from timeloom.formats.foreign.writing.metric_notes import metric_note
from timeloom.formats.foreign.writing.namesakes import origins
from timeloom.formats.foreign.writing.tasks import chosen_threads
from timeloom.formats.foreign.writing.totals_only import (
    CAPPED,
    chosen_metrics,
    is_capped,
    scale_losses,
    totals_losses,
)
from timeloom.formats.model import NONE, Metric, Region
from timeloom.formats.profiles.arcs import arcs
from timeloom.formats.profiles.costs import function_costs, is_logged, path_costs
from timeloom.formats.profiles.totals import totals
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace
from timeloom.formats.store.schema import PlaceSums

_NO_CALLS = (
    "Some call counts are unknown or zero, and callgrind needs one for every arc, so those are written as 1."
)


def _listed(column: Ints | None, size: int) -> list[int]:
    return [NONE] * size if column is None else list(column.tolist())


class _Graph:
    """A node is twice its region, plus one for recursive calls. NONE is the root."""

    def __init__(self, trace: Trace, events: int) -> None:
        self._trace = trace
        # Costs by node and location, and by caller and callee.
        self.own: defaultdict[int, defaultdict[int, list[int]]]
        self.own = defaultdict(lambda: defaultdict(lambda: [0] * events))
        self.called: defaultdict[int, defaultdict[int, list[int | None]]]
        self.called = defaultdict(lambda: defaultdict(lambda: [0] * events))
        self.calls: dict[tuple[int, int], int] = {}  # Those of the first metric that has them.
        self.remarks: defaultdict[int, list[str]] = defaultdict(list)
        self.losses: list[str] = []

    def add(self, selection: Selection, metric: Metric, event: int) -> None:
        if metric.has_stacks:
            self._add_paths(selection, event)
        else:
            self._add_functions(selection, metric, event)

    def _add_paths(self, selection: Selection, event: int) -> None:
        tree, costs = path_costs(self._trace, selection)
        assert costs.inclusive is not None
        self.losses += [CAPPED] * is_capped(tree)
        nodes = 2 * tree.region + (tree.recursive != 0)
        self._add_own(selection, event, *sum_by_key(np.array([nodes, costs.exclusive])))
        calls = np.zeros_like(nodes) if costs.calls is None else costs.calls
        rows = sum_by_key(np.array([nodes, np.append(nodes, NONE)[tree.parent], calls, costs.inclusive]), 2)
        for callee, caller, count, cost in rows.T.tolist():
            self.called[caller][callee][event] = cost
            if costs.calls is not None:
                self.calls.setdefault((caller, callee), count)

    def _add_functions(self, selection: Selection, metric: Metric, event: int) -> None:
        costs = function_costs(self._trace, selection)
        self._add_own(selection, event, 2 * costs.keys, costs.exclusive)
        figures = (_listed(column, costs.keys.size) for column in (costs.keys, costs.calls, costs.inclusive))
        for region, calls, inclusive in zip(*figures, strict=True):
            self.remarks[2 * region].append(f"# event {event} calls {calls} inclusive {inclusive}")
        found = arcs(self._trace, selection)
        if found is None or found.inclusive is None or (found.inclusive == NONE).any():
            self.losses.append(
                f"The trace lacks the cost of calls in {metric.name}, so other tools will show inclusive "
                "figures that are too low."
            )
        if found is not None:
            columns = found.caller, found.callee, found.calls, found.inclusive
            rows = zip(*(_listed(column, found.callee.size) for column in columns), strict=True)
            for caller, callee, count, cost in rows:
                caller = max(NONE, 2 * caller)
                self.called[caller][2 * callee][event] = None if cost == NONE else cost
                self.calls.setdefault((caller, 2 * callee), count)

    def _add_own(self, selection: Selection, event: int, nodes: Ints, costs: Ints) -> None:
        """Places say nothing of recursion levels, so a function that recurs keeps its cost in one piece."""
        left = dict(zip(nodes.tolist(), costs.tolist(), strict=True))
        places = PlaceSums.joined([])
        if not is_logged(selection.chosen_metric(self._trace)):
            places = totals(self._trace, PlaceSums, selection.tracks(self._trace), *selection.window)
        for region, location, cost in np.array([places.region, places.location, places.value]).T.tolist():
            if location != NONE and 2 * region in left and 2 * region + 1 not in left:
                self.own[2 * region][location][event] += cost
                left[2 * region] -= cost
        for node, cost in left.items():
            if cost or not self.own[node]:
                self.own[node][NONE][event] += cost


class _Names:
    """Each name is spelled once, and is a number after that. The format knows functions by name alone."""

    def __init__(self, trace: Trace, nodes: list[int]) -> None:
        self._numbers: defaultdict[str, dict[str, int]] = defaultdict(dict)
        self.regions = {NONE: Region(ROOT)}
        taken = {("", "", ROOT)}
        self.notes: dict[int, str] = {}  # By node, for those whose name had to change or has a namesake.
        indices = list(dict.fromkeys(node // 2 for node in nodes if node != NONE))
        namesakes = origins([trace.regions[index] for index in indices])
        for place, index in enumerate(indices):
            region = trace.regions[index]
            name = printable(region.name).strip() or "???"
            if (region.module, region.file, name) in taken or re.search(r"'[0-9]+$", name):
                name += f":{region.line}"
            if (region.module, region.file, name) in taken:
                name += f" #{index}"
            taken.add((region.module, region.file, name))
            if name != region.name or place in namesakes:
                note = json.dumps([region.name, [region.symbol, region.module, region.file, region.line]])
                self.notes |= dict.fromkeys((2 * index, 2 * index + 1), f"# {ORIGIN} {note}")
            self.regions[2 * index] = replace(region, name=name)
            self.regions[2 * index + 1] = replace(region, name=f"{name}'2")

    def short(self, table: str, name: str) -> str:
        numbers, name = self._numbers[table], printable(name).strip() or "???"
        if name in numbers:
            return f"({numbers[name]})"
        return f"({numbers.setdefault(name, len(numbers) + 1)}) {name}"

    def of(self, node: int, prefix: str = "") -> Iterator[str]:
        region = self.regions[node]
        yield f"{prefix}ob={self.short('ob', region.module)}"
        yield f"{prefix}fl={self.short('fl', region.file)}"
        yield f"{prefix}fn={self.short('fn', region.name)}"


def _costs(costs: list[int] | list[int | None]) -> str:
    return " ".join(str(cost or 0) for cost in costs)


def _body(trace: Trace, graph: _Graph) -> Iterator[str]:
    callees = {callee for called in graph.called.values() for callee in called}
    nodes = sorted(graph.own.keys() | graph.called.keys() | callees)
    names, counted = _Names(trace, nodes), {callee // 2 for _, callee in graph.calls}
    for node in nodes:
        region = names.regions[node]
        yield ""
        yield from names.of(node)
        if node in names.notes:
            yield names.notes[node]
        yield from graph.remarks[node]
        by_line = []
        for location, costs in graph.own[node].items():
            place = region if location == NONE else trace.locations[location]
            by_line.append((place.file or region.file, max(0, place.line), costs))
        file = region.file
        for place_file, line, costs in sorted(by_line):
            if place_file != file:
                file = place_file
                yield f"fi={names.short('fl', file)}"
            yield f"{line} {_costs(costs)}"
        if file != region.file:
            yield f"fe={names.short('fl', region.file)}"
        for callee, inclusive in graph.called[node].items():
            yield from names.of(callee, "c")
            # After `calls=0`, callgrind_annotate takes the cost for the caller's own.
            if (calls := graph.calls.get((node, callee), 0 if callee // 2 in counted else NONE)) < 1:
                graph.losses += [_NO_CALLS] * (_NO_CALLS not in graph.losses)
                yield f"# calls {calls}"
            yield f"calls={max(1, calls)} {max(0, names.regions[callee].line)}"
            yield f"{max(0, region.line)} {_costs(inclusive)}"
            yield from (f"# event {event} unknown" for event, cost in enumerate(inclusive) if cost is None)


def _header(trace: Trace, metrics: list[Metric], sums: list[int]) -> Iterator[str]:
    yield from ("# callgrind format", "version: 1", "creator: timeloom")
    if trace.run.command:
        yield f"cmd: {printable(' '.join(trace.run.command))}"
    if not trace.complete:
        yield f"# {INCOMPLETE_NOTE}"
    yield "positions: line"
    events: list[str] = []
    for event, metric in enumerate(metrics):
        name = re.sub(r"[^A-Za-z0-9]", "_", metric.name) or "_"
        while name in events:
            name += "_"
        events.append(name)
        unit = metric.unit if metric.scale == 1 else f"1/{metric.scale} {metric.unit}"
        yield f"event: {name} : {printable(f'{metric.name} ({unit})')}"
        yield f"# {metric_note(metric, event)}"
    yield f"events: {' '.join(events)}"
    yield f"summary: {_costs(sums)}"


def write(trace: Trace, selection: Selection, path: Path) -> list[str]:
    metrics = chosen_metrics(trace, selection)
    graph = _Graph(trace, len(metrics))
    for event, metric in enumerate(metrics):
        graph.add(replace(selection, metric=metric.name if trace.metrics else None), metric, event)
    own = [costs for places in graph.own.values() for costs in places.values()]
    sums = [sum(costs[event] for costs in own) for event in range(len(metrics))]
    with path.open("w", encoding="utf-8") as file:
        for lines in (_header(trace, metrics, sums), _body(trace, graph), ["", f"totals: {_costs(sums)}"]):
            file.writelines(f"{line}\n" for line in lines)
    losses = totals_losses(trace, selection, metrics, "callgrind") + scale_losses(metrics)
    if (threads := len(chosen_threads(trace, selection))) > 1:
        losses.append(f"The {threads:,} threads are summed.")
    if any(metric.has_stacks for metric in metrics) and graph.called:
        losses.append("Call paths are reduced to pairs of caller and callee.")
    return losses + list(dict.fromkeys(graph.losses))
