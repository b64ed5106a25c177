"""Gives perf records to a builder. Live recordings and perf.data files both come this way."""

from collections import Counter
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from timeloom.formats.build.builder import Builder
from timeloom.formats.model import Metric, Notice
from timeloom.formats.perf import abi
from timeloom.formats.perf.abi import Field, Record
from timeloom.formats.perf.cpu_time import Samples
from timeloom.formats.perf.deferred import UNRESOLVED, DeferredChains
from timeloom.formats.perf.layout import Layout, Layouts, Readings
from timeloom.formats.perf.processes import ProcessTable
from timeloom.formats.perf.records import Ints, Records, damaged, groups, spans
from timeloom.formats.perf.stacks import Stacks
from timeloom.formats.perf.tasks import KINDS, Tasks
from timeloom.formats.perf.unwinding import Unwinder
from timeloom.formats.symbols.resolver import Symbols

_BATCH_BYTES = 8 << 20
_FURTHEST = 1 << 58  # From the origin, in ns: about nine years. Sums of such times would overflow.

LOST = Notice(
    "samples-lost",
    "Samples lost to a full kernel buffer, with any thread switches: at least {count}. "
    "Lower the rate, or raise `ulimit -l`.",
    missing=True,
)
THROTTLED = Notice(
    "samples-throttled",
    "Times that the kernel paused sampling because it cost too much: {count}. Lower the rate.",
    missing=True,
)
TRUNCATED_STACKS = Notice(
    "stacks-truncated", "Sampled stacks that lack their outer frames, shown as [truncated]: {count}."
)
STRAY = Notice("samples-stray", "Samples left out because they name no known event: {count}.", missing=True)

# Given an event's index and the offsets of its samples, what to multiply their values by.
Scale = Callable[[int, Ints], NDArray[np.float64] | None]


class Decoder:
    """`origin` is the perf time of trace time 0. `live` says that the records are timeloom's own."""

    def __init__(
        self, builder: Builder, symbols: Symbols, processes: ProcessTable, origin: int, live: bool
    ) -> None:
        self.layouts = Layouts()
        self.tasks = Tasks(builder, processes, origin, all_threads=live)
        self.origin = origin
        self.floor = 0  # No sample is added before this time. One that comes late is moved up to it.
        self.lost = 0
        self.triggered: list[Samples] = []  # Those of the first event in the last records, if they are live.
        self.deferred: DeferredChains | None = None  # Those of a whole file.
        self.unwinder: Unwinder | None = None  # For samples that still have their copies of the stack.
        self._builder = builder
        self._live = live
        self.stacks = Stacks(builder, symbols, self.tasks)
        self._totals: dict[tuple[int, int], int] = {}  # The last reading of each counter in each thread.
        self._metrics: dict[int, int] = {}
        self._latest: dict[int, dict[int, int]] = {}  # The time of the last sample, by thread and metric.
        processes.on_end.append(self._forget)
        self._throttled = self._stray = 0

    def _forget(self, thread: int) -> None:
        self._latest.pop(thread, None)

    def metric(self, event: int) -> int:
        if event not in self._metrics:
            layout = self.layouts.all[event]
            unit = "ns" if layout.attributes.is_clock else "count"
            self._metrics[event] = self._builder.metric(Metric(layout.name, unit, "sampled"))
        return self._metrics[event]

    def add(self, records: Records, scale: Scale | None = None) -> None:
        """The records may be in any order, but none may be older than those of an earlier call."""
        self.lost += int(records.of_type(Record.LOST).word(2).sum())
        # perf ends a file with the same losses once more, by event.
        self.lost += 0 if self.lost else int(records.of_type(Record.LOST_SAMPLES).word(1).sum())
        self.triggered = []
        self._throttled += len(records.of_type(Record.THROTTLE))

        others = records.of_type(*KINDS)
        times = self.layouts.other_times(others) - self.origin
        order = np.argsort(times, kind="stable")
        for record, time in zip(others[order].each(), times[order].tolist(), strict=True):
            self.tasks.follow(*record, time)

        samples = records.of_type(Record.SAMPLE)
        samples = samples[np.argsort(self.layouts.sample_times(samples), kind="stable")]
        for rows in groups(np.cumsum(samples.ends - samples.offsets) // _BATCH_BYTES):
            batch = samples[rows]
            owners = self.layouts.of_samples(batch)
            self._stray += int((owners < 0).sum())
            for event in np.unique(owners[owners >= 0]).tolist():
                own = batch[owners == event]
                self._add_samples(event, own, scale(event, own.offsets) if scale else None)
        self.tasks.forget_past(counts_hold=not self.lost)

    def unread(self, totals: Ints, ids: Ints) -> dict[int, float]:
        """The share of each event's final count that came after a thread's last sample on some CPU."""
        read: Counter[int] = Counter()
        for (_, counter), total in self._totals.items():
            read[counter] += total
        seen = np.array([read[counter] for counter in ids.tolist()], np.int64)
        events = self.layouts.of_ids(ids)
        return {
            int(events[rows[0]]): float(1 - seen[rows].sum() / totals[rows].sum())
            for rows in groups(events)
            if totals[rows].any()
        }

    def note_losses(self) -> None:
        counts = (self.lost, self._throttled, self.stacks.truncated, self._stray)
        for notice, count in zip((LOST, THROTTLED, TRUNCATED_STACKS, STRAY), counts, strict=True):
            if count > 0:
                self._builder.note(notice, count)
        self._builder.note(UNRESOLVED, self.deferred.unresolved if self.deferred else 0)

    def _add_samples(self, event: int, samples: Records, scales: NDArray[np.float64] | None) -> None:
        layout = self.layouts.all[event]
        tasks = layout.column(samples, Field.TID)
        times = layout.column(samples, Field.TIME, self.origin) - self.origin
        if np.any((times <= -_FURTHEST) | (times >= _FURTHEST)):
            raise damaged("a sample's time is years away from the start")
        readings, chains, lengths = layout.variable_parts(samples)
        in_kernel = samples.miscs & abi.MISC_MODE != abi.MISC_USER
        pids, ips = tasks << 32 >> 32, layout.column(samples, Field.IP)
        if self.unwinder and layout.copies_stacks:
            words, lengths = self.unwinder.chains(layout, samples, pids, times, ips, in_kernel)
        else:
            words = samples.words_at(spans(chains, lengths, 8))
            words, lengths = self.deferred.joined(words, lengths) if self.deferred else (words, lengths)
        stacks, locations = self.stacks.resolve(pids, times, ips, in_kernel, words, lengths)

        rows, events, values = self._values(event, samples, readings)
        if scales is not None:
            values = np.rint(values * scales[rows]).astype(np.int64)
            for scaled in np.unique(events).tolist():
                self._builder.metrics[self.metric(scaled)].basis = "estimated"
        threads = self.tasks.processes.threads(tasks[rows], times[rows])
        for group in groups(events, threads):
            own, thread = rows[group], int(threads[group[0]])
            metric, latest = self.metric(int(events[group[0]])), self._latest.setdefault(thread, {})
            ordered = np.maximum(times[own], max(self.floor, latest.get(metric, 0)))
            latest[metric] = int(ordered[-1])
            self._builder.add_samples(thread, metric, ordered, values[group], stacks[own], locations[own])
            if self._live and not events[group[0]]:
                self.triggered.append(Samples(thread, ordered, values[group], stacks[own], locations[own]))

    def _values(self, event: int, samples: Records, readings: Readings | None) -> tuple[Ints, Ints, Ints]:
        """What each sample adds to each metric, as columns: sample, event, value."""
        layout = self.layouts.all[event]
        periods = layout.periods(samples)
        if readings is None:
            return np.arange(len(samples)), np.full(len(samples), event), periods
        events = self.layouts.of_ids(readings.id)
        values = self._increases(layout, samples, readings)
        if self._live:
            # A clock runs on in the kernel even where it may not sample there. Its reading would charge that
            # time to the next function sampled, and differ from the same event recorded alone.
            values = np.where(events == event, periods[readings.sample], values)
        kept = (events >= 0) & (values > 0)
        return readings.sample[kept], events[kept], values[kept]

    def _increases(self, layout: Layout, samples: Records, readings: Readings) -> Ints:
        # An id is one event on one CPU. Each thread inherits a copy of it, with a total of its own.
        copies = np.zeros(len(samples), np.int64)
        if layout.attributes.inherit:
            copies = layout.column(samples, Field.STREAM_ID if layout.has(Field.STREAM_ID) else Field.TID)
        copies = copies[readings.sample]
        increases = np.empty_like(readings.value)
        for rows in groups(copies, readings.id):
            key, totals = (int(copies[rows[0]]), int(readings.id[rows[0]])), readings.value[rows]
            steps = np.diff(totals, prepend=self._totals.get(key, 0))
            increases[rows] = np.where(steps < 0, totals, steps)  # A new thread has an old one's number.
            self._totals[key] = int(totals[-1])
        return increases
