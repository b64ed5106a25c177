"""Calls that were counted and not logged, transfers of time, and profiles that come as totals."""

import numpy as np

from timeloom.formats.base.arrays import Ints
from timeloom.formats.build.backlog import Backlog
from timeloom.formats.build.pyramid import Node
from timeloom.formats.build.tracks import BlockTrack, Shared
from timeloom.formats.model import MORE_PATHS_INDEX, NONE, Notice
from timeloom.formats.query.summaries import span_sums
from timeloom.formats.query.trees import repeats
from timeloom.formats.store.schema import SAMPLE_BLOCK, Amounts, Counts, PathSums, RegionSums, Spans
from timeloom.formats.store.table import Table

CAPPED_SUMMARY = Notice(
    "capped_summary",
    "The summary has calls under [more paths]. Their functions' calls and exclusive times are exact, but "
    "their inclusive times may be too low.",
)


class SpanTrack(BlockTrack):
    """The time of each transfer."""

    table: type[Spans] = Amounts

    def __init__(self, shared: Shared, index: int) -> None:
        super().__init__(shared, index)
        self.backlog = Backlog(len(self.table.numbers))

    def add(self, rows: Spans) -> None:
        self.backlog.add(*rows.matrix)
        self.count += int(rows.calls.sum()) if isinstance(rows, Counts) else len(rows)
        while self.backlog.size >= SAMPLE_BLOCK:
            self._write_block(SAMPLE_BLOCK)

    def _write_block(self, count: int) -> None:
        rows = self.table(np.array(self.backlog.take(count)))
        node = Node(int((rows.time - rows.span).min()), int(rows.time[-1]), span_sums(rows))
        self._add_block(rows, node, SAMPLE_BLOCK)

    def finish(self) -> None:
        if self.backlog.size:
            self._write_block(self.backlog.size)
        self._pyramid.finish()


class CountTrack(SpanTrack):
    """Calls of each path."""

    table = Counts


class TotalsTrack:
    """A track with no time axis."""

    count = depth = 0

    def __init__(self, shared: Shared, index: int) -> None:
        self._shared, self._index = shared, index

    def add(self, rows: Table) -> None:
        self._shared.writer.add_totals(self._index, rows)

    def add_calls(self, rows: PathSums, regions: Ints) -> None:
        """All of a thread's paths at once, since inclusive times need the whole tree."""
        tree, places = self._shared.paths.part(rows.path)
        own, callees = np.zeros((2, 1, len(tree)), np.int64)
        np.add.at(own[0], places, rows.exclusive)
        outermost = ~repeats(tree.parent, tree.region) & (tree.region != MORE_PATHS_INDEX)
        called = tree.parent[places] != NONE
        np.add.at(callees[0], tree.parent[places[called]], rows.calls[called])
        inclusive = tree.subtree_sums(own)[0] * outermost
        above = RegionSums.of(
            region=tree.region, calls=0, exclusive=0, inclusive=inclusive, callees=callees[0]
        )
        itself = RegionSums.of(
            region=regions, calls=rows.calls, exclusive=rows.exclusive, inclusive=0, callees=0
        )
        sums = RegionSums.joined([above, itself]).summed()
        if (tree.region[places] != regions).any():
            self._shared.writer.notices[CAPPED_SUMMARY] = 1
        self.add(sums.changed(inclusive=np.maximum(sums.exclusive, sums.inclusive), longest=NONE))
        self.add(rows.summed())
