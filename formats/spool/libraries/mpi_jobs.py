"""Which recorded process is which rank of which MPI job."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from timeloom.formats.base.arrays import FOREVER, Flags, Ints
from timeloom.formats.build.builder import Builder
from timeloom.formats.model import NONE, Process

# Ranks leave MPI_Init together, so one that is not heard of within this time is not being recorded.
_PATIENCE = 30 * 10**9


@dataclass
class _Job:
    id: int  # Also that of its MPI_COMM_WORLD.
    size: int
    began: int
    repeat: int  # How many earlier jobs had its id. Some launchers give nothing to tell jobs apart by.
    ranks: set[int] = field(default_factory=set)


class Jobs:
    """Jobs are numbered from 0."""

    def __init__(self, builder: Builder) -> None:
        self._threads, self._run = builder.threads, builder.run
        self._unsettled: list[tuple[int, int, int, int, int]] = []
        self._jobs: list[_Job] = []
        self._latest: dict[int, int] = {}  # By id.
        self._repeats: Counter[int] = Counter()
        self._processes: dict[Process, tuple[int, int, int]] = {}  # Job, rank, time of joining.

    def join(self, time: int, thread: int, job_id: int, rank: int, size: int) -> None:
        self._unsettled.append((time, thread, job_id, rank, size))

    def settle(self, settled: int) -> None:
        for time, thread, job_id, rank, size in sorted(row for row in self._unsettled if row[0] < settled):
            if job_id not in self._latest or rank in self._jobs[self._latest[job_id]].ranks:
                self._latest[job_id] = len(self._jobs)
                self._jobs.append(_Job(job_id, size, time, self._repeats[job_id]))
                self._repeats[job_id] += 1
            self._jobs[self._latest[job_id]].ranks.add(rank)
            self._processes[self._threads[thread].process] = self._latest[job_id], rank, time
        self._unsettled = [row for row in self._unsettled if row[0] >= settled]

    def places(self, threads: Ints) -> tuple[Ints, Ints]:
        """The job and rank of each thread, or NONE."""
        distinct, where = np.unique(threads, return_inverse=True)
        found = [self._processes.get(self._threads[t].process, (NONE, NONE, NONE)) for t in distinct.tolist()]
        job, rank, _ = np.array(found, np.int64).reshape(-1, 3)[where].T
        return job, rank

    def joined_at(self, thread: int) -> int:
        return self._processes[self._threads[thread].process][2]

    def communicators(self, jobs: Ints, ids: Ints) -> Ints:
        """Ids that differ even between jobs whose own ids do not. A note gives 0 for its job's world."""
        worlds, repeats = np.array([*((job.id, job.repeat) for job in self._jobs), (0, 0)], np.int64)[jobs].T
        distinct: Ints = np.where(ids == 0, worlds, ids) ^ repeats
        return distinct

    def _partial(self, time: int) -> Flags:
        return np.array(
            [len(job.ranks) < job.size and time > job.began + _PATIENCE for job in self._jobs], bool
        )

    def elsewhere(self, jobs: Ints, ranks: Ints, time: int) -> Flags:
        """Whether each rank is by now known not to be in this recording."""
        here = [number << 32 | rank for number, job in enumerate(self._jobs) for rank in job.ranks]
        absent: Flags = self._partial(time)[jobs] & ~np.isin(jobs << 32 | ranks, here)
        return absent

    def reach_elsewhere(self, jobs: Ints, sizes: Ints, time: int) -> Flags:
        """Whether incomplete collectives of these sizes are taken to have a member that is not recorded."""
        recorded = np.array([len(job.ranks) for job in self._jobs], np.int64)[jobs]
        reaching: Flags = self._partial(time)[jobs] & ((sizes > recorded) | (time == FOREVER))
        return reaching

    def give_ranks(self) -> None:
        for process, (_, rank, _) in self._processes.items():
            process.rank = rank
        if len(self._jobs) == len(self._processes) == 1:  # For a session whose launcher does not say.
            self._run.rank, self._run.ranks = min(self._jobs[0].ranks), self._jobs[0].size
