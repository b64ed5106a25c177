"""Handing a profile's threads, samples, markers and counters to the builder."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

import msgspec
import numpy as np

from timeloom.formats.base.arrays import FOREVER, Ints
from timeloom.formats.base.errors import DamagedError, TimeloomError
from timeloom.formats.build.builder import Builder
from timeloom.formats.foreign.firefox import layout
from timeloom.formats.foreign.firefox.frames import Frames
from timeloom.formats.foreign.firefox.layout import BadTable, Library, Meta, Profile, Table, Tables, Thread
from timeloom.formats.foreign.firefox.markers import NETWORK, Marker, interned_keys, markers
from timeloom.formats.foreign.reading.limits import MOST_ITEMS, MOST_THREADS, check_count
from timeloom.formats.foreign.reading.notices import NEGATIVE
from timeloom.formats.foreign.reading.packing import Slice, add_packed
from timeloom.formats.foreign.reading.source import Source
from timeloom.formats.foreign.reading.stack_trees import StackTree
from timeloom.formats.model import (
    CPU_TIME,
    NONE,
    Counter,
    Lane,
    LaneKind,
    Metric,
    Notice,
    Process,
    Region,
    RegionKind,
    main_threads,
)
from timeloom.formats.profiles.ledger import Reals
from timeloom.formats.symbols.resolver import Symbols

UNTIMED = Notice(
    "untimed_events", "Samples, markers or readings with no usable time were left out: {count}.", True
)
STACKLESS = Notice("stackless_samples", "Samples with no stack were left out: {count}.")
CUT_MARKERS = Notice(
    "cut_markers", "Markers that began before the profile or ended after it are cut at its edge: {count}."
)
OTHER_CLOCK = Notice("unplaced_markers", "The markers were left out, as the samples' clock is not theirs.")
NEWER = Notice("newer_version", "The profile's version is newer than timeloom knows, so parts may be missed.")

_OLDEST_GECKO, _NEWEST_GECKO, _NEWEST_PROCESSED = 3, 36, 70
_MS = 10**6
_NUMBER = re.compile(r"\d{1,18}", re.ASCII)
_CPU = Metric(CPU_TIME, "ns", "sampled")
_CPU_UNITS = {
    "ns": (_CPU, 1),
    "µs": (_CPU, 1000),
    "variable CPU cycles": (Metric("cycles", "count", "sampled"), 1),
}
_WALL = Metric("wall time", "ns", "sampled")
_WEIGHTS = {
    "tracing-ms": (Metric("traced time", "ns", "sampled", "weights"), _MS),
    "bytes": (Metric("bytes", "bytes", "sampled", "weights"), 1),
}
_MARKERS = Metric("marker time", "ns", "exact", "calls")
_COUNTER_UNITS = {"Memory": "bytes", "Bandwidth": "bytes", "power": "pWh"}


class _Series(NamedTuple):
    """A thread's samples of one metric, in time order."""

    metric: Metric
    times: Ints
    stacks: Ints
    values: Ints


@dataclass
class _Part:
    """A thread. Times are ns since the profile's `startTime`."""

    profile: Profile
    thread: Thread
    shift: float  # In ms, for the times of its process.
    series: list[_Series]
    markers: list[Marker]

    def ns(self, time: float) -> int:
        return round((time + self.shift) * _MS)

    def moments(self) -> list[int]:
        times = [time for each in self.markers for time in (each.start, each.end) if time is not None]
        edges = [int(time) for each in self.series for time in each.times[[0, -1]]]
        return edges + [self.ns(time) for time in filter(math.isfinite, times)]


def _whole(figures: Reals) -> Ints:
    if (np.abs(figures) >= FOREVER).any():
        raise OverflowError
    return np.rint(figures).astype(np.int64)


def _processes(profile: Profile) -> Iterator[Profile]:
    if isinstance(profile.libs, str):
        profile.libs = msgspec.json.decode(profile.libs, type=list[Library])
    yield profile
    for each in (*profile.processes, *(thread for thread in profile.threads if isinstance(thread, str))):
        yield from _processes(msgspec.json.decode(each, type=Profile) if isinstance(each, str) else each)


def _counter_tables(counter: layout.Counter) -> list[Table]:
    """Old versions had groups of samples: first one, and then a list."""
    groups = counter.sample_groups or counter.old_groups or {"samples": counter.samples}
    groups = groups if isinstance(groups, list) else [groups]
    return [Table(group.get("samples")) for group in groups if isinstance(group, dict)]


class _Assembly:
    def __init__(self, source: Source, root: Profile, meta: Meta, builder: Builder) -> None:
        self._source, self._meta, self._builder = source, meta, builder
        self._profiles, self._symbols = list(_processes(root)), Symbols(builder, local=False)
        series = sum(1 + len(each.threads) + len(each.counters or ()) for each in self._profiles)
        check_count(source, series, MOST_THREADS, "processes, threads and counters")
        threads = (thread for each in self._profiles for thread in each.threads if isinstance(thread, Thread))
        check_count(
            source, sum(len(Table(each.markers).values("name")) for each in threads), MOST_ITEMS, "markers"
        )
        self._cpu = _CPU_UNITS.get((meta.sample_units or {}).get("threadCPUDelta", ""))
        self._known: dict[tuple[int, str], Process] = {}  # By profile and pid.
        self._shared_tree: StackTree | None = None
        self._spare_ids = count(1_000_000_000)
        self.origin = 0

    def _shift(self, profile: Profile) -> float:
        shift = profile.meta.start_time - self._meta.start_time if profile.meta else 0
        return shift if abs(shift) < layout.LATEST_MS / 4 else 0

    def _series(self, table: Table, shift: float, *metrics: tuple[Metric, Reals]) -> Iterator[_Series]:
        """A sample that adds nothing to a metric is not one of its samples."""
        stacks = table.indices("stack")
        times = (table.times(stacks.size) + shift) * _MS
        usable = np.isfinite(times) & (stacks != NONE)
        self._builder.note(UNTIMED, int(np.isnan(times).sum()))
        self._builder.note(STACKLESS, int((stacks == NONE).sum()))
        for metric, values in metrics:
            chosen = np.flatnonzero(usable & (np.nan_to_num(values) != 0))
            if (chosen := chosen[np.argsort(times[chosen], kind="stable")]).size:
                yield _Series(metric, _whole(times[chosen]), stacks[chosen], _whole(values[chosen]))

    def _samples(self, thread: Thread, shift: float) -> Iterator[_Series]:
        table, limit = Table(thread.samples), float(FOREVER)
        size = len(table.values("stack"))
        kind = str((thread.samples or {}).get("weightType"))
        metric, factor = _WEIGHTS.get(kind, (_WALL, self._meta.interval * _MS or _MS))
        metrics = [(metric, np.nan_to_num(table.numbers("weight", size), nan=1).clip(-limit, limit) * factor)]
        if self._cpu:
            deltas = table.numbers("threadCPUDelta", size).clip(0, limit) * self._cpu[1]
            if (
                self._cpu[0] == _CPU
            ):  # The first has no sample before it, and may reach back to the thread's start.
                deltas[:1] = np.minimum(deltas[:1], self._meta.interval * _MS)
            metrics.insert(0, (self._cpu[0], deltas))
        yield from self._series(table, shift, *metrics)
        for name, raw in ("JavaScript", thread.js_allocations), ("native", thread.native_allocations):
            sizes = (table := Table(raw)).numbers("weight", len(table.values("stack"))).clip(0)
            yield from self._series(table, shift, (Metric(f"{name} allocations", "bytes", "sampled"), sizes))

    def parts(self) -> Iterator[_Part]:
        """The threads that hold something."""
        schemas = [each for profile in self._profiles if profile.meta for each in profile.meta.marker_schema]
        interned = interned_keys(schemas)
        for profile in self._profiles:
            shared, shift = profile.shared or Tables(), self._shift(profile)
            for thread in (each for each in profile.threads if isinstance(each, Thread)):
                strings = thread.string_array or thread.string_table or shared.string_array or []
                found = list(markers(Table(thread.markers), strings, interned))
                self._builder.note(UNTIMED, sum(each is None for each in found))
                part = _Part(
                    profile, thread, shift, list(self._samples(thread, shift)), list(filter(None, found))
                )
                if part.series or part.markers:
                    yield part

    def _number(self, label: layout.Id) -> int:
        """samply writes `12.1` for the second process or thread with an id."""
        found = _NUMBER.match(str(label))
        return int(found[0]) if found else next(self._spare_ids)

    def add_thread(self, part: _Part) -> int:
        builder, thread = self._builder, part.thread
        if (key := (id(part.profile), str(thread.pid))) not in self._known:
            self._known[key] = builder.new_process("", self._number(thread.pid))
        process = self._known[key]
        kind = thread.process_type if isinstance(thread.process_type, str) else ""
        process.name = process.name or thread.process_name or kind * (kind != "default")
        index = builder.new_thread(process, self._number(thread.tid))
        builder.threads[index].name = thread.name or ""
        return index

    def _tree(self, part: _Part) -> StackTree:
        shared, libraries = part.profile.shared or Tables(), part.thread.libs or part.profile.libs
        assert isinstance(libraries, list)
        if part.thread.stack_table or not shared.stack_table:
            return Frames(self._builder, self._symbols, part.thread, shared, libraries).tree(self._source)
        if not self._shared_tree:
            self._shared_tree = Frames(self._builder, self._symbols, shared, shared, libraries).tree(
                self._source
            )
        return self._shared_tree

    def add_samples(self, index: int, part: _Part) -> None:
        builder, tree = self._builder, self._tree(part)
        for metric, times, nodes, values in part.series:
            builder.note(NEGATIVE, int(np.count_nonzero(values < 0)))
            builder.add_samples(
                index, builder.metric(metric), times - self.origin, values, *tree.sampled(nodes)
            )

    def add_markers(self, index: int, part: _Part) -> None:
        builder, moments, owner = self._builder, part.moments(), self._builder.threads[index]
        first, last = min(moments) - self.origin, max(moments) - self.origin
        texts = [msgspec.json.encode(each.payload).decode() for each in part.markers if each.payload]
        strings, marks, slices = iter(builder.strings(texts)), [], []
        for each in part.markers:
            region = builder.region(Region(each.name, kind=RegionKind.MANUAL))
            string = next(strings) if each.payload else NONE
            start = part.ns(each.start) - self.origin if each.start > -math.inf else first
            if each.end is None:
                marks.append((start, region, string))
                continue
            end = part.ns(each.end) - self.origin if each.end < math.inf else last
            builder.note(CUT_MARKERS, each.end - each.start == math.inf)
            slices.append(
                Slice(start, end, region, string, each.end == math.inf, each.payload.get("type") != NETWORK)
            )
        if marks:
            builder.add_marks(index, *zip(*sorted(marks, key=lambda mark: mark[0]), strict=True))

        def new_lane(number: int) -> int:
            lane = builder.new_thread(owner.process, None, Lane(LaneKind.OVERLAP, index))
            builder.threads[lane].name = f"{owner.name} markers {number}".strip()
            return lane

        builder.saw(index, first)
        builder.saw(index, last)
        if slices:
            add_packed(self._source, builder, slices, builder.metric(_MARKERS), new_lane)

    def readings(self) -> Iterator[tuple[tuple[int, str], Counter, Ints, Reals]]:
        """A counter's samples are changes. Those of memory add up to a level, and the others to a count."""
        for profile in self._profiles:
            pids = [str(each.pid) for each in profile.threads if isinstance(each, Thread)]
            for counter in profile.counters or ():
                level = (counter.display or {}).get(
                    "graphType"
                ) == "line-accumulated" or counter.category == "Memory"
                unit, factor = _COUNTER_UNITS.get(counter.category, ""), 1
                if counter.category == "CPU" and self._cpu:
                    unit, factor = self._cpu[0].unit, self._cpu[1]
                key = id(profile), str(pids[0] if counter.pid is None and pids else counter.pid)
                for table in _counter_tables(counter):
                    changes = np.nan_to_num(table.numbers("count")).clip(-FOREVER, FOREVER)
                    times = (table.times(changes.size) + self._shift(profile)) * _MS
                    self._builder.note(UNTIMED, int(np.isnan(times).sum()))
                    if (order := np.argsort(times, kind="stable")[: np.isfinite(times).sum()]).size:
                        values = np.cumsum(changes[order]) * factor
                        yield key, Counter(counter.name, unit, not level), _whole(times[order]), values

    def add_readings(self, readings: list[tuple[tuple[int, str], Counter, Ints, Reals]]) -> None:
        builder, mains = self._builder, main_threads(self._builder.threads)
        builder.settle(0)  # Two counters may share a name, and so a track.
        for key, counter, times, values in readings:
            thread = mains[self._known[key]] if key in self._known else 0
            builder.add_readings(thread, builder.counter(counter), times - self.origin, values)
        builder.settle(FOREVER)


def _assemble(source: Source, root: Profile, meta: Meta, builder: Builder) -> None:
    assembly = _Assembly(source, root, meta, builder)
    parts, readings = list(assembly.parts()), list(assembly.readings())
    if not parts:
        raise DamagedError(
            f"{source.path} holds no samples and no markers that can be read. Profile for longer."
        )
    firsts = [min(part.moments()) for part in parts] + [int(times[0]) for _, _, times, _ in readings]
    assembly.origin = min(firsts)
    started = round(meta.start_time * 1000) * 1000 + assembly.origin
    builder.run.started = started if 10**18 < started < FOREVER else None
    # The first metric is the default one.
    for metric in sorted((each.metric for part in parts for each in part.series), key=lambda m: m != _CPU):
        builder.metric(metric)
    indices = list(map(assembly.add_thread, parts))
    assembly.add_readings(readings)
    for index, part in zip(indices, parts, strict=True):
        assembly.add_samples(index, part)
        assembly.add_markers(index, part)
        builder.end_thread(index)


def assemble(source: Source, profile: Profile, builder: Builder) -> None:
    if profile.profile:
        profile = profile.profile
        for thread in (each for each in profile.threads if isinstance(each, Thread) and each.markers):
            thread.markers, builder.notices[OTHER_CLOCK] = None, 1
    if not (meta := profile.meta):
        raise DamagedError(f"{source.path} has no `meta`, so it is no Firefox profile. Check the file.")
    if 0 < meta.version < _OLDEST_GECKO:
        raise TimeloomError(
            f"{source.path} is a Firefox profile of version {meta.version}, which is too old. Open it at "
            "profiler.firefox.com, and download it from there."
        )
    builder.note(NEWER, meta.version > _NEWEST_GECKO or meta.preprocessed_profile_version > _NEWEST_PROCESSED)
    builder.run.system = meta.oscpu or ""
    builder.run.settings.update({"product": meta.product} if meta.product else {})
    if (meta.sample_units or {}).get(
        "time", "ms"
    ) != "ms":  # In a profile of a file's size, they are offsets.
        builder.drop_timeline()
    try:
        _assemble(source, profile, meta, builder)
    except (BadTable, msgspec.DecodeError) as error:
        cause = f"a column `{error}` is of a wrong type" if isinstance(error, BadTable) else str(error)[:200]
        raise DamagedError(
            f"{source.path} is not valid as a Firefox profile: {cause}. Save it again."
        ) from error
