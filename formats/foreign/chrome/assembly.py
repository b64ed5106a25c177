"""Handing the sorted rows to the builder, one thread after another."""

import shlex
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from functools import partial
from typing import Any

import numpy as np

from timeloom.formats.base.arrays import FOREVER, Ints
from timeloom.formats.base.errors import DamagedError
from timeloom.formats.build.builder import Builder
from timeloom.formats.foreign.chrome import flows, lanes, nesting, notices
from timeloom.formats.foreign.chrome.collecting import Collection
from timeloom.formats.foreign.chrome.nesting import CODE_MASK
from timeloom.formats.foreign.chrome.samples import Samples
from timeloom.formats.foreign.chrome.sorting import Cursor, Sorter, in_batches
from timeloom.formats.foreign.chrome.v8 import member
from timeloom.formats.foreign.reading.limits import check_depth
from timeloom.formats.foreign.reading.notices import INCOMPLETE
from timeloom.formats.foreign.reading.source import Source
from timeloom.formats.foreign.reading.stretches import Stretches
from timeloom.formats.model import (
    ENTER,
    KIND_BITS,
    KIND_MASK,
    LEAVE,
    NONE,
    TIME,
    Counter,
    Lane,
    LaneKind,
    LinkKind,
    Metric,
    async_time,
    main_threads,
)
from timeloom.formats.store.schema import Links

_YEAR_2000 = 946_684_800 * 10**9  # No clock that counts from boot reads as much.
_REPAIRS = {
    nesting.STRAYS: notices.NO_BEGINNING,
    nesting.RENAMED: notices.RENAMED,
    nesting.SWAPPED: notices.SWAPPED,
    nesting.ENDLESS: notices.NO_END,
    nesting.MOVED: notices.OVERLAPPING,
}


def _new_state() -> Ints:
    return np.zeros(nesting.STATE_SIZE, np.int64)


def _describe_run(members: dict[str, Any], origin: int, builder: Builder) -> None:
    run = builder.run
    base, beginning = members.get("baseTimeNanoseconds"), members.get("beginningOfTime")
    started = origin + (
        base if isinstance(base, int) else 1000 * beginning if isinstance(beginning, int) else 0
    )
    run.started = started if _YEAR_2000 < started < FOREVER else None
    if isinstance(host := members.get("host_name"), str):
        run.host = host
    for key in ("command_line", "command-line"):
        if isinstance(command := member(members, "metadata", key), str):
            run.command = command.split()
            with suppress(ValueError):
                run.command = shlex.split(command)
    builder.note(notices.OVERFLOWED, member(members, "viztracer_metadata", "overflow") is True)
    builder.note(INCOMPLETE, member(members, "timeloom", "complete") is False)


class Assembly:
    def __init__(self, source: Source, collection: Collection, origin: int, builder: Builder) -> None:
        self._source, self._collection, self._origin, self._builder = source, collection, origin, builder
        self._table, self._threads = collection.threads, collection.threads.defined
        self._table.define(origin)
        self._indices = np.full(len(self._table.keys), NONE)
        self._indices[list(self._threads)] = list(self._threads.values())

    def _survey(self, threads: Iterable[int], by_name: bool) -> dict[int, Ints]:
        edges, states = Cursor(self._collection.edges), {}
        for thread in threads:
            edges.skip_to(thread)
            states[thread] = _new_state()
            for _ in nesting.paired(edges.until(thread), 0, by_name, states[thread]):
                pass
        return states

    def _trusting_names(self) -> set[int]:
        """The threads in which an end that names no open slice is a stray, and closes nothing.

        That is so if it would take a slice from its own end, or if as many slices end without it.
        """
        loose = self._survey(self._threads, False)
        strict = self._survey([thread for thread, state in loose.items() if state[nesting.RENAMED]], True)
        trusting = {
            thread: state
            for thread, state in strict.items()
            if loose[thread][nesting.ROBBED] or state[nesting.ENDLESS] <= loose[thread][nesting.ENDLESS]
        }
        self._collection.sliced |= {t for t, state in (loose | trusting).items() if state[nesting.LATE]}
        return set(trusting)

    def _note(self, state: Ints) -> None:
        for place, notice in _REPAIRS.items():
            self._builder.note(notice, state[place])

    def _events(self) -> Iterator[tuple[int, Iterator[Ints]]]:
        """Each thread's times and tags. Edges alone say how they nest, and are not sorted again."""
        collection, by_name = self._collection, self._trusting_names()
        edges = Cursor(collection.edges)
        for thread in sorted(collection.sliced):
            edges.skip_to(thread)
            state = _new_state()
            events = nesting.paired(edges.until(thread), self._table.ends[thread], thread in by_name, state)
            for batch in nesting.as_slices(thread, events):
                collection.slices.add(collection.arguments.joined(batch))
            state[nesting.ENDLESS] = 0  # They are counted when they are nested.
            self._note(state)
        edges, threads, sorter = Cursor(collection.edges), list(self._threads), collection.slices
        while threads:  # Slices that were moved to a lane may overlap there too.
            slices, collection.slices = Cursor(sorter), (moved := Sorter(4))
            for thread in threads:
                state, end = _new_state(), self._table.ends[thread]
                if thread in collection.sliced:
                    lane = self._table.lanes.get(thread, Lane(LaneKind.OVERLAP, thread))
                    spare = lanes.Lanes(self._table, self._table.keys[thread][0], lane)
                    yield thread, nesting.nested(slices.until(thread), end, state, partial(spare.move, moved))
                else:
                    edges.skip_to(thread)
                    yield thread, nesting.paired(edges.until(thread), end, thread in by_name, state)
                self._note(state)
            sorter.close()
            threads, sorter = self._table.define(self._origin), moved
            collection.sliced.update(threads)

    def add_series(self) -> None:
        marks, readings = Cursor(self._collection.marks), Cursor(self._collection.readings)
        for thread, index in self._threads.items():
            for rows in marks.until(thread):
                regions, arguments = (
                    (rows[:, 2] & CODE_MASK) >> KIND_BITS,
                    self._collection.arguments.of(rows[:, 2]),
                )
                self._builder.add_marks(index, rows[:, 1] - self._origin, regions, arguments)
        mains = main_threads(self._builder.threads)
        for (pid, name), number in self._collection.counters.items():
            index, counter = mains[self._table.processes[pid]], self._builder.counter(Counter(name))
            for rows in readings.until(number):
                self._builder.add_readings(
                    index, counter, rows[:, 1] - self._origin, rows[:, 3].view(np.float64)
                )

    def _add_links(self, rows: Ints) -> None:
        target, end, source, start, region = rows.T
        ends = {"source": self._indices[source], "target": self._indices[target]}
        times = {"start": start - self._origin, "end": end - self._origin}
        self._builder.add_links(Links.of(kind=LinkKind.FLOW, region=region, **ends, **times))

    def add_flows(self, unbound: Sorter) -> None:
        """Those that end at their target's next slice are left in `unbound`."""
        for rows in in_batches(flows.matched(self._collection.flows, self._builder)):
            self._add_links(rows[rows[:, -1] == 0, :-1])
            unbound.add(rows[rows[:, -1] == 1, :-1])
        self._collection.flows.close()

    def add_calls(self, samples: Samples, unbound: Sorter) -> None:
        builder, origin = self._builder, self._origin
        sampled, arriving = Cursor(self._collection.samples), Cursor(unbound)
        name = TIME if self._threads.keys() <= self._collection.drawn else f"sampled {TIME}"
        drawn_metric = partial(builder.metric, Metric(name, "ns", "sampled", "weights"))
        for thread, batches in self._events():
            index, depth = self._threads[thread], 0
            lane, drawn = self._table.lanes.get(thread), None
            metric = builder.metric(async_time()) if lane and lane.kind == LaneKind.ASYNC else None
            if (lane.owner if lane else thread) in self._collection.drawn:
                drawn = Stretches(builder, index, drawn_metric(), int(self._table.ends[thread]) - origin)
            builder.settle(0)
            for times, tags in batches:
                depths = depth + np.cumsum(1 - 2 * (tags & LEAVE))
                check_depth(self._source, int(depths.max()))
                depth = depths[-1]
                if drawn:
                    drawn.add(times - origin, tags & CODE_MASK)
                else:
                    arguments = self._collection.arguments.of(tags)
                    builder.add_events(index, times - origin, tags & CODE_MASK, metric, arguments)
                for rows in sampled.until(thread, times[-1]):
                    samples.add(index, rows, origin)
                    builder.settle(rows[-1, 1] - origin)
                builder.settle(times[-1] - origin)
                starts = times[tags & KIND_MASK == ENTER]
                for rows in arriving.until(thread, starts[-1]) if starts.size else ():
                    rows[:, 1] = starts[np.searchsorted(starts, rows[:, 1])]
                    self._add_links(rows)
            for rows in sampled.until(thread):
                samples.add(index, rows, origin)
                builder.settle(rows[-1, 1] - origin)
            for rows in arriving.until(thread):
                self._add_links(rows)
            builder.end_thread(index)


def assemble(source: Source, collection: Collection, members: dict[str, Any], builder: Builder) -> None:
    origin = int(collection.threads.starts.min(initial=FOREVER))
    if origin == FOREVER:
        raise DamagedError(
            f"{source.path} has no trace events with a time in microseconds (`ph` and `ts`). "
            "Check that the program which wrote it finished."
        )
    if "timeloom" in members:  # An export's times count from the start of its trace.
        origin = min(origin, 0)
        collection.threads.adopt(members["timeloom"], origin)
    _describe_run(members, origin, builder)
    lanes.lay_out(collection, builder)
    assembly = Assembly(source, collection, origin, builder)
    assembly.add_series()
    with closing(Sorter(5)) as unbound:
        assembly.add_flows(unbound)
        assembly.add_calls(Samples(source, collection, members, builder), unbound)
