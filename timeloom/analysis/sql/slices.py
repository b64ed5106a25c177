"""The calls of a block as slices: with ids, parents and sets of arguments.

A call that outlasts its block has its frame's row as its id, since later blocks know it only so. Any other
has its enter's row, counted on from the last frame. No id depends on what else is read.
"""

from collections.abc import Callable, Collection, Iterator

import numpy as np

from timeloom.formats.base.arrays import FOREVER, Flags, Ints
from timeloom.formats.model import LEAVE, NONE, RegionKind, TrackKind
from timeloom.formats.query.arguments import block_arguments
from timeloom.formats.query.nests import Nest, grouped
from timeloom.formats.query.occurrences import (
    CALLED,
    CUT_SHORT,
    DEPTH,
    END,
    ENTERED,
    LEFT,
    START,
    entered_calls,
)
from timeloom.formats.query.trace import Trace
from timeloom.formats.store.schema import Strings

CATEGORIES = [*(kind.name.lower() for kind in RegionKind), "mark"]
_MARK = len(RegionKind)


def _frames_after(trace: Trace, block: int) -> Ints:
    following = trace.index.following(block)
    return np.empty(0, np.int64) if following == NONE else trace.index.open_frames(following)


def _frames_of(trace: Trace, block: int, calls: Ints) -> tuple[Ints, Ints]:
    """The places of those calls that other blocks have too, and their frames."""
    places = np.flatnonzero(calls[LEFT] == NONE)
    frames, depths, earlier = np.empty_like(places), calls[DEPTH, places], calls[ENTERED, places] == NONE
    if earlier.any():
        frames[earlier] = trace.index.open_frames(block)[depths[earlier]]
    if not earlier.all():
        frames[~earlier] = _frames_after(trace, block)[depths[~earlier]]
    return places, frames


def _ids(trace: Trace, block: int, calls: Ints) -> Ints:
    ids: Ints = calls[ENTERED] + (trace.index.nodes.first[block] + len(trace.index.frames[0]))
    places, frames = _frames_of(trace, block, calls)
    ids[places] = frames
    return ids


def whereabouts(trace: Trace, number: int) -> tuple[Flags, tuple[int, int], int]:
    """For an id: the threads that may have that slice, a window in which it begins, and its latest end."""
    index, (frames, returns) = trace.index, trace.index.frames
    threads = np.zeros(trace.thread_count, np.bool_)
    if 0 <= number < len(frames):
        start = int(frames.start[number])
        return ~threads, (start, start + 1), int(returns.end[number])
    event, kinds = number - len(frames), trace.track_rows.kind[index.track]
    holding = (index.tier == 0) & (index.nodes.first <= event) & (event < index.nodes.first + index.count)
    blocks = np.flatnonzero(holding & np.isin(kinds, (TrackKind.REGIONS, TrackKind.MARKS)))
    threads[trace.track_rows.thread[index.track[blocks]]] = True
    end = int(index.end[blocks].max(initial=0))
    return threads, (int(index.start[blocks].min(initial=FOREVER)), end + 1), end


class _FrameStrings:
    """The strings of the enter and of the leave of each frame, found when a slice first needs them."""

    def __init__(self, trace: Trace) -> None:
        self._trace, self._strings = trace, np.full((2, len(trace.index.frames[0])), NONE)
        self._unread = trace.index.nodes.arguments > 0

    def _read(self, block: int) -> None:
        trace = self._trace
        strings, before = block_arguments(trace, block), trace.index.open_frames(block)
        calls = entered_calls(trace, block, np.ones(len(trace.regions), np.bool_))
        places, frames = _frames_of(trace, block, calls)
        self._strings[0, frames] = strings[calls[ENTERED, places]]
        depths = before.size + np.cumsum(1 - 2 * (trace.index.events(block).code & LEAVE))
        lowest = np.minimum.accumulate(np.append(before.size, depths).clip(0))
        leaves = np.flatnonzero(np.diff(lowest))
        self._strings[1, before[lowest[leaves + 1]]] = strings[leaves]
        self._unread[block] = False

    def of(self, track: int, frames: Ints) -> Ints:
        index = self._trace.index
        blocks = index.tiers(track)[0]
        blocks = blocks[self._unread[blocks]]
        times = np.sort(np.append(index.frames[0].start[frames], index.frames[1].end[frames]))
        met = np.searchsorted(times, index.start[blocks]) < np.searchsorted(times, index.end[blocks], "right")
        for block in blocks[met].tolist():
            self._read(block)
        return self._strings[:, frames]


def strings_of_set(trace: Trace, sets: Ints) -> Ints:
    """The id of a set of arguments is made of its enter's string and its leave's."""
    leaves, enters = np.divmod(sets, trace.store.size(Strings) + 1)
    return np.array([enters - 1, leaves - 1])


def _argument_sets(trace: Trace, block: int, calls: Ints) -> Ints:
    strings = np.full((2, calls.shape[1]), NONE)
    if trace.index.nodes.arguments[block]:
        strings = block_arguments(trace, block)[calls[[ENTERED, LEFT]]]
    places, frames = _frames_of(trace, block, calls)
    if places.size and trace.store.size(Strings):
        known = trace.remembered("strings of frames", None, lambda: _FrameStrings(trace))
        strings[:, places] = known.of(int(trace.index.track[block]), frames)
    sets: Ints = strings[0] + 1 + (strings[1] + 1) * (trace.store.size(Strings) + 1)
    sets[sets == 0] = NONE
    return sets


def described(trace: Trace, block: int, calls: Ints, fields: Collection[str]) -> dict[str, Ints]:
    """Those of the fields that a call has by itself."""
    marks = trace.track_rows.kind[trace.index.track[block]] == TrackKind.MARKS
    makers: dict[str, Callable[[], Ints]] = {
        "id": lambda: _ids(trace, block, calls),
        "ts": lambda: calls[START],
        "dur": lambda: calls[END] - calls[START],
        "region": lambda: calls[CALLED],
        "category": lambda: np.full(calls.shape[1], _MARK) if marks else trace.kinds[calls[CALLED]],
        "depth": lambda: calls[DEPTH],
        "arguments": lambda: _argument_sets(trace, block, calls),
        "unfinished": lambda: calls[CUT_SHORT],
    }
    return {name: make() for name, make in makers.items() if name in fields}


def blocks_at(trace: Trace, thread: int, times: Ints) -> Iterator[tuple[int, Ints]]:
    """The blocks of a thread's calls, or NONE before the first, each with the places of the times in it."""
    rows = trace.track_rows
    tracks = np.flatnonzero((rows.thread == thread) & (rows.kind == TrackKind.REGIONS))
    blocks = np.concatenate([[NONE], *(trace.index.tiers(int(tracks[0]))[:1] if tracks.size else ())])
    for home, places in grouped(np.searchsorted(trace.index.start[blocks[1:]], times, "right")):
        yield int(blocks[home]), places


def ids_around(trace: Trace, threads: Ints, times: Ints) -> Ints:
    """The id of the innermost call of each thread at each time, or NONE."""
    found = np.full(times.size, NONE)
    for thread, own in grouped(threads):
        for block, places in blocks_at(trace, thread, times[own]):
            if block != NONE:
                nest = Nest(trace, block)
                ids = np.append(_ids(trace, block, nest.calls), NONE)
                found[own[places]] = ids[nest.around(times[own[places]], "right")]
    return found
