"""Cutting one track into blocks, and summarising each."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from timeloom.formats.base.arrays import Ints, first_of_each, sum_by_key
from timeloom.formats.build.backlog import Backlog
from timeloom.formats.build.pyramid import Node, Pyramid, node_shift
from timeloom.formats.build.regions import RegionTable
from timeloom.formats.model import LEAVE, NONE, UNFINISHED, Notice, Transfer
from timeloom.formats.query.replay import FRAME, PATH, REGION, START, PathTable, Replayer
from timeloom.formats.store.schema import EVENT_BLOCK, SAMPLE_BLOCK
from timeloom.formats.store.writer import StoreWriter

UNMATCHED = Notice("unmatched_leaves", "Leaves with no call open were left out: {count}.")
REORDERED = Notice("reordered", "Events and samples whose clock ran backwards were moved later: {count}.")

SMALL_SHARE = 8  # A block with less than this share of a full one gets no summaries of its own.


@dataclass
class Shared:
    """What all the tracks of a trace have in common."""

    store: StoreWriter
    timeline: bool = True
    regions: RegionTable = field(default_factory=RegionTable)
    paths: PathTable = field(default_factory=PathTable)
    stacks: PathTable = field(default_factory=PathTable)
    notices: Counter[Notice] = field(default_factory=Counter)
    transfers: dict[Transfer, int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.replayer = Replayer(self.paths, grow=True)

    def log(self, table: str, rows: Ints) -> int:
        """Append rows that only a timeline needs."""
        return self.store.append(table, rows) if self.timeline else NONE

    def transfer(self, transfer: Transfer) -> int:
        return self.transfers.setdefault(transfer, len(self.transfers))

    def pyramid(self, track: int) -> Pyramid:
        return Pyramid(self.store, track, self.timeline)


def _depths(depth: int, codes: Ints) -> Ints:
    """The depth after each event, if leaves could take it below zero."""
    depths: Ints = depth + np.cumsum(1 - 2 * (codes & LEAVE))
    return depths


class EventTrack:
    """A thread's enters and leaves."""

    def __init__(self, shared: Shared, index: int) -> None:
        self._shared = shared
        self._pyramid = shared.pyramid(index)
        self._stack: Ints = np.empty((0, 4), np.int64)
        self.backlog = Backlog(2)
        self.end = NONE  # Of the last block.
        # Rows that begin with a moment, and who is told of them with the path and region that were open then.
        self.moments = Backlog(4)
        self.found: Callable[[tuple[Ints, ...], Ints], None] = lambda *_: None
        self.count = 0
        self.depth = 0

    @property
    def opened(self) -> Ints:
        """The regions that are open where the backlog begins."""
        return self._stack[:, REGION]

    def _checkpoint(self) -> int:
        """Give each open call a row among the frames, and return the innermost."""
        stack, store = self._stack, self._shared.store
        known = int(np.count_nonzero(stack[:, FRAME] != NONE))
        if known < len(stack) and self._shared.timeline:
            stack[known:, FRAME] = store.size("frames") + np.arange(len(stack) - known)
            parents = np.append(NONE, stack[:, FRAME])[known:-1]
            store.append("frames", np.vstack([parents, stack[known:, [REGION, PATH, START]].T]))
        return int(stack[-1, FRAME]) if len(stack) else NONE

    def write_block(self, count: int) -> None:
        shared = self._shared
        times, codes = self.backlog.take(count)
        start, end = int(times[0]) if self.end == NONE else self.end, int(times[-1])
        frame = self._checkpoint()
        self.moments.take(self.moments.before(self.end))
        asked = self.moments.take(self.moments.before(end))
        block = shared.replayer.replay(
            times, codes, self._stack, len(shared.regions), (start, end),
            shift=node_shift(start, end), moments=asked[0],
        )  # fmt: skip
        self.found(asked, block.found)
        if block.closed.size:
            shared.log("returns", block.closed.copy())
        if block.unmatched:
            shared.notices[UNMATCHED] += block.unmatched
            floor = np.minimum.accumulate(np.minimum(_depths(len(self._stack), codes), 0))
            matched = np.diff(floor, prepend=0) == 0
            times, codes = times[matched], codes[matched]

        rows = np.empty((2, times.size), np.int64)
        rows[0, :1] = times[:1] - start
        np.subtract(times[1:], times[:-1], out=rows[0, 1:])
        rows[1] = codes
        tables = {"calls": block.calls, "regions": block.regions, "paths": block.paths}
        node = Node(start, end, times.size, tables, shared.log("events", rows), frame)
        self._pyramid.add(node, raw=count < EVENT_BLOCK // SMALL_SHARE)
        self._stack, self.end = block.stack, end
        self.count += (times.size - block.unlogged) * shared.timeline
        self.depth = max(self.depth, block.deepest)

    def answer_before(self, time: int) -> None:
        """For a time before which no event is left to write."""
        self.moments.take(self.moments.before(self.end))
        asked = self.moments.take(self.moments.before(time))
        innermost = self._stack[-1, [PATH, REGION]] if len(self._stack) else np.full(2, NONE)
        self.found(asked, innermost[:, None].repeat(asked[0].size, axis=1))

    def finish(self, end: int) -> int:
        """Write the rest, closing at `end` the calls that never returned. Returns how many those are."""
        while self.backlog.size > EVENT_BLOCK:
            self.write_block(EVENT_BLOCK)
        depths = np.append(
            len(self._stack), _depths(len(self._stack), self.backlog.peek(self.backlog.size)[1])
        )
        still_open = int(depths[-1] - min(0, depths.min()))
        if still_open:
            self.backlog.add(np.full(still_open, end), np.full(still_open, UNFINISHED))
        while self.backlog.size:
            self.write_block(min(EVENT_BLOCK, self.backlog.size))
        self._pyramid.finish()
        return still_open


class SampleTrack:
    """A thread's samples of one metric."""

    def __init__(self, shared: Shared, index: int) -> None:
        self._shared = shared
        self._pyramid = shared.pyramid(index)
        self._woven = Backlog(6)
        self.backlog = Backlog(4)  # Time, value, unwound stack and location.
        self.count = 0
        self.depth = 0

    def add_woven(self, *columns: Ints) -> None:
        """The columns of the table of samples, with times in place of deltas."""
        self._woven.add(*columns)
        while self._woven.size >= SAMPLE_BLOCK:
            self._write_block(SAMPLE_BLOCK)

    def _write_block(self, count: int) -> None:
        rows = np.array(self._woven.take(count))
        times, stacks, values, depths, below, locations = rows
        start, end = int(times[0]), int(times[-1])
        ones = np.ones(count, np.int64)
        leaves = self._shared.stacks.columns()[1][stacks]
        tables = {
            "picks": rows[:5, first_of_each(times >> node_shift(start, end))],
            "stacks": sum_by_key(np.array([stacks, ones, values])),
            "places": sum_by_key(np.array([leaves, locations, ones, values]), keys=2),
        }
        self.count += count
        self.depth = max(self.depth, int((depths + below).max()))
        rows[0] = np.diff(times, prepend=start)
        node = Node(start, end, count, tables, self._shared.log("samples", rows))
        self._pyramid.add(node, raw=count < SAMPLE_BLOCK // SMALL_SHARE)

    def finish(self) -> None:
        if self._woven.size:
            self._write_block(self._woven.size)
        self._pyramid.finish()
