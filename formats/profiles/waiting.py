"""The regions in which a thread waits, even though it may spin."""

import re

import numpy as np

from timeloom.formats.base.arrays import Flags, Ints
from timeloom.formats.model import NONE, OPENMP_RUNTIME, SUSPENDED, RegionKind, TrackKind
from timeloom.formats.profiles.sampled_time import innermost
from timeloom.formats.query.selection import module_name
from timeloom.formats.query.trace import Trace
from timeloom.formats.query.trees import Tree
from timeloom.formats.store.schema import RegionSums

# Imported traces and plain samples mark no region as a library's, so names decide.
_WAITING = re.compile(
    r"P?MPI_[A-Z][a-z]|!\$omp (implicit barrier|barrier|taskwait|taskgroup wait)|omp_set_(nest_)?lock"
    r"|pthread_(join|cond_(timed)?wait|mutex_lock|barrier_wait)|GOMP_barrier|gomp_(team_)?barrier_wait"
    r"|__kmpc?_(fork_|join_)?barrier|\(idle\)$"
)
# A thread runs tasks while it waits at a barrier.
_WORKING = re.compile(r"!\$omp |.*( \[OpenMP |\._omp_fn\.|omp_outlined|omp_task_entry)")
_SYSTEM = re.compile(r"lib(c|pthread)[.-]|\[kernel")


def _waiting_regions(trace: Trace) -> Flags:
    # Score-P logs the body of a critical section as a region inside the wait for it.
    bodies = {r.name.partition(" sblock")[0] for r in trace.regions if re.match(r"!\$omp \w+ sblock", r.name)}
    guards = tuple(f"{name} @" for name in bodies & {"!$omp critical", "!$omp ordered"})
    return np.array(
        [
            (region.kind == RegionKind.LIBRARY and region.module in ("MPI", "pthread", "I/O", "Python"))
            or region == SUSPENDED
            or region.name.startswith(guards)
            or bool(_WAITING.match(region.name))
            for region in trace.regions
        ]
    )


def waiting_regions(trace: Trace) -> Flags:
    return trace.remembered("waiting regions", None, lambda: _waiting_regions(trace))


def _openmp_workers(trace: Trace) -> Flags:
    teams = [index for index, region in enumerate(trace.regions) if region.is_parallel]
    tracks, sums = trace.totals(RegionSums)
    logs = trace.track_rows.kind[tracks] == TrackKind.REGIONS
    inside, logged = (
        np.bincount(trace.track_rows.thread[tracks], times * logs, trace.thread_count)
        for times in (sums.inclusive * np.isin(sums.region, teams), sums.exclusive)
    )
    helps = (trace.thread_mains != np.arange(trace.thread_count)) & (inside[trace.thread_mains] > 0)
    workers: Flags = helps & (inside > 0) & (inside >= logged)
    return workers


def openmp_workers(trace: Trace) -> Flags:
    """For each thread, whether it only helps its main thread's teams, and so is idle outside its calls."""
    return trace.remembered("OpenMP's workers", None, lambda: _openmp_workers(trace))


def matching(trace: Trace, tree: Tree, pattern: re.Pattern[str], modules: bool = False) -> Flags:
    """For each node, whether its name, or that of its module, begins with the pattern."""
    regions, places = np.unique(tree.region, return_inverse=True)
    found = (trace.regions[region] for region in regions.tolist())
    texts = (module_name(region.module) if modules else region.name for region in found)
    return np.array([bool(pattern.match(text)) for text in texts], np.bool_)[places]


def waits_in(trace: Trace, tree: Tree) -> Ints:
    """For each node, the outermost of the wait that it is part of, or NONE if it works.

    What a waiting region calls is waiting too, such as the loop in which MPI polls. So is an OpenMP runtime
    that is all that a thread runs: that is an idle worker, whose functions often have no names.
    """
    waiting = waiting_regions(trace)[tree.region]
    if (runtime := matching(trace, tree, OPENMP_RUNTIME, modules=True)).any():
        system = runtime | matching(trace, tree, _SYSTEM, modules=True)
        leads_to_work = tree.subtree_sums((~system).astype(np.int64)[None])[0] > 0
        waiting = waiting | runtime & (innermost(tree, ~system) == NONE) & ~leads_to_work
    waits = np.full(len(tree) + 1, NONE)
    if waiting.any():
        working = matching(trace, tree, _WORKING) & ~waiting
        for nodes in tree.levels():
            outer = np.where(working[nodes], NONE, waits[tree.parent[nodes]])
            waits[nodes] = np.where((outer == NONE) & waiting[nodes], nodes, outer)
    return waits[:NONE]
