"""The protobuf profiles of Go, gperftools and the many profilers that write for pprof."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

from timeloom.formats.base.errors import DamagedError, TimeloomError
from timeloom.formats.base.text import shell_words
from timeloom.formats.build.builder import Builder
from timeloom.formats.foreign.pprof.frames import Frames
from timeloom.formats.foreign.pprof.messages import profile_class
from timeloom.formats.foreign.reading.figures import UNITS
from timeloom.formats.foreign.reading.notices import CUT_SHORT, INCOMPLETE, INCOMPLETE_NOTE, NEGATIVE
from timeloom.formats.foreign.reading.source import Source
from timeloom.formats.foreign.reading.stacks import StackTotals
from timeloom.formats.foreign.reading.tasks import Tasks
from timeloom.formats.foreign.writing.metric_notes import noted_metric
from timeloom.formats.model import NONE, Form, Lane, LaneKind, Metric, Notice

BAD_SAMPLES = Notice(
    "bad_samples", "Samples without one value for each sample type were left out: {count}.", missing=True
)

_LEGACY = re.compile(
    rb"heap profile: *\d|--- (contentionz?|mutex|threadz|heapz|growthz)\b|\w+ profile: total \d"
    rb"|\0{4}(\x03\0{7}|\0{3}\x03\0{4})|\0{8}(\x03\0{15}|\0{7}\x03\0{8})"
)
_VARINT = re.compile(rb"[\x80-\xff]{0,9}[\0-\x7f]")
_VALUE_TYPE = re.compile(rb"([\x08\x10\x18][\x80-\xff]{0,9}[\0-\x7f]){0,3}")
_SAMPLE_TYPE, _STRING = 1 << 3 | 2, 6 << 3 | 2
_TAGS = {n << 3 | 2 for n in (1, 2, 3, 4, 5, 6, 11, 13)} | {n << 3 for n in (7, 8, 9, 10, 12, 13, 14, 15)}

_UNITS = (
    UNITS
    | dict.fromkeys(("kilobyte", "kilobytes", "kb"), ("bytes", 2**10))
    | dict.fromkeys(("megabyte", "megabytes", "mb"), ("bytes", 2**20))
)
_LABELS = (
    dict.fromkeys(("tid", "thread_id", "thread id", "thread.id", "threadid"), "tid")
    | dict.fromkeys(("thread", "thread_name", "thread name", "thread.name", "threadname"), "name")
    | dict.fromkeys(("pid", "process_id", "process.pid"), "pid")
    | {key: key for key in ("host", "rank", "process", "lane", "process_instance", "thread_instance")}
)
_LANES = {kind.name.lower(): Lane(kind) for kind in LaneKind}
_MOST_TYPES = 1000


@dataclass(frozen=True)
class _Column:
    metric: Metric
    values: int
    counts: int | None  # The sample type that holds the calls or samples.
    factor: int = 1


def _fields(data: bytes) -> Iterator[tuple[int, int, int]]:
    """The tag, start and end of each field of a Profile, up to the first that cannot be one."""
    offset = 0
    while offset < len(data) and data[offset] in _TAGS and (varint := _VARINT.match(data, offset + 1)):
        tag, start = data[offset], varint.end()
        size = sum((byte & 0x7F) << 7 * place for place, byte in enumerate(varint[0])) if tag & 2 else 0
        offset = start + size
        yield tag, start, offset


def recognises(source: Source) -> bool:
    """There is no signature, and fields come in any order, so the head must be well formed throughout."""
    head = source.head
    if _LEGACY.match(head):
        return True
    fields = list(_fields(head))
    if len(fields) < 3 or fields[-1][2] < len(head) - 10:
        return False
    types = [head[start:end] for tag, start, end in fields if tag == _SAMPLE_TYPE and end <= len(head)]
    strings = [end - start for tag, start, end in fields if tag == _STRING]
    if any(strings[:1]) or not all(map(_VALUE_TYPE.fullmatch, types)):
        return False
    return any(types) or (len(fields) > 100 and b"\x08" in head)


def _parsed(source: Source, builder: Builder) -> Any:
    from google.protobuf.message import DecodeError

    with source.open() as stream:
        data = stream.read()
    remedy = "Fetch or write the profile again."
    try:
        profile = profile_class().FromString(data)
    except DecodeError:
        intact = max((end for _, _, end in _fields(data) if end <= len(data)), default=0)
        try:
            profile = profile_class().FromString(data[:intact])
        except DecodeError as error:
            raise DamagedError(f"{source.path} is a damaged pprof profile. {remedy}") from error
        builder.note(CUT_SHORT)
    named = all(0 <= i < len(profile.string_table) for t in profile.sample_type for i in (t.type, t.unit))
    if not (named and profile.sample_type):
        raise DamagedError(f"{source.path} is cut short or damaged: its sample types are missing. {remedy}")
    if len(profile.sample_type) > _MOST_TYPES:
        raise TimeloomError(f"{source.path} has over {_MOST_TYPES:,} sample types, which is the limit.")
    return profile


def _columns(profile: Any, frames: Frames, negative: bool) -> list[_Column]:
    """The default comes first."""
    names = [frames.text(kind.type) for kind in profile.sample_type]
    default = frames.text(profile.default_sample_type)
    first = names.index(default) if default in names else len(names) - 1
    notes = [noted_metric(frames.text(comment), len(names)) for comment in profile.comment]
    columns = [_Column(*note) for note in notes if note]
    # pprof keeps comments when it drops or reorders sample types, so they may be out of date.
    if {i for c in columns for i in (c.values, c.counts)} - {None} != set(range(len(names))) or not all(
        names[c.values] == c.metric.name
        and (c.counts is not None or c.metric.form not in ("calls", "samples"))
        for c in columns
    ):
        columns = []
        for index, kind in enumerate(profile.sample_type):
            unit = frames.text(kind.unit) or "count"
            unit, factor = _UNITS.get(unit.lower(), (unit, 1))
            # Beside several other types, nothing says which of them the count of samples belongs to.
            counted = "samples" in names and not negative and (len(names) <= 2 or names[index] == "samples")
            form: Form = "samples" if counted else "weights"
            name = names[index] or "values"
            name = f"{name} {index + 1}" if names.index(names[index]) != index else name
            counts = names.index("samples") if counted else None
            columns.append(_Column(Metric(name, unit, "sampled", form), index, counts, factor))
    return sorted(columns, key=lambda column: column.values != first)


class _Threads:
    """Threads as labels name them. One that has a name and no number is given the next number."""

    def __init__(self, frames: Frames, builder: Builder) -> None:
        self._frames, self._builder, self._tasks = frames, builder, Tasks(builder)
        self._numbers: dict[str, int] = {}

    def of(self, sample: Any) -> int:
        found = {}
        for label in sample.label:
            if key := _LABELS.get(self._frames.text(label.key).lower()):
                found[key] = self._frames.text(label.str) or str(label.num)
        numbers = {key: int(text) for key, text in found.items() if re.fullmatch(r"[0-9]{1,18}", text)}
        name = found.get("name", "" if "tid" in numbers else found.get("tid", ""))
        if not (lane := _LANES.get(found.get("lane", ""))) and "tid" not in numbers and name:
            numbers["tid"] = self._numbers.setdefault(found.get("tid", name), len(self._numbers) + 1)
        pid, tid, nth_process, nth_thread = (
            numbers.get(key, 0) for key in ("pid", "tid", "process_instance", "thread_instance")
        )
        process = self._tasks.process(found.get("host", ""), pid, numbers.get("rank"), nth_process)
        thread = self._builder.threads[
            index := self._tasks.thread(process, None if lane else tid, lane, nth_thread)
        ]
        thread.name, process.name = name or thread.name, found.get("process", process.name)
        return index


class _Totals(StackTotals):
    """Also of the metrics that an export notes as having calls, or no stacks."""

    def _write(
        self, thread: int, metric: int, stacks: Sequence[Sequence[int]], *columns: Sequence[int]
    ) -> None:
        builder, leaves = self._builder, [stack[-1] for stack in stacks]
        counts, values, _ = columns
        if not builder.metrics[metric].has_stacks:
            builder.add_function_totals(thread, metric, leaves, values, counts)
        elif builder.metrics[metric].form == "calls":
            paths = [reduce(builder.path, stack, NONE) for stack in stacks]
            builder.add_call_totals(thread, paths, leaves, counts, values, metric)
        else:
            super()._write(thread, metric, stacks, *columns)


def _describe(profile: Any, frames: Frames, builder: Builder) -> None:
    run = builder.run
    run.started = profile.time_nanos if profile.time_nanos > 0 else None
    for mapping in profile.mapping:
        if mapping.filename and mapping.build_id:
            run.build_ids[frames.text(mapping.filename)] = frames.text(mapping.build_id)
    if profile.period:
        run.settings["period"] = f"{profile.period} {frames.text(profile.period_type.unit)}".strip()
    if profile.duration_nanos:
        run.settings["duration"] = f"{profile.duration_nanos / 1e9:g} s"


def read(source: Source, builder: Builder) -> None:
    if _LEGACY.match(source.head):
        raise TimeloomError(
            f"{source.path} is in one of pprof's formats from before protobuf. Convert it with: "
            f"go tool pprof -proto -output profile.pb.gz PROGRAM {shell_words([str(source.path)])}"
        )
    builder.drop_timeline()
    profile = _parsed(source, builder)
    frames = Frames(profile, source, builder)
    _describe(profile, frames, builder)
    negative = sum(min(sample.value, default=0) < 0 for sample in profile.sample)
    builder.note(NEGATIVE, negative)
    builder.note(INCOMPLETE, INCOMPLETE_NOTE in map(frames.text, profile.comment))
    columns, threads = _columns(profile, frames, negative > 0), _Threads(frames, builder)
    for number, column in enumerate(columns):
        if builder.metric(column.metric) != number:
            raise DamagedError(f"{source.path} has two metrics named {column.metric.name!r}. Rename one.")

    totals = _Totals(builder)
    for sample in profile.sample:
        if len(values := list(sample.value)) != len(profile.sample_type):
            builder.note(BAD_SAMPLES)
            continue
        (regions, place), thread = frames.stack(sample.location_id), threads.of(sample)
        for metric, column in enumerate(columns):
            value, count = values[column.values], None if column.counts is None else values[column.counts]
            if value or count:
                count = (1 if column.metric.has_stacks else NONE) if count is None else max(0, count)
                totals.add(thread, metric, regions, count, value * column.factor, place)
    totals.flush()
