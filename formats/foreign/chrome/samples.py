"""Samples, whose stacks are in the file's `stackFrames` or in V8's nodes."""

from typing import Any

import numpy as np

from timeloom.formats.base.arrays import Ints
from timeloom.formats.build.builder import Builder
from timeloom.formats.foreign.chrome import v8
from timeloom.formats.foreign.chrome.collecting import Collection
from timeloom.formats.foreign.chrome.v8 import member
from timeloom.formats.foreign.reading.notices import NEGATIVE
from timeloom.formats.foreign.reading.regions import ORIGIN, region_from, region_named
from timeloom.formats.foreign.reading.source import Source
from timeloom.formats.foreign.reading.stack_trees import StackTree
from timeloom.formats.foreign.writing.metric_notes import described_metric
from timeloom.formats.model import NONE, TIME, UNKNOWN, Location, Metric, async_time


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
        self._builder, table = builder, members.get("stackFrames")
        table = collection.v8.frames | collection.inline_frames | (table if isinstance(table, dict) else {})
        entries = {key: entry for key, entry in table.items() if isinstance(entry, dict)}
        places = {key: place for place, key in enumerate(entries)}
        self._entries = list(entries.values())
        self._nodes = np.array([places.get(key, NONE) for key in collection.frames], np.int64)
        self._metrics = [builder.metric(_metric(name, members)) for name in collection.metrics]
        parents = np.array(
            [places.get(v8.key_of(entry.get("parent")), NONE) for entry in self._entries], np.int64
        )
        self._tree = StackTree(source, builder, parents, np.arange(parents.size), self._describe)

    def _describe(self, frame: int, innermost: bool) -> tuple[list[int], int]:
        entry = self._entries[frame]
        if entry.get("hidden") is True and not innermost:
            return [], NONE
        name, line = str(entry.get("name") or UNKNOWN.name), v8.count_of(entry.get(v8.LINE))
        region = region_from(name, entry.get(ORIGIN)) or (
            UNKNOWN if name == UNKNOWN.name else region_named(name)
        )
        place = self._builder.location(Location(0, region.file, line)) if line else NONE
        return [self._builder.region(region)], place

    def add(self, thread: int, rows: Ints, origin: int) -> None:
        for metric in np.unique(rows[:, 3]).tolist():
            _, times, _, _, frames, weights = rows[rows[:, 3] == metric].T
            stacks, places = self._tree.sampled(self._nodes[frames])
            self._builder.note(NEGATIVE, int(np.count_nonzero(weights < 0)))
            self._builder.add_samples(thread, self._metrics[metric], times - origin, weights, stacks, places)
