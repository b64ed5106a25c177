"""Sums for pairs of a thread and a region or path."""

import numpy as np
from numpy.typing import NDArray

from timeloom.formats.base.arrays import Ints

Reals = NDArray[np.float64]


class Ledger:
    """Has a line for each distinct pair that it is given, as rows of thread and key, in their order."""

    def __init__(self, *pairs: Ints) -> None:
        # The parts are mostly in order already, which makes this many times faster than np.unique.
        codes = np.sort(np.concatenate([threads << 32 | keys for threads, keys in pairs]), kind="stable")
        self._codes: Ints = codes[np.diff(codes, prepend=-1) != 0]
        self.threads, self.keys = self._codes >> 32, self._codes & 0xFFFFFFFF

    def __len__(self) -> int:
        return self._codes.size

    def lines(self, pairs: Ints) -> Ints:
        """The line of each pair. One that has none gets the line after the last."""
        codes = pairs[0] << 32 | pairs[1]
        found = np.searchsorted(self._codes, codes)
        return np.where(np.append(self._codes, -1)[found] == codes, found, len(self))

    def sums(self, pairs: Ints, values: Ints | Reals) -> Reals:
        return np.bincount(self.lines(pairs), values, len(self) + 1)[:-1].astype(float)

    def counts(self, pairs: Ints, values: Ints) -> Ints:
        """Exact sums."""
        sums = np.zeros(len(self) + 1, np.int64)
        np.add.at(sums, self.lines(pairs), values)
        return sums[:-1]


def ratio(part: Reals | Ints, whole: Reals | Ints) -> Reals:
    """0 where the whole is."""
    found: Reals = np.divide(part, whole, out=np.zeros(np.shape(whole)), where=whole > 0)
    return found


def shared_out(totals: Ints, groups: Ints, weights: Reals) -> Ints:
    """Whole parts of each group's total, in proportion to the weights. The heaviest gets the remainder."""
    sums = np.bincount(groups, weights, totals.size)
    parts = np.floor(weights * ratio(totals, sums)[groups]).astype(np.int64)
    left = totals.copy()
    np.subtract.at(left, groups, parts)
    order = np.lexsort((weights, groups))
    heaviest = order[np.diff(groups[order], append=-1) != 0]
    parts[heaviest] += left[groups[heaviest]]
    return parts
