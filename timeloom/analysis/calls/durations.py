"""How long a function's calls take, from a bounded number of blocks."""

from itertools import islice

import numpy as np

from timeloom.formats.base.arrays import Flags, Ints
from timeloom.formats.query.occurrences import blocks_of_tracks, blocks_with
from timeloom.formats.query.trace import Trace

MOST_BLOCKS = 64
_LISTED = 8  # Times as many blocks as are read are worth listing first.
_BINS = 40


def spread_blocks(
    trace: Trace, tracks: Ints, wanted: Flags, window: tuple[int, int], most: int = MOST_BLOCKS
) -> list[int]:
    """The blocks that begin wanted calls or, if there are over `most`, an even choice of them."""
    every = blocks_of_tracks(trace, tracks, wanted, window)
    listed = list(islice(every, _LISTED * most + 1))
    if len(listed) <= most:
        return listed
    if len(listed) <= _LISTED * most:
        return [listed[(2 * n + 1) * len(listed) // (2 * most)] for n in range(most)]
    # Even listing them takes too long, so each of equal stretches of the tracks gives its first.
    index, chosen = trace.index, []
    blocks = np.concatenate([index.tiers(track)[0] for track in tracks.tolist()])
    blocks = blocks[(index.end[blocks] >= window[0]) & (index.start[blocks] < window[1])]
    for stretch in np.array_split(blocks, most):
        members = set(stretch.tolist())
        for track in dict.fromkeys(index.track[stretch].tolist()):
            own = stretch[index.track[stretch] == track]
            span = int(index.start[own[0]]), int(index.end[own[-1]]) + 1
            found = next((b for b in blocks_with(trace, track, wanted, span) if b in members), None)
            if found is not None:
                chosen.append(found)
                break
    return chosen


def log_histogram(counts: Ints, longest: int) -> tuple[Ints, Ints]:
    """Edges in whole ns, about evenly spaced on a log scale, and the calls in each [edge, next edge)."""
    shortest, longest = int(counts[0, 0]), max(longest, int(counts[0, -1]))
    low = max(shortest, 1)
    edges = np.unique(np.geomspace(low, max(longest + 1, 2 * low), _BINS + 1).round().astype(np.int64))
    edges[0], edges[-1] = shortest, max(edges[-1], longest + 1)
    calls = np.zeros(edges.size - 1, np.int64)
    np.add.at(calls, np.searchsorted(edges, counts[0], side="right") - 1, counts[1])
    return edges, calls
