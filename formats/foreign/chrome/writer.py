"""Chrome Trace Event JSON, for Perfetto and chrome://tracing."""

import json
import shlex
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict
from functools import cache, lru_cache
from itertools import chain, compress, count, islice, repeat, takewhile
from pathlib import Path

import numpy as np

from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.foreign.chrome.tasks import Tasks, naming
from timeloom.formats.foreign.reading.regions import ORIGIN
from timeloom.formats.foreign.writing.arguments import Arguments
from timeloom.formats.foreign.writing.namesakes import origins
from timeloom.formats.foreign.writing.tasks import thread_title
from timeloom.formats.foreign.writing.totals_only import stackless_losses
from timeloom.formats.model import (
    KIND_BITS,
    KIND_MASK,
    LEAVE,
    METRIC_KINDS,
    NONE,
    LaneKind,
    LinkKind,
    TrackKind,
)
from timeloom.formats.profiles.costs import kept_regions
from timeloom.formats.profiles.sampled_time import ns_per_unit
from timeloom.formats.query.links import link_batches
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.streams import EventBatch, batches, event_batches
from timeloom.formats.query.trace import Trace
from timeloom.formats.store.schema import Readings, Samples

# By an event's kind. Other tools ignore the key, and our reader counts calls by it.
REMARKS = ("", "", ',"timeloom":"inherited"', ',"timeloom":"unfinished"')
_DRAWN = ',"cat":"samples","timeloom":"drawn"'

_NO_STATES = "Thread states were left out."
_NO_COUNTS = "Throttled calls were left out, so their time looks like their callers'."
_NO_PLACES = "The lines and addresses of samples were left out."
_NO_UNITS = "Counters lose their units, and a cumulative one is shown as its total, not as a rate."
_NO_SOURCES = "Functions keep only their names, not their modules and source files."
_NO_WAITS = "Links became flows: their kinds and waits were left out, and sizes and tags are only arguments."
_NO_HEAP = "The heap's stacks have no times, so they are left out. pprof holds them."
_BACKWARDS = "Links that end before they start were left out."
_RENUMBERED = "The format has no hosts and cannot reuse an id, so ids that clash were replaced."
_AS_SLICES = (
    "Samples are also drawn as slices, on threads of their own. The starts and ends of those are estimates."
)


class _Events:
    """The events of a selection as JSON objects. Times count from the start of its window."""

    def __init__(self, trace: Trace, selection: Selection) -> None:
        self._trace, self._selection, self._window = trace, selection, selection.window
        self._name = cache(self._region_name)
        self._stack = cache(self._new_stack)
        dropped = np.zeros(len(trace.regions), np.bool_) if selection.dropped is None else selection.dropped
        self._kept = kept_regions(trace.stacks, dropped)
        self._named: set[int] = set()
        self._origins = origins(trace.regions)
        self.frames: dict[tuple[int, int], int] = {}  # By parent and region.
        self.metrics: set[int] = set()  # Those that have samples.
        self.losses: dict[str, None] = {}

        texts = Arguments(trace)
        self._arguments = lru_cache(1 << 12)(lambda row: "" if row == NONE else f',"args":{texts.text(row)}')
        self.tasks = Tasks(trace, selection)
        self._place = self.tasks.place
        if self.tasks.renumbered:
            self.losses[_RENUMBERED] = None

    def _region_name(self, region: int) -> str:
        """With the member that tells it from a namesake."""
        self._named.add(region)
        name, origin = json.dumps(self._trace.regions[region].name), self._origins.get(region)
        return f'{name},"{ORIGIN}":{json.dumps(origin)}' if origin else name

    def _ts(self, time: int) -> str:
        time -= self._window[0]
        return f'"ts":{time // 1000}.{time % 1000:03}'

    def _timed(self, batch: EventBatch, head: Callable[[int], str]) -> Iterator[str]:
        whole, fraction = np.divmod(batch.times - self._window[0], 1000)
        arguments = repeat("") if batch.arguments is None else map(self._arguments, batch.arguments.tolist())
        heads = map(head, batch.codes.tolist())
        return map('{},"ts":{}.{:03}{}}}'.format, heads, whole.tolist(), fraction.tolist(), arguments)

    def _calls(self, track: int, thread: int) -> Iterator[str]:
        """As beginnings and ends, which say how calls of no length nest. Whole slices would not."""
        place, phases = self._place(thread), "BE"
        if (lane := self._trace.threads[thread].lane) and lane.kind == LaneKind.ASYNC:
            place, phases = f'{place},"cat":"async","id2":{{"local":"{thread:#x}"}}', "be"

        @cache
        def head(code: int) -> str:
            name, remark = self._name(code >> KIND_BITS), REMARKS[code & KIND_MASK]
            return f'{{"ph":"{phases[code & LEAVE]}",{place},"name":{name}{remark}'

        for batch in event_batches(self._trace, track, self._window, self._selection.dropped):
            yield from self._timed(batch, head)

    def _marks(self, track: int, thread: int) -> Iterator[str]:
        head = f'{{"ph":"i",{self._place(thread)},"s":"t","name":'
        for batch in event_batches(self._trace, track, self._window):
            marks = self._timed(batch, lambda code: head + self._name(code >> KIND_BITS))
            yield from compress(marks, (batch.codes & LEAVE == 0).tolist())

    def _readings(self, track: int, thread: int) -> Iterator[str]:
        counter = self._trace.counters[self._trace.tracks[track].metric]
        head = f'{{"ph":"C",{self._place(thread)},"name":{json.dumps(counter.name)}'
        for rows in batches(self._trace, Readings, track, self._window):
            for time, value in zip(rows.time.tolist(), rows.reading.tolist(), strict=True):
                if counter.unit or counter.cumulative:
                    self.losses[_NO_UNITS] = None
                yield f'{head},{self._ts(time)},"args":{{"value":{value!r}}}}}'

    def _new_stack(self, stack: int) -> tuple[int, tuple[int, ...]]:
        """Its innermost frame's id, and its regions."""
        kept = self._kept[self._trace.stacks.nodes_of(stack)]
        regions, frame = tuple(kept[kept != NONE].tolist()), NONE
        for region in regions:
            frame = self.frames.setdefault((frame, region), len(self.frames))
        return frame, regions

    def _samples(self, track: int, thread: int) -> Iterator[str]:
        """Perfetto does not show `P` events, so runs of samples are also a flame chart, in CPU time."""
        index = self._trace.tracks[track].metric
        metric, sampled = self._trace.metrics[index], self._trace.threads[thread]
        head = f'{{"ph":"P",{self._place(thread)},"name":{json.dumps(metric.name)},"timeloom":"sample"'
        place = self.tasks.spare_place(thread) + _DRAWN
        opened: tuple[int, ...] = ()
        last, ns = max(self._window[0], sampled.start), ns_per_unit(self._trace, metric)
        drawn = self._selection.metric or self._trace.cpu_metric in (None, metric)

        def move_to(regions: tuple[int, ...], time: int) -> Iterator[str]:
            nonlocal opened
            shared, ts = sum(takewhile(bool, map(int.__eq__, opened, regions))), self._ts(time)
            yield from [f'{{"ph":"E",{place},{ts}}}'] * (len(opened) - shared)
            yield from (f'{{"ph":"B",{place},"name":{self._name(r)},{ts}}}' for r in regions[shared:])
            opened = regions

        for rows in batches(self._trace, Samples, track, self._window):
            if (rows.location != NONE).any():
                self.losses[_NO_PLACES] = None
            for time, stack, value in np.array([rows.time, rows.stack, rows.value]).T.tolist():
                frame, regions = self._stack(stack)
                yield f'{head},{self._ts(time)},"sf":"{frame}","args":{{"weight":{value}}}}}'
                self.metrics.add(index)
                if not drawn:
                    continue
                # A sample stands for the time since the one before, unless it took far less time than that.
                if ns and time - last > 1.5 * value * ns >= 0:
                    yield from move_to((), last)
                    last = time - int(value * ns)
                if regions != opened:
                    yield from move_to(regions, last)
                last = time
        if opened:
            yield from move_to((), last)
            title = (
                f"{sampled.name} {sampled.tid}"
                if sampled.name and not sampled.lane
                else thread_title(sampled)
            )
            yield naming("thread_name", place, f"{title}: {metric.name} samples")
            self.losses[_AS_SLICES] = None

    def _flows(self) -> Iterator[str]:
        ids = count(1)
        for links in link_batches(self._trace, self._window, self._selection.threads):
            if ((links.kind != LinkKind.FLOW) | (links.waiting != NONE)).any():
                self.losses[_NO_WAITS] = None
            for kind, source, start, target, end, _, region, *figures in links.matrix[:10].T.tolist():
                if end < start:
                    self.losses[_BACKWARDS] = None
                    continue
                category = json.dumps(LinkKind(kind).name.lower())
                shared = f'"cat":{category},"name":{category if region == NONE else self._name(region)}'
                shared += f',"id":{next(ids)}'
                known = {
                    k: v for k, v in zip(("bytes", "tag", "communicator"), figures, strict=True) if v != NONE
                }
                arguments = f'"args":{json.dumps(known)}'
                yield f'{{"ph":"s",{self._place(source)},{shared},{self._ts(start)},{arguments}}}'
                yield f'{{"ph":"f",{self._place(target)},{shared},{self._ts(end)},"bp":"e"}}'

    def _tracks(self, kind: TrackKind) -> Iterator[tuple[int, int]]:
        """Those of the selection, with their threads."""
        for index in self._selection.tracks(self._trace, kind).tolist():
            track, wanted = self._trace.tracks[index], self._selection.metric
            if kind not in METRIC_KINDS or wanted in (None, self._trace.metrics[track.metric].name):
                if kind in METRIC_KINDS and self._trace.metrics[track.metric].whole_run:
                    self.losses[_NO_HEAP] = None
                else:
                    yield index, track.thread

    def __iter__(self) -> Iterator[str]:
        yield from self.tasks.names()
        writers = {
            TrackKind.REGIONS: self._calls,
            TrackKind.SAMPLES: self._samples,
            TrackKind.MARKS: self._marks,
            TrackKind.COUNTER: self._readings,
        }
        for kind, events in writers.items():
            for track, thread in self._tracks(kind):
                yield from events(track, thread)
        yield from self._flows()
        for kind, loss in ((TrackKind.COUNTS, _NO_COUNTS), (TrackKind.STATES, _NO_STATES)):
            if any(self._trace.index.blocks(track, self._window) for track, _ in self._tracks(kind)):
                self.losses[loss] = None
        regions = [self._trace.regions[region] for region in self._named]
        if any(region.module or region.file for region in regions):
            self.losses[_NO_SOURCES] = None
        if alike := sum(n for n in Counter(region.name for region in regions).values() if n > 1):
            self.losses[f"Functions that share a name, which other tools cannot tell apart: {alike:,}."] = (
                None
            )

    def stack_frames(self) -> Iterator[str]:
        for (parent, region), frame in self.frames.items():
            above = "" if parent == NONE else f',"parent":"{parent}"'
            yield f'"{frame}":{{"category":"","name":{self._name(region)}{above}}}'


def _listed(items: Iterable[str]) -> Iterator[str]:
    items, separator = iter(items), "\n"
    while batch := list(islice(items, 10_000)):
        yield separator + ",\n".join(batch)
        separator = ",\n"


def write(trace: Trace, selection: Selection, path: Path) -> list[str]:
    if not trace.has_timeline:
        raise TimeloomError(
            f"{trace.path} holds totals and no timeline, which Chrome JSON needs. "
            "Convert it to speedscope, collapsed, pprof or callgrind."
        )
    events = _Events(trace, selection)
    with path.open("w", encoding="utf-8") as file:
        file.writelines(chain(['{"traceEvents":['], _listed(events), ['\n],\n"stackFrames":{']))
        file.writelines(_listed(events.stack_frames()))
        metrics = {
            trace.metrics[index].name: asdict(trace.metrics[index]) for index in sorted(events.metrics)
        }
        own = {"complete": trace.complete and _NO_COUNTS not in events.losses, "metrics": metrics}
        members: dict[str, object] = {"displayTimeUnit": "ns", "timeloom": own | events.tasks.notes()}
        if trace.run.started is not None:
            members["baseTimeNanoseconds"] = trace.run.started + selection.window[0]
        if trace.run.host:
            members["host_name"] = trace.run.host
        if trace.run.command:
            members["metadata"] = {"command_line": shlex.join(trace.run.command)}
        file.write("},\n" + json.dumps(members).removeprefix("{") + "\n")
    return [*events.losses, *stackless_losses(trace, selection)]
