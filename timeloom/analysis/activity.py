"""Who a thread is, and what it was mostly doing over a stretch of time."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from timeloom.formats.model import FIXED_REGIONS, NONE, Metric, Region, RegionKind, Thread, TrackKind
from timeloom.formats.profiles.costs import path_costs
from timeloom.formats.profiles.sampled_time import ns_per_unit
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace

_SYSTEM = ("/lib/", "/lib64/", "/usr/lib/", "/usr/lib64/", "[")


@dataclass(slots=True)
class Who:
    """A thread; or, with no `tid`, a lane or else a whole process."""

    name: str
    host: str
    pid: int
    tid: int | None
    rank: int | None
    process: str  # Its label.
    lane: str | None = None  # Its kind.

    def __str__(self) -> str:
        if self.lane:
            return f"rank {self.rank} " * (self.rank is not None) + f"{self.name} ({self.lane} lane)".strip()
        if self.rank is not None:
            own = f" {self.name}" if shown_id(self) is None else f" thread {self.tid}"
            return f"rank {self.rank}" + ("" if self.tid in (None, self.pid) else own)
        if self.tid is None:
            return f"{self.process or 'process'} {self.pid}"
        name = thread_label(self).strip() or "thread"
        return (name if shown_id(self) is None else f"{name} {self.tid}") + " (main)" * (self.tid == self.pid)


def shown_id(thread: Who) -> int | None:
    """Its id, unless its name has that already, or it is too large to be a system's."""
    if thread.tid is None or (thread.name and thread.tid >= 2**32):
        return None
    return None if str(thread.tid) in re.findall(r"\d+", thread.name) else thread.tid


def thread_label(thread: Who) -> str:
    """A main thread goes by its process's label, unless it has a name of its own."""
    plain = thread.tid == thread.pid and thread.process.startswith(thread.name)
    return thread.process if plain else thread.name


def lane_kind(thread: Thread) -> str | None:
    return thread.lane.kind.name.lower() if thread.lane else None


def who(trace: Trace, index: int, process: bool = False) -> Who:
    """The thread of this index, or its process."""
    thread = trace.threads[index]
    own = thread.process
    if process:
        return Who(own.name, own.host, own.pid, None, own.rank, own.label)
    return Who(thread.name, own.host, own.pid, thread.tid, own.rank, own.label, lane_kind(thread))


@dataclass(slots=True)
class Activity:
    """What a thread mostly did."""

    name: str  # The program's own innermost function on the path, or else the path's end.
    path: list[str]  # Root first.
    basis: str


def is_own(region: Region) -> bool:
    foreign = region.kind in (RegionKind.LIBRARY, RegionKind.ARTIFICIAL) or region.module.startswith(_SYSTEM)
    return not foreign and not region.name.startswith(("MPI_", "!$omp"))


def _main_path(trace: Trace, thread: int, metric: Metric, start: int, end: int) -> tuple[list[int], int]:
    """The regions of the costliest path, for as long as a callee outweighs its caller's own cost."""
    tree, costs = path_costs(trace, Selection(metric.name, start, end, [thread], as_logged=True))
    assert costs.inclusive is not None
    total, node = int(costs.exclusive.sum()), NONE
    path: list[int] = []
    regions, places = np.unique(tree.region, return_inverse=True)
    names = np.unique([trace.regions[region].name[:200] for region in regions.tolist()], return_inverse=True)[
        1
    ]
    order = np.lexsort((names[places], -costs.inclusive))  # Of equals, the same in every copy of the trace.
    parents, firsts = np.unique(tree.parent[order], return_index=True)
    heaviest = dict(zip(parents.tolist(), order[firsts].tolist(), strict=True))
    while total and node in heaviest:
        child = heaviest[node]
        if path and (costs.inclusive[child] <= costs.exclusive[node] or 4 * costs.inclusive[child] < total):
            break
        path.append(int(tree.region[node := child]))
    return path, total


def _metrics(trace: Trace, thread: int, kind: TrackKind) -> list[Metric]:
    """Those that count time come first."""
    tracks = Selection(threads=[thread]).tracks(trace, kind)
    metrics = [trace.metrics[index] for index in sorted(trace.track_rows.metric[tracks].tolist())]
    return sorted(
        (m for m in metrics if m.form != "weights" and m.unit != "bytes"), key=lambda m: m.unit != "ns"
    )


def logged_path(trace: Trace, thread: int, start: int, end: int) -> list[int]:
    """The regions of the logged calls that fill most of the stretch, root first. There may be none."""
    for metric in _metrics(trace, thread, TrackKind.REGIONS)[:1]:
        path, total = _main_path(trace, thread, metric, start, end)
        if 2 * total >= end - start:
            return path
    return []


def described(trace: Trace, path: Sequence[int], basis: str) -> Activity | None:
    regions = [trace.regions[index] for index in path if trace.regions[index] not in FIXED_REGIONS]
    if not regions:
        return None
    own = [region for region in regions if is_own(region)]
    return Activity((own or regions)[-1].name, [region.name for region in regions], basis)


def activity(trace: Trace, thread: int, start: int, end: int, preempted: int = 0) -> Activity | None:
    """Logged calls say it best, unless they are only a library's. No sample falls in `preempted` ns of it."""
    logged = logged_path(trace, thread, start, end)
    if not any(is_own(trace.regions[index]) for index in logged):
        for metric in _metrics(trace, thread, TrackKind.SAMPLES):
            path, total = _main_path(trace, thread, metric, start, end)
            # A stray sample says nothing of a thread that was mostly asleep.
            if path and 5 * total * ns_per_unit(trace, metric) >= end - start - preempted:
                return described(trace, path, metric.basis)
    return described(trace, logged, "exact")
