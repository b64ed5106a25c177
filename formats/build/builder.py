"""The one way in which a trace is made, whether it is recorded or imported."""

from contextlib import ExitStack
from functools import partial
from pathlib import Path
from types import TracebackType
from typing import Literal, Self, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike

from timeloom.formats.base.arrays import FOREVER, Ints, sum_by_key
from timeloom.formats.build.counts import CountTrack, TotalsTrack, TransferTrack
from timeloom.formats.build.definitions import Definitions
from timeloom.formats.build.links import LinkTable
from timeloom.formats.build.series import CounterTrack, MarkTrack, StateTrack
from timeloom.formats.build.threads import ThreadTracks
from timeloom.formats.build.tracks import REORDERED, EventTrack, SampleTrack, Shared
from timeloom.formats.base.errors import DamagedError
from timeloom.formats.query.links import Links
from timeloom.formats.model import (
    KIND_BITS,
    MORE_PATHS_INDEX,
    NONE,
    LinkKind,
    Notice,
    State,
    TrackKind,
    logged_time,
)
from timeloom.formats.base.outputs import whole_file
from timeloom.formats.query.replay import PathTable
from timeloom.formats.store.schema import TABLES
from timeloom.formats.store.writer import StoreWriter

NOT_FINITE = Notice("bad_readings", "Counter values that are not finite numbers were left out: {count}.")
NEVER_RETURNED = Notice(
    "unfinished_calls", "Calls that had not returned when their thread ended are marked unfinished: {count}."
)
PATHS_CAPPED = Notice(
    "capped_paths",
    "There are too many call paths to keep apart, so some are summed as [more paths]. "
    "Flat profiles and timelines are exact all the same.",
)

_AnyTrack = EventTrack | SampleTrack | CounterTrack | CountTrack | TransferTrack | TotalsTrack
_Track = TypeVar("_Track", bound=_AnyTrack)

_MOST_WAITING = 4_000_000  # Rows, over all threads. Beyond it short blocks are written.


def _column(values: ArrayLike, low: int = -FOREVER, high: int = FOREVER) -> Ints:
    """Kernels check no bounds, so indices are checked on the way in."""
    try:
        column = np.ascontiguousarray(values, np.int64)
    except OverflowError as error:
        raise DamagedError("a figure does not fit in 64 bits, which is the limit. Check the file.") from error
    if (low, high) != (-FOREVER, FOREVER) and column.size and not low <= column.min() <= column.max() < high:
        raise ValueError(f"an index given to the builder lies outside [{low}, {high})")
    return column if column.flags.writeable else column.copy()  # Else every kernel is compiled twice.


def _figures(regions: Ints, *columns: ArrayLike | None) -> Ints:
    """A table in which a column that is None is unknown."""
    return np.array([regions, *(np.full(regions.size, NONE) if c is None else _column(c) for c in columns)])


class Builder(Definitions):
    """Writes a trace in bounded memory. The file appears when the `with` block ends without an error.

    Times are ns since the start of the trace. The builder keeps the arrays that it is given.
    `scratch` is a folder on the same file system for the file while it is incomplete. A file that would
    exceed `limit` bytes fails with EFBIG. Given a `store`, it writes to that and makes no file.
    """

    def __init__(
        self,
        path: Path,
        force: bool = False,
        scratch: Path | None = None,
        limit: int | None = None,
        store: StoreWriter | None = None,
    ) -> None:
        with ExitStack() as cleanup:
            self._store = store or StoreWriter(
                cleanup.enter_context(whole_file(path, force, scratch)), path, limit
            )
            cleanup.callback(self._store.close)
            self._cleanup = cleanup.pop_all()
        super().__init__(Shared(self._store))
        self._unwound = PathTable()
        self._links = LinkTable(self._store)
        self._tracks: dict[tuple[int, TrackKind, int], _AnyTrack] = {}  # By thread, kind and metric.
        self._open: dict[int, ThreadTracks] = {}
        self._settled = FOREVER
        self._due: set[int] = set()
        self._added = 0  # Rows since the backlogs were last counted.

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if kind:
            self._cleanup.__exit__(kind, error, trace)
        else:
            with self._cleanup:
                self._finish()

    def drop_timeline(self) -> None:
        """Store totals alone, with no states, marks or counters. This comes before anything is added."""
        self._shared.timeline = False

    def _track(self, make: type[_Track], thread: int, kind: TrackKind, metric: int = NONE) -> _Track:
        key = thread, kind, metric
        if key not in self._tracks:
            self._tracks[key] = track = make(self._shared, len(self._tracks))
            if not isinstance(track, TotalsTrack):
                if thread not in self._open:
                    off_cpu = partial(self._track, TransferTrack, thread, TrackKind.OFF_CPU)
                    self._open[thread] = ThreadTracks(self._shared, self._unwound, off_cpu)
                self._open[thread].adopt(kind, track)
        if type(self._tracks[key]) is not make:
            raise ValueError("a track given to the builder cannot have both totals and times")
        return cast(_Track, self._tracks[key])

    def _time(self, metric: int | None = None) -> int:
        return self.metric(logged_time()) if metric is None else metric

    def _regions(self, regions: ArrayLike) -> Ints:
        return _column(regions, 0, len(self._shared.regions))

    def _places(self, locations: ArrayLike) -> Ints:
        return _column(locations, NONE, len(self._locations))

    def stacks(self, regions: ArrayLike, offsets: ArrayLike) -> Ints:
        """An index for each unwound stack `regions[offsets[i]:offsets[i + 1]]`, which is root first."""
        frames = self._regions(regions)
        return self._unwound.intern(frames, _column(offsets, 0, frames.size + 1))

    def add_events(self, thread: int, times: ArrayLike, codes: ArrayLike, metric: int | None = None) -> None:
        """Enters and leaves, in the order in which they happened. A thread has those of one metric only."""
        columns = _column(times), _column(codes, 0, len(self._shared.regions) << KIND_BITS)
        if columns[0].size:
            self._add(
                thread, self._track(EventTrack, thread, TrackKind.REGIONS, self._time(metric)), *columns
            )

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
        columns = _column(times), _column(values), _column(stacks, NONE, len(self._unwound))
        if columns[0].size:
            track = self._track(SampleTrack, thread, TrackKind.SAMPLES, metric)
            self._add(thread, track, *columns, self._places(locations))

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
        paths, (start, end) = _column(paths, 0, len(self._shared.paths)), span
        if paths.size:
            callers = _column(callers, NONE, len(self._shared.regions))
            times = np.full(paths.size, max(0, end)), np.full(paths.size, max(0, end - max(0, start)))
            track = self._track(CountTrack, thread, TrackKind.COUNTS, self._time())
            track.add(*times, paths, self._regions(regions), callers, _column(calls))
            self.saw(thread, start)
            self.saw(thread, end)

    def add_transfers(
        self, thread: int, end: int, spans: ArrayLike, transfers: ArrayLike, times: ArrayLike
    ) -> None:
        """The time of indices from `transfer`, each within so many ns before `end`. Ends come in order."""
        transfers, end = _column(transfers, 0, len(self._shared.transfers)), max(0, end)
        if transfers.size:
            track = self._track(TransferTrack, thread, TrackKind.TRANSFERS)
            track.add(np.full(transfers.size, end), _column(spans).clip(0, end), transfers, _column(times, 0))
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
        paths = _column(paths, 0, len(self._shared.paths))
        if paths.size:
            track = self._track(TotalsTrack, thread, TrackKind.REGIONS, self._time(metric))
            track.add_calls(paths, self._regions(regions), _column(calls), _column(exclusive))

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
        frames = self._regions(stacks[0])
        found = _column(self._shared.stacks.intern(frames, _column(stacks[1], 0, frames.size + 1)), 0)
        if found.size:
            places = np.full(found.size, NONE) if locations is None else self._places(locations)
            track = self._track(TotalsTrack, thread, TrackKind.SAMPLES, metric)
            track.add_stacks(found, places, _column(samples), _column(values))
            if self.metrics[metric].whole_run:
                track.count = 0  # There are no samples to draw or to count.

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
        rows = _figures(self._regions(regions), exclusive, inclusive, calls, samples)
        if rows.size:
            self._track(TotalsTrack, thread, TrackKind.FUNCTIONS, metric).add_functions(rows)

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
        callers = _column(callers, NONE, len(self._shared.regions))
        rows = _figures(self._regions(callees), callers, exclusive, inclusive, calls)
        if rows.size:
            self._track(TotalsTrack, thread, TrackKind.FUNCTIONS, metric).add_arcs(rows)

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
        rows = _figures(self._regions(regions), self._places(locations), samples, values)
        if rows.size:
            rows[2] = rows[2].clip(0)
            kind = TrackKind.SAMPLES if self.metrics[metric].has_stacks else TrackKind.FUNCTIONS
            self._track(TotalsTrack, thread, kind, metric).add_places(rows)

    def add_links(self, links: Links) -> None:
        """Messages, flows and the like, in any order."""
        links = Links(*links.table())
        _column(links.kind, 0, len(LinkKind))
        _column(np.append(links.source, links.target), 0, len(self.threads))
        _column(np.append(links.start, links.end), 0)
        _column(links.region, NONE, len(self._shared.regions))
        if len(links) and self._shared.timeline:
            self._links.add(links)
            threads, times = np.append(links.source, links.target), np.append(links.start, links.end)
            spans = sum_by_key(np.array([threads, times, FOREVER - times]), maxima=2)
            for thread, last, before_forever in spans.T.tolist():
                self.saw(thread, last)
                self.saw(thread, FOREVER - before_forever)

    def add_loose_ends(self, table: Literal["sends", "receives", "members"], rows: Ints) -> None:
        """MPI operations whose other ranks are in another trace, with the columns of Ends or Members."""
        name = f"loose/{table}"
        columns = dict(zip(TABLES[name].numbers, rows, strict=True))
        _column(columns["thread"], 0, len(self.threads))
        _column(columns["region"], NONE, len(self._shared.regions))
        if rows.size and self._shared.timeline:
            self._store.append(name, _column(rows))

    def add_states(self, thread: int, times: ArrayLike, states: ArrayLike) -> None:
        """From each time on, in time order, the thread was in this State; or NONE where that is unknown."""
        self._add_series(
            StateTrack, thread, TrackKind.STATES, _column(times), _column(states, NONE, len(State))
        )

    def add_marks(self, thread: int, times: ArrayLike, regions: ArrayLike) -> None:
        """Instants in time order, each named by a region."""
        self._add_series(MarkTrack, thread, TrackKind.MARKS, _column(times), self._regions(regions))

    def add_readings(self, thread: int, counter: int, times: ArrayLike, values: ArrayLike) -> None:
        """Values of a counter of the process whose main thread this is. Until settled, any order will do."""
        when, readings = _column(times), np.asarray(values, np.float64)
        finite = np.isfinite(readings)
        self.note(NOT_FINITE, int(np.count_nonzero(~finite)))
        when, readings = when[finite], readings[finite]
        if when.size and self._shared.timeline:
            self._track(CounterTrack, thread, TrackKind.COUNTER, counter).add(when, readings, self._settled)
            self.saw(thread, when.min())
            self.saw(thread, when.max())

    def _add_series(
        self, make: type[StateTrack | MarkTrack], thread: int, kind: TrackKind, times: Ints, values: Ints
    ) -> None:
        if times.size and self._shared.timeline:
            track = self._track(make, thread, kind)
            track.add(times, values)
            self.saw(thread, times[0])
            self.saw(thread, max(times[-1], track.backlog.latest))
            self._added += 2 * times.size

    def _add(self, thread: int, track: EventTrack | SampleTrack, times: Ints, *others: Ints) -> None:
        if any(column.shape != times.shape for column in others):
            raise ValueError("the columns given to the builder differ in length")
        self.note(REORDERED, track.backlog.add(times, *others))
        self.saw(thread, times[0])
        self.saw(thread, track.backlog.latest)
        self._added += times.size
        if self._open[thread].due:
            self._due.add(thread)
        if self._settled == FOREVER:
            self._advance()

    def settle(self, time: int) -> None:
        """All events and samples before this time have been added.

        A source with both calls this first with 0, and then as it goes. Until then all counts as settled.
        """
        self._settled = int(time)
        self._advance()

    def _advance(self) -> None:
        for thread in self._due:
            self._open[thread].advance(self._settled)
        self._due = {thread for thread in self._due if self._open[thread].due}
        if self._added > _MOST_WAITING // 2:
            self._added = 0
            waiting = sum(tracks.waiting for tracks in self._open.values())
            for tracks in sorted(self._open.values(), key=lambda tracks: -tracks.waiting):
                if waiting <= _MOST_WAITING // 2:
                    break
                waiting -= tracks.waiting
                tracks.advance(self._settled, everything=True)

    def end_thread(self, thread: int) -> None:
        """Nothing more will be added for this thread, so what is held of it can go."""
        if thread in self._open:
            self.note(NEVER_RETURNED, self._open[thread].finish(self.threads[thread].end))
            del self._open[thread]
        self._due.discard(thread)

    def _finish(self) -> None:
        for thread in list(self._open):
            self.end_thread(thread)
        self._links.finish()
        store, paths = self._store, self._shared.paths.rows()
        self.note(PATHS_CAPPED, int(np.count_nonzero(paths[1] == MORE_PATHS_INDEX)))
        store.append("paths", paths)
        store.write("transfers", self._shared.transfers)
        store.append("stacks", self._shared.stacks.rows())
        store.write("tracks", [(*key, track.count, track.depth) for key, track in self._tracks.items()])
        self._write_definitions()
        store.finish()
