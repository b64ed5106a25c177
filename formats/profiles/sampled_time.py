"""Samples as CPU time, and the logged function that each one fell under."""

from dataclasses import replace

import numpy as np

from timeloom.formats.base.arrays import FOREVER, Flags, Ints
from timeloom.formats.model import NONE, STATE_REGIONS, Metric, State, TrackKind
from timeloom.formats.profiles.totals import by_thread, totals
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace
from timeloom.formats.query.trees import Tree
from timeloom.formats.store.schema import RegionSums, StackSums

_SURVEYED = 16  # Threads.
_UNPAUSED = 0.1  # At least this share of the gaps between samples is taken to hold no pause.


def time_in_state(trace: Trace, selection: Selection, *states: State) -> Ints:
    """For each thread. It is 0 where the states are unknown."""
    threads, sums = by_thread(trace, RegionSums, selection, TrackKind.STATES)
    wanted = {STATE_REGIONS[state] for state in states}
    regions = [
        region for region in np.flatnonzero(np.bincount(sums.region)) if trace.regions[region] in wanted
    ]
    chosen = np.isin(sums.region, regions)
    times = np.zeros(trace.thread_count, np.int64)
    np.add.at(times, threads[chosen], sums.exclusive[chosen])
    return times


def _ns_per_unit(trace: Trace, metric: Metric) -> float:
    whole = Selection(metric.name)
    tracks = whole.tracks(trace)
    counted = totals(trace, StackSums, tracks, 0, FOREVER).value.sum()
    if counted and (ran := time_in_state(trace, whole, State.RUNNING).sum()):
        return float(ran / counted)
    # With no states, the gaps between samples say it, but only where their thread did not pause.
    paces = [np.empty(0)]
    for track in tracks[np.argsort(-trace.track_rows.count[tracks])[:_SURVEYED]].tolist():
        for blocks in trace.index.tiers(track)[:1] if trace.has_timeline else ():
            samples = trace.index.samples(int(blocks[blocks.size // 2]))
            values = samples.value[1:]
            paces.append(np.diff(samples.time)[values > 0] / values[values > 0])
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
