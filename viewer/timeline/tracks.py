"""Reads one thread's calls and samples at the detail that a window can show."""

from collections import defaultdict

import numpy as np

from timeloom.formats.model import TrackKind
from timeloom.formats.profiles.sampled_time import ns_per_unit
from timeloom.formats.query.slices import Slices, call_slices, sample_picks
from timeloom.formats.query.trace import Trace
from timeloom.formats.store.schema import Picks
from timeloom.viewer.timeline.raster import Ints, Window, sample_spans

_SURVEYED = 256  # Samples from which the usual time between them is judged.


def usual_period(trace: Trace, track: int, times: Ints, values: Ints) -> int:
    """The running time that one of these samples stands for. The gaps between them count sleep too."""
    metric = trace.metrics[trace.tracks[track].metric]
    if metric.follows_time:
        return max(1, int(np.median(values) * ns_per_unit(trace, metric))) if len(values) else 1
    return max(1, int(np.quantile(np.diff(times), 0.25))) if len(times) > 4 else 1


def tracks_by_thread(trace: Trace, kind: TrackKind) -> dict[int, int]:
    """The tracks that are not empty, of a kind of which a thread has one at most."""
    threads, kinds, counts = trace.track_rows.thread, trace.track_rows.kind, trace.track_rows.count
    tracks = np.flatnonzero((kinds == kind) & (counts > 0))
    return dict(zip(threads[tracks].tolist(), tracks.tolist(), strict=True))


class ThreadTracks:
    """The tracks of a trace by thread."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.of_calls = tracks_by_thread(trace, TrackKind.REGIONS)
        self.of_samples: dict[int, list[int]] = defaultdict(list)
        self._intervals: dict[int, int] = {}
        threads, kinds, counts = trace.track_rows.thread, trace.track_rows.kind, trace.track_rows.count
        sampled = np.flatnonzero((kinds == TrackKind.SAMPLES) & (counts > 0))
        for thread, track in zip(threads[sampled].tolist(), sampled.tolist(), strict=True):
            self.of_samples[thread].append(track)

    def calls(self, thread: int, window: Window) -> Slices | None:
        if thread not in self.of_calls:
            return None
        start = max(window.start, 0)
        return call_slices(
            self.trace, self.of_calls[thread], start, max(window.end, start), window.resolution
        )

    def samples(self, thread: int, window: Window, metric: str | None) -> tuple[Picks, Ints, Ints] | None:
        """Samples of `metric`, or else of the thread's first one, with the columns that they stand for."""
        tracks = self.of_samples.get(thread)
        if not tracks:
            return None
        trace = self.trace
        track = next((t for t in tracks if trace.metrics[trace.tracks[t].metric].name == metric), tracks[0])
        interval = self._interval(track)
        # A sample outside the window can reach into it, as far as its own neighbour allows.
        start, end = max(window.start - 2 * interval, 0), max(window.end + 2 * interval, 0)
        resolution = max(window.resolution, (end - start) // (16 * window.width))
        picks = sample_picks(trace, track, start, end, resolution)
        return picks, *window.columns(*sample_spans(picks.time, interval, window.resolution))

    def _interval(self, track: int) -> int:
        if track not in self._intervals:
            self._intervals[track] = self._survey(track)
        return self._intervals[track]

    def _survey(self, index: int) -> int:
        """The usual time between a track's samples while its thread runs."""
        trace, track = self.trace, self.trace.tracks[index]
        thread = trace.threads[track.thread]
        start, end = max(thread.start, 0), thread.end + 1
        picks = sample_picks(trace, index, start, end, max(1, (end - start) // _SURVEYED))
        if not len(picks.time):
            return 1
        middle = int(picks.time[len(picks.time) // 2])
        reach = (end - start) * _SURVEYED // track.count + 1
        picks = sample_picks(trace, index, max(middle - reach, 0), middle + reach, max(1, reach >> 16))
        return usual_period(trace, index, picks.time, picks.value)
