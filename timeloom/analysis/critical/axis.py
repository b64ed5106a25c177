"""All threads' lives laid end to end, so that one sorted array of keys can hold the times of them all."""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from timeloom.formats.base.arrays import FOREVER, Flags, Ints
from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.model import NONE, STATE_REGIONS, State, TrackKind
from timeloom.formats.query.trace import Trace


class Axis:
    """Each thread's stretch runs from its time in `starts` to that in `ends`, and holds both."""

    def __init__(self, starts: Ints, ends: Ints) -> None:
        self.starts, self.ends = starts, ends
        lengths = ends - starts + 1
        if lengths.sum(dtype=np.float64) >= FOREVER:
            raise TimeloomError("the threads' lives add up to over a century. Choose a window with --from.")
        self.firsts = np.cumsum(lengths) - lengths
        self.lasts = self.firsts + lengths - 1
        self.shifts = self.firsts - starts

    def keys(self, threads: Ints | int, times: Ints) -> Ints:
        """A time outside its thread's stretch counts as the nearer end."""
        keys: Ints = times.clip(self.starts[threads], self.ends[threads]) + self.shifts[threads]
        return keys

    def threads(self, keys: Ints) -> Ints:
        threads: Ints = np.searchsorted(self.firsts, keys, "right") - 1
        return threads

    def times(self, keys: Ints) -> Ints:
        times: Ints = keys - self.shifts[self.threads(keys)]
        return times


class Spans(NamedTuple):
    """Stretches [start, end) of keys, in order and apart."""

    starts: Ints
    ends: Ints

    @classmethod
    def union(cls, starts: Ints, ends: Ints) -> Self:
        filled = starts < ends
        starts, ends = np.sort(starts[filled]), np.sort(ends[filled])
        apart = np.flatnonzero(starts[1:] > ends[:-1])
        return cls(np.append(starts[:1], starts[apart + 1]), np.append(ends[apart], ends[-1:]))

    def where(self, chosen: Flags | Ints) -> "Spans":
        return Spans(self.starts[chosen], self.ends[chosen])

    def around(self, keys: Ints) -> Ints:
        """For each key, the place of the span that holds it, or NONE."""
        places = np.searchsorted(self.starts, keys, "right") - 1
        return np.where(keys < np.append(self.ends, NONE)[places], places, NONE)

    def hold(self, keys: Ints) -> Flags:
        found: Flags = self.around(keys) != NONE
        return found


def track_of_each_thread(trace: Trace, kind: TrackKind, metrics: list[int]) -> Ints:
    """One track of this kind and of one of these metrics, or NONE."""
    rows, found = trace.track_rows, np.full(trace.thread_count, NONE)
    tracks = np.flatnonzero((rows.kind == kind) & np.isin(rows.metric, metrics))[::-1]
    found[rows.thread[tracks]] = tracks
    return found


def blocks_on(trace: Trace, axis: Axis, tracks: Ints) -> Iterator[tuple[int, int]]:
    """In the order of keys, each thread and each block of its track that touches its stretch."""
    index = trace.index
    blocks = np.flatnonzero((index.tier == 0) & np.isin(index.track, tracks))
    threads = trace.track_rows.thread[index.track[blocks]]
    near = (index.end[blocks] >= axis.starts[threads]) & (index.start[blocks] <= axis.ends[threads])
    order = np.argsort(threads[near], kind="stable")
    return zip(threads[near][order].tolist(), blocks[near][order].tolist(), strict=True)


class States:
    """What the scheduler did with the threads: from each of `keys` on, a State, or NONE if it is unknown."""

    def __init__(self, trace: Trace, axis: Axis) -> None:
        known = {region: state for state, region in enumerate(STATE_REGIONS)}
        of_code = np.full((len(trace.regions), 4), NONE, np.int8)
        of_code[:, 0] = [known.get(region, NONE) for region in trace.regions]
        tracks = track_of_each_thread(trace, TrackKind.STATES, [NONE])
        keys, states = [np.array([NONE])], [np.array([NONE], np.int8)]
        for thread, block in blocks_on(trace, axis, tracks):
            events, opened = trace.index.events(block, cached=False), trace.index.stack(block)[:1, 0]
            times = np.concatenate([trace.index.start[[block]], events.time, trace.index.end[[block]]])
            found = np.concatenate([of_code[opened, 0] if opened.size else [NONE], of_code.flat[events.code]])
            found = np.append(found, NONE if times[-1] <= axis.ends[thread] else found[-1])
            own = axis.keys(thread, times)
            last = np.append(own[1:] != own[:-1], True)
            keys.append(own[last])
            states.append(np.where(own == axis.lasts[thread], NONE, found)[last].astype(np.int8))
        all_keys, all_states = np.concatenate(keys), np.concatenate(states)
        last = np.append(all_keys[1:] != all_keys[:-1], True)
        all_keys, all_states = all_keys[last], all_states[last]
        changes = np.append(True, all_states[1:] != all_states[:-1])
        self.keys, self.states = all_keys[changes], all_states[changes]
        self.known: Flags = tracks != NONE  # For each thread.

    def spans(self, state: State) -> Spans:
        places = np.flatnonzero(self.states[:-1] == state)
        return Spans(self.keys[places], self.keys[places + 1])
