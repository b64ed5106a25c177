"""What each thread needed of another, from all that a trace says about it."""

from enum import IntEnum

import numpy as np

from timeloom.analysis.critical.flows import flow_waits
from timeloom.formats.base.arrays import FOREVER, Flags, Ints, joined
from timeloom.formats.model import NONE, LinkKind, Need, TrackKind
from timeloom.formats.query import occurrences
from timeloom.formats.query.links import collectives_within, link_block, link_blocks
from timeloom.formats.query.nests import grouped
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace
from timeloom.formats.store.schema import Collectives, Dependencies, Links, Role
from timeloom.formats.store.table import Column, Table


class Why(IntEnum):
    """Its name is how a step of the path says what led to it."""

    START = Need.START
    END = Need.END
    PIPE = Need.DATA
    SIGNAL = Need.SIGNAL
    MESSAGE = 4
    FLOW = 5
    BARRIER = 6
    LOCK = 7
    RECEIVER = 8
    TASK = 9
    GUESS = 10


_WHY = np.zeros(len(LinkKind), np.int64)
_WHY[[LinkKind.MESSAGE, LinkKind.FLOW, LinkKind.COLLECTIVE]] = Why.MESSAGE, Why.FLOW, Why.BARRIER
_WHY[[LinkKind.LOCK, LinkKind.SIGNAL, LinkKind.READY]] = Why.LOCK, Why.SIGNAL, Why.RECEIVER


BEGINS = -2  # Its target had nothing to wait in: a thread, or a task's timer, begins there.
BY_CHANCE = -3  # A thread lent the GIL for a moment. A replay would lend it at another point of its work.
_LENT = 1_000_000  # In ns. Threads that both want the GIL hold it for several times as long.


class Needs(Table):
    """As Dependencies. Where `waiting < start`, the target waited from the one until the other."""

    why = Column()
    source = Column()
    start = Column()
    target = Column()
    end = Column()
    waiting = Column()
    subject = Column()  # A lock's tag, BEGINS or BY_CHANCE.

    @property
    def waited(self) -> Flags:
        found: Flags = self.waiting < self.start
        return found


class Pauses(Table):
    """A thread's calls of I/O, its sleeps and its polls."""

    thread = Column()
    start = Column()
    end = Column()
    region = Column()


def unwaited(why: Why, source: Ints, start: Ints, target: Ints, end: Ints) -> Needs:
    return Needs.of(
        why=np.full(source.size, why), source=source, start=start, target=target, end=end, waiting=end
    )


def _whole_waits(parts: Needs) -> Needs:
    """A wait for a lock has a part for each holder, and it was the last who ended it."""
    parts = parts.where(np.lexsort((parts.start, parts.end, parts.target)))
    last = np.append((np.diff(parts.target) != 0) | (np.diff(parts.end) != 0), True)[: len(parts)]
    waits = parts.where(last).changed(waiting=parts.waiting[np.roll(last, 1)])
    return waits.where(waits.source != waits.target)


def _of_links(trace: Trace, window: tuple[int, int]) -> tuple[Needs, Pauses]:
    """Block by block, since a link has twice the columns."""
    found, locks, pauses = [], [], []
    joins = np.array([*(region.name in ("pthread_join", "thrd_join") for region in trace.regions), False])
    for block in link_blocks(trace, window):
        links = link_block(trace, block, cached=False)
        own = links.where(links.kind == LinkKind.BLOCKED)
        pauses.append(Pauses(np.array([own.target, own.waiting, own.end, own.region])))
        needs = _as_needs(links)
        needs.why[joins[links.region] & (links.kind == LinkKind.SIGNAL)] = Why.END
        found.append(needs.where(~np.isin(links.kind, (LinkKind.BLOCKED, LinkKind.LOCK))))
        locks.append(needs.where(links.kind == LinkKind.LOCK))
        # The last to reach a barrier needed all the others too. Those of MPI have a table of their own.
        met = links.where(
            (links.kind == LinkKind.COLLECTIVE) & (links.communicator == NONE) & (links.start < links.end)
        )
        found.append(unwaited(Why.BARRIER, met.target, met.waiting, met.source, met.start))
    return Needs.joined([*found, _whole_waits(Needs.joined(locks))]), Pauses.joined(pauses)


def _as_needs(links: Links) -> Needs:
    waiting = np.where(links.waiting == NONE, links.end, links.waiting)
    ends = links.source, links.start, links.target, links.end
    return Needs(np.array([_WHY[links.kind], *ends, waiting, links.tag.clip(NONE)]))


def _of_collectives(trace: Trace, parts: Collectives) -> Needs:
    """Links lead from the last to arrive to those who waited. These lead to it, and on from a root."""
    parts = parts.where(parts.role != Role.MAY_WAIT)
    leads = np.select([parts.role == Role.ROOT, parts.role == Role.GIVES], [2, 0], 1)
    parts = parts.where(np.lexsort((parts.start, leads, parts.turn, parts.communicator)))
    last = np.append((np.diff(parts.communicator) != 0) | (np.diff(parts.turn) != 0), True)[: len(parts)]
    hubs = parts.where(np.flatnonzero(last)[np.cumsum(np.roll(last, 1)) - 1])
    lets_go_on = np.array([*(region.name.startswith("MPI_I") for region in trace.regions), False])
    rooted = hubs.role == Role.ROOT
    givers = Collectives(np.where(rooted, hubs.matrix, parts.matrix))
    takers = Collectives(np.where(rooted, parts.matrix, hubs.matrix))
    at = np.maximum(np.where(lets_go_on[takers.region], takers.end, takers.start), givers.start)
    needs = unwaited(Why.BARRIER, givers.thread, givers.start, takers.thread, at)
    return needs.where(~last & (takers.role != Role.GIVES) & (at <= takers.end))


def _calls(trace: Trace, wanted: Flags) -> Ints:
    """Rows of thread, start, end and depth, in the order of their starts."""
    calls = occurrences.all_calls(trace, Selection().tracks(trace, TrackKind.REGIONS), wanted, (0, FOREVER))
    calls = calls[:, np.argsort(calls[occurrences.START], kind="stable")]
    rows = calls[[occurrences.TRACK, occurrences.START, occurrences.END, occurrences.DEPTH]]
    rows[0] = trace.track_rows.thread[rows[0]]
    return rows


def _of_forks(trace: Trace) -> Needs:
    """For a trace that has OpenMP's regions and not who forked them, which is taken to be the main thread."""
    threads, starts, ends, depths = _calls(trace, np.array([region.is_parallel for region in trace.regions]))
    found = []
    for main, own in grouped(trace.thread_mains[threads]):
        forks, shares = own[threads[own] == main], own[(threads[own] != main) & (depths[own] == 0)]
        if forks.size:
            forks = forks[ends[forks] == np.maximum.accumulate(ends[forks])]  # The outermost.
            shares = shares[np.argsort(threads[shares], kind="stable")]
            forked = starts[forks[np.searchsorted(ends[forks], starts[shares]).clip(None, forks.size - 1)]]
            idle = np.where(np.diff(threads[shares], prepend=NONE) == 0, np.roll(ends[shares], 1), 0)
            needs = unwaited(Why.START, np.full(shares.size, main), forked, threads[shares], starts[shares])
            found.append(needs.changed(waiting=idle))
    return Needs.joined(found)


def _of_finalizing(trace: Trace) -> Needs:
    """Ranks wait for each other in MPI_Finalize, by means that are not logged."""
    threads, starts, ends, _ = _calls(
        trace, np.array([region.name == "MPI_Finalize" for region in trace.regions])
    )
    last = np.searchsorted(starts, ends) - 1  # To arrive before each one left.
    waits = unwaited(Why.BARRIER, threads[last], starts[last], threads, starts[last]).changed(waiting=starts)
    early = last > np.arange(last.size)
    awaited = unwaited(Why.BARRIER, threads, starts, threads[last], starts[last])
    return Needs.joined([waits.where(early), awaited.where(early)])


def in_window(needs: Needs, window: tuple[int, int]) -> Needs:
    """Where clocks disagree, a need can start after its end. A wait that outlasts the window ends with it."""
    needs = needs.where((np.minimum(needs.start, needs.end) >= window[0]) & (needs.waiting <= window[1]))
    needs.end.clip(*window, out=needs.end)
    needs.start.clip(window[0], needs.end, out=needs.start)
    needs.waiting.clip(window[0], needs.end, out=needs.waiting)
    return needs


def recorded_needs(trace: Trace, window: tuple[int, int]) -> tuple[Needs, Pauses]:
    reach = window[0], window[1] + 1
    linked, pauses = _of_links(trace, reach)
    if (flows := np.flatnonzero(linked.why == Why.FLOW)).size:
        ends = linked.source[flows], linked.target[flows], linked.start[flows], linked.end[flows]
        linked.waiting[flows], linked.end[flows] = flow_waits(trace, *ends)
    if trace.is_recording:  # MPI sleeps there while it waits for its launcher.
        edges = np.array([r.name in ("MPI_Init", "MPI_Init_thread", "MPI_Finalize") for r in trace.regions])
        threads, starts, stops, _ = _calls(trace, edges)
        pauses = Pauses.joined([pauses, Pauses.of(thread=threads, start=starts, end=stops)])
    stated = trace.store.read(Dependencies)
    lent = (
        (stated.kind == Need.SIGNAL)
        & (stated.waiting < stated.start)
        & (stated.start - stated.waiting < _LENT)
    )
    lent &= any(region.name == "waiting for the GIL" for region in trace.regions)
    found = [
        linked.matrix,
        np.vstack([stated.matrix, np.where(lent, BY_CHANCE, NONE)]),
        _of_collectives(trace, collectives_within(trace, reach, None)).matrix,
        _of_finalizing(trace).matrix,
        *([] if stated else [_of_forks(trace).matrix]),
    ]
    return in_window(Needs(joined(found, len(Needs.numbers))), window), pauses
