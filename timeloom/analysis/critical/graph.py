"""A run as a graph. Nodes are moments of threads, and segment i is the time from node i to node i + 1."""

import re
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from timeloom.analysis.critical.axis import Axis, Spans, States, track_of_each_thread
from timeloom.analysis.critical.guesses import guessed_waits, unrecorded_starts, waits_of
from timeloom.analysis.critical.launchers import launchers
from timeloom.analysis.critical.locks import Locks
from timeloom.analysis.critical.needs import BEGINS, BY_CHANCE, Needs, Pauses, Why, in_window, recorded_needs
from timeloom.analysis.critical.tasks import hoisted, pieces_of
from timeloom.formats.base.arrays import Flags, Ints
from timeloom.formats.base.jit import kernel
from timeloom.formats.model import NONE, State, TrackKind
from timeloom.formats.query.links import orderings_within
from timeloom.formats.query.trace import Trace
from timeloom.formats.store.schema import Holds, TaskSteps

Nodes = NDArray[np.int32]
Kinds = NDArray[np.int8]


class Kind(IntEnum):
    """What a segment is."""

    RUNNING = 0
    PREEMPTED = 1
    WAKING = 2  # From what ended a wait until the thread ran.
    ASLEEP = 3  # In I/O, a sleep or a timer.
    BLOCKED = 4  # For no known reason.
    UNBORN = 5  # Before the start of a thread that nobody is known to have started.
    WAITING = 6  # For another thread.
    GUESSED = 7  # Blocked, and taken to be waiting for one.
    NOTHING = 8  # Between two threads, or on a lane outside its timers.


_OF_STATE = np.array(
    [Kind.RUNNING, Kind.BLOCKED, Kind.PREEMPTED, Kind.RUNNING], np.int8
)  # The last: unknown.
_NO_THREAD_ENDS = re.compile(
    r"(clock_nano|nano|u|thrd_)?sleep|f(data)?sync|(f?open|openat|creat|p(read|write)v?2?)"
)


@kernel
def _walk(kinds: Kinds, joined: Flags, causes: Nodes, goal: int, on_path: Flags, hops: Ints) -> int:
    """Backwards from the goal. `hops` gets the nodes at which the path came from another thread."""
    node, count, seen = goal, 0, np.zeros(kinds.size, np.bool_)
    while True:
        waited = node == 0 or kinds[node - 1] >= Kind.WAITING
        if causes[node] != NONE and not seen[node] and (waited or not joined[node]):
            seen[node], hops[count], count, node = True, node, count + 1, causes[node]
        elif node == 0 or kinds[node - 1] == Kind.NOTHING or on_path[node - 1]:
            return count
        else:
            on_path[node - 1], node = True, node - 1


def _lives(trace: Trace, window: tuple[int, int], needs: Needs, steps: TaskSteps) -> tuple[Axis, Needs, Ints]:
    """The axis, the needs that began a thread, and when each other thread began. Those stretch back."""
    starts, ends = trace.lifetimes
    begins = np.isin(needs.why, (Why.START, Why.FLOW)) & (
        np.maximum(needs.waiting, needs.start) <= starts[needs.target]
    )
    births = needs.where(begins & (needs.source != needs.target))
    scheduled = track_of_each_thread(trace, TrackKind.STATES, [NONE]) != NONE
    born = np.bincount(births.target, minlength=starts.size) > 0
    births = Needs.joined([births, in_window(unrecorded_starts(trace, born, scheduled), window)])
    births = births.where(np.argsort(births.start, kind="stable"))
    firsts, lasts = np.full(starts.size, window[0]), ends.clip(*window)
    firsts[births.target] = births.start
    laned = steps.where(steps.lane != NONE)
    np.maximum.at(lasts, laned.lane, laned.start)
    appeared = starts.clip(*window)
    appeared[births.target] = firsts[births.target]
    births = births.where(births.start <= firsts[births.target])
    return (
        Axis(firsts, lasts),
        births.changed(waiting=births.start, end=births.start, subject=BEGINS),
        appeared,
    )


class Graph:
    """A node that is `joined` needs the segment before it. It also needs the `sources` of its edges."""

    def __init__(self, trace: Trace, window: tuple[int, int], goals: Ints, ends: Ints) -> None:
        """The run is over when each of the threads `goals` has reached its end. The first is the last."""
        needs, pauses = recorded_needs(trace, window)
        steps = orderings_within(trace, TaskSteps, (window[0], window[1] + 1))
        axis, births, appeared = _lives(trace, window, needs, steps)
        self.axis, states = axis, States(trace, axis)
        self.scheduled, blocks = states.known, states.spans(State.BLOCKED)
        loops = pieces_of(axis, steps, blocks)
        needs = Needs.joined(
            [hoisted(axis, _without_lulls(axis, needs), loops), in_window(loops.needs, window)]
        )
        asleep, accounted = _pauses(trace, axis, pauses)
        guessed, afresh = guessed_waits(trace, axis, needs, blocks, states.spans(State.RUNNING), accounted)
        needs = Needs.joined([needs, in_window(guessed, window), births])
        del blocks, guessed, pauses
        self.locks = Locks(trace, axis, orderings_within(trace, Holds, window), needs, loops)

        sources = axis.keys(needs.source, needs.start)
        targets = axis.keys(needs.target, np.maximum(needs.start, needs.waiting))
        waits, unborn = waits_of(axis, needs), Spans(axis.firsts, appeared + axis.shifts)
        arriving = Spans.union(targets, axis.keys(needs.target, needs.end))
        goal_keys, afresh = axis.keys(goals, ends), np.append(afresh, loops.afresh)
        bounds = (*waits, *unborn, *asleep, *loops.timers, self.locks.starts, self.locks.ends)
        self.keys = keys = _distinct(
            np.concatenate([states.keys[1:], sources, targets, axis.lasts, goal_keys, afresh, *bounds])
        )
        self.kinds = _OF_STATE[states.states.repeat(np.diff(self.nodes(states.keys), append=keys.size))]
        del states
        self._paint(asleep, Kind.ASLEEP, self.kinds == Kind.BLOCKED, self.of_threads(~self.scheduled))
        self._paint(arriving, Kind.ASLEEP, self.kinds == Kind.BLOCKED)
        woken = needs.waited & (needs.why != Why.GUESS)
        waking = Spans.union(targets[woken], axis.keys(needs.target[woken], needs.end[woken]))
        self._paint(waking, Kind.WAKING, (self.kinds == Kind.ASLEEP) & self.of_threads(self.scheduled))
        self._paint(unborn, Kind.UNBORN)
        self.kinds[self.of_threads(trace.task_lanes)] = Kind.NOTHING
        self._paint(loops.timers, Kind.ASLEEP)
        self._paint(waits, Kind.GUESSED)
        self._paint(waits_of(axis, needs.where(needs.why != Why.GUESS)), Kind.WAITING)
        self.kinds[self.nodes(axis.lasts)] = Kind.NOTHING

        self.joined: Flags = np.append(False, self.kinds[:-1] != Kind.NOTHING)
        self.joined[self.nodes(afresh)] = False
        self.goals = self.nodes(goal_keys)
        self._connect(trace, needs, self.nodes(sources), self.nodes(targets))

    def nodes(self, keys: Ints) -> Nodes:
        return np.searchsorted(self.keys, keys).astype(np.int32)

    def of_threads(self, values: NDArray[np.generic]) -> NDArray[np.bool_]:
        return values.repeat(np.diff(self.nodes(self.axis.firsts), append=self.keys.size))  # type: ignore[return-value]

    def within(self, spans: Spans) -> Flags:
        """For each segment, whether it begins in one of the spans."""
        changes = np.zeros(self.keys.size + 1, np.int8)
        changes[self.nodes(spans.starts)] += 1
        changes[self.nodes(spans.ends)] -= 1
        found: Flags = np.cumsum(changes[:-1], dtype=np.int8) > 0
        return found

    def length(self, segments: Flags) -> int:
        return int(np.diff(self.keys).sum(where=segments[:-1]))

    def _paint(self, spans: Spans, kind: Kind, *only: Flags) -> None:
        """Only segments that are one of `only`, if that is given."""
        self.kinds[self.within(spans) & (np.logical_or.reduce(only) if only else True)] = kind

    def _connect(self, trace: Trace, needs: Needs, sources: Nodes, targets: Nodes) -> None:
        binding = (needs.waited | (needs.subject == BEGINS)) & (sources != targets)
        self.causes: Nodes = np.full(self.keys.size, NONE, np.int32)
        self.whys: Kinds = np.full(self.keys.size, NONE, np.int8)
        self.causes[targets[binding]], self.whys[targets[binding]] = sources[binding], needs.why[binding]
        # Moments of one instant could each need the other, and wait for ever.
        tied = needs.start >= needs.waiting
        kept = binding | ~tied | ~np.isin(sources, targets[tied])
        jobs, of_jobs = launchers(trace, needs)
        kept[self.locks.replayed] = kept[of_jobs | (needs.subject == BY_CHANCE)] = False
        kept[jobs] = True
        self.lacking: Nodes = (np.bincount(targets[kept], minlength=self.keys.size) + self.joined).astype(
            np.int32
        )
        # Where launchers go on, in order. A job's edge leads to ~(the place of its launcher's first).
        self.turns: Nodes = np.sort(targets[jobs])
        targets[jobs] = ~np.searchsorted(needs.target[jobs], needs.target[jobs])
        order = np.flatnonzero(kept)[np.argsort(sources[kept], kind="stable")]
        self.targets = targets[order]  # Those of node i are from `edges[i]` until `edges[i + 1]`.
        self.edges = np.cumsum(np.bincount(sources[order] + 1, minlength=self.keys.size + 1), dtype=np.int32)

    def path(self) -> tuple[Flags, Ints]:
        """Which segments are on the critical path, and the nodes at which it comes from another thread."""
        on_path, hops = (
            np.zeros(self.keys.size, np.bool_),
            np.empty(np.count_nonzero(self.causes != NONE), np.int64),
        )
        count = _walk(self.kinds, self.joined, self.causes, int(self.goals[0]), on_path, hops)
        return on_path, hops[:count]


def _without_lulls(axis: Axis, needs: Needs) -> Needs:
    """A thread that idles in a barrier until it gets a task waited for that task, and not for the barrier."""
    tasks = needs.where(needs.why == Why.START)
    if not (
        lulls := np.flatnonzero((needs.why == Why.BARRIER) & needs.waited & (needs.start == needs.end))
    ).size:
        return needs
    fetching = Spans.union(axis.keys(tasks.target, tasks.waiting), axis.keys(tasks.target, tasks.end))
    middles = axis.keys(needs.target[lulls], (needs.waiting[lulls] + needs.end[lulls]) // 2)
    return needs.where(np.delete(np.arange(len(needs)), lulls[fetching.hold(middles)]))


def _distinct(keys: Ints) -> Ints:
    keys.sort()
    found: Ints = keys[np.append(True, keys[1:] != keys[:-1])]
    return found


def _pauses(trace: Trace, axis: Axis, pauses: Pauses) -> tuple[Spans, Spans]:
    """All of them, and those that no other thread could have ended."""
    starts, ends = axis.keys(pauses.thread, pauses.start), axis.keys(pauses.thread, pauses.end)
    alone = np.array([*(bool(_NO_THREAD_ENDS.fullmatch(r.name)) for r in trace.regions), False])[
        pauses.region
    ]
    return Spans.union(starts, ends), Spans.union(starts[alone], ends[alone])
