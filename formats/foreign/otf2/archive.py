"""Feeding an OTF2 archive to the builder, one location after another."""

from collections import defaultdict
from contextlib import closing
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from timeloom.formats.base.arrays import FOREVER, Ints, joined
from timeloom.formats.base.errors import DamagedError
from timeloom.formats.build.builder import Builder
from timeloom.formats.foreign.otf2 import conventions
from timeloom.formats.foreign.otf2.arguments import marked_arguments
from timeloom.formats.foreign.otf2.definitions import (
    SINCE_LAST,
    SINCE_START,
    TIMING,
    Definitions,
    Quantity,
    decode,
)
from timeloom.formats.foreign.otf2.events import Batch
from timeloom.formats.foreign.otf2.library import (
    STREAM_LOCATION,
    UNDEFINED,
    LibraryError,
)
from timeloom.formats.foreign.otf2.messages import TABLES, Messages
from timeloom.formats.foreign.otf2.worker import Worker
from timeloom.formats.model import (
    KIND_BITS,
    KIND_MASK,
    LEAVE,
    NONE,
    TIME,
    UNKNOWN_INDEX,
    Counter,
    Lane,
    LaneKind,
    Metric,
    Notice,
    Process,
    Region,
    RegionKind,
    State,
)
from timeloom.formats.symbols.module import demangle

MISSING = Notice("missing_locations", "Threads whose event file is missing: {count}.", missing=True)
DAMAGED = Notice(
    "damaged_locations",
    "Threads whose files are cut short or damaged were read as far as possible: {count}.",
    missing=True,
)
UNMAPPED = Notice(
    "unmapped_locations",
    "Threads that lack the .def file that others have, so their names and times may be wrong: {count}.",
    missing=True,
)
NAMELESS = Notice(
    "undefined_regions", "Regions that are never defined are shown as [unknown]: {count}.", missing=True
)
BAD_MARKERS = Notice("damaged_markers", "The file of markers is damaged, and was left out.", missing=True)
STRAY_MARKERS = Notice("stray_markers", "Markers outside the trace were left out: {count}.")
LONG_MARKERS = Notice("long_markers", "Markers with a duration are shown at their start: {count}.")

_EMPTY_FILE = 20  # Bytes.
_LOCATION_SCOPE, _PROCESS_SCOPE = 1, 2


def read_archive(anchor: Path, builder: Builder) -> None:
    with closing(Worker(anchor.absolute())) as worker:
        try:
            (definitions,) = worker.ask("definitions")
            if not definitions.clocks or not definitions.clocks[0][0]:
                raise LibraryError("it defines no clock")
        except LibraryError as error:
            raise DamagedError(
                f"cannot read the OTF2 archive {anchor}: {error}. Copy it again whole, or record it again."
            ) from None
        _Import(anchor, worker, definitions, builder).run()


class _Import:
    def __init__(self, anchor: Path, worker: Worker, definitions: Definitions, builder: Builder) -> None:
        self._anchor = anchor
        self._worker = worker
        self._definitions = definitions
        self._builder = builder
        self._messages = Messages(definitions)
        self._region = cache(self._define_region)
        self._stack = cache(self._define_stack)
        self._thread = cache(self._define_thread)
        self._processes: dict[int, Process] = {}
        self._counters: set[tuple[int, str]] = set()
        self._damaged: set[int] = set()
        self._counts: dict[int, int] = {}  # Events, by location.
        self._origin = 0
        self._unwound = False

    def run(self) -> None:
        builder = self._builder
        self._survey()
        if not self._counts and self._damaged:
            raise DamagedError(
                f"no event file of {self._anchor} can be read. "
                f"Copy the folder {self._anchor.with_suffix('')} again, or record it again."
            )
        builder.metric(Metric(TIME, "ns", "sampled" if self._unwound else "exact", "calls"))
        ranks = self._definitions.ranks
        processes = sorted(
            self._definitions.threads, key=lambda process: (ranks.get(process, FOREVER), process)
        )
        for process in processes:
            for location in self._definitions.threads[process]:
                if location in self._counts:
                    self._location(location)
        self._messages.link(
            builder,
            {each: self._thread(each) for each in self._counts if not self._definitions.is_metric(each)},
        )
        if self._anchor.with_suffix(".marker").exists():
            self._markers()
        for group, known in self._processes.items():
            known.parent = self._processes.get(self._definitions.group(group)[1])
        hosts = {thread.host for thread in builder.threads}
        builder.run.host = hosts.pop() if len(hosts) == 1 else ""

    def _survey(self) -> None:
        """Count the events, and choose the time 0."""
        folder, locations = self._anchor.with_suffix(""), self._definitions.locations
        firsts, kinds = [], set[str]()
        for location, (_, _, expected, _) in locations.items():
            if not (folder / f"{location}.evt").is_file():
                if expected:
                    self._builder.note(MISSING)
                    self._damaged.add(location)
                continue
            try:
                ((count, whole, seen),) = self._worker.ask("survey", location)
            except LibraryError:
                count, whole, seen = 0, False, {}
            if not whole:
                self._damage(location)
            if count and seen:
                self._counts[location] = count
                firsts.append(next(iter(seen.values())))
                kinds.update(seen)
        # Samples alone make no calls, unless there are counters to charge to their frames.
        if "Enter" not in kinds and not self._definitions.tells_waits and self._definitions.samples:
            self._unwound = not kinds.isdisjoint(("CallingContextEnter", "Metric"))
        own = [folder / f"{location}.def" for location in self._counts]
        if any(path.is_file() and path.stat().st_size > _EMPTY_FILE for path in own):
            self._builder.note(UNMAPPED, sum(not path.exists() for path in own))

        rate, offset, length, started = self._definitions.clocks[0]
        first = min(firsts, default=offset)
        self._origin = offset if offset <= first <= offset + length else first
        started += (self._origin - offset) * 10**9 // rate if started < FOREVER else 0
        self._builder.run.started = started if 0 < started < FOREVER else None

    def _damage(self, location: int) -> None:
        self._builder.note(DAMAGED, location not in self._damaged)
        self._damaged.add(location)

    def _define_region(self, reference: int) -> int:
        if reference not in self._definitions.regions:
            self._builder.note(NAMELESS)
            return UNKNOWN_INDEX
        text = self._definitions.text
        name, symbol, description, role, _, _, file, line = self._definitions.regions[reference]
        symbol, description = text(symbol) or text(name), text(description)
        name = demangle(text(name) or symbol) or f"region {reference}"
        module, kind = conventions.module_and_kind(description, role)
        line = 0 if line == UNDEFINED else line
        return self._builder.region(
            Region(name, "" if symbol == name else symbol, module, text(file), line, kind)
        )

    def _regions(self, references: Ints) -> Ints:
        known, places = np.unique(references, return_inverse=True)
        return np.array([NONE if one == NONE else self._region(one) for one in known.tolist()], np.int64)[
            places
        ]

    def _define_stack(self, context: int) -> int:
        regions = list(map(self._region, self._definitions.frames(context))) or [UNKNOWN_INDEX]
        return int(self._builder.stacks(regions, [0, len(regions)])[0])

    def _define_thread(self, location: int) -> int:
        builder, definitions = self._builder, self._definitions
        if (group := definitions.process(location)) not in self._processes:
            pid, name = (
                definitions.properties.get((group, key)) for key in (conventions.PID, conventions.NAME)
            )
            self._processes[group] = process = builder.new_process(
                definitions.host(group), group if pid is None else pid
            )
            process.name = definitions.group(group)[0] or f"Process {group}"
            process.name = process.name if name is None else definitions.text(name % 2**32)
            process.rank = definitions.ranks.get(group)
        lane = Lane(LaneKind.STREAM) if definitions.locations[location][1] == STREAM_LOCATION else None
        index = builder.new_thread(self._processes[group], None if lane else location % 2**63, lane)
        builder.threads[index].name = definitions.name(location)
        return index

    def _main_thread(self, location: int) -> int:
        return self._thread(self._definitions.threads[self._definitions.process(location)][0])

    def _location(self, location: int) -> None:
        builder = self._builder
        held: dict[tuple[str, Any], list[Ints]] = defaultdict(list)
        builder.settle(0)
        try:
            for batch in self._worker.ask(
                "events", location, self._counts[location], self._origin, self._unwound
            ):
                self._batch(location, batch, held)
        except LibraryError:
            self._damage(location)
        if not self._definitions.is_metric(location):
            thread = self._thread(location)
            builder.end_thread(thread)
            tables = {name: joined(held[name, None], width) for name, (width, _) in TABLES.items()}
            self._messages.add(thread, self._definitions.process(location), tables)
        for (name, quantity), parts in held.items():
            if name == "readings":
                self._counter(location, quantity, joined(parts, 2))

    def _batch(self, location: int, batch: Batch, held: dict[tuple[str, Any], list[Ints]]) -> None:
        """Rows that cannot be added until the location has ended go to `held`."""
        builder = self._builder
        for (name, key), data in batch.tables.items():
            width, of_regions = TABLES.get(name, (3 if name == "samples" else 2, ()))
            rows = np.frombuffer(data, np.int64).reshape(-1, width).T.copy()
            nowhere = np.full(rows.shape[1], NONE)
            if name == "events":
                times, codes = rows
                enters = (codes & KIND_MASK & LEAVE) == 0
                codes[enters] = (
                    self._regions(codes[enters] >> KIND_BITS) << KIND_BITS | codes[enters] & KIND_MASK
                )
                strings = np.full(times.size, NONE)
                strings[list(batch.arguments)] = builder.strings(list(batch.arguments.values()))
                builder.add_events(
                    self._thread(location), times, codes, None, strings if batch.arguments else None
                )
            elif name == "growth":
                metric = builder.metric(key.metric)
                builder.add_samples(self._thread(location), metric, rows[0], rows[1], nowhere, nowhere)
            elif name == "samples":
                sampled, worth = self._definitions.sampling(key)
                columns = (
                    rows[0],
                    np.where(rows[2] < 0, worth, rows[2]),
                    list(map(self._stack, rows[1].tolist())),
                )
                builder.add_samples(self._thread(location), builder.metric(sampled), *columns, nowhere)
            elif name == "readings" and key.name == conventions.STATE:
                states = np.nan_to_num(rows[1].view(np.float64)).clip(NONE, max(State))
                builder.add_states(self._thread(location), rows[0], states.astype(np.int64))
            else:
                for column in of_regions:
                    rows[column] = self._regions(rows[column])
                held[name, key].append(rows)
        if not self._definitions.is_metric(location) and batch.span[0] != NONE:
            for time in batch.span:
                builder.saw(self._thread(location), time)
        builder.settle(batch.settled)
        if batch.command:
            builder.run.command = builder.run.command or batch.command
            builder.threads[self._main_thread(location)].process.command = batch.command
        if batch.exit_status is not None:
            builder.threads[self._main_thread(location)].process.exit_status = batch.exit_status
            builder.run.exit_status = builder.run.exit_status or batch.exit_status
        for notice, count in batch.notices.items():
            builder.note(notice, count)

    def _counter(self, location: int, quantity: Quantity, rows: Ints) -> None:
        thread, name, values = self._main_thread(location), quantity.name, rows[1].view(np.float64)
        if not self._definitions.is_metric(location) and self._thread(location) != thread:
            name = f"{name} ({self._definitions.name(location) or location})"
        while (thread, name) in self._counters:
            name = f"{name} ({location})"
        self._counters.add((thread, name))
        unit = quantity.unit
        if quantity.metric:
            values = values / quantity.metric.scale
        times, steps = rows[0], np.diff(values)
        # Plugins declare levels such as power to be running totals, so the values must bear that out.
        grows = quantity.mode == SINCE_START and (steps >= 0).all() and steps.any()
        grows = grows and (
            quantity.metric or 2 * np.count_nonzero(steps) > steps.size or steps.sum() > values[0]
        )
        if quantity.mode & TIMING == SINCE_LAST:  # A value is that of the stretch which it ends.
            times = np.append(times[:1], np.column_stack([np.minimum(times[:-1] + 1, times[1:]), times[1:]]))
            values = values.repeat(2)[1:]
        self._builder.add_readings(
            thread, self._builder.counter(Counter(name, unit, bool(grows))), times, values
        )

    def _markers(self) -> None:
        builder, definitions = self._builder, self._definitions
        try:
            (records,) = self._worker.ask("markers")
        except LibraryError:
            builder.note(BAD_MARKERS)
            return
        categories = {reference: category for reference, _, category in records["DefMarker"]}
        marks = defaultdict(list)
        for ticks, duration, kind, scope, owner, text in sorted(records["Marker"], key=lambda row: row[0]):
            time = (ticks - self._origin) * 10**9 // definitions.clocks[0][0]
            if scope == _PROCESS_SCOPE and owner in definitions.threads:
                owner = definitions.threads[owner][0]
            elif scope != _LOCATION_SCOPE:
                owner = next(iter(self._counts), NONE)
            if owner not in definitions.locations or not 0 <= time < FOREVER // 2:
                builder.note(STRAY_MARKERS)
                continue
            builder.note(LONG_MARKERS, duration > 0)
            name, arguments = decode(text or categories.get(kind)), ""
            if categories.get(kind) == conventions.MARK_WITH_ARGUMENTS:
                name, arguments = marked_arguments(name)
            region = builder.region(Region(name or "marker", kind=RegionKind.MANUAL))
            marks[self._thread(owner)].append(
                (time, region, builder.strings([arguments])[0] if arguments else NONE)
            )
        for thread, rows in marks.items():
            builder.add_marks(thread, *np.array(rows).T)
