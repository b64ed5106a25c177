"""Hanging the logged calls of OpenMP's workers from the calls that forked their team."""

import numpy as np

from timeloom.formats.base.arrays import Flags, Ints, sum_by_key
from timeloom.formats.model import NONE, TrackKind
from timeloom.formats.profiles.ledger import shared_out
from timeloom.formats.profiles.sampled_time import innermost
from timeloom.formats.profiles.totals import by_thread
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace
from timeloom.formats.query.trees import Tree, repeats
from timeloom.formats.store.schema import PathSums


def _teams(trace: Trace) -> Flags:
    """For each node of the paths, whether it is a parallel region."""
    regions = np.array([region.is_parallel for region in trace.regions])
    found: Flags = regions[trace.paths.region]
    return found


def forks_in_calls(trace: Trace) -> bool:
    def find() -> bool:
        logged = any(region.module == "OpenMP" for region in trace.regions)
        return logged and bool((_teams(trace) & (trace.paths.parent != NONE)).any())

    return trace.remembered("forks in calls", None, find)


def _hosts(trace: Trace, selection: Selection, mains: Ints) -> Ints:
    """Rows of a process and parallel region in one key, a path on which it was forked, its calls and time."""
    everyone = Selection(start=selection.start, end=selection.end)
    threads, sums = by_thread(trace, PathSums, everyone, TrackKind.REGIONS)
    teams = innermost(trace.paths, _teams(trace))[sums.path]
    forked = (teams != NONE) & ((trace.paths.parent[teams] != NONE) | (mains[threads] == threads))
    keys = mains[threads] << 32 | trace.paths.region[teams]
    return sum_by_key(
        np.array([keys, teams, sums.calls * (sums.path == teams), sums.exclusive])[:, forked], keys=2
    )


def _grafted(tree: Tree, nodes: Ints, hosts: Ints) -> tuple[Tree, Ints]:
    """The tree in which each node's path also begins at its host, in place of its root; and those nodes."""
    known = {edge: node for node, edge in enumerate(tree.edges())}
    added, found = list[tuple[int, int, int]](), []
    pairs, places = np.unique(nodes << 32 | hosts, return_inverse=True)
    for pair in pairs.tolist():
        node, host = divmod(pair, 1 << 32)
        for depth, region in enumerate(tree.regions_of(node)[1:], tree.depth[host] + 1):
            if (host, region) not in known:
                known[host, region] = len(tree) + len(added)
                added.append((host, region, depth))
            host = known[host, region]
        found.append(host)
    parent, region, depth = np.hstack(
        [[tree.parent, tree.region, tree.depth], np.array(added, np.int64).reshape(-1, 3).T]
    )
    grafted = Tree(parent, region, depth, repeats(parent, region).astype(np.int64))
    return grafted, np.array(found, np.int64)[places]


def hung_paths(trace: Trace, selection: Selection, tree: Tree, rows: Ints) -> tuple[Tree, Ints]:
    """For rows of thread, node, calls, exclusive, waiting and estimated. The tree only gains nodes.

    Where a region was forked on several paths, those share its workers' figures by their own.
    """
    mains = trace.thread_mains
    keys, hosts, calls, times = _hosts(trace, selection, mains)
    roots = innermost(tree, tree.parent == NONE)[rows[1]]
    wanted = mains[rows[0]] << 32 | tree.region[roots]
    first = np.searchsorted(keys, wanted)
    counts = (np.searchsorted(keys, wanted, "right") - first) * (mains[rows[0]] != rows[0])
    owners = np.repeat(np.arange(counts.size), counts)
    chosen = first[owners] + np.arange(owners.size) - (np.cumsum(counts) - counts)[owners]
    moved = rows[:, owners]
    tree, moved[1] = _grafted(tree, moved[1], hosts[chosen])
    for column, weights in ((2, calls), (3, times), (4, times)):
        moved[column] = shared_out(rows[column] * (counts > 0), owners, weights[chosen].astype(float))
    np.minimum(moved[3], moved[4], out=moved[4])
    moved[5] |= counts[owners] > 1
    return tree, np.hstack([rows[:, counts == 0], moved])
