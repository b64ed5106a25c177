"""Tables as arrays: one int64 array whose first axis is the column."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]

FOREVER = 2**62  # Later than any time, and safe to subtract from.


def no_rows(columns: int) -> Ints:
    return np.empty((columns, 0), np.int64)


def joined(tables: Sequence[Ints], columns: int) -> Ints:
    if len(tables) == 1:
        return tables[0]
    return np.concatenate(tables, axis=1) if tables else no_rows(columns)


def distinct(keys: Ints) -> tuple[Ints, Ints]:
    """The distinct keys in order, and each key's place among them. Dense keys need no sort."""
    if keys.size and keys.min() >= 0 and keys.max() < 8 * keys.size:
        present = np.zeros(keys.max() + 1, np.bool_)
        present[keys] = True
        return np.flatnonzero(present), (np.cumsum(present) - 1)[keys]
    return np.unique(keys, return_inverse=True)


def sum_by_key(table: Ints, keys: int = 1, maxima: int = 0) -> Ints:
    """Merge the rows whose first one or two columns agree. The last `maxima` columns keep their largest."""
    found, place = distinct(table[0] if keys == 1 else (table[0] << 32) + table[1] + 1)
    merged = np.zeros((len(table), found.size), np.int64)
    merged[:keys, place] = table[:keys]
    for column in range(keys, len(table)):
        combine = np.maximum if column >= len(table) - maxima else np.add
        combine.at(merged[column], place, table[column])
    return merged


def first_of_each(keys: Ints) -> Ints:
    """The positions at which a key occurs for the first time, in order."""
    return np.sort(np.unique(keys, return_index=True)[1])
