"""Summaries of a track at ever coarser tiers, so that any window is covered by a few of them."""

from dataclasses import dataclass

import numpy as np

from timeloom.formats.base.arrays import Ints, first_of_each, levels_by_bucket, sum_by_key
from timeloom.formats.model import NONE
from timeloom.formats.store import schema
from timeloom.formats.store.schema import BUCKETS, DRAWN_DEPTH, FANOUT, RAW, SUMMARIES, SUMS, bucket_shift
from timeloom.formats.store.writer import StoreWriter


@dataclass(frozen=True)
class Node:
    """A stretch of a track. `first` and `frame` say where a block's replay begins."""

    start: int
    end: int
    count: int
    tables: dict[str, Ints]
    first: int = NONE
    frame: int = NONE


def node_shift(start: int, end: int) -> int:
    return bucket_shift((end - start) // BUCKETS)


def _merge(name: str, nodes: list[Node], shift: int) -> Ints:
    rows = np.concatenate([node.tables[name] for node in nodes], axis=1)
    if name in SUMS:
        return rows if len(nodes) == 1 else sum_by_key(rows, SUMS[name].keys, SUMS[name].maxima)
    if name == "levels":
        return levels_by_bucket(rows, shift)
    buckets = (rows[0] >> shift) - (nodes[0].start >> shift)
    return rows[:, first_of_each(buckets * DRAWN_DEPTH + rows[2] if name == "calls" else buckets)]


class Pyramid:
    """Writes a track's nodes. Node j of a tier covers nodes 8j to 8j+7 of the tier below."""

    def __init__(self, store: StoreWriter, track: int, timeline: bool) -> None:
        self._timeline = timeline  # Without it, only the totals are written.
        self._store = store
        self._track = track
        self._uncovered: list[list[Node]] = []

    def _write(self, node: Node, tier: int, raw: bool) -> None:
        extents = []
        for name in SUMMARIES:
            rows = None if raw else node.tables.get(name)
            if rows is None:
                extents += [0, 0]
            else:
                extents += [self._store.append(schema.tier_table(tier, name), rows), rows.shape[1]]
        shift = RAW if raw else node_shift(node.start, node.end)
        row = [self._track, tier, node.start, node.end, shift, node.first, node.count, node.frame]
        self._store.append("nodes", np.array(row, np.int64)[:, None])
        self._store.append("extents", np.array(extents, np.int64)[:, None])

    def add(self, node: Node, tier: int = 0, raw: bool = False) -> None:
        """A `raw` block is quicker to replay than to look up, so its summaries are not stored."""
        if self._timeline:
            self._write(node, tier, raw)
        if tier == len(self._uncovered):
            self._uncovered.append([])
        self._uncovered[tier].append(node)
        if len(self._uncovered[tier]) == FANOUT:
            nodes, self._uncovered[tier] = self._uncovered[tier], []
            start, end = min(each.start for each in nodes), nodes[-1].end
            tables = {name: _merge(name, nodes, node_shift(start, end)) for name in node.tables}
            self.add(Node(start, end, sum(each.count for each in nodes), tables), tier + 1)

    def finish(self) -> None:
        """Write the totals of the whole track."""
        nodes = [node for tier in self._uncovered for node in tier]
        self._uncovered = []
        for name in nodes[0].tables if nodes else ():
            if name in SUMS:
                rows = _merge(name, nodes, 0)
                self._store.append(f"totals/{name}", np.vstack([np.full(rows.shape[1], self._track), rows]))
