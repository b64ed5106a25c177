"""Ties what a thread took from a queue without waiting to the signal that went with putting it there.

native/wrappers/waits/queues.c numbers both, and notes some. A run of takes begins when the queue is empty.
"""

import numpy as np

from timeloom.formats.base.arrays import FOREVER, Ints, joined
from timeloom.formats.build.builder import Builder
from timeloom.formats.model import Need
from timeloom.formats.store.schema import Dependencies

_BATCH = 1 << 18  # Notes. As many puts are kept for the takes of later batches.
_TIME, _THREAD, _PROCESS, _WATCH, _NUMBER, _SIGNALS, _TAKE = range(7)


def _groups(keys: Ints) -> Ints:
    """For rows in order, a number that rises wherever a key changes."""
    return np.append(0, np.cumsum((keys[:, 1:] != keys[:, :-1]).any(axis=0)))


def needed_signals(takes: Ints) -> Ints:
    """The takes that needed a signal, each with its number.

    A consumer may lock its mutex several times for each item, or one signal may stand for many items. So
    the takes of a run are shared evenly among its signals. The last take may have found the queue empty.
    """
    takes = takes[:, np.lexsort(takes[[_NUMBER, _WATCH, _PROCESS]])]
    runs = _groups(takes[_PROCESS : _NUMBER + 1])
    firsts = np.flatnonzero(np.diff(runs, prepend=-1))
    signals, count = np.maximum.reduceat(takes[_SIGNALS:], firsts, axis=1).clip(1)
    each = np.rint((count - 1) / signals).clip(1, 1 << 62).astype(np.int64)[runs]
    item = (takes[_TAKE] - 1) // each + 1
    takes[_NUMBER] += item
    return takes[:_SIGNALS, item <= takes[_SIGNALS]]


def dependencies(puts: Ints, takes: Ints) -> Dependencies:
    """Where the signal that a take needed has no note, the last before it stands in."""
    rows = np.hstack([puts, takes])
    order = np.lexsort(rows[[_NUMBER, _WATCH, _PROCESS]])  # It is stable, so a put precedes its takes.
    rows, is_put = rows[:, order], order < puts.shape[1]
    last = np.maximum.accumulate(np.where(is_put, np.arange(order.size), 0))[~is_put]
    put, take = rows[:, last], rows[:, ~is_put]
    tied = is_put[last] & (put[_PROCESS:_NUMBER] == take[_PROCESS:_NUMBER]).all(axis=0)
    tied &= (put[_TIME] <= take[_TIME]) & (put[_THREAD] != take[_THREAD])
    pairs = np.array([take[_TIME], take[_THREAD], last])[:, tied]
    pairs = pairs[:, np.lexsort(pairs)]
    # Only a thread's first take of a put says anything.
    ends, targets, last = pairs[:, np.flatnonzero(np.diff(_groups(pairs[1:])[: pairs.shape[1]], prepend=-1))]
    sources, starts = rows[_THREAD, last], rows[_TIME, last]
    return Dependencies.of(
        kind=Need.SIGNAL, source=sources, start=starts, target=targets, end=ends, waiting=ends
    )


class Queues:
    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self._puts: list[Ints] = []
        self._takes: list[Ints] = []
        self._new = 0

    def add(self, thread: int, process: int, put_at: Ints, puts: Ints, taken_at: Ints, takes: Ints) -> None:
        for kept, times, values in (self._puts, put_at, puts), (self._takes, taken_at, takes):
            if times.size:
                kept.append(
                    np.array([times, np.full_like(times, thread), np.full_like(times, process), *values])
                )
                self._new += times.size

    def settle(self, time: int) -> None:
        """Every take before this time has its put by now."""
        if self._new < _BATCH and time != FOREVER:
            return
        puts, takes = joined(self._puts, _SIGNALS), joined(self._takes, _TAKE + 1)
        due = takes[_TIME] < time
        if puts.size and due.any():
            self._builder.add_orderings(dependencies(puts, needed_signals(takes[:, due])))
        self._puts, self._takes, self._new = [puts[:, -_BATCH:].copy()], [takes[:, ~due]], 0
