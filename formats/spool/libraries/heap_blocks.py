"""The blocks that are live in one heap, and the sums of each site that allocates."""

import numpy as np

from timeloom.formats.base.arrays import Ints
from timeloom.formats.base.c_enums import enums
from timeloom.formats.base.jit import kernel

HEAP = enums("wrappers/heap/heap.h", NOTES_OF_HEAP=0)
ALLOCATED, FREED, KEPT = HEAP.NOTE_ALLOCATED, HEAP.NOTE_FREED, HEAP.NOTE_KEPT

# A site's columns. Each of the first three is a count of blocks, and has their bytes after it.
_EVER, _LIVE, _AT_PEAK, _AS_OF = 0, 2, 4, 6
# The heap's state. _PEAKS counts the times that it has reached a new height.
_BLOCKS, _BYTES, _PEAK, _PEAKS, _REUSED = range(5)


@kernel
def _home(address: int, mask: int) -> int:
    return (address >> 4) * 0x1E3779B97F4A7C15 >> 28 & mask


@kernel
def _find(table: Ints, address: int) -> int:
    """The row of an address, or the empty one that it would take."""
    mask = len(table) - 1
    row = _home(address, mask)
    while table[row, 0] != address and table[row, 0]:
        row = row + 1 & mask
    return row


@kernel
def _move(old: Ints, new: Ints) -> None:
    for row in range(len(old)):
        if old[row, 0]:
            to = _find(new, old[row, 0])
            for column in range(3):
                new[to, column] = old[row, column]


@kernel
def _remove(table: Ints, gap: int) -> None:
    mask = len(table) - 1
    row = gap + 1 & mask
    while table[row, 0]:
        if row - _home(table[row, 0], mask) & mask >= row - gap & mask:
            for column in range(3):
                table[gap, column] = table[row, column]
            gap = row
        row = row + 1 & mask
    table[gap, 0] = 0


@kernel
def _change(sites: Ints, state: Ints, site: int, blocks: int, size: int) -> None:
    """A site's share of the peak is saved at its next change, so a new peak costs nothing."""
    if sites[site, _AS_OF] != state[_PEAKS]:
        sites[site, _AS_OF] = state[_PEAKS]
        sites[site, _AT_PEAK], sites[site, _AT_PEAK + 1] = sites[site, _LIVE], sites[site, _LIVE + 1]
    sites[site, _LIVE] += blocks
    sites[site, _LIVE + 1] += blocks * size
    state[_BLOCKS] += blocks
    state[_BYTES] += blocks * size
    if state[_BYTES] > state[_PEAK]:
        state[_PEAK] = state[_BYTES]
        state[_PEAKS] += 1


@kernel
def _apply(notes: Ints, table: Ints, sites: Ints, freed: Ints, state: Ints, levels: Ints) -> None:
    for index in range(levels.size):
        kind, thread, address = notes[0, index], notes[1, index], notes[2, index]
        size, site = notes[3, index], notes[4, index]
        if kind == KEPT:
            size, site = freed[thread, 0], freed[thread, 1]
        row = _find(table, address)
        freed[thread, 1] = -1
        if table[row, 0] and (kind != KEPT or site >= 0):
            freed[thread, 0], freed[thread, 1] = table[row, 1], table[row, 2]
            _change(sites, state, table[row, 2], -1, table[row, 1])
            if kind == FREED:
                _remove(table, row)
            else:
                state[_REUSED] += 1
        if kind != FREED and site >= 0:
            table[row, 0], table[row, 1], table[row, 2] = address, size, site
            _change(sites, state, site, 1, size)
            if kind == ALLOCATED:
                sites[site, _EVER] += 1
                sites[site, _EVER + 1] += size
        levels[index] = state[_BYTES]


def _at_least(table: Ints, rows: int, fill: int = 0) -> Ints:
    return table if rows <= len(table) else np.vstack([table, np.full((rows, table.shape[1]), fill)])


class Blocks:
    """Freeing a block that is not known, such as one from before a fork, changes nothing."""

    def __init__(self) -> None:
        self._table = np.zeros((16, 3), np.int64)  # A hash table of address, size and site.
        self._sites = np.zeros((0, _AS_OF + 1), np.int64)
        self._freed = np.zeros((0, 2), np.int64)  # The size and site of each thread's last freed block.
        self._state = np.zeros(_REUSED + 1, np.int64)

    @property
    def peak(self) -> int:
        return int(self._state[_PEAK])

    @property
    def reused(self) -> int:
        """Blocks whose address was allocated again, although they were not seen to be freed."""
        return int(self._state[_REUSED])

    def apply(self, notes: Ints) -> Ints:
        """Takes rows of kind, thread, address, size and site. Returns the bytes that are live after each."""
        most = int(self._state[_BLOCKS] + np.count_nonzero(notes[0] != FREED))
        if 3 * most > 2 * len(self._table):
            old, self._table = self._table, np.zeros((1 << (3 * most // 2).bit_length(), 3), np.int64)
            _move(old, self._table)
        self._sites = _at_least(self._sites, notes[4].max() + 1)
        self._freed = _at_least(self._freed, notes[1].max() + 1, -1)
        levels = np.empty(notes.shape[1], np.int64)
        _apply(np.ascontiguousarray(notes), self._table, self._sites, self._freed, self._state, levels)
        return levels

    def sums(self, sites: int) -> Ints:
        """For all that was allocated, what is live and what was at the peak: each site's blocks and bytes."""
        sums = self._sites[:sites].T.copy()
        unchanged = sums[_AS_OF] != self._state[_PEAKS]
        sums[_AT_PEAK : _AT_PEAK + 2, unchanged] = sums[_LIVE : _LIVE + 2, unchanged]
        return sums[:_AS_OF].reshape(3, 2, sites)
