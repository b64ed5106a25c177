"""Call paths with their recursion folded, so that each function is entered once on the way down.

A frame whose function is already further up leaves its path: a > b > a > c becomes a > b > c. The cost stays
below b, so the inclusive cost of every function is as it was. Moving it up to the outer a would empty b.
"""

from dataclasses import replace

import numpy as np

from timeloom.formats.model import NONE
from timeloom.formats.profiles.costs import Costs, path_costs
from timeloom.formats.profiles.sampled_time import innermost
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace
from timeloom.formats.query.trees import Tree


def without_recursion(tree: Tree, costs: Costs) -> tuple[Tree, Costs]:
    """From the result of `path_costs`. The nodes that are still `recursive` are leaves.

    Such a leaf has the inner calls' own figures, unless those can join a row of their function.
    """
    inner = tree.recursive != 0
    if not inner.any():
        return tree, costs
    owns = [
        column for column in (costs.exclusive, costs.calls, costs.exclusive_samples) if column is not None
    ]
    apart = np.flatnonzero((tree.region != tree.region[innermost(tree, ~inner)]) & np.any(owns, axis=0))
    leaves = apart, tree.region[apart], tree.depth[apart] + 1, tree.recursive[apart]
    grown = Tree(*map(np.append, (tree.parent, tree.region, tree.depth, tree.recursive), leaves))
    folded, places = grown.regrouped(np.append(np.where(inner, NONE, tree.region), tree.region[apart]))
    places[apart] = places[len(tree) :]
    own = costs.grouped(places[: len(tree)])
    sums = {
        name.replace("exclusive", "inclusive"): folded.subtree_sums(column[None])[0]
        for name in ("exclusive", "exclusive_samples")
        if (column := getattr(own, name)) is not None
    }
    return folded, replace(own, **sums)


def shown_paths(trace: Trace, selection: Selection) -> tuple[Tree, Costs]:
    """As `path_costs`, and folded if the selection says so. Folded paths do not say who called whom."""
    paths = path_costs(trace, selection)
    return without_recursion(*paths) if selection.fold_recursion else paths
