"""Where a path begins and ends: with the run, a window or one call."""

from dataclasses import dataclass

import numpy as np

from timeloom.analysis.calls.calls import find_calls
from timeloom.formats.base.arrays import Ints
from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.model import NONE, TrackKind
from timeloom.formats.query import occurrences
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace

_LINGERS = 10_000_000  # In ns. A thread that its process's exit ends can outlast the main one by so much.


@dataclass(frozen=True)
class Scope:
    """It is over when each of `threads` has reached its time in `ends`. The first of them is the last."""

    start: int
    threads: Ints
    ends: Ints
    call: str | None = None  # The function's name, if it is one call.
    cut: bool = False  # Whether it ends while the program runs on.

    @property
    def window(self) -> tuple[int, int]:
        return self.start, int(self.ends[0])


def call_scope(trace: Trace, thread: int, start: int, end: int, name: str) -> Scope:
    """A task's call ends on the thread that runs it."""
    owner = trace.threads[thread].owner if trace.task_lanes[thread] else thread
    return Scope(start, np.array([owner]), np.array([end]), name)


def _slowest_call(trace: Trace, selection: Selection, name: str) -> Scope:
    _, found = find_calls(trace, name, selection, 1)
    if not found.size:
        raise TimeloomError(f"no call of {name!r} was logged there. `timeloom calls` says more about it.")
    call = found[:, 0].tolist()
    thread, region = int(trace.track_rows.thread[call[occurrences.TRACK]]), call[occurrences.CALLED]
    return call_scope(
        trace, thread, call[occurrences.START], call[occurrences.END], trace.regions[region].name
    )


def _finishers(trace: Trace) -> Ints:
    """A program is over when its first process is, whatever threads and children that leaves."""
    threads, ends = np.flatnonzero(~trace.task_lanes), trace.lifetimes[1]
    if trace.run.imported:  # A thread with one slice or less is mostly a title, or marks the end.
        rows = trace.track_rows
        working = np.intersect1d(threads, rows.thread[(rows.count > 2) & (rows.kind <= TrackKind.STATES)])
        return working if working.size else threads
    roots = np.array([process.parent is None for process in trace.processes])[trace.thread_processes]
    mains = trace.thread_mains[threads]
    found: Ints = threads[roots[threads] & ((mains == threads) | (ends[threads] > ends[mains] + _LINGERS))]
    return found


def scope_of(trace: Trace, selection: Selection, call: str | None = None) -> Scope:
    if not trace.has_timeline:
        remedy = "" if trace.run.imported else " Record without --summarize."
        raise TimeloomError(f"{trace.path} holds totals and no timeline, so it has no critical path.{remedy}")
    if not trace.has_true_starts:
        raise TimeloomError(
            f"{trace.path} says how long things took and not when, so it has no critical path."
        )
    if trace.samples and not np.isin(trace.track_rows.kind, (TrackKind.REGIONS, TrackKind.STATES)).any():
        raise TimeloomError(
            f"{trace.path} has samples and no thread states, so work cannot be told from waiting. `timeloom"
            " record` and `perf record --switch-events` keep them."
        )
    if call is not None:
        return _slowest_call(trace, selection, call)
    start, end = selection.window
    chosen = _finishers(trace) if selection.threads is None else np.array(selection.threads, np.int64)
    starts, ends = trace.lifetimes
    alive = (starts < end) & (ends > start) & (starts != NONE) & ~trace.task_lanes
    threads = chosen[alive[chosen]]
    threads = threads if threads.size or selection.threads is not None else np.flatnonzero(alive)
    if not threads.size:
        raise TimeloomError(f"no thread of {trace.path} is alive there, so there is no path.")
    start = max(start, int(starts[alive].min()))
    threads = threads[np.argsort(-ends[threads].clip(None, end), kind="stable")]
    known = not trace.run.imported and trace.store.version > 1  # Whether a process that ended has its status.
    finished = not known or trace.threads[threads[0]].process.exit_status is not None
    return Scope(
        start, threads, ends[threads].clip(None, end), cut=not finished and selection.threads is None
    )
