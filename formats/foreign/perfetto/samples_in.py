"""Samples with call stacks: those of Perfetto's own sampler, and Chrome's streaming profiles."""

from dataclasses import replace
from typing import Any

import numpy as np

from timeloom.formats.base.arrays import Ints
from timeloom.formats.foreign.chrome import notices as repairs
from timeloom.formats.foreign.chrome.samples import Samples
from timeloom.formats.foreign.perfetto import notices
from timeloom.formats.foreign.perfetto.clocks import Clocks
from timeloom.formats.foreign.perfetto.messages import MONOTONIC, text_of
from timeloom.formats.foreign.perfetto.notes import noted_location, noted_region
from timeloom.formats.foreign.perfetto.rows import Rows
from timeloom.formats.foreign.perfetto.sequences import Context, Interned
from timeloom.formats.foreign.reading.limits import check_depth
from timeloom.formats.foreign.reading.notices import NEGATIVE
from timeloom.formats.foreign.reading.regions import region_named
from timeloom.formats.foreign.reading.source import Source
from timeloom.formats.foreign.writing.metric_notes import described_metric
from timeloom.formats.model import CPU_TIME, NONE, TIME, UNKNOWN, UNKNOWN_INDEX, Location, Metric, async_time

# By Timebase.counter, as perf names them.
_EVENTS = {
    1: CPU_TIME, 2: "page-faults", 3: "task-clock", 4: "context-switches", 5: "cpu-migrations",
    6: "minor-faults", 7: "major-faults", 10: "cycles", 11: "instructions", 12: "cache-references",
    13: "cache-misses", 14: "branches", 15: "branch-misses",
}  # fmt: skip
_CLOCKS = 1, 3
_OUT_OF_SCOPE = 4  # PerfSample.sample_skipped_reason
_OF_CALLS = TIME, async_time().name
_COUNTED = Metric("samples", "count", "sampled")


class SampleReader:
    """In its rows a metric is negated, which tells them from V8's, and a frame is an index into `_stacks`."""

    def __init__(self, source: Source, rows: Rows, clocks: Clocks) -> None:
        self._source, self._rows, self._builder, self._clocks = source, rows, rows.builder, clocks
        self._described: dict[str, Metric] = {}  # An export's sampled metrics.
        self._symbols: dict[tuple[str, bytes, int], Any] = {}  # By module, build id and address.
        self._stacks: dict[tuple[int, int], int] = {}  # By the builder's stack and location.
        self._metrics: dict[Context, tuple[int, int]] = {}
        self._waiting: list[tuple[int, int, int, int, int]] = []

    def adopt(self, metrics: dict[str, Any]) -> None:
        """Those of an export. Calls find theirs by its name."""
        for metric in filter(None, map(described_metric, metrics.values())):
            if metric.form == "calls" and metric.name in _OF_CALLS:
                self._builder.metric(metric)
            elif metric.form in ("samples", "weights"):
                self._described[metric.name] = metric

    def add_symbols(self, module: Any) -> None:
        for symbols in module.address_symbols:
            self._symbols[text_of(module.path), module.build_id, symbols.address] = symbols.lines

    def _frame(self, interned: Interned, iid: int) -> tuple[list[int], int]:
        """Its regions, the outermost first, and its location."""
        if (frame := interned.get("frames", iid)) is None:
            return [UNKNOWN_INDEX], NONE
        builder, name = self._builder, interned.get("function_names", frame.function_name_id)
        if name is not None and (name.own or frame.own):
            place = noted_location(frame.own)
            region = noted_region(name) or region_named(text_of(name.text))
            return [builder.region(region)], builder.location(place) if place else NONE
        module, build_id = "", None
        if (mapping := interned.get("mappings", frame.mapping_id)) is not None:
            parts = [interned.text("mapping_paths", part) for part in mapping.path_string_ids]
            module = "".join(f"/{part.lstrip('/')}" for part in parts)
            build_id = interned.get("build_ids", mapping.build_id)
        lines = self._symbols.get((module, b"" if build_id is None else build_id.text, frame.rel_pc), ())
        places = [
            (text_of(each.function_name), text_of(each.source_file_name), each.line_number) for each in lines
        ]
        own = interned.text("function_names", frame.function_name_id)
        places = places or [(own, interned.text("source_paths", frame.source_path_iid), frame.line_number)]
        regions = [
            region_named(function, module, file) if function else replace(UNKNOWN, module=module)
            for function, file, _ in reversed(places)
        ]
        location = Location(frame.rel_pc, *places[0][1:])
        return list(map(builder.region, regions)), builder.location(location) if location != Location(
            0
        ) else NONE

    def _stack(self, interned: Interned, iid: int) -> int:
        if iid not in interned.stacks:
            callstack, regions, location = interned.get("callstacks", iid), list[int](), NONE
            for frame in () if callstack is None else callstack.frame_ids:
                if frame not in interned.frames:
                    interned.frames[frame] = self._frame(interned, frame)
                inlined, location = interned.frames[frame]
                regions += inlined
                check_depth(self._source, len(regions))
            stack = int(self._builder.stacks(regions or [UNKNOWN_INDEX], [0, len(regions) or 1])[0])
            interned.stacks[iid] = (
                self._stacks.setdefault((stack, location), len(self._stacks)),
                bool(regions),
            )
        index, known = interned.stacks[iid]
        self._builder.note(repairs.NO_STACK, not known)
        return index

    def _metric(self, timebase: Any) -> tuple[Metric, int]:
        """With the weight of a sample. At a frequency of anything but a clock, that is not known."""
        name = text_of(timebase.name) or _EVENTS.get(timebase.counter, "")
        if name in self._described:
            return self._described[name], 1
        if name in ("", *_OF_CALLS):
            return _COUNTED, 1
        if timebase.counter in _CLOCKS and timebase.frequency > 0:
            return Metric(name, "ns", "sampled"), 10**9 // timebase.frequency
        if timebase.period > 0:
            return Metric(name, "ns" if timebase.counter in _CLOCKS else "count", "sampled"), timebase.period
        return Metric(f"{name} samples", "count", "sampled"), 1

    def add_perf_sample(self, context: Context, packet: Any, time: int) -> None:
        sample = packet.perf_sample
        skipped = sample.HasField("sample_skipped_reason")
        lost = sample.kernel_records_lost + (skipped and sample.sample_skipped_reason != _OUT_OF_SCOPE)
        self._builder.note(notices.LOST_SAMPLES, lost)
        if skipped or lost or sample.HasField("producer_event"):
            return
        if context not in self._metrics:
            metric, weight = self._metric(context.defaults.perf_sample.timebase)
            self._metrics[context] = self._builder.metric(metric), weight
        index, weight = self._metrics[context]
        weight = packet.own if self._rows.tracks.exported and packet.HasField("own") else weight
        stack = self._stack(context.interned, sample.callstack_iid)
        self._waiting.append((self._rows.tracks.thread(sample.pid, sample.tid), time, ~index, stack, weight))

    def add_streaming(self, context: Context, profile: Any) -> None:
        if not (writer := context.writer) or len(profile.callstack_iid) != len(profile.timestamp_delta_us):
            self._builder.note(notices.UNREADABLE)
        elif profile.callstack_iid:
            thread, metric = self._rows.tracks.thread(writer.pid, writer.tid), self._builder.metric(_COUNTED)
            times = self._clocks.converted(MONOTONIC, writer.after(np.array(profile.timestamp_delta_us[:])))
            for time, iid in zip(times.tolist(), profile.callstack_iid, strict=True):
                self._waiting.append((thread, time, ~metric, self._stack(context.interned, iid), 1))

    def flush(self) -> None:
        table = np.array(self._waiting, np.int64).reshape(-1, 5)
        threads, times, *rest = table[self._rows.timed(table[:, 1])].T
        self._rows.samples.add_columns(threads, times, self._rows.new_orders(times.size), *rest)
        self._rows.threads.saw(threads, times, times)
        self._waiting, self._metrics = [], {}

    def feeder(self) -> Samples:
        return _Feeder(self._source, self._rows, np.array(list(self._stacks), np.int64).reshape(-1, 2))


class _Feeder(Samples):
    def __init__(self, source: Source, rows: Rows, stacks: Ints) -> None:
        super().__init__(source, rows, {}, rows.builder)
        self._places = stacks

    def add(self, thread: int, rows: Ints, origin: int) -> None:
        super().add(thread, rows[rows[:, 3] >= 0], origin)
        for metric in np.unique(rows[rows[:, 3] < 0, 3]).tolist():
            _, times, _, _, frames, weights = rows[rows[:, 3] == metric].T
            self._builder.note(NEGATIVE, int(np.count_nonzero(weights < 0)))
            self._builder.add_samples(thread, ~metric, times - origin, weights, *self._places[frames].T)
