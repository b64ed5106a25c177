"""Each thread's time, given to the functions that spent it. docs/figures.md explains the rules.

A logged call's exclusive time, by its timestamps, also holds the counted calls below it and the probe's own
cost. Here it gives those up. No function gives more than it has, so a thread's total stays exact.
"""

import numpy as np

from timeloom.formats.base.arrays import Flags, Ints
from timeloom.formats.model import NONE, PROBE_INDEX, UNLOGGED, State, TrackKind, TransferKind
from timeloom.formats.profiles.corrections import READ_AHEAD_NS, corrections
from timeloom.formats.profiles.ledger import Ledger, Reals, ratio
from timeloom.formats.profiles.sampled_time import time_in_state
from timeloom.formats.profiles.totals import by_thread
from timeloom.formats.profiles.transfers import call_costs, times_counted_calls, transfers
from timeloom.formats.profiles.waiting import openmp_workers
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace
from timeloom.formats.store.schema import CountSums, PathSums, RegionSums

NEGLIGIBLE = 0.01  # A smaller share of a time is left in it, and the time is called exact.

_TIMED = TransferKind.COUNTED, TransferKind.PROBE


class Accounts:
    """Arrays without a comment have a figure for each line of `ledger`, which pairs threads with regions."""

    def __init__(self, trace: Trace, selection: Selection) -> None:
        self._trace, self._selection = trace, selection
        self.costs = call_costs(trace)
        self.outside = trace.regions.index(UNLOGGED)
        self.moves = moves = transfers(trace, selection, self.outside)
        self.threads = np.flatnonzero(
            np.bincount(trace.track_rows.thread[selection.tracks(trace)])
        )  # That log.
        self._sources = np.array([moves.thread, moves.source_region])
        takers = np.where(moves.region == NONE, PROBE_INDEX, moves.region)
        self.targets = np.array([moves.thread, takers])  # For each move.
        loggers, logged = by_thread(trace, RegionSums, selection, TrackKind.REGIONS)
        counters, counted = by_thread(trace, CountSums, selection, TrackKind.COUNTS)
        pairs = np.array([loggers, logged.region]), np.array([counters, counted.region])
        ours = self.of_threads(PROBE_INDEX), self.of_threads(self.outside)
        self.ledger = ledger = Ledger(*pairs, self._sources, self.targets, *ours)
        calls, self.gross, self.inclusive, callees = (
            ledger.counts(pairs[0], column)
            for column in (logged.calls, logged.exclusive, logged.inclusive, logged.callees)
        )
        self.counted_calls = ledger.counts(pairs[1], counted.calls)
        self.calls = calls + self.counted_calls
        threads, paths = by_thread(trace, PathSums, selection, TrackKind.COUNTS)
        self.counted_paths = np.array([threads, paths.path, paths.calls])

        start, end = trace.lifetimes[:, self.threads].clip(*selection.window)
        self.unlogged = (end - start - self._by_thread(self.gross)).clip(0)  # For each of `threads`.
        for times in (self.gross, self.inclusive):
            times[ledger.lines(ours[1])] += self.unlogged

        # Half of what a call costs falls in the function, and half in its caller.
        hooks = (calls + callees) * self.costs.logged[ledger.keys] / 2
        callers = np.array([counters, np.where(counted.caller == NONE, self.outside, counted.caller)])
        self.estimated: Flags = (
            (self.counted_calls + ledger.counts(callers, counted.calls) > 0)
            | (ledger.sums(self._sources, np.isin(moves.kind, _TIMED).astype(float)) > 0)
            | (hooks > NEGLIGIBLE * self.gross) & (self.gross > 0)
            | (ledger.keys == PROBE_INDEX)
        )
        self._stalled = np.minimum(self._moved(TransferKind.STALL), self.gross)
        # The share of `hooks` that it can give up.
        self.logged_share = np.minimum(1, ratio(self.gross - self._stalled, hooks)) * self.estimated
        self._held = (self.gross - self._stalled - hooks * self.logged_share).clip(0)
        excluded = (moves.kind == TransferKind.PROBE) & (moves.region != NONE)
        self.granted, self._kept = self._grant(ledger.sums(callers, counted.calls), excluded)
        self.gained = self.granted * (moves.kind == TransferKind.COUNTED)  # For each move, as is `granted`.
        self.unseen = self.granted * excluded * self.costs.excluded  # Likewise.
        self.net, self.counted_share = self._net()
        self.waiting = self._waiting()
        self.corrections = self._corrections(hooks * self.logged_share, self.granted * excluded)
        self.net = self.net + self.corrections

    def of_threads(self, key: int) -> Ints:
        return np.array([self.threads, np.full(self.threads.size, key)])

    def _by_thread(self, figures: Ints) -> Ints:
        """Sums for each of `threads`."""
        sums = np.zeros(self._trace.thread_count, np.int64)
        np.add.at(sums, self.ledger.threads, figures)
        found: Ints = sums[self.threads]
        return found

    def _moved(self, *kinds: TransferKind) -> Reals:
        return self.ledger.sums(self._sources, self.moves.time * np.isin(self.moves.kind, kinds))

    def _hooks_share(self, calls: Reals, hooks: Reals) -> Reals:
        """The share of the beats' `hooks` that was really theirs, for so many counted calls below each line.

        After a long stretch of work the CPU runs a hook while it waits, and beats that fall in it mislead.
        Such a call costs anything from nothing to what calibration found, so it is charged the middle.
        """
        known = self._trace.run.call_costs
        middle = max(0, known.get("native counted", np.inf) - known.get("native hooks", 0)) / 2
        sparse = np.minimum(1, ratio(self._held - self._moved(TransferKind.PROBE), calls * READ_AHEAD_NS))
        share: Reals = 1 - sparse.clip(0) * (1 - ratio(calls, hooks) * min(middle, hooks.sum())).clip(0)
        return share

    def _grant(self, calls: Reals, excluded: Flags) -> tuple[Reals, Reals]:
        """What each move takes from its source, and what each line keeps. Beats can claim too much."""
        kinds, sources = self.moves.kind, self.ledger.lines(self._sources)
        claimed, of_hooks = self._moved(*_TIMED), (kinds == TransferKind.PROBE) & ~excluded
        share, hooks = (
            np.minimum(1, ratio(self._held, claimed)),
            self.ledger.sums(self._sources, self.moves.time * of_hooks),
        )
        # What the hooks give back goes to the others in proportion.
        probe = share * self._hooks_share(calls, hooks)
        share *= ratio(self._held - hooks * probe, self._held - hooks * share)
        shares = np.select(
            [of_hooks, np.isin(kinds, _TIMED)], [probe[sources], share[sources]], kinds == TransferKind.STALL
        )
        return self.moves.time * shares, (self._held - (claimed - hooks) * share - hooks * probe).clip(0)

    def _of_counted_calls(self, each: Reals) -> Reals:
        """The sum of a figure of each region, over the counted calls that each line makes or takes."""
        (threads, paths, calls), tree = self.counted_paths, self._trace.paths
        called = tree.parent[paths] != NONE
        callers = np.array([threads, tree.region[tree.parent[paths]]])[:, called]
        made = self.ledger.sums(callers, (calls * each[tree.region[paths]])[called])
        sums: Reals = self.counted_calls * each[self.ledger.keys] + made
        return sums

    def _net(self) -> tuple[Ints, Reals]:
        """Each line's own time, and the share that it could give up of what hooks cost beyond transfers."""
        own = self._kept + self.ledger.sums(self.targets, self.gained)
        hooks = self._of_counted_calls(self.costs.counted / 2) + self.ledger.sums(self.targets, self.unseen)
        self.estimated |= hooks > 0
        changed = self.estimated | (own != self.gross)
        net = np.where(changed, (own - hooks).clip(0).astype(np.int64), self.gross)
        net[self.ledger.lines(self.of_threads(PROBE_INDEX))] += self._by_thread(self.gross - net)
        return net, np.minimum(1, ratio(own, hooks))

    def _off_cpu(self) -> Reals:
        """Without brief preemptions. What no call accounts for lies outside them."""
        trace, long = self._trace, self._moved(TransferKind.OFF_CPU, TransferKind.PREEMPTED)
        placed = long + self._moved(TransferKind.INTERRUPTED)
        known = time_in_state(trace, self._selection, State.BLOCKED, State.PREEMPTED)[self.threads]
        rest = (known - self._by_thread(placed.astype(np.int64))).clip(0)
        rest = np.where(openmp_workers(trace)[self.threads], self.unlogged, rest)
        return long + self.ledger.sums(self.of_threads(self.outside), rest)

    def _waiting(self) -> Ints:
        """A long wait makes a counted call a logged one. So the logged call has the rest, if it can."""
        kept, sources = self._kept, self.ledger.lines(self._sources)
        interrupted = np.minimum(1, ratio(self._moved(TransferKind.INTERRUPTED), self.gross - self._stalled))
        wanted = kept * interrupted + (self._off_cpu() - self._stalled).clip(0)
        passed_on = np.minimum(1, interrupted + ratio((wanted - kept).clip(0), self._held - kept))
        waited = np.minimum(kept, wanted) + self.ledger.sums(self.targets, self.gained * passed_on[sources])
        waiting: Ints = np.minimum(np.rint(waited).astype(np.int64), self.net) * (
            self.ledger.keys != PROBE_INDEX
        )
        return waiting

    def _corrections(self, logged_hooks: Reals, excluded_hooks: Reals) -> Ints:
        """`excluded_hooks` are for each move."""
        trace, ledger, ours = self._trace, self.ledger, self.ledger.lines(self.of_threads(PROBE_INDEX))
        excluded = ledger.sums(self.targets, excluded_hooks) / (
            trace.run.call_costs.get("native counted") or np.inf
        )
        calls = self._of_counted_calls(np.ones(len(trace.regions))) + excluded
        work = (self.net - self.waiting).astype(float)
        work[ours] -= self._by_thread(self._stalled.astype(np.int64))
        doubt = calls * READ_AHEAD_NS + logged_hooks
        if not times_counted_calls(trace):  # Their times were mere guesses.
            doubt = np.where(calls > 0, np.maximum(doubt, work), doubt)
        found = corrections(trace, self._selection, ledger, work.clip(0), doubt * self.estimated)
        changes: Ints = np.floor(found * (ledger.keys != PROBE_INDEX)).astype(np.int64)
        np.maximum(changes, self.waiting - self.net, out=changes)
        changes[ours] = -self._by_thread(changes)
        return changes
