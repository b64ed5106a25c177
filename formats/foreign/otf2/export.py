"""What of a trace goes into an OTF2 archive, and how."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain, count
from operator import add

import numpy as np

from timeloom.formats import model
from timeloom.formats.base.arrays import Ints
from timeloom.formats.foreign.otf2 import conventions
from timeloom.formats.foreign.otf2 import library as otf2
from timeloom.formats.foreign.otf2.arguments import MOST_ATTRIBUTES, Attributes
from timeloom.formats.foreign.otf2.definitions import SINCE_START
from timeloom.formats.foreign.otf2.parallel import MOST_UNUSED, Communicators, Parallel
from timeloom.formats.foreign.otf2.records import ArchiveWriter, Kind, Record
from timeloom.formats.foreign.otf2.streams import Streams, rows
from timeloom.formats.foreign.writing.tasks import living_threads, process_title, repeats, thread_title
from timeloom.formats.model import KIND_BITS, KIND_MASK, NONE, STATE_REGIONS, TIME, Metric, TrackKind
from timeloom.formats.profiles.costs import kept_regions
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.streams import batches, event_batches
from timeloom.formats.query.trace import Trace
from timeloom.formats.store.schema import Readings, Samples

_PROCESS = _PROCESS_SCOPE = _SHARED_MEMORY = _ABSTRACT = _DECIMAL = 1
_LEVEL_UNTIL_NEXT = 0x31
_UNKNOWN_STATUS = -(2**63)

_LOSSES = {
    "inherited": "Calls that began before the window or a fork count as calls in OTF2: {:,}.",
    "unfinished": "Calls that never returned look finished in OTF2: {:,}.",
    "counted": "Throttled calls were left out, so their time looks like their callers'.",
    "arguments": f"Arguments beyond the first {MOST_ATTRIBUTES:,} of a call were left out.",
    "flows": "Flows were left out: {:,}.",
    "collectives": "Collective operations that lack a member here were left out: {:,}.",
    "sizes": "Messages of unknown size have 0 bytes in OTF2: {:,}.",
    "ranks": "OTF2 numbers ranks from 0, so processes were given new ranks: {:,}.",
}


def metrics_to_write(trace: Trace, selection: Selection) -> list[Metric]:
    """The chosen one; or else one of calls, and all that were sampled."""
    known = [m for m in trace.metrics if selection.metric in (None, m.name) and not m.whole_run]
    calls = sorted((metric for metric in known if metric.form == "calls"), key=lambda m: m.name != TIME)
    return calls[:1] + [metric for metric in known if metric.form == "samples" and metric.scale == 1]


class Export:
    def __init__(self, trace: Trace, selection: Selection, archive: ArchiveWriter) -> None:
        self._trace, self._selection, self._archive = trace, selection, archive
        self._window = selection.window
        self._lost = Counter[str]()
        self._metrics = metrics_to_write(trace, selection)
        self._threads = living_threads(trace, selection)
        tids = [NONE if (tid := trace.threads[thread].tid) is None else tid for thread in self._threads]
        self._spare = count(max([0, *tids]) + 1)  # The locations that are free.
        self._locations = {
            thread: next(self._spare) if again or tid < 0 else tid
            for thread, tid, again in zip(self._threads, tids, repeats(tids), strict=True)
        }
        self._members: dict[model.Process, list[int]] = defaultdict(list)  # Threads, the main one first.
        for index in sorted(self._threads, key=lambda n: n != trace.main_threads[trace.threads[n].process]):
            self._members[trace.threads[index].process].append(index)
        self._groups: dict[int, int] = {}  # By thread.
        self._nodes: dict[str, int] = {}
        self._streams = Streams()
        self._attributes = Attributes(trace, archive)

    def _tracks(self, kind: TrackKind) -> list[tuple[int, model.Track]]:
        found = ((index, self._trace.tracks[index]) for index in self._selection.tracks(self._trace, kind))
        return [(int(index), track) for index, track in found if track.thread in self._locations]

    def _written(self, kind: TrackKind) -> list[tuple[int, model.Track]]:
        return [
            (n, track)
            for n, track in self._tracks(kind)
            if self._trace.metrics[track.metric] in self._metrics
        ]

    def run(self) -> list[str]:
        trace, archive = self._trace, self._archive
        start, end = self._window[0], min(self._window[1], trace.duration)
        started = 2**64 - 1 if trace.run.started is None else trace.run.started + start
        archive.write("ClockProperties", "QQQQ", 10**9, start, max(0, end - start), started)
        for name in (*conventions.WAIT_FIELDS, conventions.WEIGHT):
            archive.define("Attribute", "IIb", name, "", otf2.INT64)
        for region, logged in zip(trace.regions, trace.logged.tolist(), strict=True):
            about = region.symbol or region.name, *conventions.described(region, logged), 0, region.file
            archive.define("Region", "IIIbbIIII", region.name, *about, region.line, region.line)
        self._define_processes()
        parallel = Parallel(trace, self._selection, self._locations, self._streams)
        self._write_ranks(parallel)
        parallel.write_waits(archive)
        calls = {track.thread: index for index, track in self._written(TrackKind.REGIONS)}
        if calls:
            parallel.write_teams(archive)
        self._states()
        self._samples()
        for thread, (first, last) in self._lives().items():
            records = self._streams.around(thread, self._events(calls[thread]) if thread in calls else ())
            lane = trace.threads[thread].lane
            kind = otf2.STREAM_LOCATION if lane and lane.kind == model.LaneKind.STREAM else otf2.CPU_THREAD
            title, group = thread_title(trace.threads[thread]), self._groups[thread]
            self._location(self._locations[thread], title, kind, group, _between(first, records, last))
        self._counters()
        self._marks()

        self._lost += parallel.lost
        self._lost["arguments"] = self._attributes.too_many
        self._lost["counted"] = len(self._written(TrackKind.COUNTS))
        losses = [text.format(self._lost[name]) for name, text in _LOSSES.items() if self._lost[name]]
        others = [metric.name for metric in trace.metrics if metric not in self._metrics]
        if self._selection.metric is None and others:
            losses.append(f"These metrics were left out: {', '.join(others)}.")
        return losses

    def _process(self, name: str, host: str, parent: int = otf2.UNDEFINED) -> int:
        archive = self._archive
        if not self._nodes:
            archive.define("SystemTreeNode", "III", "machine", "machine", otf2.UNDEFINED)
        if host not in self._nodes:
            self._nodes[host] = archive.define("SystemTreeNode", "III", host, "node", 0)
            archive.write("SystemTreeNodeDomain", "Ib", self._nodes[host], _SHARED_MEMORY)
        return archive.define("LocationGroup", "IbII", name, _PROCESS, self._nodes[host], parent)

    def _define_processes(self) -> None:
        archive, defined = self._archive, dict[model.Process | None, int]()
        for process in filter(self._members.__contains__, self._trace.processes):  # Parents come first.
            name = f"Process {process.pid}" if process.rank is None else f"MPI Rank {process.rank}"
            name = process_title(process) if process.label not in ("", name) else name
            defined[process] = group = self._process(
                name, process.host, defined.get(process.parent, otf2.UNDEFINED)
            )
            archive.write("LocationGroupProperty", "IIbq", group, conventions.PID, otf2.INT64, process.pid)
            archive.write("LocationGroupProperty", "IIbq", group, conventions.NAME, otf2.STRING, process.name)
            self._groups |= dict.fromkeys(self._members[process], group)

    def _write_ranks(self, parallel: Parallel) -> None:
        """A launcher has no rank, unless it sends messages."""
        ranks, talking, unplaced = np.zeros(self._trace.thread_count, np.int64), parallel.talking, []
        world: dict[int, int] = {}  # The location that stands for each rank.
        for process, threads in self._members.items():
            rank = process.rank
            if rank is not None and rank not in world and 0 <= rank < len(self._members) + MOST_UNUSED:
                world[rank], ranks[threads] = self._locations[threads[0]], rank
            elif rank is not None or not talking.isdisjoint(threads):
                unplaced.append(threads)
        for rank, threads in enumerate(unplaced, max(world, default=-1) + 1):
            world[rank], ranks[threads] = self._locations[threads[0]], rank
        self._lost["ranks"], size = len(unplaced), max(world, default=-1) + 1
        for rank in sorted(set(range(size)) - set(world)):
            world[rank] = next(self._spare)
            self._location(world[rank], "", otf2.CPU_THREAD, self._process(f"MPI Rank {rank}", ""), ())
        if world:
            locations = [world[rank] for rank in range(size)]
            parallel.write_mpi(Communicators(self._archive, otf2.MPI_PARADIGM, locations), size, ranks)

    def _lives(self) -> dict[int, tuple[Record, Record]]:
        """The first and the last record of each thread."""
        threads = Communicators(self._archive, otf2.PTHREAD_PARADIGM, list(self._locations.values()))
        places = {thread: place for place, thread in enumerate(self._locations)}
        lives: dict[int, tuple[Record, Record]] = {}
        times = self._trace.lifetimes.clip(*self._window).T.tolist()
        for process, (main, *others) in self._members.items():
            words = map(self._archive.string, process.command or [""])
            status = _UNKNOWN_STATUS if process.exit_status is None else process.exit_status
            lives[main] = (
                (times[main][0], Kind.PROGRAM_BEGIN, *words),
                (times[main][1], Kind.PROGRAM_END, status),
            )
            if others:
                own = threads.define(f"Threads of {process.pid}", [places[each] for each in (main, *others)])
                for each in others:
                    lives[each] = (
                        (times[each][0], Kind.THREAD_BEGIN, own, -1),
                        (times[each][1], Kind.THREAD_END, own, -1),
                    )
        return lives

    def _location(self, location: int, name: str, kind: int, group: int, records: Iterable[Record]) -> None:
        written = self._archive.events(location, records)
        self._archive.write("Location", "QIbQI", location, name, kind, written, group)

    def _events(self, track: int) -> Iterator[Record]:
        for times, codes, strings, _ in event_batches(
            self._trace, track, self._window, self._selection.dropped
        ):
            kinds = np.bincount(codes & KIND_MASK, minlength=KIND_MASK + 1).tolist()
            self._lost["inherited"] += kinds[model.INHERIT]
            self._lost["unfinished"] += kinds[model.UNFINISHED]
            records = zip(times.tolist(), (codes & 1).tolist(), (codes >> KIND_BITS).tolist(), strict=True)
            if strings is None:
                yield from records
            else:
                yield from map(add, records, map(self._attributes.of, strings.tolist()))

    def _metric(self, name: str, description: str, mode: int, unit: str) -> int:
        fields = name, description, 0, mode, otf2.DOUBLE, _DECIMAL, 0, unit or "#"
        member = self._archive.define("MetricMember", "IIbbbbqI", *fields)
        return self._archive.define("MetricClass", "bAbb", 1, [member], otf2.ASYNCHRONOUS, _ABSTRACT)

    def _states(self) -> None:
        def changes(track: int) -> Iterator[Record]:
            for times, codes, *_ in event_batches(self._trace, track, self._window):
                kept = (codes & 1 == 0) | (np.diff(times, append=-1) != 0)  # Most leaves have an enter next.
                values = np.where(codes & 1, float(NONE), states[codes >> KIND_BITS])
                yield from rows(times[kept], Kind.READING, metric, values[kept].view(np.int64))

        if tracks := self._tracks(TrackKind.STATES):
            meaning = ", ".join(f"{state} {state.name.lower()}" for state in model.State)
            metric = self._metric(conventions.STATE, meaning, _LEVEL_UNTIL_NEXT, "")
            states = np.array(
                [STATE_REGIONS.index(r) if r in STATE_REGIONS else NONE for r in self._trace.regions]
            )
            for index, track in tracks:
                self._streams.after[track.thread].append(changes(index))

    def _samples(self) -> None:
        """Each stack is a calling context, and each metric an interrupt whose period is its usual value."""
        if not (tracks := self._written(TrackKind.SAMPLES)):
            return
        trace, dropped = self._trace, self._selection.dropped
        tree, contexts = trace.stacks.regrouped(
            trace.stacks.region if dropped is None else kept_regions(trace.stacks, dropped)
        )
        for parent, region in tree.edges():
            self._archive.define("CallingContext", "III", region, otf2.UNDEFINED, parent % 2**32)

        @lru_cache(maxsize=1 << 16)
        def distance(before: int, context: int) -> int:
            """One more than the frames that are new."""
            return 1 + len(set(tree.nodes_of(context)).difference(tree.nodes_of(before)))

        def records(track: int, generator: int, period: int) -> Iterator[Record]:
            before = NONE
            for batch in batches(trace, Samples, track, self._window):
                for time, context, value in np.array(
                    [batch.time, contexts[batch.stack], batch.value]
                ).T.tolist():
                    kind = Kind.SAMPLE if value == period else Kind.WEIGHED
                    yield time, kind, context, distance(before, context), generator, value
                    before = context

        generators: dict[int, tuple[int, int]] = {}
        for index, track in sorted(tracks, key=lambda each: (each[1].metric, -each[1].count)):
            if track.metric not in generators:
                some: Ints = next(batches(trace, Samples, index, Selection().window)).value
                metric, period = trace.metrics[track.metric], max(1, int(np.median(some)))
                scale = (0, _DECIMAL, -9) if metric.unit == "ns" else (1, _DECIMAL, 0)
                generator = self._archive.define("InterruptGenerator", "IbbqQ", metric.name, *scale, period)
                generators[track.metric] = generator, period
            self._streams.after[track.thread].append(records(index, *generators[track.metric]))

    def _counters(self) -> None:
        archive = self._archive
        classes: dict[int, int] = {}
        for index, track in self._tracks(TrackKind.COUNTER):
            counter, group = self._trace.counters[track.metric], self._groups[track.thread]
            if track.metric not in classes:
                mode = SINCE_START if counter.cumulative else _LEVEL_UNTIL_NEXT
                classes[track.metric] = self._metric(counter.name, "", mode, counter.unit)
            location = next(self._spare)
            # The records name the instance, which names their location, which knows how many they are.
            records = self._readings(index, archive.next_metric)
            self._location(location, counter.name, otf2.METRIC_LOCATION, group, records)
            archive.define("MetricInstance", "IQbQ", classes[track.metric], location, _PROCESS_SCOPE, group)

    def _readings(self, track: int, metric: int) -> Iterator[Record]:
        for batch in batches(self._trace, Readings, track, self._window):
            yield from rows(batch.time, Kind.READING, metric, batch.reading.view(np.int64))

    def _marks(self) -> None:
        for index, track in self._tracks(TrackKind.MARKS):
            for times, codes, strings, _ in event_batches(self._trace, index, self._window):
                table = np.array(
                    [times, codes >> KIND_BITS, np.full(times.size, NONE) if strings is None else strings]
                )
                for time, region, row in table[:, codes & KIND_MASK == model.ENTER].T.tolist():
                    arguments = None if row == NONE else json.dumps(self._attributes.arguments.decoded(row))
                    name = self._trace.regions[region].name
                    self._archive.mark(self._locations[track.thread], time, name, arguments)


def _between(first: Record, records: Iterable[Record], last: Record) -> Iterator[Record]:
    """The library refuses a time that runs backwards, as where a request outlives its thread."""
    time = first[0]
    for record in chain([first], records, [last]):
        time = max(time, record[0])
        yield record if time == record[0] else (time, *record[1:])
