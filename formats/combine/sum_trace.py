"""A sum of traces as a trace with no timeline. All is sorted, so the order of the terms leaves no mark."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path

import numpy as np

from timeloom.formats.base.arrays import Ints, no_rows
from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.base.names import some
from timeloom.formats.base.scratch import scratch_folder
from timeloom.formats.base.units import counted
from timeloom.formats.combine.sums import (
    TABLES,
    Nodes,
    Owner,
    Quantity,
    Series,
    Sum,
    interned,
    merged,
    renumbered,
)
from timeloom.formats.model import FIXED_REGIONS, NONE, Notice, Region, Run, TrackKind, Transfer, TransferKind
from timeloom.formats.query.selection import Selection, module_name
from timeloom.formats.query.trace import Trace
from timeloom.formats.query.trees import Tree, repeats
from timeloom.formats.store.records import location_record
from timeloom.formats.store.writer import StoreWriter

SUMMED = "summed"  # The setting that says what a trace is the sum of.
TIMELINES = "summed timelines"  # The setting that says how many of those had one.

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


def _tree(nodes: Nodes, regions: Ints) -> tuple[Ints, Ints]:
    """The stored table, and the nodes' new numbers."""
    depths: list[int] = []
    for parent, _ in nodes:
        depths.append(0 if parent == NONE else depths[parent] + 1)
    parents, leaves = np.array(list(nodes), np.int64).reshape(-1, 2).T
    depth, numbers = np.array(depths, np.int64), np.full(len(nodes) + 1, NONE)
    levels, size = [no_rows(3)], 0
    for number, level in enumerate(Tree(parents, leaves, depth, depth).levels()):
        keys = (numbers[parents[level]] + 1) << 32 | regions[leaves[level]]
        keys, places = np.unique(keys, return_inverse=True)
        numbers[level] = size + places
        size += keys.size
        levels.append(np.array([(keys >> 32) - 1, keys & 0xFFFFFFFF, np.full(keys.size, number)]))
    table = np.hstack(levels)
    return np.vstack([table, repeats(table[0], table[1])]), numbers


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


def _notices(total: Sum, metrics: list[_Metric]) -> Iterator[tuple[int, bool, str, str]]:
    """A notice whose wording differs from file to file is given a few times only."""
    for notice in _caveats(total, metrics):
        yield 1, notice.missing, notice.name, notice.text
    ordered = sorted(total.notices, key=lambda notice: (notice.name, notice.missing, notice.text))
    for (name, missing), group in groupby(ordered, lambda notice: (notice.name, notice.missing)):
        alike = list(group)
        most = _MOST_NAMED if missing else _MOST_ALIKE
        yield from ((total.notices[notice], missing, name, notice.text) for notice in alike[:most])
        if more := len(alike[most:]):
            yield more, missing, name, "More notices like the last, which `timeloom info` gives: {count}."


def _threads(owners: list[Owner]) -> Iterator[tuple[int | str, ...]]:
    """A process is known by host and pid, which ranks in containers may share. A sum has no lifetimes."""
    ranks = Counter(process[:2] for process in {(owner.host, owner.pid, owner.rank) for owner in owners})
    for host, rank, pid, tid, name in owners:
        shared = ranks[host, pid] > 1 and rank != NONE
        yield pid, tid, rank, 0, 0, f"{host} (rank {rank})".lstrip() if shared else host, name


def _table(total: Sum, name: str, group: list[Series], scale: int, numbers: dict[str, Ints]) -> Ints | None:
    parts = []
    for series in group:
        if name in total.tables[series]:
            parts.append(rows := renumbered(name, total.tables[series][name], numbers))
            for column in TABLES[name].costs:
                may_lack = name == "arcs" or (name, column) in (("functions", 2), ("regions", 5))
                rows[column, (rows[column] != NONE) | (not may_lack)] *= scale // series.quantity.scale
    return merged(name, np.hstack(parts), group[0].quantity.form) if parts else None


def _write_waiting(store: StoreWriter, waits: list[tuple[int, Ints]], tracks: list[tuple[int, ...]]) -> None:
    """Adds tracks of transfers, which move nothing: they say what was waiting, and what is an estimate."""
    transfers: dict[Transfer, int] = {}
    for thread, rows in waits:
        moved = []
        for region, waiting, estimated in rows.T.tolist():
            for kind, time in [(TransferKind.OFF_CPU, waiting)] + [(TransferKind.PROBE, 0)] * bool(estimated):
                moved.append(
                    (len(tracks), transfers.setdefault(Transfer(kind, NONE, region), len(transfers)), time)
                )
        store.write("totals/moved", moved)
        tracks.append((thread, TrackKind.TRANSFERS, NONE, len(moved), 0))
    store.write("transfers", transfers)


def _write_tracks(store: StoreWriter, total: Sum, metrics: list[_Metric], numbers: dict[str, Ints]) -> None:
    metric_of = {member: index for index, metric in enumerate(metrics) for member in metric.members}
    owners = {owner: index for index, owner in enumerate(sorted({series.owner for series in total.tables}))}
    groups, uncounted = defaultdict(list), set()
    for series, tables in total.tables.items():
        groups[owners[series.owner], series.kind, metric_of[series.quantity]].append(series)
        if "functions" in tables and NONE in tables["functions"][4]:
            uncounted.add(metric_of[series.quantity])
    tracks: list[tuple[int, ...]] = []
    waits = []
    for track, (key, group) in enumerate(sorted(groups.items())):
        tracks.append((*key, sum(total.counts[series] for series in group), 0))
        metric = metrics[key[2]]
        for name in TABLES:
            rows = _table(total, name, group, metric.scale, numbers)
            if rows is not None and name == "waiting":
                waits.append((key[0], rows))
            elif rows is not None and (name != "arcs" or _has_all_arcs(total, metric)):
                if name == "functions" and key[2] in uncounted:
                    rows[4] = NONE  # Samples are known for all functions or for none.
                store.append(f"totals/{name}", np.vstack([np.full(rows.shape[1], track), rows]))
    # A function is marked as throttled even where the scope holds none of its counted calls.
    if tracks and total.throttled:
        marked = np.unique(numbers["regions"][[total.regions[region] for region in total.throttled]])
        track = next((n for n, row in enumerate(tracks) if row[1] == TrackKind.COUNTS), 0)
        store.append("totals/unlogged", np.array([0 * marked + track, marked, 0 * marked + NONE, 0 * marked]))
    _write_waiting(store, waits, tracks)
    store.write("tracks", tracks)
    store.write("threads", _threads(list(owners)))


def _write(store: StoreWriter, total: Sum) -> None:
    run, metrics = total.run or Run(), _metrics(total)
    regions, renumbering, builds = _regions(total)
    places = sorted(
        total.locations, key=lambda place: (place.file, place.line, place.address, repr(place.user))
    )
    numbers = {
        "regions": renumbering,
        "locations": interned({place: index for index, place in enumerate(places)}, total.locations),
    }
    for name, nodes in (("paths", total.paths), ("stacks", total.stacks)):
        table, numbers[name] = _tree(nodes, renumbering)
        store.append(name, table)
    _write_tracks(store, total, metrics, numbers)

    store.describe({key: getattr(run, key) for key in ("host", "system", "started", "exit_status")})
    store.describe({"duration": total.duration, "timeline": 0})
    store.write("command", [(word,) for word in run.command])
    terms = f"{counted(total.files, 'file')} with {counted(total.threads, 'thread')}"
    store.write("settings", sorted((run.settings | {SUMMED: terms, TIMELINES: str(total.timelines)}).items()))
    store.write("modules", builds.items())
    store.write("notices", _notices(total, metrics))
    store.write("metrics", [(metric.scale, metric.name, *metric.members[0][1:4]) for metric in metrics])
    store.write("regions", [(r.line, r.kind, r.name, r.symbol, r.module, r.file) for r in regions])
    store.write(
        "locations",
        [location_record(place, lambda user: renumbering[total.regions[user]]) for place in places],
    )
    store.finish()


def as_trace(total: Sum, name: Path) -> Trace:
    """A trace that goes when it is closed. Unlike a builder's, its call paths have no limit."""
    with scratch_folder() as folder:
        with closing(StoreWriter(path := folder / "sum.h5", path)) as store:
            try:
                _write(store, total)
            except OverflowError as error:
                raise TimeloomError(
                    "a count in the sum does not fit in 64 bits. Sum fewer files at once."
                ) from error
        return Trace(path, name=name)
