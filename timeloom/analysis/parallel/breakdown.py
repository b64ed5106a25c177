"""Where each rank's or thread's time went, and the efficiencies that follow from it."""

from dataclasses import dataclass, field, replace

import numpy as np

from timeloom.analysis.activity import who
from timeloom.analysis.parallel.spending import time_by_kind
from timeloom.formats.base.arrays import FOREVER, Flags, Ints
from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.model import MORE_PATHS_INDEX, TrackKind
from timeloom.formats.profiles.kinds import TimeKind
from timeloom.formats.profiles.waiting import openmp_workers
from timeloom.formats.query import occurrences
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace

KINDS = tuple(kind.name.lower() for kind in TimeKind)
_WORKING = 0.05  # Of the busiest thread's computation in its process. A thread with less only helps.


@dataclass(slots=True)
class Spent:
    """The time of a thread, or the sum of a rank's `threads`."""

    name: str
    host: str
    rank: int | None
    pid: int
    tid: int | None
    threads: int
    compute: int
    mpi: int
    openmp: int
    locks: int
    io: int
    idle: int

    @property
    def times(self) -> list[int]:
        return [getattr(self, kind) for kind in KINDS]


@dataclass(slots=True)
class Breakdown:
    """The efficiencies are None where nothing was computed."""

    by: str
    basis: str
    start: int
    end: int
    without_startup: bool  # Whether the window was cut to what lies between MPI_Init and MPI_Finalize.
    load_balance: float | None
    communication_efficiency: float | None
    parallel_efficiency: float | None
    warnings: list[str]
    rows: list[Spent] = field(repr=False)

    @property
    def totals(self) -> list[int]:
        return [sum(getattr(row, kind) for row in self.rows) for kind in KINDS]


def _calls_of(trace: Trace, *names: str) -> Ints:
    wanted = np.array([region.name in names for region in trace.regions])
    return occurrences.all_calls(trace, Selection().tracks(trace, TrackKind.REGIONS), wanted, (0, FOREVER))


def _mpi_window(trace: Trace) -> tuple[int | None, int | None]:
    """From the first return of MPI_Init until the last call of MPI_Finalize, if every rank made one."""
    inits, ends = _calls_of(trace, "MPI_Init", "MPI_Init_thread"), _calls_of(trace, "MPI_Finalize")
    returns = inits[occurrences.END, inits[occurrences.CUT_SHORT] == 0]
    start = int(returns.min()) if returns.size else None
    whole = 0 < ends.shape[1] >= inits.shape[1]
    return start, int(ends[occurrences.START].max()) if whole else None


def _working(trace: Trace, table: Ints, processes: Ints) -> Flags:
    """Not the threads that libraries keep for their own needs, as MPI does."""
    most = np.zeros(processes.max(initial=0) + 1, np.int64)
    np.maximum.at(most, processes, table[TimeKind.COMPUTE])
    working: Flags = (table[TimeKind.COMPUTE] > _WORKING * most[processes]) | openmp_workers(trace)
    working |= table[[TimeKind.MPI, TimeKind.OPENMP]].any(axis=0)
    ranks = [index for process, index in trace.main_threads.items() if process.rank is not None]
    working[ranks] = True
    return working


def _efficiencies(useful: Ints, runtime: int) -> tuple[float | None, float | None, float | None]:
    if not useful.any():
        return None, None, None
    most = int(useful.max())
    balance, communication = float(useful.mean() / most), most / max(runtime, most)
    return balance, communication, balance * communication


def absence(trace: Trace) -> str:
    """Why there are no rows."""
    timed = trace.duration and trace.has_true_starts
    return "No thread has any time here." if timed else "This file holds no times of threads."


def breakdown(trace: Trace, selection: Selection | None = None, by: str | None = None) -> Breakdown:
    selection, threads = selection or Selection(), trace.threads
    if by not in (None, "thread", "rank"):
        raise TimeloomError(f"cannot break down by {by!r}. Choose thread or rank.")
    among = range(len(threads)) if selection.threads is None else selection.threads
    chosen = [index for index in among if not threads[index].lane] * trace.has_true_starts
    ranked = [index for index in chosen if threads[index].rank is not None]
    if by == "rank" and not ranked:
        raise TimeloomError(f"no thread here belongs to an MPI rank of {trace.path}. Break down by thread.")
    by, chosen = by or ("rank" if ranked else "thread"), ranked or chosen
    start = end = None
    if ranked and trace.has_timeline and (selection.start, selection.end) == (None, None):
        start, end = trace.remembered("MPI's window", None, lambda: _mpi_window(trace))
        selection = replace(selection, start=start, end=end)
    table, basis = time_by_kind(trace, replace(selection, threads=chosen))

    processes = trace.thread_processes
    alive = table.any(axis=0) & np.isin(np.arange(len(threads)), chosen)
    working = _working(trace, table, processes) & alive
    groups: dict[int, list[int]] = {}
    for index in np.flatnonzero(working if by == "rank" else alive).tolist():
        groups.setdefault(int(processes[index]) if by == "rank" else index, []).append(index)
    rows = []
    for group in groups.values():
        one = who(trace, group[0], process=by == "rank")
        times = table[:, group].sum(axis=1).tolist()
        rows.append(Spent(str(one), one.host, one.rank, one.pid, one.tid, len(group), *times))
    rows.sort(key=lambda row: (row.rank or 0, row.host, row.pid, row.tid or 0))

    lives = trace.lifetimes.clip(*selection.window)
    first, last = np.full(len(trace.processes), FOREVER), np.zeros(len(trace.processes), np.int64)
    np.minimum.at(first, processes[alive], lives[0, alive])
    np.maximum.at(last, processes[alive], lives[1, alive])
    efficiencies = _efficiencies(table[TimeKind.COMPUTE, working], int((last - first).max(initial=0)))
    warnings = trace.warnings
    if (trace.paths.region == MORE_PATHS_INDEX).any():
        warnings.append("The time under [more paths] counts as computation, whatever it was.")
    window = selection.window[0], min(selection.window[1], trace.duration)
    return Breakdown(by, basis, *window, (start, end) != (None, None), *efficiencies, warnings, rows)
