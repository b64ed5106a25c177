"""What single calls spent in callees that were only counted.

A trace says only between which two moments such calls and their time fell, and under which path. So each is
spread evenly over the own time that the calls of that path had then.
"""

from collections.abc import Sequence
from functools import cached_property, lru_cache, reduce
from typing import NamedTuple

import numpy as np

from timeloom.formats.base.arrays import Flags, Ints, joined
from timeloom.formats.model import NONE, TrackKind, TransferKind
from timeloom.formats.profiles.ledger import Reals, ratio
from timeloom.formats.profiles.net_time import LoggedTime, NetTime
from timeloom.formats.profiles.totals import by_thread
from timeloom.formats.profiles.transfers import recorded_transfers, times_counted_calls
from timeloom.formats.query.nests import Nest, PathIndex, blocks_touching
from timeloom.formats.query.occurrences import END, START
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace
from timeloom.formats.store.schema import Amounts, Counts, PathSums

_NEARLY_STILL = 0.9999  # The clock creeps on, for figures of a path that had no time of its own then.


class Spread(NamedTuple):
    """Figures of `path` that fell between `since` and `until`, in the own time of a call of `caller`."""

    since: Ints
    until: Ints
    path: Ints  # Among the trace's paths. NONE for the probe's own time.
    source: Ints  # The path of that call, or NONE if only its region is known.
    caller: Ints
    taken: Reals  # From that call.
    figure: Reals  # The same without the cost of counting.

    def where(self, chosen: Flags | Ints) -> "Spread":
        return Spread(*(column[chosen] for column in self))  # type: ignore[arg-type]


def _sums_before(since: Reals, until: Reals, figures: Reals, times: Reals) -> Reals:
    """For each time, how much lies before it of figures that are each spread evenly over a stretch."""
    if not figures.size:
        return np.zeros(times.shape)
    edges, slopes = np.append(since, until), figures / (until - since)
    order = np.argsort(edges, kind="stable")
    edges, rising = edges[order], np.cumsum(np.append(slopes, -slopes)[order])
    sums: Reals = np.interp(times, edges, np.append(0, np.cumsum(rising[:-1] * np.diff(edges))))
    return sums


class Shares(NamedTuple):
    """The stretches of a Spread and some windows, on a clock that runs in the own time of one path."""

    since: Reals
    until: Reals
    windows: Reals

    def of(self, figures: Reals) -> Reals:
        """How much of the Spread's figures falls in each window."""
        before = _sums_before(self.since, self.until, figures, self.windows)
        found: Reals = (before[1] - before[0]).clip(0)
        return found


class OwnClock:
    """For the calls of one track."""

    def __init__(self, trace: Trace, track: int) -> None:
        self._trace, self._track, self._known = trace, track, PathIndex()
        self._nest = lru_cache(maxsize=4)(self._read)

    def _read(self, block: int) -> tuple[Nest, Ints]:
        nest = Nest(self._trace, block)
        return nest, nest.paths(np.arange(nest.parents.size), self._known)

    def _elsewhere(self, block: int, path: int) -> Ints:
        """Rows of start, end and sign, which add up to the block's time outside the path's own."""
        (nest, paths), span = (
            self._nest(block),
            (self._trace.index.start[block], self._trace.index.end[block]),
        )
        signs = (np.append(paths, NONE)[nest.parents] == path).astype(np.int64) - (paths == path)
        rows = np.vstack([nest.calls[START : END + 1].clip(*span), signs])
        rows = np.column_stack([rows, [*span, 1]])
        return rows[:, (rows[2] != 0) & (rows[0] < rows[1])]

    def shares(self, spread: Spread, regions: Sequence[int], windows: Ints) -> Shares:
        """Only a stretch that a window's edge cuts is shared out, so only its blocks are read."""
        since, edges = np.minimum(spread.since, spread.until - 1), np.sort(windows, axis=None)
        cut = np.searchsorted(edges, since, "right") < np.searchsorted(edges, spread.until)
        path, zero = reduce(self._known.child, regions, NONE), edges[0]
        blocks = blocks_touching(self._trace, self._track, since[cut], spread.until[cut])
        starts, ends, signs = joined([self._elsewhere(block, path) for block, _ in blocks], 3)
        idle = (starts - zero) * 1.0, (ends - zero) * 1.0, (ends - starts) * signs * _NEARLY_STILL
        times = np.concatenate([since, spread.until, *windows]) - float(zero)
        times -= _sums_before(*idle, times)
        first, last, rest = np.split(times, [since.size, 2 * since.size])
        return Shares(first, np.maximum(last, first + 0.5), rest.reshape(2, -1))


class CountedCalls:
    def __init__(self, trace: Trace) -> None:
        self._trace = trace

    @classmethod
    def of(cls, trace: Trace) -> "CountedCalls":
        return trace.remembered("counted calls", None, lambda: cls(trace))

    @cached_property
    def _children(self) -> tuple[Ints, Ints]:
        keys = (self._trace.paths.parent + 1) << 32 | self._trace.paths.region
        order = np.argsort(keys)
        return np.append(keys[order], 2**62), order

    def stored_path(self, regions: Sequence[int]) -> int:
        """Its index among the trace's paths, or NONE."""
        (keys, paths), path = self._children, NONE
        for region in regions:
            place = keys.searchsorted(key := (path + 1) << 32 | region)
            if keys[place] != key:
                return NONE
            path = int(paths[place])
        return path

    @cached_property
    def _rates(self) -> Reals:
        """For each path, the ns that a profile gives it for each ns moved to it, or else for each call."""
        trace, size = self._trace, len(self._trace.paths)

        def summed(paths: Ints, figures: Ints) -> Reals:
            known = (paths != NONE) & (paths < size)
            return np.bincount(paths[known], figures[known], size).astype(np.float64)

        if not trace.is_recording:
            return np.full(size, float(times_counted_calls(trace)))
        net, logged = (summed(*times(trace, Selection()).paths[[1, 3]]) for times in (NetTime, LoggedTime))
        if not times_counted_calls(trace):
            counts = by_thread(trace, PathSums, Selection(), TrackKind.COUNTS)[1]
            return ratio((net - logged).clip(0), summed(counts.path, counts.calls))
        moves = recorded_transfers(trace, Selection())
        given = summed(moves.source_path, moves.time * (moves.kind <= TransferKind.PROBE))
        gained = summed(moves.path, moves.time * (moves.kind == TransferKind.COUNTED))
        return ratio(net, (logged - given).clip(0) + gained)

    def _blocks(self, thread: int, kind: TrackKind, windows: Ints) -> list[int]:
        tracks = Selection(threads=[thread]).tracks(self._trace, kind).tolist()
        return [block for track in tracks for block, _ in blocks_touching(self._trace, track, *windows)]

    def calls(self, thread: int, windows: Ints) -> Spread:
        """The numbers of the thread's counted calls, in and around the windows."""
        blocks = self._blocks(thread, TrackKind.COUNTS, windows)
        rows = Counts.joined([self._trace.index.block(Counts, block) for block in blocks])
        calls, unknown = rows.calls.astype(np.float64), np.full(len(rows), NONE)
        return Spread(rows.time - rows.span, rows.time, rows.path, unknown, rows.caller, calls, calls)

    def times(self, thread: int, windows: Ints) -> Spread:
        """Their time, and the probe's."""
        trace = self._trace
        if not times_counted_calls(trace):
            counts = self.calls(thread, windows)
            times = counts.figure * self._rates[counts.path]
            return counts._replace(taken=times, figure=times)
        blocks = self._blocks(thread, TrackKind.TRANSFERS, windows)
        rows = Amounts.joined([trace.index.block(Amounts, block) for block in blocks])
        moves, taken = trace.transfers.where(rows.transfer), rows.amount.astype(np.float64)
        paths = np.where(moves.kind == TransferKind.COUNTED, moves.path, NONE)
        net = taken * np.append(self._rates, 0)[paths]
        found = Spread(
            rows.time - rows.span, rows.time, paths, moves.source_path, moves.source_region, taken, net
        )
        return found.where((moves.kind <= TransferKind.PROBE) & (moves.source_path != NONE))

    def below(
        self, clock: OwnClock, spread: Spread, path: int, windows: Ints
    ) -> tuple[Reals, dict[int, Reals]]:
        """For calls of one path: what counting took from each one's own time, and by region its callees'."""
        tree = self._trace.paths
        spread = spread.where((spread.caller == tree.region[path]) & np.isin(spread.source, (path, NONE)))
        callees, timed = spread.path.copy(), spread.path != NONE
        while (deeper := timed & (tree.depth[callees] > tree.depth[path] + 1)).any():
            callees[deeper] = tree.parent[callees[deeper]]
        timed &= tree.parent[callees] == path
        shares = clock.shares(spread, tree.regions_of(path), windows)
        taken = shares.of(spread.taken * (timed | (spread.path == NONE)))
        return taken, {
            int(tree.region[callee]): shares.of(spread.figure * (callees == callee))
            for callee in np.unique(callees[timed]).tolist()
        }
