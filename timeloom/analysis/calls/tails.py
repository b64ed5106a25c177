"""The functions whose slowest calls stand furthest above their usual ones."""

from dataclasses import dataclass

import numpy as np

from timeloom.analysis.calls.calls import call_counts, duration_counts, explain, percentile
from timeloom.analysis.calls.durations import log_histogram, spread_blocks
from timeloom.analysis.calls.listing import Call
from timeloom.formats.base.arrays import Ints
from timeloom.formats.model import FIXED_REGIONS, TrackKind
from timeloom.formats.query.occurrences import slowest_calls, tracks_with
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace
from timeloom.formats.store.schema import RegionSums

FEWEST_CALLS = 10
_BLOCKS = 32  # The most that are read for one function's percentiles.


@dataclass(frozen=True)
class Tail:
    """`basis` is that of the percentiles and the histogram. The count and the slowest call are exact."""

    region: int
    calls: int
    p50: int
    p90: int
    p99: int
    slowest: Call
    histogram: list[int]  # On a log scale, from the shortest call to the longest.
    basis: str
    recursive: bool


def _candidates(trace: Trace, tracks: Ints) -> Ints:
    """Rows of region and calls, by how far the longest call exceeds the mean."""
    owners, rows = trace.totals(RegionSums)
    rows = rows.changed(calls=rows.calls * ~trace.task_tracks[owners])
    rows = rows.where(
        np.isin(owners, np.append(tracks, Selection().tracks(trace, TrackKind.COUNTS)))
    ).summed()
    rows = rows.where((rows.calls >= FEWEST_CALLS) & (rows.region >= len(FIXED_REGIONS)))
    return np.array([rows.region, rows.calls])[
        :, np.argsort(rows.inclusive / rows.calls - rows.longest, kind="stable")
    ]


def tails(trace: Trace, most: int) -> list[Tail]:
    if not trace.has_timeline or not trace.events:
        return []
    whole, found = Selection().window, []
    logged = Selection().tracks(trace, TrackKind.REGIONS)
    in_time = np.array([metric.unit == "ns" for metric in trace.metrics])
    logged = logged[in_time[trace.track_rows.metric[logged]]]
    for region, calls in _candidates(trace, logged)[:, :most].T.tolist():
        wanted = np.arange(len(trace.regions)) == region
        tracks = tracks_with(trace, logged, wanted)
        counts = duration_counts(trace, spread_blocks(trace, tracks, wanted, whole, _BLOCKS), wanted, whole)
        if not counts.size or counts[3].any():  # A generator's steps are no calls.
            continue
        slowest = explain(trace, slowest_calls(trace, tracks, wanted, whole, 1)[:, 0].tolist())
        unseen = call_counts(trace, Selection(), wanted)[1]
        p50, p90, p99 = (percentile(counts, percent, unseen) or 0 for percent in (50, 90, 99))
        histogram = log_histogram(counts, slowest.duration)[1].tolist()
        basis = "exact" if counts[1].sum() >= calls and not unseen else "estimated"
        recursive = bool(trace.paths.recursive[trace.paths.region == region].any())
        found.append(Tail(region, calls, p50, p90, p99, slowest, histogram, basis, recursive))
    return found
