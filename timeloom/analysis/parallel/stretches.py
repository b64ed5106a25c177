"""Reading a window's links in bounded memory, and turning them into stretches of lost time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from timeloom.formats.base.arrays import FOREVER, Flags, Ints, no_rows
from timeloom.formats.base.jit import kernel
from timeloom.formats.model import NONE, LinkKind
from timeloom.formats.query.links import link_block, link_blocks
from timeloom.formats.query.trace import Trace
from timeloom.formats.store.schema import Links

VIEWED_BLOCKS = 96  # The most that a panel reads.
_BATCH = 32  # Blocks.

# The columns of a table of stretches. SPREAD says that the row stands for others that were not read.
# FRESH says that it begins a wait, and does not just go on with one under a lock's next holder.
BEGIN, STOP, TARGET, SOURCE, KIND, REGION, BYTES, SPREAD, FRESH = range(COLUMNS := 9)


@dataclass(frozen=True)
class Reading:
    """The blocks to read, by their earliest time. Each that is `spread` stands for `scale` times as much."""

    blocks: Ints
    spread: Flags
    scale: float

    @classmethod
    def of(cls, trace: Trace, window: tuple[int, int], most: int | None = None) -> "Reading":
        """Of too many blocks, the widest count as themselves, since a rare long wait widens its block."""
        counts, earliest, latest = trace.link_index.count, trace.link_index.earliest, trace.link_index.latest
        blocks = np.array(link_blocks(trace, window), np.int64)
        spread, scale = np.zeros(blocks.size, np.bool_), 1.0
        if most is not None and blocks.size > most:
            widest = blocks[np.argsort(earliest[blocks] - latest[blocks], kind="stable")[: most // 3]]
            rest, others = np.setdiff1d(blocks, widest), most - widest.size
            chosen = rest[(2 * np.arange(others) + 1) * rest.size // (2 * others)]
            blocks, spread = np.append(widest, chosen), np.arange(most) >= widest.size
            scale = float(counts[rest].sum() / counts[chosen].sum())
        order = np.argsort(earliest[blocks], kind="stable")
        return cls(blocks[order], spread[order], scale)

    @property
    def estimated(self) -> bool:
        return bool(self.spread.any())

    def batches(self, trace: Trace) -> Iterator[tuple[Links, Flags, int]]:
        """Links, which of them are spread, and the time before which no later batch has any."""
        counts, earliest = trace.link_index.count, trace.link_index.earliest
        for first in range(0, self.blocks.size, _BATCH):
            after = first + _BATCH
            blocks = self.blocks[first:after]
            yield (
                Links.joined([link_block(trace, block) for block in blocks.tolist()]),
                np.repeat(self.spread[first:after], counts[blocks]),
                int(earliest[self.blocks[after]]) if after < self.blocks.size else FOREVER,
            )

    def scaled(self, figures: Ints, spread: Ints) -> Ints:
        """Sums as they would be over all blocks."""
        return np.where(spread != 0, np.rint(figures * self.scale).astype(np.int64), figures)


@kernel
def _trim(begins: Ints, stops: Ints, targets: Ints, fresh: Ints, covered: Ints, first: int) -> None:
    for row in range(begins.size):
        fresh[row] |= begins[row] != covered[targets[row]] or begins[row] == first
        begins[row] = max(begins[row], covered[targets[row]])
        covered[targets[row]] = max(covered[targets[row]], stops[row])


def lost_stretches(
    trace: Trace, reading: Reading, window: tuple[int, int], threads: Sequence[int] | None
) -> Iterator[Ints]:
    """Tables of the time that these threads lost, cut to the window.

    No two stretches of a thread overlap. Of those that begin together, the last to end takes all the time:
    had the others ended sooner, the thread would have waited just as long.
    """
    pending, covered = no_rows(COLUMNS), np.full(len(trace.threads), window[0], np.int64)
    for links, spread, settled in reading.batches(trace):
        stop = np.minimum(links.start, links.end)
        lost = (links.waiting != NONE) & (links.kind != LinkKind.FLOW) & (links.waiting < stop)
        lost &= (stop > window[0]) & (links.waiting < window[1])
        if threads is not None:
            lost &= np.isin(links.target, threads)
        columns = links.waiting, stop, links.target, links.source, links.kind, links.region, links.bytes
        flags = spread, links.kind != LinkKind.LOCK
        rows = np.hstack([pending, np.array([column[lost] for column in (*columns, *flags)], np.int64)])
        ready = rows[BEGIN] < settled
        pending, rows = rows[:, ~ready], rows[:, ready]
        rows = np.ascontiguousarray(rows[:, np.lexsort((rows[KIND], -rows[STOP], rows[BEGIN]))])
        np.minimum(rows[STOP], window[1], out=rows[STOP])
        _trim(rows[BEGIN], rows[STOP], rows[TARGET], rows[FRESH], covered, window[0])
        yield rows[:, rows[BEGIN] < rows[STOP]]
