"""What a callgrind file says of one thread, and the calls and inclusive costs that follow from it exactly."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from timeloom.formats.model import NONE

# A node is a function as the file names it. Recursion levels and contexts make several of one region.
Place = tuple[int, int, str, int]  # Node, address, file and line.


def add_costs(sums: list[int], costs: list[int]) -> None:
    """Trailing events that are left out cost nothing."""
    if len(costs) > len(sums):
        sums += [0] * (len(costs) - len(sums))
    for event, cost in enumerate(costs):
        sums[event] += cost


def cost_of(costs: list[int], event: int) -> int:
    return costs[event] if event < len(costs) else 0


def sum_known(first: int, second: int) -> int:
    return NONE if NONE in (first, second) else first + second


@dataclass
class Graph:
    own: defaultdict[Place, list[int]] = field(default_factory=lambda: defaultdict(list))
    # By caller and callee.
    calls: defaultdict[tuple[int, int], int] = field(default_factory=lambda: defaultdict(int))
    called: defaultdict[tuple[int, int], list[int]] = field(default_factory=lambda: defaultdict(list))
    # Calls and inclusive cost by node and event, where an export states what arcs cannot.
    stated: dict[tuple[int, int], tuple[int, int]] = field(default_factory=dict)
    unpriced: set[tuple[int, int, int]] = field(default_factory=set)  # Arcs and events of unknown cost.


def cycles(arcs: Iterable[tuple[int, int]]) -> dict[int, int]:
    """A label for each vertex that lies on a cycle with others, equal within a cycle (Kosaraju's method)."""
    callees, callers = defaultdict(list), defaultdict(list)
    for caller, callee in arcs:
        callees[caller].append(callee)
        callers[callee].append(caller)
    finished, seen = [], set()
    pending = [(vertex, False) for vertex in callees]
    while pending:
        vertex, done = pending.pop()
        if done:
            finished.append(vertex)
        elif vertex not in seen:
            seen.add(vertex)
            pending += [(vertex, True), *((callee, False) for callee in callees[vertex])]
    labels: dict[int, int] = {}
    for first in reversed(finished):
        if first in seen:
            seen.remove(first)
            members = [first]
            for member in members:
                reached = seen.intersection(callers[member])
                seen -= reached
                members += reached
            if len(members) > 1:
                labels |= dict.fromkeys(members, first)
    return labels


class Figures:
    """A graph's figures by region.

    A function's inclusive cost is its own plus that of its calls to others, unless those lead back to it.
    Where the file keeps recursion levels apart, the first level is never entered from within itself, so the
    same sum over that level alone is exact inside a cycle too. `regions` gives NONE for a node that is only
    a root, and `inner` holds the nodes of deeper levels.
    """

    def __init__(self, graph: Graph, regions: Mapping[int, int], inner: set[int], levelled: bool) -> None:
        self._graph, self._regions, self._inner = graph, regions, inner
        self._cycles = cycles({(regions[caller], regions[callee]) for caller, callee in graph.calls})
        self.tangled = set() if levelled else set(self._cycles)
        self._own: defaultdict[int, list[int]] = defaultdict(list)
        for (node, *_), costs in graph.own.items():
            add_costs(self._own[node], costs)

    def functions(self, event: int) -> dict[int, list[int]]:
        """Exclusive cost, calls and inclusive cost."""
        graph, regions, inner = self._graph, self._regions, self._inner
        rows: defaultdict[int, list[int]] = defaultdict(lambda: [0, NONE, 0])
        for node, costs in self._own.items():
            row, cost = rows[regions[node]], cost_of(costs, event)
            row[0] += cost
            row[2] += cost * (node not in inner or regions[node] not in self._cycles)
        calls: defaultdict[int, int] = defaultdict(int)
        for (source, target), count in graph.calls.items():
            caller, callee = regions[source], regions[target]
            calls[callee] = sum_known(calls[callee], count)
            if caller in self._cycles:
                adds = source not in inner and (callee != caller or target in inner)
            else:
                adds = callee != caller
            rows[caller][2] += adds * cost_of(graph.called[source, target], event)
        for region, count in calls.items():
            rows[region][1] = count
        for region in self.tangled if graph.calls else rows:
            rows[region][2] = NONE
        total = sum(abs(row[0]) for row in rows.values())
        for region in self._cycles:
            if rows[region][2] > total:  # Its levels were not kept apart, as with --separate-recs1.
                rows[region][2] = NONE
        for (node, stated_event), figures in graph.stated.items():
            if stated_event == event:
                rows[regions[node]][1:] = figures
        rows.pop(NONE, None)
        return rows

    def arcs(self, event: int) -> dict[tuple[int, int], list[int]]:
        """Calls and inclusive cost. Under recursion the cost goes to the outermost arc, as for paths."""
        rows: defaultdict[tuple[int, int], list[int]] = defaultdict(lambda: [0, 0])
        for (source, target), count in self._graph.calls.items():
            caller, callee = self._regions[source], self._regions[target]
            row = rows[caller, callee]
            row[0] = sum_known(row[0], count)
            if caller == callee or target in self._inner:
                continue
            within_cycle = callee in self.tangled and self._cycles.get(caller) == self._cycles[callee]
            if within_cycle or (source, target, event) in self._graph.unpriced:
                row[1] = NONE
            else:
                row[1] = sum_known(row[1], cost_of(self._graph.called[source, target], event))
        return {arc: row for arc, row in rows.items() if arc[1] != NONE}
