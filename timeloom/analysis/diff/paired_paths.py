"""The call paths of two sets of runs in one tree, for a differential flame graph."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from timeloom.analysis.branches import Children, children_of
from timeloom.analysis.diff.matching import stable_name
from timeloom.formats.base.arrays import Flags, Ints
from timeloom.formats.model import NONE, PROBE_INDEX
from timeloom.formats.profiles.costs import path_costs
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace
from timeloom.formats.query.trees import Tree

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
    labels: dict[str, int] = {}
    nodes, figures, count = [], [], 0
    for side, runs in enumerate((base, new)):
        for trace in runs:
            tree, costs = path_costs(trace, selection)
            own = np.flatnonzero(tree.region != PROBE_INDEX)  # As in a comparison's totals.
            tree, places = tree.part(own)
            exclusive = np.zeros((1, len(tree)), np.int64)
            exclusive[0, places] = costs.exclusive[own]
            regions, ranks = np.unique(tree.region, return_inverse=True)
            names = (stable_name(selection.regions(trace)[region].name) for region in regions.tolist())
            label = np.array([labels.setdefault(name, len(labels)) for name in names], np.int64)[ranks]
            parent = np.where(tree.parent == NONE, NONE, tree.parent + count)
            nodes.append(np.array([parent, label, tree.depth, np.full(len(tree), side)], np.int64))
            divisor = len(runs) * selection.chosen_metric(trace).scale
            figures.append(np.vstack([exclusive, tree.subtree_sums(exclusive)]) / divisor)
            count += len(tree)
    parent, label, depth, sides = np.hstack(nodes)
    joined, place = Tree(parent, label, depth, np.zeros_like(depth)).regrouped(label)
    parent, label = joined.parent, joined.region
    sums, seen = np.zeros((2, 2, parent.size)), np.zeros((2, parent.size), np.bool_)
    for total, values in zip(sums, np.hstack(figures), strict=True):
        np.add.at(total, (sides, place), values)
    seen[sides, place] = True
    return PairedPaths(list(labels), label, parent, sums[0], sums[1], seen)
