"""Two passes over a file, since descriptors, clocks and symbols may follow what needs them."""

import shlex
from collections import Counter
from contextlib import suppress
from typing import Any

import numpy as np

from timeloom.formats.base.arrays import Ints
from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.foreign.perfetto import notices
from timeloom.formats.foreign.perfetto import scanning as column
from timeloom.formats.foreign.perfetto.clocks import Clocks
from timeloom.formats.foreign.perfetto.events_in import EventReader, interned_region
from timeloom.formats.foreign.perfetto.kernel_in import KernelReader
from timeloom.formats.foreign.perfetto.messages import (
    CLEARED,
    MONOTONIC,
    NEEDS_STATE,
    field_number,
    field_numbers,
    text_of,
)
from timeloom.formats.foreign.perfetto.notes import RunNote, noted, noted_links
from timeloom.formats.foreign.perfetto.packing import ABSENT
from timeloom.formats.foreign.perfetto.rows import Rows
from timeloom.formats.foreign.perfetto.samples_in import SampleReader
from timeloom.formats.foreign.perfetto.scanning import Batch, Packets, grouped
from timeloom.formats.foreign.perfetto.sequences import Context, Sequences
from timeloom.formats.foreign.reading.notices import CUT_SHORT
from timeloom.formats.foreign.reading.source import Source
from timeloom.formats.model import NONE, PROCESS_COUNTERS

_DESCRIBING = field_numbers(
    "TracePacket",
    "track_descriptor process_descriptor thread_descriptor process_tree clock_snapshot module_symbols "
    "system_info trace_stats chrome_events task_rename own_run own_end",
)
_MEASURING = field_numbers(
    "TracePacket", "ftrace_events task_state perf_sample streaming_profile process_stats own_links"
)
_STATEFUL = field_numbers("TracePacket", "clock_snapshot thread_descriptor track_descriptor")
_SNAPSHOT = field_number("TracePacket", "clock_snapshot")


class Passes:
    def __init__(self, source: Source, rows: Rows) -> None:
        self._packets, self._rows, self._builder = Packets(source), rows, rows.builder
        self._path, self.clocks = source.path, Clocks()
        self.samples = SampleReader(source, rows, self.clocks)
        self.note: RunNote | None = None
        self._kernel = KernelReader(rows, self.clocks)
        self._ended = False
        self._unread = Counter[int]()  # Packets, by their field.
        self._unrelated: dict[int, int] = {}  # For each clock that events have, how many if it is unrelated.

    def _describe(self, packet: Any) -> None:
        tracks, run = self._rows.tracks, self._builder.run
        for field, value in packet.ListFields():
            match field.name:
                case "track_descriptor":
                    tracks.add_track(value)
                case "process_descriptor":
                    tracks.add_process(value)
                case "thread_descriptor":
                    tracks.add_thread(value)
                case "process_tree":
                    tracks.add_tree(value)
                case "task_rename":
                    tracks.name(tracks.task(value.tid), value.comm)
                case "clock_snapshot":
                    self.clocks.add(value)
                case "module_symbols":
                    self.samples.add_symbols(value)
                case "system_info":
                    run.system = " ".join(text_of(part) for _, part in value.utsname.ListFields())
                case "trace_stats":
                    lost = any(count for buffer in value.buffer_stats for _, count in buffer.ListFields())
                    self._builder.note(notices.DROPPED, lost)
                case "chrome_events":
                    self._describe_chrome(value)
                case "own_run":
                    self._adopt(noted(value, RunNote))
                case "own_end":
                    self._ended = True

    def _adopt(self, note: RunNote | None) -> None:
        if note and self.note:
            raise TimeloomError(
                f"{self._path} is several exports in a row, whose tracks cannot be told apart. "
                "Name each of them to `timeloom convert`, which merges them."
            )
        if note:
            self._rows.tracks.adopt(note.tasks, note.origin)
            self.samples.adopt(note.metrics)
            self.note = note
        self._builder.note(notices.UNREADABLE, not note)

    def _describe_chrome(self, bundle: Any) -> None:
        if bundle.trace_events or bundle.ftrace_text or bundle.json:
            self._unread[field_number("TracePacket", "chrome_events")] += 1
        for entry in bundle.metadata:
            if entry.name == b"command_line":
                self._builder.run.command = (command := text_of(entry.string_value)).split()
                with suppress(ValueError):
                    self._builder.run.command = shlex.split(command)

    def survey(self) -> None:
        for batch in self._packets:
            for _, packet in batch.packets(
                np.flatnonzero(np.isin(batch.rows[:, column.PAYLOAD], _DESCRIBING))
            ):
                if packet is None:
                    self._builder.note(notices.UNREADABLE)
                else:
                    self._describe(packet)
        self.clocks.finish()
        faults = self._packets.faults
        if self.note and not self._ended and notices.BROKEN not in faults:
            faults[CUT_SHORT] = 1
        for notice, count in faults.items():
            self._builder.note(notice, count)

    def _contexts(self, batch: Batch, sequences: Sequences) -> list[tuple[Context, Ints]]:
        """Each with its rows."""
        rows = batch.rows
        numbers, flags = rows[:, column.SEQUENCE].clip(0) % 2**32, rows[:, column.FLAGS]
        stateful = (rows[:, column.STATEFUL] != ABSENT) | (flags & CLEARED != 0)
        stateful |= np.isin(rows[:, column.PAYLOAD], _STATEFUL)
        order = np.argsort(numbers, kind="stable")
        firsts = order[np.append(True, numbers[order[1:]] != numbers[order[:-1]])]
        contexts: dict[Context, int] = {}
        own = np.full(len(rows), NONE)
        own[firsts] = [
            contexts.setdefault(sequences[each], len(contexts)) for each in numbers[firsts].tolist()
        ]
        for row, packet in batch.packets(np.flatnonzero(stateful)):
            if packet is not None:
                own[row] = contexts.setdefault(sequences.follow(packet), len(contexts))
            elif rows[row, column.PAYLOAD] not in _DESCRIBING + _MEASURING:  # Those are counted elsewhere.
                self._builder.note(notices.UNREADABLE)
        # Every other row has the context of the one before it in its sequence.
        own[order] = own[order[np.maximum.accumulate(np.arange(order.size) * (own[order] != NONE))]]
        listed = list(contexts)
        return [(listed[index], chosen) for index, chosen in grouped(own)]

    def _on_trace_clock(self, clock: int, times: Ints) -> Ints:
        self._unrelated[clock] = self._unrelated.get(clock, 0) + times.size * (not self.clocks.relates(clock))
        return self.clocks.converted(clock, times)

    def _times(self, context: Context, rows: Ints) -> Ints:
        """NONE where there is none. Every packet moves an incremental clock on, except a snapshot."""
        times, given = np.full(len(rows), NONE), rows[:, column.TIME]
        timed = np.flatnonzero((given != ABSENT) & (rows[:, column.PAYLOAD] != _SNAPSHOT))
        clocks = rows[timed, column.CLOCK]
        for clock, chosen in grouped(np.where(clocks == ABSENT, context.defaults.timestamp_clock_id, clocks)):
            own = context.clocks.get(clock)
            moments = (
                own.on_base(given[timed[chosen]]) if own else self.clocks.in_ns(clock, given[timed[chosen]])
            )
            times[timed[chosen]] = self._on_trace_clock(own.base if own else clock, moments)
        if (absolute := np.flatnonzero(rows[:, column.ABSOLUTE_US] > 0)).size:
            times[absolute] = self._on_trace_clock(MONOTONIC, 1000 * rows[absolute, column.ABSOLUTE_US])
        if (relative := np.flatnonzero(rows[:, column.DELTA_US] != ABSENT)).size and context.writer:
            times[relative] = self._on_trace_clock(
                MONOTONIC, context.writer.after(rows[relative, column.DELTA_US])
            )
        return times

    def _add_links(self, context: Context, note: bytes) -> None:
        """Their threads are tracks, and their regions are one less than their names' ids."""
        links, rows = noted_links(note), self._rows
        if links is None:
            self._builder.note(notices.UNREADABLE)
            return
        for tracks, times in ((links.source, links.start), (links.target, links.end)):
            tracks[:] = [rows.tracks.place(uuid).thread for uuid in tracks.tolist()]
            rows.threads.saw(tracks, times, times)
        links.region[:] = [
            interned_region(rows, context.interned, each + 1) for each in links.region.tolist()
        ]
        rows.links.add(links.matrix.T)

    def _measure(self, context: Context, packet: Any, time: int) -> None:
        if packet.HasField("task_state"):
            self._kernel.add_state(packet.task_state, time)
        elif packet.HasField("perf_sample"):
            self.samples.add_perf_sample(context, packet, time)
        elif packet.HasField("ftrace_events"):
            self._kernel.add_bundle(packet.ftrace_events)
        elif packet.HasField("streaming_profile"):
            self.samples.add_streaming(context, packet.streaming_profile)
        elif packet.HasField("own_links") and self.note:
            self._add_links(context, packet.own_links)
        for process in packet.process_stats.processes:
            if process.HasField("vm_rss_kb"):
                thread = self._rows.tracks.main_thread(process.pid)
                self._rows.add_readings(thread, PROCESS_COUNTERS[0], [time], [1024.0 * process.vm_rss_kb])

    def _read(self, context: Context, batch: Batch, orders: Ints) -> None:
        data, rows = batch
        if not context.valid:
            lacking = (rows[:, column.FLAGS] & NEEDS_STATE != 0) | (rows[:, column.DELTA_US] != ABSENT)
            self._builder.note(notices.NO_STATE, int(np.count_nonzero(lacking)))
            rows, orders = rows[~lacking], orders[~lacking]
        times, payloads = self._times(context, rows), rows[:, column.PAYLOAD]
        if (events := rows[:, column.EVENT] != ABSENT).any():
            chosen = slice(None) if events.all() else events
            EventReader(self._rows, context, Batch(data, rows[chosen]), times[chosen], orders[chosen]).read()
        for row, packet in Batch(data, rows).packets(np.flatnonzero(np.isin(payloads, _MEASURING))):
            if packet is None:
                self._builder.note(notices.UNREADABLE)
            else:
                self._measure(context, packet, int(times[row]))
        self._unread.update(payloads[~np.isin(payloads, [ABSENT, *_DESCRIBING, *_MEASURING])].tolist())

    def collect(self) -> None:
        sequences = Sequences(sharing=not self._rows.tracks.has_incremental_counters)
        for batch in self._packets:
            orders = self._rows.new_orders(len(batch.rows))
            for context, chosen in self._contexts(batch, sequences):
                rows = batch.rows if chosen.size == orders.size else batch.rows[chosen]
                self._read(context, Batch(batch.data, rows), orders[chosen])
            self._kernel.flush()
            self.samples.flush()
        self._kernel.finish()
        for notice, count in notices.left_out(self._unread).items():
            self._builder.note(notice, count)
        self._builder.note(notices.DROPPED, sequences.drops)
        if len(self._unrelated) > 1:
            self._builder.note(notices.NO_CLOCK, sum(self._unrelated.values()))
