"""The call paths of two sets of runs in one tree, for a differential flame graph."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from timeloom.analysis.branches import Children, children_of
from timeloom.analysis.diff.matching import stable_name
from timeloom.formats.base.arrays import Flags, Ints
from timeloom.formats.model import PROBE_INDEX
from timeloom.formats.profiles.recursion import shown_paths
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace
from timeloom.formats.query.trees import graft

BASE, NEW = range(2)


@dataclass(frozen=True)
class PairedPaths:
    """Figures are indexed by side and node. Each is the mean of that side's runs, as people see it."""

    names: list[str]
    name: Ints  # For each node, its place in `names`.
    parent: Ints
    exclusive: NDArray[np.float64]
    inclusive: NDArray[np.float64]
    seen: Flags  # Whether any run of the side has the path, even at no cost.

    @cached_property
    def children(self) -> Children:
        return children_of(self.parent)


def paired_paths(base: Sequence[Trace], new: Sequence[Trace], selection: Selection) -> PairedPaths:
    """Whole runs, matched by the names that hold across builds. Every run must have stacks for the metric."""
    labels, nodes, parts = dict[str, int](), dict[tuple[int, int], int](), []
    for side, runs in enumerate((base, new)):
        for trace in runs:
            tree, costs = shown_paths(trace, selection)
            own = np.flatnonzero(tree.region != PROBE_INDEX)  # As in a comparison's totals.
            tree, kept = tree.part(own)
            exclusive = np.zeros((1, len(tree)), np.int64)
            exclusive[0, kept] = costs.exclusive[own]
            names = [labels.setdefault(stable_name(r.name), len(labels)) for r in selection.regions(trace)]
            places = graft(tree.edges(), np.array(names), lambda *edge: nodes.setdefault(edge, len(nodes)))
            divisor = len(runs) * selection.chosen_metric(trace).scale
            parts.append((side, places[:-1], np.vstack([exclusive, tree.subtree_sums(exclusive)]) / divisor))
    sums, seen = np.zeros((2, 2, len(nodes))), np.zeros((2, len(nodes)), np.bool_)
    for side, places, figures in parts:
        sums[:, side] += [np.bincount(places, each, len(nodes)) for each in figures]
        seen[side, places] = True
    parent, label = np.array(list(nodes), np.int64).reshape(-1, 2).T
    return PairedPaths(list(labels), label, parent, sums[0], sums[1], seen)
