"""Processes and threads in an export. Their numbers may repeat, and a lane has none."""

from collections import Counter
from collections.abc import Hashable, Iterable

from timeloom.formats.model import Process, Thread
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace


def chosen_threads(trace: Trace, selection: Selection) -> list[int]:
    return list(range(len(trace.threads)) if selection.threads is None else sorted(set(selection.threads)))


def living_threads(trace: Trace, selection: Selection) -> list[int]:
    """Those of the chosen that the window meets."""
    (start, end), threads = selection.window, trace.threads
    return [n for n in chosen_threads(trace, selection) if threads[n].end >= start and threads[n].start < end]


def repeats(keys: Iterable[Hashable]) -> list[int]:
    """For each key, how often it has come before."""
    seen, counts = Counter[Hashable](), []
    for key in keys:
        counts.append(seen[key])
        seen[key] += 1
    return counts


def instances(trace: Trace) -> list[tuple[int, int]]:
    """For each thread, how many earlier processes have its pid, and how many earlier siblings its tid."""
    earlier = dict(zip(trace.processes, repeats((p.host, p.pid) for p in trace.processes), strict=True))
    own = repeats((thread.process, thread.tid) for thread in trace.threads)
    return [(earlier[thread.process], count) for thread, count in zip(trace.threads, own, strict=True)]


def process_title(process: Process, with_host: bool = False) -> str:
    rank = "" if process.rank is None else f"rank {process.rank}"
    return ", ".join(filter(None, (process.label, rank, process.host * with_host)))


def thread_title(thread: Thread) -> str:
    return thread.name or (f"{thread.lane.kind.name.lower()} lane" if thread.lane else f"thread {thread.tid}")
