"""Finding the few nodes that cover a window, and reading what they hold."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import TypeVar

import numpy as np

from timeloom.formats.base.arrays import Flags, Ints
from timeloom.formats.model import NONE, TrackKind
from timeloom.formats.store.reader import StoreReader
from timeloom.formats.store.schema import (
    EVENT_BLOCK,
    FANOUT,
    MOST_TIERS,
    RAW,
    Events,
    Extents,
    Frames,
    Nodes,
    Returns,
    Samples,
    Timed,
    Tracks,
    tier_group,
)
from timeloom.formats.store.table import Table

_Table = TypeVar("_Table", bound=Table)
_Timed = TypeVar("_Timed", bound=Timed)

_OF_EVENTS = (TrackKind.REGIONS, TrackKind.STATES, TrackKind.MARKS)
_OF_SPANS = (TrackKind.COUNTS, TrackKind.TRANSFERS, TrackKind.OFF_CPU)


@dataclass(frozen=True)
class Cover:
    """The nodes whose summaries will do, and the blocks that must be read event by event."""

    nodes: Ints
    blocks: Ints


class Index:
    """The table of nodes, which is small enough to hold whole: one row for about 57,000 events."""

    def __init__(self, store: StoreReader, tracks: Tracks) -> None:
        self._store = store
        kinds, counts, self._depths = tracks.kind, tracks.count, tracks.depth
        self.nodes = nodes = store.read(Nodes)
        self._extents = store.read(Extents)
        self.track, self.tier, self.start, self.end = nodes.track, nodes.tier, nodes.start, nodes.end
        self.shift, self.count = nodes.shift, nodes.count
        store.check(len(self._extents) == len(nodes), "its nodes and extents differ in number")
        keys = self.track * MOST_TIERS + self.tier
        self._order = np.argsort(keys, kind="stable")
        sizes = np.bincount(keys, minlength=kinds.size * MOST_TIERS)
        self._bounds = np.append(0, np.cumsum(sizes))
        sizes = sizes.reshape(-1, MOST_TIERS)
        store.check((sizes[:, 1:] == sizes[:, :-1] // FANOUT).all(), "a tier has the wrong number of nodes")
        self._check_blocks(kinds, counts)
        self._check_times(kinds, keys)

    def _check_blocks(self, kinds: Ints, counts: Ints) -> None:
        check, blocks = self._store.check, self.tier == 0
        tracks, sizes = self.track[blocks], self.count[blocks]
        of_events = np.isin(kinds, _OF_EVENTS)  # Stray leaves are not stored, so such a block can be empty.
        check(((sizes <= EVENT_BLOCK) & ((sizes > 0) | of_events[tracks])).all(), "a block has a wrong size")
        check((self.shift[~blocks] != RAW).all(), "a node has no summaries")
        check((kinds[tracks] != TrackKind.FUNCTIONS).all(), "a track of totals has blocks")
        if self._store.has_timeline:
            stored = np.bincount(tracks, sizes, kinds.size)
            of_rows = np.isin(kinds, (TrackKind.SAMPLES, TrackKind.COUNTER))
            wrong = of_events & (counts > stored) | of_rows & (counts != stored)
            check(not wrong.any(), "a track and its blocks differ in size")

    def _check_times(self, kinds: Ints, keys: Ints) -> None:
        """Searches rely on the order of each tier, and descents on each node spanning its children."""
        check, order = self._store.check, self._order
        keys, start, end = keys[order], self.start[order], self.end[order]
        # Spans may overlap, so only their ends are in order.
        later = np.where(np.isin(kinds[self.track[order]], _OF_SPANS), end, start)
        check((start <= end).all(), "a node ends before it starts")
        check(((later[1:] >= end[:-1]) | (keys[1:] != keys[:-1])).all(), "its nodes are out of order")
        upper = np.flatnonzero(self.tier[order])
        firsts = self._bounds[keys[upper] - 1] + (upper - self._bounds[keys[upper]]) * FANOUT
        children = firsts[:, None] + np.arange(FANOUT)
        spanned = (start[upper] == start[children].min(axis=1)) & (end[upper] == end[children[:, -1]])
        check(spanned.all(), "a node does not span its children")

    def tiers(self, track: int) -> list[Ints]:
        """The track's nodes in time order, for each tier from the blocks up."""
        bounds = self._bounds[track * MOST_TIERS : (track + 1) * MOST_TIERS + 1].tolist()
        return [self._order[low:high] for low, high in pairwise(bounds) if high > low]

    def cover(self, track: int, start: int, end: int, will_do: Callable[[Ints], Flags]) -> Cover:
        """Descend from the top tier, through the nodes that touch [start, end), until they will do."""
        chosen = [np.empty(0, np.int64)]
        places = nodes = chosen[0]
        covered = 0
        for tier in reversed(self.tiers(track)):
            children = (places[:, None] * FANOUT + np.arange(FANOUT)).ravel()
            places = np.concatenate([children, np.arange(covered * FANOUT, tier.size)])
            covered = tier.size
            nodes = tier[places]
            touching = (self.end[nodes] >= start) & (self.start[nodes] < end)
            enough = will_do(nodes) & (self.shift[nodes] != RAW)
            chosen.append(nodes[touching & enough])
            places, nodes = places[touching & ~enough], nodes[touching & ~enough]
        return Cover(np.concatenate(chosen), nodes)

    def within(self, start: int, end: int, nodes: Ints) -> Flags:
        return (start <= self.start[nodes]) & (self.end[nodes] < end)

    def blocks(self, track: int, window: tuple[int, int]) -> list[int]:
        """Those that touch the window, in time order."""
        blocks: list[int] = self.cover(track, *window, lambda nodes: nodes < 0).blocks.tolist()
        return blocks

    def _extent(self, summary: type[Table]) -> tuple[Ints, Ints]:
        return getattr(self._extents, f"{summary.group}_first"), getattr(
            self._extents, f"{summary.group}_count"
        )

    def summaries(self, summary: type[_Table], nodes: Ints) -> _Table:
        """One of the nodes' tables, joined."""
        (firsts, counts), tiers, tables = self._extent(summary), self.tier[nodes], []
        for tier in sorted(set(tiers.tolist())):
            own = nodes[tiers == tier]
            extents = list(zip(firsts[own].tolist(), counts[own].tolist(), strict=True))
            tables.append(self._store.take(summary, extents, tier_group(tier, summary)))
        return summary.joined(tables)

    def owned_summaries(self, summary: type[_Table], nodes: Ints) -> tuple[Ints, _Table]:
        """The node to which each row of one of the nodes' tables belongs, and those rows."""
        nodes = nodes[np.argsort(self.tier[nodes], kind="stable")]
        rows = self.summaries(summary, nodes)  # First, as it checks the extents.
        return nodes.repeat(self._extent(summary)[1][nodes]), rows

    def block(self, table: type[_Timed], block: int, cached: bool = True) -> _Timed:
        """A block's rows, with their true times. One pass over all blocks would only fill the cache."""
        rows = self._store.take(
            table, [(int(self.nodes.first[block]), int(self.count[block]))], cached=cached
        )
        rows.time[:1] += self.start[block]
        np.cumsum(rows.time, out=rows.time)
        # No delta reaches FOREVER, so a sum passes the block's end before it can wrap round.
        self._store.check(rows.time.max(initial=0) <= self.end[block], "a time lies beyond its block")
        if isinstance(rows, Samples):
            self._store.check_range(
                rows.depth + rows.below, 0, int(self._depths[self.track[block]]) + 1, "depth"
            )
        return rows

    def events(self, block: int, cached: bool = True) -> Events:
        return self.block(Events, block, cached)

    def samples(self, block: int) -> Samples:
        return self.block(Samples, block)

    @cached_property
    def frames(self) -> tuple[Frames, Returns]:
        """The calls that are open where some block begins, and row by row how they ended."""
        frames, returns, check = self._store.read(Frames), self._store.read(Returns), self._store.check
        returns = returns.where(np.argsort(returns.frame))
        check(np.array_equal(returns.frame, np.arange(len(frames))), "a frame has no end")
        check((frames.parent < returns.frame).all(), "a frame has no parent")
        check((frames.start <= returns.end).all(), "a call ends before it starts")
        return frames, returns

    def open_frames(self, block: int) -> Ints:
        """The frames of the calls that are open where a block begins, root first."""
        chain, frame = [], int(self.nodes.frame[block])
        while frame != NONE:
            chain.append(frame)
            frame = self.frames[0].parent.item(frame)
        frames = np.array(chain[::-1], np.int64)
        if chain:
            starts, ends = self.frames[0].start[frames], self.frames[1].end[frames]
            self._store.check(starts.max() <= self.start[block] <= ends.min(), "a frame is not open")
        return frames

    def following(self, block: int) -> int:
        """The next block of the same track, or NONE."""
        blocks = self.tiers(int(self.track[block]))[0]
        place = int(np.searchsorted(blocks, block)) + 1
        return int(blocks[place]) if place < blocks.size else NONE

    def stack(self, block: int) -> Ints:
        """Those calls, as a replay takes them."""
        frames = self.open_frames(block)
        calls = self.frames[0].where(frames)
        return np.column_stack([calls.region, calls.path, calls.start, frames])
