"""Austin's text: a heading, and then a line for each sample, such as `P7;T0:7;app.py:main:9 10000`."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache, partial

from timeloom.formats.base.errors import DamagedError
from timeloom.formats.build.builder import Builder
from timeloom.formats.foreign.reading.figures import whole
from timeloom.formats.foreign.reading.limits import check_depth
from timeloom.formats.foreign.reading.notices import HEADING_LINES, NEGATIVE, SKIPPED_LINES, UNENDED
from timeloom.formats.foreign.reading.regions import region_named
from timeloom.formats.foreign.reading.source import Source
from timeloom.formats.foreign.reading.stacks import StackTotals
from timeloom.formats.model import NONE, TIME, UNKNOWN_INDEX, Location, Metric, Notice, RegionKind

NO_MODE = Notice(
    "unknown_unit",
    "No `# mode:` line says whether the figures are microseconds or bytes, so the metric is `weight`.",
)
INVALID = Notice("invalid_frames", "Samples with frames that Austin could not read: {count}.", missing=True)
FAILED = Notice("failed_samples", "Samples that Austin failed to take: {count}.", missing=True)

_REMARK = re.compile(r"# (\w+): (.*)")
_FIGURE = "-?[0-9]{1,18}"
# Process, thread (after its interpreter), frames, and either one figure or time, idleness and memory.
_SAMPLE = re.compile(
    rf"P([0-9]{{1,18}});T(?:\w{{1,18}}:)?((?:0x)?[0-9a-f]{{1,16}})(?:;(.*))?"
    rf" ({_FIGURE})(?:,([01]),({_FIGURE}))?"
)
_FRAME = re.compile(r"(?P<file>.*):(?P<name>[^:]+):(?P<line>[0-9]{0,9})")
# In older versions, and with --alt-format, the line follows as a frame of its own.
_OWN_LINE = re.compile(r"(?:([^;]*) \(([^;]*)\)|([^;]*):([^;:]*));L([0-9]{1,9})(?=;|$)")
_INVALID = "INVALID"

_CPU_TIME, _GROWTH, _RELEASE, _WEIGHT = "cpu time", "memory growth", "memory release", "weight"
_UNITS = {TIME: "ns", _CPU_TIME: "ns", _GROWTH: "bytes", _RELEASE: "bytes", _WEIGHT: "count"}


def recognises(source: Source) -> bool:
    lines = [line.rstrip() for line in source.first_lines if line.strip()]
    if any(line.startswith("# austin: ") for line in lines):
        return True
    lines = [line for line in lines if not line.startswith("#")]
    return 2 * sum(bool(_SAMPLE.fullmatch(line)) for line in lines) > len(lines)


def _figures(mode: str, first: int, idle: str | None, memory: str | None) -> dict[str, int]:
    """A sample's value in each metric that it belongs to."""
    if memory is None and mode != "memory":
        name = {"wall": TIME, "cpu": _CPU_TIME}.get(mode)
        return {name: 1000 * first} if name else {_WEIGHT: first}
    times = [] if memory is None else [TIME] + [_CPU_TIME] * (idle == "0")
    change = first if memory is None else int(memory)
    changes = {_GROWTH if change > 0 else _RELEASE: abs(change)} if change else {}
    return dict.fromkeys(times, 1000 * first) | changes


@dataclass
class _Totals:
    """Of one metric and thread, by the text of the stack."""

    samples: Counter[str] = field(default_factory=Counter)
    values: Counter[str] = field(default_factory=Counter)


def _is_compressed(totals: Iterable[_Totals], interval: int) -> bool:
    """`austin-compress` keeps the heading, and sums the samples of each stack into one line."""
    counts = [(total.samples[stack], value) for total in totals for stack, value in total.values.items()]
    long = sum(value for _, value in counts) > 2000 * interval * len(counts) > 0
    return long and all(samples == 1 for samples, _ in counts)


def _place(builder: Builder, text: str) -> tuple[int, int]:
    frame = _FRAME.fullmatch(text)
    file, name, line = frame.groups("") if frame else ("", text, "")
    if not name or (name == _INVALID and not file):
        return UNKNOWN_INDEX, NONE
    region = builder.region(region_named(name, file=file, kind=RegionKind.PYTHON))
    return region, builder.location(Location(0, file, int(line))) if whole(line) else NONE


def _with_lines(stack: str) -> str:
    """In today's spelling."""
    frames: list[str] = []
    for frame in stack.split(";"):
        if frames and frame[:1] == "L" and (old := _OWN_LINE.fullmatch(f"{frames[-1]};{frame}")):
            frames[-1] = f"{old[2] or old[3] or ''}:{old[1] or old[4] or ''}:{old[5]}"
        else:
            frames.append(frame)
    return ";".join(frames)


def read(source: Source, builder: Builder) -> None:
    remarks: dict[str, str] = {}
    totals: dict[str, dict[int, _Totals]] = {name: defaultdict(_Totals) for name in _UNITS}
    sample = None
    for line in filter(None, map(str.rstrip, source.lines())):
        if sample := _SAMPLE.fullmatch(line):
            pid, tid, stack, first, idle, memory = sample.groups()
            thread = builder.thread("", int(pid), int(tid, 10 if tid.isdigit() else 16) % 2**62)
            stack = _with_lines(stack) if stack and ";L" in stack else stack or ""
            builder.note(INVALID, f":{_INVALID}:" in stack)
            for name, value in _figures(remarks.get("mode", ""), int(first), idle, memory).items():
                totals[name][thread].samples[stack] += 1
                totals[name][thread].values[stack] += value
                builder.note(NEGATIVE, value < 0)
        elif remark := _REMARK.fullmatch(line):
            remarks[remark[1]] = remark[2]
        elif not line.startswith("#"):
            builder.note(SKIPPED_LINES if builder.threads or ";" in line else HEADING_LINES)
    if not any(totals.values()):
        raise DamagedError(f"{source.path} holds no sample of Austin's. Profile for longer.")
    builder.note(UNENDED, source.unended and bool(sample))
    builder.note(NO_MODE, bool(totals[_WEIGHT]))
    builder.note(FAILED, whole(remarks.get("errors", "").partition("/")[0]))
    builder.run.settings |= {key: remarks[key] for key in ("austin", "mode", "interval") if key in remarks}

    builder.drop_timeline()
    summed = _is_compressed((totals[TIME] or totals[_CPU_TIME]).values(), whole(remarks.get("interval", "")))
    stacks, place = StackTotals(builder), cache(partial(_place, builder))
    for name, threads in totals.items():
        for thread, total in threads.items():
            # A sample of memory is a change of any size, so their number says nothing of the error.
            counted = _UNITS[name] == "ns" and not summed
            metric = builder.metric(
                Metric(name, _UNITS[name], "sampled", "samples" if counted else "weights")
            )
            for text, samples in total.samples.items():
                regions, places = zip(*map(place, text.split(";")), strict=True)
                check_depth(source, len(regions))
                stacks.add(thread, metric, regions, samples, total.values[text], places[-1])
    stacks.flush()
