"""What a timeline draws. The cost follows the number of pixels, whatever the size of the window."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from timeloom.formats.base.arrays import Ints, first_of_each, joined, levels_by_bucket
from timeloom.formats.query.index import Cover
from timeloom.formats.query.replay import Replayer
from timeloom.formats.query.trace import Trace
from timeloom.formats.store.schema import DRAWN_DEPTH, bucket_shift


class Slices(NamedTuple):
    """Calls, with their true times, in no particular order."""

    start: Ints
    end: Ints
    depth: Ints
    region: Ints
    unfinished: Ints


class Picks(NamedTuple):
    """Samples in time order. `depth` regions were open, and the last `below` frames hang under them."""

    time: Ints
    stack: Ints
    value: Ints
    depth: Ints
    below: Ints


class Levels(NamedTuple):
    """A counter in time order: the time and value of each bucket's last reading, and its extremes."""

    time: Ints
    last: NDArray[np.float64]
    low: NDArray[np.float64]
    high: NDArray[np.float64]


def _cover(trace: Trace, track: int, start: int, end: int, shift: int) -> Cover:
    return trace.index.cover(track, start, end, lambda nodes: trace.index.shift[nodes] <= shift)


def _still_open(trace: Trace, track: int, end: int) -> Ints:
    """The calls that outlast the blocks which begin before `end`. A node lists only calls that end in it."""
    index = trace.index
    tiers = index.tiers(track)
    following = int(np.searchsorted(index.start[tiers[0]], end)) if tiers else 0
    if not tiers or following == tiers[0].size:
        return np.empty((5, 0), np.int64)
    _, region, _, starts, ends, unfinished = index.frames[
        :, index.open_frames(tiers[0][following])[:DRAWN_DEPTH]
    ]
    return np.array([ends, ends - starts, np.arange(region.size), region, unfinished])


def _without(listed: Ints, still_open: Ints) -> Ints:
    """A node that reaches beyond the window also lists those of the open calls that end in it."""
    shallow = np.flatnonzero(listed[2] < still_open.shape[1])
    same = (listed[:2, shallow] == still_open[:2, listed[2, shallow]]).all(axis=0)
    return np.delete(listed, shallow[same], axis=1) if same.any() else listed


def _in_order(
    trace: Trace, name: str, cover: Cover, read: Callable[[int], Ints], start: int, end: int
) -> Ints:
    """The nodes' summaries and the blocks' rows in [start, end), as they happened, even within one ns."""
    owners, summaries = trace.index.owned_summaries(name, cover.nodes)
    blocks = [read(block)[: len(summaries)] for block in cover.blocks.tolist()]
    owners = np.concatenate([owners, cover.blocks.repeat(trace.index.count[cover.blocks])])
    rows = joined([summaries, *blocks], len(summaries))
    inside = np.flatnonzero((rows[0] >= start) & (rows[0] < end))
    # Of two nodes that share no block, the earlier is stored first.
    return rows[:, inside[np.lexsort((owners[inside], rows[0, inside]))]]


def call_slices(trace: Trace, track: int, start: int, end: int, resolution: float) -> Slices:
    """The calls that touch [start, end): all that last `resolution` ns, and one thinner per bucket."""
    index, start, end, shift = trace.index, int(start), int(end), bucket_shift(int(resolution))
    cover = _cover(trace, track, start, end, shift)
    still_open = _still_open(trace, track, end)
    tables = [_without(index.summaries("calls", cover.nodes), still_open), still_open]
    replayer = Replayer(None)
    for block in cover.blocks.tolist():
        times, codes = index.events(block)
        span = int(index.start[block]), int(index.end[block])
        stack = index.stack(block)
        tables.append(
            replayer.replay(times, codes, stack, len(trace.regions), span, (start, end), shift).calls
        )
    rows = joined(tables, 5)
    ends, durations, depth, region, unfinished = rows[:, (rows[0] >= start) & (rows[0] - rows[1] < end)]
    trace.store.check_range(depth, 0, trace.tracks[track].depth, "depth")
    trace.store.check(((durations >= 0) & (durations <= ends)).all(), "a call has a wrong duration")
    return Slices(*map(np.ascontiguousarray, (ends - durations, ends, depth, region, unfinished)))


def sample_picks(trace: Trace, track: int, start: int, end: int, resolution: float) -> Picks:
    """The first sample of each bucket in [start, end). Buckets are at most `resolution` ns wide."""
    index, start, end, shift = trace.index, int(start), int(end), bucket_shift(int(resolution))
    rows = _in_order(trace, "picks", _cover(trace, track, start, end, shift), index.samples, start, end)
    picks = Picks(*np.ascontiguousarray(rows[:, first_of_each(rows[0] >> shift)]))
    trace.store.check_range(rows[3:], 0, trace.tracks[track].depth + 1, "depth")
    trace.store.check((picks.below <= trace.stacks.depth[picks.stack] + 1).all(), "a stack is too short")
    return picks


def counter_levels(trace: Trace, track: int, start: int, end: int, resolution: float) -> Levels:
    """The counter in [start, end), and its nearest reading on either side, so that a line can reach them."""
    index, start, end, shift = trace.index, int(start), int(end), bucket_shift(int(resolution))
    rows = _in_order(trace, "levels", _cover(trace, track, start, end, shift), index.readings, start, end)
    tables = [levels_by_bucket(rows, shift)]
    for blocks in index.tiers(track)[:1]:
        for block in blocks[index.start[blocks] < start][-1:].tolist():
            rows = index.readings(block)
            tables.insert(0, rows[:, rows[0] < start][:, -1:])
        for block in blocks[index.end[blocks] >= end][:1].tolist():
            rows = index.readings(block)
            tables.append(rows[:, rows[0] >= end][:, :1])
    rows = np.ascontiguousarray(joined(tables, 4))
    return Levels(rows[0], *rows[1:].view(np.float64))
