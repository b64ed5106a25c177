"""Where chosen functions occur, however thin their calls. Summaries rule out most of a trace unread."""

from typing import NamedTuple

import numpy as np

from timeloom.formats.base.arrays import FOREVER, Flags, Ints, joined
from timeloom.formats.model import TrackKind
from timeloom.formats.query.occurrences import CALLED, DEPTH, END, START, block_calls, blocks_with
from timeloom.formats.query.slices import call_slices, sample_picks
from timeloom.formats.query.trace import Trace
from timeloom.formats.store.schema import RAW, RegionSums, StackSums

_UNREAD_PIXELS = 2  # A node this narrow is marked whole if it has a match anywhere.


class Match(NamedTuple):
    """A call, a mark, or a sample, which has no length."""

    track: int
    start: int
    end: int
    depth: int
    region: int


def stacks_with(trace: Trace, wanted: Flags) -> Ints:
    """For each sampled stack, the innermost wanted region in it, or -1."""
    tree = trace.stacks
    found = np.append(np.where(wanted[tree.region], tree.region, -1), -1)
    for level in tree.levels()[1:]:
        found[level] = np.where(found[level] < 0, found[tree.parent[level]], found[level])
    return found[:-1]


def _holding(trace: Trace, sampled: bool, nodes: Ints, wanted: Flags) -> Flags:
    """Which nodes may hold one of the wanted keys. A raw block has no summary to rule it out."""
    if sampled:
        owners, stacks = trace.index.owned_summaries(StackSums, nodes)
    else:
        owners, regions = trace.index.owned_summaries(RegionSums, nodes)
    keys = stacks.stack if sampled else regions.region
    holding: Flags = np.isin(nodes, owners[wanted[keys]]) | (trace.index.shift[nodes] == RAW)
    return holding


def _sampled_times(trace: Trace, block: int, wanted: Flags) -> Ints:
    samples = trace.index.samples(block)
    found: Ints = samples.time[wanted[samples.stack]]
    return found


def _places(times: Ints, start: int, end: int, width: int) -> Ints:
    places: Ints = np.clip((times - start) / ((end - start) / width), 0, width - 1).astype(np.int64)
    return places


def covered_pixels(starts: Ints, ends: Ints, start: int, end: int, width: int) -> Flags:
    """Which of `width` equal parts of [start, end) these spans touch."""
    inside = (ends >= start) & (starts < end)
    firsts, lasts = (_places(times[inside], start, end, width) for times in (starts, ends))
    edges = np.bincount(firsts, minlength=width + 1) - np.bincount(lasts + 1, minlength=width + 1)
    covered: Flags = np.cumsum(edges[:-1]) > 0
    return covered


def matching_pixels(trace: Trace, track: int, wanted: Flags, start: int, end: int, width: int) -> Flags:
    """Which of `width` equal parts of [start, end) hold a match. For samples `wanted` is by stack.

    No match is missed. A pixel within two of a match may be marked too.
    """
    index, pixel = trace.index, (end - start) / width
    sampled = trace.tracks[track].kind == TrackKind.SAMPLES
    marked = np.zeros(width, np.bool_)

    def mark(starts: Ints, ends: Ints) -> None:
        marked[covered_pixels(starts, ends, start, end, width)] = True

    def unmarked(nodes: Ints) -> Flags:
        gaps = np.append(0, np.cumsum(~marked))
        firsts, lasts = (_places(times[nodes], start, end, width) for times in (index.start, index.end))
        some: Flags = gaps[lasts + 1] > gaps[firsts]
        return some

    def will_do(nodes: Ints) -> Flags:
        worth = (index.end[nodes] >= start) & (index.start[nodes] < end) & unmarked(nodes)
        worth[worth] = _holding(trace, sampled, nodes[worth], wanted)
        narrow = (
            worth
            & (index.end[nodes] - index.start[nodes] <= _UNREAD_PIXELS * pixel)
            & (index.shift[nodes] != RAW)
        )
        mark(index.start[nodes[narrow]], index.end[nodes[narrow]])
        done: Flags = ~worth | narrow
        return done

    # What is drawn anyway covers a common function's pixels, and spares reading its blocks.
    if sampled:
        picks = sample_picks(trace, track, start, end, pixel)
        mark(picks.time[wanted[picks.stack]], picks.time[wanted[picks.stack]])
    else:
        slices = call_slices(trace, track, start, end, pixel)
        mark(slices.start[wanted[slices.region]], slices.end[wanted[slices.region]])
    blocks = index.cover(track, start, end, will_do).blocks
    for block in blocks[unmarked(blocks)].tolist():
        if sampled:
            mark(*[_sampled_times(trace, block, wanted)] * 2)
        else:
            mark(*block_calls(trace, block, wanted, (0, FOREVER))[[START, END]])
    return marked


def _matches(
    trace: Trace, track: int, wanted: Flags, stacks: Ints, window: tuple[int, int], backwards: bool
) -> Ints:
    """Rows of a Match, from the first block in that direction that has any."""
    index = trace.index
    if trace.tracks[track].kind != TrackKind.SAMPLES:
        for block in blocks_with(trace, track, wanted, window, backwards):
            if (calls := block_calls(trace, block, wanted, window)).size:
                return np.vstack([np.full(calls.shape[1], track), calls[[START, END, DEPTH, CALLED]]])
        return joined([], 5)
    blocks = index.cover(track, *window, lambda nodes: ~_holding(trace, True, nodes, stacks >= 0)).blocks
    for block in blocks.tolist()[:: -1 if backwards else 1]:
        samples = index.samples(block)
        times, found, depths = samples.time, samples.stack, samples.depth
        chosen = (stacks[found] >= 0) & (window[0] <= times) & (times < window[1])
        if chosen.any():
            return np.array([np.full(times.size, track), times, times, depths, stacks[found]])[:, chosen]
    return joined([], 5)


def _order(match: Match) -> tuple[int, int, int]:
    return match.start, match.track, match.depth


def next_match(
    trace: Trace, tracks: Ints, wanted: Flags, after: tuple[int, int, int], backwards: bool = False
) -> Match | None:
    """The match that follows, or precedes, a (start, track, depth). That order visits ties one by one."""
    stacks, time, nearest = stacks_with(trace, wanted), after[0], max if backwards else min
    best: Match | None = None
    for track in tracks.tolist():
        ties = map(
            Match._make, _matches(trace, track, wanted, stacks, (time, time + 1), backwards).T.tolist()
        )
        found = [match for match in ties if (_order(match) < after if backwards else _order(match) > after)]
        if backwards:
            beyond = best.start if best else 0, time
        else:
            beyond = time + 1, best.start + 1 if best else FOREVER
        if (rows := _matches(trace, track, wanted, stacks, beyond, backwards)).size:
            found.append(Match(*rows[:, np.lexsort((rows[3], rows[1]))[-1 if backwards else 0]].tolist()))
        best = nearest([*found, *filter(None, [best])], key=_order, default=None)
    return best
