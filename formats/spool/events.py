"""Feeds a builder from a spool's `events` file, which may be growing, cut off or damaged."""

import heapq
import struct
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from timeloom.formats.base.c_enums import enums
from timeloom.formats.base.parts import Part
from timeloom.formats.build.builder import NEVER_RETURNED, Builder
from timeloom.formats.model import INHERIT, KIND_BITS, LEAVE, NONE, UNFINISHED, UNKNOWN, Location, Region
from timeloom.formats.spool import blocks, definitions, notices
from timeloom.formats.spool.blocks import BadBlock, Ending, Kind
from timeloom.formats.spool.clock import STEPPED, STOOD_STILL, Clock
from timeloom.formats.spool.definitions import Defined
from timeloom.formats.spool.folder import LONGEST_RUN
from timeloom.formats.spool.instants import Instants
from timeloom.formats.spool.kernels import DEPTH, SAW_INSTANTS, TIME, Integers, unpack_blocks
from timeloom.formats.spool.notes import Context, Notes
from timeloom.formats.spool.processes import Processes, Report
from timeloom.formats.spool.trees import Trees
from timeloom.formats.symbols.module import Frames
from timeloom.formats.symbols.resolver import Symbols

_C = enums("arena.h")
_EVENTS = int(Kind.EVENTS)
_OF_PROCESSES = Kind.PROCESSES, Kind.SHORT_PROCESSES
_STEP_BYTES = 1 << 18
_BATCH_BYTES = 1 << 14  # Of one thread's small blocks, which are read ahead and fed together.
_MOST_AHEAD = 1 << 24


@dataclass(slots=True)
class _Thread:
    """A thread has a stream for each ring that it has used: another after each exec, for one."""

    index: int
    state: Integers
    instants: Instants
    began: int = 0  # Its latest stream.
    queued: int = 0  # The time under which its latest block was queued.
    batch: "_Batch | None" = None  # The latest in the queue, if more blocks may join it.


@dataclass(slots=True)
class _Batch:
    """A thread's blocks of events: each one's offset in the file, its bytes, and its ticks and count."""

    size: int = 0
    offsets: list[int] = field(default_factory=list)
    pieces: list[bytes] = field(default_factory=list)
    table: list[int] = field(default_factory=list)  # As `unpack_blocks` takes it.


class EventFeed:
    """The counterpart of SampleFeed for enters and leaves.

    One pass of the drain can hold a whole ring of every thread, and the builder keeps all that is not yet
    settled. So blocks wait here while they are still packed, and are fed in the order of their start.
    """

    def __init__(
        self,
        parts: list[Part],
        builder: Builder,
        symbols: Symbols,
        processes: Processes,
        origin: int,
        summary: bool = False,
        add_events: Callable[..., None] | None = None,  # In place of the builder's.
    ) -> None:
        self._add_events = add_events or builder.add_events
        self._clock = Clock()
        self._summary, self._trees = summary, Trees(builder, summary, self._clock)
        self._builder, self._symbols = builder, symbols
        self._processes, self._origin = processes, origin
        self._blocks = blocks.Blocks(parts)
        self._place = self._blocks.place
        self._ahead = 0  # The bytes that were read since the queue was last worked off.
        self._settled = 0
        self._closed = self._cut = False
        self._damaged: int | None = None  # From which offset on.
        self._growing = True  # Whether the file may yet get longer.
        self._dry = False  # Whether all that it had is read. Following it closely would make tiny batches.
        self._log = b""  # The start of a definition that the next block completes.
        self._modules: dict[int, tuple[str, str]] = {}
        self._parse = definitions.definition_parser(self._modules)
        self._stopped_at: int | None = None
        self._notes = Notes(
            Context(
                builder, processes, self._clock.times_of, self._regions_of, self._frames_at, self._has_stopped
            )
        )
        self._regions = np.full(1024, NONE, np.int64)
        self._define(_C.UNDEFINED, UNKNOWN)
        self._manual: dict[str, Region] = {}  # One row for each name, wherever it is used.
        self._names: dict[int, tuple[int, str]] = {}  # Region and name of each manual definition.
        self._threads: dict[int, _Thread] = {}
        self._streams: dict[int, _Thread] = {}
        self._queue: list[tuple[int, int, Callable[[], int]]] = []  # A heap by time, then offset.
        processes.on_end.append(self._forget)
        self._counts: list[int] = []
        self._earlier_counts: list[int] = []  # Those from before what a flight recorder has kept.
        self._readers: dict[int, Callable[[memoryview], None]] = {
            Kind.CLOCK: self._read_clock,
            Kind.DEFINITIONS: self._read_definitions,
            Kind.BEGIN: self._read_begin,
            Kind.END: self._read_end,
            Kind.COUNTS: self._read_counts,
            Kind.CLOSE: self._read_close,
            Kind.TREE: partial(self._read_tree, read=self._trees.read),
            Kind.TRANSFERS: partial(self._read_tree, read=self._trees.read_transfers),
            Kind.SPILLED: self._read_spilled,
            Kind.STOPPED: self._read_stopped,
            Kind.PROCESSES: partial(self._read_processes, form=blocks.PROCESS),
            Kind.SHORT_PROCESSES: partial(self._read_processes, form=blocks.SHORT_PROCESS),
            Kind.NAME: self._read_name,
            Kind.PAST: self._read_past,
            Kind.RESUMED: lambda body: self._trees.read_resumed(body, self._regions),
        }

    def advance(self) -> int | None:
        """Feed a bounded piece. Returns the time before which all is fed, or None if there is nothing new."""
        done = 0
        while done < _STEP_BYTES:
            wanted = min(_MOST_AHEAD, _BATCH_BYTES * len(self._streams))
            if self._ahead < wanted and (size := self._read_blocks()):
                self._ahead += size
                done += size
            elif self._queue and self._queue[0][0] < self._settled:
                done += self._feed_next()
            elif size := self._read_blocks():
                self._ahead = size
                done += size
            elif self._queue and (self._closed or self._damaged is not None or not self._growing):
                done += self._feed_next()
            else:
                break
        if not done:
            return None
        settled = min(self._settled, self._queue[0][0]) if self._queue else self._settled
        self._notes.settle(settled)
        return settled

    def resume(self, growing: bool) -> None:
        """Read on, after a wait for more."""
        self._growing, self._dry = growing, False

    def cut(self) -> None:
        """Read no more: `finish` ends the trace here, with the threads that are alive."""
        self._cut = True
        for thread in self._streams.values():
            self._builder.saw(thread.index, self._settled)

    def finish(self) -> None:
        """Feed the rest, and note what was lost."""
        self.resume(False)
        while self.advance() is not None:
            pass
        for thread in self._threads.values():
            if thread.state[DEPTH]:
                self._end(thread, self._settled, UNFINISHED)
        self._notes.finish()
        if len(self._clock.ticks) > 1:
            for thread in self._streams.values() if self._summary else ():
                self._builder.saw(thread.index, self._clock.times[-1])
            self._trees.finish()
        self._builder.note(STEPPED, self._clock.steps)
        self._builder.note(STOOD_STILL, self._clock.stood_still)
        counts = notices.counted(self._counts, self._earlier_counts)
        if self._stopped_at is not None and not self._summary:
            self._builder.note(
                notices.logging_stopped(self._stopped_at, bool(counts.get(notices.UNATTENDED)))
            )
        for notice, count in counts.items():
            if count > 0:
                self._builder.note(notice, count)
        if self._damaged is not None:
            self._builder.note(notices.EVENTS_DAMAGED, max(1, self._place.size() - self._damaged))
        elif not self._closed:
            self._builder.note(notices.EVENTS_CUT_OFF)

    def _forget(self, thread: int) -> None:
        self._threads.pop(thread, None)

    def _read_blocks(self) -> int:
        """Up to the next that has no events. Returns their size, or 0 if there is none to be had."""
        source, place, done = self._blocks, self._place, 0
        try:
            while (
                not (self._damaged is not None or self._cut or self._dry)
                and (source.rows or not done)
                and source.fill()
            ):
                kind, start, size, number, ticks, count = source.rows[-1]
                if kind != Kind.CLOCK and len(self._clock.ticks) < 2:
                    raise BadBlock
                if kind == _EVENTS:
                    if size < blocks.EVENTS.size:
                        raise BadBlock
                    self._read_events(
                        number, ticks, count, source.data[start + blocks.EVENTS.size : start + size]
                    )
                elif not self._read_other(kind, memoryview(source.data)[start : start + size]):
                    break
                source.rows.pop()
                place.position += blocks.HEADER.size + size
                done += blocks.HEADER.size + size
                if kind != _EVENTS:
                    break
        except (BadBlock, struct.error):
            self._damaged = place.offset
        self._dry = self._growing and not done
        return done

    def _read_other(self, kind: int, body: memoryview) -> bool:
        """Returns False if it has to wait for the kernel's records."""
        if kind not in self._readers:
            raise BadBlock
        # Only version 2 says enough of a thread to be matched with the kernel's records.
        if kind in _OF_PROCESSES or (kind == Kind.BEGIN and len(body) > blocks.BEGIN.size):
            now = int(self._clock.times[-1])
            if self._processes.catch_up(now) < now and self._growing:
                return False
        self._readers[kind](body)
        return True

    def _enqueue(self, time: int, thread: _Thread, feeder: Callable[[], int]) -> None:
        """`feeder` returns how many bytes it dealt with."""
        # A thread's blocks keep their order, and one that ends a long silence holds no settled event.
        thread.queued = max(thread.queued, time, self._settled)
        heapq.heappush(self._queue, (thread.queued, self._place.offset, feeder))

    def _feed_next(self) -> int:
        _, offset, feeder = heapq.heappop(self._queue)
        try:
            return feeder()
        except BadBlock as error:
            self._damaged = min([*(error.args or [offset]), *(waiting[1] for waiting in self._queue)])
            self._queue.clear()
            return 1

    def _read_clock(self, body: memoryview) -> None:
        ticks, time, settled = blocks.CLOCK.unpack(body)
        time, settled = time - self._origin, settled - self._origin
        if ticks < 0 or max(abs(time), settled) >= LONGEST_RUN:
            raise BadBlock
        self._clock.add(ticks, time)
        self._settled = max(self._settled, settled)

    def _read_definitions(self, body: memoryview) -> None:
        log = self._log + body
        try:
            records = list(definitions.whole_records(log))
        except ValueError:
            raise BadBlock from None
        self._log = log[sum(map(len, records)) :]
        for definition in map(self._parse, records):
            number, kind = definition.id, definition.kind
            if kind == Defined.UNSEEN:
                self._note_unseen(definition.address, definition.texts[0])
            elif kind != Defined.MODULE:
                region = definition.region(self._symbols)
                if kind == Defined.MANUAL:
                    region = self._manual.setdefault(region.name, region)
                    self._names[number] = self._builder.region(region), region.name
                self._define(number, region)

    def _note_unseen(self, reason: int, name: str) -> None:
        try:
            self._builder.note(notices.unseen(reason, name))
        except KeyError:
            raise BadBlock from None

    def _define(self, number: int, region: Region) -> None:
        if number >= len(self._regions):
            self._regions = np.concatenate([self._regions, np.full(number, NONE, np.int64)])
        self._regions[number] = self._builder.region(region)

    def _regions_of(self, codes: Integers) -> Integers:
        numbers = codes >> KIND_BITS
        if numbers.size and not 0 <= numbers.min() <= numbers.max() < len(self._regions):
            raise BadBlock
        return np.where(numbers == _C.UNDEFINED, NONE, self._regions[numbers])

    def _frames_at(self, module: int, address: int) -> Frames:
        if module not in self._modules:
            return (UNKNOWN,), Location(address % 2**64)
        return self._symbols.module(*self._modules[module]).frames_at(address)

    def _read_processes(self, body: memoryview, form: struct.Struct) -> None:
        records = [Report(*fields) for fields in sorted(form.iter_unpack(body))]
        ticks = np.array([(each.time, each.since or each.time) for each in records], np.int64).ravel()
        for record, (time, since) in zip(
            records, self._clock.times_of(ticks).reshape(-1, 2).tolist(), strict=True
        ):
            self._processes.add(record._replace(time=time, since=min(since, time) if record.since else None))

    def _read_begin(self, body: memoryview) -> None:
        number, ticks, pid, tid = blocks.BEGIN.unpack_from(body)
        ids = blocks.BEGIN_IDS.unpack(body[blocks.BEGIN.size :]) if len(body) > blocks.BEGIN.size else ()
        index = self._processes.stream_thread(pid, tid, time := self._clock.time(ticks), *ids)
        self._builder.saw(index, time)
        self._processes.hold(index, 1 if self._threads else 2)  # The first may get totals at the very end.
        if index not in self._threads:
            self._threads[index] = _Thread(
                index,
                np.zeros(3, np.int64),
                Instants(self._builder, self._processes, index, self._names, self._notes),
            )
        self._streams[number] = self._threads[index]
        self._threads[index].began = time

    def _read_name(self, body: memoryview) -> None:
        number, name = blocks.NAME.unpack(body)
        if number not in self._streams:
            raise BadBlock
        given = name.partition(b"\0")[0].decode(errors="ignore")  # It may be cut within a letter.
        self._processes.name(self._streams[number].index, given, self._streams[number].began)

    def _read_events(self, number: int, ticks: int, count: int, data: bytes) -> None:
        if self._summary or not (thread := self._streams.get(number)) or not 0 <= count <= len(data):
            raise BadBlock
        start, batch = self._clock.start_of_block(ticks), thread.batch
        if not batch or batch.size >= _BATCH_BYTES:
            batch = thread.batch = _Batch()
            self._enqueue(
                self._clock.time_of_shifted(start), thread, partial(self._feed_events, thread, batch)
            )
        batch.size += len(data) + blocks.EVENTS.size
        batch.offsets.append(self._place.offset)
        batch.pieces.append(data)
        batch.table += len(data), start, count

    def _feed_events(self, thread: _Thread, batch: _Batch) -> int:
        if thread.batch is batch:
            thread.batch = None
        data, table = np.frombuffer(b"".join(batch.pieces), np.uint8), np.array(batch.table).reshape(-1, 3)
        (times, codes), clock = np.empty((2, table[:, 2].sum()), np.int64), self._clock
        state = thread.state.copy()  # Bad notes must leave the depth that the builder knows of.
        good, count = unpack_blocks(data, table, clock.ticks, clock.times, self._regions, state, times, codes)
        self._pass_on(thread, times[:count], codes[:count], bool(state[SAW_INSTANTS]))
        state[SAW_INSTANTS], thread.state = 0, state
        if good < len(table):
            raise BadBlock(batch.offsets[good])
        return batch.size

    def _pass_on(self, thread: _Thread, times: Integers, codes: Integers, has_instants: bool = False) -> None:
        """The thread's state is still that before these events."""
        strings = None
        if has_instants or thread.instants.await_leaves:
            times, codes, strings = thread.instants.take_from(times, codes, int(thread.state[DEPTH]))
        self._add_events(thread.index, times, codes, arguments=strings)

    def _read_end(self, body: memoryview) -> None:
        number, ticks, ending, _ = blocks.END.unpack(body)
        if number not in self._streams:
            raise BadBlock
        slow = self._trees.slow_calls(number, ticks)
        self._trees.end(number, ticks, ending == Ending.ENDED_IN_ORDER)
        thread = self._streams.pop(number)
        thread.batch = None
        self._enqueue(0, thread, partial(self._feed_end, *slow, thread, bytes(body)))

    def _feed_end(self, since: int, slow: list[int], thread: _Thread, body: bytes) -> int:
        """`slow` are the regions of the counted calls that have been open since these ticks."""
        if slow:
            thread.state[DEPTH] += len(slow)
            thread.state[TIME] = time = max(self._clock.time(since), int(thread.state[TIME]))
            self._add_events(thread.index, np.full(len(slow), time), np.array(slow) << KIND_BITS | INHERIT)
        _, ticks, ending, name = blocks.END.unpack(body)
        named = self._builder.threads[thread.index]
        named.name = name.partition(b"\0")[0].decode(errors="replace") or named.name
        self._end(thread, self._clock.time(ticks), LEAVE if ending == Ending.ENDED_IN_ORDER else UNFINISHED)
        self._processes.hold(thread.index, -1)
        return len(body)

    def _end(self, thread: _Thread, time: int, code: int) -> None:
        depth, time = int(thread.state[DEPTH]), max(time, int(thread.state[TIME]))
        self._pass_on(thread, np.full(depth, time), np.full(depth, code))
        thread.state[DEPTH], thread.state[TIME] = 0, time
        self._builder.saw(thread.index, time)
        if code == UNFINISHED:
            self._builder.note(NEVER_RETURNED, depth)

    def _read_tree(self, body: memoryview, read: Callable[..., None]) -> None:
        number, start, end, *_ = blocks.TREE.unpack_from(body)
        if number not in self._streams:
            raise BadBlock
        span = self._clock.time(start), self._clock.time(max(start, end))
        read(body, self._streams[number].index, span, self._regions)

    def _read_spilled(self, body: memoryview) -> None:
        thread = next(iter(self._threads)) if self._threads else self._processes.thread(0, 0, 0)
        self._trees.read_spilled(body, thread, int(self._clock.times[-1]), self._regions)

    def _has_stopped(self) -> bool:
        return self._stopped_at is not None

    def _read_stopped(self, body: memoryview) -> None:
        self._stopped_at = self._clock.time(*blocks.STOPPED.unpack(body))

    def _read_counts(self, body: memoryview) -> None:
        counts = np.frombuffer(body, np.int64)
        if (counts < 0).any():
            raise BadBlock
        self._counts = counts.tolist()

    def _read_past(self, body: memoryview) -> None:
        self._read_counts(body)
        self._earlier_counts = self._counts
        self._notes.lacks_past = True

    def _read_close(self, _: memoryview) -> None:
        self._settled = max(self._settled, int(self._clock.times[-1]))
        self._closed = True
