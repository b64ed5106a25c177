"""The order of the timeline's rows. Their heights on screen are the browser's affair, since it folds them."""

from collections import defaultdict
from collections.abc import Mapping

from timeloom.formats.model import Process
from timeloom.formats.query.trace import Trace
from timeloom.viewer.timeline.rows.kind import Row, RowKind

Rows = list[tuple[str, Row]]


def thread_order(trace: Trace) -> list[int]:
    """Processes go by host, rank and start. A main thread comes first, and a lane follows its owner."""
    order = sorted(trace.processes, key=lambda p: (p.host, p.rank is None, p.rank or 0, p.start, p.pid))
    places = {process: place for place, process in enumerate(order)}

    def key(index: int) -> tuple[int, ...]:
        thread = trace.threads[index]
        leader = index if thread.lane is None or thread.lane.owner is None else thread.lane.owner
        tid = trace.threads[leader].tid
        return places[thread.process], tid is None, tid != thread.pid, tid or 0, leader, index != leader

    return sorted(range(len(trace.threads)), key=key)


def process_rows(trace: Trace, kinds: Mapping[str, RowKind]) -> dict[Process, Rows]:
    """The rows, with the names of their kinds, of each process that has something to show."""
    if not trace.has_timeline:
        return {}
    rows, found = defaultdict[int, Rows](list), defaultdict[Process, Rows](list)
    for name, kind in kinds.items():
        for row in kind.rows():
            rows[row.thread].append((name, row))
    for thread in filter(rows.__contains__, thread_order(trace)):
        found[trace.threads[thread].process] += rows[thread]
    return found
