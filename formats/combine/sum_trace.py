"""A sum of traces as a trace with no timeline. All is sorted, so the order of the terms leaves no mark."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path

import numpy as np

from timeloom.formats.base.arrays import Ints
from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.base.names import some
from timeloom.formats.base.scratch import scratch_folder
from timeloom.formats.base.units import counted
from timeloom.formats.build.writing import TraceWriter
from timeloom.formats.combine.sums import (
    TABLES,
    Nodes,
    Owner,
    OwningProcess,
    Quantity,
    Series,
    Sum,
    Waiting,
    interned,
    merged,
    renumbered,
)
from timeloom.formats.model import (
    FIXED_REGIONS,
    NONE,
    Lane,
    LaneKind,
    Metric,
    Notice,
    Process,
    Region,
    Track,
    TrackKind,
    Transfer,
    TransferKind,
)
from timeloom.formats.query.selection import Selection, module_name
from timeloom.formats.query.trace import Trace
from timeloom.formats.query.trees import Tree
from timeloom.formats.run import Run
from timeloom.formats.store.schema import AmountSums, ArcSums, CountSums, FunctionSums
from timeloom.formats.store.table import Table

SUMMED = "summed"  # The setting that says what a trace is the sum of.

_MOST_NAMED = 10
_MOST_ALIKE = 3


@dataclass(frozen=True)
class Windowed(Selection):
    """For a sum that was taken over this window, so that reports name it and call its counts estimates."""

    def is_whole(self, trace: Trace) -> bool:
        return False


def left_out(failures: set[str]) -> list[str]:
    """Sentences on the files that could not be read."""
    texts = [f"Left out: {failure}" for failure in sorted(failures)[:_MOST_NAMED]]
    more = len(failures) - len(texts)
    return texts + [f"Left out as well: {counted(more, 'more file')} that cannot be read."] * (more > 0)


def _regions(total: Sum) -> tuple[list[Region], Ints, dict[str, str]]:
    """The regions, their new numbers, and build IDs. Copies of one build are one module."""
    builds, homes = defaultdict(list), dict[str, str]()
    for module, build in sorted(total.builds):
        builds[module].append(build)
    sure = {module: found[0] for module, found in builds.items() if len(found) == 1}
    moves = {m: homes.setdefault(build, m) for m, build in sure.items() if build not in total.twins}
    moved = [replace(region, module=moves.get(region.module, region.module)) for region in total.regions]
    others = set(moved).difference(FIXED_REGIONS)
    ordered = [
        *FIXED_REGIONS,
        *sorted(others, key=lambda r: (r.name, r.module, r.file, r.line, r.symbol, r.kind)),
    ]
    return ordered, interned({region: index for index, region in enumerate(ordered)}, moved), sure


def _tree(nodes: Nodes, regions: Ints) -> tuple[Tree, Ints]:
    """In an order of its own, and the nodes' new numbers."""
    depths: list[int] = []
    for parent, _ in nodes:
        depths.append(0 if parent == NONE else depths[parent] + 1)
    parents, leaves = np.array(list(nodes), np.int64).reshape(-1, 2).T
    tree, places = Tree(parents, leaves, *np.array([depths, depths], np.int64)).regrouped(regions[leaves])
    return tree, np.append(places, NONE)


@dataclass
class _Metric:
    """Quantities that differ in scale alone."""

    members: list[Quantity]
    files: int
    name: str

    @property
    def scale(self) -> int:
        return math.lcm(*(member.scale for member in self.members))

    @property
    def traits(self) -> str:
        return ", ".join(self.members[0][1:4])


def _metrics(total: Sum) -> list[_Metric]:
    """Those that most files have come first, and keep their names."""
    groups = [list(group) for _, group in groupby(sorted(total.having), lambda quantity: quantity[:4])]
    metrics = [_Metric(group, sum(total.having[each] for each in group), group[0].name) for group in groups]
    metrics.sort(key=lambda metric: (-metric.files, min(total.places[each] for each in metric.members)))
    taken = set()
    for metric in metrics:
        if metric.name in taken:
            metric.name += f" ({metric.traits})"
        taken.add(metric.name)
        size = sum(total.sizes[each] * (metric.scale // each.scale) for each in metric.members)
        if max(size, metric.scale) >= 2**63:
            raise TimeloomError(f"the sum of {metric.name} does not fit in 64 bits. Sum fewer files at once.")
    return metrics


def _has_all_arcs(total: Sum, metric: _Metric) -> bool:
    return sum(total.with_arcs[each] for each in metric.members) in (0, metric.files)


def _caveats(total: Sum, metrics: list[_Metric]) -> Iterator[Notice]:
    for text in left_out(total.failures):
        yield Notice("unreadable_file", text, missing=True)
    for metric in metrics:
        if (name := metric.members[0].name) != metric.name:
            usual = next(other for other in metrics if other.name == name)
            yield Notice(
                "unlike_metrics",
                f"{name} is ({usual.traits}) in {counted(usual.files, 'file')} and ({metric.traits}) in "
                f"{metric.files:,}, which cannot be added. The latter is the metric {metric.name!r}.",
            )
        if not _has_all_arcs(total, metric):
            yield Notice(
                "partial_arcs", f"Only some files name callers for {metric.name}, so none are shown."
            )
    if partial := [f"{m.name} ({m.files:,})" for m in metrics if m.files < total.files]:
        yield Notice(
            "partial_metrics",
            f"Only some of the {total.files:,} files have these metrics, whose sums cover those alone: "
            f"{some(partial, _MOST_NAMED)}.",
        )
    builds = Counter(module for module, _ in total.builds)
    if rebuilt := sorted({module_name(module) for module, count in builds.items() if count > 1}):
        yield Notice(
            "several_builds",
            f"The files hold different builds of {', '.join(rebuilt[:_MOST_NAMED])}. Addresses do not match "
            "between builds, and a function that moved in its source has a row for each place.",
        )


def _notices(total: Sum, metrics: list[_Metric]) -> Iterator[tuple[Notice, int]]:
    """A notice whose wording differs from file to file is given a few times only."""
    for notice in _caveats(total, metrics):
        yield notice, 1
    ordered = sorted(total.notices, key=lambda notice: (notice.name, notice.missing, notice.text))
    for (name, missing), group in groupby(ordered, lambda notice: (notice.name, notice.missing)):
        alike = list(group)
        most = _MOST_NAMED if missing else _MOST_ALIKE
        yield from ((notice, total.notices[notice]) for notice in alike[:most])
        if more := len(alike[most:]):
            yield (
                Notice(name, "More notices like the last, which `timeloom info` gives: {count}.", missing),
                more,
            )


def _threads(writer: TraceWriter, owners: set[Owner]) -> dict[Owner, int]:
    """A sum has no lifetimes."""
    processes: dict[OwningProcess, Process] = {}
    threads = {}
    for owner in sorted(owners):
        if (own := owner.process) not in processes:
            process = processes[own] = writer.new_process(own.host, own.pid)
            numbers = (None if number == NONE else number for number in (own.rank, own.ppid, own.exit_status))
            process.rank, process.ppid, process.exit_status = numbers
            process.name, process.command = own.name, list(own.command)
        lane = None if owner.lane == NONE else Lane(LaneKind(owner.lane))
        threads[owner] = writer.new_thread(processes[own], owner.tid, lane)
        writer.threads[-1].name = owner.name
    return threads


def _tables(total: Sum, group: list[Series], scale: int, numbers: dict[str, Ints]) -> Iterator[Table]:
    for table, (costs, _) in TABLES.items():
        parts = []
        for series in (each for each in group if table in total.tables[each]):
            parts.append(rows := renumbered(total.tables[series][table], numbers))
            for name in costs:
                may_lack = (
                    table is ArcSums or name == "longest" or (table, name) == (FunctionSums, "inclusive")
                )
                figures = getattr(rows, name)
                figures[(figures != NONE) | (not may_lack)] *= scale // series.quantity.scale
        if parts:
            yield merged(table.joined(parts), group[0].quantity.form)


def _add_waiting(writer: TraceWriter, thread: int, rows: Waiting) -> None:
    """As a track of transfers, which move nothing: they say what was waiting, and what is an estimate."""
    regions, waits, guesses = rows.region.tolist(), rows.waiting.tolist(), rows.estimated.tolist()
    moved = [
        (writer.transfer(Transfer(kind, NONE, region)), time)
        for region, waiting, estimated in zip(regions, waits, guesses, strict=True)
        for kind, time in [(TransferKind.OFF_CPU, waiting)] + [(TransferKind.PROBE, 0)] * bool(estimated)
    ]
    writer.add_totals(len(writer.tracks), AmountSums.of_rows(moved))
    writer.tracks.append(Track(thread, TrackKind.TRANSFERS, NONE, len(moved), 0))


def _add_tracks(writer: TraceWriter, total: Sum, metrics: list[_Metric], numbers: dict[str, Ints]) -> None:
    metric_of = {member: index for index, metric in enumerate(metrics) for member in metric.members}
    threads = _threads(writer, {series.owner for series in total.tables})
    groups, uncounted, waits = defaultdict(list), set(), []
    for series, tables in total.tables.items():
        groups[threads[series.owner], series.kind, metric_of[series.quantity]].append(series)
        if isinstance(functions := tables.get(FunctionSums), FunctionSums) and NONE in functions.samples:
            uncounted.add(metric_of[series.quantity])
    for track, ((thread, kind, metric), group) in enumerate(sorted(groups.items())):
        writer.tracks.append(Track(thread, kind, metric, sum(total.counts[series] for series in group), 0))
        for rows in _tables(total, group, metrics[metric].scale, numbers):
            if isinstance(rows, FunctionSums) and metric in uncounted:
                rows.samples[:] = NONE  # They are known for all functions or for none.
            if isinstance(rows, Waiting):
                waits.append((thread, rows))
            elif not isinstance(rows, ArcSums) or _has_all_arcs(total, metrics[metric]):
                writer.add_totals(track, rows)
    # A function is marked as throttled even where the scope holds none of its counted calls.
    if writer.tracks and total.throttled:
        marked = np.unique(numbers["regions"][[total.regions[region] for region in total.throttled]])
        track = next((n for n, each in enumerate(writer.tracks) if each.kind == TrackKind.COUNTS), 0)
        writer.add_totals(track, CountSums.of(region=marked, calls=0))
    for thread, rows in waits:
        _add_waiting(writer, thread, rows)


def _write(writer: TraceWriter, total: Sum) -> None:
    metrics, (regions, renumbering, builds) = _metrics(total), _regions(total)
    for region in regions:
        writer.region(region)
    moved = dict(zip(total.regions, (regions[index] for index in renumbering), strict=False))
    places = {
        place: replace(place, user=place.user._replace(region=moved[place.user.region]))
        if place.user
        else place
        for place in total.locations
    }
    for place in sorted(places.values(), key=lambda p: (p.file, p.line, p.address, repr(p.user))):
        writer.location(place)
    numbers = {"regions": renumbering, "locations": interned(writer.locations, places.values())}
    writer.path_tree, numbers["paths"] = _tree(total.paths, renumbering)
    writer.stack_tree, numbers["stacks"] = _tree(total.stacks, renumbering)
    _add_tracks(writer, total, metrics, numbers)

    writer.drop_timeline()
    writer.duration, run = total.duration, total.run or Run()
    terms = {SUMMED: f"{counted(total.files, 'file')} with {counted(total.threads, 'thread')}"}
    settings = dict(sorted((run.settings | terms).items()))
    writer.run = replace(
        run, build_ids=builds, settings=settings, call_costs={}, summed_timelines=total.timelines
    )
    writer.metrics = [Metric(metric.name, *metric.members[0][1:4], metric.scale) for metric in metrics]
    for notice, count in _notices(total, metrics):
        writer.notices[notice] += count


def as_trace(total: Sum, name: Path) -> Trace:
    """A trace that goes when it is closed. Unlike a builder's, its call paths have no limit."""
    with scratch_folder() as folder:
        try:
            with TraceWriter(folder / "sum.h5") as writer:
                _write(writer, total)
        except OverflowError as error:
            raise TimeloomError(
                "a count in the sum does not fit in 64 bits. Sum fewer files at once."
            ) from error
        return Trace(folder / "sum.h5", name=name)
