"""What passes from one thread to another: messages, flows, and the ends of waits."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from timeloom.formats.base.arrays import Flags, Ints, joined
from timeloom.formats.model import NONE
from timeloom.formats.store.schema import LINK_BLOCK, TABLES

if TYPE_CHECKING:
    from timeloom.formats.query.trace import Trace

_COLUMNS = len(TABLES["links"].numbers)


@dataclass(frozen=True)
class Links:
    """Each leaves the thread `source` at `start` and reaches `target` at `end`. NONE means unknown."""

    kind: Ints
    source: Ints
    start: Ints
    target: Ints
    end: Ints
    waiting: Ints  # Since when the target waited for it.
    region: Ints  # Names it.
    bytes: Ints
    tag: Ints
    communicator: Ints

    @classmethod
    def of(cls, rows: Sequence[Sequence[int]]) -> "Links":
        return cls(*np.array(rows, np.int64).reshape(-1, _COLUMNS).T)

    @classmethod
    def joined(cls, batches: Sequence["Links"]) -> "Links":
        return cls(*joined([batch.table() for batch in batches], _COLUMNS))

    def __len__(self) -> int:
        return len(self.kind)

    def table(self) -> Ints:
        return np.array(list(vars(self).values()), np.int64)

    def where(self, chosen: Flags | Ints) -> "Links":
        return Links(*(column[chosen] for column in vars(self).values()))

    @property
    def earliest(self) -> Ints:
        """Where clocks disagree, a link can end before it starts."""
        return np.minimum(
            np.minimum(self.start, self.end), np.where(self.waiting == NONE, self.end, self.waiting)
        )

    @property
    def latest(self) -> Ints:
        return np.maximum(self.start, self.end)


def link_blocks(trace: "Trace", window: tuple[int, int]) -> list[int]:
    """The blocks that may hold a link, or a wait for one, which touches the window."""
    _, earliest, latest = trace.link_index
    blocks: list[int] = np.flatnonzero((latest >= window[0]) & (earliest < window[1])).tolist()
    return blocks


def link_block(trace: "Trace", block: int) -> Links:
    count, earliest, latest = trace.link_index[:, block].tolist()
    links = Links(*trace.store.take("links", [(block * LINK_BLOCK, count)]))
    inside = earliest <= links.earliest.min() and links.latest.max() <= latest
    trace.store.check(inside, "a link lies beyond its block")
    return links


def link_batches(
    trace: "Trace", window: tuple[int, int], threads: Sequence[int] | None = None
) -> Iterator[Links]:
    """The links whose two ends lie in the window and on these threads, in no particular order."""
    for block in link_blocks(trace, window):
        links = link_block(trace, block)
        inside = (np.minimum(links.start, links.end) >= window[0]) & (links.latest < window[1])
        if threads is not None:
            inside &= np.isin(links.source, threads) & np.isin(links.target, threads)
        if inside.any():
            yield links.where(inside)
