"""How every view answers "where did the time go?": with work, then waiting, then our own cost."""

import re
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any

import numpy as np

from timeloom.formats.base.arrays import Flags, Ints, no_rows, sum_by_key
from timeloom.formats.model import NONE, PROBE_INDEX, RegionKind, logged_time
from timeloom.formats.profiles.costs import Costs, is_logged, path_costs
from timeloom.formats.profiles.kernel import kernel_nodes
from timeloom.formats.profiles.sampled_time import cpu_samples, innermost, logged_callers
from timeloom.formats.profiles.waiting import matching, waits_in
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace
from timeloom.formats.query.trees import Tree

_WORTH_LISTING = 0.01  # Of the whole, for the waiting of a function that also works.
_RUNTIME = re.compile(r"lib(c|m|pthread|stdc\+\+|c\+\+|gcc_s)[.-]|ld-(linux|musl)|\[vdso")


class Part(IntEnum):
    WORK = 0
    WAITING = 1
    PROBE = 2


@dataclass(frozen=True)
class Ranking:
    """Its arrays have an entry for each line, in order. A key can have one of work and one of waiting."""

    part: Ints
    key: Ints
    cost: Ints
    # For code that is only sampled: the function whose time holds most of it, or NONE; and if that is all.
    sampled: Flags
    within: Ints
    within_all: Flags
    whole: int  # What shares are of.
    beside: int  # The part of `whole` that ran in threads which log no calls.

    def first(self, count: int | None, among: Ints | None = None) -> Ints:
        """The lines to show: so many of work, and a quarter as many of each other part."""
        lines = np.arange(self.part.size) if among is None else among
        limits = [None if count is None else max(2, count // 4) if part else count for part in Part]
        return np.concatenate([lines[self.part[lines] == part][: limits[part]] for part in Part])


def by_work(costs: Costs, probe: Flags) -> Ints:
    """Places in `costs`. `probe` says which keys stand for our own cost."""
    ties = costs.exclusive if costs.inclusive is None else costs.inclusive
    return np.lexsort((-ties, -costs.exclusive, -costs.work, probe))


def _as_called(trace: Trace, tree: Tree) -> Ints:
    """For each node, the one that names it: `malloc` for libc's inner functions, and for the kernel."""
    users = innermost(tree, ~kernel_nodes(trace, tree))
    runtime = matching(trace, tree, _RUNTIME, modules=True)
    entries = innermost(tree, ~runtime | ~np.append(runtime, False)[tree.parent])
    nodes = np.where(users == NONE, np.arange(len(tree)), users)
    return np.where(tree.parent[entries[nodes]] == NONE, nodes, entries[nodes])


def _unlogged_code(trace: Trace, selection: Selection) -> tuple[Ints, int]:
    """Rows of region, nearest logged caller and CPU time; and the CPU time of threads that log nothing."""
    if selection.chosen_metric(trace) != logged_time() or not (sampled := cpu_samples(trace, selection)):
        return no_rows(3), 0
    samples, ns = sampled
    tree, costs = path_costs(trace, samples)
    regions = tree.region[_as_called(trace, tree)]
    logged = np.bincount(selection.row_keys(trace)[trace.logged], minlength=trace.logged.size) > 0
    named = trace.kinds[regions] != RegionKind.ARTIFICIAL
    own = np.rint(costs.work * ns).astype(np.int64) * (named & ~logged[regions])
    rows = sum_by_key(np.array([regions, logged_callers(trace, tree), own])[:, own > 0], keys=2)
    sampling, logging = (trace.track_rows.thread[each.tracks(trace)] for each in (samples, selection))
    threads = np.setdiff1d(sampling, logging)
    beside = (
        path_costs(trace, replace(samples, threads=threads.tolist()))[1].exclusive.sum()
        if threads.size
        else 0
    )
    return rows, round(beside * ns)


def _waits(trace: Trace, selection: Selection, costs: Costs, functions: bool) -> Ints:
    """Rows of key and waiting. Samples count to the call that waits, not to the loop in which it spins."""
    metric = selection.chosen_metric(trace)
    if costs.waiting is None or not costs.waiting.any():
        return no_rows(2)
    if not functions or is_logged(metric) or not metric.has_stacks:
        return np.array([costs.keys, costs.waiting])
    tree, paths = path_costs(trace, selection)
    waits = waits_in(trace, tree)
    return sum_by_key(np.array([np.where(waits == NONE, tree.region, tree.region[waits]), paths.waiting]))


def rank(trace: Trace, selection: Selection, costs: Costs, probe: Flags | None = None) -> Ranking:
    """With no `probe`, `costs` are those of all functions, and sampled code that is not logged joins them."""
    functions = probe is None
    probe = costs.keys == PROBE_INDEX if probe is None else probe
    code, beside = _unlogged_code(trace, selection) if functions else (no_rows(3), 0)
    whole = costs.total(selection.chosen_metric(trace)) + beside
    order = by_work(costs, probe)
    idle = (costs.work == 0) & (costs.exclusive != 0)

    keys, waited = _waits(trace, selection, costs, functions)
    listed = (waited > 0) & ((waited >= _WORTH_LISTING * whole) | ~np.isin(keys, costs.keys[costs.work != 0]))
    listed &= ~np.isin(keys, costs.keys[probe])
    idle |= (costs.exclusive == 0) & np.isin(costs.keys, keys[listed])
    shown = order[(probe | ~idle)[order]]

    code = code[:, np.lexsort((-code[2], code[0]))]
    regions, firsts, callers = np.unique(code[0], return_index=True, return_counts=True)
    tables: list[list[Any]] = [
        [
            np.where(probe, Part.PROBE, Part.WORK)[shown],
            costs.keys[shown],
            np.where(probe, costs.exclusive, costs.work)[shown],
            0,
            NONE,
            0,
        ],
        [Part.WORK, regions, sum_by_key(code[::2])[1], 1, code[1, firsts], callers == 1],
        [Part.WAITING, keys[listed], waited[listed], 0, NONE, 0],
    ]
    lines = np.hstack([np.array(np.broadcast_arrays(*table), np.int64) for table in tables])
    part, key, cost, sampled, within, alone = lines[:, np.lexsort((-lines[2], lines[0]))]
    return Ranking(part, key, cost, sampled > 0, within, alone > 0, whole, beside)
