"""Running the graph anew. Threads that are at work share the cores evenly, and a lock serves in turn."""

import heapq

import numpy as np
from numpy.typing import NDArray

from timeloom.analysis.critical.graph import Graph, Kind, Kinds, Nodes
from timeloom.formats.base.arrays import Flags
from timeloom.formats.base.jit import kernel
from timeloom.formats.model import NONE

Shares = NDArray[np.uint16]
WHOLE = 65535  # A share of 1.

# The rows of the table of locks, and of that of holds.
_OWNERS, _WRITING, _HEAD, _TAIL = range(4)
_LOCK, _SHARED, _NODE, _NEXT = range(4)
_GRANTED = -2


@kernel
def _free_for(locks: Nodes, lock: int, shared: int) -> bool:
    return bool(locks[lock, _OWNERS] == 0 or (shared and not locks[lock, _WRITING]))


@kernel
def _grant(locks: Nodes, holds: Nodes, hold: int) -> None:
    """To the first in the lock's queue."""
    lock = holds[hold, _LOCK]
    locks[lock, _HEAD], holds[hold, _NEXT] = holds[hold, _NEXT], _GRANTED
    locks[lock, _OWNERS] += 1
    locks[lock, _WRITING] = not holds[hold, _SHARED]


@kernel
def _queue(locks: Nodes, holds: Nodes, hold: int) -> None:
    lock = holds[hold, _LOCK]
    if locks[lock, _HEAD] == NONE:
        locks[lock, _HEAD] = hold
    else:
        holds[locks[lock, _TAIL], _NEXT] = hold
    locks[lock, _TAIL] = hold


@kernel
def _replay(
    kinds: Kinds, on_cpu: Flags, costs: NDArray[np.float32], saved: Shares, joined: Flags, edges: Nodes,
    targets: Nodes, turns: Nodes, lacking: Nodes, takes: Nodes, frees: Nodes, locks: Nodes, holds: Nodes,
    is_goal: Flags, cores: float,
) -> float:  # fmt: skip
    """`lacking` counts what each node still needs. `takes` and `frees` have a hold, or NONE.

    `work` is the time that a thread on a core would have had by now, so it is `now` while cores are free.
    """
    now, work, goals, stuck = 0.0, 0.0, np.count_nonzero(is_goal), 0
    timers, jobs = [(np.inf, np.int64(NONE))], [(np.inf, np.int64(NONE))]
    ready = [np.int64(node) for node in range(kinds.size) if not lacking[node]]
    queued = [np.int64(hold) for hold in range(0)]
    woken = np.full(kinds.size, -np.inf)  # When an edge or a lock last let the node go on.
    ended = np.zeros(turns.size, np.int64)  # Each launcher's jobs.
    while True:
        done = np.int64(NONE)  # A segment that has just ended.
        if len(ready):
            node = ready.pop()
            hold = takes[node]
            if hold != NONE and holds[hold, _NEXT] != _GRANTED:
                _queue(locks, holds, hold)
                lock = holds[hold, _LOCK]
                if locks[lock, _HEAD] != hold or not _free_for(locks, lock, holds[hold, _SHARED]):
                    queued.append(np.int64(hold))
                    continue
                _grant(locks, holds, hold)
            goals -= is_goal[node]
            if not goals:
                return now
            for edge in range(edges[node], edges[node + 1]):
                target = np.int64(targets[edge])
                if target < 0:
                    ended[~target] += 1
                    target = np.int64(turns[~target + ended[~target] - 1])
                woken[target] = now
                lacking[target] -= 1
                if not lacking[target]:
                    ready.append(target)
            if kinds[node] == Kind.NOTHING:
                continue
            cost = costs[node] * (1 - saved[node] / WHOLE)
            if kinds[node] == Kind.WAKING and kinds[node - 1] == Kind.WAITING:
                cost -= now - woken[node]  # A thread that comes late need not be woken.
            if cost <= 0:
                done = node
            elif on_cpu[node]:
                heapq.heappush(jobs, (work + cost, node))
            else:
                heapq.heappush(timers, (now + cost, node))
        elif len(jobs) > 1 or len(timers) > 1:
            pace = min(1.0, cores / max(1, len(jobs) - 1))
            finish = now + (jobs[0][0] - work) / pace
            if finish <= timers[0][0]:
                now, (work, done) = finish, heapq.heappop(jobs)
            else:
                work += (timers[0][0] - now) * pace
                now, done = heapq.heappop(timers)
        elif len(queued):  # Locks were taken in another order than in the run, and now all wait.
            hold = queued[-1]
            if holds[hold, _NEXT] == _GRANTED:
                queued.pop()
            else:
                hold = locks[holds[hold, _LOCK], _HEAD]
                _grant(locks, holds, hold)
                ready.append(np.int64(holds[hold, _NODE]))
        else:  # Edges that all lie in one instant form a circle.
            while lacking[stuck] <= 0:
                stuck += 1
            lacking[stuck] = 0
            ready.append(np.int64(stuck))
        if done == NONE:
            continue
        hold = frees[done + 1]
        if hold != NONE and holds[hold, _NEXT] == _GRANTED:
            lock = holds[hold, _LOCK]
            locks[lock, _OWNERS] -= 1
            while locks[lock, _HEAD] != NONE and _free_for(locks, lock, holds[locks[lock, _HEAD], _SHARED]):
                hold = locks[lock, _HEAD]
                _grant(locks, holds, hold)
                woken[holds[hold, _NODE]] = now
                ready.append(np.int64(holds[hold, _NODE]))
        if joined[done + 1]:
            lacking[done + 1] -= 1
            if not lacking[done + 1]:
                ready.append(done + 1)


class Replay:
    """Several threads may ask at once."""

    def __init__(self, graph: Graph, cores: int | None, costs: NDArray[np.float32]) -> None:
        self._graph, self._cores, self._costs = graph, cores, costs
        size, locks = graph.keys.size, graph.locks
        self._on_cpu = (graph.kinds <= Kind.PREEMPTED) & graph.of_threads(graph.scheduled)
        self._takes, self._frees = np.full((2, size), NONE, np.int32)
        takers = graph.nodes(locks.starts)
        self._takes[takers] = self._frees[graph.nodes(locks.ends)] = np.arange(takers.size)
        self._holds = np.column_stack([locks.ids, locks.shared, takers, np.full_like(takers, NONE)])
        self._holds = self._holds.astype(np.int32)
        self._is_goal = np.zeros(size, np.bool_)
        self._is_goal[graph.goals] = True

    def length(self, saved: Shares) -> float:
        """In ns, if each segment lost this share of its time."""
        graph = self._graph
        locks = np.tile(np.array([0, 0, NONE, NONE], np.int32), (graph.locks.ids.max(initial=0) + 1, 1))
        return _replay(
            graph.kinds, self._on_cpu, self._costs, saved, graph.joined, graph.edges, graph.targets,
            graph.turns, graph.lacking.copy(), self._takes, self._frees, locks, self._holds.copy(),
            self._is_goal, float(self._cores or np.inf),
        )  # fmt: skip
