"""Running the graph anew. Threads that are at work share the cores evenly, and a lock serves in turn."""

import numpy as np
from numpy.typing import NDArray

from timeloom.analysis.critical.graph import Graph, Kind, Nodes
from timeloom.formats.base.jit import kernel
from timeloom.formats.model import NONE
from timeloom.formats.profiles.ledger import Reals

Shares = NDArray[np.uint16]
WHOLE = 65535  # A share of 1.

# What a node is, as bits. _WAKES: its segment is the waking from a wait. _GOES_ON: nothing happens at it.
_JOINED, _LAST, _ON_CPU, _WAKES, _GOES_ON, _GOAL = (1 << bit for bit in range(6))
# The columns of the table of locks, and of that of holds.
_OWNERS, _WRITING, _HEAD, _TAIL = range(4)
_LOCK, _SHARED, _NODE, _NEXT = range(4)
_GRANTED = -2


@kernel
def _push(heap: Reals, size: int, time: float, node: int) -> int:
    """A binary heap of times and nodes, which begins at row 1. heapq's lists would take most of a replay."""
    row = size + 1
    while row > 1 and heap[row >> 1, 0] > time:
        heap[row, 0], heap[row, 1], row = heap[row >> 1, 0], heap[row >> 1, 1], row >> 1
    heap[row, 0], heap[row, 1] = time, node
    return size + 1


@kernel
def _pop(heap: Reals, size: int) -> int:
    time, node, row = heap[size, 0], heap[size, 1], 1
    while 2 * row < size:
        child = 2 * row + (2 * row + 1 < size and heap[2 * row + 1, 0] < heap[2 * row, 0])
        if heap[child, 0] >= time:
            break
        heap[row, 0], heap[row, 1], row = heap[child, 0], heap[child, 1], child
    heap[row, 0], heap[row, 1] = time, node
    return size - 1


@kernel
def _replay(
    traits: NDArray[np.uint8], costs: NDArray[np.float32], saved: Shares, edges: Nodes, targets: Nodes,
    turns: Nodes, lacking: Nodes, uses: Nodes, locks: Nodes, holds: Nodes, cores: float,
) -> float:  # fmt: skip
    """`lacking` counts what each node still needs, and `uses` has the holds that it begins and ends.

    `work` is the time that a thread on a core would have had by now, so it is `now` while cores are free.
    Each of `ready` is twice a node, plus 1 if it had to wait. Only then does its thread have to be woken.
    """
    now, work, goals, stuck = 0.0, 0.0, np.count_nonzero(traits & _GOAL), 0
    timers, jobs, asleep, at_work = np.empty((traits.size + 1, 2)), np.empty((traits.size + 1, 2)), 0, 0
    ready, queued, readied, asked = np.empty(traits.size + 1, np.int64), np.empty(len(holds), np.int64), 0, 0
    for first in np.flatnonzero(lacking == 0):
        ready[readied], readied = 2 * first, readied + 1
    ended = np.zeros(turns.size, np.int64)  # Each launcher's jobs.
    while True:
        done = serving = np.int64(NONE)  # A segment that has just ended, and a lock to hand on.
        waited, forced = 1, False
        if readied:
            entry, readied = ready[readied - 1], readied - 1
            node = entry >> 1
            hold = uses[node, 0]
            if hold != NONE and holds[hold, _NEXT] != _GRANTED:
                serving, waited = np.int64(holds[hold, _LOCK]), entry & 1
                if locks[serving, _HEAD] == NONE:
                    locks[serving, _HEAD] = hold
                else:
                    holds[locks[serving, _TAIL], _NEXT] = hold
                locks[serving, _TAIL] = hold
                queued[asked], asked = hold, asked + 1
            else:
                goals -= traits[node] & _GOAL != 0
                if not goals:
                    return now
                for edge in range(edges[node], edges[node + 1]):
                    target = np.int64(targets[edge])
                    if target < 0:
                        ended[~target] += 1
                        target = np.int64(turns[~target + ended[~target] - 1])
                    lacking[target] -= 1
                    if not lacking[target]:
                        ready[readied], readied = 2 * target + 1, readied + 1
                if traits[node] & _LAST:
                    continue
                cost = costs[node] * (WHOLE - saved[node]) * (entry & 1 or not traits[node] & _WAKES)
                while traits[node + 1] & _GOES_ON:
                    node += 1
                    cost += costs[node] * (WHOLE - saved[node])
                if cost <= 0:
                    done = node
                elif traits[node] & _ON_CPU:
                    at_work = _push(jobs, at_work, work + cost * (1 / WHOLE), node)
                else:
                    asleep = _push(timers, asleep, now + cost * (1 / WHOLE), node)
        elif at_work or asleep:
            slowdown = max(1.0, at_work / cores)
            finish = now + (jobs[1, 0] - work) * slowdown if at_work else np.inf
            if asleep and timers[1, 0] < finish:
                work += (timers[1, 0] - now) / slowdown
                now, done = timers[1, 0], np.int64(timers[1, 1])
                asleep = _pop(timers, asleep)
            else:
                now, work, done = finish, jobs[1, 0], np.int64(jobs[1, 1])
                at_work = _pop(jobs, at_work)
        elif asked:  # Locks were taken in another order than in the run, and now all wait.
            if holds[queued[asked - 1], _NEXT] == _GRANTED:
                asked -= 1
            else:
                serving, forced = np.int64(holds[queued[asked - 1], _LOCK]), True
        else:  # Edges that all lie in one instant form a circle.
            while lacking[stuck] <= 0 or traits[stuck] & _GOES_ON:
                stuck += 1
            lacking[stuck], ready[0], readied = 0, 2 * stuck, 1
        if done != NONE:
            hold = uses[done + 1, 1]
            if hold != NONE and holds[hold, _NEXT] == _GRANTED:
                serving = np.int64(holds[hold, _LOCK])
                locks[serving, _OWNERS] -= 1
            if traits[done + 1] & _JOINED:
                lacking[done + 1] -= 1
                if not lacking[done + 1]:
                    ready[readied], readied = 2 * done + 2, readied + 1
        while serving != NONE and locks[serving, _HEAD] != NONE:
            hold = locks[serving, _HEAD]
            if (
                locks[serving, _OWNERS]
                and (locks[serving, _WRITING] or not holds[hold, _SHARED])
                and not forced
            ):
                break
            locks[serving, _HEAD], holds[hold, _NEXT], forced = holds[hold, _NEXT], _GRANTED, False
            locks[serving, _OWNERS] += 1
            locks[serving, _WRITING] = not holds[hold, _SHARED]
            ready[readied], readied = 2 * holds[hold, _NODE] + waited, readied + 1


class Replay:
    """Several threads may ask at once."""

    def __init__(self, graph: Graph, cores: int | None, costs: NDArray[np.float32]) -> None:
        self._graph, self._cores, self._costs = graph, cores, costs
        kinds, locks = graph.kinds, graph.locks
        self._uses = np.full((kinds.size, 2), NONE, np.int32)
        takers, freers = graph.nodes(locks.starts), graph.nodes(locks.ends)
        self._uses[takers, 0] = self._uses[freers, 1] = np.arange(takers.size)
        columns = locks.ids, locks.shared, takers, np.full_like(takers, NONE)
        self._holds = np.stack(columns, axis=1, dtype=np.int32)
        on_cpu, last = (kinds <= Kind.PREEMPTED) & graph.of_threads(graph.scheduled), kinds == Kind.NOTHING
        wakes = (kinds == Kind.WAKING) & (np.roll(kinds, 1) == Kind.WAITING)
        goes_on = graph.joined & (graph.lacking == 1) & (graph.edges[1:] == graph.edges[:-1]) & ~last & ~wakes
        goes_on &= on_cpu == np.roll(on_cpu, 1)
        goes_on[takers] = goes_on[freers] = goes_on[graph.goals] = False
        self._traits = np.zeros(kinds.size, np.uint8)
        for bit, flags in (
            (_JOINED, graph.joined),
            (_LAST, last),
            (_ON_CPU, on_cpu),
            (_WAKES, wakes),
            (_GOES_ON, goes_on),
        ):
            self._traits |= flags * np.uint8(bit)
        self._traits[graph.goals] |= _GOAL

    def length(self, saved: Shares) -> float:
        """In ns, if each segment lost this share of its time."""
        graph = self._graph
        locks = np.tile(np.array([0, 0, NONE, NONE], np.int32), (graph.locks.ids.max(initial=0) + 1, 1))
        return _replay(
            self._traits, self._costs, saved, graph.edges, graph.targets, graph.turns, graph.lacking.copy(),
            self._uses, locks, self._holds.copy(), float(self._cores or np.inf),
        )  # fmt: skip
