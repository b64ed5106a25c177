"""Samples with their call stacks, as Perfetto's own sampler writes them."""

from collections import Counter, defaultdict
from contextlib import suppress
from typing import IO, Any

import msgspec
import numpy as np

from timeloom.formats.foreign.perfetto.messages import utf8
from timeloom.formats.foreign.perfetto.notes import region_note
from timeloom.formats.foreign.perfetto.packing import PacketSequence
from timeloom.formats.model import NONE, Metric
from timeloom.formats.profiles.costs import kept_regions
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace
from timeloom.formats.store.schema import Samples


class SampleWriter:
    """Of one metric, which has a sequence to itself."""

    def __init__(
        self, trace: Trace, selection: Selection, metric: Metric, file: IO[bytes], number: int
    ) -> None:
        self._trace = trace
        dropped = np.zeros(len(trace.regions), np.bool_) if selection.dropped is None else selection.dropped
        self._kept = kept_regions(trace.stacks, dropped)
        timebase = {"name": utf8(metric.name)}
        self._packets = PacketSequence(file, number, defaults={"perf_sample": {"timebase": timebase}})
        self._ids: dict[str, dict[object, int]] = defaultdict(dict)  # By the field of InternedData.
        self._new: dict[str, list[dict[str, Any]]] = defaultdict(list)
        self._totals = Counter[int]()  # By CPU.

    def _intern(self, field: str, key: object, **fields: object) -> int:
        ids = self._ids[field]
        if key not in ids:
            ids[key] = len(ids) + 1
            self._new[field].append({"iid": ids[key], **fields})
        return ids[key]

    def _text(self, field: str, text: bytes) -> int:
        return self._intern(field, text, text=text)

    def _mapping(self, module: str) -> int:
        parts = [self._text("mapping_paths", utf8(part)) for part in module.split("/") if part]
        build_id = None
        with suppress(KeyError, ValueError):
            build_id = self._text("build_ids", bytes.fromhex(self._trace.run.build_ids[module]))
        return self._intern("mappings", module, path_string_ids=parts, build_id=build_id)

    def _frame(self, index: int, location: int) -> int:
        if known := self._ids["frames"].get((index, location)):
            return known
        region = self._trace.regions[index]
        place = None if location == NONE else self._trace.locations[location]
        file, line = (place.file, place.line) if place and place.file else (region.file, region.line)
        return self._intern(
            "frames",
            (index, location),
            function_name_id=self._intern(
                "function_names", index, text=utf8(region.name), own=region_note(region)
            ),
            mapping_id=self._mapping(region.module),
            rel_pc=place.address if place else 0,
            source_path_iid=self._text("source_paths", utf8(file)) if file else None,
            line_number=line if 0 < line < 2**32 else None,
            own=msgspec.json.encode(place) if place else None,
        )

    def _callstack(self, stack: int, location: int) -> int:
        if known := self._ids["callstacks"].get((stack, location)):
            return known
        kept = self._kept[self._trace.stacks.nodes_of(stack)]
        *callers, leaf = kept[kept != NONE].tolist()
        frames = [self._frame(region, NONE) for region in callers]
        frames.append(self._frame(leaf, location if leaf == self._trace.stacks.region[stack] else NONE))
        return self._intern("callstacks", (stack, location), frame_ids=frames)

    def add(self, rows: Samples, ids: dict[str, int], cpu: int) -> None:
        stacks = np.array(list(map(self._callstack, rows.stack.tolist(), rows.location.tolist())))
        if self._new:
            self._packets.add(interned_data=dict(self._new))
            self._new.clear()
        counts = self._totals[cpu] + np.cumsum(rows.value)
        self._totals[cpu] = int(counts[-1])
        columns = {"callstack_iid": stacks, "timebase_count": counts}
        self._packets.add_run(
            "perf_sample", "PerfSample", rows.time, {"cpu": cpu, **ids}, columns, own=rows.value
        )
