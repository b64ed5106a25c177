"""Calls that were counted and not logged, transfers of time, and profiles that come as totals."""

from abc import ABC, abstractmethod

import numpy as np

from timeloom.formats.base.arrays import Ints, count_summaries, sum_by_key
from timeloom.formats.build.backlog import Backlog
from timeloom.formats.build.pyramid import Node
from timeloom.formats.build.tracks import SMALL_SHARE, Shared
from timeloom.formats.model import MORE_PATHS_INDEX, NONE, Notice
from timeloom.formats.store.schema import SAMPLE_BLOCK, layout
from timeloom.formats.query.trees import Tree, repeats

CAPPED_SUMMARY = Notice(
    "capped_summary",
    "The summary has calls under [more paths]. Their functions' calls and exclusive times are exact, but "
    "their inclusive times may be too low.",
)


class _SpanTrack(ABC):
    """Figures that fell between two times. Rows have their table's columns, with ends in place of deltas."""

    depth = 0
    table: str

    def __init__(self, shared: Shared, index: int) -> None:
        self._shared = shared
        self._pyramid = shared.pyramid(index)
        self.backlog = Backlog(len(layout(self.table).numbers))
        self.count = 0

    def add(self, *columns: Ints) -> None:
        self.backlog.add(*columns)
        while self.backlog.size >= SAMPLE_BLOCK:
            self._write_block(SAMPLE_BLOCK)

    @abstractmethod
    def _summarise(self, rows: Ints) -> dict[str, Ints]:
        """Also adds to `count`."""

    def _write_block(self, count: int) -> None:
        rows = np.array(self.backlog.take(count))
        start, end = int((rows[0] - rows[1]).min()), int(rows[0, -1])
        tables = self._summarise(rows)
        rows[0] = np.diff(rows[0], prepend=start)
        node = Node(start, end, count, tables, self._shared.log(self.table, rows))
        self._pyramid.add(node, raw=count < SAMPLE_BLOCK // SMALL_SHARE)

    def finish(self) -> None:
        if self.backlog.size:
            self._write_block(self.backlog.size)
        self._pyramid.finish()


class CountTrack(_SpanTrack):
    """Calls of each path."""

    table = "counts"

    def _summarise(self, rows: Ints) -> dict[str, Ints]:
        self.count += int(rows[5].sum())
        return count_summaries(*rows[2:])


class TransferTrack(_SpanTrack):
    """The time of each transfer."""

    table = "amounts"

    def _summarise(self, rows: Ints) -> dict[str, Ints]:
        self.count += rows.shape[1]
        return {"moved": sum_by_key(rows[2:])}


class TotalsTrack:
    """A track with no time axis. A path may have several rows of totals, which readers add up."""

    depth = 0

    def __init__(self, shared: Shared, index: int) -> None:
        self._shared, self._index = shared, index
        self.count = 0

    def _write(self, name: str, rows: Ints) -> None:
        self._shared.store.append(f"totals/{name}", np.vstack([np.full(rows.shape[1], self._index), rows]))

    def add_calls(self, paths: Ints, regions: Ints, calls: Ints, exclusive: Ints) -> None:
        """All of a thread's paths at once, since inclusive times need the whole tree."""
        parent, region, depth = self._shared.paths.columns()
        size = len(self._shared.paths)
        tree, places = Tree(parent[:size], region[:size], depth[:size], depth[:size]).part(paths)  # type: ignore[arg-type]
        own = np.zeros((1, len(tree)), np.int64)
        np.add.at(own[0], places, exclusive)
        outermost = ~repeats(tree.parent, tree.region) & (tree.region != MORE_PATHS_INDEX)
        nothing = np.zeros(len(tree), np.int64)
        inclusive = np.array([tree.region, nothing, nothing, tree.subtree_sums(own)[0] * outermost, nothing])
        called = tree.parent[places] != NONE
        np.add.at(inclusive[4], tree.parent[places[called]], calls[called])
        rows = sum_by_key(np.hstack([inclusive, [regions, calls, exclusive, 0 * calls, 0 * calls]]))
        rows[3] = np.maximum(rows[2], rows[3])
        if (region[paths] != regions).any():
            self._shared.notices[CAPPED_SUMMARY] = 1
        self._write("regions", np.vstack([rows, np.full(rows.shape[1], NONE)]))
        self._write("paths", sum_by_key(np.array([paths, calls, exclusive])))

    def add_stacks(self, stacks: Ints, locations: Ints, samples: Ints, values: Ints) -> None:
        leaves = self._shared.stacks.columns()[1][stacks]
        self._write("stacks", sum_by_key(np.array([stacks, samples, values])))
        self._write("places", sum_by_key(np.array([leaves, locations, samples, values]), keys=2))
        self.count += int(samples.sum())

    def add_functions(self, rows: Ints) -> None:
        self._write("functions", rows)
        self.count += int(rows[4].clip(0).sum())

    def add_arcs(self, rows: Ints) -> None:
        self._write("arcs", rows)

    def add_places(self, rows: Ints) -> None:
        self._write("places", sum_by_key(rows, keys=2))
