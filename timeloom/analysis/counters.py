"""Counters' extremes, over the whole run and in equal stretches of a window."""

import numpy as np
from numpy.typing import NDArray

from timeloom.formats.base.arrays import Ints
from timeloom.formats.model import TrackKind
from timeloom.formats.query.slices import counter_levels
from timeloom.formats.query.summaries import as_levels
from timeloom.formats.query.trace import Trace
from timeloom.formats.store.schema import FANOUT, RAW, Levels, Readings

Floats = NDArray[np.float64]

_BATCH = 1024  # Nodes that are read at once.


def _top_nodes(trace: Trace) -> Ints:
    """The nodes of all counters that no higher node covers, by tier."""
    index = trace.index
    nodes = np.flatnonzero(trace.track_rows.kind[index.track] == TrackKind.COUNTER)
    keys = index.tier[nodes] * len(trace.tracks) + index.track[nodes]
    order = np.argsort(keys, kind="stable")
    _, firsts, sizes = np.unique(keys[order], return_index=True, return_counts=True)
    return nodes[order][np.arange(nodes.size) >= (firsts + sizes // FANOUT * FANOUT).repeat(sizes)]


def extremes(trace: Trace) -> tuple[Floats, Floats]:
    """The least and greatest reading by track. A query for each would take seconds with many processes."""
    index, tops = trace.index, _top_nodes(trace)
    low, high = np.full(len(trace.tracks), np.inf), np.full(len(trace.tracks), -np.inf)
    for first in range(0, tops.size, _BATCH):
        nodes = tops[first : first + _BATCH]
        raw, summed = nodes[index.shift[nodes] == RAW], nodes[index.shift[nodes] != RAW]
        extents = list(zip(index.nodes.first[raw].tolist(), index.count[raw].tolist(), strict=True))
        readings = raw.repeat(index.count[raw]), as_levels(trace.store.take(Readings, extents))
        for owners, levels in (readings, index.owned_summaries(Levels, summed)):
            np.minimum.at(low, index.track[owners], levels.low)
            np.maximum.at(high, index.track[owners], levels.high)
    return low, high


def steps(trace: Trace, track: int, start: int, end: int, width: int) -> Floats:
    """The last, least and greatest value in each of `width` stretches. A reading holds until the next."""
    step = (end - start) / width
    levels = counter_levels(trace, track, start, end + 1, max(1, int(step)))
    # The last stretch takes in a reading on its very end, since no window goes beyond the end of the trace.
    columns = np.where(levels.time == end, width - 1, np.floor((levels.time - start) / step))
    held = np.append(np.nan, levels.last)[np.searchsorted(columns, np.arange(width + 1))]
    last = held[1:]
    low, high = np.fmin(held[:-1], last), np.fmax(held[:-1], last)
    inside = (columns >= 0) & (columns < width)
    np.fmin.at(low, columns[inside].astype(np.int64), levels.low[inside])
    np.fmax.at(high, columns[inside].astype(np.int64), levels.high[inside])
    return np.array([last, low, high])
