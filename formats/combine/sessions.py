"""A folder into which each rank of a job has written its own trace: which files belong together."""

import re
import statistics
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.base.names import some
from timeloom.formats.base.ranks import gaps_among, which_ranks
from timeloom.formats.base.units import counted
from timeloom.formats.model import Notice
from timeloom.formats.query.trace import Trace
from timeloom.formats.run import Run

MISSING_RANKS = "missing_ranks"

_RANK_IN_NAME = re.compile(r"-rank(\d{1,10})-[^-]*\.h5")
_MOST_LOOKED_AT = 4


def _members(folder: Path, suffix: str) -> list[Path]:
    try:
        names = [path.name for path in folder.iterdir()]
    except OSError as error:
        raise TimeloomError(f"cannot read {folder}: {error.strerror}. Check the name.") from error
    return [folder / name for name in sorted(names) if name.endswith(suffix) and not name.startswith(".")]


def trace_files(folder: Path) -> list[Path]:
    """Its `.h5` files, damaged or not."""
    return [path for path in _members(folder, ".h5") if not path.is_dir()]


def spools(folder: Path) -> list[Path]:
    """Its recordings that have not become traces."""
    return [path for path in _members(folder, ".h5.spool") if not path.with_suffix("").exists()]


def rank_in_name(path: Path) -> int | None:
    found = _RANK_IN_NAME.search(path.name)
    return int(found[1]) if found else None


def is_session(folder: Path) -> bool:
    """It opens only a few files. Where none can be read, their names decide."""
    if not folder.is_dir():
        return False
    files = sorted(trace_files(folder), key=lambda path: (rank_in_name(path) is None, "-" not in path.name))
    read = 0
    for path in files:
        try:
            with Trace(path) as trace:
                if trace.run.in_session:
                    return True
        except TimeloomError:
            continue
        if (read := read + 1) == _MOST_LOOKED_AT:
            break
    return not read and any(rank_in_name(path) is not None for path in (*files, *spools(folder)))


def called(path: Path, rank: int | None = None) -> str:
    rank = rank_in_name(path) if rank is None else rank
    return path.name if rank is None else f"rank {rank} ({path.name})"


@dataclass
class Job:
    """One launch. `name` is the launcher's id, numbered where that does not tell launches apart."""

    name: str
    size: int | None
    runs: dict[Path, Run]
    duplicates: dict[Path, Run] = field(default_factory=dict)  # Further traces of its ranks.

    @property
    def started(self) -> int:
        return min(run.started or 0 for run in self.runs.values())

    @property
    def ranks(self) -> set[int]:
        return {run.rank for run in self.runs.values() if run.rank is not None}


_Member = tuple[int, int | None, Path]  # Start, rank and file.


def _cut_at_pauses(members: list[_Member]) -> list[list[_Member]]:
    """Where a rank comes again, a launch has begun since: at the longest pause between two starts."""
    launches, first = [], 0
    latest: dict[int | None, int] = {}
    for index, (_, rank, _) in enumerate(members):
        if rank is not None and latest.get(rank, -1) >= first:
            cut = max(range(latest[rank] + 1, index + 1), key=lambda at: members[at][0] - members[at - 1][0])
            launches.append(members[first:cut])
            first = cut
        latest[rank] = index
    return [*launches, members[first:]]


def _launches(members: list[_Member]) -> tuple[list[list[_Member]], list[_Member]]:
    """The launches among traces that name one job, in the order of their starts, and the duplicates."""
    counts = Counter(rank for _, rank, _ in members)
    repeated = {rank for rank, count in counts.items() if count > 1 and rank is not None}
    if 2 * len(repeated) <= len(counts):
        usual = statistics.median(start for start, rank, _ in members if rank not in repeated)
        nearest = {m[1]: m for m in sorted(members, key=lambda member: -abs(member[0] - usual))}
        kept = [m for m in members if m[1] not in repeated or nearest[m[1]] == m]
        return [kept], sorted(set(members) - set(kept), key=lambda member: member[2])
    if len(set(counts.values())) > 1:
        return _cut_at_pauses(members), []
    turns = Counter[int | None]()  # Each rank's nth trace is of the nth launch, whatever the clocks say.
    launches: list[list[_Member]] = [[] for _ in range(max(counts.values()))]
    for member in members:
        launches[turns[member[1]]].append(member)
        turns[member[1]] += 1
    return launches, []


def jobs_of(runs: Mapping[Path, Run]) -> list[Job]:
    """Oldest first."""
    groups: dict[tuple[str, int | None], list[_Member]] = {}
    originals: dict[object, Path] = {}
    copies: dict[Path, list[Path]] = {}
    # Where only MPI gives the size, a rank that died before it began has none.
    sizes = {run.job: run.ranks for run in runs.values() if run.job and run.ranks is not None}
    for path, run in runs.items():
        rank, key = run.rank, (run.job, run.ranks or sizes.get(run.job))
        identity = (key, rank, run.host, run.started) if run.in_session and run.started else path
        if originals.setdefault(identity, path) == path:
            groups.setdefault(key, []).append((run.started or 0, rank, path))
        else:
            copies.setdefault(originals[identity], []).append(path)
    jobs = []
    for (name, size), members in groups.items():
        launches, duplicates = _launches(sorted(members, key=lambda member: member[0]))
        for launch in launches:
            launch.sort(key=lambda member: (member[1] is None, member[1] or 0))
            extra = [path for *_, path in duplicates]
            extra += [copy for *_, path in (*launch, *duplicates) for copy in copies.get(path, ())]
            jobs.append(Job(name, size, {p: runs[p] for *_, p in launch}, {p: runs[p] for p in extra}))
    jobs.sort(key=lambda job: job.started)
    namesakes, turns = Counter(job.name for job in jobs), Counter[str]()
    for job in jobs:
        turns[job.name] += 1
        if namesakes[job.name] > 1 or not job.name:
            job.name = f"{job.name or 'unnamed'}:{turns[job.name]}"
    return jobs


def job_names(jobs: Sequence[Job]) -> str:
    """Newest first."""
    return some([f"{job.name} ({counted(len(job.runs), 'trace')})" for job in jobs[::-1]])


def naming(name: str, text: str, names: Sequence[str], missing: bool = True) -> dict[Notice, int]:
    """A notice in whose text `{}` stands for the names, and their number; or nothing if there are none."""
    return {Notice(name, text.format(some(names)), missing): len(names)} if names else {}


def losses(
    jobs: Sequence[Job],
    damaged: Sequence[Path],
    interrupted: Sequence[Path],
    ranks: Mapping[Path, Iterable[int]] | None = None,
) -> dict[Notice, int]:
    """What these jobs lack. `ranks` has those of files that hold several."""
    notices: dict[Notice, int] = {}
    unread = {rank for path in (*damaged, *interrupted) if (rank := rank_in_name(path)) is not None}
    absent, count, whole = [], 0, True
    for job in jobs:
        present = job.ranks.union(*((ranks or {}).get(path, ()) for path in job.runs))
        whole &= job.size is not None and not gaps_among(present, job.size)
        in_session = all(run.in_session for run in job.runs.values())
        size = job.size or in_session * (1 + max(present | unread, default=-1))
        if gaps := gaps_among(present | unread, size):
            count += sum(gap.stop - gap.start for gap in gaps)
            which = which_ranks(gaps, size, at_least=job.size is None)
            absent.append(which + f" in job {job.name}" * (len(jobs) > 1))
    if absent:
        notices[Notice(MISSING_RANKS, f"Missing, with no trace: {some(absent)}.", missing=True)] = count
    for name, text, paths in (
        ("damaged_ranks", "Damaged or unreadable, and left out: {}.", damaged),
        (
            "interrupted_ranks",
            "Interrupted or still running, and left out: {}. `timeloom recover` builds a spool's trace.",
            interrupted,
        ),
    ):
        # If no rank is lacking, these are what another job left behind.
        notices |= naming(name, text, list(map(called, paths)), missing=not whole)
    twice = [called(path, run.rank) for job in jobs for path, run in job.duplicates.items()]
    return notices | naming("duplicated_ranks", "Duplicated, and only one trace is used; not: {}.", twice)


def strangers(runs: Mapping[Path, Run]) -> tuple[list[Path], dict[Notice, int]]:
    """The files in a session's folder that are not of one, such as its own merger, and a notice of them."""
    paths = [path for path, run in runs.items() if not run.in_session]
    text = "These are not of a session, and are left out: {}."
    return paths, naming("other_traces", text, [path.name for path in paths], False)


def failed_programs(runs: Iterable[tuple[Path, Run]]) -> dict[Notice, int]:
    failed = [f"{called(path, run.rank)} with {run.exit_status}" for path, run in runs if run.exit_status]
    return naming("failed_ranks", "Ended with a status other than 0: {}.", failed, False)


def only_newest(jobs: Sequence[Job]) -> Notice:
    text = (
        f"The folder holds {len(jobs):,} jobs, and this is only the newest, {jobs[-1].name}. "
        f"`timeloom convert --job NAME` takes another: {job_names(jobs[:-1])}."
    )
    return Notice("several_jobs", text)


def surplus(folder: Path, runs: Mapping[Path, Run | None], all_jobs: bool) -> tuple[set[Path], list[Notice]]:
    """For those who sum a session without merging it: the files to leave out, and all that is to be said.

    `runs` has each file's run, or None for one that cannot be read. Without `all_jobs`, the newest is kept.
    """
    read = {path: run for path, run in runs.items() if run}
    notices = list(strangers(read)[1])
    jobs = jobs_of({path: run for path, run in read.items() if run.in_session})
    if len(jobs) > 1 and not all_jobs:
        notices.append(only_newest(jobs))
        jobs = jobs[-1:]
    elif len(jobs) > 1:
        notices.append(Notice("several_jobs", f"These are {len(jobs):,} jobs together: {job_names(jobs)}."))
    damaged = [path for path in runs if path not in read]
    # A rank that has ended since the files were listed must still count as one that is left out.
    running = sorted({*spools(folder), *trace_files(folder)}.difference(runs))
    return set(read).difference(*(job.runs for job in jobs)), [*losses(jobs, damaged, running), *notices]
