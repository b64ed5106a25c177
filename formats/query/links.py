"""What passes from one thread to another: messages, flows, and the ends of waits."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

import numpy as np

from timeloom.formats.model import NONE
from timeloom.formats.query.trace import Trace
from timeloom.formats.store.schema import LINK_BLOCK, Collectives, Links, Ordering
from timeloom.formats.store.table import INSTANTS

_Ordering = TypeVar("_Ordering", bound=Ordering)


def link_blocks(trace: Trace, window: tuple[int, int]) -> list[int]:
    """The blocks that may hold a link, or a wait for one, which touches the window."""
    earliest, latest = trace.link_index.earliest, trace.link_index.latest
    blocks: list[int] = np.flatnonzero((latest >= window[0]) & (earliest < window[1])).tolist()
    return blocks


def link_block(trace: Trace, block: int, cached: bool = True) -> Links:
    blocks = trace.link_index
    links = trace.store.take(Links, [(block * LINK_BLOCK, int(blocks.count[block]))], cached=cached)
    inside = blocks.earliest[block] <= links.earliest.min() and links.latest.max() <= blocks.latest[block]
    trace.store.check(inside, "a link lies beyond its block")
    return links


def link_batches(
    trace: Trace, window: tuple[int, int], threads: Sequence[int] | None = None
) -> Iterator[Links]:
    """The links whose two ends lie in the window and on these threads, in no particular order."""
    for block in link_blocks(trace, window):
        links = link_block(trace, block)
        inside = (np.minimum(links.start, links.end) >= window[0]) & (links.latest < window[1])
        if threads is not None:
            inside &= np.isin(links.source, threads) & np.isin(links.target, threads)
        if inside.any():
            yield links.where(inside)


def collectives_within(trace: Trace, window: tuple[int, int], threads: Sequence[int] | None) -> Collectives:
    rows = trace.store.read(Collectives)
    inside = (rows.start >= window[0]) & (rows.end < window[1])
    return rows.where(inside if threads is None else inside & np.isin(rows.thread, threads))


def orderings_within(trace: Trace, table: type[_Ordering], window: tuple[int, int]) -> _Ordering:
    """The rows that touch the window, with their times cut to it."""
    rows = trace.store.read(table)
    inside = rows.where((rows.end >= window[0]) & (rows.start < window[1]))
    for column, values in zip(table.numbers, inside.matrix, strict=True):
        if column.of == INSTANTS:
            np.clip(values, window[0], window[1], out=values, where=values != NONE)
    return table(inside.matrix)
