"""Each thread's cost in each region, split into work and waiting."""

from dataclasses import replace

import numpy as np

from timeloom.analysis.parallel.stretches import BEGIN, REGION, SPREAD, STOP, TARGET, Reading, lost_stretches
from timeloom.formats.base.arrays import Flags, Ints, joined, no_rows, sum_by_key
from timeloom.formats.model import NONE, TIME
from timeloom.formats.profiles.costs import function_costs, is_logged
from timeloom.formats.profiles.folding import foldable
from timeloom.formats.profiles.net_time import call_times
from timeloom.formats.profiles.totals import by_thread
from timeloom.formats.profiles.waiting import waiting_regions, waits_in
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace
from timeloom.formats.query.trees import inclusive_sums
from timeloom.formats.store.schema import StackSums


def _lost_elsewhere(trace: Trace, selection: Selection, reading: Reading, waiting: Flags) -> Ints:
    """Rows of thread, region and the time that links say it lost there, outside the waiting regions."""
    sums, known = no_rows(3), np.append(~waiting, False)
    for rows in lost_stretches(trace, reading, selection.window, selection.threads):
        rows = rows[:, known[rows[REGION]]]
        lost = reading.scaled(rows[STOP] - rows[BEGIN], rows[SPREAD])
        sums = sum_by_key(np.hstack([sums, [rows[TARGET], rows[REGION], lost]]), keys=2)
    return sums


def _shared_out(lost: Ints, threads: Ints, regions: Ints, own: Ints) -> Ints:
    """A link names a region and no path, so its paths share the loss by their own time."""
    keys, losers = threads << 32 | regions, lost[0] << 32 | lost[1]
    places = np.searchsorted(losers, keys).clip(max=losers.size - 1)
    own = own * (losers[places] == keys)
    spent = np.bincount(places, own, losers.size)
    shares: Ints = np.rint(own * np.minimum(1, lost[2] / spent.clip(1))[places]).astype(np.int64)
    return shares


def work(trace: Trace, selection: Selection, most_blocks: int | None = None) -> tuple[Ints, bool]:
    """Rows of thread, region, work and waiting, and whether the split is an estimate."""
    metric, tracks, waiting = selection.chosen_metric(trace), selection.tracks(trace), waiting_regions(trace)
    if not metric.has_stacks:
        tables = []
        for thread in np.unique(trace.track_rows.thread[tracks]).tolist():
            costs = function_costs(trace, replace(selection, threads=[thread]))
            idle = costs.exclusive * waiting[costs.keys]
            tables.append(np.array([np.full(idle.size, thread), costs.keys, costs.exclusive - idle, idle]))
        return joined(tables, 4), False

    if is_logged(metric):
        times = call_times(trace, selection)
        whole, (threads, nodes, _, own, off_cpu, guessed) = times.tree, times.paths
    else:
        threads, sums = by_thread(trace, StackSums, selection)
        whole, nodes, own = trace.stacks, sums.stack, sums.value
        off_cpu = guessed = np.zeros_like(own)
    tree, nodes = whole.part(nodes)
    idle, estimated = own * (waits_in(trace, tree) != NONE)[nodes], bool(guessed.any())
    if metric.name == TIME and is_logged(metric):
        reading = Reading.of(trace, selection.window, most_blocks)
        lost = _lost_elsewhere(trace, selection, reading, waiting)
        if lost.size:
            idle += _shared_out(lost, threads, tree.region[nodes], own - idle)
            estimated |= reading.estimated
    idle = np.maximum(idle, off_cpu) if off_cpu.any() else idle  # A thread that waits for a lock is both.
    rows = inclusive_sums(tree, np.array([threads, nodes, own - idle, idle]))
    return rows[:, ~(waiting | foldable(trace, selection))[rows[1]] & rows[2:].any(axis=0)], estimated
