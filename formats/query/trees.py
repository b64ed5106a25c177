"""Call paths as a tree of arrays, and sums over it. Plain numpy, so that a plain profile needs no kernel."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from timeloom.formats.base.arrays import Flags, Ints, distinct, joined, no_rows, sum_by_key
from timeloom.formats.model import NONE


def repeats(parent: Ints, labels: Ints) -> Flags:
    """Which nodes have an ancestor with their own label. Their cost is already in that one's."""
    found = np.zeros(parent.size, np.bool_)
    nodes = np.flatnonzero(parent != NONE)
    ancestors = parent[nodes]
    while nodes.size:
        same = labels[ancestors] == labels[nodes]
        found[nodes[same]] = True
        ancestors = parent[ancestors]
        going = ~same & (ancestors != NONE)
        nodes, ancestors = nodes[going], ancestors[going]
    return found


def _by_depth(depths: Ints) -> list[Ints]:
    """The positions that have each depth."""
    order = np.argsort(depths.astype(np.min_scalar_type(depths.max(initial=0))), kind="stable")
    return np.split(order, np.cumsum(np.bincount(depths))[:-1])


@dataclass(frozen=True)
class Tree:
    """Node i is a path that ends in `region[i]`. Parents come before their children; roots have depth 0."""

    parent: Ints
    region: Ints
    depth: Ints
    recursive: Ints  # Whether the region occurs further up too.

    @classmethod
    def empty(cls) -> "Tree":
        return cls(*no_rows(4))

    def __len__(self) -> int:
        return self.parent.size

    def nodes_of(self, node: int) -> list[int]:
        """The node and its ancestors, root first."""
        nodes = []
        while node != NONE:
            nodes.append(int(node))
            node = int(self.parent[node])
        return nodes[::-1]

    def regions_of(self, node: int) -> list[int]:
        regions: list[int] = self.region[self.nodes_of(node)].tolist()
        return regions

    def part(self, nodes: Ints) -> tuple["Tree", Ints]:
        """The tree of these nodes and their ancestors, and the nodes' places in it."""
        kept = np.zeros(len(self) + 1, np.bool_)
        kept[NONE] = True
        frontier = nodes
        while frontier.size:
            kept[frontier] = True
            frontier = self.parent[frontier]
            frontier = distinct(frontier[~kept[frontier]])[0]
        chosen = np.flatnonzero(kept[:NONE])
        place = np.empty(len(self) + 1, np.int64)
        place[chosen] = np.arange(chosen.size)
        place[NONE] = NONE
        tree = Tree(
            place[self.parent[chosen]], self.region[chosen], self.depth[chosen], self.recursive[chosen]
        )
        return tree, place[nodes]

    def edges(self) -> Iterable[tuple[int, int]]:
        """Each node's parent and region."""
        return zip(self.parent.tolist(), self.region.tolist(), strict=True)

    def levels(self) -> list[Ints]:
        """The nodes of each depth, roots first."""
        return _by_depth(self.depth)

    def regrouped(self, regions: Ints) -> tuple["Tree", Ints]:
        """The tree in which each node has this region, or for NONE joins its parent; and their places."""
        places, levels, size = np.full(len(self) + 1, NONE), [no_rows(3)], 0
        above, depths = np.append(self.parent, NONE), np.full(len(self) + 1, NONE)
        for level in self.levels():  # From here on `above` skips the nodes that join their parents.
            parents = self.parent[level]
            above[level] = np.where((parents != NONE) & (regions[parents] == NONE), above[parents], parents)
            depths[level] = depths[above[level]] + 1
        kept = np.flatnonzero(regions != NONE)
        for depth, level in enumerate(_by_depth(depths[kept])):
            nodes = kept[level]
            keys, found = np.unique((places[above[nodes]] + 1) << 32 | regions[nodes], return_inverse=True)
            places[nodes], size = size + found, size + keys.size
            levels.append(np.array([(keys >> 32) - 1, keys & 0xFFFFFFFF, np.full(keys.size, depth)]))
        parent, region, deep = np.hstack(levels)
        places = np.where(regions == NONE, places[above[:NONE]], places[:NONE])
        return Tree(parent, region, deep, repeats(parent, region).astype(np.int64)), places

    def subtree_sums(self, own: Ints) -> Ints:
        """For each column of `own`, every node's figure plus those of all below it."""
        sums = own.copy()
        for level in reversed(self.levels()[1:]):
            parents = self.parent[level]
            for column in sums:
                np.add.at(column, parents, column[level])
        return sums


def graft(edges: Iterable[tuple[int, int]], regions: Ints, child: Callable[[int, int], int]) -> Ints:
    """Merge a tree into another, whose node for a parent and a region is what `child` gives.

    `regions` has the other's index of each region. Returns each node's new place, and then NONE.
    """
    found: list[int] = []
    new = regions.tolist()
    for parent, region in edges:
        found.append(child(NONE if parent == NONE else found[parent], new[region]))
    return np.array([*found, NONE], np.int64)


def inclusive_sums(tree: Tree, rows: Ints) -> Ints:
    """From rows of thread, node and figures to those of thread, region and figures with the callees'."""
    carried, found = no_rows(len(rows)), []
    for level in reversed(_by_depth(tree.depth[rows[1]])):
        carried = sum_by_key(np.hstack([carried, rows[:, level]]), keys=2)
        outermost = carried[:, tree.recursive[carried[1]] == 0]
        outermost[1] = tree.region[outermost[1]]
        found.append(outermost)
        carried[1] = tree.parent[carried[1]]
    return sum_by_key(joined(found, len(rows)), keys=2)
