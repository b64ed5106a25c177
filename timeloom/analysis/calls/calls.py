"""One function's calls: how long they take, and what held up the slowest."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from timeloom.analysis.calls.names import regions_named
from timeloom.analysis.calls.tasks import running_stretches, states_within
from timeloom.formats.base.arrays import Flags, Ints, joined, no_rows, sum_by_key
from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.base.names import some
from timeloom.formats.base.units import counted
from timeloom.formats.model import SLOW_CALL, STATE_REGIONS, TIME, TrackKind, TransferKind
from timeloom.formats.profiles.costs import path_costs
from timeloom.formats.profiles.totals import totals
from timeloom.formats.query.occurrences import (
    END,
    START,
    STEP,
    TRACK,
    block_calls,
    blocks_of_tracks,
    slowest_calls,
    tracks_with,
    without_task_steps,
)
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace
from timeloom.formats.query.trees import Tree
from timeloom.formats.store.schema import RegionSums

_EXAMINED = 8  # Of a task's stretches of running.


@dataclass(slots=True)
class Child:
    name: str
    inclusive: int
    basis: str = "exact"  # Also that of its caller's exclusive time.


@dataclass(slots=True)
class Call:
    """Times are ns. The three states are None where the trace does not know them.

    With `suspended`, they make up the duration.
    """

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
    suspended: int = 0  # At an await or a greenlet's switch, while its thread did other things.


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


def duration_counts(trace: Trace, blocks: list[int], wanted: Flags, window: tuple[int, int]) -> Ints:
    """Each duration, in order, and how often it occurs: in all, on a task's lane, and as a generator's step.

    Many calls have few distinct durations.
    """
    counts = [no_rows(4)]
    for block in blocks:
        calls = without_task_steps(block_calls(trace, block, wanted, window))
        ones, on_lane = np.ones_like(calls[END]), trace.task_tracks[calls[TRACK]]
        counts.append(sum_by_key(np.array([calls[END] - calls[START], ones, on_lane, calls[STEP] != 0])))
        if len(counts) > 64:
            counts = [sum_by_key(joined(counts, 4))]
    return sum_by_key(joined(counts, 4))


def call_counts(trace: Trace, selection: Selection, wanted: Flags) -> tuple[int, int]:
    """How many calls of these regions were logged as they began, and how many were counted."""
    kinds = TrackKind.REGIONS, TrackKind.COUNTS
    tracks = (trace.apart_from_tasks(selection.tracks(trace, kind)) for kind in kinds)
    tables = (totals(trace, RegionSums, each, *selection.window) for each in tracks)
    logged, throttled = (int(rows.calls[wanted[rows.region]].sum()) for rows in tables)
    return logged, throttled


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


def _pause(trace: Trace, tree: Tree, inclusive: Ints, duration: int) -> Child | None:
    """The runtime's, if it took most of a call. Which callee it happened to come in says nothing."""
    regions, times = sum_by_key(np.array([tree.region, inclusive * (tree.recursive == 0)]))
    for region, time in np.array([regions, times])[:, 2 * times > duration].T.tolist():
        if trace.regions[region].is_pause:
            return Child(trace.regions[region].name, time)
    return None


def _callee_in_steps(trace: Trace, thread: int, region: int, stretches: Ints) -> Child | None:
    """What took the most time under a call of the region, in the longest of its own stretches of running."""
    spent = Counter[int]()
    for start, end in stretches[:2, np.argsort(stretches[0] - stretches[1])[:_EXAMINED]].T.tolist():
        tree, costs = path_costs(trace, Selection(TIME, start, end, [thread], as_logged=True))
        assert costs.inclusive is not None
        for node in np.flatnonzero((tree.region == region) & (2 * costs.inclusive > end - start))[-1:]:
            below = tree.parent == node
            spent.update(dict(zip(tree.region[below].tolist(), costs.inclusive[below].tolist(), strict=True)))
    basis = "exact" if stretches.shape[1] <= _EXAMINED else "estimated"
    return next(
        (Child(trace.regions[callee].name, time, basis) for callee, time in spent.most_common(1)), None
    )


def _as_task(trace: Trace, call: Call, track: int, depth: int, region: int) -> Call:
    """A lane has only the callees that were suspended. The others, and the states, are with its thread."""
    owner = trace.threads[trace.tracks[track].thread].owner
    assert owner is not None
    stretches = running_stretches(trace, track, call.start, call.start + call.duration)
    ran, states = int((stretches[1] - stretches[0]).sum()), states_within(trace, owner, *stretches[:2])
    call.tid, call.suspended = trace.threads[owner].tid, call.duration - ran
    known = ran and sum(states) >= 0.99 * ran
    call.running, call.blocked, call.preempted = states if known else (ran, None, None)
    if not costliest_callee(call) and any(metric.name == TIME for metric in trace.metrics):
        callee = _callee_in_steps(trace, owner, region, stretches[:, stretches[2] == depth + 1])
        if callee and callee.inclusive > (call.child.inclusive if call.child else 0):
            call.child, call.exclusive = callee, max(0, call.exclusive - callee.inclusive)
    return call


def explain(trace: Trace, row: Sequence[int]) -> Call:
    """Where the time of one call went. It is given as in a list of calls."""
    start, end, depth, region, unfinished, track = row[: TRACK + 1]
    index = trace.tracks[track].thread
    selection = Selection(trace.metrics[trace.tracks[track].metric].name, start, end, [index])
    tree, costs = path_costs(trace, replace(selection, as_logged=True))
    assert costs.inclusive is not None
    below = costs.inclusive * (tree.depth == depth + 1)
    child = None
    if below.any():
        child = Child(trace.regions[tree.region[below.argmax()]].name, int(below.max()))
    thread, exclusive = trace.threads[index], end - start - int(below.sum())
    child = _pause(trace, tree, costs.inclusive * (tree.depth > depth), end - start) or child
    if trace.counted_calls and exclusive > below.max(initial=0) and (tree.depth == depth).any():
        exclusive, child = _counted_callee(trace, selection, depth, region) or (exclusive, child)
    running, blocked, preempted = time_in_states(trace, index, start, end) or (None, None, None)
    who = thread.host, thread.pid, thread.tid
    call = Call(start, end - start, *who, running, blocked, preempted, bool(unfinished), exclusive, child)
    return _as_task(trace, call, track, depth, region) if trace.task_lanes[index] else call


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
    warnings = trace.warnings + _namesakes(trace, wanted, name)
    if not trace.knows_steps and (lanes := np.setdiff1d(tracks, trace.apart_from_tasks(tracks))).size:
        tracks = lanes
        warnings.append(f"Only the calls of {name} that were suspended are listed. The recording has all.")
    counts = duration_counts(trace, list(blocks_of_tracks(trace, tracks, wanted, window)), wanted, window)
    explained = [
        explain(trace, row) for row in slowest_calls(trace, tracks, wanted, window, slowest).T.tolist()
    ]
    listed, (logged, throttled) = int(counts[1].sum()), call_counts(trace, selection, wanted)
    unseen = max(0, logged + throttled - listed) if throttled and not counts[3].any() else 0
    p50, p90, p99 = (percentile(counts, percent, unseen) for percent in (50, 90, 99))
    result = Calls(name, "exact", listed, unseen, p50, p90, p99, percentile(counts, 100), warnings, explained)
    if counts[3].any():
        result.calls, result.throttled_calls, result.steps = logged, throttled, listed
        warnings.append(about_steps(name, listed))
        timed = trace.transfers.region[trace.transfers.kind == TransferKind.COUNTED]
        result.basis = "estimated" if throttled or wanted[timed].any() else "exact"
    elif throttled:
        result.basis = "estimated"
        warnings.append(coverage(trace, name, listed, unseen))
    return result
