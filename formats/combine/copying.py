"""Building a new trace from a selection of another."""

import heapq
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import TypeVar

import numpy as np

from timeloom.formats.base.arrays import FOREVER, Ints
from timeloom.formats.base.units import format_time
from timeloom.formats.build.builder import NEVER_RETURNED, PATHS_CAPPED, Builder
from timeloom.formats.model import (
    FILTERED_INDEX,
    KIND_BITS,
    KIND_MASK,
    LEAVE,
    METRIC_KINDS,
    NONE,
    STATE_REGIONS,
    UNFINISHED,
    Lane,
    Metric,
    Notice,
    Process,
    Track,
    TrackKind,
    Transfer,
    TransferKind,
)
from timeloom.formats.profiles.arcs import arcs
from timeloom.formats.profiles.costs import kept_regions, path_costs
from timeloom.formats.profiles.functions import function_rows
from timeloom.formats.profiles.totals import spans_within, totals
from timeloom.formats.query.links import collectives_within, link_batches, orderings_within
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.streams import batches, event_batches
from timeloom.formats.query.trace import Trace
from timeloom.formats.query.trees import graft
from timeloom.formats.store.schema import (
    LOOSE,
    ORDERINGS,
    Amounts,
    Collectives,
    Counts,
    Links,
    Loose,
    Members,
    Ordering,
    PlaceSums,
    Readings,
    Resumptions,
    Samples,
    StackSums,
)
from timeloom.formats.store.table import INSTANTS

HEAP_LEFT_OUT = Notice(
    "heap-left-out", "Some metrics, such as the heap's, hold for the whole run, so this window lacks them."
)

_Spans = TypeVar("_Spans", Counts, Amounts)

# When a batch begins in the new trace, and what adds it there.
_Batch = tuple[int, Callable[[], None]]


@dataclass(frozen=True)
class Placement:
    """Where a trace goes in the new one."""

    when: Callable[[Ints], Ints]  # It keeps the order of times.
    hosts: Mapping[str, str]  # Those that get another name.
    metrics: list[Metric]  # What stands for each of its own.


class Copy:
    """Indices are looked up in arrays whose last entry is NONE."""

    def __init__(self, trace: Trace, selection: Selection, builder: Builder, placement: Placement) -> None:
        self._trace, self._selection, self._builder = trace, selection, builder
        self._window = selection.window
        self._when, self._hosts = placement.when, placement.hosts
        self._dropped = (
            np.zeros(len(trace.regions), np.bool_) if selection.dropped is None else selection.dropped
        )
        self.regions = np.array([*map(builder.region, trace.regions), NONE])
        self._locations = np.array([*map(builder.location, trace.locations), NONE])
        whole = selection.is_whole(trace)
        if whole and selection.threads is None:
            for region, count in trace.store.read(Resumptions).matrix.T.tolist():
                builder.resumptions[int(self.regions[region])] += count
        self._metrics = [
            builder.metric(replace(m)) if whole or not m.whole_run else NONE for m in placement.metrics
        ]
        builder.note(HEAP_LEFT_OUT, NONE in self._metrics)
        self._states = np.array(
            [STATE_REGIONS.index(r) if r in STATE_REGIONS else NONE for r in trace.regions]
        )
        self.threads = np.full(len(trace.threads), NONE)
        self._processes: dict[Process, Process] = {}
        self._stacks_seen: dict[int, int] = {}
        self._transfers: dict[int, int] = {}
        self._paths: dict[int, int] = {NONE: NONE}
        self._kept_stacks = kept_regions(trace.stacks, self._dropped)
        self._kept_paths = kept_regions(trace.paths, self._dropped)

    def _frames(self, stack: int) -> Ints:
        regions = self._kept_stacks[self._trace.stacks.nodes_of(stack)]
        frames: Ints = self.regions[regions[regions != NONE]]
        return frames

    def _stack(self, stack: int) -> int:
        if stack not in self._stacks_seen:
            frames = self._frames(stack)
            self._stacks_seen[stack] = int(self._builder.stacks(frames, [0, frames.size])[0])
        return self._stacks_seen[stack]

    def _span(self, start: int, end: int) -> tuple[int, int]:
        """What the window holds of it, in new times."""
        first, last = self._when(np.array([max(start, self._window[0]), min(end, self._window[1])])).tolist()
        return first, last

    def _if_known(self, times: Ints) -> Ints:
        return np.where(times == NONE, NONE, self._when(times).clip(0))

    def _path(self, path: int) -> int:
        if path not in self._paths:
            parent = NONE
            for node in self._trace.paths.nodes_of(path):
                if node not in self._paths:
                    region = int(self.regions[self._kept_paths[node]])
                    self._paths[node] = parent if region == NONE else self._builder.path(parent, region)
                parent = self._paths[node]
        return self._paths[path]

    def _heir(self, path: int, caller: int) -> int:
        """Who keeps a counted call's time, if its nearest logged caller is dropped."""
        if caller == NONE or not self._dropped[caller]:
            return caller
        nodes = self._trace.paths.nodes_of(path)
        kept = self._kept_paths[nodes[: 1 + int(np.argmax(self._trace.paths.region[nodes] == caller))]]
        return int(kept[kept != NONE][-1])

    def _strings(self, strings: Ints | None) -> Ints | None:
        if strings is None:
            return None
        used = np.unique(strings[strings != NONE])
        new = self._builder.strings(self._trace.store.strings(used))
        return np.where(strings == NONE, NONE, np.array([*new, NONE])[np.searchsorted(used, strings)])

    def _events(self, index: int, track: Track, thread: int) -> Iterator[_Batch]:
        builder, dropped = self._builder, self._dropped if track.kind == TrackKind.REGIONS else None
        for times, codes, strings, steps in event_batches(
            self._trace, index, self._window, dropped, UNFINISHED
        ):
            if not times.size:
                continue
            within = times < self._window[1]
            times, regions, kinds = self._when(times), codes >> KIND_BITS, codes & KIND_MASK
            enters, strings = kinds & LEAVE == 0, self._strings(strings)
            if track.kind == TrackKind.STATES:
                add = partial(
                    builder.add_states, thread, times, np.where(enters, self._states[regions], NONE)
                )
            elif track.kind == TrackKind.MARKS:
                strings = None if strings is None else strings[enters]
                add = partial(
                    builder.add_marks, thread, times[enters], self.regions[regions[enters]], strings
                )
            else:
                builder.note(NEVER_RETURNED, int(np.count_nonzero(within & (kinds == UNFINISHED))))
                codes = np.where(enters, self.regions[regions], 0 if steps is None else steps)
                codes = codes << KIND_BITS | kinds
                add = partial(builder.add_events, thread, times, codes, self._metrics[track.metric], strings)
            yield int(times[0]), add

    def _samples(self, index: int, track: Track, thread: int) -> Iterator[_Batch]:
        for rows in batches(self._trace, Samples, index, self._window):
            places = self._locations[np.where(self._kept_stacks[rows.stack] == NONE, NONE, rows.location)]
            columns = self._when(rows.time), rows.value, list(map(self._stack, rows.stack.tolist())), places
            add = partial(self._builder.add_samples, thread, self._metrics[track.metric], *columns)
            yield int(columns[0][0]), add

    def _counts(self, index: int, track: Track, thread: int) -> Iterator[_Batch]:
        for block in self._trace.index.blocks(index, self._window):
            rows = spans_within(self._trace, Counts, block, self._window)
            for part in _runs(rows.where((rows.calls > 0) & ~self._dropped[rows.region]), "time", "span"):
                times, paths = self._span(part.time[0] - part.span[0], part.time[0]), part.path.tolist()
                heirs = self.regions[list(map(self._heir, paths, part.caller.tolist()))]
                columns = list(map(self._path, paths)), self.regions[part.region], heirs, part.calls
                yield times[0], partial(self._builder.add_counts, thread, times, *columns)

    def _end_of(self, path: int, region: int) -> tuple[int, int]:
        """One end of a transfer. A function that is dropped gives its place to its caller."""
        if region == NONE or not self._dropped[region]:
            return self._path(path), int(self.regions[region])
        kept = self._kept_paths[self._trace.paths.nodes_of(path)]
        return self._path(path), int(self.regions[np.append(FILTERED_INDEX, kept[kept != NONE])[-1]])

    def _transfer(self, index: int) -> int:
        if index not in self._transfers:
            kind, *ends = self._trace.transfers.matrix[:, index].tolist()
            transfer = Transfer(TransferKind(kind), *self._end_of(*ends[:2]), *self._end_of(*ends[2:]))
            self._transfers[index] = self._builder.transfer(transfer)
        return self._transfers[index]

    def _amounts(self, index: int, track: Track, thread: int) -> Iterator[_Batch]:
        for block in self._trace.index.blocks(index, self._window):
            rows = spans_within(self._trace, Amounts, block, self._window)
            for part in _runs(rows.where(rows.amount > 0), "time"):
                starts, ends = (
                    self._when(times.clip(*self._window)) for times in (part.time - part.span, part.time)
                )
                columns = ends - starts, list(map(self._transfer, part.transfer.tolist())), part.amount
                yield int(starts.min()), partial(self._builder.add_transfers, thread, int(ends[0]), *columns)

    def _readings(self, index: int, track: Track, thread: int) -> Iterator[_Batch]:
        counter = self._builder.counter(self._trace.counters[track.metric])
        for rows in batches(self._trace, Readings, index, self._window):
            times = self._when(rows.time)
            yield int(times[0]), partial(self._builder.add_readings, thread, counter, times, rows.reading)

    def _functions(self, selection: Selection, metric: int, thread: int) -> None:
        rows = function_rows(self._trace, selection)
        self._builder.add_function_totals(
            thread,
            metric,
            self.regions[rows.region],
            rows.exclusive,
            rows.calls,
            rows.inclusive,
            rows.samples,
        )
        if graph := arcs(self._trace, selection):
            ends = self.regions[graph.caller], self.regions[graph.callee]
            self._builder.add_arcs(thread, metric, *ends, graph.calls, graph.exclusive, graph.inclusive)

    def _stacks(self, index: int, metric: int, thread: int) -> None:
        if sums := totals(self._trace, StackSums, np.array([index]), 0, FOREVER):
            frames = list(map(self._frames, sums.stack.tolist()))
            stacks = np.concatenate(frames), np.cumsum([0, *map(len, frames)])
            self._builder.add_stack_totals(thread, metric, stacks, sums.samples, sums.value)

    def _totals(self, index: int, track: Track, thread: int) -> None:
        name, metric = self._trace.metrics[track.metric].name, self._metrics[track.metric]
        selection = Selection(name, threads=[track.thread], dropped=self._dropped, as_logged=True)
        if track.kind == TrackKind.REGIONS:
            tree, own = path_costs(self._trace, selection)
            paths = graft(tree.edges(), self.regions, self._builder.path)[:-1]
            assert own.calls is not None
            self._builder.add_call_totals(
                thread, paths, self.regions[tree.region], own.calls, own.exclusive, metric
            )
            return
        if track.kind == TrackKind.FUNCTIONS:
            self._functions(selection, metric, thread)
        else:
            self._stacks(index, metric, thread)
        places = totals(self._trace, PlaceSums, np.array([index]), 0, FOREVER)
        places = places.where(~self._dropped[places.region] & (places.location != NONE))
        self._builder.add_place_totals(
            thread,
            metric,
            self.regions[places.region],
            self._locations[places.location],
            places.value,
            places.samples,
        )

    def links(self) -> Iterator[Links]:
        for links in link_batches(self._trace, self._window, self._selection.threads):
            ends = {"source": self.threads[links.source], "target": self.threads[links.target]}
            names = "start", "end", "waiting", "posted", "completed"
            times = {name: self._if_known(getattr(links, name)) for name in names}
            yield links.changed(region=self.regions[links.region], **ends, **times)

    def collectives(self, job: int = 0) -> Collectives:
        """Communicators differ between jobs, as in `Linker`."""
        rows = collectives_within(self._trace, self._window, self._selection.threads)
        times = {name: self._if_known(getattr(rows, name)) for name in ("start", "end")}
        known = {"thread": self.threads[rows.thread], "region": self.regions[rows.region]}
        return rows.changed(communicator=rows.communicator ^ job << 32, **known, **times)

    def orderings(self) -> Iterator[Ordering]:
        """A row that names a thread which is left out goes with it."""
        for table in ORDERINGS:
            rows = orderings_within(self._trace, table, self._window)
            kept = np.ones(len(rows), np.bool_)
            for column, values in zip(table.numbers, rows.matrix, strict=True):
                if column.of == "threads":
                    kept &= (values == NONE) | (self.threads[values] != NONE)
                    values[:] = self.threads[values]
                elif column.of == INSTANTS:
                    values[:] = self._if_known(values)
            yield rows.where(kept)

    def loose(self, table: type[Loose]) -> Loose:
        """Messages are paired by their turn, so an earlier end that is left out stays, with no time."""
        rows, (start, end) = self._trace.store.read(table), self._window
        threads = self.threads[rows.thread]
        if isinstance(rows, Members):
            kept = inside = (threads != NONE) & (rows.arrival >= start) & (rows.end < end)
        else:
            inside = (threads != NONE) & (rows.time >= start) & (rows.time < end)
            last = rows.posted[inside].max(initial=-FOREVER)
            kept = rows.posted <= (FOREVER if self._selection.is_whole(self._trace) else last)
        for times in rows.times:
            times[:] = np.where(inside, self._if_known(times), NONE)
        rows.thread[:] = np.where(threads == NONE, self.threads.max(initial=NONE), threads)
        rows.region[:] = self.regions[rows.region]
        return rows.where(kept & (rows.thread != NONE))

    def all_threads(self) -> None:
        tracks: dict[int, list[int]] = {}
        for index, track in enumerate(self._trace.tracks):
            tracks.setdefault(track.thread, []).append(index)
        chosen = self._selection.threads
        for thread in range(len(self._trace.threads)) if chosen is None else chosen:
            self._thread(thread, tracks.get(thread, []))
        for process in self._trace.processes if chosen is None else ():  # Some have no threads.
            if process.end >= self._window[0] and process.start < self._window[1]:
                self._process(process)
        for process, new in self._processes.items():
            new.parent = process.parent and self._processes.get(process.parent)
        for old, thread in zip(self._trace.threads, self.threads.tolist(), strict=True):
            if old.lane and thread != NONE:
                owner = NONE if old.lane.owner is None else int(self.threads[old.lane.owner])
                self._builder.threads[thread].lane = Lane(old.lane.kind, None if owner == NONE else owner)

    def _process(self, old: Process) -> Process:
        if old not in self._processes:
            new = self._processes[old] = self._builder.new_process(
                self._hosts.get(old.host, old.host), old.pid
            )
            new.name, new.command, new.ppid, new.rank = old.name, old.command, old.ppid, old.rank
            new.exit_status, (new.start, new.end) = old.exit_status, self._span(old.start, old.end)
        return self._processes[old]

    def _thread(self, index: int, tracks: list[int]) -> None:
        builder, old, (start, end) = self._builder, self._trace.threads[index], self._window
        if old.end < start or old.start >= end:
            return
        self.threads[index] = thread = builder.new_thread(self._process(old.process), old.tid)
        builder.threads[thread].name = old.name
        for time in self._span(old.start, old.end):
            builder.saw(thread, time)
        readers = {
            TrackKind.SAMPLES: self._samples,
            TrackKind.COUNTS: self._counts,
            TrackKind.COUNTER: self._readings,
            TrackKind.TRANSFERS: self._amounts,
        }
        streams = []
        for number in tracks:
            track = self._trace.tracks[number]
            if track.kind == TrackKind.OFF_CPU:  # The builder derives it anew.
                continue
            if track.kind in METRIC_KINDS and self._trace.metrics[track.metric].whole_run:
                if self._selection.is_whole(self._trace):
                    self._totals(number, track, thread)
            elif self._trace.has_timeline:
                streams.append(readers.get(track.kind, self._events)(number, track, thread))
            else:
                self._totals(number, track, thread)
        for time, add in heapq.merge(*streams, key=lambda batch: batch[0]):
            builder.settle(time)
            add()
        builder.end_thread(thread)


def _runs(rows: _Spans, *columns: str) -> Iterator[_Spans]:
    """The runs of rows that agree in these columns."""
    keys: Ints = np.array([getattr(rows, column) for column in columns])
    firsts: list[int] = np.flatnonzero(np.diff(keys, prepend=NONE).any(axis=0)).tolist()
    return (rows.where(slice(*ends)) for ends in pairwise([*firsts, len(rows)]))


def inherited_notices(trace: Trace) -> dict[Notice, int]:
    """All but those that a copy counts anew."""
    anew = NEVER_RETURNED.name, PATHS_CAPPED.name
    return {notice: count for notice, count in trace.notices.items() if notice.name not in anew}


def copy_trace(trace: Trace, selection: Selection, builder: Builder) -> None:
    """Every metric of the selection's threads and window, with its filter applied."""
    if not trace.has_timeline:
        builder.drop_timeline()
    start, end = selection.window
    builder.run = run = replace(trace.run, settings=dict(trace.run.settings))
    run.started = run.started and run.started + start
    if not selection.is_whole(trace) or selection.threads is not None:
        run.counts = {}
    if not selection.is_whole(trace):
        run.settings["cut"] = (
            f"from {format_time(start)} until {format_time(min(end, trace.duration))} of {trace.path.name}"
        )
    if selection.dropped is not None and selection.dropped.any():
        run.settings["filtered"] = f"{selection.dropped.sum():,} functions' cost is in their callers"
        run.filtered_later = True
    run.origin = None if run.origin is None else run.origin + start
    for notice, count in inherited_notices(trace).items():
        builder.note(notice, count)

    copy = Copy(trace, selection, builder, Placement(lambda times: times - start, {}, trace.metrics))
    copy.all_threads()
    for links in copy.links():
        builder.add_links(links)
    builder.add_operations(copy.collectives())
    for rows in copy.orderings():
        builder.add_orderings(rows)
    for table in LOOSE:
        builder.add_operations(copy.loose(table))
