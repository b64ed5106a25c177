"""Listing the single calls of chosen functions. The summaries say which blocks are worth reading."""

import heapq
from collections.abc import Iterator

import numpy as np

from timeloom.formats.base.arrays import Flags, Ints, joined, no_rows
from timeloom.formats.base.jit import kernel
from timeloom.formats.model import (
    ENTER,
    KIND_BITS,
    KIND_MASK,
    LEAVE,
    NONE,
    SLOW_CALL,
    UNFINISHED,
    RegionKind,
    Step,
)
from timeloom.formats.query.trace import Trace
from timeloom.formats.store.schema import FANOUT, RAW, RegionSums

# The columns of a list of calls.
START, END, DEPTH, CALLED, CUT_SHORT, TRACK, STEP, COLUMNS = range(8)


@kernel
def _list_calls(times: Ints, codes: Ints, depth: int, wanted: Flags, rows: Ints, calls: Ints) -> int:
    """List the wanted calls that begin here. `rows[d]` is the row of the call open at depth d, if listed.

    Those that were entered with INHERIT are marked under TRACK.
    """
    count = 0
    for event in range(times.size):
        kind, region = codes[event] & KIND_MASK, codes[event] >> KIND_BITS
        if not kind & LEAVE:
            rows[depth] = NONE
            if wanted[region]:
                rows[depth] = count
                calls[START, count], calls[END, count] = times[event], NONE
                calls[DEPTH, count], calls[CALLED, count] = depth, region
                calls[TRACK, count] = kind != ENTER
                count += 1
            depth += 1
        elif depth:
            depth -= 1
            if rows[depth] != NONE:
                calls[END, rows[depth]], calls[CUT_SHORT, rows[depth]] = times[event], kind == UNFINISHED
                calls[STEP, rows[depth]] = region
    return count


def without_task_steps(calls: Ints) -> Ints:
    """A lane has each of those calls whole."""
    found: Ints = calls[:, calls[STEP] != Step.OF_TASK]
    return found


def block_calls(trace: Trace, block: int, wanted: Flags, window: tuple[int, int]) -> Ints:
    """The calls of the wanted regions that begin in both the block and the window, with their true ends.

    A throttled call that was logged late has its true start only if it was slow. Each step of a generator or
    a task is listed as a call.
    """
    index = trace.index
    events = index.events(block)
    depth = index.open_frames(block).size
    calls = np.empty((COLUMNS, len(events)), np.int64)
    rows = np.full(depth + len(events), NONE)
    calls = calls[:, : _list_calls(events.time, events.code, depth, wanted, rows, calls)]
    late, calls[TRACK] = calls[TRACK] != 0, index.track[block]
    outlasting = np.flatnonzero(calls[END] == NONE)
    if outlasting.size:
        following = index.following(block)
        frames = index.open_frames(following) if following != NONE else outlasting[:0]
        trace.store.check_range(calls[DEPTH, outlasting], 0, frames.size, "depth")
        returns = index.frames[1].where(frames[calls[DEPTH, outlasting]])
        calls[END, outlasting], calls[CUT_SHORT, outlasting] = returns.end, returns.unfinished
        calls[STEP, outlasting] = returns.step
    calls[STEP] *= trace.knows_steps
    slow = trace.throttled[calls[CALLED]] & (calls[END] - calls[START] >= SLOW_CALL)
    whole = ~late | slow | (calls[STEP] != Step.WHOLE_CALL)
    return calls[:, whole & (window[0] <= calls[START]) & (calls[START] < window[1])]


def _regions_of(trace: Trace, node: int, wanted: Flags) -> RegionSums:
    rows = trace.index.summaries(RegionSums, np.array([node]))
    return rows.where(wanted[rows.region])


def _begin_uncounted(trace: Trace) -> Flags:
    """The regions with a slow call that was logged late, or with a step that outlasts a block."""
    frames, returns = trace.index.frames
    stepping = np.bincount(frames.region[returns.step != Step.WHOLE_CALL], minlength=len(trace.regions)) > 0
    found: Flags = trace.throttled | stepping & trace.knows_steps
    return found


def _may_begin(trace: Trace, rows: RegionSums) -> Flags:
    """A later step of a call is counted elsewhere too, but is among those that end."""
    uncounted = trace.remembered("begin uncounted", None, lambda: _begin_uncounted(trace))[rows.region]
    may_step = np.isin(trace.kinds[rows.region], (RegionKind.PYTHON, RegionKind.MANUAL))
    found: Flags = (rows.calls > 0) | uncounted & (rows.inclusive > 0) | may_step & (rows.longest > 0)
    return found


def _roots(tiers: list[Ints]) -> list[tuple[int, int]]:
    """Tier and place of the nodes that no other covers, in time order."""
    covered = [FANOUT * tier.size for tier in tiers[1:]] + [0]
    return [(n, place) for n in reversed(range(len(tiers))) for place in range(covered[n], tiers[n].size)]


def tracks_with(trace: Trace, tracks: Ints, wanted: Flags) -> Ints:
    """Those of the tracks that call a wanted region at all."""
    owners, sums = trace.totals(RegionSums)
    return np.intersect1d(tracks, owners[wanted[sums.region] & _may_begin(trace, sums)])


def blocks_with(
    trace: Trace, track: int, wanted: Flags, window: tuple[int, int], backwards: bool = False
) -> Iterator[int]:
    """In time order, the blocks that touch the window and may begin a call of a wanted region."""
    index, tiers, step = trace.index, trace.index.tiers(track), 1 if backwards else -1
    pending = _roots(tiers)[::step]
    while pending:
        tier, place = pending.pop()
        node = int(tiers[tier][place])
        if index.end[node] < window[0] or index.start[node] >= window[1]:
            continue
        if index.shift[node] != RAW and not _may_begin(trace, _regions_of(trace, node, wanted)).any():
            continue
        if tier:
            pending += [(tier - 1, place * FANOUT + child) for child in range(FANOUT)][::step]
        else:
            yield node


def blocks_of_tracks(trace: Trace, tracks: Ints, wanted: Flags, window: tuple[int, int]) -> Iterator[int]:
    return (block for track in tracks.tolist() for block in blocks_with(trace, track, wanted, window))


def all_calls(trace: Trace, tracks: Ints, wanted: Flags, window: tuple[int, int]) -> Ints:
    """Every call of the wanted regions that begins in the window."""
    blocks = blocks_of_tracks(trace, tracks_with(trace, tracks, wanted), wanted, window)
    return joined([block_calls(trace, block, wanted, window) for block in blocks], COLUMNS)


def longest_of(calls: Ints, count: int) -> Ints:
    """Longest first, and of equals the earliest."""
    durations = calls[END] - calls[START]
    if 0 < count < durations.size:
        calls = calls[:, durations >= np.partition(durations, -count)[-count]]
    return calls[:, np.lexsort((calls[START], calls[START] - calls[END]))[:count]]


def slowest_calls(trace: Trace, tracks: Ints, wanted: Flags, window: tuple[int, int], count: int) -> Ints:
    """The longest calls that begin in the window. Nodes are opened best first, so few blocks are read."""
    index, best = trace.index, no_rows(COLUMNS)
    tracks = tracks_with(trace, tracks, wanted)
    region, starts, ends = index.frames[0].region, index.frames[0].start, index.frames[1].end
    spanning = np.flatnonzero(wanted[region] & (window[0] <= starts) & (starts < window[1]))
    spanning = spanning[np.argsort(starts[spanning])]
    owners, sums = trace.totals(RegionSums)
    bounds = np.zeros(len(trace.tracks), np.int64)
    np.maximum.at(bounds, owners, sums.longest * wanted[sums.region])
    pending = [(-int(bounds[track]), track, NONE, 0) for track in tracks.tolist()]
    heapq.heapify(pending)
    while pending and count:
        bound, track, tier, place = heapq.heappop(pending)
        if best.shape[1] == count and -bound <= best[END, -1] - best[START, -1]:
            break
        tiers = index.tiers(track)
        if tier == 0:
            calls = block_calls(trace, tiers[0][place], wanted, window)
            trace.store.check((calls[END] - calls[START] <= -bound).all(), "a call outlasts the longest")
            best = longest_of(joined([best, without_task_steps(calls)], COLUMNS), count)
            continue
        children = [(tier - 1, place * FANOUT + child) for child in range(FANOUT)]
        for below, at in _roots(tiers) if tier == NONE else children:
            node = int(tiers[below][at])
            if index.end[node] >= window[0] and index.start[node] < window[1]:
                longest = -bound
                if index.shift[node] != RAW:
                    # A summary knows the calls that end in its node, and the frames those that outlast it.
                    first, last = np.searchsorted(starts[spanning], [index.start[node], index.end[node] + 1])
                    outlasting = (ends[spanning[first:last]] - starts[spanning[first:last]]).max(initial=0)
                    longest = min(
                        longest, max(outlasting, _regions_of(trace, node, wanted).longest.max(initial=0))
                    )
                heapq.heappush(pending, (-int(longest), track, below, at))
    return best
