"""The order of the timeline's rows. Their heights on screen are the browser's affair, since it folds them."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

from timeloom.formats.query.trace import Trace
from timeloom.viewer.timeline.rows.kind import Row, RowKind


@dataclass(slots=True)
class Process:
    """A process's rows with the names of their kinds: the main thread's first, then by thread id."""

    host: str
    pid: int
    name: str
    rank: int | None
    rows: list[tuple[str, Row]] = field(default_factory=list)


def processes(trace: Trace, kinds: Mapping[str, RowKind]) -> list[Process]:
    """The processes that have something to show, by host, then rank, then when they began."""
    if not trace.has_timeline:
        return []
    rows: dict[int, list[tuple[str, Row]]] = defaultdict(list)
    for name, kind in kinds.items():
        for row in kind.rows():
            rows[row.thread].append((name, row))

    found: dict[tuple[str, int], Process] = {}
    began: dict[tuple[str, int], int] = {}
    for index, thread in sorted(enumerate(trace.threads), key=lambda t: (t[1].tid != t[1].pid, t[1].tid)):
        key = thread.host, thread.pid
        if key not in found:
            found[key] = Process(thread.host, thread.pid, thread.process.name, thread.rank)
        if found[key].rank is None:
            found[key].rank = thread.rank
        found[key].rows += rows.get(index, [])
        began[key] = min(began.get(key, thread.start), thread.start)
    shown = (process for process in found.values() if process.rows)
    return sorted(shown, key=lambda p: (p.host, p.rank is None, p.rank or 0, began[p.host, p.pid], p.pid))
