"""The variance that sampling gives each function's exclusive cost. docs/diff.md explains the method."""

import numpy as np

from timeloom.analysis.diff.noise import Floats
from timeloom.formats.profiles.costs import shown_stacks
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace

# Rounding both ends of a stretch to whole periods has the variance of a period squared over this.
_ROUNDING = 6


def _sums(trace: Trace, selection: Selection) -> tuple[Floats, bool]:
    """Rows of track, stack, and the sums of the samples and of their squares; and if weights differ."""
    parts, weights, (start, end) = [np.empty((4, 0))], set[int](), selection.window
    for track in selection.tracks(trace).tolist():
        for block in trace.index.blocks(track, (start, end)):
            rows = trace.index.samples(block)
            times, stacks, values = rows.time, rows.stack, rows.value
            weights |= {int(values.min()), int(values.max())}
            values = values * ((start <= times) & (times < end))
            stacks, places = np.unique(stacks, return_inverse=True)
            sums = [np.bincount(places, each) for each in (values, np.square(values, dtype=float))]
            parts.append(np.array([np.full(stacks.size, track), stacks, *sums]))
    return np.hstack(parts), len(weights) > 1


def sampling_variances(trace: Trace, selection: Selection) -> Floats:
    """For each region, in stored units. Samples may differ in weight, so it sums their squares."""
    (tracks, stacks, sums, squares), uneven = _sums(trace, selection)
    distinct, places = np.unique(stacks.astype(np.int64), return_inverse=True)
    regions, size = shown_stacks(trace, selection, distinct)[places], len(trace.regions)
    variances = np.bincount(regions, squares, size).astype(float)
    if uneven and not selection.chosen_metric(trace).follows_time:
        # Children inherit one period, which differs between runs. If they do the same, so do their errors.
        pairs, places = np.unique(tracks.astype(np.int64) * size + regions, return_inverse=True)
        periods = np.bincount(places, squares) / np.maximum(1, np.bincount(places, sums))
        together, apart = (np.bincount(pairs % size, each, size) for each in (periods, periods**2))
        variances += (together**2 - apart).clip(0) / _ROUNDING
    return variances
