"""A thread's flame chart: its states, its exact calls, and its sampled stacks hanging below them."""

from functools import cached_property
from typing import Any

import numpy as np

from timeloom.formats.model import NONE, RegionKind, TrackKind
from timeloom.formats.profiles.kinds import TimeKind, waits_and_kinds
from timeloom.formats.query.trace import Trace
from timeloom.formats.query.trees import Tree
from timeloom.formats.store.schema import RegionSums
from timeloom.viewer.timeline.labels import FIRST_KIND, label
from timeloom.viewer.timeline.raster import (
    WIDE,
    Ints,
    coverage,
    hang_samples,
    kernel_ints,
    lift_runs,
    paint_calls,
)
from timeloom.viewer.timeline.rows.kind import Row, RowKind, Viewport
from timeloom.viewer.timeline.rows.states import StateStrips
from timeloom.viewer.timeline.tracks import ThreadTracks

MAX_LEVELS = 1024  # As deep as `call_slices` goes.
EXACT, SAMPLED, UNFINISHED = 0, 1, 2  # Styles, as in painters/flame.js.

_USUAL_EXACT, _USUAL_BELOW, _USUAL_SAMPLED, _USUAL_WRAPPED = 32, 3, 64, 7
IDLE_SHARE = 0.05  # A thread is idle below this share of the busiest one's samples.
_USUAL_IDLE = 3
_KINDS = len(TimeKind)
_NOTHING: Ints = np.empty(0, np.int64)


class FlameRows(RowKind):
    painter = "flame"

    def __init__(self, trace: Trace) -> None:
        super().__init__(trace)
        self.tracks = ThreadTracks(trace)
        self.states = StateStrips(trace)
        unwound = any(metric.form == "calls" and metric.basis == "sampled" for metric in trace.metrics)
        self._call_style = SAMPLED if unwound else EXACT
        self._samples = {
            thread: max(trace.tracks[track].count for track in tracks)
            for thread, tracks in self.tracks.of_samples.items()
        }
        self._idle_below = IDLE_SHARE * max(self._samples.values(), default=0)

    def rows(self) -> list[Row]:
        levels = dict.fromkeys(self.states.tracks, 0)
        for track in self.trace.tracks:
            if track.count and track.kind in (TrackKind.REGIONS, TrackKind.SAMPLES):
                levels[track.thread] = min(max(levels.get(track.thread, 1), track.depth, 1), MAX_LEVELS)
        return [
            Row(thread, thread, count, min(count, self._usual(thread)), "", thread in self.states.tracks)
            for thread, count in levels.items()
        ]

    def _usual(self, thread: int) -> int:
        """One deep recursion, or one sample in the dynamic loader, must not push other threads away."""
        track = self.tracks.of_calls.get(thread)
        if track is None:
            return _USUAL_IDLE if self._samples.get(thread, 0) < self._idle_below else _USUAL_SAMPLED
        logged = min(self.trace.tracks[track].depth, _USUAL_EXACT) + _USUAL_BELOW
        # Between wrapped calls, only the samples show the program's own code.
        return logged if track in self._instrumented else max(logged, _USUAL_WRAPPED)

    @cached_property
    def _instrumented(self) -> set[int]:
        """The tracks that hold more than wrapped calls of libraries."""
        tracks, sums = self.trace.totals(RegionSums)
        own = self.trace.kinds != RegionKind.LIBRARY
        return set(np.unique(tracks[own[sums.region]]).tolist())

    @cached_property
    def _kinds_of_calls(self) -> Ints:
        regions = np.arange(len(self.trace.regions))
        alone = Tree(np.full(regions.size, NONE), regions, 0 * regions, 0 * regions)
        return waits_and_kinds(self.trace, alone)[1]

    @cached_property
    def _kinds_of_stacks(self) -> Ints:
        return waits_and_kinds(self.trace, self.trace.stacks)[1]

    def _call_paints(self, viewport: Viewport, regions: Ints) -> Ints:
        """A paint is a region and a TimeKind in one number."""
        return regions * _KINDS + (self._kinds_of_calls[regions] if viewport.by_kind else 0)

    def _stack_paints(self, viewport: Viewport, nodes: Ints) -> Ints:
        regions: Ints = self.trace.stacks.region[nodes]
        return regions * _KINDS + (self._kinds_of_stacks[nodes] if viewport.by_kind else 0)

    def _entry(self, viewport: Viewport, paint: int, style: int) -> tuple[int, int, str, int]:
        region, kind = divmod(paint, _KINDS)
        name, colour = label(self.trace.regions[region])
        return region, style, name, FIRST_KIND + kind if viewport.by_kind else colour

    def draw(self, viewport: Viewport) -> dict[str, Any]:
        """Wide slices as `boxes`, thin ones in the raster `cells`, and where samples lie as `sampled`.

        A box is (start, end, level, entry). A cell is an entry plus one, or 0. An entry is an index into
        `palette`, which holds (region, style, short name, colour).
        """
        window, first = viewport.window, viewport.levels.start
        owner = np.full((min(viewport.levels.stop, MAX_LEVELS), window.width), NONE, np.int32)
        start = end = depth = region = style = _NOTHING
        if (calls := self.tracks.calls(viewport.key, window)) is not None:
            start, end, depth, region = map(kernel_ints, (calls.start, calls.end, calls.depth, calls.region))
            style = np.where(calls.unfinished, UNFINISHED, self._call_style)
        left, right = window.columns(start, end)
        paint_calls(owner, left, right, depth, end - start)
        wide = end - start >= WIDE * window.step
        look = self._call_paints(viewport, region) * 4 + style

        shown = wide & (depth >= first) & (depth < len(owner))
        boxes = np.column_stack((start[shown], end[shown], depth[shown], look[shown])).astype(np.float64)
        # The appended value is the one that an empty cell's NONE indexes.
        looks = np.append(np.where(wide, NONE, look), NONE)[owner[first:]]

        sampled = None
        if (samples := self.tracks.samples(viewport.key, window, viewport.metric)) is not None:
            picks, left, right = samples
            time, stack, above, below = map(kernel_ints, (picks.time, picks.stack, picks.depth, picks.below))
            parent, named = kernel_ints(self.trace.stacks.parent), kernel_ints(self.trace.stacks.region)
            frames, anchors = np.full_like(owner, NONE), np.full(window.width, NONE, np.int64)
            hung = (time, left, right, stack, above, below)
            hang_samples(frames, anchors, owner, (start, end, region), wide, hung, parent, named)
            frames = frames[first:]
            level, begin, stop, node = lift_runs(frames, anchors).T
            edges = window.start + np.column_stack((begin, stop)) * window.step
            look = self._stack_paints(viewport, node) * 4 + SAMPLED
            boxes = np.vstack((boxes, np.column_stack((edges, level + first, look))))
            thin = frames != NONE
            looks[thin] = self._stack_paints(viewport, frames[thin]) * 4 + SAMPLED
            # 1: samples stand for this pixel; 2: one was taken in it.
            sampled = (coverage(left, right, window.width) > 0).astype(np.uint8)
            taken = window.pixels(time[(time >= window.start) & (time < window.end)])
            sampled[np.minimum(taken.astype(np.int64), window.width - 1)] = 2

        filled = looks != NONE
        used, entries = np.unique(np.append(looks[filled], boxes[:, 3].astype(np.int64)), return_inverse=True)
        count = len(entries) - len(boxes)
        cells = np.zeros(looks.shape if count else 0, np.uint16 if len(used) < 0xFFFF else np.uint32)
        if count:
            cells[filled] = entries[:count] + 1
        boxes[:, 3] = entries[count:]
        palette = [self._entry(viewport, each >> 2, each & 3) for each in used.tolist()]
        states = self.states.draw(viewport.key, window)
        return {"boxes": boxes, "cells": cells, "sampled": sampled, "palette": palette, "states": states}

    def describe(self, viewport: Viewport, target: dict[str, Any]) -> dict[str, Any]:
        """The region's full name and source, and for a thin slice the longest of its calls in that pixel."""
        if "state" in target:
            return self.states.describe(viewport.key, viewport.window, target)
        index = int(target["region"])
        region = self.trace.regions[index]
        found = {"name": region.name, "module": region.module, "file": region.file, "line": region.line}
        found["throttled"] = bool(self.trace.throttled[index])
        calls = self.tracks.calls(viewport.key, viewport.window) if target.get("thin") else None
        if calls is None or target["style"] == SAMPLED:
            return found
        matches = np.flatnonzero((calls.region == index) & (calls.depth == viewport.levels.start))
        if not len(matches):
            return found
        call = matches[np.argmax((calls.end - calls.start)[matches])]
        return found | {"start": int(calls.start[call]), "end": int(calls.end[call])}
