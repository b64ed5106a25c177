"""Samples (`P` events), whose stacks are in the file's `stackFrames`."""

from functools import cache
from typing import Any

import numpy as np

from timeloom.formats.base.arrays import Ints
from timeloom.formats.build.builder import Builder
from timeloom.formats.foreign.chrome import notices, v8
from timeloom.formats.foreign.chrome.collecting import Collection
from timeloom.formats.foreign.chrome.v8 import member
from timeloom.formats.foreign.reading.limits import check_depth
from timeloom.formats.foreign.reading.notices import NEGATIVE
from timeloom.formats.foreign.reading.regions import ORIGIN, region_from, region_named
from timeloom.formats.foreign.reading.source import Source
from timeloom.formats.foreign.writing.metric_notes import described_metric
from timeloom.formats.model import NONE, TIME, UNKNOWN_INDEX, Metric, async_time


def _metric(name: str | None, members: dict[str, Any]) -> Metric:
    """An export describes its metrics."""
    own = described_metric(member(members, "timeloom", "metrics", name or ""))
    if own and own.form in ("samples", "weights") and own.name == name not in ("", TIME, async_time().name):
        return own
    if name == v8.METRIC:
        return Metric(name, "ns", "sampled")
    return Metric("samples" if name is None else f"{name} samples", "count", "sampled")


class Samples:
    def __init__(
        self, source: Source, collection: Collection, members: dict[str, Any], builder: Builder
    ) -> None:
        self._source, self._builder = source, builder
        table = members.get("stackFrames")
        self._table = collection.v8.frames | (table if isinstance(table, dict) else {})
        self._frames = list(collection.frames)
        self._metrics = [builder.metric(_metric(name, members)) for name in collection.metrics]
        self._stack = cache(self._new_stack)
        self._unknown = int(builder.stacks([UNKNOWN_INDEX], [0, 1])[0])

    def _new_stack(self, frame: int) -> int:
        regions: list[int] = []
        entry = member(self._table, self._frames[frame])
        while isinstance(entry, dict):
            name = str(entry.get("name"))
            regions.append(self._builder.region(region_from(name, entry.get(ORIGIN)) or region_named(name)))
            check_depth(self._source, len(regions))
            entry = member(self._table, str(entry.get("parent")))
        return int(self._builder.stacks(regions[::-1], [0, len(regions)])[0]) if regions else NONE

    def add(self, thread: int, rows: Ints, origin: int) -> None:
        for metric in np.unique(rows[:, 3]).tolist():
            _, times, _, _, frames, weights = rows[rows[:, 3] == metric].T
            stacks = np.array(list(map(self._stack, frames.tolist())))
            self._builder.note(notices.NO_STACK, int(np.count_nonzero(stacks == NONE)))
            self._builder.note(NEGATIVE, int(np.count_nonzero(weights < 0)))
            stacks[stacks == NONE] = self._unknown
            places = np.full(times.size, NONE)
            self._builder.add_samples(thread, self._metrics[metric], times - origin, weights, stacks, places)
