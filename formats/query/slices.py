"""What a timeline draws. The cost follows the number of pixels, whatever the size of the window."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np

from timeloom.formats.base.arrays import Ints, first_of_each
from timeloom.formats.query.index import Cover
from timeloom.formats.query.replay import Replayer
from timeloom.formats.query.summaries import as_levels, levels_by_bucket
from timeloom.formats.query.trace import Trace
from timeloom.formats.store.schema import DRAWN_DEPTH, DrawnCalls, Levels, Picks, Readings, bucket_shift

_Rows = TypeVar("_Rows", Picks, Levels)


class Slices(NamedTuple):
    """Calls, with their true times, in no particular order."""

    start: Ints
    end: Ints
    depth: Ints
    region: Ints
    unfinished: Ints


def _cover(trace: Trace, track: int, start: int, end: int, shift: int) -> Cover:
    return trace.index.cover(track, start, end, lambda nodes: trace.index.shift[nodes] <= shift)


def _still_open(trace: Trace, track: int, end: int) -> DrawnCalls:
    """The calls that outlast the blocks which begin before `end`. A node lists only calls that end in it."""
    index = trace.index
    tiers = index.tiers(track)
    following = int(np.searchsorted(index.start[tiers[0]], end)) if tiers else 0
    if not tiers or following == tiers[0].size:
        return DrawnCalls.joined([])
    chosen = index.open_frames(tiers[0][following])[:DRAWN_DEPTH]
    frames, returns = index.frames[0].where(chosen), index.frames[1].where(chosen)
    return DrawnCalls.of(
        end=returns.end, duration=returns.end - frames.start, depth=np.arange(len(frames)),
        region=frames.region, unfinished=returns.unfinished,
    )  # fmt: skip


def _without(listed: DrawnCalls, still_open: DrawnCalls) -> DrawnCalls:
    """A node that reaches beyond the window also lists those of the open calls that end in it."""
    same = listed.depth < len(still_open)
    shallow, twins = listed.where(same), still_open.where(listed.depth[same])
    same[same] = (shallow.end == twins.end) & (shallow.duration == twins.duration)
    return listed.where(~same) if same.any() else listed


def _in_order(
    trace: Trace, summary: type[_Rows], cover: Cover, read: Callable[[int], _Rows], start: int, end: int
) -> _Rows:
    """The nodes' summaries and the blocks' rows in [start, end), as they happened, even within one ns."""
    owners, summaries = trace.index.owned_summaries(summary, cover.nodes)
    rows = summary.joined([summaries, *map(read, cover.blocks.tolist())])
    owners = np.concatenate([owners, cover.blocks.repeat(trace.index.count[cover.blocks])])
    inside = np.flatnonzero((rows.time >= start) & (rows.time < end))
    # Of two nodes that share no block, the earlier is stored first.
    return rows.where(inside[np.lexsort((owners[inside], rows.time[inside]))])


def call_slices(trace: Trace, track: int, start: int, end: int, resolution: float) -> Slices:
    """The calls that touch [start, end): all that last `resolution` ns, and one thinner per bucket."""
    index, start, end, shift = trace.index, int(start), int(end), bucket_shift(int(resolution))
    cover = _cover(trace, track, start, end, shift)
    still_open = _still_open(trace, track, end)
    tables = [_without(index.summaries(DrawnCalls, cover.nodes), still_open), still_open]
    replayer = Replayer(None)
    for block in cover.blocks.tolist():
        span = int(index.start[block]), int(index.end[block])
        events, stack = index.events(block), index.stack(block)
        tables.append(
            replayer.replay(
                events.time, events.code, stack, len(trace.regions), span, (start, end), shift
            ).calls
        )
    rows = DrawnCalls.joined(tables)
    rows = rows.where((rows.end >= start) & (rows.end - rows.duration < end))
    trace.store.check_range(rows.depth, 0, trace.tracks[track].depth, "depth")
    trace.store.check(
        ((rows.duration >= 0) & (rows.duration <= rows.end)).all(), "a call has a wrong duration"
    )
    return Slices(rows.end - rows.duration, rows.end, rows.depth, rows.region, rows.unfinished)


def sample_picks(trace: Trace, track: int, start: int, end: int, resolution: float) -> Picks:
    """The first sample of each bucket in [start, end). Buckets are at most `resolution` ns wide."""
    index, start, end, shift = trace.index, int(start), int(end), bucket_shift(int(resolution))
    cover = _cover(trace, track, start, end, shift)
    rows = _in_order(trace, Picks, cover, lambda block: index.samples(block).cut_to(Picks), start, end)
    trace.store.check_range(np.append(rows.depth, rows.below), 0, trace.tracks[track].depth + 1, "depth")
    picks = rows.where(first_of_each(rows.time >> shift))
    trace.store.check((picks.below <= trace.stacks.depth[picks.stack] + 1).all(), "a stack is too short")
    return picks


def counter_levels(trace: Trace, track: int, start: int, end: int, resolution: float) -> Levels:
    """The counter in [start, end), and its nearest reading on either side, so that a line can reach them."""
    index, start, end, shift = trace.index, int(start), int(end), bucket_shift(int(resolution))

    def read(block: int) -> Levels:
        return as_levels(index.block(Readings, block))

    rows = _in_order(trace, Levels, _cover(trace, track, start, end, shift), read, start, end)
    tables = [levels_by_bucket(rows, shift)]
    for blocks in index.tiers(track)[:1]:
        for rows in map(read, blocks[index.start[blocks] < start][-1:].tolist()):
            tables.insert(0, rows.where(np.flatnonzero(rows.time < start)[-1:]))
        for rows in map(read, blocks[index.end[blocks] >= end][:1].tolist()):
            tables.append(rows.where(np.flatnonzero(rows.time >= end)[:1]))
    return Levels.joined(tables)
