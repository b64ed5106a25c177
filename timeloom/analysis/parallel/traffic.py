"""Who sent how much to whom."""

from dataclasses import dataclass, field

import numpy as np

from timeloom.analysis.parallel.stretches import Reading
from timeloom.formats.base.arrays import Ints, no_rows, sum_by_key
from timeloom.formats.base.units import counted
from timeloom.formats.model import NONE, LinkKind
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace

COUNT, SIZE = 2, 3


@dataclass(slots=True)
class Pair:
    """All that one rank or process sent to another."""

    sender: int
    receiver: int
    messages: int
    bytes: int


@dataclass(slots=True)
class Messages:
    """Who sent how much to whom, the pairs with the most bytes first."""

    basis: str
    by: str  # "rank", or "pid" where a process that sends or receives has no rank.
    messages: int
    bytes: int
    warnings: list[str]
    ids: list[int] = field(repr=False)
    pairs: list[Pair] = field(repr=False)


@dataclass(frozen=True)
class Traffic:
    """`cells` has rows of sender, receiver, messages and bytes, where the first two are places in `ids`."""

    result: Messages
    cells: Ints

    def binned(self, most: int) -> tuple[list[str], Ints]:
        """Labels of at most so many groups of neighbours, and cells as in `cells` between the groups."""
        ids = self.result.ids
        step = max(1, -(-len(ids) // most))
        groups = [ids[first : first + step] for first in range(0, len(ids), step)]
        labels = [f"{group[0]}-{group[-1]}" if group[1:] else str(group[0]) for group in groups]
        return labels, sum_by_key(np.vstack([self.cells[:COUNT] // step, self.cells[COUNT:]]), keys=2)


def absence(trace: Trace) -> str:
    """Why there are no messages to show."""
    if not trace.has_timeline:
        return "This trace holds totals and no timeline, so it has no messages. Record without --summarize."
    return (
        "No point-to-point messages were sent here. They are logged for any MPI program, as in "
        "`timeloom record -- mpirun -np 4 ./app`."
    )


def traffic(
    trace: Trace, selection: Selection | None = None, top: int | None = None, most_blocks: int | None = None
) -> Traffic:
    """The messages that were sent in the window, from or to the chosen threads."""
    selection = selection or Selection()
    start, end = selection.window
    reading = Reading.of(trace, (start, end), most_blocks)
    sums, fresh, unsized = no_rows(4), [], 0
    for links, spread, _ in reading.batches(trace):
        sent = (links.kind == LinkKind.MESSAGE) & (start <= links.start) & (links.start < end)
        if selection.threads is not None:
            sent &= np.isin(links.source, selection.threads) | np.isin(links.target, selection.threads)
        sizes = links.bytes[sent]
        unsized += int(np.count_nonzero(sizes == NONE))
        keys = 2 * links.source[sent] + spread[sent], links.target[sent]
        fresh.append(sum_by_key(np.array([*keys, np.ones_like(sizes), sizes.clip(0)]), keys=2))
        if sum(table.shape[1] for table in fresh) > sums.shape[1]:  # So that a large matrix is sorted seldom.
            sums, fresh = sum_by_key(np.hstack([sums, *fresh]), keys=2), []
    sums = np.hstack([sums, *fresh])
    ends, figures = np.array([sums[0] // 2, sums[1]]), reading.scaled(sums[2:], sums[0] % 2)

    ranks = np.array([NONE if t.rank is None else t.rank for t in trace.threads], np.int64)
    if (ranks[ends] != NONE).all():
        by, ids = "rank", np.unique(ranks[ranks != NONE]).tolist()
        places = np.searchsorted(ids, ranks)
    else:
        talking = dict.fromkeys(trace.threads[index].process for index in np.unique(ends).tolist())
        order = {each: n for n, each in enumerate(sorted(talking, key=lambda p: (p.host, p.pid, p.start)))}
        by, ids = "pid", [process.pid for process in order]
        places = np.array([order.get(thread.process, NONE) for thread in trace.threads], np.int64)
    warnings = trace.warnings
    if unsized:
        warnings.append(f"The size is unknown, and counts as 0, for {counted(unsized, 'message')}.")
    cells = sum_by_key(np.vstack([places[ends], figures]), keys=2)
    busiest = cells[:, np.lexsort((-cells[COUNT], -cells[SIZE]))[:top]].T.tolist()
    pairs = [Pair(ids[sender], ids[receiver], count, size) for sender, receiver, count, size in busiest]
    basis, (count, size) = "estimated" if reading.estimated else "exact", cells[COUNT:].sum(axis=1).tolist()
    return Traffic(Messages(basis, by, count, size, warnings, ids, pairs), cells)
