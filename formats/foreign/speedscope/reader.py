"""speedscope's JSON: profiles, usually one a thread, that list either events or weighted stacks."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain

import numpy as np

from timeloom.formats.base.arrays import FOREVER, Ints
from timeloom.formats.base.errors import DamagedError
from timeloom.formats.base.text import decoded
from timeloom.formats.build.builder import NEVER_RETURNED, Builder
from timeloom.formats.foreign.reading.json_keys import EVENT_KEYS, outer_keys
from timeloom.formats.foreign.reading.limits import check_depth
from timeloom.formats.foreign.reading.notices import INCOMPLETE, ROUNDED
from timeloom.formats.foreign.reading.regions import FIXED_BY_NAME, region_from, region_named
from timeloom.formats.foreign.reading.source import Source
from timeloom.formats.foreign.reading.stretches import DRAWN_FROM_SAMPLES, Stretches
from timeloom.formats.foreign.speedscope.layout import File, Profile, load
from timeloom.formats.model import (
    ENTER,
    INHERIT,
    KIND_BITS,
    LEAVE,
    NONE,
    TIME,
    UNFINISHED,
    UNKNOWN,
    Location,
    Metric,
    Notice,
)

EMPTY_STACKS = Notice("empty_stacks", "Samples with no frames were taken for idle and left out: {count}.")
NO_WEIGHT = Notice(
    "unweighted_samples",
    "Samples and weights that lack their partner, or are negative, were left out: {count}.",
    missing=True,
)
NO_FRAME = Notice(
    "undefined_frames", "References to frames that are not defined are [unknown]: {count}.", missing=True
)
UNSORTED = Notice("unsorted_events", "Events that were out of time order were sorted: {count}.")
NEVER_OPENED = Notice(
    "unmatched_closes", "Closes of a frame that was not open were left out: {count}.", missing=True
)
NEVER_CLOSED = Notice(
    "overrun_calls", "Calls that were still open when their caller closed end with it: {count}."
)
END_TO_END = Notice(
    "samples_end_to_end",
    "The file gives samples an order and no times. They are laid end to end, as speedscope shows them.",
)

_NANOSECONDS = {"nanoseconds": 1, "microseconds": 10**3, "milliseconds": 10**6, "seconds": 10**9}
_SCALES = (1, 10**3, 10**6)
# In these exporters' files a frame's line is where its function begins. Others have a frame for each line.
_DEFINITION_LINES = ("timeloom", "speedscope", "pyinstrument")
_DOTNET_LEAVES = ("CPU_TIME", "UNMANAGED_CODE_TIME")  # Older versions of dotnet-trace name no exporter.
_OWN_KINDS: dict[str | None, int] = {"inherited": INHERIT, "unfinished": UNFINISHED}
_SIGNS = re.compile(
    r'"\$schema"\s*:\s*"[^"]*speedscope|"shared"\s*:\s*\{\s*"frames"|"type"\s*:\s*"(evented|sampled)"'
)
_BATCH = 50_000


def recognises(source: Source) -> bool:
    """A file that is cut short may lack one of its two parts."""
    keys = set[str]().union(*outer_keys(source))
    if keys & EVENT_KEYS or keys.isdisjoint({"profiles", "shared", "$schema"}):
        return False
    return keys >= {"profiles", "shared"} or bool(_SIGNS.search(decoded(source.head)))


def _frames(file: File, builder: Builder) -> tuple[Ints, Ints]:
    """Each frame's region and location, and after them those of a frame that is not defined."""
    frames, exporter = file.frames, (file.exporter or "").lower()
    lines = defaultdict(set)
    for frame in frames:
        lines[frame.name, frame.file].add(frame.line)
    by_line = exporter.startswith("py-spy") or (
        not exporter.startswith(_DEFINITION_LINES) and any(len(found) > 1 for found in lines.values())
    )
    regions, places = [], []
    for frame in frames:
        symbol, path, line = frame.name or UNKNOWN.name, frame.file or "", max(0, frame.line or 0)
        region = region_named(symbol, file=path, line=0 if by_line else line)
        region = region if path else FIXED_BY_NAME.get(symbol, region)
        regions.append(builder.region(region_from(symbol, frame.origin) or region))
        places.append(builder.location(Location(0, path, line)) if by_line and line else NONE)
    return np.array([*regions, builder.region(UNKNOWN)]), np.array([*places, NONE])


def _figures(profile: Profile) -> list[float]:
    return [event.at for event in profile.events] if profile.is_evented else profile.weights


def _has_calls(file: File) -> bool:
    """speedscope saves any profile as events, and so do samplers such as pyinstrument and dotnet-trace."""
    if file.exporter:
        return file.exporter == "timeloom"
    return not any(frame.name in _DOTNET_LEAVES for frame in file.frames)


def _metric(profile: Profile, profiles: list[Profile], has_calls: bool) -> Metric:
    """Events and samples of one unit are different measures, so they are never added up."""
    if profile.unit in _NANOSECONDS:
        name, unit, scale = TIME, "ns", 1
        peers = [other for other in profiles if other.unit in _NANOSECONDS]
    else:
        name, unit = ("weight", "count") if profile.unit == "none" else (profile.unit, profile.unit)
        peers = [other for other in profiles if other.unit == profile.unit]
        figures = np.concatenate([np.array(_figures(other), np.float64) for other in peers])
        fitting = [s for s in _SCALES if s == 1 or np.abs(figures).max(initial=0) < 2**53 / s]
        scale = next((s for s in fitting if not _inexact(figures * s).any()), fitting[-1])
    if profile.is_evented and has_calls:
        return Metric(name, unit, "exact", "calls", scale)
    if not profile.is_evented and any(other.is_evented for other in peers):
        name = f"sampled {name}"
    return Metric(name, unit, "sampled", "weights", scale)


def _inexact(figures: "np.typing.NDArray[np.float64]") -> "np.typing.NDArray[np.bool_]":
    return ~np.isclose(figures, np.rint(figures), rtol=1e-12, atol=0)


class _Import:
    def __init__(self, source: Source, builder: Builder, file: File, timeline: bool) -> None:
        self._source, self._builder, self._timeline = source, builder, timeline
        self._regions, self._places = _frames(file, builder)

    def _defined(self, frames: list[int]) -> Ints:
        indices = np.array(frames, np.int64)
        undefined = (indices < 0) | (indices >= self._regions.size - 1)
        self._builder.note(NO_FRAME, int(undefined.sum()))
        return np.where(undefined, NONE, indices)

    def _nested(self, profile: Profile, times: Ints, end: int) -> Iterator[Ints]:
        """Times and codes, in which every enter has its leave."""
        builder, events = self._builder, profile.events
        builder.note(UNSORTED, int(np.count_nonzero(times[1:] < times[:-1])))
        regions = self._regions[self._defined([event.frame for event in events])]
        kinds = np.array([_OWN_KINDS.get(e.timeloom, ENTER) | (e.type == "C") for e in events], np.int64)
        order = np.argsort(times, kind="stable")
        stack: list[int] = []
        depths: Counter[int] = Counter()
        for first in range(0, order.size, _BATCH):
            part, rows = order[first : first + _BATCH], []
            for time, region, kind in zip(*(c[part].tolist() for c in (times, regions, kinds)), strict=True):
                if not kind & LEAVE:
                    stack.append(region)
                    depths[region] += 1
                    check_depth(self._source, len(stack))
                    rows.append((time, region << KIND_BITS | kind))
                elif not depths[region]:
                    builder.note(NEVER_OPENED)
                else:
                    while (inner := stack.pop()) != region:
                        depths[inner] -= 1
                        builder.note(NEVER_CLOSED)
                        rows.append((time, UNFINISHED))
                    depths[region] -= 1
                    rows.append((time, kind))
            yield np.array(rows, np.int64).reshape(-1, 2).T
        builder.note(NEVER_RETURNED, len(stack))
        yield np.tile([[end], [UNFINISHED]], len(stack))

    def events(self, profile: Profile, thread: int, metric: int, factor: int, origin: int) -> None:
        builder = self._builder
        times = np.array([round(event.at * factor) - origin for event in profile.events], np.int64)
        if (last := int(times.max(initial=0))) >= FOREVER:
            raise OverflowError
        end = (
            last if profile.end is None else min(max(last, round(profile.end * factor) - origin), FOREVER - 1)
        )
        add: Callable[[Ints, Ints], None] = partial(builder.add_events, thread, metric=metric)
        if builder.metrics[metric].form != "calls":
            add = Stretches(builder, thread, metric, end if self._timeline else None).add
        for when, codes in self._nested(profile, times, end):
            add(when, codes)

    def samples(self, profile: Profile, thread: int, metric: int, factor: int, clock: int | None) -> None:
        """`clock` is the time of the first, if there is a timeline."""
        builder, count, total = self._builder, min(len(profile.samples), len(profile.weights)), clock or 0
        builder.note(NO_WEIGHT, abs(len(profile.samples) - len(profile.weights)))
        for first in range(0, count, _BATCH):
            part = slice(first, min(count, first + _BATCH))
            weights = [round(weight * factor) for weight in profile.weights[part]]
            before, total = total, total + sum(weight for weight in weights if weight > 0)
            if total >= FOREVER:
                raise OverflowError
            values = np.array(weights, np.int64)
            depths = np.array(list(map(len, profile.samples[part])), np.int64)
            check_depth(self._source, int(depths.max()))
            builder.note(EMPTY_STACKS, int(np.count_nonzero(depths == 0)))
            builder.note(NO_WEIGHT, int(np.count_nonzero((values < 0) & (depths > 0))))
            kept = (depths > 0) & (values >= 0)
            frames = self._defined(list(chain.from_iterable(profile.samples[part])))[np.repeat(kept, depths)]
            offsets = np.append(0, np.cumsum(depths[kept]))
            stacks, places = (self._regions[frames], offsets), self._places[frames[offsets[1:] - 1]]
            if clock is None:
                builder.add_stack_totals(thread, metric, stacks, np.ones_like(places), values[kept], places)
            else:
                times = before + np.cumsum(values.clip(0))  # A sample stands for the time before it.
                builder.saw(thread, before)
                builder.add_samples(
                    thread, metric, times[kept], values[kept], builder.stacks(*stacks), places
                )


def _start(profile: Profile, factor: int) -> int:
    starts = [event.at for event in profile.events] + ([] if profile.start is None else [profile.start])
    return round(min(starts, default=0) * factor)


def read(source: Source, builder: Builder) -> None:
    file = load(source, builder)
    profiles = [profile for profile in file.profiles if profile.events or profile.samples]
    if not profiles:
        raise DamagedError(f"{source.path} holds no events and no samples. Profile for longer.")
    builder.run.settings.update({k: v for k, v in (("title", file.name), ("exporter", file.exporter)) if v})
    timeline = all(profile.unit in _NANOSECONDS for profile in profiles)
    if not timeline:
        builder.drop_timeline()
    builder.note(END_TO_END, timeline and not all(profile.is_evented for profile in profiles))

    has_calls = _has_calls(file)
    builder.note(DRAWN_FROM_SAMPLES, not has_calls and any(profile.is_evented for profile in profiles))
    builder.note(INCOMPLETE, not file.complete)

    kinds = {(profile.is_evented, profile.unit): profile for profile in profiles}
    metrics = {kind: _metric(profile, profiles, has_calls) for kind, profile in kinds.items()}
    factors = [_NANOSECONDS.get(p.unit) or metrics[p.is_evented, p.unit].scale for p in profiles]
    starts = list(map(_start, profiles, factors))
    origins: dict[bool, int] = {}  # Samples' own count may start from 0 where events count from 1970.
    for profile, start in zip(profiles, starts, strict=True):
        origins[profile.is_evented] = min(start, origins.get(profile.is_evented, start))

    reading = _Import(source, builder, file, timeline)
    for number, (profile, factor, start) in enumerate(zip(profiles, factors, starts, strict=True), 1):
        thread, metric = (
            builder.thread("", 0, number),
            builder.metric(metrics[profile.is_evented, profile.unit]),
        )
        builder.threads[thread].name = profile.name or ""
        if profile.unit not in _NANOSECONDS:
            builder.note(ROUNDED, int(_inexact(np.array(_figures(profile), np.float64) * factor).sum()))
        if profile.is_evented:
            reading.events(profile, thread, metric, factor, origins[True] if timeline else start)
        else:
            reading.samples(profile, thread, metric, factor, start - origins[False] if timeline else None)
        builder.end_thread(thread)
        if not timeline:  # What stood in for times may be bytes, so the trace has no duration.
            builder.threads[thread].start = builder.threads[thread].end = NONE
