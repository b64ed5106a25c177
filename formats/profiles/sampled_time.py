"""Samples as CPU time, and the logged function that each one fell under."""

from dataclasses import replace

import numpy as np

from timeloom.formats.base.arrays import FOREVER, Flags, Ints
from timeloom.formats.model import NONE, STATE_REGIONS, Metric, State, TrackKind
from timeloom.formats.profiles.totals import totals, totals_by_track
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace
from timeloom.formats.query.trees import Tree

_SURVEYED = 16  # Threads.
_UNPAUSED = 0.1  # At least this share of the gaps between samples is taken to hold no pause.


def time_in_state(trace: Trace, selection: Selection, *states: State) -> Ints:
    """For each thread. It is 0 where the states are unknown."""
    rows = totals_by_track(trace, "regions", selection.tracks(trace, TrackKind.STATES), *selection.window)
    wanted = {STATE_REGIONS[state] for state in states}
    regions = [region for region in np.flatnonzero(np.bincount(rows[1])) if trace.regions[region] in wanted]
    chosen = np.isin(rows[1], regions)
    times = np.zeros(len(trace.threads), np.int64)
    np.add.at(times, trace.track_rows[0, rows[0, chosen]], rows[3, chosen])
    return times


def _ns_per_unit(trace: Trace, metric: Metric) -> float:
    whole = Selection(metric.name)
    tracks = whole.tracks(trace)
    counted = totals(trace, "stacks", tracks, 0, FOREVER)[2].sum()
    if counted and (ran := time_in_state(trace, whole, State.RUNNING).sum()):
        return float(ran / counted)
    # With no states, the gaps between samples say it, but only where their thread did not pause.
    paces = [np.empty(0)]
    for track in tracks[np.argsort(-trace.track_rows[3, tracks])[:_SURVEYED]].tolist():
        for blocks in trace.index.tiers(track)[:1] if trace.has_timeline else ():
            times, _, values = trace.index.samples(int(blocks[blocks.size // 2]))[:3]
            paces.append(np.diff(times)[values[1:] > 0] / values[1:][values[1:] > 0])
    found = np.concatenate(paces)
    return float(np.quantile(found, _UNPAUSED)) if found.size else 0


def ns_per_unit(trace: Trace, metric: Metric) -> float:
    """For how long a thread runs for each stored unit of a sampled metric. 0 if that is unknown."""
    if metric.unit == "ns":
        return 1 / metric.scale
    return trace.remembered(f"pace of {metric.name}", None, lambda: _ns_per_unit(trace, metric))


def cpu_samples(trace: Trace, selection: Selection) -> tuple[Selection, float] | None:
    """The same selection in the metric that follows CPU time, and the ns that one of its units stands for."""
    if (metric := trace.cpu_metric) is None or not (ns := ns_per_unit(trace, metric)):
        return None
    return replace(selection, metric=metric.name), ns


def innermost(tree: Tree, wanted: Flags) -> Ints:
    """For each node, the nearest of the wanted nodes at or above it, or NONE."""
    found = np.append(np.where(wanted, np.arange(len(tree)), tree.parent), NONE)
    while not np.array_equal(further := found[found], found):
        found = further
    return found[:NONE]


def logged_callers(trace: Trace, tree: Tree) -> Ints:
    """For each node of a tree of stacks, the innermost region that has calls, or NONE."""
    callers: Ints = np.append(tree.region, NONE)[innermost(tree, trace.logged[tree.region])]
    return callers
