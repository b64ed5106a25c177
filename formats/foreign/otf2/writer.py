"""OTF2 archives, for Vampir, Scalasca's tools and otf2-print."""

import heapq
import os
import re
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import count
from operator import itemgetter
from pathlib import Path

import numpy as np

from timeloom.formats import model
from timeloom.formats.base.arrays import Ints
from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.foreign.otf2 import library as otf2
from timeloom.formats.foreign.otf2.records import (
    COMPLETE,
    POST,
    READING,
    RECEIVE,
    SEND,
    ArchiveWriter,
    Record,
)
from timeloom.formats.foreign.writing.tasks import living_threads, process_title, repeats, thread_title
from timeloom.formats.model import KIND_BITS, KIND_MASK, NONE, LinkKind, RegionKind, TrackKind
from timeloom.formats.perf.records import groups
from timeloom.formats.query.links import link_batches
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.streams import batches, event_batches
from timeloom.formats.query.trace import Trace
from timeloom.formats.store.schema import Links, Readings

PUBLISHES = True

_ARCHIVE_FILE = re.compile(r"\d+\.(evt|def|snap)")
_COMPANIONS = ("", ".def", ".marker")  # Beside the anchor, by suffix.
_USER_PARADIGM, _COMPILER_PARADIGM = 1, 2
_FUNCTION_ROLE, _CODE_ROLE = 1, 4
_PROCESS = _PROCESS_SCOPE = _SHARED_MEMORY = _ABSTRACT = _DECIMAL = 1
_SINCE_START, _LEVEL_UNTIL_NEXT = 0x00, 0x31
_MOST_UNUSED = 4096  # Ranks or communicators that are defined only so that the others keep their numbers.

_Streams = dict[int, list[Iterator[Record]]]

_LOSSES = {
    "inherited": "Calls that began before the window or a fork count as calls in OTF2: {:,}.",
    "unfinished": "Calls that never returned look finished in OTF2: {:,}.",
    "counted": "Throttled calls were left out, so their time looks like their callers'.",
    "states": "OTF2 has no thread states, so they were left out.",
    "links": "Flows and waits at barriers or collective operations were left out: {:,}.",
    "sizes": "Messages of unknown size have 0 bytes in OTF2: {:,}.",
    "waits": "OTF2 knows the wait for a message only from an MPI call around it. Waits left out: {:,}.",
    "ranks": "OTF2 numbers ranks from 0, so processes were given new ranks: {:,}.",
}


def _refuse_to_replace(path: Path, force: bool) -> None:
    if path.suffix != ".otf2" or path.stem in (".", ".."):
        raise TimeloomError(f"OTF2's tools open only names that end in .otf2. Choose one, not {path}.")
    if not path.parent.is_dir():
        raise TimeloomError(f"cannot write {path}: the folder {path.parent} does not exist. Create it first.")
    if os.path.lexists(path) and not (force and path.is_file()):
        raise TimeloomError(f"{path} exists. Choose another name, or pass --force to replace an archive.")
    for suffix in _COMPANIONS:
        part = path.with_suffix(suffix)
        if not os.path.lexists(part):
            continue
        ours = path.is_file() and not part.is_symlink() and (part.is_file() if suffix else part.is_dir())
        if ours and not suffix:
            ours = all(_ARCHIVE_FILE.fullmatch(file.name) and file.is_file() for file in part.iterdir())
        if not ours:
            raise TimeloomError(
                f"{path} needs the name {part}, which holds something other than its archive. "
                "Choose another name."
            )


def _publish(scratch: Path, path: Path) -> None:
    """The anchor goes first and comes last, so that it never names a mixture of two archives."""
    parts = [*(path.with_suffix(suffix) for suffix in _COMPANIONS), path]
    moves = [(part, scratch / f"old{part.name}") for part in parts[::-1]]
    moves += [(scratch / "new" / f"archive{part.name.removeprefix(path.stem)}", part) for part in parts]
    done = []
    try:
        for source, target in moves:
            if os.path.lexists(source):
                source.rename(target)
                done.append((source, target))
    except BaseException:
        for source, target in reversed(done):
            target.rename(source)
        raise


def write(trace: Trace, selection: Selection, path: Path, force: bool = False) -> list[str]:
    otf2.require_package()
    metric = selection.chosen_metric(trace)
    if not trace.has_timeline or metric.form != "calls" or metric not in trace.metrics:
        raise TimeloomError(
            f"OTF2 needs a timeline of calls, and {trace.path} has none for {metric.name}. "
            "Export it to speedscope, collapsed, pprof or callgrind."
        )
    try:
        _refuse_to_replace(path, force)
        with tempfile.TemporaryDirectory(
            prefix=f".{path.name[:48]}.", suffix=".part", dir=path.parent
        ) as name:
            with ArchiveWriter(Path(name, "new"), "archive") as archive:
                losses = _Export(trace, selection, archive).run()
            _refuse_to_replace(path, force)
            _publish(Path(name), path)
    except (otf2.LibraryError, OSError) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        raise TimeloomError(f"cannot write {path}: {reason}. Free space, or choose another folder.") from None
    return losses


def _rows(*columns: Ints | int) -> Iterator[Record]:
    """Sorted by the first column, and made into tuples a few at a time."""
    table = np.array(np.broadcast_arrays(*columns))
    table = table[:, np.argsort(table[0], kind="stable")]
    for start in range(0, table.shape[1], 1 << 14):
        yield from zip(*table[:, start : start + (1 << 14)].tolist(), strict=True)


class _Export:
    def __init__(self, trace: Trace, selection: Selection, archive: ArchiveWriter) -> None:
        self._trace, self._selection, self._archive = trace, selection, archive
        self._window = selection.window
        self._lost: dict[str, int] = defaultdict(int)
        self._threads = living_threads(trace, selection)
        tids = [NONE if (tid := trace.threads[thread].tid) is None else tid for thread in self._threads]
        self._spare = count(max([0, *tids]) + 1)  # The locations that are free.
        self._locations = {
            thread: next(self._spare) if again or tid < 0 else tid
            for thread, tid, again in zip(self._threads, tids, repeats(tids), strict=True)
        }
        self._groups: dict[int, int] = {}  # By thread.
        self._ranks = np.zeros(len(trace.threads), np.int64)
        self._nodes: dict[str, int] = {}

    def _tracks(self, kind: TrackKind) -> list[tuple[int, model.Track]]:
        found = ((index, self._trace.tracks[index]) for index in self._selection.tracks(self._trace, kind))
        return [(int(index), track) for index, track in found if track.thread in self._locations]

    def run(self) -> list[str]:
        trace, archive, metric = self._trace, self._archive, self._selection.chosen_metric(self._trace)
        start, end = self._window[0], min(self._window[1], trace.duration)
        started = 2**64 - 1 if trace.run.started is None else trace.run.started + start
        archive.write("ClockProperties", "QQQQ", 10**9, start, max(0, end - start), started)
        self._define_regions()
        messages = self._messages()
        world = self._define_processes(bool(len(messages)))
        communicators, numbers = self._number(messages.communicator)
        sent, received = self._message_records(messages, numbers)

        tracks = self._tracks(TrackKind.REGIONS)
        calls = {track.thread: index for index, track in tracks if trace.metrics[track.metric] == metric}
        for thread, location in self._locations.items():
            events = self._events(calls[thread]) if thread in calls else ()
            # At equal times, a message arrives before its call leaves and is sent after its call is entered.
            records = heapq.merge(*received[thread], events, *sent[thread], key=itemgetter(0))
            lane = trace.threads[thread].lane
            kind = otf2.STREAM_LOCATION if lane and lane.kind == model.LaneKind.STREAM else otf2.CPU_THREAD
            self._location(location, thread_title(trace.threads[thread]), kind, self._groups[thread], records)
        self._define_world(world, communicators)
        self._counters()
        self._marks()

        self._lost["counted"] = len(self._tracks(TrackKind.COUNTS))
        self._lost["states"] = len(self._tracks(TrackKind.STATES))
        losses = [text.format(self._lost[name]) for name, text in _LOSSES.items() if self._lost[name]]
        others = {trace.metrics[track.metric].name for _, track in tracks + self._tracks(TrackKind.SAMPLES)}
        if self._selection.metric is None and (others := others - {metric.name}):
            losses.append(f"Only the calls of {metric.name} were written, not: {', '.join(sorted(others))}.")
        return losses

    def _define_regions(self) -> None:
        for region in self._trace.regions:
            roles = {RegionKind.ARTIFICIAL: otf2.ARTIFICIAL_ROLE, RegionKind.MANUAL: _CODE_ROLE}
            paradigm = _COMPILER_PARADIGM if region.kind == RegionKind.NATIVE else _USER_PARADIGM
            paradigm = otf2.MPI_PARADIGM if region.name.startswith("MPI_") else paradigm
            names = (
                region.name,
                region.symbol or region.name,
                region.module and otf2.MODULE_PREFIX + region.module,
            )
            kind = roles.get(region.kind, _FUNCTION_ROLE), paradigm, 0
            self._archive.define("Region", "IIIbbIIII", *names, *kind, region.file, region.line, region.line)

    def _process(self, name: str, host: str, parent: int = otf2.UNDEFINED) -> int:
        archive = self._archive
        if not self._nodes:
            archive.define("SystemTreeNode", "III", "machine", "machine", otf2.UNDEFINED)
        if host not in self._nodes:
            self._nodes[host] = archive.define("SystemTreeNode", "III", host, "node", 0)
            archive.write("SystemTreeNodeDomain", "Ib", self._nodes[host], _SHARED_MEMORY)
        return archive.define("LocationGroup", "IbII", name, _PROCESS, self._nodes[host], parent)

    def _define_processes(self, has_messages: bool) -> dict[int, int]:
        """Returns the location that stands for each rank."""
        processes = defaultdict(list)
        for index in sorted(self._threads, key=lambda index: bool(self._trace.threads[index].lane)):
            processes[self._trace.threads[index].process].append(index)
        world: dict[int, int] = {}
        defined: dict[model.Process | None, int] = {}
        unplaced = []
        for process in filter(processes.__contains__, self._trace.processes):  # Parents come first.
            threads, rank = processes[process], process.rank
            name = f"Process {process.pid}" if rank is None else f"MPI Rank {rank}"
            name = process_title(process) if process.label not in ("", name) else name
            defined[process] = group = self._process(
                name, process.host, defined.get(process.parent, otf2.UNDEFINED)
            )
            self._groups |= dict.fromkeys(threads, group)
            if rank is not None and rank not in world and 0 <= rank < len(processes) + _MOST_UNUSED:
                world[rank], self._ranks[threads] = self._locations[threads[0]], rank
            elif rank is not None or has_messages:
                unplaced.append(threads)
        for rank, threads in enumerate(unplaced, max(world, default=-1) + 1):
            world[rank], self._ranks[threads] = self._locations[threads[0]], rank
        self._lost["ranks"] = len(unplaced)
        return world

    def _define_world(self, world: dict[int, int], communicators: int) -> None:
        """Every communicator has all the ranks, as a trace does not say who its members were."""
        if not world:
            return
        size = max(world) + 1
        for rank in sorted(set(range(size)) - set(world)):
            world[rank] = next(self._spare)
            self._location(world[rank], "", otf2.CPU_THREAD, self._process(f"MPI Rank {rank}", ""), ())
        locations = [world[rank] for rank in range(size)]
        for kind, members in ((otf2.COMM_LOCATIONS, locations), (otf2.COMM_GROUP, range(size))):
            group = self._archive.define("Group", "IbbIIL", "", kind, otf2.MPI_PARADIGM, 0, size, members)
        for number in range(communicators):
            self._archive.define("Comm", "IIII", f"Comm {number}", group, otf2.UNDEFINED, 0)

    def _location(self, location: int, name: str, kind: int, group: int, records: Iterable[Record]) -> None:
        written = self._archive.events(location, records)
        self._archive.write("Location", "QIbQI", location, name, kind, written, group)

    def _events(self, track: int) -> Iterator[Record]:
        for times, codes, _ in event_batches(self._trace, track, self._window, self._selection.dropped):
            kinds = np.bincount(codes & KIND_MASK, minlength=KIND_MASK + 1).tolist()
            self._lost["inherited"] += kinds[model.INHERIT]
            self._lost["unfinished"] += kinds[model.UNFINISHED]
            yield from zip(times.tolist(), (codes & 1).tolist(), (codes >> KIND_BITS).tolist(), strict=True)

    def _messages(self) -> Links:
        kept = []
        for links in link_batches(self._trace, self._window, self._threads):
            kept.append(links.where(links.kind == LinkKind.MESSAGE))
            self._lost["links"] += len(links) - len(kept[-1])
        messages = Links.joined(kept)
        self._lost["sizes"] = int(np.count_nonzero(messages.bytes == NONE))
        if not any(region.name.lower().startswith(("mpi_", "pmpi_")) for region in self._trace.regions):
            self._lost["waits"] = int(np.count_nonzero(messages.waiting != NONE))
        return messages

    @staticmethod
    def _number(communicators: Ints) -> tuple[int, Ints]:
        """How many communicators to define, and each message's. Definitions are numbered without gaps."""
        if communicators.min(initial=0) < 0 or communicators.max(initial=0) > _MOST_UNUSED:
            communicators = np.unique(communicators, return_inverse=True)[1]
        return int(communicators.max(initial=0)) + 1, communicators

    def _message_records(self, links: Links, communicator: Ints) -> tuple[_Streams, _Streams]:
        """By thread, the sends and the receives."""
        sender, receiver = self._ranks[links.source], self._ranks[links.target]
        channel = np.array([sender, receiver, communicator, links.tag])
        order = np.lexsort((links.end, links.start, *channel))
        links, channel = links.where(order), channel[:, order]
        sender, receiver, communicator, tag = channel
        # Readers match in the order of posting, so a message that was overtaken is posted before the other.
        posted, size = links.end.copy(), np.maximum(links.bytes, 0)
        edges = np.flatnonzero(np.diff(channel).any(axis=0)) + 1
        for times in np.split(posted, edges):
            times[::-1] = np.minimum.accumulate(times[::-1])
        early = posted < links.end

        sent: _Streams = defaultdict(list)
        received: _Streams = defaultdict(list)
        for rows in groups(links.source):
            fields = receiver[rows], communicator[rows], tag[rows], size[rows]
            sent[links.source[rows[0]]].append(_rows(links.start[rows], SEND, *fields))
        for rows in groups(links.target):
            thread, late = links.target[rows[0]], rows[early[rows]]
            kinds = np.where(early[rows], POST, RECEIVE)
            firsts = _rows(posted[rows], kinds, sender[rows], communicator[rows], tag[rows], size[rows], rows)
            received[thread].append((*row[:2], row[-1]) if row[1] == POST else row[:-1] for row in firsts)
            fields = sender[late], communicator[late], tag[late], size[late]
            received[thread].append(_rows(links.end[late], COMPLETE, *fields, late))
        return sent, received

    def _counters(self) -> None:
        archive = self._archive
        classes: dict[int, int] = {}
        for index, track in self._tracks(TrackKind.COUNTER):
            counter, group = self._trace.counters[track.metric], self._groups[track.thread]
            if track.metric not in classes:
                mode = _SINCE_START if counter.cumulative else _LEVEL_UNTIL_NEXT
                fields = counter.name, "", 0, mode, otf2.DOUBLE, _DECIMAL, 0, counter.unit or "#"
                member = archive.define("MetricMember", "IIbbbbqI", *fields)
                classes[track.metric] = archive.define(
                    "MetricClass", "bAbb", 1, [member], otf2.ASYNCHRONOUS, _ABSTRACT
                )
            location = next(self._spare)
            # The records name the instance, which names their location, which knows how many they are.
            records = self._readings(index, archive.next_metric)
            self._location(location, counter.name, otf2.METRIC_LOCATION, group, records)
            archive.define("MetricInstance", "IQbQ", classes[track.metric], location, _PROCESS_SCOPE, group)

    def _readings(self, track: int, metric: int) -> Iterator[Record]:
        for rows in batches(self._trace, Readings, track, self._window):
            yield from _rows(rows.time, READING, metric, rows.reading.view(np.int64))

    def _marks(self) -> None:
        for index, track in self._tracks(TrackKind.MARKS):
            for times, codes, _ in event_batches(self._trace, index, self._window):
                marks = (codes & KIND_MASK) == model.ENTER
                for time, region in zip(
                    times[marks].tolist(), (codes[marks] >> KIND_BITS).tolist(), strict=True
                ):
                    self._archive.mark(self._locations[track.thread], time, self._trace.regions[region].name)
