"""Listing the single calls of chosen functions. The summaries say which blocks are worth reading."""

import heapq
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from timeloom.formats.base.arrays import FOREVER, Flags, Ints, joined, no_rows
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
    TrackKind,
)
from timeloom.formats.query.trace import Trace
from timeloom.formats.store.schema import FANOUT, RAW, RegionSums

# The columns of a list of calls.
START, END, DEPTH, CALLED, CUT_SHORT, TRACK, STEP, COLUMNS = range(8)
# A list of matches has these too: the block in which a call begins, the places there of its enter and of its
# leave (NONE if it outlasts the block), and whether it was entered with INHERIT.
BLOCK, ENTERED, LEFT, INHERITED, MATCH_COLUMNS = range(COLUMNS, COLUMNS + 5)
_STAGGER = 40


@dataclass(frozen=True)
class Wanted:
    """Calls of `regions` that begin in the window, anywhere below a call of `under`, and last longer."""

    regions: Flags
    window: tuple[int, int] = (0, FOREVER)
    under: Flags | None = None
    longer_than: int = NONE


@kernel
def _list_calls(times: Ints, codes: Ints, depth: int, wanted: Flags, rows: Ints, calls: Ints) -> int:
    """List the wanted calls that begin here. `rows[d]` is the row of the call open at depth d, if listed."""
    count = 0
    for event in range(times.size):
        kind, region = codes[event] & KIND_MASK, codes[event] >> KIND_BITS
        if not kind & LEAVE:
            rows[depth] = NONE
            if wanted[region]:
                rows[depth] = count
                calls[START, count], calls[DEPTH, count], calls[CALLED, count] = times[event], depth, region
                calls[ENTERED, count], calls[LEFT, count] = event, NONE
                calls[INHERITED, count] = kind != ENTER
                count += 1
            depth += 1
        elif depth:
            depth -= 1
            if rows[depth] != NONE:
                calls[END, rows[depth]], calls[CUT_SHORT, rows[depth]] = times[event], kind == UNFINISHED
                calls[STEP, rows[depth]], calls[LEFT, rows[depth]] = region, event
    return count


@kernel
def _mark_under(codes: Ints, callers: Flags, depth: int, outermost: int, marks: Flags) -> None:
    """Mark the enters below a caller. `outermost` is the depth of the outermost open one, or NONE."""
    for event in range(codes.size):
        if not codes[event] & LEAVE:
            if outermost != NONE:
                marks[event] = True
            elif callers[codes[event] >> KIND_BITS]:
                outermost = depth
            depth += 1
        elif depth:
            depth -= 1
            if depth == outermost:
                outermost = NONE


def without_task_steps(calls: Ints) -> Ints:
    """A lane has each of those calls whole."""
    found: Ints = calls[:, calls[STEP] != Step.OF_TASK]
    return found


def entered_calls(trace: Trace, block: int, regions: Flags) -> Ints:
    """As a list of matches, all calls of these regions that the block enters, in that order."""
    index = trace.index
    events = index.events(block)
    depth = index.open_frames(block).size
    # Columns that lie a power of two apart would all compete for one set of the cache.
    calls = np.empty((MATCH_COLUMNS, len(events) + _STAGGER), np.int64)
    rows = np.empty(depth + len(events), np.int64)
    rows[:depth] = NONE
    calls = calls[:, : _list_calls(events.time, events.code, depth, regions, rows, calls)]
    calls[TRACK], calls[BLOCK] = index.track[block], block
    outlasting = np.flatnonzero(calls[LEFT] == NONE)
    if outlasting.size:
        following = index.following(block)
        frames = index.open_frames(following) if following != NONE else outlasting[:0]
        trace.store.check_range(calls[DEPTH, outlasting], 0, frames.size, "depth")
        returns = index.frames[1].where(frames[calls[DEPTH, outlasting]])
        calls[END, outlasting], calls[CUT_SHORT, outlasting] = returns.end, returns.unfinished
        calls[STEP, outlasting] = returns.step
    if not trace.knows_steps:
        calls[STEP] = Step.WHOLE_CALL
    return calls


def owner_track(trace: Trace, lane: int) -> int:
    """For a track of a lane of tasks, that of the calls of the thread which ran them. Otherwise NONE."""
    rows = trace.track_rows
    owner = trace.threads[rows.thread[lane]].owner if trace.task_tracks[lane] else NONE
    return int(next(iter(np.flatnonzero((rows.thread == owner) & (rows.kind == TrackKind.REGIONS))), NONE))


def task_starts(trace: Trace, block: int) -> Ints:
    """For each event of a lane's block, when the task that it belongs to began."""
    index = trace.index
    events, frames = index.events(block), index.open_frames(block)
    leaves = events.code & LEAVE
    roots = (frames.size + np.cumsum(1 - 2 * leaves) == 1) & (leaves == 0)
    before = index.frames[0].start[frames[0]] if frames.size else 0
    starts: Ints = np.maximum.accumulate(np.where(roots, events.time, before))
    return starts


def _spans_of(trace: Trace, track: int, callers: Flags) -> Ints:
    """The starts of the callers' calls on a track, in order, and the latest end so far."""
    spans, covered = [np.array([[NONE], [NONE]])], NONE
    for block in _blocks(trace, track, (0, FOREVER), lambda node: _holds(trace, node, callers)):
        if trace.index.end[block] >= covered:
            calls = entered_calls(trace, block, callers)
            spans.append(calls[[START, END]])
            covered = max(covered, int(calls[END].max(initial=NONE)))
    starts, ends = joined(spans, 2)
    return np.array([starts, np.maximum.accumulate(ends)])


def enters_under(trace: Trace, block: int, callers: Flags) -> Flags:
    """For each event of the block, whether it enters a call that is anywhere below a call of `callers`.

    A lane lacks a task's callers that were never suspended. They are what its thread was in as it began.
    """
    index = trace.index
    codes, above = index.events(block).code, callers[index.frames[0].region[index.open_frames(block)]]
    marks = np.zeros(codes.size, np.bool_)
    _mark_under(codes, callers, above.size, int(above.argmax()) if above.any() else NONE, marks)
    if (owner := owner_track(trace, int(index.track[block]))) != NONE:
        known: dict[int, Ints] = trace.remembered("spans of callers", callers.tobytes(), dict)
        if owner not in known:
            known[owner] = _spans_of(trace, owner, callers)
        (starts, ends), began = known[owner], task_starts(trace, block)
        marks |= (ends[np.searchsorted(starts, began) - 1] > began) & (codes & LEAVE == 0)
    return marks


def block_matches(trace: Trace, block: int, wanted: Wanted) -> Ints:
    """The wanted calls that begin in the block, with their true ends.

    A throttled call that was logged late has its true start only if it was slow. Each step of a generator or
    a task is listed as a call.
    """
    calls, (start, end) = entered_calls(trace, block, wanted.regions), wanted.window
    durations = calls[END] - calls[START]
    slow = trace.throttled[calls[CALLED]] & (durations >= SLOW_CALL)
    kept = (calls[INHERITED] == 0) | slow | (calls[STEP] != Step.WHOLE_CALL)
    kept &= (start <= calls[START]) & (calls[START] < end) & (durations > wanted.longer_than)
    if wanted.under is not None and kept.any():
        kept &= enters_under(trace, block, wanted.under)[calls[ENTERED]]
    found: Ints = calls[:, kept]
    return found


def block_calls(trace: Trace, block: int, wanted: Flags, window: tuple[int, int]) -> Ints:
    return block_matches(trace, block, Wanted(wanted, window))[:COLUMNS]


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


def _blocks(
    trace: Trace, track: int, window: tuple[int, int], worth: Callable[[int], bool], backwards: bool = False
) -> Iterator[int]:
    """In time order, the blocks that touch the window, less those under a summary that is not worth it."""
    index, tiers, step = trace.index, trace.index.tiers(track), 1 if backwards else -1
    pending = _roots(tiers)[::step]
    while pending:
        tier, place = pending.pop()
        node = int(tiers[tier][place])
        if index.end[node] < window[0] or index.start[node] >= window[1]:
            continue
        if index.shift[node] != RAW and not worth(node):
            continue
        if tier:
            pending += [(tier - 1, place * FANOUT + child) for child in range(FANOUT)][::step]
        else:
            yield node


def _holds(trace: Trace, node: int, regions: Flags) -> bool:
    return bool(_regions_of(trace, node, regions))


def _longest_in(trace: Trace, node: int, wanted: Wanted) -> int:
    """No wanted call that begins in a node with summaries is longer. NONE if none can begin there."""
    index, rows = trace.index, _regions_of(trace, node, wanted.regions)
    if not _may_begin(trace, rows).any():
        return NONE
    track = int(index.track[node])
    if wanted.under is not None and not trace.task_tracks[track] and not _holds(trace, node, wanted.under):
        return NONE
    # A summary knows the calls that end in its node, and the frames those that outlast it.
    blocks, longest = index.tiers(track)[0], int(rows.longest.max())
    place = int(np.searchsorted(index.tiers(track)[index.tier[node]], node))
    for following in blocks[(place + 1) * FANOUT ** int(index.tier[node]) :][:1].tolist():
        chosen = index.open_frames(following)
        frames, ends = index.frames[0].where(chosen), index.frames[1].end[chosen]
        own = wanted.regions[frames.region] & (frames.start >= index.start[node])
        longest = max(longest, int((ends - frames.start)[own].max(initial=0)))
    return longest


def matching_blocks(trace: Trace, track: int, wanted: Wanted, backwards: bool = False) -> Iterator[int]:
    """In time order, the blocks of a track that may begin a wanted call."""

    def worth(node: int) -> bool:
        return _longest_in(trace, node, wanted) > wanted.longer_than

    return _blocks(trace, track, wanted.window, worth, backwards)


def matches(trace: Trace, tracks: Ints, wanted: Wanted) -> Iterator[Ints]:
    """Block by block, the wanted calls of these tracks. A task's calls come whole, and not step by step."""
    for track in tracks_with(trace, tracks, wanted.regions).tolist():
        for block in matching_blocks(trace, track, wanted):
            yield without_task_steps(block_matches(trace, block, wanted))


def blocks_with(
    trace: Trace, track: int, wanted: Flags, window: tuple[int, int], backwards: bool = False
) -> Iterator[int]:
    return matching_blocks(trace, track, Wanted(wanted, window), backwards)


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


def slowest_matches(trace: Trace, tracks: Ints, wanted: Wanted, count: int) -> Ints:
    """The longest of the wanted calls. Nodes are opened best first, so few blocks are read."""
    index, best, (start, end) = trace.index, no_rows(MATCH_COLUMNS), wanted.window
    owners, sums = trace.totals(RegionSums)
    bounds = np.zeros(len(trace.tracks), np.int64)
    np.maximum.at(bounds, owners, sums.longest * wanted.regions[sums.region])
    tracks = tracks_with(trace, tracks, wanted.regions)
    pending = [(-int(bounds[track]), track, NONE, 0) for track in tracks.tolist()]
    heapq.heapify(pending)
    while pending and count:
        bound, track, tier, place = heapq.heappop(pending)
        if -bound <= (best[END, -1] - best[START, -1] if best.shape[1] == count else wanted.longer_than):
            break
        tiers = index.tiers(track)
        if tier == 0:
            calls = block_matches(trace, tiers[0][place], wanted)
            trace.store.check((calls[END] - calls[START] <= -bound).all(), "a call outlasts the longest")
            best = longest_of(joined([best, without_task_steps(calls)], MATCH_COLUMNS), count)
            continue
        children = [(tier - 1, place * FANOUT + child) for child in range(FANOUT)]
        for below, at in _roots(tiers) if tier == NONE else children:
            node = int(tiers[below][at])
            if index.end[node] >= start and index.start[node] < end:
                longest = -bound if index.shift[node] == RAW else _longest_in(trace, node, wanted)
                heapq.heappush(pending, (max(bound, -longest), track, below, at))
    return best


def slowest_calls(trace: Trace, tracks: Ints, wanted: Flags, window: tuple[int, int], count: int) -> Ints:
    return slowest_matches(trace, tracks, Wanted(wanted, window), count)[:COLUMNS]
