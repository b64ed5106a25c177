"""Building one trace from many, with one of them open at a time."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np

from timeloom.formats.base.arrays import Ints
from timeloom.formats.base.errors import DamagedError, TimeloomError
from timeloom.formats.base.scratch import scratch_folder
from timeloom.formats.build.builder import Builder
from timeloom.formats.combine import sessions
from timeloom.formats.combine.clocks import Alignment, Clocks, align
from timeloom.formats.combine.copying import Copy, Placement
from timeloom.formats.combine.merged_run import (
    Part,
    assign_clocks,
    describe_clocks,
    merged_metrics,
    merged_run,
    summed_notices,
)
from timeloom.formats.combine.pairing import Linker, Pairing, Precedences
from timeloom.formats.combine.sessions import Job, naming
from timeloom.formats.model import NONE, Notice
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace
from timeloom.formats.store.schema import LOOSE


class _PartsDamaged(Exception):
    """What has been built holds pieces of a part that proved to be damaged."""


class _Hosts:
    """People know a process by host and pid, so a part that shares these with another gets `HOST #2`."""

    def __init__(self) -> None:
        self._taken: set[tuple[str, int]] = set()
        self._last: dict[tuple[str, int], int] = {}
        self.renamed: list[str] = []

    def claim(self, part: Part) -> dict[str, str]:
        pids: dict[str, list[int]] = {}
        for host, pid in sorted(part.processes):
            pids.setdefault(host, []).append(pid)
        names = {}
        for host, own in pids.items():
            name = base = host or part.name.name
            number = max(self._last.get((base, pid), 1) for pid in own)
            while any((name, pid) in self._taken for pid in own):
                name = f"{base} #{(number := number + 1)}"
            self._taken.update((name, pid) for pid in own)
            if name != base:
                self._last.update(((base, pid), number) for pid in own)
                self.renamed.append(f"{name} for {part.name.name}")
            names[host] = name
        return names


def _placed(clocks: Clocks, part: Part, zero: int, times: Ints) -> Ints:
    return clocks.common(part.clock, times + part.lead) - zero


def _number_jobs(jobs: Sequence[Job], parts: dict[Path, Part]) -> tuple[list[set[int]], list[int | None]]:
    """Gives each part the number of the job within which its ends match. Returns their ranks and sizes."""
    ranks: list[set[int]] = []
    sizes: list[int | None] = []
    for job in jobs:
        first = len(ranks)
        for part in map(parts.__getitem__, job.runs):
            if len(ranks) == first or not part.ranks.isdisjoint(ranks[-1]):
                ranks.append(set())
                sizes.append(job.size)
            part.job = len(ranks) - 1
            ranks[-1] |= part.ranks
    return ranks, sizes


class Merger:
    """Inputs are added, and then written as one trace. `path` names them all in messages."""

    def __init__(self, path: Path, job: str | None = None) -> None:
        self.path, self._job = path, job
        self._parts: dict[Path, Part] = {}  # By name.
        self._damaged: dict[Path, TimeloomError] = {}
        self._tolerated: set[Path] = set()
        self._interrupted: list[Path] = []
        self._notices: dict[Notice, int] = {}
        self._done = 0.0

    def progress(self) -> float:
        return self._done

    def add(self, name: Path, stored: Path, tolerant: bool = False) -> None:
        """A damaged trace is left out if it is a rank's, or with `tolerant`. Any other is an error."""
        first, turn = name, 1
        while name in self._parts:
            name = first.with_name(f"{first.name} #{(turn := turn + 1)}")
        if tolerant or sessions.rank_in_name(name) is not None:
            self._tolerated.add(name)
        with self._guarded(name, TimeloomError):
            self._parts[name] = Part.of(name, stored)

    def add_spool(self, path: Path) -> None:
        self._interrupted.append(path)

    def add_session(self, folder: Path, alone: bool = True) -> None:
        """Its job of the given name; or else its newest, if it is `alone`; or else all."""
        files = sessions.trace_files(folder)
        for path in files:
            self.add(path, path, tolerant=True)
        self._interrupted += sessions.spools(folder)
        runs = {path: self._parts[path].run for path in files if path in self._parts}
        strangers, notices = sessions.strangers(runs)
        for path in strangers:
            del self._parts[path]
        self._notices |= notices
        if alone and self._job is None and len(jobs := self._jobs()) > 1:
            self._keep(jobs[-1])
            self._notices[sessions.only_newest(jobs)] = len(jobs)

    def _jobs(self) -> list[Job]:
        """Only a session's traces can be duplicates. Others of the same rank are of another run."""
        jobs = sessions.jobs_of({name: part.run for name, part in self._parts.items()})
        for job in list(jobs):
            for name, run in list(job.duplicates.items()):
                if not run.in_session:
                    jobs.append(Job(name.name, None, {name: job.duplicates.pop(name)}))
        return jobs

    def _keep(self, job: Job) -> None:
        self._parts = {name: self._parts[name] for name in (*job.runs, *job.duplicates)}

    @contextmanager
    def _guarded(self, name: Path, kind: type[TimeloomError] = DamagedError) -> Iterator[None]:
        try:
            yield
        except kind as error:
            if name not in self._tolerated:
                raise
            self._damaged[name] = error

    def _align(self, parts: Sequence[Part], wall: Clocks, scratch: Path) -> Alignment:
        pairing = Pairing(scratch)
        for part in parts if wall.offsets.size > 1 else ():
            with self._guarded(part.name), Trace(part.stored) as trace:
                for table in LOOSE:
                    rows = trace.store.read(table)
                    rows.thread[:] = part.clock
                    for times in rows.times:
                        times[times != NONE] += part.lead
                    pairing.add(rows, part.job)
        return align(wall, Precedences(pairing, scratch))

    def _describe(self, builder: Builder, jobs: Sequence[Job], parts: Sequence[Part]) -> None:
        ranks = {part.name: part.ranks for part in parts}
        notices = summed_notices(parts)
        notices.update(sessions.losses(jobs, list(self._damaged), self._interrupted, ranks))
        notices.update(self._notices)
        if len(jobs) > 1:
            text = (
                f"These are {len(jobs):,} separate jobs or runs on one timeline: {sessions.job_names(jobs)}."
            )
            notices[Notice("several_jobs", text)] = len(jobs)
        if any(part.timeline for part in parts):
            text = "These hold only totals, so the merged trace has no timeline: {}."
            notices.update(
                naming("timeline_dropped", text, [p.label for p in parts if not p.timeline], False)
            )
        for notice, count in notices.items():
            builder.note(notice, count)

    def _build(self, builder: Builder, jobs: Sequence[Job], scratch: Path) -> None:
        parts = [self._parts[name] for job in jobs for name in job.runs]
        ranks, sizes = _number_jobs(jobs, self._parts)
        wall, names = assign_clocks(parts)
        alignment = self._align(parts, wall, scratch)
        clocks = alignment.clocks
        zero = min(int(_placed(clocks, part, 0, np.zeros(1, np.int64))[0]) for part in parts)

        builder.run = run = merged_run(parts)
        if dates := [part.run.started for part in parts if part.run.started]:
            run.started = min(dates) + zero
        metrics, notices = merged_metrics(parts)
        if all(part.timeline for part in parts):
            notices |= describe_clocks(run, parts, wall, alignment, names)
        else:
            builder.drop_timeline()
        first = parts[0]
        if len(names) == 1 and first.run.origin is not None and first.run.boot:
            run.boot, run.origin = first.run.boot, first.run.origin - first.lead

        pairing, linker, hosts = Pairing(scratch), Linker(builder, scratch), _Hosts()
        for index, part in enumerate(parts):
            self._done = index / len(parts)
            placement = Placement(partial(_placed, clocks, part, zero), hosts.claim(part), metrics[index])
            with self._guarded(part.name), Trace(part.stored) as trace:
                copy = Copy(trace, Selection(), builder, placement)
                copy.all_threads()
                for links in copy.links():
                    linker.add(links, index)
                builder.add_operations(copy.collectives(part.job))
                for rows in copy.orderings():
                    builder.add_orderings(rows)
                for table in LOOSE:
                    pairing.add(copy.loose(table), part.job)
        if any(part.name in self._damaged for part in parts):
            raise _PartsDamaged
        linker.join(pairing, ranks, sizes)
        linker.finish()

        text = "Processes of different traces had the same host and pid, and are kept apart as: {}."
        self._describe(builder, jobs, parts)
        for notice, count in (notices | naming("renamed_hosts", text, hosts.renamed, False)).items():
            builder.note(notice, count)

    def _choose_job(self) -> None:
        jobs = self._jobs()
        chosen = [job for job in jobs if job.name == self._job]
        if jobs and not chosen:
            raise TimeloomError(
                f"{self.path} has no job {self._job!r}. Its jobs are: {sessions.job_names(jobs)}."
            )
        for job in chosen:
            self._keep(job)

    def _nothing_left(self) -> TimeloomError:
        if self._damaged:
            return DamagedError(
                f"{self.path} has no trace that can be read: {next(iter(self._damaged.values()))}"
            )
        return TimeloomError(
            f"{self.path} has no finished trace. Wait for the job, or run `timeloom recover` on its spools."
        )

    def write(self, target: Path) -> None:
        """Damage may show only half-way through a part. Then it begins again, without all such parts."""
        if self._job is not None:
            self._choose_job()
        while self._parts:
            try:
                with scratch_folder(target.parent) as scratch, Builder(target) as builder:
                    self._build(builder, self._jobs(), scratch)
                return
            except _PartsDamaged:
                self._parts = {name: part for name, part in self._parts.items() if name not in self._damaged}
        raise self._nothing_left()
