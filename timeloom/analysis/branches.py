"""A selection's call paths, to be walked a few nodes at a time from the roots or from the leaves."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from timeloom.formats.base.arrays import Flags, Ints
from timeloom.formats.model import NONE
from timeloom.formats.profiles.arcs import Arcs, path_arcs
from timeloom.formats.profiles.costs import Costs, path_costs
from timeloom.formats.profiles.recursion import without_recursion
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace
from timeloom.formats.query.trees import Tree

Children = Callable[[int], Ints]  # Of a node. Those of NONE are the roots.


def children_of(parents: Ints) -> Children:
    order = np.argsort(parents)
    bounds = np.append(0, np.cumsum(np.bincount(parents + 1, minlength=parents.size + 1)))
    return lambda node: order[bounds[node + 1] : bounds[node + 2]]


def heaviest(tree: Tree, inclusive: Ints, eligible: Flags) -> Ints:
    """The eligible nodes by cost. No child outweighs its parent, so each comes after its ancestors."""
    nodes = np.flatnonzero(eligible)
    return nodes[np.lexsort((tree.depth[nodes], -inclusive[nodes]))]


@dataclass(frozen=True)
class Paths:
    tree: Tree
    costs: Costs

    @cached_property
    def total(self) -> int:
        return int(self.costs.exclusive.sum())

    @cached_property
    def arcs(self) -> Arcs:
        return path_arcs(self.tree, self.costs)

    @cached_property
    def children(self) -> Children:
        return children_of(self.tree.parent)

    @cached_property
    def _folded(self) -> "Paths":
        return Paths(*without_recursion(self.tree, self.costs))

    def shown(self, selection: Selection) -> "Paths":
        """With recursion folded, if the selection says so."""
        return self._folded if selection.fold_recursion else self


def paths_of(trace: Trace, selection: Selection) -> Paths:
    """The latest is kept, because opening a node or changing the panel asks about the same selection."""
    if selection.dropped is not None:
        return Paths(*path_costs(trace, selection))
    threads = None if selection.threads is None else tuple(selection.threads)
    key = (
        selection.chosen_metric(trace).name,
        selection.window,
        threads,
        selection.unfold,
        selection.fold_kernel,
    )
    return trace.remembered("paths", key, lambda: Paths(*path_costs(trace, selection)))


@dataclass(frozen=True)
class Callees:
    """A row of the top-down tree: one path."""

    paths: Paths
    node: int = NONE

    @property
    def is_leaf(self) -> bool:
        return not self.paths.children(self.node).size

    def below(self) -> Costs:
        """Keyed by region."""
        nodes = self.paths.children(self.node)
        return self.paths.costs.where(nodes).grouped(
            self.paths.tree.region[nodes], np.ones(nodes.size, np.bool_)
        )

    def step(self, region: int) -> "Callees":
        nodes = self.paths.children(self.node)
        return Callees(self.paths, int(nodes[self.paths.tree.region[nodes] == region][0]))


@dataclass(frozen=True)
class Callers:
    """A row of the bottom-up tree: the paths that end alike. Its figures are those of their last function."""

    paths: Paths
    ends: Ints
    above: Ints  # For each of `ends`, its nearest ancestor that the row does not name yet.
    # If recursion is folded, the functions that the row names. They are passed over among their callers.
    named: tuple[int, ...] | None = None

    @property
    def is_leaf(self) -> bool:
        return not self.ends.size

    @cached_property
    def _regions(self) -> Ints:
        return self.paths.tree.region[self.above]

    def below(self) -> Costs:
        return self.paths.costs.where(self.ends).grouped(
            self._regions, self.paths.tree.recursive[self.ends] == 0
        )

    def step(self, region: int) -> "Callers":
        chosen = np.flatnonzero(self._regions == region)
        tree, named = self.paths.tree, None if self.named is None else (*self.named, region)
        above = tree.parent[self.above[chosen]]
        going = np.arange(above.size if named else 0)
        while going.size:
            going = going[(above[going] != NONE) & np.isin(tree.region[above[going]], named or ())]
            above[going] = tree.parent[above[going]]
        return Callers(self.paths, self.ends[chosen][above != NONE], above[above != NONE], named)
