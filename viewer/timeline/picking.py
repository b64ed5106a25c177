"""The slices that a user can pick: calls, marks, and runs of samples.

The page names a slice by its thread, depth, region, start and end, and whether it is sampled.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from timeloom.formats.base.arrays import Flags, Ints
from timeloom.formats.model import NONE, TrackKind
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace
from timeloom.viewer.timeline.tracks import usual_period

_RUN_BLOCKS = 32  # A run of samples is followed through so many blocks each way.


@dataclass(frozen=True)
class Run:
    """Consecutive samples. `start` and `end` add the half period that the outer ones stand for."""

    first: int
    last: int
    start: int
    end: int
    samples: int
    cut: bool


def tracks_of(trace: Trace, thread: int, kind: TrackKind, metric: str | None = None) -> list[int]:
    """A thread's tracks of a kind. The first is the one that the timeline draws."""
    tracks: list[int] = Selection(threads=[thread]).tracks(trace, kind).tolist()
    if kind == TrackKind.SAMPLES:
        tracks.sort(key=lambda track: trace.metrics[trace.tracks[track].metric].name != metric)
    return [track for track in tracks if trace.tracks[track].count]


def run_around(trace: Trace, track: int, time: int, belongs: Callable[[Ints], Flags]) -> Run:
    """The samples around the one at `time` whose stacks belong, up to a pause of the thread."""
    index = trace.index
    blocks = index.tiers(track)[0]
    home = max(int(np.searchsorted(index.start[blocks], time, "right")) - 1, 0)
    near = index.samples(int(blocks[home]))
    period = usual_period(trace, track, near.time, near.value)

    def follow(some: Ints, step: int) -> tuple[int, int, bool]:
        edge, count = time, 0
        for block in some[:_RUN_BLOCKS].tolist():
            samples = index.samples(block)
            times, stacks = samples.time[::step], samples.stack[::step]
            beyond = (times - time) * step > 0
            times, stacks = times[beyond], stacks[beyond]
            joined = belongs(stacks) & (np.diff(times, prepend=edge) * step <= period * 3 // 2)
            taken = int(np.append(joined, False).argmin())
            edge, count = int(times[taken - 1]) if taken else edge, count + taken
            if taken < times.size:
                return edge, count, False
        return edge, count, some.size > _RUN_BLOCKS

    first, before, cut_before = follow(blocks[home::-1], -1)
    last, after, cut_after = follow(blocks[home:], 1)
    start, end = max(first - period // 2, 0), min(last + (period + 1) // 2, trace.duration)
    return Run(first, last, start, end, before + 1 + after, cut_before or cut_after)


def run_starts(trace: Trace, track: int, blocks: list[int], keys: Ints) -> Ints:
    """The first times of the runs of samples whose stacks have one key, other than NONE."""
    found, time, key = [np.empty(0, np.int64)], 0, NONE
    for block in blocks:
        samples = trace.index.samples(block)
        period, own = usual_period(trace, track, samples.time, samples.value), keys[samples.stack]
        apart = (np.diff(own, prepend=key) != 0) | (np.diff(samples.time, prepend=time) > period * 3 // 2)
        found.append(samples.time[apart & (own != NONE)])
        time, key = samples.time[-1], own[-1]
    return np.concatenate(found)


def sample_frames(trace: Trace, stack: int, depth: int, below: int) -> list[tuple[int, int | None]]:
    """A sample's stack nodes, root first, each with the level at which it hangs, if it does."""
    nodes = trace.stacks.nodes_of(stack)
    above = len(nodes) - below
    return [(node, depth + place - above if place >= above else None) for place, node in enumerate(nodes)]


def named_slice(thread: int, depth: int, region: int, start: int, end: int, sampled: bool) -> dict[str, Any]:
    return {
        "thread": thread,
        "depth": depth,
        "region": region,
        "start": start,
        "end": end,
        "sampled": sampled,
    }
