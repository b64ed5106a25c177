"""The totals of a trace as an object that can be pickled, and added to others in any order."""

from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeVar

import numpy as np

from timeloom.formats.base.arrays import FOREVER, Ints, no_rows, sum_by_key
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
    Run,
    TrackKind,
    logged_time,
)
from timeloom.formats.profiles.functions import sum_known
from timeloom.formats.profiles.net_time import call_times
from timeloom.formats.profiles.python_samples import with_counted_python
from timeloom.formats.profiles.totals import totals_by_track
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace
from timeloom.formats.query.trees import Tree

_Key = TypeVar("_Key", bound=Hashable)
Nodes = dict[tuple[int, int], int]  # A tree: each node's index, by its parent and its region.


class Table(NamedTuple):
    keys: tuple[str, ...]  # What its leading columns are indices of.
    costs: tuple[int, ...]  # The columns that are in the metric's unit.
    kinds: tuple[TrackKind, ...]  # The tracks that have it.


TABLES = {
    "regions": Table(("regions",), (2, 3, 5), (TrackKind.REGIONS, TrackKind.COUNTS)),
    "paths": Table(("paths",), (2,), (TrackKind.REGIONS, TrackKind.COUNTS)),
    "unlogged": Table(("regions", "regions"), (), (TrackKind.COUNTS,)),
    # Its columns are the time, and whether it is estimated.
    "waiting": Table(("regions",), (), (TrackKind.REGIONS,)),
    "stacks": Table(("stacks",), (2,), (TrackKind.SAMPLES,)),
    "places": Table(("regions", "locations"), (3,), (TrackKind.SAMPLES, TrackKind.FUNCTIONS)),
    "functions": Table(("regions",), (1, 2), (TrackKind.FUNCTIONS,)),
    "arcs": Table(("regions", "regions"), (2, 3), (TrackKind.FUNCTIONS,)),
}


class Quantity(NamedTuple):
    """A metric. Figures are added only where all of this agrees."""

    name: str
    unit: str
    basis: Basis
    form: Form
    scale: int


class Owner(NamedTuple):
    """A thread. `rank` is NONE where it has none."""

    host: str
    rank: int
    pid: int
    tid: int
    name: str


EVERYONE = Owner("", NONE, 0, 0, "all threads")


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
    threads: bool = False  # Whether threads stay apart, which makes the sum grow with their number.
    callers: bool = True  # Without them there are no inclusive samples, paths, filters or folds.

    @property
    def windowed(self) -> bool:
        return self.start is not None or self.end is not None


def merged(name: str, rows: Ints, form: Form) -> Ints:
    """One row for each key. A sum with an unknown term is unknown."""
    keys = len(TABLES[name].keys)
    if name == "functions" and form == "maxima":
        rows = sum_by_key(np.vstack([rows[0], rows[1:] - NONE]), maxima=4)  # Its maxima begin at 0.
        rows[1:] += NONE
        return rows
    if name in ("functions", "arcs"):
        sums = sum_known(rows, keys)
        if name == "functions":  # An exclusive cost is always known, even one of -1.
            sums[1] = sum_by_key(rows[:2])[1]
        return sums
    return sum_by_key(rows, keys, maxima=name == "regions")


def renumbered(name: str, rows: Ints, numbers: dict[str, Ints]) -> Ints:
    """Each array in `numbers` ends in NONE, so that NONE stays NONE."""
    rows = rows.copy()
    for column, kind in enumerate(TABLES[name].keys):
        rows[column] = numbers[kind][rows[column]]
    return rows


def interned(known: dict[_Key, int], keys: Iterable[_Key]) -> Ints:
    return np.array([*(known.setdefault(key, len(known)) for key in keys), NONE], np.int64)


def _grafted(known: Nodes, nodes: Iterable[tuple[int, int]], regions: Ints) -> Ints:
    found: list[int] = []
    new = regions.tolist()
    for parent, region in nodes:
        found.append(known.setdefault((NONE if parent == NONE else found[parent], new[region]), len(known)))
    return np.array([*found, NONE], np.int64)


def _nodes(tree: Tree) -> Iterable[tuple[int, int]]:
    return zip(tree.parent.tolist(), tree.region.tolist(), strict=True)


def _common(one: Run, other: Run) -> Run:
    starts = [run.started for run in (one, other) if run.started is not None]
    # This setting says that a profile may hold estimates, so it stays where the ways of logging differ.
    calls = {"calls": "logged in several ways"} if "calls" in one.settings | other.settings else {}
    return Run(
        command=one.command if one.command == other.command else [],
        host=one.host * (one.host == other.host),
        system=one.system * (one.system == other.system),
        started=min(starts, default=None),
        exit_status=one.exit_status if one.exit_status == other.exit_status else None,
        settings=calls | dict(one.settings.items() & other.settings.items()),
    )


@dataclass
class Sum:
    """Only the indices depend on the order of the terms, and `as_trace` sorts those."""

    regions: dict[Region, int] = field(default_factory=dict)
    locations: dict[Location, int] = field(default_factory=dict)
    paths: Nodes = field(default_factory=dict)
    stacks: Nodes = field(default_factory=dict)
    tables: dict[Series, dict[str, Ints]] = field(default_factory=dict)
    counts: Counter[Series] = field(default_factory=Counter)  # Events, samples or counted calls.
    sizes: Counter[Quantity] = field(default_factory=Counter)  # Of all exclusive costs, which cannot wrap.
    having: Counter[Quantity] = field(default_factory=Counter)  # Files.
    with_arcs: Counter[Quantity] = field(default_factory=Counter)
    places: dict[Quantity, int] = field(default_factory=dict)  # The earliest among a file's metrics.
    throttled: set[Region] = field(default_factory=set)
    builds: set[tuple[str, str]] = field(default_factory=set)  # A module and its build ID.
    twins: set[str] = field(default_factory=set)  # Build IDs that one file has under two paths.
    tids: set[int] = field(default_factory=set)  # Those of the scope that were found.
    notices: Counter[Notice] = field(default_factory=Counter)
    failures: set[str] = field(default_factory=set)  # Why files were left out.
    members: dict[int, Run] = field(default_factory=dict)  # The host and rank of each file, by its number.
    run: Run | None = None  # What all the files have in common.
    files: int = 0
    threads: int = 0
    timelines: int = 0
    duration: int = 0

    def _put(self, series: Series, name: str, rows: Ints) -> None:
        tables = self.tables.setdefault(series, {})
        rows = np.hstack([tables[name], rows]) if name in tables else rows
        tables[name] = merged(name, rows, series.quantity.form)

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
            for name, rows in tables.items():
                self._put(series, name, renumbered(name, rows, numbers))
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


def _rows(trace: Trace, name: str, tracks: Ints, window: tuple[int, int]) -> Ints:
    """Led by their track."""
    if name == "waiting":
        return no_rows(4)
    if name not in ("functions", "arcs"):
        rows = totals_by_track(trace, name, tracks, *window)
        figures = rows[1 + len(TABLES[name].keys) : 5]  # A longest call alone does not make a row.
        return rows[:, figures.any(axis=0)]
    rows = trace.totals(name)
    return rows[:, np.isin(rows[0], tracks)]


def _tree_numbers(known: Nodes, tree: Tree, used: Ints, regions: Ints, callers: bool) -> Ints:
    numbers = np.full(len(tree) + 1, NONE)
    if callers:
        part, places = tree.part(used)
        numbers[used] = _grafted(known, _nodes(part), regions)[places]
    else:
        numbers[used] = _grafted(known, ((NONE, leaf) for leaf in tree.region[used].tolist()), regions)[:-1]
    return numbers


def _net_times(trace: Trace, series: dict[int, Series], scope: Scope, tables: dict[str, Ints]) -> Tree:
    """Puts the times that a profile gives in place of those that were logged, and returns their tree.

    Each file has its own threads and its own calibration, so this cannot wait until they are added.
    """
    chosen = sorted(
        (track for track, each in series.items() if each.quantity.name == TIME),
        key=lambda track: -series[track].kind,
    )
    leaders = np.full(len(trace.threads), NONE)
    leaders[trace.track_rows[0, chosen]] = chosen
    threads = np.flatnonzero(leaders != NONE).tolist()
    for track in leaders[threads].tolist():  # A thread may have counted all its calls.
        series[track] = series[track]._replace(kind=TrackKind.REGIONS)
    tables.pop("unlogged", None)
    times = call_times(trace, Selection(TIME, scope.start, scope.end, threads))
    owners, regions, calls, exclusive, waiting, estimated, inclusive = times.regions
    tables["regions"] = np.array(
        [leaders[owners], regions, calls, exclusive, inclusive, 0 * calls, 0 * calls]
    )
    tables["waiting"] = np.array([leaders[owners], regions, waiting, estimated])
    if scope.callers:
        tables["paths"] = np.vstack([leaders[times.paths[0]], times.paths[1:4]])
    return times.tree


def _python_samples(trace: Trace, series: dict[int, Series], scope: Scope, tables: dict[str, Ints]) -> Tree:
    """The same for the samples of throttled Python functions."""
    tree, parts, rows = trace.stacks, [no_rows(4)], tables["stacks"]
    if RegionKind.PYTHON not in trace.kinds[trace.throttled]:
        return tree
    for track in np.unique(rows[0]).tolist():
        chosen = Selection(series[track].quantity.name, scope.start, scope.end, [trace.tracks[track].thread])
        tree, own = with_counted_python(trace, chosen, tree, rows[1:, rows[0] == track])
        parts.append(np.vstack([np.full(own.shape[1], track), own[:3]]))
    tables["stacks"] = np.hstack(parts)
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
    owners = {
        index: Owner(t.host, NONE if t.rank is None else t.rank, t.pid, t.tid, t.name)
        for index, t in enumerate(trace.threads)
        if t.tid in scope.tids or not scope.tids
    }
    total.threads, total.tids = len(owners), {owner.tid for owner in owners.values()} & set(scope.tids)
    found = {}
    for index, track in enumerate(trace.tracks):
        if track.kind in METRIC_KINDS and track.metric in quantities and track.thread in owners:
            owner = owners[track.thread] if scope.threads else EVERYONE
            found[index] = series = Series(owner, track.kind, quantities[track.metric])
            total.counts[series] += track.count
            total.tables[series] = {}
    return found


def sum_of(trace: Trace, scope: Scope) -> Sum:
    """The totals of one trace, before any filter or rule: those apply to the sum just as well."""
    if scope.windowed and not trace.has_timeline:
        raise TimeloomError(
            f"{trace.path} holds totals and no timeline, so it has no windows. Ask for the whole."
        )
    run = (
        replace(trace.run, settings={"calls": "logged"} | trace.run.settings)
        if trace.is_recording
        else trace.run
    )
    total = Sum(run=run, files=1, timelines=int(trace.has_timeline), duration=trace.duration)
    total.notices.update(trace.notices)
    total.builds = {(module, build) for module, build in trace.run.build_ids.items() if build}
    total.twins = {build for build, count in Counter(trace.run.build_ids.values()).items() if count > 1}
    series, window = _series(total, trace, scope), Selection(start=scope.start, end=scope.end).window
    tables = {}
    for name, table in TABLES.items():
        tracks = [track for track, each in series.items() if each.kind in table.kinds]
        if tracks and (scope.callers or name not in ("paths", "arcs")):
            tables[name] = _rows(trace, name, np.array(tracks), window if scope.windowed else (0, FOREVER))
    total.throttled = {trace.regions[index] for index in np.flatnonzero(trace.throttled).tolist()}
    trees = {"paths": trace.paths, "stacks": trace.stacks}
    if trace.is_recording and logged_time() in trace.metrics:
        trees["paths"] = _net_times(trace, series, scope, tables)
        total.tables |= {each: {} for each in series.values()}
    if "stacks" in tables and trace.counted_calls:
        trees["stacks"] = _python_samples(trace, series, scope, tables)

    numbers = {"regions": interned(total.regions, trace.regions)}
    if "places" in tables:
        used = np.setdiff1d(tables["places"][2], [NONE])
        numbers["locations"] = np.full(len(trace.locations) + 1, NONE)
        numbers["locations"][used] = interned(total.locations, (trace.locations[i] for i in used))[:-1]
    for name in tables.keys() & {"paths", "stacks"}:
        used = np.unique(tables[name][1])
        numbers[name] = _tree_numbers(
            getattr(total, name), trees[name], used, numbers["regions"], scope.callers
        )

    distinct: dict[Series, int] = {}
    labels = np.zeros(len(trace.tracks), np.int64)
    labels[list(series)] = interned(distinct, series.values())[:-1]
    for name, rows in tables.items():
        rows = rows[:, np.argsort(labels[rows[0]], kind="stable")]
        parts = np.split(rows[1:], np.searchsorted(labels[rows[0]], range(1, len(distinct))), axis=1)
        for each, part in zip(distinct, parts, strict=bool(distinct)):
            if part.size:
                total._put(each, name, renumbered(name, part, numbers))
                if name in ("regions", "stacks", "functions"):
                    total.sizes[each.quantity] += int(np.abs(part[TABLES[name].costs[0]]).sum(dtype=float))
                if name == "arcs":
                    total.with_arcs[each.quantity] = 1
    return total
