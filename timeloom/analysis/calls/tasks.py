"""Calls on a lane of tasks: when they ran, and what their thread did for them then."""

from collections.abc import Iterator

import numpy as np

from timeloom.formats.base.arrays import Ints, joined, sum_by_key
from timeloom.formats.model import KIND_BITS, LEAVE, NONE, SUSPENDED, Step
from timeloom.formats.query.nests import Nest, blocks_touching
from timeloom.formats.query.occurrences import CALLED, END, START, STEP, TRACK
from timeloom.formats.query.streams import event_batches
from timeloom.formats.query.trace import Trace


def running_stretches(trace: Trace, calls: Ints) -> Ints:
    """Rows of start, end, open calls and a call's place, for the parts of calls that were not suspended.

    The calls are of one lane.
    """
    window = int(calls[START].min()), int(calls[END].max())
    batches = event_batches(trace, int(calls[TRACK, 0]), window)
    times, codes = joined([np.array(batch[:2]) for batch in batches], 2)
    entered = np.unique(codes[codes & LEAVE == 0] >> KIND_BITS).tolist()
    suspended = np.isin(codes >> KIND_BITS, [each for each in entered if trace.regions[each] == SUSPENDED])
    running = (times[:-1] < times[1:]) & ~(suspended & (codes & LEAVE == 0))[:-1]
    rows = np.array([times[:-1], times[1:], np.cumsum(1 - 2 * (codes & LEAVE))[:-1]])[:, running]
    firsts, lasts = np.searchsorted(rows[0], calls[[START, END]])
    counts = lasts - firsts
    chosen = np.arange(counts.sum()) + (firsts - np.cumsum(counts) + counts).repeat(counts)
    return np.vstack([rows[:, chosen], np.arange(counts.size).repeat(counts)])


def calls_in_stretches(trace: Trace, track: int, stretches: Ints) -> Iterator[tuple[Nest, Ints, Ints]]:
    """Block by block, the places of a thread's whole calls that begin in a stretch, and of those stretches.

    The stretches are in order, and do not overlap.
    """
    for block, _ in blocks_touching(trace, track, stretches[0], stretches[1]):
        nest = Nest(trace, block)
        within = np.searchsorted(stretches[0], nest.calls[START], "right") - 1
        inside = (within != NONE) & (nest.calls[END] <= stretches[1, within])
        inside &= (nest.calls[STEP] != Step.OF_TASK) & (nest.parents != NONE)
        inside[: nest.opened] = False
        yield nest, np.flatnonzero(inside), within[inside]


def callees_in_steps(trace: Trace, track: int, stretches: Ints) -> Ints:
    """Rows of a key, a callee and its time, from rows of start, end, key and a task's innermost region.

    A lane has only the callees that were suspended. The others are with its thread, whose track this is.
    """
    stretches, found = stretches[:, np.argsort(stretches[0], kind="stable")], []
    for nest, places, within in calls_in_stretches(trace, track, stretches):
        calls, callers = nest.calls[:, places], nest.calls[:, nest.parents[places]]
        direct = callers[CALLED] == stretches[3, within]
        direct &= (callers[STEP] == Step.OF_TASK) | (not trace.knows_steps)
        rows = np.array([stretches[2, within], calls[CALLED], calls[END] - calls[START]])
        found.append(sum_by_key(rows[:, direct], keys=2))
    return sum_by_key(joined(found, 3), keys=2)
