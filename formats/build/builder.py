"""Making a trace from events, samples or totals, whether they are recorded or imported."""

from collections import defaultdict
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from timeloom.formats.base.arrays import FOREVER, Ints, sum_by_key
from timeloom.formats.base.errors import SumOverflowError
from timeloom.formats.build.backlog import Backlog
from timeloom.formats.build.counts import CountTrack, SpanTrack, TotalsTrack
from timeloom.formats.build.links import LinkTable
from timeloom.formats.build.open_threads import OpenThreads
from timeloom.formats.build.series import CounterTrack, MarkTrack, StateTrack
from timeloom.formats.build.tracks import REORDERED, EventTrack, SampleTrack, Shared
from timeloom.formats.build.writing import LARGEST_SUM, TraceWriter
from timeloom.formats.model import (
    KIND_BITS,
    MORE_PATHS_INDEX,
    NONE,
    Notice,
    State,
    Track,
    TrackKind,
    logged_time,
)
from timeloom.formats.query.summaries import sample_sums
from timeloom.formats.store.schema import (
    Amounts,
    ArcSums,
    Collectives,
    Counts,
    Dependencies,
    FunctionSums,
    Links,
    Loose,
    Ordering,
    PathSums,
    PlaceSums,
    Readings,
    Samples,
    Transfers,
)
from timeloom.formats.store.table import INSTANTS, Table

NOT_FINITE = Notice("bad_readings", "Counter values that are not finite numbers were left out: {count}.")
NEVER_RETURNED = Notice(
    "unfinished_calls", "Calls that had not returned when their thread ended are marked unfinished: {count}."
)
PATHS_CAPPED = Notice(
    "capped_paths",
    "There are too many call paths to keep apart, so some are summed as [more paths]. "
    "Flat profiles and timelines are exact all the same.",
)

_AnyTrack = EventTrack | SampleTrack | CounterTrack | SpanTrack | TotalsTrack
_Track = TypeVar("_Track", bound=_AnyTrack)
_Table = TypeVar("_Table", bound=Table)

_UNKNOWN_TRACK = Track(NONE, TrackKind.REGIONS, NONE, 0, 0)  # Holds the place of one that is being built.


def _column(values: ArrayLike, low: int = -FOREVER, high: int = FOREVER) -> Ints:
    """Kernels check no bounds, so indices are checked on the way in."""
    try:
        column = np.ascontiguousarray(values, np.int64)
    except OverflowError as error:
        raise SumOverflowError from error
    if (low, high) != (-FOREVER, FOREVER) and column.size and not low <= column.min() <= column.max() < high:
        raise ValueError(f"an index given to the builder lies outside [{low}, {high})")
    return column if column.flags.writeable else column.copy()  # Else every kernel is compiled twice.


def _same_length(*columns: Ints) -> None:
    if any(column.shape != columns[0].shape for column in columns):
        raise ValueError("the columns given to the builder differ in length")


class Builder(TraceWriter):
    """Writes a trace in bounded memory. Times are ns since its start. It keeps the arrays it is given."""

    def __init__(self, path: Path, **options: Any) -> None:
        super().__init__(path, **options)
        self._shared = Shared(self)
        self._links = LinkTable(self.store)
        # By thread, and then by kind and metric: each track and its index, until its thread is ended.
        self._tracks: dict[int, dict[tuple[TrackKind, int], tuple[_AnyTrack, int]]] = {}
        self._open = OpenThreads(
            self._shared, lambda thread: self._track(SpanTrack, thread, TrackKind.OFF_CPU)
        )
        self._sums = defaultdict[tuple[int, str], float](float)  # By metric and column.

    @property
    def is_empty(self) -> bool:
        return not self.tracks

    @property
    def open_threads(self) -> int:
        return len(self._open.tracks)

    def _track(self, make: type[_Track], thread: int, kind: TrackKind, metric: int = NONE) -> _Track:
        own = self._tracks.setdefault(thread, {})
        if (kind, metric) not in own:
            track = make(self._shared, len(self.tracks))
            own[kind, metric] = track, len(self.tracks)
            self.tracks.append(_UNKNOWN_TRACK)
            if not isinstance(track, TotalsTrack):
                self._open.of(thread).adopt(kind, track)
        if type(known := own[kind, metric][0]) is not make:
            raise ValueError("a track given to the builder cannot have both totals and times")
        return known

    def _time(self, metric: int | None = None) -> int:
        return self.metric(logged_time()) if metric is None else metric

    def _size_of(self, table: str) -> int:
        owner = self._shared if table in ("paths", "stacks") else self
        return FOREVER if table == INSTANTS else len(getattr(owner, table))

    def _checked(self, rows: _Table) -> _Table:
        for column in rows.strays(self._size_of, totals=True):
            if column.of or column.meaning:
                raise ValueError(
                    f"a value of {rows.group}/{column.name} given to the builder is out of range"
                )
        return rows

    def _rows(self, table: type[_Table], **columns: ArrayLike | None) -> _Table:
        try:
            return self._checked(table.of(**columns))
        except OverflowError as error:
            raise SumOverflowError from error

    def _mind_sum(self, metric: int, name: str, figures: Ints, owners: Ints | None = None) -> None:
        """Figures may each fit where their sum would wrap. Those of two `owners` are never added."""
        sizes = np.abs(figures.astype(np.float64))
        self._sums[metric, name] += sizes.sum() if owners is None else np.bincount(owners, sizes).max()
        if self._sums[metric, name] > LARGEST_SUM:
            raise SumOverflowError

    def _totals(self, thread: int, kind: TrackKind, metric: int, rows: Table) -> TotalsTrack:
        """The track for these rows, once their sums are known to fit."""
        for column in rows.numbers[rows.keys :]:
            overlap = column.name == "inclusive" or isinstance(rows, ArcSums)
            owners = getattr(rows, rows.numbers[0].name) if overlap else None
            self._mind_sum(metric, f"{rows.group}/{column.name}", getattr(rows, column.name), owners)
        return self._track(TotalsTrack, thread, kind, metric)

    def _regions(self, regions: ArrayLike) -> Ints:
        return _column(regions, 0, len(self.regions))

    def _arguments(self, strings: ArrayLike | None) -> Ints | None:
        return None if strings is None else _column(strings, NONE, self.string_count)

    def path(self, parent: int, region: int) -> int:
        """The call path that extends `parent` (NONE for a root), or past the limits one for [more paths]."""
        if not (NONE <= parent < len(self._shared.paths) and 0 <= region < len(self.regions)):
            raise ValueError("a path given to the builder has no such parent or region")
        return self._shared.paths.capped_child(parent, region)

    def stacks(self, regions: ArrayLike, offsets: ArrayLike) -> Ints:
        """An index for each unwound stack `regions[offsets[i]:offsets[i + 1]]`, which is root first."""
        frames = self._regions(regions)
        return self._shared.unwound.intern(frames, _column(offsets, 0, frames.size + 1))

    def add_events(
        self,
        thread: int,
        times: ArrayLike,
        codes: ArrayLike,
        metric: int | None = None,
        arguments: ArrayLike | None = None,
    ) -> None:
        """Enters and leaves, in the order in which they happened. A thread has those of one metric only.

        `arguments` has for each event a JSON object's index from `strings`, or NONE.
        """
        times, codes = _column(times), _column(codes, 0, len(self.regions) << KIND_BITS)
        if times.size:
            _same_length(times, codes)
            track = self._track(EventTrack, thread, TrackKind.REGIONS, self._time(metric))
            track.add(times, codes, self._arguments(arguments))
            self._after_adding(thread, track, times)

    def add_samples(
        self,
        thread: int,
        metric: int,
        times: ArrayLike,
        values: ArrayLike,
        stacks: ArrayLike,
        locations: ArrayLike,
    ) -> None:
        """Samples in time order, with indices from `stacks` and `location`, or NONE."""
        times, values, stacks = (
            _column(times),
            _column(values),
            _column(stacks, NONE, len(self._shared.unwound)),
        )
        if times.size:
            _same_length(times, values, stacks, places := _column(locations, NONE, len(self.locations)))
            self._mind_sum(metric, "stacks/value", values)
            track = self._track(SampleTrack, thread, TrackKind.SAMPLES, metric)
            self.note(REORDERED, track.backlog.add(times, values, stacks, places))
            self._after_adding(thread, track, times)

    def add_forks(self, thread: int, times: Ints, stacks: Ints, levels: Ints) -> None:
        """The thread forked a team at each of these times and `stacks`, while it was in so many others."""
        self._track(EventTrack, thread, TrackKind.REGIONS, self._time())
        self._shared.teams.forks.setdefault(thread, Backlog(3)).add(times, stacks, levels)

    def join_team(self, thread: int, time: int, forker: int, level: int) -> None:
        """From now on the thread's samples hang from the forks that `forker` makes at this level."""
        self._shared.teams.workers.setdefault(thread, []).append((time, (forker, level)))

    def add_counts(
        self,
        thread: int,
        span: tuple[int, int],
        paths: ArrayLike,
        regions: ArrayLike,
        callers: ArrayLike,
        calls: ArrayLike,
    ) -> None:
        """Calls within a span of time that were counted and not logged. Spans come in time order.

        Each row has its index from `path`, its region, and the region of the nearest logged caller, or NONE.
        """
        start, end = max(0, span[0]), max(0, span[1])
        if rows := self._rows(
            Counts,
            path=paths,
            region=regions,
            caller=callers,
            calls=calls,
            time=end,
            span=max(0, end - start),
        ):
            self._track(CountTrack, thread, TrackKind.COUNTS, self._time()).add(rows)
            self.saw(thread, start)
            self.saw(thread, end)

    def add_transfers(
        self, thread: int, end: int, spans: ArrayLike, transfers: ArrayLike, times: ArrayLike
    ) -> None:
        """The time of indices from `transfer`, each within so many ns before `end`. Ends come in order."""
        spans = _column(spans).clip(0, end := max(0, end))
        if rows := self._rows(Amounts, transfer=transfers, amount=_column(times, 0), time=end, span=spans):
            self._track(SpanTrack, thread, TrackKind.TRANSFERS).add(rows)
            self.saw(thread, end)

    def add_call_totals(
        self,
        thread: int,
        paths: ArrayLike,
        regions: ArrayLike,
        calls: ArrayLike,
        exclusive: ArrayLike,
        metric: int | None = None,
    ) -> None:
        """A summary with no timeline: for indices from `path`, the region, its calls and their own time."""
        if rows := self._rows(PathSums, path=paths, calls=calls, exclusive=exclusive):
            track = self._totals(thread, TrackKind.REGIONS, self._time(metric), rows)
            track.add_calls(rows, self._regions(regions))

    def add_stack_totals(
        self,
        thread: int,
        metric: int,
        stacks: tuple[ArrayLike, ArrayLike],
        samples: ArrayLike,
        values: ArrayLike,
        locations: ArrayLike | None = None,
    ) -> None:
        """A profile with no timeline. `stacks` are regions and offsets as for `stacks`, and none is empty."""
        frames, counts = self._regions(stacks[0]), _column(samples)
        found = self._shared.stacks.intern(frames, _column(stacks[1], 0, frames.size + 1))
        if rows := self._rows(Samples, stack=found, value=values, location=locations, time=0):
            for sums in sample_sums(rows, self._shared.stacks.regions, counts):
                (track := self._totals(thread, TrackKind.SAMPLES, metric, sums)).add(sums.summed())
            if not self.metrics[metric].whole_run:  # That has no samples to draw or to count.
                track.count += int(counts.sum())

    def add_function_totals(
        self,
        thread: int,
        metric: int,
        regions: ArrayLike,
        exclusive: ArrayLike,
        calls: ArrayLike | None = None,
        inclusive: ArrayLike | None = None,
        samples: ArrayLike | None = None,
    ) -> None:
        """A profile with no stacks. A column that is None, or a NONE among calls or inclusive, is unknown."""
        if rows := self._rows(
            FunctionSums,
            region=regions,
            exclusive=exclusive,
            inclusive=inclusive,
            calls=calls,
            samples=samples,
        ):
            (track := self._totals(thread, TrackKind.FUNCTIONS, metric, rows)).add(rows)
            track.count += int(rows.samples.clip(0).sum())

    def add_arcs(
        self,
        thread: int,
        metric: int,
        callers: ArrayLike,
        callees: ArrayLike,
        calls: ArrayLike | None = None,
        exclusive: ArrayLike | None = None,
        inclusive: ArrayLike | None = None,
    ) -> None:
        """For a profile with no stacks: each callee's figures when called by that caller (NONE for none)."""
        if rows := self._rows(
            ArcSums, callee=callees, caller=callers, exclusive=exclusive, inclusive=inclusive, calls=calls
        ):
            self._totals(thread, TrackKind.FUNCTIONS, metric, rows).add(rows)

    def add_place_totals(
        self,
        thread: int,
        metric: int,
        regions: ArrayLike,
        locations: ArrayLike,
        values: ArrayLike,
        samples: ArrayLike | None = None,
    ) -> None:
        """For totals that came with no locations: where their exclusive figures fell."""
        if rows := self._rows(PlaceSums, region=regions, location=locations, samples=samples, value=values):
            rows.samples[:] = rows.samples.clip(0)
            kind = TrackKind.SAMPLES if self.metrics[metric].has_stacks else TrackKind.FUNCTIONS
            self._totals(thread, kind, metric, rows).add(rows.summed())

    def add_links(self, links: Links) -> None:
        """Messages, flows and the like, in any order."""
        if self._checked(links) and self.timeline:
            self._links.add(links)
            self._saw_ends(links.source, links.start, links.target, links.end)

    def _saw_ends(self, sources: Ints, starts: Ints, targets: Ints, ends: Ints) -> None:
        threads, times = np.append(sources, targets), np.append(starts, ends)
        spans = sum_by_key(np.array([threads, times, FOREVER - times]), maxima=2)
        for thread, last, before_forever in spans.T.tolist():
            self.saw(thread, last)
            self.saw(thread, FOREVER - before_forever)

    def add_orderings(self, rows: Ordering) -> None:
        """In any order. No time of a row is later than both its `start` and its `end`."""
        if self._checked(rows) and self.timeline:
            self.store.append(rows)
            ends = (rows.source, rows.target) if isinstance(rows, Dependencies) else (rows.thread,) * 2
            self._saw_ends(ends[0], rows.start, ends[1], rows.end)

    def add_operations(self, rows: Loose | Collectives) -> None:
        """MPI's collectives; or the Sends, Receives or Members whose other ranks are in another trace."""
        if self._checked(rows) and self.timeline:
            self.store.append(rows)

    def add_states(self, thread: int, times: ArrayLike, states: ArrayLike) -> None:
        """From each time on, in time order, the thread was in this State; or NONE where that is unknown."""
        times, states = _column(times), _column(states, NONE, len(State))
        if times.size and self.timeline:
            (track := self._track(StateTrack, thread, TrackKind.STATES)).add_states(times, states)
            self._after_series(thread, track, times)

    def add_marks(
        self, thread: int, times: ArrayLike, regions: ArrayLike, arguments: ArrayLike | None = None
    ) -> None:
        """Instants in time order, each named by a region. `arguments` are as for `add_events`."""
        times, regions = _column(times), self._regions(regions)
        if times.size and self.timeline:
            track = self._track(MarkTrack, thread, TrackKind.MARKS)
            track.add_marks(times, regions, self._arguments(arguments))
            self._after_series(thread, track, times)

    def add_readings(self, thread: int, counter: int, times: ArrayLike, values: ArrayLike) -> None:
        """Values of a counter of the process whose main thread this is. Until settled, any order will do."""
        rows = Readings.of(time=_column(times), reading=values)
        finite = np.isfinite(rows.reading)
        self.note(NOT_FINITE, int(np.count_nonzero(~finite)))
        if (rows := rows.where(finite)) and self.timeline:
            self._track(CounterTrack, thread, TrackKind.COUNTER, counter).add(rows, self._open.settled)
            self.saw(thread, rows.time.min())
            self.saw(thread, rows.time.max())

    def _after_series(self, thread: int, track: EventTrack, times: Ints) -> None:
        self.saw(thread, times[0])
        self.saw(thread, max(times[-1], track.backlog.latest))
        self._open.added += 2 * times.size

    def _after_adding(self, thread: int, track: EventTrack | SampleTrack, times: Ints) -> None:
        self.saw(thread, times[0])
        self.saw(thread, track.backlog.latest)
        self._open.grew(thread, times.size)

    def settle(self, time: int) -> None:
        """All events and samples before this time have been added.

        A source with both calls this first with 0, and then as it goes. Until then all counts as settled.
        """
        self._open.settled = int(time)
        self._open.advance()

    def end_thread(self, thread: int) -> None:
        """Nothing more will be added to this thread's tracks but totals, so what is held of it can go."""
        self.note(NEVER_RETURNED, self._open.end(thread, self.threads[thread].end))
        for key, (track, index) in self._tracks.pop(thread, {}).items():
            self.tracks[index] = Track(thread, *key, track.count, track.depth)
            if isinstance(track, TotalsTrack):
                self._tracks.setdefault(thread, {})[key] = track, index

    def _finish(self) -> None:
        self._open.weave_teams(FOREVER)
        self._shared.teams.forks.clear()
        self._shared.teams.workers.clear()
        for thread in list(self._tracks):
            self.end_thread(thread)
        self._links.finish()
        self._checked(Transfers.of_rows(list(self.transfers)))
        self.path_tree, self.stack_tree = self._shared.paths.tree(), self._shared.stacks.tree()
        self.note(PATHS_CAPPED, int(np.count_nonzero(self.path_tree.region == MORE_PATHS_INDEX)))
        super()._finish()
