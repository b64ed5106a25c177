"""An open trace: what it defines, with each table read when it is first needed."""

from collections.abc import Callable, Iterable
from functools import cached_property
from pathlib import Path
from typing import Any, Self, TypeVar, cast, get_args

import numpy as np
from numpy.typing import NDArray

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
    Lane,
    LaneKind,
    Location,
    Metric,
    Notice,
    Process,
    Region,
    RegionKind,
    Site,
    Thread,
    Track,
    TrackKind,
    TransferKind,
    main_threads,
)
from timeloom.formats.query.index import Index
from timeloom.formats.query.trees import Tree
from timeloom.formats.run import EventCount, Run
from timeloom.formats.store import schema, version1
from timeloom.formats.store.layers import LayeredFile
from timeloom.formats.store.reader import StoreReader
from timeloom.formats.store.schema import SIGNATURE, CountSums, RegionSums
from timeloom.formats.store.table import Table

_Value = TypeVar("_Value")
_Table = TypeVar("_Table", bound=Table)

_FORMS = {
    TrackKind.REGIONS: ("calls",),
    TrackKind.COUNTS: ("calls",),
    TrackKind.SAMPLES: ("samples", "weights"),
    TrackKind.FUNCTIONS: ("functions", "maxima"),
}
_TOTALLED: dict[type[Table], tuple[TrackKind, ...]] = {
    RegionSums: (TrackKind.REGIONS, TrackKind.COUNTS, TrackKind.STATES, TrackKind.MARKS),
    schema.PathSums: (TrackKind.REGIONS, TrackKind.COUNTS),
    CountSums: (TrackKind.COUNTS,),
    schema.AmountSums: (TrackKind.TRANSFERS, TrackKind.OFF_CPU),
    schema.StackSums: (TrackKind.SAMPLES,),
    schema.PlaceSums: (TrackKind.SAMPLES,),
}


_RARELY_TRUNCATED = 0.05  # Of the samples.


def _losses_first(notices: Iterable[Notice]) -> list[Notice]:
    return sorted(notices, key=lambda notice: not notice.missing)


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
        self._totals: dict[type[Table], tuple[Ints, Any]] = {}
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

    def _pairs(self, table: type[Table], key: str, value: str) -> dict[str, Any]:
        columns = self.store.columns(table)
        return dict(zip(columns[key], columns[value], strict=True))

    @cached_property
    def run(self) -> Run:
        store, counts = self.store, self.store.columns(schema.EventCounts)
        run = Run(
            command=masked_command(store.columns(schema.Command)["word"]),
            build_ids=self._pairs(schema.Modules, "path", "build_id"),
            settings=self._pairs(schema.Settings, "name", "value"),
            call_costs={
                name: ps / 1000 for name, ps in self._pairs(schema.CallCosts, "name", "picoseconds").items()
            },
            counts={
                name: EventCount(value, millionths / 10**6)
                for name, value, millionths in zip(
                    counts["name"], counts["value"], counts["millionths"], strict=True
                )
            },
            probed=store.columns(schema.Probed)["name"],
            patched=store.columns(schema.Patched)["path"],
            **store.attributes(),
        )
        return version1.upgraded_run(run) if store.version == 1 else run

    @cached_property
    def regions(self) -> list[Region]:
        regions = self.store.objects(schema.Regions, Region)
        self.store.check(tuple(regions[: len(FIXED_REGIONS)]) == FIXED_REGIONS, "regions are missing")
        if self.store.version == 1:
            regions = list(map(version1.upgraded_region, regions))
        return regions + [UNLOGGED] * (self.is_recording and UNLOGGED not in regions)

    @cached_property
    def kinds(self) -> Ints:
        """Each region's RegionKind."""
        return np.array([region.kind for region in self.regions], np.int64)

    @property
    def is_recording(self) -> bool:
        """Whether timeloom logged its calls, and so knows its threads' whole time."""
        run = self.run
        return bool(run.logged or run.probed or run.call_costs) and not run.imported

    @property
    def knows_steps(self) -> bool:
        """Whether its leaves have a Step. In other traces they may name their region."""
        return self.store.version > 1 and not self.run.imported

    @cached_property
    def locations(self) -> list[Location]:
        def location(
            address: int, file: str, line: int, user: int, user_file: str, user_line: int
        ) -> Location:
            site = None if user == NONE else Site(self.regions[user], user_file, user_line)
            return Location(address % 2**64, file, line, site)

        return self.store.objects(schema.Locations, location)

    @cached_property
    def processes(self) -> list[Process]:
        if self.store.version == 1:
            return list(dict.fromkeys(thread.process for thread in self.threads))
        columns, words = self.store.columns(schema.Processes), self.store.columns(schema.ProcessCommands)
        parents = columns.pop("parent")
        processes = [
            Process(**dict(zip(columns, row, strict=True))) for row in zip(*columns.values(), strict=True)
        ]
        for row, word in zip(words["process"], words["word"], strict=True):
            processes[row].command.append(word)
        for row, (process, parent) in enumerate(zip(processes, parents, strict=True)):
            self.store.check(parent < row and process.start <= process.end, "a process cannot have been so")
            process.parent = None if parent == NONE else processes[parent]
        return processes

    @cached_property
    def _thread_rows(self) -> schema.Threads:
        rows = self.store.read(schema.Threads)
        self.store.check((rows.start <= rows.end).all(), "a thread ends before it starts")
        self.store.check(self.store.version == 1 or NONE not in rows.process, "a thread has no process")
        return rows

    @cached_property
    def threads(self) -> list[Thread]:
        """And lanes."""
        store = self.store
        if not self._thread_rows:
            return []
        if store.version == 1:
            settings = self._pairs(schema.Settings, "name", "value")
            return version1.upgraded_threads(store.columns(schema.Threads), self.run, settings)
        threads = store.objects(
            schema.Threads,
            lambda process, tid, name, start, end: Thread(self.processes[process], tid, name, start, end),
        )
        for thread, lane in store.objects(
            schema.Lanes, lambda thread, kind, owner: (thread, Lane(kind, owner))
        ):
            threads[thread].tid, threads[thread].lane = None, lane
        return threads

    @cached_property
    def main_threads(self) -> dict[Process, int]:
        return main_threads(self.threads)

    @cached_property
    def thread_processes(self) -> Ints:
        """Each thread's place in `processes`."""
        places = {process: place for place, process in enumerate(self.processes)}
        return np.array([places[thread.process] for thread in self.threads], np.int64)

    @cached_property
    def thread_mains(self) -> Ints:
        """The main thread of each thread's process."""
        return np.array([self.main_threads[thread.process] for thread in self.threads], np.int64)

    @cached_property
    def task_lanes(self) -> Flags:
        """For each thread, whether it is a lane of suspended calls, whose steps its owner has."""
        lanes, found = self.store.read(schema.Lanes), np.zeros(self.thread_count, np.bool_)
        found[lanes.thread[(lanes.kind == LaneKind.ASYNC) & (lanes.owner != NONE)]] = True
        return found

    @cached_property
    def task_tracks(self) -> Flags:
        """For each track, whether it is of such a lane."""
        found: Flags = self.task_lanes[self.track_rows.thread]
        return found

    def apart_from_tasks(self, tracks: Ints) -> Ints:
        found: Ints = tracks[~self.task_tracks[tracks]]
        return found

    @cached_property
    def lifetimes(self) -> Ints:
        """Each thread's start and end."""
        return np.array([self._thread_rows.start, self._thread_rows.end])

    @property
    def thread_count(self) -> int:
        """With lanes. Reading `threads` would add a third to the time to sum a small trace."""
        return len(self._thread_rows)

    @cached_property
    def metrics(self) -> list[Metric]:
        metrics = self.store.objects(schema.Metrics, Metric)
        self.store.check(all(m.basis in get_args(Basis) for m in metrics), "a metric has no known basis")
        self.store.check(
            all(m.form in get_args(Form) and m.scale > 0 for m in metrics), "a metric has no known form"
        )
        self.store.check(len({m.name for m in metrics}) == len(metrics), "two metrics have one name")
        return metrics

    @cached_property
    def counters(self) -> list[Counter]:
        return self.store.objects(schema.Counters, Counter)

    @cached_property
    def default_metric(self) -> Metric | None:
        """`time`, unless all that was logged is wrapped library calls."""
        ranked = sorted(self.metrics, key=lambda metric: metric.name != TIME)
        ranked = [metric for metric in ranked if not metric.of_heap] or ranked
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
    def track_rows(self) -> schema.Tracks:
        """The table of tracks, for choosing among thousands at once."""
        rows = self.store.read(schema.Tracks)
        kinds, metrics, counts = rows.kind, rows.metric, rows.count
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
        return self.store.objects(schema.Tracks, Track) if self.track_rows else []

    @property
    def events(self) -> int:
        """The enters and leaves that were logged."""
        return int(self.track_rows.count[self.track_rows.kind == TrackKind.REGIONS].sum())

    @property
    def counted_calls(self) -> int:
        """The calls that were counted and not logged."""
        return int(self.track_rows.count[self.track_rows.kind == TrackKind.COUNTS].sum())

    @property
    def samples(self) -> int:
        """Events that are read together share their samples, so those count once."""
        kind, metric, count = self.track_rows.kind, self.track_rows.metric, self.track_rows.count
        counting = [index for index, each in enumerate(self.metrics) if each.form != "weights"]
        sampled = np.isin(kind, (TrackKind.SAMPLES, TrackKind.FUNCTIONS)) & np.isin(metric, counting)
        counts = np.bincount(metric[sampled], count[sampled])
        clock = np.array([each.unit == "ns" for each in self.metrics], np.bool_)[: counts.size]
        if self.run.sampled_apart:
            return int(counts[~(clock & self.run.clock_derived)].sum())
        clock &= self.run.clock_apart
        return int(counts[clock].sum() + counts[~clock].max(initial=0))

    @property
    def links(self) -> int:
        return int(self.link_index.count.sum())

    @cached_property
    def link_index(self) -> schema.LinkBlocks:
        return self.store.read(schema.LinkBlocks)

    @cached_property
    def notices(self) -> dict[Notice, int]:
        return dict(
            self.store.objects(
                schema.Notices, lambda name, text, missing, count: (Notice(name, text, missing), count)
            )
        )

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
    def has_true_starts(self) -> bool:
        """Not where a file gave only durations, which its reader laid end to end."""
        return not any(notice.name.endswith("_end_to_end") for notice in self.notices)

    @property
    def complete(self) -> bool:
        return not any(notice.missing for notice in self.notices)

    @cached_property
    def throttled(self) -> Flags:
        """For each region, whether some of its calls were counted and not logged."""
        regions = self.totals(CountSums)[1].region
        return np.bincount(regions, minlength=len(self.regions)) > 0

    @cached_property
    def logged(self) -> Flags:
        """For each region, whether it has calls, logged or counted."""
        tracks, sums = self.totals(RegionSums)
        called = np.isin(self.track_rows.kind[tracks], (TrackKind.REGIONS, TrackKind.COUNTS))
        return np.bincount(sums.region[called], minlength=len(self.regions)) > 0

    @cached_property
    def steps_per_call(self) -> NDArray[np.float64]:
        """For each region, in the whole run. Each step costs as much to record as a plain call does."""
        resumed, size = self.store.read(schema.Resumptions), len(self.regions)
        if not resumed:
            return np.ones(size)
        tracks, sums = self.totals(RegionSums)
        calls = np.bincount(sums.region, sums.calls * ~self.task_tracks[tracks], size)
        found: NDArray[np.float64] = 1 + np.bincount(resumed.region, resumed.count, size) / calls.clip(1)
        return found

    @cached_property
    def probed(self) -> Flags:
        """For each region, whether uprobes logged it."""
        names = set(self.run.probed)
        return np.array(
            [region.kind == RegionKind.NATIVE and region.name in names for region in self.regions]
        )

    @cached_property
    def patched(self) -> Flags:
        """For each region, whether a patch logged it, if anything did."""
        paths = set(self.run.patched)
        within = [region.kind == RegionKind.NATIVE and region.module in paths for region in self.regions]
        found: Flags = np.array(within) & ~self.probed
        return found

    @cached_property
    def paths_estimated(self) -> Flags:
        """For each region, whether only the sum of its calls is exact, and not how they split among paths."""
        found: Flags = self.patched & self.throttled
        return found

    @cached_property
    def transfers(self) -> schema.Transfers:
        rows = self.store.read(schema.Transfers)
        counted = rows.kind == TransferKind.COUNTED
        self.store.check((rows.region[counted] != NONE).all(), "a transfer has no function")
        return rows

    def _tree(self, rows: schema.Paths | schema.Stacks) -> Tree:
        parent, depth = rows.parent, rows.depth
        self.store.check((parent < np.arange(parent.size)).all(), "a path has no parent")
        self.store.check((depth == np.append(depth, NONE)[parent] + 1).all(), "a path has the wrong depth")
        return Tree(parent, rows.region, depth, rows.recursive)

    @cached_property
    def paths(self) -> Tree:
        """The call paths of the logged events."""
        return self._tree(self.store.read(schema.Paths))

    @cached_property
    def stacks(self) -> Tree:
        """The paths of the samples."""
        return self._tree(self.store.read(schema.Stacks))

    @cached_property
    def index(self) -> Index:
        return Index(self.store, self.track_rows)

    def totals(self, summary: type[_Table]) -> tuple[Ints, _Table]:
        """A summary of each whole track: each row's track, and the rows."""
        if summary not in self._totals:
            store, group = self.store, schema.totals_group(summary)
            tracks, rows = store.read(schema.OfTrack, group).track, store.read(summary, group)
            store.check(tracks.size == len(rows), f"the columns of {group} differ in length")
            if self.has_timeline and summary in _TOTALLED:  # An absent table would pass for an empty one.
                lacking = np.isin(self.track_rows.kind, _TOTALLED[summary]) & (self.track_rows.count > 0)
                lacking[tracks] = False
                store.check(not lacking.any(), f"rows of {group} are missing")
            self._totals[summary] = tracks, rows
        return self._totals[summary]
