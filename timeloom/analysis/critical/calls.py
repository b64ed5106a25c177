"""Every thread's logged calls, block by block along the axis."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from timeloom.analysis.critical.axis import Axis, blocks_on, track_of_each_thread
from timeloom.formats.base.arrays import Ints
from timeloom.formats.model import TrackKind
from timeloom.formats.query.replay import REGION
from timeloom.formats.query.trace import Trace

_READERS, _AHEAD = 2, 6
_NOTHING = np.empty(0, np.int64)


class Stretch(NamedTuple):
    """The keys from `first` until `last`. The regions `opened` are open before the events."""

    thread: int
    first: int
    last: int
    shift: int  # From a time to its key.
    opened: Ints
    times: Ints
    codes: Ints


def call_tracks(trace: Trace) -> Ints:
    timed = [index for index, metric in enumerate(trace.metrics) if metric.unit == "ns"]
    return track_of_each_thread(trace, TrackKind.REGIONS, timed)


def _stretch(trace: Trace, axis: Axis, thread: int, block: int) -> Stretch:
    index = trace.index
    first, last = axis.keys(thread, np.array([index.start[block], index.end[block]])).tolist()
    opened, events = np.ascontiguousarray(index.stack(block)[:, REGION]), index.events(block, cached=False)
    return Stretch(thread, first, last, int(axis.shifts[thread]), opened, events.time, events.code)


def logged_stretches(trace: Trace, axis: Axis) -> Iterator[Stretch]:
    """In order. Other threads unpack the next blocks meanwhile."""
    pending: deque[Future[Stretch]] = deque()
    with ThreadPoolExecutor(_READERS) as readers:
        for thread, block in blocks_on(trace, axis, call_tracks(trace)):
            pending.append(readers.submit(_stretch, trace, axis, thread, block))
            if len(pending) > _AHEAD:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def all_stretches(trace: Trace, axis: Axis) -> Iterator[Stretch]:
    """With empty ones between those, so that they cover the axis."""
    thread, reached, lasts = 0, 0, axis.lasts.tolist()

    def until(key: int) -> Iterator[Stretch]:
        nonlocal thread, reached
        while reached < key:
            stop = min(key, lasts[thread])
            if reached < stop:
                yield Stretch(thread, reached, stop, 0, _NOTHING, _NOTHING, _NOTHING)
            thread, reached = (thread + 1, stop + 1) if stop < key else (thread, stop)

    for stretch in logged_stretches(trace, axis):
        yield from until(stretch.first)
        yield stretch
        reached = max(reached, stretch.last)
    yield from until(lasts[-1])
