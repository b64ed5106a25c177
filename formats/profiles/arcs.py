"""Who calls whom, and at what cost. Arcs are summed from whole paths, never shared out by call counts."""

from dataclasses import dataclass

import numpy as np

from timeloom.formats.base.arrays import Ints, sum_by_key
from timeloom.formats.model import FILTERED_INDEX, NONE
from timeloom.formats.profiles.costs import Costs, path_costs
from timeloom.formats.profiles.functions import known, known_sums, share_rows, sole_keepers, stored_rows
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace
from timeloom.formats.query.trees import Tree
from timeloom.formats.store.schema import ArcSums


@dataclass(frozen=True)
class Arcs:
    """A callee's arcs add up to its own figures. Under recursion its time goes to the outermost arc.

    Those of a profile with no stacks are as its file gave them, and None or NONE where it gave nothing.
    """

    caller: Ints  # A region; NONE for a root.
    callee: Ints
    exclusive: Ints | None
    inclusive: Ints | None
    calls: Ints | None


def path_arcs(tree: Tree, costs: Costs) -> Arcs:
    """From the result of `path_costs`."""
    outermost = np.arange(len(tree))  # For each node, the first activation of its function on its path.
    nodes = np.flatnonzero(tree.recursive)
    ancestors = tree.parent[nodes]
    while nodes.size:
        found = (tree.region[ancestors] == tree.region[nodes]) & (tree.recursive[ancestors] == 0)
        outermost[nodes[found]] = ancestors[found]
        ancestors = tree.parent[ancestors]
        going = ~found & (ancestors != NONE)
        nodes, ancestors = nodes[going], ancestors[going]
    exclusive = np.zeros(len(tree), np.int64)
    np.add.at(exclusive, outermost, costs.exclusive)
    inclusive = tree.subtree_sums(costs.exclusive[None])[0] * (tree.recursive == 0)
    calls = np.zeros_like(exclusive) if costs.calls is None else costs.calls
    callers = np.append(tree.region, NONE)[tree.parent]
    callee, caller, *sums = sum_by_key(np.array([tree.region, callers, exclusive, inclusive, calls]), keys=2)
    return Arcs(caller, callee, sums[0], sums[1], None if costs.calls is None else sums[2])


def arcs(trace: Trace, selection: Selection) -> Arcs | None:
    """None where the callers are unknown."""
    if selection.chosen_metric(trace).has_stacks:
        return path_arcs(*path_costs(trace, selection))
    rows = stored_rows(trace, ArcSums, selection)
    if not rows:
        return None
    keys = callers = selection.row_keys(trace)
    if (dropped := selection.dropped) is not None:
        folds = selection.folds
        callers = sole_keepers(rows, dropped, keys) if folds else np.where(dropped, FILTERED_INDEX, keys)
        rows = rows.where(~dropped[rows.callee])
    share_rows(rows.callee, rows.inclusive, keys)
    rows = known_sums(rows.changed(caller=np.append(callers, NONE)[rows.caller]))
    return Arcs(rows.caller, rows.callee, known(rows.exclusive), known(rows.inclusive), known(rows.calls))
