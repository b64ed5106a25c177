"""The one writer of traces: the file, all that it defines, and totals. It needs no kernels."""

import collections
import math
from collections.abc import Sequence
from contextlib import ExitStack
from itertools import count, filterfalse
from pathlib import Path
from types import TracebackType
from typing import Self

import numpy as np

from timeloom.formats.base.errors import SumOverflowError, TimeloomError
from timeloom.formats.base.masking import masked_command, masked_text
from timeloom.formats.base.outputs import whole_file
from timeloom.formats.build.regions import RegionTable
from timeloom.formats.model import (
    NONE,
    Counter,
    Lane,
    Location,
    Metric,
    Notice,
    Process,
    Region,
    Thread,
    Track,
    Transfer,
    complete_processes,
)
from timeloom.formats.query.trees import Tree
from timeloom.formats.run import Run
from timeloom.formats.store import schema
from timeloom.formats.store.table import Table
from timeloom.formats.store.writer import StoreWriter

LONGEST_NAME = 1_000_000
LARGEST_SUM = 9e18  # Far enough below 2**63 that rounding does not matter.

_REMEMBERED_BYTES = 1 << 23
_BYTES_A_STRING = 150  # In memory, beside its text.


def _masked_name(name: str) -> str:
    return masked_text(name) if " " in name else name  # Some tools put a command there.


def _parents_first(processes: list[Process]) -> list[Process]:
    ordered: dict[Process, None] = {}
    for first in processes:
        line: dict[Process, None] = {}
        process: Process | None = first
        while process and process not in ordered and process not in line:
            line[process], process = None, process.parent
        ordered.update(reversed(line.items()))
    return list(ordered)


class TraceWriter:
    """Equal definitions get one index. The file appears when the `with` block ends without an error.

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
            self.store = store or StoreWriter(
                cleanup.enter_context(whole_file(path, force, scratch)), path, limit
            )
            cleanup.callback(self.store.close)
            self._cleanup = cleanup.pop_all()
        self.run = Run()
        self.timeline = True
        self.duration = 0  # It is at least this long.
        self.processes: list[Process] = []
        self.threads: list[Thread] = []
        self.metrics: list[Metric] = []
        self.regions = RegionTable()
        self.locations: dict[Location, int] = {}
        self.transfers: dict[Transfer, int] = {}
        self.tracks: list[Track] = []
        self.path_tree = self.stack_tree = Tree.empty()
        self.notices = collections.Counter[Notice]()
        self.resumptions = collections.Counter[int]()  # By region.
        self.string_count = self._remembered_bytes = 0
        self._counters: dict[Counter, int] = {}
        self._strings: dict[str, int] = {}
        self._latest_processes: dict[tuple[str, int], Process] = {}
        self._latest_threads: dict[tuple[Process, int | None], int] = {}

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
        self.timeline = False

    def region(self, region: Region) -> int:
        if max(len(region.name), len(region.symbol), len(region.module), len(region.file)) > LONGEST_NAME:
            raise TimeloomError(
                f"a name that begins {region.name[:40]!r} has over {LONGEST_NAME:,} characters, "
                "which is the limit."
            )
        return self.regions.index(region)

    def location(self, location: Location) -> int:
        if location.user:
            self.region(location.user.region)
        return self.locations.setdefault(location, len(self.locations))

    def transfer(self, transfer: Transfer) -> int:
        return self.transfers.setdefault(transfer, len(self.transfers))

    def counter(self, counter: Counter) -> int:
        return self._counters.setdefault(counter, len(self._counters))

    def metric(self, metric: Metric) -> int:
        names = [known.name for known in self.metrics]
        if metric.name in names:
            return names.index(metric.name)
        self.metrics.append(metric)
        return len(names)

    def strings(self, texts: Sequence[str]) -> list[int]:
        """Their rows. Only recent strings are remembered, so one may be stored again."""
        if self._remembered_bytes > _REMEMBERED_BYTES:
            self._strings, self._remembered_bytes = {}, 0
        new = list(filterfalse(self._strings.__contains__, dict.fromkeys(texts)))
        self._strings.update(zip(new, count(self.string_count)))
        self._remembered_bytes += self.store.add_strings(new) + _BYTES_A_STRING * len(new)
        self.string_count += len(new)
        return list(map(self._strings.__getitem__, texts))

    def new_process(self, host: str, pid: int) -> Process:
        """Another one, even if these numbers are taken."""
        self._latest_processes[host, pid] = process = Process(host, pid)
        self.processes.append(process)
        return process

    def process(self, host: str, pid: int) -> Process:
        """The latest with these numbers, or else a new one."""
        return self._latest_processes.get((host, pid)) or self.new_process(host, pid)

    def new_thread(self, process: Process, tid: int | None, lane: Lane | None = None) -> int:
        """Another one, even if this number is taken. A lane has none."""
        self._latest_threads[process, tid] = index = len(self.threads)
        self.threads.append(Thread(process, tid, lane=lane))
        return index

    def thread(self, host: str, pid: int, tid: int) -> int:
        """The latest with this number in the latest such process, or else a new one."""
        index = self._latest_threads.get((process := self.process(host, pid), tid))
        return self.new_thread(process, tid) if index is None else index

    def forget(self, thread: int) -> None:
        """It, or the process of a main thread, will not be looked up by number again."""
        own = self.threads[thread]
        self._latest_threads.pop((own.process, own.tid), None)
        if own.tid == own.pid:
            self._latest_processes.pop((own.host, own.pid), None)

    def saw(self, thread: int, time: int) -> None:
        """The thread was alive at this time."""
        seen, time = self.threads[thread], max(0, int(time))
        seen.start = time if seen.start == NONE else min(seen.start, time)
        seen.end = max(seen.end, time)

    def note(self, notice: Notice, count: int = 1) -> None:
        if count:
            self.notices[notice] += int(count)

    def add_totals(self, track: int, rows: Table) -> None:
        """A key may have several rows, which readers add up."""
        group = schema.totals_group(type(rows))
        self.store.append(schema.OfTrack(np.full((1, len(rows)), track)), group)
        self.store.append(rows, group)

    def _write_run(self) -> None:
        store, run = self.store, self.run
        facts = {name: getattr(run, name) for name in schema.ATTRIBUTES}
        store.describe({name: value for name, value in facts.items() if value is not schema.ATTRIBUTES[name]})
        duration = max([self.duration, *(process.end for process in self.processes)])
        store.describe({"duration": duration, "timeline": self.timeline})
        store.write(schema.Command, word=masked_command(run.command))
        store.write(schema.Settings, name=run.settings, value=map(masked_text, run.settings.values()))
        store.write(schema.Probed, name=run.probed)
        store.write(schema.Patched, path=run.patched)
        picoseconds = [round(ns * 1000) for ns in run.call_costs.values()]
        store.write(schema.CallCosts, name=run.call_costs, picoseconds=picoseconds)
        coverages = [math.ceil(each.coverage * 10**6) for each in run.counts.values()]
        store.write(schema.EventCounts, run.counts.values(), name=run.counts, millionths=coverages)
        store.write(schema.Modules, path=run.build_ids, build_id=run.build_ids.values())
        store.write(schema.Notices, self.notices, count=self.notices.values())

    def _write_tasks(self) -> None:
        store, processes, threads = self.store, _parents_first(self.processes), self.threads
        tasks: list[Process | Thread] = [*processes, *threads]
        for task in tasks:
            task.name = _masked_name(task.name)
            task.start = max(0, task.end if task.start == NONE else task.start)
            task.end = max(task.start, task.end)
        if sum(thread.end - thread.start for thread in threads) > LARGEST_SUM:  # It bounds their calls' time.
            raise SumOverflowError
        rows = {process: row for row, process in enumerate(processes)}
        parents = [rows.get(each.parent or each, row) for row, each in enumerate(processes)]
        parents = [parent if parent < row else NONE for row, parent in enumerate(parents)]
        ppids = [process.parent.pid if process.parent else process.ppid for process in processes]
        store.write(schema.Processes, processes, parent=parents, ppid=ppids)
        words = [(row, word) for row, each in enumerate(processes) for word in masked_command(each.command)]
        store.write(
            schema.ProcessCommands, process=(row for row, _ in words), word=(word for _, word in words)
        )
        tids = [NONE if thread.tid is None else thread.tid for thread in threads]
        store.write(schema.Threads, threads, process=(rows[thread.process] for thread in threads), tid=tids)
        lanes = {row: thread.lane for row, thread in enumerate(threads) if thread.lane}
        store.write(schema.Lanes, lanes.values(), thread=lanes)

    def _write_locations(self) -> None:
        users = [place.user for place in self.locations]
        self.store.write(
            schema.Locations,
            self.locations,
            address=[(place.address + 2**63) % 2**64 - 2**63 for place in self.locations],
            user=[self.region(user.region) if user else NONE for user in users],
            user_file=[user.file if user else "" for user in users],
            user_line=[user.line if user else 0 for user in users],
        )

    def _finish(self) -> None:
        store = self.store
        complete_processes(self.threads)
        self._write_tasks()
        self._write_run()
        self._write_locations()
        store.write(schema.Regions, self.regions.regions)
        store.write(schema.Resumptions, region=self.resumptions, count=self.resumptions.values())
        store.write(schema.Metrics, self.metrics)
        store.write(schema.Counters, self._counters)
        store.write(schema.Transfers, self.transfers)
        store.write(schema.Tracks, self.tracks)
        store.append(schema.Paths.of(**vars(self.path_tree)))
        store.append(schema.Stacks.of(**vars(self.stack_tree)))
        store.finish()
