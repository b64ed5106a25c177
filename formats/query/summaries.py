"""Summaries that both the builder and a query make of a block's rows."""

import numpy as np
from numpy.typing import NDArray

from timeloom.formats.base.arrays import Ints
from timeloom.formats.store.schema import (
    Amounts,
    AmountSums,
    Counts,
    CountSums,
    Levels,
    PathSums,
    PlaceSums,
    Readings,
    RegionSums,
    Samples,
    Spans,
    StackSums,
)
from timeloom.formats.store.table import Table


def span_sums(rows: Spans) -> list[Table]:
    """Calls that were only counted have no time."""
    if isinstance(rows, Amounts):
        return [AmountSums.of(transfer=rows.transfer, amount=rows.amount).summed()]
    assert isinstance(rows, Counts)
    no_time = dict.fromkeys(("exclusive", "inclusive", "callees", "longest"), 0)
    return [
        RegionSums.of(region=rows.region, calls=rows.calls, **no_time).summed(),
        PathSums.of(path=rows.path, calls=rows.calls, exclusive=0).summed(),
        CountSums.of(region=rows.region, caller=rows.caller, calls=rows.calls).summed(),
    ]


def sample_sums(rows: Samples, leaves: NDArray[np.signedinteger], samples: Ints | int = 1) -> list[Table]:
    """Not yet summed by key. `leaves` has each stack's innermost region."""
    return [
        StackSums.of(stack=rows.stack, samples=samples, value=rows.value),
        PlaceSums.of(region=leaves[rows.stack], location=rows.location, samples=samples, value=rows.value),
    ]


def as_levels(rows: Readings) -> Levels:
    return Levels.of(time=rows.time, last=rows.reading, low=rows.reading, high=rows.reading)


def levels_by_bucket(levels: Levels, shift: int) -> Levels:
    """Merge rows that are in time order into one for each bucket."""
    buckets = levels.time >> shift
    firsts = np.flatnonzero(np.diff(buckets, prepend=-1))
    return levels.where(np.flatnonzero(np.diff(buckets, append=-1))).changed(
        low=np.minimum.reduceat(levels.low, firsts), high=np.maximum.reduceat(levels.high, firsts)
    )
