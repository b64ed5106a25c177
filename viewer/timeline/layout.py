"""The order of the timeline's rows. Their heights on screen are the browser's affair, since it folds them."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from timeloom.formats.base.arrays import Flags
from timeloom.formats.model import Process
from timeloom.formats.profiles.sampled_time import cpu_samples
from timeloom.formats.profiles.totals import by_thread
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace
from timeloom.formats.store.schema import StackSums
from timeloom.viewer.timeline.raster import Floats
from timeloom.viewer.timeline.rows.flame import IDLE_SHARE
from timeloom.viewer.timeline.rows.kind import Row, RowKind

Rows = list[tuple[str, Row]]

_ENOUGH = 20  # Samples of the busiest thread, without which no thread is called idle.


class Work:
    """Each thread's CPU time in ns, and whether it is idle. With no samples, none is."""

    def __init__(self, trace: Trace) -> None:
        self.times: Floats = np.zeros(trace.thread_count)
        self.idle: Flags = np.zeros(trace.thread_count, np.bool_)
        if trace.has_timeline and (found := cpu_samples(trace, Selection())):
            threads, sums = by_thread(trace, StackSums, found[0])
            self.times += np.bincount(threads, sums.value, self.times.size) * found[1]
            if np.bincount(threads, sums.samples).max(initial=0) >= _ENOUGH:
                self.idle = self.times < IDLE_SHARE * self.times.max()
        for index, thread in enumerate(trace.threads):
            if thread.lane:
                self.idle[index] = thread.owner is not None and self.idle[thread.owner]


def thread_order(trace: Trace, idle: Flags | None = None) -> list[int]:
    """Processes go by host, rank and start. A main thread comes first, and a lane follows its owner.

    Threads that are `idle` come last in their process, and processes with no other last on their host.
    """
    resting = [False] * len(trace.threads) if idle is None else idle.tolist()
    busy = {thread.process for thread, rests in zip(trace.threads, resting, strict=True) if not rests}
    order = sorted(
        trace.processes,
        key=lambda p: (p.host, p.rank is None, p.rank or 0, p not in busy, p.start, p.pid),
    )
    places = {process: place for place, process in enumerate(order)}

    def key(index: int) -> tuple[int, ...]:
        thread = trace.threads[index]
        leader = index if thread.lane is None or thread.lane.owner is None else thread.lane.owner
        tid = trace.threads[leader].tid
        place = places[thread.process], resting[leader]
        return *place, tid is None, tid != thread.pid, tid or 0, leader, index != leader

    return sorted(range(len(trace.threads)), key=key)


def process_rows(
    trace: Trace, kinds: Mapping[str, RowKind], idle: Flags | None = None
) -> dict[Process, Rows]:
    """The rows, with the names of their kinds, of each process that has something to show."""
    if not trace.has_timeline:
        return {}
    rows, found = defaultdict[int, Rows](list), defaultdict[Process, Rows](list)
    for name, kind in kinds.items():
        for row in kind.rows():
            rows[row.thread].append((name, row))
    for thread in filter(rows.__contains__, thread_order(trace, idle)):
        found[trace.threads[thread].process] += rows[thread]
    return found
