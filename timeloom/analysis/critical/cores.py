"""How many cores a run had, and what each segment would take on a core of its own."""

import numpy as np
from numpy.typing import NDArray

from timeloom.analysis.critical.graph import Graph, Kind
from timeloom.formats.base.arrays import Ints
from timeloom.formats.base.jit import kernel
from timeloom.formats.profiles.ledger import Reals, ratio

_RUNNING, _PREEMPTED, _WAKING = int(Kind.RUNNING), int(Kind.PREEMPTED), int(Kind.WAKING)

_BATCH = 1 << 18  # Segments.
_BLIP = 0.005  # Of the time at work. Two CPUs' switches can seem to overlap for so long.
_QUEUED = 0.1  # If threads wait for so much of the time in which the most run, there was no core left.


@kernel
def _sweep(changes: Ints, cores: int, levels: Ints, lost: Reals) -> None:
    """A change is `time << 3 | kind << 1 | whether it begins`.

    `levels` gets the time with each number of threads running, and the part of it in which one was preempted.
    `lost` gets, up to each change, how long a thread that wanted a core had been kept from a free one.
    """
    counts, total = np.zeros(3, np.int64), 0.0
    for row in range(changes.size):
        if row:
            time, running = (changes[row] >> 3) - (changes[row - 1] >> 3), max(0, counts[_RUNNING])
            levels[0, running] += time
            levels[1, running] += time * (counts[_PREEMPTED] > 0)
            wanting = counts[_PREEMPTED] + counts[_WAKING]
            if wanting > 0:
                total += time * min(1.0, max(0, cores - running) / wanting)
        lost[row] = total
        counts[changes[row] >> 1 & 3] += 2 * (changes[row] & 1) - 1


def _changes(graph: Graph) -> Ints:
    kinds = np.where(graph.of_threads(graph.scheduled), graph.kinds, Kind.NOTHING).astype(np.int8)
    before, found = np.append(np.int8(Kind.NOTHING), kinds[:-1]), []
    for begins, own in enumerate((before, kinds)):
        nodes = np.flatnonzero((kinds != before) & (own <= Kind.WAKING))
        found.append(graph.axis.times(graph.keys[nodes]) << 3 | own[nodes] << 1 | begins)
    changes = np.concatenate(found)
    changes.sort()
    return changes


def _cores(levels: Ints, allowed: int | None) -> int | None:
    """A program may keep to fewer cores than it was allowed, and other tools do not say how many it had."""
    at_least = np.cumsum(levels[0, :0:-1])[::-1]
    most = int(np.count_nonzero(at_least > _BLIP * at_least[:1].sum()))
    if most and levels[1, most] > _QUEUED * levels[0, most]:
        return most
    return allowed and max(allowed, most)


def _lost_by(times: Ints, changes: Ints, lost: Reals) -> Reals:
    """As `np.interp`, which would copy all the changes."""
    after = np.searchsorted(changes, times).clip(1, changes.size - 1)
    left = ratio(changes[after] - times, changes[after] - changes[after - 1])
    found: Reals = lost[after] - left * (lost[after] - lost[after - 1])
    return found


def own_costs(graph: Graph, allowed: int | None) -> tuple[int | None, NDArray[np.float32]]:
    """The cores, or None if they never ran short; and for each segment its ns.

    The wait for a core that the run's own threads held is left out, since a replay makes it anew.
    """
    changes = _changes(graph)
    levels, lost = np.zeros((2, graph.scheduled.size + 1), np.int64), np.empty(changes.size)
    _sweep(changes, 0, levels, lost)
    cores = _cores(levels, allowed) if changes.size else None
    costs = np.zeros(graph.keys.size, np.float32)
    np.subtract(graph.keys[1:], graph.keys[:-1], out=costs[:-1], casting="unsafe")
    costs[graph.kinds >= Kind.WAITING] = 0
    if cores:
        _sweep(changes, cores, levels, lost)
        nodes = np.flatnonzero((graph.kinds == Kind.PREEMPTED) | (graph.kinds == Kind.WAKING))
        changes >>= 3
        for part in np.array_split(nodes, nodes.size // _BATCH + 1):
            times = graph.axis.times(graph.keys[np.array([part, part + 1])])
            costs[part] = np.diff(_lost_by(times, changes, lost), axis=0)[0]
    return cores, costs
