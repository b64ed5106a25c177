"""One function's calls: how long they take, and what held up the slowest."""

import difflib
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from timeloom.analysis.advice import how_to_log_calls
from timeloom.formats.base.arrays import Flags, Ints, joined, no_rows, sum_by_key
from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.base.names import plain_name, short_name, some
from timeloom.formats.model import SLOW_CALL, STATE_REGIONS, Region, TrackKind
from timeloom.formats.profiles.costs import path_costs
from timeloom.formats.profiles.totals import totals
from timeloom.formats.query.occurrences import (
    END,
    START,
    block_calls,
    blocks_of_tracks,
    slowest_calls,
    tracks_with,
)
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace
from timeloom.formats.store.schema import RegionSums


@dataclass(slots=True)
class Child:
    name: str
    inclusive: int
    basis: str = "exact"  # Also that of its caller's exclusive time.


@dataclass(slots=True)
class Call:
    """Times are ns. The three states are None where the trace does not know them."""

    start: int
    duration: int
    host: str
    pid: int
    tid: int | None
    running: int | None
    blocked: int | None
    preempted: int | None
    unfinished: bool
    exclusive: int
    child: Child | None  # The callee that took the most time.


@dataclass(slots=True)
class Calls:
    """A percentile is the duration of a real call: the shortest that so many calls do not exceed."""

    name: str
    basis: str
    calls: int
    throttled_calls: int  # Beside `calls`: those that were only counted, and so were not slow.
    p50: int | None
    p90: int | None
    p99: int | None
    max: int | None
    warnings: list[str]
    slowest: list[Call]


def spellings(region: Region) -> tuple[tuple[str, ...], ...]:
    """What a user may type for a region, from the most exact on."""
    plain = plain_name(region.name)
    return (
        (region.name, region.symbol),
        (plain, short_name(region.name)),
        (plain.replace("::", ".").split(".")[-1],),
    )


def regions_named(trace: Trace, name: str) -> tuple[str, Flags]:
    """The full name of the one logged function that `name` means, and its regions."""
    logged = [trace.regions[index] for index in np.flatnonzero(trace.logged).tolist()]
    spelled = [spellings(region) for region in logged]
    for level in range(3):
        found = sorted(
            {r.name for r, words in zip(logged, spelled, strict=True) if name and name in words[level]}
        )
        if len(found) == 1:
            return found[0], np.array([region.name == found[0] for region in trace.regions])
        if found:
            raise TimeloomError(f"{name!r} could mean several functions. Name one: {'; '.join(found[:8])}.")
    if name and any(name in words for region in trace.regions for words in spellings(region)):
        raise TimeloomError(
            f"{trace.path} logs no calls of {name!r}, and samples cannot tell one call from the next. "
            + how_to_log_calls(trace)
        )
    near = difflib.get_close_matches(name, {words[1][0] for words in spelled})
    remedy = f"Did you mean {' or '.join(near)}?" if near else "`timeloom profile` lists its functions."
    raise TimeloomError(f"{trace.path} has no function {name!r}. {remedy}")


def duration_counts(trace: Trace, blocks: list[int], wanted: Flags, window: tuple[int, int]) -> Ints:
    """Each duration that occurs, in order, and how often. Many calls have few distinct durations."""
    counts = [no_rows(2)]
    for block in blocks:
        calls = block_calls(trace, block, wanted, window)
        counts.append(sum_by_key(np.array([calls[END] - calls[START], np.ones(calls.shape[1], np.int64)])))
        if len(counts) > 64:
            counts = [sum_by_key(joined(counts, 2))]
    return sum_by_key(joined(counts, 2))


def call_counts(trace: Trace, selection: Selection, wanted: Flags) -> tuple[int, int]:
    """How many calls of these regions were logged as they began, and how many were counted."""
    kinds = TrackKind.REGIONS, TrackKind.COUNTS
    tables = (totals(trace, RegionSums, selection.tracks(trace, kind), *selection.window) for kind in kinds)
    logged, counted = (int(rows.calls[wanted[rows.region]].sum()) for rows in tables)
    return logged, counted


def percentile(counts: Ints, percent: int, unseen: int = 0) -> int | None:
    """Slow calls are all logged, so `unseen` further calls are taken to be like the quick in `counts`."""
    quick = counts[0] < SLOW_CALL
    seen, ranks = int(counts[1, quick].sum()), np.cumsum(counts[1])
    rank = -(-(int(counts[1].sum()) + unseen) * percent // 100)
    if unseen and rank <= seen + unseen:
        rank = -(-rank * seen // (seen + unseen))
    else:
        rank -= unseen
    return int(counts[0, np.searchsorted(ranks, rank)]) if rank else None


def coverage(trace: Trace, name: str, logged: int, unseen: int) -> str:
    """What the percentiles of a throttled function rest on."""
    slow = (
        "Slow calls may be missing too."
        if trace.store.version == 1 or not trace.complete
        else "Every call of 5 ms or more is listed, to within 1 ms."
    )
    return (
        f"{name} was throttled: {logged:,} of its {logged + unseen:,} calls were logged, and the percentiles"
        f" take the others to be like those. {slow} Record with --include or --no-throttle to log them all."
    )


def time_in_states(trace: Trace, thread: int, start: int, end: int) -> list[int] | None:
    """For each State. None unless the states cover the window, as a part would mislead."""
    rows = totals(trace, RegionSums, Selection(threads=[thread]).tracks(trace, TrackKind.STATES), start, end)
    spent = {
        trace.regions[region]: time
        for region, time in zip(rows.region.tolist(), rows.exclusive.tolist(), strict=True)
    }
    times = [spent.get(region, 0) for region in STATE_REGIONS]
    return times if spent and sum(times) >= 0.99 * (end - start) else None


def _counted_callee(trace: Trace, selection: Selection, depth: int, region: int) -> tuple[int, Child] | None:
    """For the window of one call: its own time and its costliest callee, if that one is throttled."""
    tree, costs = path_costs(trace, selection)
    assert costs.inclusive is not None
    itself = (tree.depth == depth) & (tree.region == region)
    below = costs.inclusive * np.append(itself, False)[tree.parent]
    if not below.any() or not trace.throttled[callee := tree.region[below.argmax()]]:
        return None
    return int(costs.exclusive[itself].sum()), Child(
        trace.regions[callee].name, int(below.max()), "estimated"
    )


def explain(trace: Trace, track: int, start: int, end: int, depth: int, unfinished: bool) -> Call:
    """Where the time of one call went."""
    index = trace.tracks[track].thread
    selection = Selection(trace.metrics[trace.tracks[track].metric].name, start, end, [index])
    tree, costs = path_costs(trace, replace(selection, as_logged=True))
    assert costs.inclusive is not None
    below = costs.inclusive * (tree.depth == depth + 1)
    child = None
    if below.any():
        child = Child(trace.regions[tree.region[below.argmax()]].name, int(below.max()))
    thread, exclusive = trace.threads[index], end - start - int(below.sum())
    if trace.counted_calls and exclusive > below.max(initial=0) and (tree.depth == depth).any():
        region = int(tree.region[(costs.inclusive * (tree.depth == depth)).argmax()])
        exclusive, child = _counted_callee(trace, selection, depth, region) or (exclusive, child)
    running, blocked, preempted = time_in_states(trace, index, start, end) or (None, None, None)
    who = thread.host, thread.pid, thread.tid
    return Call(start, end - start, *who, running, blocked, preempted, unfinished, exclusive, child)


def costliest_callee(call: Call) -> Child | None:
    """None if the call's own time is the larger."""
    return call.child if call.child and call.child.inclusive > call.exclusive else None


def _namesakes(trace: Trace, wanted: Flags, name: str) -> list[str]:
    """A warning, if the figures pool several functions."""
    places = sorted({f"{r.file}:{r.line}" for r in compress(trace.regions, wanted) if r.file and r.line})
    text = (
        f"{len(places):,} functions are named {name}, and their calls are taken together: {some(places, 3)}."
    )
    return [text] if places[1:] else []


def calls(trace: Trace, name: str, selection: Selection | None = None, slowest: int = 10) -> Calls:
    """The calls that begin in the selection, with their whole durations."""
    selection = selection or Selection()
    if not trace.has_timeline:
        imported = trace.run.imported
        remedy = "`timeloom profile` shows them." if imported else "Record without --summarize."
        raise TimeloomError(f"{trace.path} holds totals, not single calls. {remedy}")
    name, wanted = regions_named(trace, name)
    tracks, window = tracks_with(trace, selection.tracks(trace, TrackKind.REGIONS), wanted), selection.window
    blocks = list(blocks_of_tracks(trace, tracks, wanted, window))
    counts = duration_counts(trace, blocks, wanted, window)
    worst = slowest_calls(trace, tracks, wanted, window, slowest).T.tolist()
    explained = [
        explain(trace, track, start, end, depth, bool(cut)) for start, end, depth, _, cut, track in worst
    ]
    listed, (logged, counted) = int(counts[1].sum()), call_counts(trace, selection, wanted)
    unseen = max(0, logged + counted - listed) if counted else 0
    p50, p90, p99 = (percentile(counts, percent, unseen) for percent in (50, 90, 99))
    basis, warnings = "exact", trace.warnings + _namesakes(trace, wanted, name)
    if counted:
        basis, warnings = "estimated", [*warnings, coverage(trace, name, listed, unseen)]
    return Calls(name, basis, listed, unseen, p50, p90, p99, percentile(counts, 100), warnings, explained)
