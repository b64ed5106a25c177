"""Sorting events by kind into rows of integers. Slices, the bulk of any file, are handled as columns."""

from collections import Counter
from collections.abc import Callable, Hashable
from operator import attrgetter
from typing import Annotated, Any, TypeVar

import msgspec
import numpy as np

from timeloom.formats.base.arrays import FOREVER, Ints
from timeloom.formats.build.builder import Builder
from timeloom.formats.foreign.chrome import flows, notices, v8
from timeloom.formats.foreign.chrome.arguments import Arguments
from timeloom.formats.foreign.chrome.document import Event, Label, Piece, parsed
from timeloom.formats.foreign.chrome.nesting import CODE_MASK, ORDER_SHIFT, UNNAMED
from timeloom.formats.foreign.chrome.sorting import Sorter
from timeloom.formats.foreign.chrome.threads import ThreadTable, identity
from timeloom.formats.foreign.reading.json_scanning import ABSENT, INVALID, LATEST
from timeloom.formats.foreign.reading.regions import Origin, region_from, region_named
from timeloom.formats.foreign.reading.stretches import DRAWN_FROM_SAMPLES
from timeloom.formats.model import INHERIT, KIND_BITS, UNFINISHED, UNKNOWN_INDEX

_WHOLE, _BEGIN, _END, _MARK, _COUNTER, _ASYNC, _FLOW, _SAMPLE, _METADATA, _DUMP, _OTHER = range(11)
_PHASES = {
    "X": _WHOLE,
    "B": _BEGIN,
    "E": _END,
    "C": _COUNTER,
    "P": _SAMPLE,
    "M": _METADATA,
    **dict.fromkeys("iIRnTp", _MARK),
    **dict.fromkeys("beSF", _ASYNC),
    **dict.fromkeys("stf", _FLOW),
    **dict.fromkeys("vV", _DUMP),
}
_OWN_KINDS: dict[Label, int] = {"inherited": INHERIT, "unfinished": UNFINISHED}
_NO_LENGTH = -1000  # A `dur` of -1, which is how Perfetto writes a slice that did not end.
_LONGEST_DETAIL = 1000
_MOST_CACHED = 200_000

_Key = TypeVar("_Key", bound=Hashable)
_Kind = tuple[str, Label, Label, Label, Origin | None]
_KEY = attrgetter("ph", "name", "pid", "tid", "origin")


class _Sample(msgspec.Struct, gc=False):
    ts: Label = None
    pid: Label = None
    tid: Label = None
    name: str | None = None
    sf: Label = None
    stack: Any = None
    weight: Annotated[int, msgspec.Meta(gt=-FOREVER, lt=FOREVER)] = 1


class _Cache(dict[_Key, int]):
    """Unlike a call of a cached function, a hit runs no Python and builds no key."""

    def __init__(self, compute: Callable[[_Key], int]) -> None:
        self._compute = compute

    def __missing__(self, key: _Key) -> int:
        if len(self) > _MOST_CACHED:
            self.clear()
        self[key] = value = self._compute(key)
        return value


def _arguments(event: Event) -> dict[str, Any]:
    arguments = parsed(event.args)
    return arguments if isinstance(arguments, dict) else {}


def _from_py_spy(event: Event) -> bool:
    """Its slices are runs of samples. Their file, which tells namesakes apart, becomes their origin."""
    if bytes(event.cat) != b'"py-spy"':
        return False
    event.origin = "", "", str(_arguments(event).get("filename") or ""), 0
    return True


def _is_placeholder(event: Event) -> bool:
    return bool(parsed(event.cat) == event.name)


def _group(event: Event) -> int:
    """What the parts of an async slice or a flow share. A hash, as a table would grow with the file."""
    process, label = None, event.id
    if event.id2 and event.id2.local is not None:
        process, label = identity(event.pid), event.id2.local
    elif event.id2:
        label = event.id2.everywhere
    return hash((bytes(event.cat), event.scope, str(process), str(label), event.ph in "SF" and event.name))


class Collection:
    """Times are as in the file, in ns. Threads are indices into `threads`."""

    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self._regions: _Cache[Label] = _Cache(self._region)
        self._kinds: _Cache[_Kind] = _Cache(self._kind)
        self._count = 1  # Order 0 is for events that are not in the file.
        self._children_first = 0  # The evidence for that order, less the evidence against.
        self.threads = ThreadTable(builder)
        self.arguments = Arguments(builder)
        self.slices = Sorter(4)  # These two are described in `nesting`.
        self.edges = Sorter(3)
        self.marks = Sorter(3)  # Thread, time, tag.
        self.readings = Sorter(4)  # Counter, time, order, the bits of the value.
        self.async_edges = Sorter(4)  # Group, time, tag, thread.
        self.flows = Sorter(5)  # Group, time, role, region, thread.
        self.samples = Sorter(6)  # Thread, time, order, metric, frame, weight.
        self.counters: dict[tuple[int | str, str], int] = {}  # By process and name.
        self.metrics: dict[str | None, int] = {}
        self.frames: dict[str, int] = {}
        self.inline_frames: dict[str, dict[str, Any]] = {}  # Like `stackFrames`, for stacks given in full.
        self._inline_keys: dict[tuple[str, str], str] = {}  # By parent and name.
        self.sliced: set[int] = set()  # The threads that have whole slices, or edges that overlap.
        self.drawn: set[int] = set()  # Those whose slices a sampler drew.
        self.v8 = v8.Profiles()
        self._begun: Counter[int] = Counter()  # Slices, by region.
        self._stated: Counter[str] = Counter()  # How many clang says there were, by name.

    def close(self) -> None:
        for sorter in vars(self).values():
            if isinstance(sorter, Sorter | Arguments):
                sorter.close()

    def _region(self, name: Label) -> int:
        return UNKNOWN_INDEX if name in (None, "") else self._builder.region(region_named(str(name)))

    def _kind(self, key: _Kind) -> int:
        """An event's thread, region and phase in one integer."""
        letter, name, pid, tid, origin = key
        phase = _PHASES.get(letter, _OTHER)
        region = UNNAMED
        if phase in (_WHOLE, _BEGIN, _MARK, _FLOW) or (phase in (_END, _ASYNC) and name not in (None, "")):
            namesake = region_from(str(name), origin)
            region = self._builder.region(namesake) if namesake else self._regions[name]
        return self.threads.index(pid, tid) << 32 | region << 4 | phase

    def add(self, piece: Piece) -> None:
        events, places, times, lengths, words, text, spans = piece
        drawn = [_from_py_spy(event) for event in events] if b"py-spy" in words else []
        kinds = np.fromiter(map(self._kinds.__getitem__, map(_KEY, events)), np.int64)[places]
        threads, regions, phases = kinds >> 32, (kinds & 0xFFFFFFFF) >> 4, kinds & 15
        ends = self._ends(phases, times, lengths)
        untimed = (phases < _METADATA) & ((times <= INVALID) | (ends == INVALID))
        self._builder.note(notices.UNTIMED, int(np.count_nonzero(untimed)))
        counts = np.bincount(phases, minlength=_OTHER + 1)
        self._builder.note(notices.OTHER_PHASES, counts[_OTHER])
        self._builder.note(notices.OTHER_FIGURES, counts[_DUMP])
        phases[untimed] = _OTHER
        self.drawn.update(threads[np.flatnonzero(drawn)].tolist())
        orders = self._count + np.arange(times.size)
        self._count += times.size
        tags = orders << ORDER_SHIFT | regions << KIND_BITS | (phases == _END)
        asynchronous = np.flatnonzero(phases == _ASYNC)
        tags[asynchronous] |= np.array([events[row].ph in "eF" for row in asynchronous.tolist()], np.bool_)
        if b"timeloom" in words:
            tags |= [_OWN_KINDS.get(event.timeloom, 0) for event in events]
            phases[[event.timeloom == "drawn" for event in events]] = _OTHER  # Samples over again.

        def chosen(*wanted: int) -> Ints:
            if not counts[wanted[0] : wanted[-1] + 1].any():
                return orders[:0]
            return np.flatnonzero((phases >= wanted[0]) & (phases <= wanted[-1]))

        def each(rows: Ints) -> list[tuple[Event, int, int, int]]:
            columns = threads[rows].tolist(), times[rows].tolist(), tags[rows].tolist()
            return list(zip(map(events.__getitem__, rows.tolist()), *columns, strict=True))

        if b"avg ms" in words:
            rows = chosen(_WHOLE)
            phases[rows[[self._is_total(events[row]) for row in rows.tolist()]]] = _OTHER
        if (
            b"hermes" in words
        ):  # It marks each thread with an empty slice, which would make `time` the default.
            rows = chosen(_WHOLE)
            phases[rows[[not lengths[row] and _is_placeholder(events[row]) for row in rows.tolist()]]] = (
                _OTHER
            )
        if b"CpuProfile" in words:
            rows = chosen(_MARK)
            rows = rows[[events[row].name == v8.WHOLE for row in rows.tolist()]]
            for event, thread, time, _ in each(rows):
                self.v8.add_whole(thread, time, v8.member(_arguments(event), "data", "cpuProfile"))
            self.threads.saw(threads[rows], times[rows], times[rows])
            phases[rows] = _OTHER
        if (kept := spans[:, 0] > 0).any():
            kept &= (phases <= _MARK) | (phases == _ASYNC)
            kept[np.flatnonzero(drawn)] = False
            self.arguments.add(tags[kept], text, spans[kept])
        begun = np.unique(regions[chosen(_WHOLE, _BEGIN)], return_counts=True)
        self._begun.update(dict(zip(*(column.tolist() for column in begun), strict=True)))
        rows = chosen(_WHOLE)
        self._add_slices(*(column[rows] for column in (threads, times, ends, tags)))
        for sorter, rows in ((self.edges, chosen(_BEGIN, _END)), (self.marks, chosen(_MARK))):
            sorter.add_columns(threads[rows], times[rows], tags[rows])
        self._add_readings(each(chosen(_COUNTER)))
        self._add_async(each(chosen(_ASYNC)))
        self._add_flows(each(chosen(_FLOW)))
        for event, thread, _, _ in each(chosen(_METADATA)):
            self.threads.describe(thread, str(event.name), _arguments(event))
        if b"bind_id" in words:
            self._add_bound_flows(each(chosen(_WHOLE, _END)))
        if b"detail" in words:
            self._add_details(each(np.concatenate([chosen(_WHOLE, _BEGIN), chosen(_ASYNC)])))
        rows = chosen(_SAMPLE)
        for event in map(events.__getitem__, rows.tolist()):
            event.sf = self._inline_frame(parsed(event.stack)) if event.sf is None else event.sf
        stackless = rows[[events[row].sf is None for row in rows.tolist()]]
        self._add_stackless(each(stackless))
        phases[stackless] = _OTHER
        self._add_samples(each(chosen(_SAMPLE)))
        rows = chosen(_WHOLE, _SAMPLE)
        self.threads.saw(threads[rows], times[rows], np.where(ends == FOREVER, times, ends)[rows])

    def _is_total(self, event: Event) -> bool:
        """clang ends its file with a slice for each name, which only sums up the others."""
        name = str(event.name)
        if not name.startswith("Total ") or "avg ms" not in (arguments := _arguments(event)):
            return False
        if isinstance(count := arguments.get("count"), int) and 0 < count < 2**31:
            self._stated[name.removeprefix("Total ")] += count
        return True

    def _ends(self, phases: Ints, times: Ints, lengths: Ints) -> Ints:
        """FOREVER for a slice with no end, and INVALID where that cannot be read."""
        whole = (phases == _WHOLE) & (times > INVALID)
        if not whole.any():
            return times
        lengths = np.where(whole, lengths, 0)
        endless = (lengths == ABSENT) | (lengths == _NO_LENGTH)
        self._builder.note(
            notices.NEGATIVE, int(np.count_nonzero((lengths < 0) & (lengths > INVALID) & ~endless))
        )
        ends = times + np.maximum(lengths, 0)
        return np.where(endless, FOREVER, np.where((lengths == INVALID) | (ends >= LATEST), INVALID, ends))

    def _add_slices(self, threads: Ints, starts: Ints, ends: Ints, tags: Ints) -> None:
        """Of two slices with one start and end, the parent is the one that the writer's habit suggests."""
        earlier, later = np.sign(starts[:-1] - starts[1:]), np.sign(ends[1:] - ends[:-1])
        around = np.sign(earlier + later)  # 1 if a slice is around the one before it, -1 if it is inside.
        self._children_first += int(around[threads[1:] == threads[:-1]].sum())
        if self._children_first > 0:
            tags = tags - (tags >> ORDER_SHIFT << ORDER_SHIFT + 1)
        self.slices.add_columns(threads, starts, -ends, tags | (ends == FOREVER))
        self.sliced.update(np.flatnonzero(np.bincount(threads)).tolist())

    def _add_details(self, events: list[tuple[Event, int, int, int]]) -> None:
        """clang names only the phase. Its file or function becomes a mark, so that profiles stay by phase."""
        rows = []
        for event, thread, time, tag in events:
            if (detail := _arguments(event).get("detail")) and isinstance(detail, str):
                region = self._regions[f"{event.name}: {detail[:_LONGEST_DETAIL]}"]
                rows.append((thread, time, tag >> ORDER_SHIFT << ORDER_SHIFT | region << KIND_BITS))
        self.marks.add(rows)

    def _add_readings(self, events: list[tuple[Event, int, int, int]]) -> None:
        rows, values, unreadable = [], [], 0
        for event, thread, time, tag in events:
            label = event.id if not event.id2 else event.id2.local or event.id2.everywhere
            name = f"{event.name or ''}" if label is None else f"{event.name or ''}[{label}]"
            arguments = _arguments(event)
            unreadable += not arguments
            for series, value in arguments.items():
                try:
                    values.append(float(value))
                except (TypeError, ValueError, OverflowError):
                    unreadable += 1
                    continue
                title = name if series in ("value", "", name) else f"{name} {series}".strip()
                counter = self.counters.setdefault((self.threads.keys[thread][0], title), len(self.counters))
                rows.append((counter, time, tag))
        self._builder.note(notices.NOT_NUMBERS, unreadable)
        if rows:
            self.readings.add_columns(*np.array(rows).T, np.array(values).view(np.int64))

    def _add_async(self, events: list[tuple[Event, int, int, int]]) -> None:
        self._begun.update((tag & CODE_MASK) >> KIND_BITS for event, *_, tag in events if event.ph in "bS")
        self.async_edges.add([(_group(event), time, tag, thread) for event, thread, time, tag in events])

    def _add_flows(self, events: list[tuple[Event, int, int, int]]) -> None:
        self.flows.add(
            [
                (_group(event), time, flows.role(event), self._regions[event.name], thread)
                for event, thread, time, _ in events
            ]
        )

    def _add_bound_flows(self, events: list[tuple[Event, int, int, int]]) -> None:
        rows = []
        for event, thread, time, _ in events:
            if event.bind_id is not None and (event.flow_in or event.flow_out):
                role = flows.ARRIVAL if not event.flow_out else flows.STEP if event.flow_in else flows.START
                rows.append((hash(str(event.bind_id)), time, role, self._regions[event.name], thread))
        self.flows.add(rows)

    def _add_stackless(self, events: list[tuple[Event, int, int, int]]) -> None:
        for event, thread, time, _ in events:
            if event.name in (v8.BEGINNING, v8.CHUNK):
                key, data = (identity(event.pid), event.id), _arguments(event).get("data")
                self.v8.add(v8.Part(event.name == v8.CHUNK, time, key, thread, data))
            else:
                self._builder.note(notices.OTHER_FIGURES)

    def _inline_frame(self, stack: Any) -> str | None:
        """From the names of a stack, root first."""
        key = ""
        for name in map(str, v8.listed(stack)):
            parent, key = key, self._inline_keys.setdefault((key, name), f"inline {len(self._inline_keys)}")
            self.inline_frames.setdefault(key, {"name": name, "parent": parent or None})
        return key or None

    def add_listed_samples(self, samples: Any) -> None:
        """Those beside `traceEvents`. One with no pid belongs to the process that has a thread of its tid."""
        pids, rows = {tid: pid for pid, tid in reversed(self.threads.keys)}, list[tuple[int, ...]]()
        for sample in v8.listed(samples):
            try:
                each = msgspec.convert(sample, _Sample, strict=False)
            except msgspec.ValidationError:
                each = _Sample()
            frame = self._inline_frame(each.stack) if each.sf is None else v8.key_of(each.sf)
            if (time := v8.nanoseconds(each.ts)) is None or frame is None:
                self._builder.note(notices.UNREADABLE)
                continue
            thread = self.threads.index(
                pids.get(identity(each.tid)) if each.pid is None else each.pid, each.tid
            )
            metric = self.metrics.setdefault(each.name or None, len(self.metrics))
            rows.append(
                (
                    thread,
                    time,
                    len(rows),
                    metric,
                    self.frames.setdefault(frame, len(self.frames)),
                    each.weight,
                )
            )
        if rows:
            self.samples.add(table := np.array(rows))
            self.threads.saw(table[:, 0], table[:, 1], table[:, 1])

    def finish(self) -> None:
        """What needs the whole file."""
        for thread, samples in self.v8.samples():
            times, frames, weights = zip(*samples, strict=True)
            metric = self.metrics.setdefault(v8.METRIC, len(self.metrics))
            stacks = [self.frames.setdefault(frame, len(self.frames)) for frame in frames]
            self.samples.add_columns(thread, times, 0, metric, stacks, weights)
            self.threads.saw(np.array([thread]), np.array([times[0] - weights[0]]), np.array(times[-1:]))
        self._builder.note(notices.UNREADABLE, self.v8.unreadable)
        self._builder.note(DRAWN_FROM_SAMPLES, bool(self.drawn))
        for name, count in self._stated.items():
            self._builder.note(
                notices.TOO_SHORT, max(0, count - self._begun[self._regions.get(name, UNNAMED)])
            )

    def _add_samples(self, events: list[tuple[Event, int, int, int]]) -> None:
        rows = []
        for event, thread, time, tag in events:
            name, weight = None, 1
            if event.timeloom == "sample":
                name, weight = str(event.name), _arguments(event).get("weight", 1)
            if not isinstance(weight, int) or abs(weight) >= FOREVER:
                self._builder.note(notices.UNREADABLE)
                continue
            metric = self.metrics.setdefault(name, len(self.metrics))
            rows.append(
                (
                    thread,
                    time,
                    tag,
                    metric,
                    self.frames.setdefault(v8.key_of(event.sf), len(self.frames)),
                    weight,
                )
            )
        self.samples.add(rows)
