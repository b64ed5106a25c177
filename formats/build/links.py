"""Cutting links into blocks, and noting the times that each block spans."""

import numpy as np

from timeloom.formats.store.schema import LINK_BLOCK, LinkBlocks, Links
from timeloom.formats.store.writer import StoreWriter

_SORTED_TOGETHER = 16 * LINK_BLOCK


class LinkTable:
    """Links come in any order. The nearer that is to time order, the fewer blocks a window touches."""

    def __init__(self, store: StoreWriter) -> None:
        self._store = store
        self._waiting: list[Links] = []
        self._count = 0

    def add(self, links: Links) -> None:
        self._waiting.append(links)
        self._count += len(links)
        if self._count >= _SORTED_TOGETHER:
            self._write(self._count // LINK_BLOCK * LINK_BLOCK)

    def _write(self, count: int) -> None:
        links = Links.joined(self._waiting)
        order = np.argsort(links.end, kind="stable")
        for first in range(0, count, LINK_BLOCK):
            block = links.where(order[first : first + LINK_BLOCK])
            self._store.append(block)
            span = LinkBlocks.of(count=len(block), earliest=block.earliest.min(), latest=block.latest.max())
            self._store.append(span)
        self._waiting = [links.where(order[count:])]
        self._count -= count

    def finish(self) -> None:
        self._write(self._count)
