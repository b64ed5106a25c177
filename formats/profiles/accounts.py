"""Each thread's time, given to the functions that spent it. docs/figures.md explains the rules.

A logged call's exclusive time, by its timestamps, also holds the counted calls below it and the probe's own
cost. Here it gives those up. No function gives more than it has, so a thread's total stays exact.
"""

import numpy as np

from timeloom.formats.arrays import Flags, Ints
from timeloom.formats.model import NONE, PROBE_INDEX, UNLOGGED, State, TrackKind, TransferKind
from timeloom.formats.profiles.ledger import Ledger, Reals, ratio
from timeloom.formats.profiles.sampled_time import time_in_state
from timeloom.formats.profiles.transfers import by_thread, call_costs, transfers
from timeloom.formats.profiles.waiting import openmp_workers
from timeloom.formats.selection import Selection
from timeloom.formats.trace import Trace

NEGLIGIBLE = 0.01  # A smaller share of a time is left in it, and the time is called exact.

_TIMED = TransferKind.COUNTED, TransferKind.PROBE


class Accounts:
    """Arrays without a comment have a figure for each line of `ledger`, which pairs threads with regions."""

    def __init__(self, trace: Trace, selection: Selection) -> None:
        self._trace, self._selection = trace, selection
        self.costs = call_costs(trace)
        self.moves = moves = transfers(trace, selection, self.costs)
        self.outside = trace.regions.index(UNLOGGED)
        self.threads = np.unique(trace.track_rows[0, selection.tracks(trace)])  # Those that log.
        self._sources = np.array([moves.thread, moves.source_region])
        self.targets = np.array(
            [moves.thread, np.where(moves.region == NONE, PROBE_INDEX, moves.region)]
        )  # For each move.
        logged = by_thread(trace, "regions", selection, TrackKind.REGIONS)
        counted = by_thread(trace, "unlogged", selection, TrackKind.COUNTS)
        ours = self.of_threads(PROBE_INDEX), self.of_threads(self.outside)
        self.ledger = ledger = Ledger(logged[:2], counted[:2], self._sources, self.targets, *ours)
        calls, self.gross, self.inclusive, callees = (
            ledger.counts(logged[:2], column) for column in logged[2:6]
        )
        self.counted_calls = ledger.counts(counted[:2], counted[3])
        self.calls = calls + self.counted_calls
        self.counted_paths = by_thread(trace, "paths", selection, TrackKind.COUNTS)[:3]

        start, end = trace.lifetimes[:, self.threads].clip(*selection.window)
        self.unlogged = (end - start - self._by_thread(self.gross)).clip(0)  # For each of `threads`.
        for times in (self.gross, self.inclusive):
            times[ledger.lines(ours[1])] += self.unlogged

        # Half of what a call costs falls in the function, and half in its caller.
        hooks = (calls + callees) * self.costs.logged[ledger.keys] / 2
        callers = np.array([counted[0], np.where(counted[2] == NONE, self.outside, counted[2])])
        self.estimated: Flags = (
            (self.counted_calls + ledger.counts(callers, counted[3]) > 0)
            | (ledger.sums(self._sources, np.isin(moves.kind, _TIMED).astype(float)) > 0)
            | (hooks > NEGLIGIBLE * self.gross) & (self.gross > 0)
            | (ledger.keys == PROBE_INDEX)
        )
        self._stalled = np.minimum(self._moved(TransferKind.STALL), self.gross)
        self.logged_share = (
            np.minimum(1, ratio(self.gross - self._stalled, hooks)) * self.estimated
        )  # Of `hooks`.
        self._held = (self.gross - self._stalled - hooks * self.logged_share).clip(0)
        self.granted, self._kept = self._grant()
        self.gained = self.granted * (moves.kind == TransferKind.COUNTED)  # For each move, as is `granted`.
        excluded = (moves.kind == TransferKind.PROBE) & (moves.region != NONE)
        self.unseen = self.granted * excluded * self.costs.excluded  # Likewise.
        self.net, self.counted_share = self._net()
        self.waiting = self._waiting()

    def of_threads(self, key: int) -> Ints:
        return np.array([self.threads, np.full(self.threads.size, key)])

    def _by_thread(self, figures: Ints) -> Ints:
        """Sums for each of `threads`."""
        sums = np.zeros(len(self._trace.threads), np.int64)
        np.add.at(sums, self.ledger.threads, figures)
        found: Ints = sums[self.threads]
        return found

    def _moved(self, *kinds: TransferKind) -> Reals:
        return self.ledger.sums(self._sources, self.moves.time * np.isin(self.moves.kind, kinds))

    def _grant(self) -> tuple[Reals, Reals]:
        """What each move takes from its source, and what each line keeps. Beats can claim too much."""
        counted, hooks = map(self._moved, _TIMED)
        share = np.minimum(1, ratio(self._held, counted + hooks))
        # What the hooks give back goes to the others in proportion.
        probe = share * (1 - self.costs.overlap)
        share *= ratio(self._held - hooks * probe, self._held - hooks * share)
        kinds, sources = self.moves.kind, self.ledger.lines(self._sources)
        shares = np.select(
            [kinds == kind for kind in _TIMED], [share[sources], probe[sources]], kinds == TransferKind.STALL
        )
        return self.moves.time * shares, (self._held - counted * share - hooks * probe).clip(0)

    def _counted_hooks(self) -> Reals:
        """What calls that are not logged cost beyond their transfers."""
        (threads, paths, calls), tree, each = self.counted_paths, self._trace.paths, self.costs.counted / 2
        called = tree.parent[paths] != NONE
        callers = np.array([threads, tree.region[tree.parent[paths]]])[:, called]
        made = self.ledger.sums(callers, (calls * each[tree.region[paths]])[called])
        hooks: Reals = self.counted_calls * each[self.ledger.keys] + made
        return hooks + self.ledger.sums(self.targets, self.unseen)

    def _net(self) -> tuple[Ints, Reals]:
        """Each line's own time, and the share of `_counted_hooks` that it could give up."""
        own, hooks = self._kept + self.ledger.sums(self.targets, self.gained), self._counted_hooks()
        self.estimated |= hooks > 0
        changed = self.estimated | (own != self.gross)
        net = np.where(changed, (own - hooks).clip(0).astype(np.int64), self.gross)
        net[self.ledger.lines(self.of_threads(PROBE_INDEX))] += self._by_thread(self.gross - net)
        return net, np.minimum(1, ratio(own, hooks))

    def _off_cpu(self) -> Reals:
        """Without brief preemptions. What no call accounts for lies outside them."""
        trace, placed = self._trace, self._moved(TransferKind.OFF_CPU, TransferKind.INTERRUPTED)
        known = time_in_state(trace, self._selection, State.BLOCKED, State.PREEMPTED)[self.threads]
        rest = (known - self._by_thread(placed.astype(np.int64))).clip(0)
        rest = np.where(openmp_workers(trace)[self.threads], self.unlogged, rest)
        return self._moved(TransferKind.OFF_CPU) + self.ledger.sums(self.of_threads(self.outside), rest)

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
