"""A thread's marks: named instants."""

from typing import Any

import numpy as np

from timeloom.formats.model import TrackKind
from timeloom.formats.profiles.totals import totals
from timeloom.formats.query.slices import call_slices
from timeloom.formats.store.schema import RegionSums
from timeloom.viewer.timeline.labels import label
from timeloom.viewer.timeline.rows.kind import Row, RowKind, Viewport
from timeloom.viewer.timeline.tracks import tracks_by_thread


class MarkRows(RowKind):
    painter = "marks"

    def rows(self) -> list[Row]:
        tracks = tracks_by_thread(self.trace, TrackKind.MARKS)
        return [Row(track, thread, 1, 1, "marks") for thread, track in tracks.items()]

    def draw(self, viewport: Viewport) -> dict[str, Any]:
        """At least one mark for each pixel that has any: `times` in order, and `entries` of `palette`."""
        window = viewport.window
        # A mark can lie on the very end of the trace, beyond which no window goes.
        marks = call_slices(self.trace, viewport.key, window.start, window.end + 1, window.resolution)
        order = np.argsort(marks.start, kind="stable")
        used, entries = np.unique(marks.region[order], return_inverse=True)
        return {
            "times": marks.start[order].astype(np.float64),
            "entries": entries.astype(np.uint32),
            "palette": [(region, *label(self.trace.regions[region])) for region in used.tolist()],
        }

    def describe(self, viewport: Viewport, target: dict[str, Any]) -> dict[str, Any]:
        """The mark's full name, and how many marks its pixel holds."""
        window = viewport.window
        calls = totals(self.trace, RegionSums, np.array([viewport.key]), window.start, window.end).calls
        return {"name": self.trace.regions[int(target["mark"])].name, "count": int(calls.sum())}
