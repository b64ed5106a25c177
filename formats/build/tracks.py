"""Cutting one track into blocks, and summarising each."""

from collections.abc import Callable

import numpy as np

from timeloom.formats.base.arrays import Ints, first_of_each
from timeloom.formats.build.backlog import Backlog
from timeloom.formats.build.pyramid import Node, Pyramid, node_shift
from timeloom.formats.build.teams import Teams
from timeloom.formats.build.writing import TraceWriter
from timeloom.formats.model import INHERIT, KIND_BITS, KIND_MASK, LEAVE, NONE, UNFINISHED, Notice
from timeloom.formats.query.replay import FRAME, PATH, REGION, START, PathTable, Replayer
from timeloom.formats.query.summaries import sample_sums
from timeloom.formats.store.schema import (
    EVENT_BLOCK,
    SAMPLE_BLOCK,
    Arguments,
    Events,
    Frames,
    Picks,
    Samples,
    Timed,
)

UNMATCHED = Notice("unmatched_leaves", "Leaves with no call open were left out: {count}.")
REORDERED = Notice("reordered", "Events and samples whose clock ran backwards were moved later: {count}.")

SMALL_SHARE = 8  # A block with less than this share of a full one gets no summaries of its own.


class Shared:
    """What all the tracks of a trace have in common."""

    def __init__(self, writer: TraceWriter) -> None:
        self.writer = writer
        self.paths, self.stacks = PathTable(), PathTable()
        self.unwound = PathTable()  # Stacks before they are woven.
        self.teams = Teams(writer.regions, self.unwound)
        self.replayer = Replayer(self.paths, grow=True)


class BlockTrack:
    """A track with a time axis. `count` and `depth` are those of its row among the tracks."""

    count = depth = 0

    def __init__(self, shared: Shared, index: int) -> None:
        self._shared, self._writer = shared, shared.writer
        self._pyramid = Pyramid(shared.writer, index)

    def _add_block(self, rows: Timed, node: Node, full: int) -> None:
        """The rows' times become deltas. `full` is the size of a full block."""
        if self._writer.timeline:
            rows.time[1:] = np.diff(rows.time)
            rows.time[:1] -= node.start
            node.first = self._writer.store.append(rows)
        node.count = len(rows)
        self._pyramid.add(node, raw=len(rows) < full // SMALL_SHARE)


def _depths(depth: int, codes: Ints) -> Ints:
    """The depth after each event, if leaves could take it below zero."""
    depths: Ints = depth + np.cumsum(1 - 2 * (codes & LEAVE))
    return depths


class EventTrack(BlockTrack):
    """A thread's enters and leaves."""

    def __init__(self, shared: Shared, index: int) -> None:
        super().__init__(shared, index)
        self._stack: Ints = np.empty((0, 4), np.int64)
        self.backlog = Backlog(2)
        self._arguments = Backlog(2)  # An event's place among all of the track, and its string.
        self._taken = 0  # Events that have left the backlog.
        self.end = NONE  # Of the last block.
        self._has_steps = False
        # Rows that begin with a moment, and who is told of them with the path and region that were open then.
        self.moments = Backlog(4)
        self.found: Callable[[tuple[Ints, ...], Ints], None] = lambda *_: None

    @property
    def opened(self) -> Ints:
        """The regions that are open where the backlog begins."""
        return self._stack[:, REGION]

    def _resumed(self, codes: Ints) -> int:
        """Once calls go in steps, an inherited enter was logged, unless the track begins with it."""
        kinds = codes & KIND_MASK
        self._has_steps |= bool((codes[kinds == LEAVE] >> KIND_BITS).any())
        inherited = (kinds == INHERIT) & self._has_steps
        return int(inherited.sum() - (0 if self.count else np.logical_and.accumulate(inherited).sum()))

    def add(self, times: Ints, codes: Ints, strings: Ints | None = None) -> None:
        """`strings` has each event's arguments, or NONE."""
        if strings is not None and (having := np.flatnonzero(strings != NONE)).size:
            self._arguments.add(self._taken + self.backlog.size + having, strings[having])
        self._writer.note(REORDERED, self.backlog.add(times, codes))

    def _checkpoint(self) -> int:
        """Give each open call a row among the frames, and return the innermost."""
        stack, store = self._stack, self._writer.store
        known = int(np.count_nonzero(stack[:, FRAME] != NONE))
        if known < len(stack) and self._writer.timeline:
            stack[known:, FRAME] = store.size(Frames) + np.arange(len(stack) - known)
            parents = np.append(NONE, stack[:, FRAME])[known:-1]
            new = stack[known:].T
            store.append(Frames.of(parent=parents, region=new[REGION], path=new[PATH], start=new[START]))
        return int(stack[-1, FRAME]) if len(stack) else NONE

    def write_block(self, count: int) -> None:
        writer = self._writer
        times, codes = self.backlog.take(count)
        places, strings = self._arguments.take(self._arguments.before(self._taken + count))
        arguments = Arguments.of(event=places - self._taken, string=strings)
        self._taken += count
        start, end = int(times[0]) if self.end == NONE else self.end, int(times[-1])
        frame = self._checkpoint()
        self.moments.take(self.moments.before(self.end))
        asked = self.moments.take(self.moments.before(end))
        block = self._shared.replayer.replay(
            times, codes, self._stack, len(writer.regions), (start, end),
            shift=node_shift(start, end), moments=asked[0],
        )  # fmt: skip
        self.found(asked, block.found)
        if len(block.closed) and writer.timeline:
            writer.store.append(block.closed)
        if block.unmatched:
            writer.note(UNMATCHED, block.unmatched)
            floor = np.minimum.accumulate(np.minimum(_depths(len(self._stack), codes), 0))
            matched = np.diff(floor, prepend=0) == 0
            times, codes = times[matched], codes[matched]
            arguments = arguments.where(matched[arguments.event])
            arguments.event[:] = np.cumsum(matched)[arguments.event] - 1

        node = Node(start, end, [block.calls, block.regions, block.paths], frame=frame)
        if len(arguments) and writer.timeline:
            node.first_argument, node.arguments = writer.store.append(arguments), len(arguments)
        self._add_block(Events(np.array([times, codes])), node, EVENT_BLOCK)
        self._stack, self.end = block.stack, end
        unlogged = block.unlogged and block.unlogged - self._resumed(codes)
        self.count += (times.size - unlogged) * writer.timeline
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


class SampleTrack(BlockTrack):
    """A thread's samples of one metric."""

    def __init__(self, shared: Shared, index: int) -> None:
        super().__init__(shared, index)
        self._woven = Backlog(len(Samples.numbers))
        self.backlog = Backlog(4)  # Time, value, unwound stack and location.

    def add_woven(self, rows: Samples) -> None:
        self._woven.add(*rows.matrix)
        while self._woven.size >= SAMPLE_BLOCK:
            self._write_block(SAMPLE_BLOCK)

    def _write_block(self, count: int) -> None:
        rows = Samples(np.array(self._woven.take(count)))
        start, end = int(rows.time[0]), int(rows.time[-1])
        sums = [table.summed() for table in sample_sums(rows, self._shared.stacks.regions)]
        picks = rows.where(first_of_each(rows.time >> node_shift(start, end))).cut_to(Picks)
        self.count += count
        self.depth = max(self.depth, int((rows.depth + rows.below).max()))
        self._add_block(rows, Node(start, end, [picks, *sums]), SAMPLE_BLOCK)

    def finish(self) -> None:
        if self._woven.size:
            self._write_block(self._woven.size)
        self._pyramid.finish()
