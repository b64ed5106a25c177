"""Questions about where names and arguments occur. Each is a channel of its own."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import islice
from typing import Any

import numpy as np

from timeloom.formats.base.arrays import FOREVER, Flags, Ints, joined, no_rows
from timeloom.formats.model import NONE, TrackKind
from timeloom.formats.profiles.folding import foldable
from timeloom.formats.query.argument_search import Found, calls_with_argument
from timeloom.formats.query.occurrences import (
    CALLED,
    COLUMNS,
    DEPTH,
    END,
    START,
    TRACK,
    block_calls,
    blocks_with,
)
from timeloom.formats.query.search import Match, covered_pixels, matching_pixels, next_match, stacks_with
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.slices import sample_picks
from timeloom.formats.query.trace import Trace
from timeloom.formats.store.schema import RegionSums, StackSums
from timeloom.viewer.app.channel import Answer, Question, width_of
from timeloom.viewer.app.details import details
from timeloom.viewer.timeline.labels import holding, label
from timeloom.viewer.timeline.picking import named_slice, run_around, run_starts, sample_frames, tracks_of

OVERVIEW_THREADS = 256  # The overview marks the matches of so many threads at most.
_KEPT_SEARCHES = 8
_COUNTED_BLOCKS = 512  # Matches are numbered only if they lie in so many blocks.
_ALWAYS = 0, FOREVER

_Order = tuple[int, int, int]  # Start, track and depth: the order in which matches are visited.


@dataclass(frozen=True)
class _Matches:
    regions: Flags  # Only those that occur on the timeline.
    stacks: Ints  # For each sampled stack, its innermost such region, or NONE.
    logged: Flags  # Regions all of whose calls are logged.
    tracks: Ints  # Those that hold one of these regions.
    calls: Ints  # Those of other regions that match by an argument, in the order in which they are visited.
    all_calls: bool  # If not, there are too many of those to list.


def _search(trace: Trace, what: str | int) -> _Matches:
    if isinstance(what, str):
        wanted = holding(trace.regions, range(len(trace.regions)), what)
        wanted |= np.array([what.casefold() == region.symbol.casefold() for region in trace.regions])
    else:
        wanted = np.arange(len(trace.regions)) == what
    (callers, calls), (samplers, samples) = trace.totals(RegionSums), trace.totals(StackSums)
    drawn = np.isin(trace.track_rows.kind[callers], (TrackKind.REGIONS, TrackKind.MARKS))
    called = np.bincount(calls.region[drawn], minlength=wanted.size) > 0
    wanted &= called | (np.bincount(trace.stacks.region, minlength=wanted.size) > 0)
    stacks = stacks_with(trace, wanted)
    tracks = np.union1d(callers[drawn & wanted[calls.region]], samplers[stacks[samples.stack] != NONE])
    found = calls_with_argument(trace, what) if isinstance(what, str) else Found(no_rows(COLUMNS), True)
    others = found.calls[:, ~wanted[found.calls[CALLED]]]
    return _Matches(wanted, stacks, called & ~trace.throttled, tracks, others, found.complete)


def _matches(trace: Trace, question: Question) -> _Matches:
    """`what` is a text to find, or the index of one region. Every movement asks again, hence the cache."""
    search = trace.remembered("searches", None, lambda: lru_cache(_KEPT_SEARCHES)(partial(_search, trace)))
    return search(question["what"])


def _shown_tracks(trace: Trace, matches: _Matches, metric: str | None) -> Ints:
    """The tracks with a match, less those of samples in a metric that their thread's row does not draw."""
    rows = trace.track_rows
    threads, kinds, metrics, counts = rows.thread, rows.kind, rows.metric, rows.count
    sampled = np.flatnonzero((kinds == TrackKind.SAMPLES) & (counts > 0))
    chosen = [index for index, each in enumerate(trace.metrics) if each.name == metric]
    sampled = sampled[np.argsort(~np.isin(metrics[sampled], chosen), kind="stable")]
    drawn = sampled[np.unique(threads[sampled], return_index=True)[1]]
    shown: Ints = matches.tracks[
        (kinds[matches.tracks] != TrackKind.SAMPLES) | np.isin(matches.tracks, drawn)
    ]
    return shown


def _pixels(
    trace: Trace, matches: _Matches, tracks: Ints, calls: Ints, start: int, end: int, width: int
) -> Any:
    marked = covered_pixels(calls[START], calls[END], start, max(end, start + 1), width).astype(np.uint8)
    for track in tracks.tolist():
        if marked.all():
            break
        wanted = matches.stacks != NONE if trace.tracks[track].kind == TrackKind.SAMPLES else matches.regions
        marked |= matching_pixels(trace, track, wanted, start, max(end, start + 1), marked.size)
    return marked


def survey(trace: Trace, question: Question) -> Answer:
    """What the page needs beside the outline."""
    return {
        "regions": len(trace.regions),
        "folds": any(foldable(trace, Selection(m.name)).any() for m in trace.metrics),
    }


def row_matches(trace: Trace, question: Question) -> Answer:
    """Which pixels of each of `rows` hold a match, or None. A row is a thread, and whether only its marks."""
    matches = _matches(trace, question)
    tracks = _shown_tracks(trace, matches, question.get("metric"))
    window = int(question["start"]), int(question["end"]), width_of(question)
    threads, kinds, pixels = trace.track_rows.thread, trace.track_rows.kind, []
    for thread, marks in question["rows"]:
        own = (threads == thread) & ((kinds == TrackKind.MARKS) | (not marks))
        named, calls = tracks[own[tracks]], matches.calls[:, own[matches.calls[TRACK]]]
        pixels.append(_pixels(trace, matches, named, calls, *window) if named.size or calls.size else None)
    return {"pixels": pixels}


def all_matches(trace: Trace, question: Question) -> Answer:
    """Which functions match, how many other calls do, and where in the whole trace."""
    matches = _matches(trace, question)
    tracks = _shown_tracks(trace, matches, question.get("metric"))
    owners = trace.track_rows.thread[tracks]
    threads = np.unique(owners)
    searched = threads[np.linspace(0, threads.size - 1, min(threads.size, OVERVIEW_THREADS)).astype(np.int64)]
    tracks, regions = tracks[np.isin(owners, searched)], np.flatnonzero(matches.regions)
    return {
        "functions": regions.size,
        "names": [label(trace.regions[region])[0] for region in regions[:12].tolist()],
        "calls": matches.calls.shape[1],
        "all_calls": matches.all_calls,
        "threads": threads.size,
        "searched": searched.size,
        "pixels": _pixels(trace, matches, tracks, matches.calls, 0, trace.duration + 1, width_of(question)),
    }


def _next_run(
    trace: Trace, track: int, wanted: Flags, stacks: Ints, after: _Order, backwards: bool
) -> tuple[_Order, Answer] | None:
    """Samples are visited a run at a time, as the timeline draws them."""
    cursor = after
    while match := next_match(trace, np.array([track]), wanted, cursor, backwards):
        run = run_around(trace, track, match.start, (stacks == match.region).__getitem__)
        order = run.first, track, FOREVER
        if backwards and order >= after:
            cursor = run.first, track, NONE
        elif not backwards and order <= after:
            cursor = run.last, track, FOREVER
        else:
            picks = sample_picks(trace, track, match.start, match.start + 1, 1)
            frames = sample_frames(trace, int(picks.stack[0]), int(picks.depth[0]), int(picks.below[0]))
            levels = [level for node, level in frames if trace.stacks.region[node] == match.region]
            level = levels[-1] if levels and levels[-1] is not None else max(match.depth - 1, 0)
            return order, named_slice(
                trace.tracks[track].thread, level, match.region, run.start, run.end, True
            )
    return None


def _sought(trace: Trace, matches: _Matches) -> Callable[[int], tuple[Flags, Ints]]:
    """For a thread, the regions and the stacks whose samples are visited."""
    instrumented = set(trace.track_rows.thread[trace.track_rows.kind == TrackKind.REGIONS].tolist())
    # The samples that fall in a logged call would only visit that call again.
    unlogged = matches.regions & ~matches.logged
    beside_calls = unlogged, stacks_with(trace, unlogged)
    return lambda thread: beside_calls if thread in instrumented else (matches.regions, matches.stacks)


def _reached(orders: Ints, order: _Order) -> int:
    """How many starts, tracks and depths do not come after this one."""
    (starts, tracks, depths), (time, track, depth) = orders, order
    reached = (starts < time) | (starts == time) & ((tracks < track) | (tracks == track) & (depths <= depth))
    return int(reached.sum())


def _visit(trace: Trace, match: Match) -> tuple[_Order, Answer]:
    track = trace.tracks[match.track]
    call = named_slice(track.thread, match.depth, match.region, match.start, match.end, False)
    return (match.start, match.track, match.depth), call | {"mark": track.kind == TrackKind.MARKS}


def _next_listed(trace: Trace, calls: Ints, after: _Order, backwards: bool) -> tuple[_Order, Answer] | None:
    place = _reached(calls[[START, TRACK, DEPTH]], (after[0], after[1], after[2] - backwards)) - backwards
    if not 0 <= place < calls.shape[1]:
        return None
    return _visit(trace, Match(*calls[[TRACK, START, END, DEPTH, CALLED], place].tolist()))


def _next(trace: Trace, matches: _Matches, tracks: Ints, after: _Order, backwards: bool) -> Answer | None:
    threads, kinds = trace.track_rows.thread, trace.track_rows.kind
    sought = _sought(trace, matches)
    sign = -1 if backwards else 1
    # No match of a track is nearer than its thread's lifetime, which spares reading most short-lived threads.
    nearest = np.maximum(sign * trace.lifetimes[int(backwards), threads[tracks]], sign * after[0])
    best = _next_listed(trace, matches.calls, after, backwards)
    for bound, signed in sorted(zip(nearest.tolist(), (sign * tracks).tolist(), strict=True)):
        if best and (bound, signed) > (sign * best[0][0], sign * best[0][1]):
            break
        track, found = sign * signed, None
        thread = trace.tracks[track].thread
        if kinds[track] != TrackKind.SAMPLES:
            match = next_match(trace, np.array([track]), matches.regions, after, backwards)
            found = match and _visit(trace, match)
        elif sought(thread)[0].any():
            found = _next_run(trace, track, *sought(thread), after, backwards)
        if found and (best is None or (found[0] > best[0] if backwards else found[0] < best[0])):
            best = found
    # JavaScript cannot hold FOREVER, so a run's depth is left out of its cursor.
    return {"cursor": best[0][: 2 if best[1]["sampled"] else 3], "call": best[1]} if best else None


def _orders(trace: Trace, what: str | int, metric: str | None) -> Ints | None:
    """The start, track and depth of every match; or None if that would read too many blocks."""
    matches, index, found = _matches(trace, {"what": what}), trace.index, list[Ints]()
    if not matches.all_calls:
        return None
    sought, budget = _sought(trace, matches), _COUNTED_BLOCKS
    for track in _shown_tracks(trace, matches, metric).tolist():
        sampled, stacks = trace.tracks[track].kind == TrackKind.SAMPLES, sought(trace.tracks[track].thread)[1]
        if sampled and (stacks == NONE).all():
            continue
        every = (
            index.blocks(track, _ALWAYS) if sampled else blocks_with(trace, track, matches.regions, _ALWAYS)
        )
        blocks = list(islice(every, budget + 1))
        if (budget := budget - len(blocks)) < 0:
            return None
        if sampled:
            starts = run_starts(trace, track, blocks, stacks)
            found.append(np.array([starts, np.full_like(starts, track), np.full_like(starts, FOREVER)]))
        else:
            found += [
                block_calls(trace, each, matches.regions, _ALWAYS)[[START, TRACK, DEPTH]] for each in blocks
            ]
    return joined([*found, matches.calls[[START, TRACK, DEPTH]]], 3)


def place(trace: Trace, question: Question) -> Answer:
    """Which of how many matches the one at `cursor` is."""
    key = question["what"], question.get("metric")
    orders = trace.remembered("orders of matches", key, lambda: _orders(trace, *key))
    if orders is None:
        return {"count": None}
    return {"place": _reached(orders, _order(question["cursor"])), "count": orders.shape[1]}


def _order(cursor: list[int]) -> _Order:
    time, track, depth = [*map(int, cursor), FOREVER][:3]
    return time, track, depth


def _selected(trace: Trace, call: Question, metric: str | None) -> _Order:
    """Where a slice that the user has picked comes among the matches."""
    thread, start = int(call["thread"]), int(call["start"])
    kind = (
        TrackKind.SAMPLES
        if call.get("sampled")
        else TrackKind.MARKS
        if call.get("mark")
        else TrackKind.REGIONS
    )
    track = next(iter(tracks_of(trace, thread, kind, metric)), NONE)
    if kind != TrackKind.SAMPLES or track == NONE:
        return start, track, int(call["depth"])
    times = sample_picks(trace, track, start, int(call["end"]) + 1, 1 + (int(call["end"]) - start >> 16)).time
    return int(times[0]) if times.size else start, track, FOREVER


def step(trace: Trace, question: Question) -> Answer:
    """The match after, or before, `cursor` or else `call`. Past the last one comes the first."""
    matches, backwards = _matches(trace, question), bool(question["backwards"])
    tracks = _shown_tracks(trace, matches, question.get("metric"))
    cursor = question.get("cursor")
    after = _order(cursor) if cursor else _selected(trace, question["call"], question.get("metric"))
    if found := _next(trace, matches, tracks, after, backwards):
        return found
    edge = (trace.duration + 1, 0, 0) if backwards else (0, NONE, 0)
    return {"call": None, "wrapped": True, **(_next(trace, matches, tracks, edge, backwards) or {})}


QUERIES: dict[str, Callable[[Trace, Question], Answer]] = {
    "survey": survey,
    "details": details,
    "step": step,
    "place": place,
    **{f"{name}.rows": row_matches for name in ("search", "highlight")},
    **{f"{name}.all": all_matches for name in ("search", "highlight")},
}

# The channels of each group take turns, so that slow searches leave workers for the timeline.
SERIAL_CHANNELS = [("search.rows", "highlight.rows"), ("search.all", "highlight.all", "step", "place")]
