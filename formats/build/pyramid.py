"""Summaries of a track at ever coarser tiers, so that any window is covered by a few of them."""

from dataclasses import dataclass

import numpy as np

from timeloom.formats.base.arrays import first_of_each
from timeloom.formats.build.writing import TraceWriter
from timeloom.formats.model import NONE
from timeloom.formats.query.summaries import levels_by_bucket
from timeloom.formats.store.schema import (
    BUCKETS,
    DRAWN_DEPTH,
    FANOUT,
    RAW,
    SUMMARIES,
    DrawnCalls,
    Extents,
    Levels,
    Nodes,
    Picks,
    bucket_shift,
    tier_group,
)
from timeloom.formats.store.table import Table


@dataclass
class Node:
    """A stretch of a track, with its summaries. The rest are columns of Nodes."""

    start: int
    end: int
    tables: list[Table]
    count: int = 0
    first: int = NONE
    frame: int = NONE
    first_argument: int = 0
    arguments: int = 0


def node_shift(start: int, end: int) -> int:
    return bucket_shift((end - start) // BUCKETS)


def _merge(tables: tuple[Table, ...], start: int, shift: int) -> Table:
    rows = tables[0].joined(tables)
    if isinstance(rows, Levels):
        return levels_by_bucket(rows, shift)
    if isinstance(rows, DrawnCalls):
        return rows.where(first_of_each(((rows.end >> shift) - (start >> shift)) * DRAWN_DEPTH + rows.depth))
    if isinstance(rows, Picks):
        return rows.where(first_of_each(rows.time >> shift))
    return rows.summed() if tables[1:] else rows


class Pyramid:
    """Writes a track's nodes. Node j of a tier covers nodes 8j to 8j+7 of the tier below."""

    def __init__(self, writer: TraceWriter, track: int) -> None:
        self._writer = writer
        self._track = track
        self._uncovered: list[list[Node]] = []

    def _write(self, node: Node, tier: int, raw: bool) -> None:
        store, extents = self._writer.store, np.zeros((len(SUMMARIES), 2), np.int64)
        for rows in () if raw else node.tables:
            extents[SUMMARIES.index(type(rows))] = store.append(rows, tier_group(tier, type(rows))), len(rows)
        shift = RAW if raw else node_shift(node.start, node.end)
        row = vars(node) | {"track": self._track, "tier": tier, "shift": shift}
        store.append(Nodes.of_rows([[row[column.name] for column in Nodes.numbers]]))
        store.append(Extents(extents.reshape(-1, 1)))

    def add(self, node: Node, tier: int = 0, raw: bool = False) -> None:
        """A `raw` block is quicker to replay than to look up, so its summaries are not stored."""
        if self._writer.timeline:
            self._write(node, tier, raw)
        if tier == len(self._uncovered):
            self._uncovered.append([])
        self._uncovered[tier].append(node)
        if len(self._uncovered[tier]) == FANOUT:
            nodes, self._uncovered[tier] = self._uncovered[tier], []
            start, end = min(each.start for each in nodes), nodes[-1].end
            alike = zip(*(each.tables for each in nodes), strict=True)
            tables = [_merge(each, start, node_shift(start, end)) for each in alike]
            self.add(Node(start, end, tables, sum(each.count for each in nodes)), tier + 1)

    def finish(self) -> None:
        """Write the totals of the whole track."""
        nodes = [node for tier in self._uncovered for node in tier]
        self._uncovered = []
        for tables in zip(*(node.tables for node in nodes), strict=True):
            if tables[0].keys:
                self._writer.add_totals(self._track, _merge(tables, 0, 0))
