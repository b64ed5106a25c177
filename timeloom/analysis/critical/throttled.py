"""The time that logged calls hold for throttled ones and for the probe, in a profile's proportions."""

import numpy as np

from timeloom.analysis.critical.names import OURS, Names
from timeloom.formats.base.arrays import Flags, Ints
from timeloom.formats.model import NONE, TrackKind, TransferKind
from timeloom.formats.profiles.accounts import Accounts
from timeloom.formats.profiles.ledger import Reals, ratio
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace


class Throttled:
    """Each move is the share of a `source` name's running time that went to a chain of counted calls."""

    def __init__(self, trace: Trace, window: tuple[int, int], names: Names) -> None:
        size = len(names.texts)
        self.moves: list[tuple[int, list[int], float]] = []  # Source, chain from the innermost, and share.
        self.estimated: Flags = np.zeros(size, np.bool_)
        self._kept: Reals = np.ones(size)  # Of each name's time after the moves, what is not the probe's.
        if not trace.is_recording or names.only_processes or TrackKind.REGIONS not in trace.track_rows.kind:
            return
        accounts = Accounts(trace, Selection("time", window[0], window[1] + 1))
        own, moves, tree = names.of_region[accounts.ledger.keys], accounts.moves, trace.paths
        gross, net = (
            np.bincount(own, t - accounts.waiting, size).clip(0) for t in (accounts.gross, accounts.net)
        )
        self.estimated = np.bincount(own, accounts.estimated, size) > 0
        counted = np.flatnonzero((moves.kind == TransferKind.COUNTED) & (accounts.gained > 0))
        sources = names.of_region[moves.source_region[counted]]
        whole = np.maximum(gross, np.bincount(sources, accounts.gained[counted], size))
        for move, source in zip(counted.tolist(), sources.tolist(), strict=True):
            above = NONE if moves.source_path[move] == NONE else tree.depth[moves.source_path[move]]
            regions = [*tree.regions_of(moves.path[move])[above + 1 : -1], moves.region[move]]
            chain = list(dict.fromkeys(names.of_region[regions[::-1]].tolist()))
            self.moves.append((source, chain, accounts.gained[move] / whole[source]))
        moved = self._moved(gross)[0]
        self._kept = np.where(self.estimated & (moved > 0), ratio(net, moved), 1)

    def _moved(self, times: Reals) -> tuple[Reals, Reals]:
        own, below = times.copy(), np.zeros(times.size)
        for source, chain, share in self.moves:
            own[source] -= share * times[source]
            own[chain[0]] += share * times[source]
            below[chain] += share * times[source]
        return own.clip(0), below

    def shared_out(self, ran: Ints) -> tuple[Ints, Ints]:
        """Each name's running time, with the same sum; and the inclusive time of counted calls."""
        own, below = self._moved(ran.astype(float))
        own *= self._kept
        own[OURS] = ran[OURS]
        found = np.floor(own * min(1, ran.sum() / max(1, own.sum()))).astype(np.int64)
        found[OURS] += ran.sum() - found.sum()
        return found, below.astype(np.int64)
