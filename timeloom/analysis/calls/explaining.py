"""Where the time of many single calls went, as columns. Each block is read once for all calls in it."""

import numpy as np

from timeloom.analysis.calls.counted import CountedCalls, OwnClock
from timeloom.analysis.calls.states import COVERED, states_within, time_in_states
from timeloom.analysis.calls.tasks import callees_in_steps, running_stretches
from timeloom.formats.base.arrays import Flags, Ints, joined, no_rows, sum_by_key
from timeloom.formats.model import NONE
from timeloom.formats.profiles.totals import totals
from timeloom.formats.query.arguments import block_arguments, call_strings
from timeloom.formats.query.nests import Nest, PathIndex, grouped, paths_at
from timeloom.formats.query.occurrences import (
    BLOCK,
    CALLED,
    DEPTH,
    END,
    ENTERED,
    LEFT,
    START,
    TRACK,
    owner_track,
    task_starts,
)
from timeloom.formats.query.trace import Trace
from timeloom.formats.store.schema import PathSums


def argument_strings(trace: Trace, calls: Ints) -> Ints:
    """For matches that begin in one block, the strings of their enters and of their leaves, or NONE."""
    strings, block = np.full((2, calls.shape[1]), NONE), int(calls[BLOCK, 0])
    if trace.index.nodes.arguments[block]:
        strings = np.append(block_arguments(trace, block), NONE)[calls[[ENTERED, LEFT]]]
    for place in np.flatnonzero(calls[LEFT] == NONE).tolist():
        for leave in call_strings(trace, *calls[[TRACK, START, END, DEPTH, CALLED], place].tolist())[1:]:
            strings[1, place] = leave
    return strings


def _pauses(trace: Trace) -> Flags:
    return trace.remembered("pauses", None, lambda: np.array([region.is_pause for region in trace.regions]))


def _inside_block(trace: Trace, nest: Nest, calls: Ints) -> tuple[Ints, Ints]:
    """Rows of a call's place, a region and its time: of its callees, and of the pauses anywhere below it."""
    ended, durations = np.flatnonzero(calls[LEFT] != NONE), nest.calls[END] - nest.calls[START]
    owners = np.full(durations.size + 1, NONE)
    owners[nest.places(calls[:, ended])] = ended
    callees = np.array([owners[nest.parents], nest.calls[CALLED], durations])
    paused, pauses = np.flatnonzero(_pauses(trace)[nest.calls[CALLED]]), []
    for region, chosen in grouped(nest.calls[CALLED, paused]):
        edges = np.searchsorted(
            nest.calls[ENTERED, paused[chosen]], calls[[ENTERED, LEFT]][:, ended], "right"
        )
        before = np.append(0, np.cumsum(durations[paused[chosen]]))[edges]
        pauses.append(np.array([ended, np.full(ended.size, region), before[1] - before[0]]))
    return callees[:, callees[0] != NONE], joined(pauses, 3)


def _from_summaries(trace: Trace, call: Ints, place: int) -> tuple[Ints, Ints]:
    """The same for a call that outlasts its block, however many more it covers."""
    sums = totals(trace, PathSums, call[TRACK : TRACK + 1], int(call[START]), int(call[END]))
    tree, nodes = trace.paths.part(sums.path)
    own = np.zeros((1, len(tree)), np.int64)
    own[0, nodes] = sums.exclusive
    rows = np.array([np.full(len(tree), place), tree.region, tree.subtree_sums(own)[0]])
    paused = _pauses(trace)[tree.region] & (tree.depth > call[DEPTH]) & (tree.recursive == 0)
    return rows[:, tree.depth == call[DEPTH] + 1], sum_by_key(rows[:, paused], keys=2)


class Explained:
    """For a list of matches. Each array has a figure for each call, and NONE means unknown or none."""

    def __init__(self, trace: Trace, calls: Ints) -> None:
        self._trace, self.calls, self.known = trace, calls, PathIndex()
        size, self._windows = calls.shape[1], calls[START : END + 1]
        self.durations = calls[END] - calls[START]
        self.exclusive = self.durations.copy()
        self.paths, self.callee = np.full((2, size), NONE)  # The first are of `known`.
        self.callee_time, self.suspended = np.zeros((2, size), np.int64)
        self.estimated = np.zeros(size, np.bool_)  # Whether the callee's time, and so the exclusive one, is.
        self.states, self.strings = np.full((3, size), NONE), np.full((2, size), NONE)
        lanes: dict[int, list[Ints]] = {}
        for block, places in grouped(calls[BLOCK]):
            track = trace.tracks[trace.index.track[block]]
            self._read_block(block, places)
            if (owner := trace.threads[track.thread].owner) is not None and trace.task_lanes[track.thread]:
                lanes.setdefault(owner, []).append(places)
            else:
                self._add_states(track.thread, places)
        for owner, groups in lanes.items():
            self._add_tasks(owner, groups)

    def _offer(self, callees: Ints) -> None:
        """Rows of a call's place, a callee and its time. Each call keeps the costliest so far."""
        callees = callees[:, callees[2] > self.callee_time[callees[0]]]
        callees = callees[:, np.lexsort((-callees[2], callees[0]))]
        places, regions, times = callees[:, np.diff(callees[0], prepend=NONE) != 0]
        self.callee[places], self.callee_time[places] = regions, times

    def _read_block(self, block: int, places: Ints) -> None:
        trace, calls = self._trace, self.calls[:, places]
        nest = Nest(trace, block)
        self.paths[places] = nest.paths(nest.places(calls), self.known)
        self.strings[:, places] = argument_strings(trace, calls)
        outlasting = np.flatnonzero(calls[LEFT] == NONE).tolist()
        parts = [
            _inside_block(trace, nest, calls),
            *(_from_summaries(trace, calls[:, n], n) for n in outlasting),
        ]
        callees, pauses = (np.hstack(rows) for rows in zip(*parts, strict=True))
        callees = sum_by_key(callees, keys=2)
        callees[0], pauses[0] = places[callees[0]], places[pauses[0]]
        np.subtract.at(self.exclusive, callees[0], callees[2])
        self._offer(callees)
        if trace.counted_calls and not trace.task_tracks[calls[TRACK, 0]]:
            self._add_counted(places[self.exclusive[places] > self.callee_time[places]], callees)
        # Which callee a pause of the runtime happened to come in says nothing.
        paused, regions, times = pauses[:, 2 * pauses[2] > self.durations[pauses[0]]]
        self.callee[paused], self.callee_time[paused] = regions, times

    def _add_counted(self, places: Ints, logged: Ints) -> None:
        """For calls of one thread whose own time, as logged, exceeds that of any callee."""
        if not places.size:
            return
        counted, thread = (
            CountedCalls.of(self._trace),
            self._trace.tracks[self.calls[TRACK, places[0]]].thread,
        )
        spread = counted.times(thread, self._windows[:, places])
        callers, clock = set(spread.caller.tolist()), OwnClock(self._trace, int(self.calls[TRACK, places[0]]))
        for path, chosen in grouped(self.paths[places]):
            own = places[chosen]
            if self.calls[CALLED, own[0]] not in callers:
                continue
            if (stored := counted.stored_path(self.known.regions_of(path))) == NONE:
                continue
            taken, callees = counted.below(clock, spread, stored, self._windows[:, own])
            share, before = np.minimum(1, self.exclusive[own] / taken.clip(1)), self.callee_time[own]
            rows = [no_rows(3)]
            for region, times in callees.items():
                net = np.minimum(np.rint(times * share).astype(np.int64), self.exclusive[own])
                rows.append(np.array([own, np.full(own.size, region), net]))
                rows.append(logged[:, (logged[1] == region) & np.isin(logged[0], own)])
            self._offer(sum_by_key(np.hstack(rows), keys=2))
            changed = self.callee_time[own] > before
            self.estimated[own] = changed
            self.exclusive[own] -= np.rint(taken * share * changed).astype(np.int64)

    def _add_states(self, thread: int, places: Ints) -> None:
        ended = self.calls[LEFT, places] != NONE
        for place in places[~ended].tolist():
            self.states[:, place] = (
                time_in_states(self._trace, thread, *self._windows[:, place].tolist()) or NONE
            )
        spent = states_within(self._trace, thread, self._windows[:, places[ended]])
        known = spent.any(axis=0) & (spent.sum(axis=0) >= COVERED * self.durations[places[ended]])
        self.states[:, places[ended]] = np.where(known, spent, NONE)

    def _add_tasks(self, owner: int, groups: list[Ints]) -> None:
        """Each group begins in one block of a lane. All lanes of a thread share one reading of it."""
        trace, places, parts, began = self._trace, np.concatenate(groups), [], []
        for group in groups:
            parts.append(running_stretches(trace, self.calls[:, group]))
            parts[-1][3] = group[parts[-1][3]]
            began.append(task_starts(trace, int(self.calls[BLOCK, group[0]]))[self.calls[ENTERED, group]])
        starts, ends, depths, owners = stretches = joined(parts, 4)
        nothing = np.vstack([places, np.zeros((4, places.size), np.int64)])
        spent = np.vstack([owners, ends - starts, states_within(trace, owner, stretches[:2])])
        ordered, ran, *states = sum_by_key(np.hstack([nothing, spent]))
        known = (ran > 0) & (np.sum(states, axis=0) >= COVERED * ran)
        self.states[:, ordered] = np.where(known, states, [ran, 0 * ran + NONE, 0 * ran + NONE])
        self.suspended[ordered] = self.durations[ordered] - ran
        if (track := owner_track(trace, int(self.calls[TRACK, places[0]]))) == NONE:
            return
        innermost = np.array([starts, ends, owners, self.calls[CALLED, owners]])
        callees = callees_in_steps(trace, track, innermost[:, depths == self.calls[DEPTH, owners] + 1])
        np.subtract.at(self.exclusive, callees[0], callees[2])
        self._offer(callees)
        pairs = (paths_at(trace, track, np.concatenate(began), self.known) + 1) << 32 | self.paths[places]
        for pair, chosen in grouped(pairs):
            self.paths[places[chosen]] = self.known.joined((pair >> 32) - 1, pair & 0xFFFFFFFF)
