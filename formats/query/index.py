"""Finding the few nodes that cover a window, and reading what they hold."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from timeloom.formats.base.arrays import Flags, Ints, joined
from timeloom.formats.model import NONE, TrackKind
from timeloom.formats.store.reader import StoreReader
from timeloom.formats.store.schema import EVENT_BLOCK, FANOUT, MOST_TIERS, RAW, SUMMARIES, tier_table

_OF_EVENTS = (TrackKind.REGIONS, TrackKind.STATES, TrackKind.MARKS)
_OF_SPANS = (TrackKind.COUNTS, TrackKind.TRANSFERS, TrackKind.OFF_CPU)


@dataclass(frozen=True)
class Cover:
    """The nodes whose summaries will do, and the blocks that must be read event by event."""

    nodes: Ints
    blocks: Ints


class Index:
    """The table of nodes, which is small enough to hold whole: one row for about 57,000 events."""

    def __init__(self, store: StoreReader, track_rows: Ints) -> None:
        self._store = store
        _, kinds, _, counts, self._depths = track_rows
        nodes, self._extents = store.rows("nodes"), store.rows("extents")
        self.track, self.tier, self.start, self.end, self.shift, self.first, self.count, self.frame = nodes
        store.check(self._extents.shape[1] == nodes.shape[1], "its nodes and extents differ in number")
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

    def summaries(self, name: str, nodes: Ints) -> Ints:
        """One of the nodes' tables, joined."""
        column = 2 * list(SUMMARIES).index(name)
        tiers, tables = self.tier[nodes], []
        for tier in sorted(set(tiers.tolist())):
            extents = self._extents[column : column + 2, nodes[tiers == tier]]
            tables.append(self._store.take(tier_table(tier, name), list(zip(*extents.tolist(), strict=True))))
        return joined(tables, len(SUMMARIES[name].numbers))

    def owned_summaries(self, name: str, nodes: Ints) -> tuple[Ints, Ints]:
        """The node to which each row of one of the nodes' tables belongs, and those rows."""
        nodes = nodes[np.argsort(self.tier[nodes], kind="stable")]
        rows = self.summaries(name, nodes)
        return nodes.repeat(self._extents[2 * list(SUMMARIES).index(name) + 1, nodes]), rows

    def summary_keys(self, name: str, nodes: Ints) -> tuple[Ints, Ints]:
        """As `owned_summaries`, with the first column alone."""
        owners, rows = self.owned_summaries(name, nodes)
        return owners, rows[0]

    def _block(self, table: str, block: int) -> Ints:
        rows = self._store.take(table, [(int(self.first[block]), int(self.count[block]))])
        rows[0, :1] += self.start[block]
        np.cumsum(rows[0], out=rows[0])
        # No delta reaches FOREVER, so a sum passes the block's end before it can wrap round.
        self._store.check(rows[0].max(initial=0) <= self.end[block], "a time lies beyond its block")
        return rows

    def events(self, block: int) -> Ints:
        """A block's times and codes."""
        return self._block("events", block)

    def samples(self, block: int) -> Ints:
        """A block's rows of the table of samples, with times in place of deltas."""
        rows = self._block("samples", block)
        self._store.check_range(rows[3] + rows[4], 0, int(self._depths[self.track[block]]) + 1, "depth")
        return rows

    def counts(self, block: int) -> Ints:
        """A block's rows of the table of counts, with end times in place of deltas."""
        return self._block("counts", block)

    def amounts(self, block: int) -> Ints:
        """The same for the table of amounts."""
        return self._block("amounts", block)

    def readings(self, block: int) -> Ints:
        """A block of a counter, as levels: time, last, low and high."""
        return self._block("readings", block)[[0, 1, 1, 1]]

    @cached_property
    def frames(self) -> Ints:
        """Each frame's parent, region, path, start, end and unfinished."""
        frames, returns = self._store.rows("frames"), self._store.rows("returns")
        returns = returns[:, np.argsort(returns[0])]
        self._store.check(np.array_equal(returns[0], np.arange(frames.shape[1])), "a frame has no end")
        rows = np.vstack([frames, returns[1:]])
        parent = rows[0]
        self._store.check((parent < np.arange(parent.size)).all(), "a frame has no parent")
        self._store.check((rows[3] <= rows[4]).all(), "a call ends before it starts")
        return rows

    def open_frames(self, block: int) -> Ints:
        """The frames of the calls that are open where a block begins, root first."""
        chain = []
        frame = int(self.frame[block])
        while frame != NONE:
            parent = self.frames[0].item(frame)
            chain.append(frame)
            frame = parent
        frames = np.array(chain[::-1], np.int64)
        if chain:
            starts, ends = self.frames[3:5, frames]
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
        return np.vstack([self.frames[1:4, frames], frames]).T
