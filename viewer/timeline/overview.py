"""The shape of a whole trace, for the strip above the timeline."""

import numpy as np

from timeloom.formats.query.trace import Trace
from timeloom.viewer.timeline.raster import Floats, Window, coverage
from timeloom.viewer.timeline.tracks import ThreadTracks

THREADS = 64  # Spread evenly over all, so that the strip takes no longer for 10,000.
_FINER = 4  # Columns averaged into each one returned, so that short pauses lower the curve.


def activity(trace: Trace, width: int) -> Floats:
    """From 0 to 1 in each column: how many threads were sampled or, with no samples, how deep calls went."""
    if not trace.has_timeline:
        return np.zeros(width)
    tracks = ThreadTracks(trace)
    window = Window(0, max(trace.duration, 1), width * _FINER)
    threads = sorted(tracks.of_samples or tracks.of_calls)
    total = np.zeros(window.width, np.int64)
    for thread in threads[:: len(threads) // THREADS + 1]:
        if (samples := tracks.samples(thread, window, None)) is not None:
            total += coverage(samples[1], samples[2], window.width) > 0
        elif (calls := tracks.calls(thread, window)) is not None:
            deepest = np.zeros(window.width, np.int64)
            left, right = window.columns(calls.start, calls.end)
            for level in np.unique(calls.depth):
                here = calls.depth == level
                deepest += coverage(left[here], right[here], window.width) > 0
            total += deepest
    shape: Floats = total.reshape(width, _FINER).mean(axis=1)
    return shape / max(float(shape.max()), 1e-9)
