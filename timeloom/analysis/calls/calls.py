"""The calls of a function, or of all that fit a pattern: how long they take, and which were the slowest."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from timeloom.analysis.calls.explaining import Explained
from timeloom.analysis.calls.listing import Call, Child, listed
from timeloom.analysis.calls.names import regions_named
from timeloom.formats.base.arrays import Flags, Ints, joined, no_rows, sum_by_key
from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.base.names import some
from timeloom.formats.base.units import counted
from timeloom.formats.model import NONE, SLOW_CALL, TrackKind, TransferKind
from timeloom.formats.profiles.sampled_time import innermost
from timeloom.formats.profiles.totals import totals
from timeloom.formats.query.occurrences import (
    CALLED,
    DEPTH,
    END,
    MATCH_COLUMNS,
    START,
    STEP,
    TRACK,
    Wanted,
    block_calls,
    entered_calls,
    longest_of,
    matches,
    slowest_matches,
    tracks_with,
    without_task_steps,
)
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace
from timeloom.formats.store.schema import PathSums, RegionSums

_FEW = 1000  # To find more than so many of the slowest calls, it is quicker to look at all.
_ALWAYS_LOGGED = 5_000_000  # A throttled call that lasts so long is logged after all.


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
    steps: int | None = None  # Of a generator: those that were logged, which the durations are then of.
    under: str | None = None
    longer_than: int | None = None


def _counts_of(trace: Trace, batches: Iterable[Ints]) -> Ints:
    counts = [no_rows(4)]
    for calls in batches:
        ones, on_lane = np.ones_like(calls[END]), trace.task_tracks[calls[TRACK]]
        counts.append(sum_by_key(np.array([calls[END] - calls[START], ones, on_lane, calls[STEP] != 0])))
        if len(counts) > 64:
            counts = [sum_by_key(joined(counts, 4))]
    return sum_by_key(joined(counts, 4))


def duration_counts(trace: Trace, blocks: list[int], wanted: Flags, window: tuple[int, int]) -> Ints:
    """Each duration, in order, and how often it occurs: in all, on a task's lane, and as a generator's step.

    Many calls have few distinct durations.
    """
    return _counts_of(
        trace, (without_task_steps(block_calls(trace, each, wanted, window)) for each in blocks)
    )


def call_counts(
    trace: Trace, selection: Selection, wanted: Flags, under: Flags | None = None
) -> tuple[int, int]:
    """How many calls of these regions were logged as they began, and how many were counted."""

    def count(kind: TrackKind) -> int:
        tracks = trace.apart_from_tasks(selection.tracks(trace, kind))
        if under is None:
            rows = totals(trace, RegionSums, tracks, *selection.window)
            return int(rows.calls[wanted[rows.region]].sum())
        sums = totals(trace, PathSums, tracks, *selection.window)
        tree, nodes = trace.paths.part(sums.path)
        below = np.append(innermost(tree, under[tree.region]), NONE)[tree.parent] != NONE
        return int(sums.calls[(wanted[tree.region] & below)[nodes]].sum())

    return count(TrackKind.REGIONS), count(TrackKind.COUNTS)


def percentile(counts: Ints, percent: int, unseen: int = 0) -> int | None:
    """Calls that are slow or suspended are all logged, so `unseen` further ones are like the others."""
    quick = (counts[1] - counts[2]) * (counts[0] < SLOW_CALL)
    seen, rank = int(quick.sum()), -(-(int(counts[1].sum()) + unseen) * percent // 100)
    if not rank or (not seen and rank <= unseen):
        return None
    shares = np.cumsum(quick) / seen if seen else 1
    return int(counts[0, np.searchsorted(np.cumsum(counts[1]) + unseen * shares, rank)])


def about_steps(name: str, steps: int) -> str:
    return (
        f"{name} yields, so the durations are those of {counted(steps, 'logged step')}, each from a start"
        " or a resumption to the next yield."
    )


def _has_slow_calls(trace: Trace) -> bool:
    return trace.store.version > 1 and trace.complete


def _about_slow_calls(trace: Trace) -> str:
    slow = "Every call of 5 ms or more is listed, to within 1 ms."
    slow = slow if _has_slow_calls(trace) else "Slow calls may be missing too."
    return f"{slow} Record with --include or --no-throttle to log them all."


def coverage(trace: Trace, name: str, logged: int, unseen: int, several: bool = False) -> str:
    """What the percentiles of a throttled function rest on."""
    subject, whose = (f"A function that fits {name}", "all") if several else (name, "its")
    return (
        f"{subject} was throttled: {logged:,} of {whose} {logged + unseen:,} calls were logged, and the"
        f" percentiles take the others to be like those. {_about_slow_calls(trace)}"
    )


def explain(trace: Trace, row: Sequence[int]) -> Call:
    """Where the time of one call went. It is given as in a list of calls."""
    regions = np.arange(len(trace.regions)) == row[CALLED]
    for block in trace.index.blocks(row[TRACK], (row[START], row[START] + 1)):
        found = entered_calls(trace, block, regions)
        found = found[
            :, (found[START] == row[START]) & (found[END] == row[END]) & (found[DEPTH] == row[DEPTH])
        ]
        if found.size:
            return next(listed(trace, Explained(trace, found[:, :1])))
    raise trace.store.damaged("a call is not in its block")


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


def _several(trace: Trace, wanted: Flags) -> bool:
    return len({region.name for region in compress(trace.regions, wanted)}) > 1


def _figures(trace: Trace, name: str, selection: Selection, wanted: Wanted, counts: Ints) -> Calls:
    """The result without its slowest calls, from the counts of durations."""
    regions, steps, seen = wanted.regions, int(counts[3].sum()), int(counts[1].sum())
    logged, throttled = call_counts(trace, selection, regions, wanted.under)
    several, bounded = _several(trace, regions), wanted.longer_than != NONE
    unseen = 0 if bounded or not throttled else throttled * several if steps else logged + throttled - seen
    unseen = max(0, unseen)
    p50, p90, p99 = (percentile(counts, percent, unseen) for percent in (50, 90, 99))
    result = Calls(name, "exact", seen, unseen, p50, p90, p99, percentile(counts, 100), [], [])
    subject = f"A function that fits {name}" if several else name
    if steps and (several or bounded):
        result.warnings.append(f"{subject} yields, so each of {counted(steps, 'step')} counts as a call.")
    elif steps:
        result.calls, result.throttled_calls, result.steps = logged, throttled, seen
        result.warnings.append(about_steps(name, seen))
        timed = trace.transfers.region[trace.transfers.kind == TransferKind.COUNTED]
        result.basis = "estimated" if throttled or regions[timed].any() else "exact"
        return result
    if throttled and not bounded:
        result.basis = "estimated"
        result.warnings.append(coverage(trace, name, seen, unseen, several))
    elif throttled and (wanted.longer_than < _ALWAYS_LOGGED or not _has_slow_calls(trace)):
        result.basis = "estimated"
        result.warnings.append(
            f"{subject} was throttled, and {counted(throttled, 'call')} that may have lasted so long "
            f"{'was' if throttled == 1 else 'were'} only counted. {_about_slow_calls(trace)}"
        )
    return result


def find_calls(
    trace: Trace,
    name: str,
    selection: Selection | None = None,
    slowest: int | None = 10,
    under: str | None = None,
    longer_than: int | None = None,
) -> tuple[Calls, Ints]:
    """As `calls`, but the slowest come apart from the result, as a list of matches."""
    selection = selection or Selection()
    if not trace.has_timeline:
        imported = trace.run.imported
        remedy = "`timeloom profile` shows them." if imported else "Record without --summarize."
        raise TimeloomError(f"{trace.path} holds totals, not single calls. {remedy}")
    name, regions = regions_named(trace, name)
    under, callers = (None, None) if under is None else regions_named(trace, under)
    wanted = Wanted(regions, selection.window, callers, NONE if longer_than is None else longer_than)
    tracks = tracks_with(trace, selection.tracks(trace, TrackKind.REGIONS), regions)
    several = _several(trace, regions)
    warnings = trace.warnings + ([] if several else _namesakes(trace, regions, name))
    if not trace.knows_steps and (lanes := np.setdiff1d(tracks, trace.apart_from_tasks(tracks))).size:
        if several:
            warnings.append("A call that was suspended is listed whole, and each of its steps as a call too.")
        else:
            tracks = lanes
            warnings.append(
                f"Only the calls of {name} that were suspended are listed. The recording has all."
            )
    if callers is not None and trace.throttled[callers].any():
        warnings.append(
            f"{under} was throttled, so calls under those of its calls that were only counted may be missing."
            " Record with --include or --no-throttle to log them all."
        )
    if slowest is not None and slowest <= _FEW:
        counts = _counts_of(trace, matches(trace, tracks, wanted))
        found = slowest_matches(trace, tracks, wanted, slowest)
    else:
        found = joined(list(matches(trace, tracks, wanted)), MATCH_COLUMNS)
        counts = _counts_of(trace, [found])
        found = longest_of(found, found.shape[1] if slowest is None else slowest)
    result = _figures(trace, name, selection, wanted, counts)
    result.warnings[:0], result.under, result.longer_than = warnings, under, longer_than
    return result, found


def calls(
    trace: Trace,
    name: str,
    selection: Selection | None = None,
    slowest: int | None = 10,
    under: str | None = None,
    longer_than: int | None = None,
) -> Calls:
    """The calls that begin in the selection, with their whole durations. `slowest=None` lists all."""
    result, found = find_calls(trace, name, selection, slowest, under, longer_than)
    result.slowest = list(listed(trace, Explained(trace, found)))
    return result
