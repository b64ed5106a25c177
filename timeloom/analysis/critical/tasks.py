"""An event loop's time as pieces, one for each step of a task, which a replay may run in another order.

A piece begins where the step before ended, or where the loop woke for it, so it has the loop's own work too.
"""

from dataclasses import dataclass

import numpy as np

from timeloom.analysis.critical.axis import Axis, Spans
from timeloom.analysis.critical.needs import BEGINS, Needs, Why, unwaited
from timeloom.formats.base.arrays import Flags, Ints
from timeloom.formats.model import NONE
from timeloom.formats.store.schema import TaskSteps

_BEATS = 3  # A task that its timer woke so many times in a row is taken to repeat until it is cancelled.


@dataclass(frozen=True)
class Pieces:
    needs: Needs
    afresh: Ints  # The keys at which a piece or a timer begins, with no regard for what its row has before.
    timers: Spans  # On lanes.
    spans: Spans  # The pieces. They may touch.
    turns: Ints  # Rows of thread, first key and last key: when a loop was taken.


def _cancelled_repeaters(axis: Axis, steps: TaskSteps) -> Flags:
    """The last steps of tasks that would have gone on for as long as the run did."""
    ends = axis.keys(steps.thread, steps.end)
    before = np.where(
        steps.suspended == NONE, NONE, np.searchsorted(ends, axis.keys(steps.thread, steps.suspended))
    )
    before = np.append(before.clip(NONE, len(steps) - 1), NONE)
    timed = np.append((steps.waker == NONE) & (steps.suspended != NONE), False)
    periods = np.append(steps.ready - steps.suspended, 0)
    found: Flags = ~timed[:-1] & (np.bincount(before + 1, minlength=len(steps) + 1)[1:] == 0)
    earlier = before[:-1]
    found &= periods[:-1] <= periods[earlier]
    for _ in range(_BEATS):
        found, earlier = found & timed[earlier], before[earlier]
    return found


def pieces_of(axis: Axis, steps: TaskSteps, blocks: Spans) -> Pieces:
    steps = steps.where(np.lexsort((steps.start, steps.thread)))
    thread, shift, timed = steps.thread, axis.shifts[steps.thread], steps.waker == NONE
    follows = np.append(False, thread[1:] == thread[:-1])[: len(steps)]
    before = np.where(follows, np.roll(steps.end, 1), NONE)
    woke = (
        np.append(blocks.ends, NONE)[np.searchsorted(blocks.ends, steps.start + shift, "right") - 1] - shift
    )
    idled = steps.ready > before
    begins = np.maximum(np.maximum(before + 1, steps.ready), np.where(timed & idled, woke, NONE))
    # Code outside the loop that makes a task ready comes before it in any case.
    apart = follows & (begins <= steps.start) & ~((steps.waker == thread) & idled)
    apart &= ~timed | ((steps.lane != NONE) & (steps.suspended != NONE))
    begins = np.where(apart, begins, steps.start)

    due = np.where(idled, begins, steps.ready)
    sleeps = apart & timed
    needs = unwaited(Why.TASK, np.where(timed, steps.lane, steps.waker), due, thread, begins)
    needs.waiting[:] = np.where(idled & apart, before, begins)
    needs.end[:] = np.where(idled & apart & ~timed, np.maximum(begins, woke), begins)
    others = ~apart & ~timed & (steps.waker != thread)
    needs.start[others] = steps.ready[others]
    own = unwaited(Why.TASK, thread, steps.suspended, np.where(timed, steps.lane, thread), begins)
    own.end[sleeps] = own.waiting[sleeps] = steps.suspended[sleeps]
    own.subject[sleeps] = BEGINS
    resumed = apart & (steps.suspended != NONE) & ~_cancelled_repeaters(axis, steps)
    lanes = steps.lane[sleeps]
    timers = axis.keys(lanes, steps.suspended[sleeps]), axis.keys(lanes, due[sleeps])
    spans = Spans(axis.keys(thread, begins), axis.keys(thread, steps.end))
    # A timer's task runs only after the loop has gone round twice: to see the timer, and to run it.
    long = timers[1] - timers[0] > 4
    rounds = [
        (thread[sleeps][long], timers[1][long] - early, timers[1][long] - early + 1) for early in (4, 2)
    ]
    return Pieces(
        Needs.joined([needs.where(apart | others), own.where(resumed)]),
        np.append((begins + shift)[apart], timers[0]),
        Spans.union(*timers),
        spans,
        np.hstack([(thread, *spans), *rounds]),
    )


def hoisted(axis: Axis, needs: Needs, pieces: Pieces) -> Needs:
    """What a step needs of earlier ones, it must have before it takes the loop."""
    if pieces.spans.starts.size:
        places = Spans(pieces.spans.starts, pieces.spans.ends + 1).around(axis.keys(needs.target, needs.end))
        begins = pieces.spans.starts[places] - axis.shifts[needs.target]
        early = (places != NONE) & ~needs.waited & (needs.start < begins)
        needs.end[early] = needs.waiting[early] = begins[early]
    return needs
