"""An open trace: what it defines, with each table read when it is first needed."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self, TypeVar, cast, get_args

import numpy as np

from timeloom.formats.base.arrays import FOREVER, Flags, Ints
from timeloom.formats.base.errors import TimeloomError, UnknownFormatError
from timeloom.formats.base.masking import masked_command
from timeloom.formats.model import (
    FIXED_REGIONS,
    METRIC_KINDS,
    NONE,
    TIME,
    UNLOGGED,
    Basis,
    Counter,
    Form,
    Location,
    Metric,
    Notice,
    Region,
    RegionKind,
    Run,
    Thread,
    Track,
    TrackKind,
    TransferKind,
)
from timeloom.formats.query.index import Index
from timeloom.formats.query.trees import Tree
from timeloom.formats.spool import uprobe_file
from timeloom.formats.store.layers import LayeredFile
from timeloom.formats.store.reader import StoreReader
from timeloom.formats.store.records import stored_location
from timeloom.formats.store.schema import SIGNATURE

_Value = TypeVar("_Value")

_FORMS = {
    TrackKind.REGIONS: ("calls",),
    TrackKind.COUNTS: ("calls",),
    TrackKind.SAMPLES: ("samples", "weights"),
    TrackKind.FUNCTIONS: ("functions", "maxima"),
}
_TOTALLED = {
    "regions": (TrackKind.REGIONS, TrackKind.COUNTS, TrackKind.STATES, TrackKind.MARKS),
    "paths": (TrackKind.REGIONS, TrackKind.COUNTS),
    "unlogged": (TrackKind.COUNTS,),
    "moved": (TrackKind.TRANSFERS, TrackKind.OFF_CPU),
    "stacks": (TrackKind.SAMPLES,),
    "places": (TrackKind.SAMPLES,),
}


_RARELY_TRUNCATED = 0.05  # Of the samples.


def _losses_first(notices: Iterable[Notice]) -> list[Notice]:
    return sorted(notices, key=lambda notice: not notice.missing)


def _with_inlining(region: Region) -> Region:
    """Format 1 has no kind for an inlined function, but gives only those a file and no line."""
    inlined = region.kind == RegionKind.NATIVE and region.symbol and "/" in region.file and not region.line
    return replace(region, kind=RegionKind.INLINED) if inlined else region


def is_trace(path: Path) -> bool:
    """Whether the file is a trace, or may have been one."""
    try:
        with path.open("rb") as file:
            if file.read(len(SIGNATURE)) != SIGNATURE:
                return False
        StoreReader(path).close()
    except OSError:
        return False
    except TimeloomError as error:
        return not isinstance(error, UnknownFormatError)
    return True


class Trace:
    """Several threads may query one trace at once."""

    def __init__(self, path: Path | str, name: Path | None = None, file: LayeredFile | None = None) -> None:
        """`name` is the file that users know it by, if it was imported. `file` is a snapshot of `path`."""
        self.path = name or Path(path)
        self.store = StoreReader(Path(path), file)
        self.duration = self.store.duration
        self.has_timeline = self.store.has_timeline
        self._totals: dict[str, Ints] = {}
        self._remembered: dict[str, tuple[object, Any]] = {}

    def remembered(self, topic: str, key: object, make: Callable[[], _Value]) -> _Value:
        """What `make` gives. The latest of each topic is kept for as long as its key is asked for."""
        kept = self._remembered.get(topic)
        if kept is None or kept[0] != key:
            kept = self._remembered[topic] = key, make()
        return cast(_Value, kept[1])

    def close(self) -> None:
        self._remembered.clear()
        self.store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @cached_property
    def run(self) -> Run:
        store = self.store
        return Run(
            command=masked_command([word for (word,) in store.records("command")]),
            host=store.text("host"),
            system=store.text("system"),
            started=store.number("started"),
            exit_status=store.number("exit_status"),
            build_ids=dict(store.records("modules")),
            settings=dict(store.records("settings")),
            call_costs={name: picoseconds / 1000 for picoseconds, name in store.records("call_costs")},
        )

    @cached_property
    def regions(self) -> list[Region]:
        records = self.store.records("regions")
        kinds = {kind.value: kind for kind in RegionKind}
        regions = [Region(*texts, line=line, kind=kinds[kind]) for line, kind, *texts in records]  # type: ignore[misc]
        self.store.check(tuple(regions[: len(FIXED_REGIONS)]) == FIXED_REGIONS, "regions are missing")
        if self.store.version == 1:
            regions = list(map(_with_inlining, regions))
        return regions + [UNLOGGED] * (self.is_recording and UNLOGGED not in regions)

    @cached_property
    def kinds(self) -> Ints:
        """Each region's RegionKind."""
        return np.array([region.kind for region in self.regions], np.int64)

    @property
    def is_recording(self) -> bool:
        """Whether timeloom logged its calls, and so knows its threads' whole time."""
        settings = self.run.settings
        logs = "calls" in settings or uprobe_file.SETTING in settings or bool(self.run.call_costs)
        return logs and "imported from" not in settings

    @cached_property
    def locations(self) -> list[Location]:
        return [stored_location(record, self.regions) for record in self.store.records("locations")]

    @cached_property
    def threads(self) -> list[Thread]:
        threads = [
            Thread(host, pid, tid, name, None if rank == NONE else rank, start, end)
            for pid, tid, rank, start, end, host, name in self.store.records("threads")
        ]
        self.store.check(all(each.start <= each.end for each in threads), "a thread ends before it starts")
        if self.has_timeline:  # In a sum, threads with one id may differ in name.
            ids = {(each.host, each.pid, each.tid) for each in threads}
            self.store.check(len(ids) == len(threads), "two threads have one id")
        return threads

    @cached_property
    def lifetimes(self) -> Ints:
        """Each thread's start and end."""
        return np.array([(thread.start, thread.end) for thread in self.threads], np.int64).reshape(-1, 2).T

    @cached_property
    def metrics(self) -> list[Metric]:
        metrics = [Metric(*texts, scale=scale) for scale, *texts in self.store.records("metrics")]  # type: ignore[misc]
        self.store.check(all(m.basis in get_args(Basis) for m in metrics), "a metric has no known basis")
        self.store.check(
            all(m.form in get_args(Form) and m.scale > 0 for m in metrics), "a metric has no known form"
        )
        self.store.check(len({m.name for m in metrics}) == len(metrics), "two metrics have one name")
        return metrics

    @cached_property
    def counters(self) -> list[Counter]:
        return [Counter(name, unit, bool(grows)) for grows, name, unit in self.store.records("counters")]

    @cached_property
    def default_metric(self) -> Metric | None:
        """`time`, unless all that was logged is wrapped library calls."""
        ranked = sorted(self.metrics, key=lambda metric: metric.name != TIME)
        ranked = [metric for metric in ranked if not metric.whole_run] or ranked
        if ranked[1:] and ranked[0].name == TIME and RegionKind.LIBRARY in self.kinds:
            own = ~np.isin(self.kinds, (RegionKind.LIBRARY, RegionKind.ARTIFICIAL))
            if not own[self.logged].any():
                return min(ranked[1:], key=lambda metric: metric.basis != "sampled")
        return ranked[0] if ranked else None

    @cached_property
    def cpu_metric(self) -> Metric | None:
        """The sampled metric that says best where threads ran: a clock if there is one, or else cycles."""
        steady = [m for m in self.metrics if m.form == "samples" and m.basis != "exact" and m.follows_time]
        return min(steady, key=lambda metric: metric.unit != "ns", default=None)

    @cached_property
    def track_rows(self) -> Ints:
        """The table of tracks, for choosing among thousands at once."""
        rows = self.store.rows("tracks")
        _, kinds, metrics, counts, _ = rows
        for kind, forms in _FORMS.items():
            fitting = [index for index, metric in enumerate(self.metrics) if metric.form in forms]
            self.store.check(np.isin(metrics[kinds == kind], fitting).all(), "a track has a wrong metric")
        self.store.check_range(metrics[kinds == TrackKind.COUNTER], 0, len(self.counters), "counter")
        if self.has_timeline:
            self.store.check_range(counts, 0, FOREVER, "track's size")
        else:
            self.store.check(
                np.isin(kinds, (*METRIC_KINDS, TrackKind.TRANSFERS)).all(), "a track needs a timeline"
            )
        return rows

    @cached_property
    def tracks(self) -> list[Track]:
        return [Track(thread, TrackKind(kind), *rest) for thread, kind, *rest in self.track_rows.T.tolist()]

    @property
    def events(self) -> int:
        """The enters and leaves that were logged."""
        _, kind, _, count, _ = self.track_rows
        return int(count[kind == TrackKind.REGIONS].sum())

    @property
    def counted_calls(self) -> int:
        """The calls that were counted and not logged."""
        _, kind, _, count, _ = self.track_rows
        return int(count[kind == TrackKind.COUNTS].sum())

    @property
    def samples(self) -> int:
        """Events that are read together share their samples, so those count once."""
        _, kind, metric, count, _ = self.track_rows
        counting = [index for index, each in enumerate(self.metrics) if each.form != "weights"]
        sampled = np.isin(kind, (TrackKind.SAMPLES, TrackKind.FUNCTIONS)) & np.isin(metric, counting)
        counts = np.bincount(metric[sampled], count[sampled])
        if (how := self.run.settings.get("sampled events")) == "independent":
            return int(counts.sum())
        clock = np.array([bool(how) and each.unit == "ns" for each in self.metrics], np.bool_)[: counts.size]
        return int(counts[clock].sum() + counts[~clock].max(initial=0))

    @property
    def links(self) -> int:
        return int(self.link_index[0].sum())

    @cached_property
    def link_index(self) -> Ints:
        """For each block of links, their number, and the earliest and the latest of their times."""
        return self.store.rows("link_blocks")

    @cached_property
    def notices(self) -> dict[Notice, int]:
        records = self.store.records("notices")
        return {Notice(name, text, bool(missing)): count for count, missing, name, text in records}

    @property
    def remarks(self) -> list[str]:
        """All the notices as sentences, losses first."""
        return [notice.sentence(self.notices[notice]) for notice in _losses_first(self.notices)]

    @property
    def warnings(self) -> list[str]:
        """Those that could change a conclusion."""
        rare = _RARELY_TRUNCATED * self.samples
        return [
            notice.sentence(self.notices[notice])
            for notice in _losses_first(self.notices)
            if not notice.routine
            and (notice.name != "stacks-truncated" or self.notices[notice] > max(1, rare))
        ]

    @property
    def complete(self) -> bool:
        return not any(notice.missing for notice in self.notices)

    @cached_property
    def throttled(self) -> Flags:
        """For each region, whether some of its calls were counted and not logged."""
        regions = self.totals("unlogged")[1]
        return np.bincount(regions, minlength=len(self.regions)) > 0

    @cached_property
    def logged(self) -> Flags:
        """For each region, whether it has calls, logged or counted."""
        tracks, regions = self.totals("regions")[:2]
        called = np.isin(self.track_rows[1, tracks], (TrackKind.REGIONS, TrackKind.COUNTS))
        return np.bincount(regions[called], minlength=len(self.regions)) > 0

    @cached_property
    def probed(self) -> Flags:
        """For each region, whether uprobes logged it."""
        listed = self.run.settings.get(uprobe_file.SETTING)
        names = set(listed.split(uprobe_file.SEPARATOR)) if listed else set()
        return np.array(
            [region.kind == RegionKind.NATIVE and region.name in names for region in self.regions]
        )

    @cached_property
    def transfers(self) -> Ints:
        """The columns of a Transfer."""
        rows = self.store.rows("transfers")
        counted = rows[0] == TransferKind.COUNTED
        self.store.check((rows[4, counted] != NONE).all(), "a transfer has no function")
        return rows

    def _tree(self, table: str) -> Tree:
        parent, region, depth, recursive = self.store.rows(table)
        self.store.check((parent < np.arange(parent.size)).all(), "a path has no parent")
        self.store.check((depth == np.append(depth, NONE)[parent] + 1).all(), "a path has the wrong depth")
        return Tree(parent, region, depth, recursive)

    @cached_property
    def paths(self) -> Tree:
        """The call paths of the logged events."""
        return self._tree("paths")

    @cached_property
    def stacks(self) -> Tree:
        """The paths of the samples."""
        return self._tree("stacks")

    @cached_property
    def index(self) -> Index:
        return Index(self.store, self.track_rows)

    def totals(self, name: str) -> Ints:
        """A summary of each whole track, with the track as its first column."""
        if name not in self._totals:
            rows = self.store.rows(f"totals/{name}")
            if self.has_timeline and name in _TOTALLED:  # An absent table would pass for an empty one.
                _, kinds, _, counts, _ = self.track_rows
                lacking = np.isin(kinds, _TOTALLED[name]) & (counts > 0)
                lacking[rows[0]] = False
                self.store.check(not lacking.any(), f"rows of totals/{name} are missing")
            self._totals[name] = rows
        return self._totals[name]
