"""Samples of throttled Python functions, where only logged calls are in a stack, so those land in a caller.

The timer has timed such calls. So the caller hands each as many of its own samples as that time is worth.
"""

import numpy as np

from timeloom.formats.base.arrays import Ints, sum_by_key
from timeloom.formats.model import NONE, RegionKind, TransferKind
from timeloom.formats.profiles.ledger import ratio, shared_out
from timeloom.formats.profiles.sampled_time import ns_per_unit
from timeloom.formats.profiles.transfers import recorded_transfers
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace
from timeloom.formats.query.trees import Tree

_GOLDEN = (5**0.5 - 1) / 2  # Its multiples spread evenly, however few of them are taken.


def _moves(trace: Trace, selection: Selection) -> Ints:
    """Rows of the logged function, its path, the counted call's path, and the time; in that order."""
    python = np.append(trace.kinds == RegionKind.PYTHON, False)
    moves = recorded_transfers(trace, selection)
    wanted = (moves.kind == TransferKind.COUNTED) & python[moves.source_region] & python[moves.region]
    rows = np.array([moves.source_region, moves.source_path, moves.path, moves.time])[:, wanted]
    rows = rows[:, (rows[1:3] != NONE).all(axis=0)]
    rows = rows[:, trace.paths.depth[rows[1]] < trace.paths.depth[rows[2]]]
    return rows[:, np.argsort(rows[0], kind="stable")]


def _extended(tree: Tree, paths: Tree, nodes: Ints, sources: Ints, targets: Ints) -> tuple[Tree, Ints]:
    """With the frames from each source down to its target below each node; and where those end."""
    lengths = paths.depth[targets] - paths.depth[sources]
    ends = np.cumsum(lengths)
    regions, frames = np.empty(ends[-1], np.int64), targets
    for step in range(lengths.max()):
        regions[(ends - 1 - step)[lengths > step]] = paths.region[frames[lengths > step]]
        frames = paths.parent[frames]
    parents = len(tree) - 1 + np.arange(regions.size)
    parents[ends - lengths] = nodes
    depths = np.arange(regions.size) + np.repeat(tree.depth[nodes] + 1 - ends + lengths, lengths)
    columns = tree.parent, tree.region, tree.depth, tree.recursive
    return Tree(*map(np.append, columns, (parents, regions, depths, 0 * regions))), len(tree) - 1 + ends


def with_counted_python(trace: Trace, selection: Selection, tree: Tree, rows: Ints) -> tuple[Tree, Ints]:
    """`rows` are of node, samples and value. They gain whether they are estimates. New nodes may repeat."""
    metric, plain = selection.chosen_metric(trace), (tree, np.vstack([rows, 0 * rows[0]]))
    if selection.as_logged or metric.form != "samples" or not metric.follows_time or not trace.counted_calls:
        return plain
    if trace.run.python_stacks:
        return plain
    callers, sources, targets, times = _moves(trace, selection)
    regions, size = tree.region[rows[0]], len(trace.regions)
    givers = np.flatnonzero(np.isin(regions, callers))
    if not givers.size or not (ns := ns_per_unit(trace, metric)):
        return plain
    # Each function has the stretch from its index to the next. Its moves take their shares from the start.
    claimed = np.bincount(callers, times, size)
    shares = ratio(times, np.maximum(claimed, np.bincount(regions, rows[2], size) * ns)[callers])
    before = np.cumsum(shares) - shares
    starts = callers + before - before[np.searchsorted(callers, callers)]
    givers = givers[np.argsort(regions[givers], kind="stable")]
    samples = np.repeat(givers, rows[1, givers])
    points = regions[samples] + (np.arange(samples.size) + 1) * _GOLDEN % 1
    chosen = np.searchsorted(starts, points, "right") - 1
    chosen = np.where(points < starts[chosen] + shares[chosen], chosen, NONE)
    owners, chosen, counts = sum_by_key(np.array([samples, chosen + 1, np.ones_like(samples)]), keys=2)
    if not (moved := np.flatnonzero(chosen)).size:
        return plain
    nodes, taken = rows[0, owners], chosen[moved] - 1
    tree, nodes[moved] = _extended(tree, trace.paths, nodes[moved], sources[taken], targets[taken])
    values = shared_out(rows[2] * np.isin(np.arange(regions.size), owners), owners, counts.astype(float))
    return tree, np.hstack(
        [np.delete(plain[1], owners, axis=1), [nodes, counts, values, np.ones_like(nodes)]]
    )
