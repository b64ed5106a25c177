"""The figures of a metric of calls, for each thread. A recording's `time` comes from its accounts."""

from functools import cached_property

import numpy as np

from timeloom.formats.base.arrays import Flags, Ints, sum_by_key
from timeloom.formats.model import MORE_PATHS_INDEX, NONE, PROBE_INDEX, TrackKind, TransferKind, logged_time
from timeloom.formats.profiles.accounts import NEGLIGIBLE, Accounts
from timeloom.formats.profiles.ledger import Ledger, Reals, ratio, shared_out
from timeloom.formats.profiles.team_paths import forks_in_calls, hung_paths
from timeloom.formats.profiles.totals import by_thread
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace
from timeloom.formats.query.trees import Tree, inclusive_sums
from timeloom.formats.store.schema import PathSums, RegionSums


class LoggedTime:
    """As it was logged. A pair of a thread and a key may have several rows, which add up."""

    def __init__(self, trace: Trace, selection: Selection) -> None:
        self._trace, self._selection = trace, selection

    @cached_property
    def tree(self) -> Tree:
        return self._trace.paths

    @cached_property
    def regions(self) -> Ints:
        """Rows of thread, region, calls, exclusive, waiting, estimated (0 if it is exact) and inclusive."""
        threads, sums = by_thread(self._trace, RegionSums, self._selection)
        zero = np.zeros_like(threads)
        return np.array([threads, sums.region, sums.calls, sums.exclusive, zero, zero, sums.inclusive])

    @cached_property
    def paths(self) -> Ints:
        """The same for nodes of `tree`, without inclusive."""
        threads, sums = by_thread(self._trace, PathSums, self._selection)
        return np.array([threads, sums.path, sums.calls, sums.exclusive, 0 * threads, 0 * threads])


def _root(tree: Tree, region: int) -> Ints:
    return np.flatnonzero((tree.parent == NONE) & (tree.region == region))[:1]


class _PathAccounts:
    """Shares each function's figures among its paths. Arrays have a figure for each line of `ledger`."""

    def __init__(self, accounts: Accounts, tree: Tree, logged: Ints, threads: int) -> None:
        self._accounts, self._tree, self._threads = accounts, tree, threads
        moves, counted = accounts.moves, accounts.counted_paths
        roots = [int(_root(tree, region)[0]) for region in (PROBE_INDEX, accounts.outside)]
        probe, outside = map(accounts.of_threads, roots)
        # A move whose path is unknown gets one that is no node.
        self._sources, targets = (
            np.array([moves.thread, np.where(regions == accounts.outside, roots[1], paths % (len(tree) + 1))])
            for paths, regions in ((moves.source_path, moves.source_region), (moves.path, moves.region))
        )
        placed = (moves.kind == TransferKind.COUNTED) & (moves.path != NONE)
        self.ledger = ledger = Ledger(logged[:2], counted[:2], targets[:, placed], outside, probe)
        regions = tree.region[ledger.keys]
        self.lines = accounts.ledger.lines(np.array([ledger.threads, regions]))  # Of their regions.
        self.calls = ledger.counts(logged[:2], logged[2]) + ledger.counts(counted[:2], counted[2])
        self.gross = ledger.counts(logged[:2], logged[3]) + ledger.counts(outside, accounts.unlogged)

        unplaced = ratio(
            accounts.ledger.sums(accounts.targets, accounts.gained * ~placed), accounts.counted_calls
        )
        gained = ledger.sums(targets, accounts.gained) + ledger.sums(
            counted[:2], counted[2]
        ) * self._of_region(unplaced)
        logged_hooks = self._made_and_taken(logged) * accounts.costs.logged[regions] / 2
        counted_hooks = self._made_and_taken(counted) * accounts.costs.counted[regions] / 2
        counted_hooks += ledger.sums(targets, accounts.unseen)
        weights = (
            self.gross + gained - ledger.sums(self._sources, accounts.granted)
            - logged_hooks * self._of_region(accounts.logged_share)
            - counted_hooks * self._of_region(accounts.counted_share)
        )  # fmt: skip
        weights = weights.clip(0) + self.calls * self._of_region(
            ratio(accounts.corrections.clip(0), accounts.calls)
        )
        weights = np.where(regions == PROBE_INDEX, self._of_region(accounts.net), weights)
        self.net = self._shared(accounts.net, weights)

    def _of_region(self, figures: Reals | Ints) -> Reals:
        found: Reals = np.append(figures, 0.0)[self.lines]
        return found

    def _made_and_taken(self, rows: Ints) -> Reals:
        """From rows of thread, path and calls."""
        called = self._tree.parent[rows[1]] != NONE
        callers = np.array([rows[0], self._tree.parent[rows[1]]])[:, called]
        return self.ledger.sums(rows[:2], rows[2]) + self.ledger.sums(callers, rows[2, called])

    def _shared(self, figures: Ints, weights: Reals) -> Ints:
        """Where [more paths] hides some of a function's figure, it gets what the other paths leave."""
        functions, more = self._accounts.ledger, self._tree.region[self.ledger.keys] == MORE_PATHS_INDEX
        capped = np.bincount(self.ledger.threads[more], minlength=self._threads) > 0
        shown = np.bincount(self.lines[~more], weights[~more], len(functions) + 1)[:-1].astype(np.int64)
        shown = np.where(capped[functions.threads], np.minimum(figures, shown), figures)
        rest = np.zeros(self._threads, np.int64)
        np.add.at(rest, functions.threads, figures - shown)
        groups = np.where(more, len(functions) + 1 + self.ledger.threads, self.lines)
        return shared_out(np.concatenate([shown, [0], rest]), groups, weights)

    def waiting(self) -> Ints:
        """Where it was seen, and what is left in proportion to the paths' time."""
        accounts, moves = self._accounts, self._accounts.moves
        seen = self.ledger.sums(self._sources, moves.time * (moves.kind >= TransferKind.OFF_CPU))
        left = accounts.waiting - np.bincount(self.lines, seen, len(accounts.ledger) + 1)[:-1]
        weights = seen + self.net * self._of_region(ratio(left.clip(0), accounts.net))
        return np.minimum(self.net, self._shared(accounts.waiting, weights))


class NetTime(LoggedTime):
    """With each function's own time, and with [timeloom] and [unlogged] as functions and as roots."""

    def __init__(self, trace: Trace, selection: Selection) -> None:
        super().__init__(trace, selection)
        self._accounts = Accounts(trace, selection)

    @cached_property
    def tree(self) -> Tree:
        tree = self._trace.paths
        for region in (PROBE_INDEX, self._accounts.outside):
            if not _root(tree, region).size:
                columns = tree.parent, tree.region, tree.depth, tree.recursive
                tree = Tree(*map(np.append, columns, (NONE, region, 0, 0)))
        return tree

    @cached_property
    def _paths(self) -> _PathAccounts:
        threads, sums = by_thread(self._trace, PathSums, self._selection, TrackKind.REGIONS)
        logged = np.array([threads, sums.path, sums.calls, sums.exclusive])
        return _PathAccounts(self._accounts, self.tree, logged, self._trace.thread_count)

    @cached_property
    def _inclusive(self) -> tuple[Ints, Flags]:
        """For each line of the accounts: its inclusive time, and whether its times are estimates."""
        accounts = self._accounts
        if (accounts.net == accounts.gross).all():
            return accounts.inclusive, accounts.estimated
        paths = self._paths
        moved = np.array([paths.ledger.threads, paths.ledger.keys, paths.net - paths.gross])
        changes = inclusive_sums(self.tree, moved[:, moved[2] != 0])
        change = accounts.ledger.counts(changes[:2], changes[2])
        guessed = accounts.estimated[accounts.ledger.keys != PROBE_INDEX].any()  # A stall's length is exact.
        estimated = accounts.estimated | guessed & (np.abs(change) > NEGLIGIBLE * accounts.inclusive)
        return np.maximum(accounts.inclusive + change, accounts.net), estimated

    @cached_property
    def regions(self) -> Ints:
        accounts, (inclusive, estimated) = self._accounts, self._inclusive
        pairs = accounts.ledger.threads, accounts.ledger.keys
        rows = np.array([*pairs, accounts.calls, accounts.net, accounts.waiting, estimated, inclusive])
        return rows[:, rows[[2, 3, 6]].any(axis=0)]

    @cached_property
    def paths(self) -> Ints:
        paths, estimated = self._paths, self._inclusive[1]
        pairs, estimated = (paths.ledger.threads, paths.ledger.keys), np.append(estimated, estimated.any())
        rows = np.array([*pairs, paths.calls, paths.net, paths.waiting(), estimated[paths.lines]])
        return rows[:, rows[2:4].any(axis=0)]


class TeamTime(LoggedTime):
    """With the calls of OpenMP's workers under those that forked them."""

    def __init__(self, trace: Trace, selection: Selection) -> None:
        super().__init__(trace, selection)
        self._apart = NetTime(trace, selection)
        self.tree, self.paths = hung_paths(trace, selection, self._apart.tree, self._apart.paths)

    @cached_property
    def regions(self) -> Ints:
        before = self._apart.paths[[0, 1, 3]] * np.array([[1], [1], [-1]])
        moved = sum_by_key(np.hstack([self.paths[[0, 1, 3]], before]), keys=2)
        threads, regions, gains = inclusive_sums(self.tree, moved[:, moved[2] != 0])
        rows = np.array([threads, regions, *np.zeros((4, gains.size), np.int64), gains])
        return np.hstack([self._apart.regions, rows[:, gains != 0]])


def call_times(trace: Trace, selection: Selection) -> LoggedTime:
    """For a metric of calls, before any filter. The latest is kept, as one view asks for it several times."""
    if selection.as_logged or not trace.is_recording or selection.chosen_metric(trace) != logged_time():
        return LoggedTime(trace, selection)
    key = selection.window, None if selection.threads is None else tuple(selection.threads)
    times = TeamTime if forks_in_calls(trace) else NetTime
    return trace.remembered("net time", key, lambda: times(trace, selection))


def summed(rows: Ints) -> Ints:
    """Rows of `regions` or `paths` without their threads, and without those that hold nothing."""
    rows = sum_by_key(rows[1:])
    return rows[:, rows[1:].any(axis=0)]
