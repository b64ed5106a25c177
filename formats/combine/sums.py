"""The totals of a trace as an object that can be pickled, and added to others in any order."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any, NamedTuple, TypeVar

import numpy as np

from timeloom.formats.base.arrays import FOREVER, Ints
from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.model import (
    METRIC_KINDS,
    NONE,
    TIME,
    Basis,
    Form,
    Location,
    Notice,
    Region,
    RegionKind,
    TrackKind,
    logged_time,
)
from timeloom.formats.profiles.functions import known_sums
from timeloom.formats.profiles.net_time import call_times
from timeloom.formats.profiles.python_samples import with_counted_python
from timeloom.formats.profiles.totals import totals_by_track
from timeloom.formats.query.selection import Selection, threads_numbered
from timeloom.formats.query.trace import Trace
from timeloom.formats.query.trees import Tree, graft
from timeloom.formats.run import Run, summed_counts
from timeloom.formats.store.schema import (
    ATTRIBUTES,
    ArcSums,
    CountSums,
    FunctionSums,
    PathSums,
    PlaceSums,
    RegionSums,
    StackSums,
)
from timeloom.formats.store.table import Column, Table, row_of

_Key = TypeVar("_Key", bound=Hashable)
Nodes = dict[tuple[int, int], int]  # A tree: each node's index, by its parent and its region.


class Waiting(Table):
    keys = 1
    region = row_of("regions")
    waiting = Column()
    estimated = Column()  # Not 0 if the region's times are estimates.


# Each table's columns that are in the metric's unit, and the kinds of tracks that have it.
TABLES: dict[type[Table], tuple[tuple[str, ...], tuple[TrackKind, ...]]] = {
    RegionSums: (("exclusive", "inclusive", "longest"), (TrackKind.REGIONS, TrackKind.COUNTS)),
    PathSums: (("exclusive",), (TrackKind.REGIONS, TrackKind.COUNTS)),
    CountSums: ((), (TrackKind.COUNTS,)),
    Waiting: ((), ()),
    StackSums: (("value",), (TrackKind.SAMPLES,)),
    PlaceSums: (("value",), (TrackKind.SAMPLES, TrackKind.FUNCTIONS)),
    FunctionSums: (("exclusive", "inclusive"), (TrackKind.FUNCTIONS,)),
    ArcSums: (("exclusive", "inclusive"), (TrackKind.FUNCTIONS,)),
}
_Tables = dict[type[Table], tuple[Ints, Any]]  # Each row's track, and the rows.


class Quantity(NamedTuple):
    """A metric. Figures are added only where all of this agrees."""

    name: str
    unit: str
    basis: Basis
    form: Form
    scale: int


class OwningProcess(NamedTuple):
    """Those of different files are added up if all of this agrees. What is unknown is NONE."""

    host: str = ""
    rank: int = NONE
    pid: int = 0
    turn: int = 0  # So many before it in its file have that host and pid.
    name: str = ""
    command: tuple[str, ...] = ()
    ppid: int = NONE
    exit_status: int = NONE


class Owner(NamedTuple):
    """A thread, or a lane of that LaneKind."""

    process: OwningProcess
    lane: int = NONE
    tid: int = 0
    turn: int = 0
    name: str = ""


EVERYONE = Owner(OwningProcess(), name="all threads")


def _owners(trace: Trace) -> list[Owner]:
    def known(number: int | None) -> int:
        return NONE if number is None else number

    turns = defaultdict[object, Iterator[int]](count)
    processes = {
        p: OwningProcess(
            p.host, known(p.rank), p.pid, next(turns[p.host, p.pid]), p.name, tuple(p.command),
            known(p.ppid), known(p.exit_status),
        )
        for p in trace.processes
    }  # fmt: skip
    owners = [
        Owner(
            processes[t.process],
            t.lane.kind if t.lane else NONE,
            known(t.tid),
            next(turns[t.process, t.tid]),
            t.name,
        )
        for t in trace.threads
    ]
    return [owners[index if t.owner is None else t.owner] for index, t in enumerate(trace.threads)]


class Series(NamedTuple):
    owner: Owner
    kind: TrackKind
    quantity: Quantity


@dataclass(frozen=True)
class Scope:
    """What is taken from each file. The window counts from that file's start."""

    start: int | None = None
    end: int | None = None
    tids: tuple[int, ...] = ()
    ranks: tuple[int, ...] = ()
    threads: bool = False  # Whether threads stay apart, which makes the sum grow with their number.
    callers: bool = True  # Without them there are no inclusive samples, paths, filters or folds.

    @property
    def windowed(self) -> bool:
        return self.start is not None or self.end is not None


def merged(rows: Table, form: Form) -> Table:
    """One row for each key. A sum with an unknown term is unknown."""
    if not isinstance(rows, FunctionSums | ArcSums):
        return rows.summed()
    if isinstance(rows, ArcSums) or form == "maxima":
        return known_sums(rows, isinstance(rows, FunctionSums))
    return known_sums(rows).changed(exclusive=rows.summed().exclusive)  # That is known, even if it is -1.


def renumbered(rows: Table, numbers: dict[str, Ints]) -> Table:
    """`numbers` are by table. Each ends in NONE, so that NONE stays NONE."""
    keys = rows.numbers[: rows.keys]
    return rows.changed(**{key.name: numbers[key.of][getattr(rows, key.name)] for key in keys})


def interned(known: dict[_Key, int], keys: Iterable[_Key]) -> Ints:
    return np.array([*(known.setdefault(key, len(known)) for key in keys), NONE], np.int64)


def _grafted(known: Nodes, edges: Iterable[tuple[int, int]], regions: Ints) -> Ints:
    return graft(edges, regions, lambda parent, region: known.setdefault((parent, region), len(known)))


def _common(one: Run, other: Run) -> Run:
    starts = [run.started for run in (one, other) if run.started is not None]
    alike: dict[str, Any] = {
        name: value for name in ATTRIBUTES if (value := getattr(one, name)) == getattr(other, name)
    }
    alike.update(started=min(starts, default=None), logged=one.logged or other.logged)
    return Run(
        **alike,
        command=one.command if one.command == other.command else [],
        probed=one.probed if one.probed == other.probed else [],
        patched=one.patched if one.patched == other.patched else [],
        counts=summed_counts([one, other]),
        settings=dict(one.settings.items() & other.settings.items()),
    )


@dataclass
class Sum:
    """Only the indices depend on the order of the terms, and `as_trace` sorts those."""

    regions: dict[Region, int] = field(default_factory=dict)
    locations: dict[Location, int] = field(default_factory=dict)
    paths: Nodes = field(default_factory=dict)
    stacks: Nodes = field(default_factory=dict)
    tables: dict[Series, dict[type[Table], Table]] = field(default_factory=dict)
    counts: Counter[Series] = field(default_factory=Counter)  # Events, samples or counted calls.
    sizes: Counter[Quantity] = field(default_factory=Counter)  # Of all exclusive costs, which cannot wrap.
    having: Counter[Quantity] = field(default_factory=Counter)  # Files.
    with_arcs: Counter[Quantity] = field(default_factory=Counter)
    places: dict[Quantity, int] = field(default_factory=dict)  # The earliest among a file's metrics.
    throttled: set[Region] = field(default_factory=set)
    builds: set[tuple[str, str]] = field(default_factory=set)  # A module and its build ID.
    twins: set[str] = field(default_factory=set)  # Build IDs that one file has under two paths.
    tids: set[int] = field(default_factory=set)  # Those of the scope that were found.
    ranks: set[int] = field(default_factory=set)  # Likewise.
    notices: Counter[Notice] = field(default_factory=Counter)
    failures: set[str] = field(default_factory=set)  # Why files were left out.
    members: dict[int, Run] = field(default_factory=dict)  # The host and rank of each file, by its number.
    run: Run | None = None  # What all the files have in common.
    files: int = 0
    threads: int = 0
    timelines: int = 0
    duration: int = 0

    def _put(self, series: Series, rows: Table) -> None:
        tables, kind = self.tables.setdefault(series, {}), type(rows)
        tables[kind] = merged(
            kind.joined([tables[kind], rows]) if kind in tables else rows, series.quantity.form
        )

    def add(self, other: "Sum") -> None:
        """`other` stays as it is."""
        regions = interned(self.regions, other.regions)
        numbers = {
            "regions": regions,
            "locations": interned(self.locations, other.locations),
            "paths": _grafted(self.paths, other.paths, regions),
            "stacks": _grafted(self.stacks, other.stacks, regions),
        }
        for series, tables in other.tables.items():
            self.tables.setdefault(series, {})
            for rows in tables.values():
                self._put(series, renumbered(rows, numbers))
        for name, theirs in vars(other).items():
            if isinstance(theirs, Counter | set):
                getattr(self, name).update(theirs)
        for quantity, place in other.places.items():
            self.places[quantity] = min(place, self.places.get(quantity, place))
        self.run = _common(self.run, other.run) if self.run and other.run else self.run or other.run
        self.members |= other.members
        self.files += other.files
        self.threads += other.threads
        self.timelines += other.timelines
        self.duration = max(self.duration, other.duration)


def _rows(trace: Trace, table: type[Table], tracks: Ints, window: tuple[int, int]) -> tuple[Ints, Table]:
    if table in (FunctionSums, ArcSums):
        owners, rows = trace.totals(table)
        kept = np.isin(owners, tracks)
    else:
        owners, rows = totals_by_track(trace, table, tracks, *window)
        kept = rows.filled
    return owners[kept], rows.where(kept)


def _tree_numbers(known: Nodes, tree: Tree, used: Ints, regions: Ints, callers: bool) -> Ints:
    numbers = np.full(len(tree) + 1, NONE)
    if callers:
        part, places = tree.part(used)
        numbers[used] = _grafted(known, part.edges(), regions)[places]
    else:
        numbers[used] = _grafted(known, ((NONE, leaf) for leaf in tree.region[used].tolist()), regions)[:-1]
    return numbers


def _net_times(trace: Trace, series: dict[int, Series], scope: Scope, tables: _Tables) -> Tree:
    """Puts the times that a profile gives in place of those that were logged, and returns their tree.

    Each file has its own threads and its own calibration, so this cannot wait until they are added.
    """
    chosen = sorted(
        (track for track, each in series.items() if each.quantity.name == TIME),
        key=lambda track: -series[track].kind,
    )
    leaders = np.full(trace.thread_count, NONE)
    leaders[trace.track_rows.thread[chosen]] = chosen
    threads = np.flatnonzero(leaders != NONE).tolist()
    for track in leaders[threads].tolist():  # A thread may have counted all its calls.
        series[track] = series[track]._replace(kind=TrackKind.REGIONS)
    tables.pop(CountSums, None)
    times = call_times(trace, Selection(TIME, scope.start, scope.end, threads))
    owners, regions, calls, exclusive, waiting, estimated, inclusive = times.regions
    sums = RegionSums.of(
        region=regions, calls=calls, exclusive=exclusive, inclusive=inclusive, callees=0, longest=0
    )
    tables[RegionSums] = leaders[owners], sums
    tables[Waiting] = leaders[owners], Waiting.of(region=regions, waiting=waiting, estimated=estimated)
    if scope.callers:
        owners, paths, calls, exclusive, *_ = times.paths
        tables[PathSums] = leaders[owners], PathSums.of(path=paths, calls=calls, exclusive=exclusive)
    return times.tree


def _python_samples(trace: Trace, series: dict[int, Series], scope: Scope, tables: _Tables) -> Tree:
    """The same for the samples of throttled Python functions."""
    tree, (tracks, rows) = trace.stacks, tables[StackSums]
    if RegionKind.PYTHON not in trace.kinds[trace.throttled]:
        return tree
    parts, distinct = [], np.unique(tracks)
    for track in distinct.tolist():
        chosen = Selection(series[track].quantity.name, scope.start, scope.end, [trace.tracks[track].thread])
        tree, own = with_counted_python(trace, chosen, tree, rows.where(tracks == track).matrix)
        parts.append(StackSums(own[:3]))
    tables[StackSums] = distinct.repeat(np.array(list(map(len, parts)), np.int64)), StackSums.joined(parts)
    return tree


def _series(total: Sum, trace: Trace, scope: Scope) -> dict[int, Series]:
    """By track."""
    quantities = {
        index: Quantity(metric.name, metric.unit, metric.basis, metric.form, metric.scale)
        for index, metric in enumerate(trace.metrics)
        if not (metric.whole_run and scope.windowed)
    }
    total.having.update(quantities.values())
    total.places = {quantity: index for index, quantity in quantities.items()}
    chosen = (
        threads_numbered(trace, scope.tids, scope.ranks)
        if scope.tids or scope.ranks
        else range(trace.thread_count)
    )
    everyone = _owners(trace) if scope.threads else [EVERYONE] * trace.thread_count
    owners = {index: everyone[index] for index in chosen}
    total.threads = len(owners)
    total.tids = set(scope.tids) & {thread.tid for thread in trace.threads} if scope.tids else set()
    total.ranks = set(scope.ranks) & {thread.rank for thread in trace.threads} if scope.ranks else set()
    found = {}
    for index, track in enumerate(trace.tracks):
        if track.kind in METRIC_KINDS and track.metric in quantities and track.thread in owners:
            found[index] = series = Series(owners[track.thread], track.kind, quantities[track.metric])
            total.counts[series] += track.count
            total.tables[series] = {}
    return found


def sum_of(trace: Trace, scope: Scope) -> Sum:
    """The totals of one trace, before any filter or rule: those apply to the sum just as well."""
    if scope.windowed and not trace.has_timeline:
        raise TimeloomError(
            f"{trace.path} holds totals and no timeline, so it has no windows. Ask for the whole."
        )
    run = replace(trace.run, logged=trace.is_recording)
    run.counts = {} if scope.windowed or scope.tids or scope.ranks else run.counts
    total = Sum(run=run, files=1, timelines=int(trace.has_timeline), duration=trace.duration)
    total.notices.update(trace.notices)
    total.builds = {(module, build) for module, build in trace.run.build_ids.items() if build}
    total.twins = {build for build, paths in Counter(trace.run.build_ids.values()).items() if paths > 1}
    series, window = _series(total, trace, scope), Selection(start=scope.start, end=scope.end).window
    tables: _Tables = {}
    for table, (_, kinds) in TABLES.items():
        tracks = [track for track, each in series.items() if each.kind in kinds]
        if tracks and (scope.callers or table not in (PathSums, ArcSums)):
            tables[table] = _rows(trace, table, np.array(tracks), window if scope.windowed else (0, FOREVER))
    total.throttled = {trace.regions[index] for index in np.flatnonzero(trace.throttled).tolist()}
    trees = {"paths": trace.paths, "stacks": trace.stacks}
    if trace.is_recording and logged_time() in trace.metrics:
        trees["paths"] = _net_times(trace, series, scope, tables)
        total.tables |= {each: {} for each in series.values()}
    if StackSums in tables and trace.counted_calls:
        trees["stacks"] = _python_samples(trace, series, scope, tables)

    numbers = {"regions": interned(total.regions, trace.regions)}
    if PlaceSums in tables:
        used = np.setdiff1d(tables[PlaceSums][1].location, [NONE])
        numbers["locations"] = np.full(len(trace.locations) + 1, NONE)
        numbers["locations"][used] = interned(total.locations, (trace.locations[i] for i in used))[:-1]
    for table in tables.keys() & {PathSums, StackSums}:
        name, used = table.numbers[0].of, np.unique(tables[table][1].matrix[0])
        numbers[name] = _tree_numbers(
            getattr(total, name), trees[name], used, numbers["regions"], scope.callers
        )

    distinct: dict[Series, int] = {}
    labels = np.zeros(len(trace.tracks), np.int64)
    labels[list(series)] = interned(distinct, series.values())[:-1]
    for table, (owners, rows) in tables.items():
        order = np.argsort(labels[owners], kind="stable")
        parts = np.split(order, np.searchsorted(labels[owners[order]], range(1, len(distinct))))
        for each, places in zip(distinct, parts, strict=bool(distinct)):
            if part := rows.where(places):
                total._put(each, renumbered(part, numbers))
                if table in (RegionSums, StackSums, FunctionSums):
                    total.sizes[each.quantity] += int(
                        np.abs(getattr(part, TABLES[table][0][0])).sum(dtype=float)
                    )
                if table is ArcSums:
                    total.with_arcs[each.quantity] = 1
    return total
