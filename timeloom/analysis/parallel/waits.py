"""The time that threads lost in waiting: of what kind, where, and for whom."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from timeloom.analysis.activity import Activity, Who, activity, described, logged_path, who
from timeloom.analysis.advice import language_of
from timeloom.analysis.calls.states import time_in_states
from timeloom.analysis.parallel.spending import Logged
from timeloom.analysis.parallel.stretches import (
    BEGIN,
    BYTES,
    COLUMNS,
    FRESH,
    KIND,
    REGION,
    SOURCE,
    SPREAD,
    STOP,
    TARGET,
    Reading,
    lost_stretches,
)
from timeloom.formats.base.arrays import Ints, no_rows, sum_by_key
from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.model import NONE, LinkKind, State
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace

KINDS = ("lock", "late-sender", "late-receiver", "collective", "io", "condition", "sleep")
_LOCK, _SENDER, _RECEIVER, _COLLECTIVE, _IO, _CONDITION, _SLEEP = range(len(KINDS))
_IDLE = (_CONDITION, _SLEEP)
# These move no bytes, but unlike a sleep, a poll or an accept they are not idleness.
_BUSY_CALLS = "open openat creat fopen fclose fflush fsync fdatasync flock connect".split()  # noqa: SIM905
_KIND_OF_LINK = np.zeros(len(LinkKind), np.int64)
_KIND_OF_LINK[[LinkKind.MESSAGE, LinkKind.READY, LinkKind.COLLECTIVE, LinkKind.SIGNAL, LinkKind.BLOCKED]] = (
    _SENDER, _RECEIVER, _COLLECTIVE, _CONDITION, _IO,
)  # fmt: skip


@dataclass(slots=True)
class Loss:
    """A sum of waits. `where` and `whom` are None where it is not split by them."""

    kind: str
    lost: int
    waits: int
    bytes: int | None  # For I/O.
    where: str | None = None
    whom: Who | None = None


@dataclass(slots=True)
class Wait:
    """One wait of `thread` for `whom`."""

    kind: str
    start: int
    lost: int
    thread: Who
    where: str | None
    within: str | None  # The logged function of the program that waited.
    bytes: int | None
    whom: Who | None
    doing: Activity | None  # What `whom` mostly did meanwhile.
    state: str | None  # What the scheduler mostly did with `whom` meanwhile.


@dataclass(slots=True)
class MpiCall:
    """An MPI function's time, and the part that no wait explains: transfer, latency and MPI's own work."""

    where: str
    time: int
    unexplained: int


@dataclass(slots=True)
class Waits:
    """`kinds` has every kind. The other lists cover only the kinds in `listed`."""

    basis: str
    kinds: list[Loss]
    listed: list[str]
    warnings: list[str]
    places: list[Loss] = field(repr=False)
    causes: list[Loss] = field(repr=False)
    longest: list[Wait] = field(repr=False)
    mpi: list[MpiCall] = field(repr=False)  # The most unexplained time first.


def absence(trace: Trace) -> str:
    """Why there are no waits to show."""
    if not trace.has_timeline:
        return "This trace holds totals and no timeline, so it has no waits. Record without --summarize."
    if trace.run.imported:
        return "The imported file holds no waits."
    if language_of(trace) == "go":
        return (
            "No waits were logged here. Go's own locks go straight to the kernel, so they cannot be."
            " The timeline shows when each thread was blocked."
        )
    return (
        "No waits were logged here. `timeloom record` logs those of MPI and OpenMP by itself, "
        "those on locks with --locks, and I/O and sleeps with --io."
    )


def _longest(rows: Ints, count: int) -> Ints:
    """Longest first, and of equals the earliest."""
    lost = rows[STOP] - rows[BEGIN]
    if 0 < count < lost.size:
        rows = rows[:, lost >= np.partition(lost, -count)[-count]]
    return rows[:, np.lexsort((rows[BEGIN], rows[BEGIN] - rows[STOP]))[:count]]


def _summed(sums: Ints, rows: Ints, column: int) -> Ints:
    """Rows of kind and spread, the column's value, lost time, waits and bytes."""
    keys, lost = 2 * rows[KIND] + rows[SPREAD], rows[STOP] - rows[BEGIN]
    dense = (rows[column] + 1) * 2 * len(KINDS) + keys
    count = np.ones_like(lost) if column == SOURCE else rows[FRESH]
    new = np.array([dense, lost, count, rows[BYTES].clip(0)])
    return sum_by_key(np.hstack([sums, new]))


def _finished(sums: Ints, reading: Reading) -> Ints:
    """Rows of kind, value, lost time, waits and bytes, the largest loss first."""
    values, keys = np.divmod(sums[0], 2 * len(KINDS))
    rows = sum_by_key(np.vstack([keys // 2, values - 1, reading.scaled(sums[1:], keys % 2)]), keys=2)
    return rows[:, np.argsort(-rows[2], kind="stable")]


def _loss(kind: int, figures: Sequence[int], where: str | None = None, whom: Who | None = None) -> Loss:
    lost, count, size = figures
    return Loss(KINDS[kind], lost, count, size if kind == _IO else None, where, whom)


def _place(trace: Trace, region: int) -> str | None:
    return None if region == NONE else trace.regions[region].name


def _explained(trace: Trace, row: list[int]) -> Wait:
    begin, stop, target, source, kind, region, size, *_ = row
    whom = doing = state = None
    if source != target:
        whom, times = who(trace, source), time_in_states(trace, source, begin, stop)
        doing = activity(trace, source, begin, stop, times[State.PREEMPTED] if times else 0)
        if times:
            state = State(times.index(max(times))).name.lower()
    where, caller = _place(trace, region), described(trace, logged_path(trace, target, begin, stop), "exact")
    within = caller.name if caller and caller.name != where else None
    moved, thread = None if size == NONE else size, who(trace, target)
    return Wait(KINDS[kind], begin, stop - begin, thread, where, within, moved, whom, doing, state)


def _mpi_calls(trace: Trace, selection: Selection, places: Ints) -> list[MpiCall]:
    if not trace.has_timeline or not any(region.name.startswith("MPI_") for region in trace.regions):
        return []
    lost = dict(sum_by_key(places[1:3, np.isin(places[0], (_SENDER, _RECEIVER, _COLLECTIVE))]).T.tolist())
    times = {
        region: max(time, lost.get(region, 0))
        for region, time in Logged(trace, selection).in_mpi().T.tolist()
    }
    calls = [
        MpiCall(trace.regions[n].name, time, time - lost.get(n, 0)) for n, time in times.items() if time > 0
    ]
    return sorted(calls, key=lambda call: (-call.unexplained, call.where))


def waits_and_threads(
    trace: Trace, selection: Selection, kinds: Sequence[str], longest: int, most_blocks: int | None = None
) -> tuple[Waits, list[int]]:
    """Also gives the index of the thread of each of the longest waits."""
    for unknown in set(kinds).difference(KINDS):
        raise TimeloomError(f"{unknown!r} is no kind of wait. Choose from: {', '.join(KINDS)}.")
    reading = Reading.of(trace, selection.window, most_blocks)
    places = causes = no_rows(4)
    best = [no_rows(COLUMNS) for _ in KINDS]
    busy = np.array([*(region.name in _BUSY_CALLS for region in trace.regions), False])
    for rows in lost_stretches(trace, reading, selection.window, selection.threads):
        rows[KIND] = _KIND_OF_LINK[rows[KIND]]
        rows[KIND, (rows[KIND] == _IO) & (rows[BYTES] == NONE) & ~busy[rows[REGION]]] = _SLEEP
        places = _summed(places, rows, REGION)
        causes = _summed(causes, rows[:, rows[SOURCE] != rows[TARGET]], SOURCE)
        for kind in np.flatnonzero(np.bincount(rows[KIND])).tolist():
            best[kind] = _longest(np.hstack([best[kind], rows[:, rows[KIND] == kind]]), longest)
    places, causes = _finished(places, reading), _finished(causes, reading)

    sums = sorted(sum_by_key(places[[0, 2, 3, 4]]).T.tolist(), key=lambda row: (row[0] in _IDLE, -row[1]))
    present = [row[0] for row in sums]
    listed = [KINDS.index(kind) for kind in dict.fromkeys(kinds)]
    listed = listed or [kind for kind in present if kind not in _IDLE] or present
    worst = _longest(np.hstack([no_rows(COLUMNS), *(best[kind] for kind in listed)]), longest)
    crowded = any(notice.name == "crowded_waits" for notice in trace.notices)
    result = Waits(
        "estimated" if reading.estimated or crowded else "exact",
        [_loss(kind, figures) for kind, *figures in sums],
        [KINDS[kind] for kind in listed],
        trace.warnings,
        [_loss(k, rest, _place(trace, region)) for k, region, *rest in places.T.tolist() if k in listed],
        [_loss(k, rest, whom=who(trace, source)) for k, source, *rest in causes.T.tolist() if k in listed],
        [_explained(trace, row) for row in worst.T.tolist()],
        [] if kinds else _mpi_calls(trace, selection, places),
    )
    return result, worst[TARGET].tolist()


def waits(
    trace: Trace, selection: Selection | None = None, kinds: Sequence[str] = (), longest: int = 10
) -> Waits:
    """With no `kinds`, conditions and sleeps are listed only if nothing else waited."""
    return waits_and_threads(trace, selection or Selection(), kinds, longest)[0]
