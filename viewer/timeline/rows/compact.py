"""A thread in one thin line: the innermost function at each pixel."""

from typing import Any

import numpy as np

from timeloom.formats.model import NONE, RegionKind
from timeloom.formats.query.slices import Slices
from timeloom.viewer.timeline.raster import WIDE, Ints, Window, kernel_ints, paint_calls
from timeloom.viewer.timeline.rows.flame import SAMPLED, UNFINISHED, FlameRows
from timeloom.viewer.timeline.rows.kind import Row, Viewport


def _owners(window: Window, left: Ints, right: Ints, rank: Ints) -> Ints:
    """For each pixel, the span of the highest rank in it, or NONE."""
    owner = np.full((1, window.width), NONE, np.int32)
    paint_calls(owner, left, right, np.zeros_like(left), kernel_ints(rank))
    return kernel_ints(owner[0])


class CompactRows(FlameRows):
    painter = "compact"

    def rows(self) -> list[Row]:
        """None of its own: in compact mode the browser asks for these in place of the flame charts."""
        return []

    def draw(self, viewport: Viewport) -> dict[str, Any]:
        """For each pixel, `cells` has an entry of `palette` plus one, or 0, and `depths` has its level.

        The palette holds (region, style, short name, colour, thin). Samples show where no call is open.
        """
        window = viewport.window
        looks, depths = np.full(window.width, NONE), np.zeros(window.width, np.uint16)
        if (samples := self.tracks.samples(viewport.key, window, viewport.metric)) is not None:
            picks, left, right = samples
            owner = _owners(window, left, right, right - left)
            pick = owner[owner != NONE]
            looks[owner != NONE] = self._stack_paints(viewport, picks.stack[pick]) * 8 + SAMPLED
            depths[owner != NONE] = np.maximum(picks.depth + picks.below - 1, 0)[pick]
        if (calls := self.tracks.calls(viewport.key, window)) is not None:
            if self.trace.task_lanes[viewport.key]:  # What a task waits in says more than that it waits.
                kept = self.trace.kinds[calls.region] != RegionKind.ARTIFICIAL
                calls = Slices(*(column[kept] for column in calls))
            owner = _owners(window, *window.columns(calls.start, calls.end), calls.depth)
            thin = calls.end - calls.start < WIDE * window.step
            style = np.where(calls.unfinished, UNFINISHED, self._call_style)
            look = self._call_paints(viewport, calls.region) * 8 + thin * 4 + style
            call = owner[owner != NONE]
            looks[owner != NONE], depths[owner != NONE] = look[call], calls.depth[call]
        used, cells = np.unique(np.append(looks, NONE), return_inverse=True)
        return {
            "cells": cells[:-1].astype(np.uint16),
            "depths": depths,
            "palette": [(*self._entry(viewport, e >> 3, e & 3), bool(e & 4)) for e in used[1:].tolist()],
            "states": self.states.draw(viewport.key, window),
        }
