"""speedscope's JSON, with a profile for each thread: evented for logged calls, and else sampled."""

import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import IO

import numpy as np

from timeloom.formats.foreign.chrome.writer import REMARKS
from timeloom.formats.foreign.reading.regions import ORIGIN, Origin
from timeloom.formats.foreign.writing.namesakes import origins
from timeloom.formats.foreign.writing.stacks import figure_text, losses, nothing_to_write, weighted_stacks
from timeloom.formats.foreign.writing.tasks import instances, process_title
from timeloom.formats.model import INHERIT, KIND_BITS, KIND_MASK, LEAVE, NONE, UNFINISHED, Region, TrackKind
from timeloom.formats.profiles.costs import kept_regions
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.streams import batches, event_batches
from timeloom.formats.query.trace import Trace
from timeloom.formats.store.schema import Samples

_SCHEMA = "https://www.speedscope.app/file-format-schema.json"
_UNITS = {"ns": "nanoseconds", "bytes": "bytes"}


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _frame(region: Region, origin: Origin | None) -> str:
    place = {"file": region.file, "line": region.line, ORIGIN: origin}
    return _json({"name": region.name} | {key: value for key, value in place.items() if value})


class _Writer:
    def __init__(self, trace: Trace, selection: Selection, file: IO[str]) -> None:
        self._trace, self._selection, self._file = trace, selection, file
        self._metric = selection.chosen_metric(trace)
        dropped = np.zeros(len(trace.regions), np.bool_) if selection.dropped is None else selection.dropped
        self._kept = kept_regions(trace.stacks, dropped)
        self._stack = lru_cache(1 << 14)(self._stack_text)
        self._instances = instances(trace)
        self.frames: dict[int, int] = {}  # By region.
        self.profiles = self.negative = self.inherited = self.unfinished = 0

    def _frame(self, region: int) -> int:
        return self.frames.setdefault(region, len(self.frames))

    def _frames_text(self, regions: Iterable[int]) -> str:
        return f"[{','.join(str(self._frame(region)) for region in regions if region != NONE)}]"

    def _stack_text(self, stack: int) -> str:
        return self._frames_text(self._kept[self._trace.stacks.nodes_of(stack)].tolist())

    def array(self, key: str, items: Iterable[str]) -> None:
        self._file.write(f'"{key}":[')
        self._file.writelines(f",\n{item}" if place else item for place, item in enumerate(items))
        self._file.write("]")

    def _begin(self, kind: str, thread: int, start: int) -> None:
        known, nth = self._trace.threads[thread], self._instances[thread]
        ids = known.pid, "lane" if known.lane else known.tid
        pid, tid = (f"{each} #{n + 1}" if n else each for each, n in zip(ids, nth, strict=True))
        process = process_title(known.process).removeprefix(known.name + ", ")
        where = ", ".join(
            filter(None, (process * (process != known.name), f"{known.host} {pid}/{tid}".lstrip()))
        )
        name, unit = f"{known.name or 'thread'} ({where})", _UNITS.get(self._metric.unit, "none")
        fields = {"type": kind, "name": name, "unit": unit, "startValue": start}
        self._file.write(f"{',' * bool(self.profiles)}\n{_json(fields)[:-1]},")
        self.profiles += 1

    def _events(self, track: int) -> Iterator[str]:
        for times, codes, *_ in event_batches(
            self._trace, track, self._selection.window, self._selection.dropped
        ):
            self.inherited += int(np.count_nonzero(codes & KIND_MASK == INHERIT))
            self.unfinished += int(np.count_nonzero(codes & KIND_MASK == UNFINISHED))
            if times.size:
                yield ",\n".join(
                    f'{{"type":"{"OC"[code & LEAVE]}","at":{time},"frame":{self._frame(code >> KIND_BITS)}'
                    f"{REMARKS[code & KIND_MASK]}}}"
                    for time, code in zip(times.tolist(), codes.tolist(), strict=True)
                )

    def evented(self, thread: int, track: int) -> None:
        events = self._events(track)
        if first := next(events, None):
            start, end = self._selection.window
            self._begin("evented", thread, start)
            self._file.write(f'"endValue":{min(end, self._trace.duration)},')
            self.array("events", chain([first], events))
            self._file.write("}")

    def _sampled(self, thread: int, samples: Callable[[], Iterator[tuple[str, int]]]) -> None:
        """Stacks and weights are lists of their own, so the samples are gone through once for each."""
        total = 0
        for _, value in samples():
            total += max(0, value)
            self.negative += value < 0
        if total:
            self._begin("sampled", thread, 0)
            self._file.write(f'"endValue":{figure_text(self._metric, total)},')
            self.array("weights", (figure_text(self._metric, value) for _, value in samples() if value > 0))
            self._file.write(",")
            self.array("samples", (stack for stack, value in samples() if value > 0))
            self._file.write("}")

    def samples(self, thread: int, track: int) -> None:
        def in_time_order() -> Iterator[tuple[str, int]]:
            for rows in batches(self._trace, Samples, track, self._selection.window):
                yield from zip(map(self._stack, rows.stack.tolist()), rows.value.tolist(), strict=True)

        self._sampled(thread, in_time_order)

    def totals(self, thread: int) -> None:
        def by_path() -> Iterator[tuple[str, int]]:
            for regions, value in weighted_stacks(self._trace, replace(self._selection, threads=[thread])):
                yield self._frames_text(regions), value

        self._sampled(thread, by_path)


def write(trace: Trace, selection: Selection, path: Path) -> list[str]:
    metric = selection.chosen_metric(trace)
    tracks = {index: trace.tracks[index] for index in selection.tracks(trace).tolist()}
    kinds = {track.kind for track in tracks.values()}
    with path.open("w", encoding="utf-8", errors="replace") as file:
        title = f"{metric.name} of {trace.path.name}"
        complete = trace.complete and TrackKind.COUNTS not in kinds
        heading = {"$schema": _SCHEMA, "exporter": "timeloom", "name": title, "timeloom_complete": complete}
        file.write(f'{_json(heading)[:-1]},"profiles":[')
        writer = _Writer(trace, selection, file)
        timed = trace.has_timeline and not metric.whole_run
        if timed:
            for index, track in tracks.items():
                if track.kind == TrackKind.REGIONS:
                    writer.evented(track.thread, index)
                elif track.kind == TrackKind.SAMPLES:
                    writer.samples(track.thread, index)
        else:
            for thread in sorted({track.thread for track in tracks.values()}):
                writer.totals(thread)
        if not writer.profiles:
            raise nothing_to_write(trace, metric)
        file.write('],\n"shared":{')
        regions = [trace.regions[region] for region in writer.frames]
        writer.array("frames", map(_frame, regions, map(origins(regions).get, range(len(regions)))))
        file.write("}}\n")

    lacking = {
        f"the unit ({metric.unit})": metric.unit not in (*_UNITS, "count"),
        "the times of samples (their order is kept)": timed and TrackKind.SAMPLES in kinds,
        "call counts": metric.form == "calls" and not trace.has_timeline,
        "throttled calls (their time looks like their callers')": TrackKind.COUNTS in kinds,
        "modules": any(region.module for region in regions),
    }
    sentences = losses(trace, selection, writer.negative, lacking)
    if writer.inherited:
        sentences.append(
            f"Other tools count calls that began before the window or a fork: {writer.inherited:,}."
        )
    if writer.unfinished:
        sentences.append(
            f"To other tools, calls that never returned look like any others: {writer.unfinished:,}."
        )
    return sentences
