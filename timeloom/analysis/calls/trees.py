"""All that one call did: its callees, with repeated ones folded, and the counted and sampled ones."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from timeloom.analysis.calls.counted import CountedCalls, OwnClock
from timeloom.analysis.calls.explaining import argument_strings
from timeloom.analysis.calls.listing import arguments
from timeloom.analysis.calls.tasks import calls_in_stretches, running_stretches
from timeloom.formats.base.arrays import FOREVER, Ints
from timeloom.formats.model import NONE, Basis
from timeloom.formats.profiles.sampled_time import cpu_samples
from timeloom.formats.query.nests import Nest, PathIndex, blocks_touching, grouped, paths_at
from timeloom.formats.query.occurrences import (
    BLOCK,
    CALLED,
    DEPTH,
    END,
    ENTERED,
    START,
    TRACK,
    owner_track,
)
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace

_LONGEST = 3  # Of folded calls, so many are given with their arguments.


@dataclass(slots=True)
class Single:
    start: int
    duration: int
    args: dict[str, Any]


@dataclass(slots=True)
class Branch:
    """The calls of one function along one path below a call. Times are ns."""

    name: str
    depth: int  # 0 for the call itself.
    start: int | None  # Of the first that was logged.
    calls: int | None  # Unknown where only samples saw it.
    inclusive: int
    exclusive: int  # Outside logged and counted callees. What samples saw is a part of it.
    basis: Basis
    samples: int | None
    longest: list[Single]  # Those of its longest calls that have arguments.


@dataclass(slots=True, eq=False)
class _Node:
    children: dict[int, "_Node"] = field(default_factory=dict)  # By region.
    start: int = FOREVER
    calls: int = 0
    time: int = 0  # Inclusive, of the logged calls.
    longest: list[tuple[int, int, int, int]] = field(default_factory=list)  # Duration, start and two strings.
    counted: bool = False
    counted_calls: float = 0
    counted_time: float = 0  # Inclusive.
    samples: int = 0  # These two are inclusive too.
    sampled_time: float = 0

    def below(self, region: int) -> "_Node":
        return self.children.get(region) or self.children.setdefault(region, _Node())


class _Grower:
    def __init__(self, trace: Trace, call: Ints) -> None:
        self._trace, self._call, self._known, self.root = trace, call, PathIndex(), _Node()
        nest = Nest(trace, int(call[BLOCK]))
        self._anchor = self._known.regions_of(int(nest.paths(nest.places(call[:, None]), self._known)[0]))
        self._on_lane = bool(trace.task_tracks[call[TRACK]])

    def _nodes(self, regions: tuple[int, ...] | list[int]) -> list[_Node]:
        """From the call's own down, or none for a path that is not below it.

        On its thread, a task's steps have further callers.
        """
        size, regions = len(self._anchor), tuple(regions)
        for first in range(len(regions) - size + 1 if self._on_lane else 1):
            if regions[first : first + size] == self._anchor:
                nodes = [self.root]
                for region in regions[first + size :]:
                    nodes.append(nodes[-1].below(region))
                return nodes
        return []

    def _add_logged(self, nest: Nest, places: Ints) -> None:
        if not places.size:
            return
        calls = nest.calls[:, places]
        durations, strings = calls[END] - calls[START], argument_strings(self._trace, calls)
        for path, chosen in grouped(nest.paths(places, self._known)):
            for node in self._nodes(self._known.regions_of(path))[-1:]:
                node.start = min(node.start, int(calls[START, chosen[0]]))
                node.calls, node.time = node.calls + chosen.size, node.time + int(durations[chosen].sum())
                best = chosen[np.argsort(-durations[chosen], kind="stable")[:_LONGEST]]
                rows = np.array([durations[best], calls[START, best], *strings[:, best]]).T.tolist()
                node.longest = sorted([*node.longest, *map(tuple, rows)], key=lambda row: -row[0])[:_LONGEST]

    def _add_own_track(self) -> None:
        call, block = self._call, int(self._call[BLOCK])
        while block != NONE:
            nest = Nest(self._trace, block)
            if block == call[BLOCK]:
                itself = int(np.searchsorted(nest.calls[ENTERED], call[ENTERED]))
                first, after = itself, itself + 1
            else:
                first = after = nest.opened
            beyond = np.flatnonzero(nest.calls[DEPTH, after:] <= call[DEPTH])
            self._add_logged(nest, np.arange(first, after + beyond[0] if beyond.size else nest.parents.size))
            over = beyond.size or self._trace.index.end[block] > call[END]
            block = NONE if over else self._trace.index.following(block)

    def _add_counted(self, thread: int, track: int, windows: Ints) -> None:
        counted, clock = CountedCalls.of(self._trace), OwnClock(self._trace, track)
        for timed, spread in enumerate((counted.calls(thread, windows), counted.times(thread, windows))):
            for key, chosen in grouped((spread.path + 1) << 32 | spread.caller + 1):
                regions, caller = self._trace.paths.regions_of((key >> 32) - 1), (key & 0xFFFFFFFF) - 1
                nodes, part = self._nodes(regions), spread.where(chosen)
                # Only a logged caller that this call reached can have made them. Its time holds theirs.
                above = (n for n in range(1, len(nodes)) if regions[-n - 1] == caller and nodes[-n - 1].calls)
                if not (levels := next(above, 0)):
                    continue
                if figure := float(clock.shares(part, regions[:-levels], windows).of(part.figure).sum()):
                    nodes[-1].counted_calls += figure * (not timed)
                    for node in nodes[-levels:]:
                        node.counted, node.counted_time = True, node.counted_time + figure * timed

    def _add_sampled(self, thread: int, track: int, windows: Ints) -> None:
        trace = self._trace
        if not (sampled := cpu_samples(trace, Selection(threads=[thread]))):
            return
        for series in sampled[0].tracks(trace).tolist():
            for block, _ in blocks_touching(trace, series, *windows):
                rows = trace.index.samples(block)
                within = np.searchsorted(windows[0], rows.time, "right") - 1
                rows = rows.where((within != NONE) & (rows.time < windows[1, within]) & (rows.below > 0))
                callers = paths_at(trace, track, rows.time, self._known)
                for key, chosen in grouped((callers + 1) << 32 | rows.stack):
                    frames = trace.stacks.regions_of(key & 0xFFFFFFFF)[-int(rows.below[chosen[0]]) :]
                    for node in self._nodes(self._known.regions_of((key >> 32) - 1))[-1:]:
                        self._hang(node, frames, chosen.size, float(rows.value[chosen].sum()) * sampled[1])

    @staticmethod
    def _hang(node: _Node, frames: list[int], samples: int, time: float) -> None:
        for region in frames:
            node = node.below(region)
            node.samples, node.sampled_time = node.samples + samples, node.sampled_time + time

    def grow(self) -> None:
        trace, call = self._trace, self._call
        track, windows = int(call[TRACK]), call[START : END + 1, None]
        self._add_own_track()
        if self._on_lane:
            track, windows = owner_track(trace, track), running_stretches(trace, call[:, None])[:2]
            if track == NONE or not windows.size:
                return
            # With no Step, the thread's steps would be counted beside the lane's whole calls.
            for nest, places, _ in calls_in_stretches(trace, track, windows) if trace.knows_steps else ():
                self._add_logged(nest, places)
        thread = trace.tracks[track].thread
        if trace.counted_calls:
            self._add_counted(thread, track, windows)
        self._add_sampled(thread, track, windows)


def _fitted(node: _Node, room: float) -> dict[int, float]:
    """By region, the time of its counted callees. Estimates never take more than the `room` that is left."""
    wanted = sum(child.counted_time for child in node.children.values())
    share = min(1, max(0, room) / wanted) if wanted else 0
    return {region: child.counted_time * share for region, child in node.children.items()}


def _branches(trace: Trace, root: _Node, region: int) -> Iterator[Branch]:
    pending = [(region, root, 0, 0.0)]
    while pending:
        region, node, depth, counted = pending.pop()
        logged = sum(child.time for child in node.children.values())
        inclusive, calls = node.time + round(counted), node.calls + round(node.counted_calls)
        shares = _fitted(node, inclusive - logged)
        exclusive = max(0, inclusive - logged - round(sum(shares.values())))
        name, start = trace.regions[region].name, node.start if node.calls else None
        if node.calls or node.counted:
            basis: Basis = "estimated" if node.counted else "exact"
            rows = np.array(node.longest, np.int64).reshape(-1, 4).T
            singles = map(Single, rows[1].tolist(), rows[0].tolist(), arguments(trace, rows[2:]))
            longest = [each for each in singles if each.args]
            yield Branch(name, depth, start, calls, inclusive, exclusive, basis, None, longest)
        elif not node.samples:
            continue
        else:
            own = node.sampled_time - sum(child.sampled_time for child in node.children.values())
            yield Branch(
                name, depth, None, None, round(node.sampled_time), round(own), "sampled", node.samples, []
            )
        order = sorted(
            node.children.items(), key=lambda c: (c[1].start, -c[1].counted_time, -c[1].sampled_time)
        )
        pending += [(callee, child, depth + 1, shares[callee]) for callee, child in reversed(order)]


def call_tree(trace: Trace, call: Ints) -> list[Branch]:
    """For one of a list of matches, depth first. Logged callees come in the order of their first calls."""
    grower = _Grower(trace, call)
    grower.grow()
    return list(_branches(trace, grower.root, int(call[CALLED])))
