"""Perfetto's protobuf. Times are the trace's own, and tracks are written one after another."""

from collections.abc import Iterator
from contextlib import closing
from functools import lru_cache
from pathlib import Path
from typing import IO

import msgspec
import numpy as np

from timeloom.formats.base.arrays import Flags, Ints
from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.foreign.perfetto import messages
from timeloom.formats.foreign.perfetto.annotations import annotated
from timeloom.formats.foreign.perfetto.flows_out import Flows
from timeloom.formats.foreign.perfetto.messages import BEGIN, END, INSTANT, serialized, utf8
from timeloom.formats.foreign.perfetto.notes import RunNote, region_note
from timeloom.formats.foreign.perfetto.packing import ABSENT, PacketSequence, Tails, as_array
from timeloom.formats.foreign.perfetto.samples_out import SampleWriter
from timeloom.formats.foreign.perfetto.tracks_out import MOST_CPUS, Tracks, thread_uuid
from timeloom.formats.foreign.writing.arguments import Arguments
from timeloom.formats.foreign.writing.totals_only import stackless_losses
from timeloom.formats.model import (
    INHERIT,
    KIND_BITS,
    KIND_MASK,
    LEAVE,
    METRIC_KINDS,
    NONE,
    STATE_REGIONS,
    State,
    TrackKind,
)
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.streams import EventBatch, batches, event_batches
from timeloom.formats.query.trace import Trace
from timeloom.formats.store.schema import Readings, Samples

_DEEPEST = 511  # Perfetto confuses the ends of slices that nest deeper, and a mark needs a level too.
_STATES = {
    State.RUNNING: messages.RUNNING,
    State.BLOCKED: messages.SLEEPING,
    State.PREEMPTED: messages.RUNNABLE,
}

_NO_COUNTS = "Throttled calls were left out, so their time looks like their callers'."
_NO_HEAP = "The heap's stacks have no times, so they are left out. pprof holds them."
_TOO_DEEP = f"Calls more than {_DEEPEST} levels deep were left out, so their time looks like their callers'."
_BACKWARDS = "Perfetto does not show links that end before they start."
_RENUMBERED = "Perfetto needs ids that are positive and never reused, so others were replaced."
_NO_CPUS = "The trace does not say where threads ran, so the CPUs that Perfetto shows are made up."
_TOO_MANY = f"The states of threads beyond {MOST_CPUS:,} at once were left out."


class _Export:
    def __init__(self, trace: Trace, selection: Selection, file: IO[bytes]) -> None:
        self._trace, self._selection, self._window, self._file = trace, selection, selection.window, file
        self._tracks = Tracks(trace, selection)
        self.losses: dict[str, None] = dict.fromkeys([_RENUMBERED] * self._tracks.renumbered)
        self._named = np.zeros(len(trace.regions), np.bool_)
        arguments = Arguments(trace)
        self._annotations = lru_cache(1 << 12)(lambda row: annotated(arguments.decoded(row)))
        self._samplers: dict[int, SampleWriter] = {}
        self._packets = PacketSequence(file, 1, own_run=self._note())

    def _chosen(self, kind: TrackKind) -> dict[int, int]:
        """The tracks that have something in the selection, with their threads."""
        trace, found = self._trace, {}
        for index in self._selection.tracks(trace, kind).tolist():
            track = trace.tracks[index]
            if kind in METRIC_KINDS and self._selection.metric not in (
                None,
                trace.metrics[track.metric].name,
            ):
                continue
            if kind in METRIC_KINDS and trace.metrics[track.metric].whole_run:
                self.losses[_NO_HEAP] = None
            elif track.thread in self._tracks and trace.index.blocks(index, self._window):
                found[index] = track.thread
        return found

    def _note(self) -> bytes:
        trace = self._trace
        if self._chosen(TrackKind.COUNTS):
            self.losses[_NO_COUNTS] = None
        if any(trace.tracks[track].depth > _DEEPEST for track in self._chosen(TrackKind.REGIONS)):
            self.losses[_TOO_DEEP] = None
        complete = trace.complete and not self.losses.keys() & {_NO_COUNTS, _TOO_DEEP}
        tracks = self._chosen(TrackKind.REGIONS) | self._chosen(TrackKind.SAMPLES)
        written = sorted({trace.tracks[track].metric for track in tracks})
        metrics, run = {trace.metrics[index].name: trace.metrics[index] for index in written}, trace.run
        facts = run.command, run.host, run.system, run.exit_status
        return msgspec.json.encode(RunNote(self._window[0], complete, metrics, self._tracks.notes(), *facts))

    def name(self, regions: Ints) -> None:
        """Intern those that are new. A region's id is its index plus one."""
        new = np.unique(regions[~self._named[regions]]).tolist()
        self._named[new] = True
        named = [(index + 1, self._trace.regions[index]) for index in new]
        if names := [{"iid": iid, "text": utf8(each.name), "own": region_note(each)} for iid, each in named]:
            self._packets.add(interned_data={"event_names": names})

    def _tails(self, arguments: Ints | None, flows: dict[int, list[int]], size: int) -> Tails | None:
        if arguments is None and not flows:
            return None
        rows, chosen = np.unique(np.full(size, NONE) if arguments is None else arguments, return_inverse=True)
        texts = list(map(self._annotations, rows.tolist()))
        for event, ids in flows.items():
            texts.append(texts[chosen[event]] + serialized("TrackEvent", flow_ids=ids))
            chosen[event] = len(texts) - 1
        return Tails.of(texts, chosen)

    def _add_events(self, thread: int, batch: EventBatch, opening: int, flows: dict[int, list[int]]) -> None:
        kinds, regions = batch.codes & KIND_MASK, batch.codes >> KIND_BITS
        leaves = kinds & LEAVE != 0
        self.name(regions)
        columns = {"type": np.where(leaves, END, opening), "name_iid": np.where(leaves, ABSENT, regions + 1)}
        own = np.where(kinds >= INHERIT, kinds, ABSENT)
        tails = self._tails(batch.arguments, flows, kinds.size)
        shared = {"track_uuid": thread_uuid(thread)}
        self._packets.add_run("track_event", "TrackEvent", batch.times, shared, columns, tails, own)

    def _calls(self, track: int | None) -> Iterator[EventBatch]:
        if track is None:
            return
        depth = 0
        for batch in event_batches(self._trace, track, self._window, self._selection.dropped):
            if batch.times.size and self._trace.tracks[track].depth > _DEEPEST:
                depths = depth + np.cumsum(1 - 2 * (batch.codes & LEAVE))
                batch, depth = _where(batch, depths + (batch.codes & LEAVE) <= _DEEPEST), depths[-1]
            if batch.times.size:
                yield batch

    def _add_calls(self, flows: Flows) -> None:
        tracks = {thread: track for track, thread in self._chosen(TrackKind.REGIONS).items()}
        for thread in sorted(tracks.keys() | flows.threads):
            track, first, bound = tracks.get(thread), 0, {}
            if thread in flows.threads:
                bound = flows.of_calls(thread, (batch[:2] for batch in self._calls(track)))
            enters = np.array(sorted(bound), np.int64)
            for batch in self._calls(track):
                within = enters[slice(*np.searchsorted(enters, (first, first + batch.times.size)))].tolist()
                self._add_events(thread, batch, BEGIN, {event - first: bound[event] for event in within})
                first += batch.times.size

    def _add_marks(self, track: int, thread: int) -> None:
        for batch in event_batches(self._trace, track, self._window):
            self._add_events(thread, _where(batch, batch.codes & LEAVE == 0), INSTANT, {})

    def _add_readings(self, track: int, thread: int) -> None:
        counter = self._trace.counters[self._trace.tracks[track].metric]
        unit = next((number for number, name in messages.UNITS.items() if name == counter.unit), None)
        facts = {"unit": unit} if unit else {"unit_name": utf8(counter.unit) or None}
        self._tracks.last_uuid = uuid = self._tracks.last_uuid + 1
        place = {"uuid": uuid, "parent_uuid": self._tracks.process_uuid(thread), "name": utf8(counter.name)}
        place["own"] = self._tracks.ids(thread)["tid"]
        self._packets.add(track_descriptor={**place, "counter": {**facts, "own": counter.cumulative or None}})
        field = as_array(serialized("TrackEvent", double_counter_value=0))
        for rows in batches(self._trace, Readings, track, self._window):
            fields, starts = np.tile(field, (len(rows), 1)), field.size * np.arange(len(rows))
            fields[:, -8:] = rows.reading.astype("<f8")[:, None].view(np.uint8)
            tails = Tails(fields.ravel(), starts, starts + field.size)
            shared = {"type": messages.COUNTER, "track_uuid": uuid}
            self._packets.add_run("track_event", "TrackEvent", rows.time, shared, {}, tails)

    def _add_samples(self, track: int, thread: int) -> None:
        trace, metric = self._trace, self._trace.tracks[track].metric
        if metric not in self._samplers:
            self._samplers[metric] = SampleWriter(
                trace, self._selection, trace.metrics[metric], self._file, 2 + metric
            )
        for rows in batches(trace, Samples, track, self._window):
            self._samplers[metric].add(
                rows, self._tracks.ids(thread), self._tracks.cpus.get(thread, 0) % MOST_CPUS
            )
            self.losses[_NO_CPUS] = None

    def _add_states(self, track: int, thread: int) -> None:
        """No state says "unknown". A running thread gets none when the idle task, 0, takes its CPU."""
        if (cpu := self._tracks.cpus.get(thread, MOST_CPUS)) >= MOST_CPUS:
            self.losses[_TOO_MANY] = None
            return
        self.losses[_NO_CPUS] = None
        tid, before = self._tracks.ids(thread)["tid"], NONE
        for times, states in _changes(self._trace, track, self._window):
            previous, before = np.append(before, states[:-1]), states[-1]
            unknown = states == NONE
            own = (previous != State.RUNNING) | (~unknown & (states != State.RUNNING))
            wanted = np.column_stack([own, unknown]).ravel()
            numbers = np.array([*map(_STATES.get, State), messages.RUNNING])[states].repeat(2)
            columns = {"tid": np.tile([tid, 0], times.size)[wanted], "state": numbers[wanted]}
            self._packets.add_run("task_state", "TaskState", times.repeat(2)[wanted], {"cpu": cpu}, columns)

    def write(self) -> None:
        if (started := self._trace.run.started) is not None:
            clocks = {messages.BOOTTIME: 0, messages.REALTIME: started}
            readings = [{"clock_id": clock, "timestamp": time} for clock, time in clocks.items()]
            self._packets.add(clock_snapshot={"clocks": readings, "primary_trace_clock": messages.BOOTTIME})
        self._tracks.describe(self._packets)
        with closing(Flows(self._trace, self._selection, self._packets, self.name)) as flows:
            self._add_calls(flows)
        if flows.backwards:
            self.losses[_BACKWARDS] = None
        writers = {
            TrackKind.MARKS: self._add_marks,
            TrackKind.COUNTER: self._add_readings,
            TrackKind.STATES: self._add_states,
            TrackKind.SAMPLES: self._add_samples,
        }
        for kind, add in writers.items():
            for track, thread in sorted(
                self._chosen(kind).items(), key=lambda each: self._trace.threads[each[1]].start
            ):
                add(track, thread)
        self._packets.add(own_end=b"")


def _where(batch: EventBatch, kept: Flags) -> EventBatch:
    return EventBatch(
        batch.times[kept], batch.codes[kept], None if batch.arguments is None else batch.arguments[kept]
    )


def _changes(trace: Trace, track: int, window: tuple[int, int]) -> Iterator[tuple[Ints, Ints]]:
    """Times and the State that each begins, or NONE. A state that takes no time is passed over."""
    known = trace.remembered(
        "states",
        None,
        lambda: np.array(
            [STATE_REGIONS.index(each) if each in STATE_REGIONS else NONE for each in trace.regions]
        ),
    )
    held = np.empty((2, 0), np.int64)
    for batch in event_batches(trace, track, window):
        states = np.where(batch.codes & LEAVE, NONE, known[batch.codes >> KIND_BITS])
        rows = np.hstack([held, [batch.times, states]])
        rows, held = rows[:, :-1][:, rows[0, :-1] != rows[0, 1:]], rows[:, -1:]
        if rows.size:
            yield rows[0], rows[1]
    if held.size:
        yield held[0], held[1]


def write(trace: Trace, selection: Selection, path: Path) -> list[str]:
    if not trace.has_timeline:
        raise TimeloomError(
            f"{trace.path} holds totals and no timeline, which Perfetto's format needs. "
            "Convert it to speedscope, collapsed, pprof or callgrind."
        )
    with path.open("wb") as file:
        export = _Export(trace, selection, file)
        export.write()
    return [*export.losses, *stackless_losses(trace, selection)]
