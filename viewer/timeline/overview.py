"""The shape of a whole trace, for the strip above the timeline."""

import numpy as np

from timeloom.formats.base.arrays import Ints
from timeloom.formats.query.trace import Trace
from timeloom.viewer.timeline.raster import Floats, Window, coverage
from timeloom.viewer.timeline.tracks import ThreadTracks

# So many of the busiest threads are read, and as many of the longest-lived. The others are spread evenly over
# their blocks, so that the strip takes no longer for 10,000.
THREADS = 96
_FINER = 4  # Columns averaged into each one returned, so that short pauses lower the curve.
_LEAST = 0.12  # The height of a column in which one thread of very many runs.


def _read(tracks: ThreadTracks, thread: int, window: Window) -> Ints:
    height = np.zeros(window.width, np.int64)
    if (samples := tracks.samples(thread, window, None)) is not None:
        height += coverage(samples[1], samples[2], window.width) > 0
    elif (calls := tracks.calls(thread, window)) is not None:
        left, right = window.columns(calls.start, calls.end)
        for level in np.unique(calls.depth):
            here = calls.depth == level
            height += coverage(left[here], right[here], window.width) > 0
    return height


def activity(trace: Trace, width: int) -> Floats:
    """From 0 to 1 in each column: how many threads were sampled or, with no samples, how deep calls went."""
    if not trace.has_timeline:
        return np.zeros(width)
    tracks, index = ThreadTracks(trace), trace.index
    window = Window(0, max(trace.duration, 1), width * _FINER)
    drawn = np.array([own[0] for own in tracks.of_samples.values()] or [*tracks.of_calls.values()], np.int64)
    blocks = np.flatnonzero((index.tier == 0) & np.isin(index.track, drawn))
    spans = np.bincount(index.track[blocks], index.end[blocks] - index.start[blocks], len(trace.track_rows))
    counts, threads = trace.track_rows.count, trace.track_rows.thread
    read = np.union1d(*(drawn[np.argsort(-size[drawn])[:THREADS]] for size in (counts, spans)))
    total = sum((_read(tracks, thread, window) for thread in threads[read].tolist()), np.zeros(window.width))
    rest = blocks[~np.isin(index.track[blocks], read)]
    if rest.size:
        left, right = window.columns(index.start[rest], index.end[rest])
        each = total.sum() / counts[read].sum()  # The area for one sample or event, going by those read.
        height = np.minimum(index.count[rest] * each / np.maximum(right - left, 1), 1)
        steps = np.bincount(left, height, window.width + 1) - np.bincount(right, height, window.width + 1)
        total += np.cumsum(steps)[:-1].clip(0)
    shape = total.reshape(width, _FINER).mean(axis=1)
    scaled: Floats = np.maximum(shape / max(float(shape.max()), 1e-9), _LEAST * np.minimum(shape, 1))
    return scaled
