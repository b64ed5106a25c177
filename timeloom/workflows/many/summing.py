"""Many traces at once: their sum as one trace."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.base.units import counted, format_time
from timeloom.formats.combine.sessions import failed_programs, is_session, surplus, trace_files
from timeloom.formats.combine.sum_trace import as_trace
from timeloom.formats.combine.sums import Scope, Sum, sum_of
from timeloom.formats.foreign.reading.source import STDIN
from timeloom.formats.foreign.reading.unreadable import PlainFolderError, anchor_of
from timeloom.formats.opening import Watcher, open_any
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace
from timeloom.formats.registry import reading_as
from timeloom.formats.run import Run
from timeloom.formats.spool.sessions import finish_killed_ranks
from timeloom.workflows.many.inputs import Input
from timeloom.workflows.many.workers import Workers

__all__ = ["Scope", "open_totals", "opened", "runs_of", "summed"]

_NOT_RUNS = (".spool", ".failed")


def is_session_folder(path: Path) -> bool:
    return path != STDIN and path.is_dir() and path.suffix != ".spool" and is_session(path)


def runs_of(path: Path) -> list[Path]:
    """A folder's `.h5` files, or else all that it holds. A session or an archive is a single run."""
    if path == STDIN or not path.is_dir() or path.suffix == ".spool" or is_session(path):
        return [path]
    entries = [entry for entry in sorted(path.iterdir()) if not entry.name.startswith(".")]
    entries = [entry for entry in entries if entry.suffix not in _NOT_RUNS]
    if ours := [entry for entry in entries if entry.suffix == ".h5"]:
        return ours
    try:
        anchor_of(path)
    except PlainFolderError:
        if not entries:
            raise TimeloomError(
                f"{path} holds no runs. Record some with `timeloom record --repeat 10 -o {path}`."
            ) from None
        return entries
    return [path]


@contextmanager
def opened(file: Input, totals: bool = False) -> Iterator[Trace]:
    """The trace and its errors go by the name that the user gave, in whichever process it is read.

    With `totals`, a session is summed and not merged.
    """
    try:
        with reading_as(file.format), (open_totals if totals else open_any)(file.place) as trace:
            if file.place != file.name:
                trace.path = file.name / trace.path.relative_to(file.place)
            yield trace
    except TimeloomError as error:
        raise type(error)(str(error).replace(str(file.place), str(file.name))) from error


def _membership(run: Run) -> Run:
    """The little that is kept of each of thousands of files."""
    return replace(
        run, command=[], system="", build_ids={}, settings={}, call_costs={}, counts={}, probed=[], patched=[]
    )


def _sum_files(scope: Scope, files: Sequence[Input]) -> Sum:
    total = Sum()
    for file in files:
        try:
            with opened(file) as trace:
                term = sum_of(trace, scope)
        except TimeloomError as error:
            total.failures.add(str(error))
        else:
            total.add(term)
            total.members[file.index] = _membership(trace.run)
    return total


def _sum_sums(*terms: Sum) -> Sum:
    total = Sum()
    for term in terms:
        total.add(term)
    return total


def _files(paths: Sequence[Path], scope: Scope) -> tuple[list[Path], dict[range, Path], set[str]]:
    """The files, which of them make up each session, and what is wrong with folders.

    A window needs a session's clocks aligned, so then the session stays whole and is merged.
    """
    files: list[Path] = []
    sessions, failures = {}, set()
    for path in paths:
        try:
            for run in runs_of(path):
                if summed_apart := not scope.windowed and is_session_folder(run):
                    finish_killed_ranks(run)
                if summed_apart and (members := trace_files(run)):
                    sessions[range(len(files), len(files) + len(members))] = run
                    files += members
                else:
                    files.append(run)
        except TimeloomError as error:
            failures.add(str(error))
    return files, sessions, failures


def _note_failed_programs(total: Sum, files: Sequence[Path]) -> None:
    """A program that ended early makes the sum too low. As in a merged trace, the whole has then failed."""
    failed = [(files[index], run) for index, run in total.members.items() if run.exit_status]
    if failed and total.run and total.files > 1:
        failed.sort(key=lambda member: member[0])
        total.notices.update(failed_programs(failed))
        total.run = replace(total.run, exit_status=failed[0][1].exit_status)


def _total(paths: Sequence[Path], scope: Scope, workers: Workers, all_jobs: bool) -> Sum:
    def sum_all(files: list[Path]) -> Sum:
        total = Sum()
        for term in workers.results(partial(_sum_files, scope), files, _sum_sums):
            total.add(term)
        return total

    files, sessions, failures = _files(paths, scope)
    total, notices, unwanted = sum_all(files), [], set[int]()
    for indices, folder in sessions.items():
        runs = {files[index]: total.members.get(index) for index in indices}
        extra, remarks = surplus(folder, runs, all_jobs)
        unwanted.update(index for index in indices if files[index] in extra)
        notices += remarks
    if unwanted:  # They show only once all is read, and are too rare to be worth a pass of their own.
        files = [path for index, path in enumerate(files) if index not in unwanted]
        total = sum_all(files)
    _note_failed_programs(total, files)
    total.notices.update(notices)
    total.failures |= failures
    return total


def _refuse_empty(total: Sum, scope: Scope) -> None:
    if not total.files:
        if not total.failures:
            raise TimeloomError("there are no files to sum. Name at least one.")
        lead = f"none of the {len(total.failures):,} files can be read: " * (len(total.failures) > 1)
        raise TimeloomError(lead + min(total.failures))
    for tid in sorted(set(scope.tids) - total.tids):
        raise TimeloomError(f"none of the files has a thread {tid}. `--by thread` lists them.")
    for rank in sorted(set(scope.ranks) - total.ranks):
        raise TimeloomError(f"none of the files has a rank {rank}. `--by process` lists them.")
    if (scope.start or 0) > total.duration:
        raise TimeloomError(
            f"the window starts at {format_time(scope.start or 0)}, but the longest trace ends at "
            f"{format_time(total.duration)}. Times count from the start of each trace."
        )


def summed(
    paths: Sequence[Path],
    scope: Scope | None = None,
    scheduler: str | None = None,
    workers: Workers | None = None,
    all_jobs: bool = True,
) -> Trace:
    """The totals of files, folders of runs and sessions, as a trace with no timeline.

    Files that cannot be read are named in its notices. With neither `scheduler` nor `workers`, this
    process does the work. Without `all_jobs`, a session gives its newest, as when it is merged.
    """
    scope = scope or Scope()
    start, end = Selection(start=scope.start, end=scope.end).window
    if start == end:
        raise TimeloomError(f"the window is empty. It must end after its start, {format_time(start)}.")
    with nullcontext(workers) if workers else Workers(scheduler) as working:
        total = _total(paths, scope, working, all_jobs)
    _refuse_empty(total, scope)
    name = paths[0] if len(paths) == 1 else Path(f"the sum of {counted(total.files, 'file')}")
    return as_trace(total, name)


def open_totals(path: Path, watch: Watcher = nullcontext, workers: Workers | None = None) -> Trace:
    """One run, for those who need no timeline: a session is summed, which is far cheaper than a merge."""
    if is_session_folder(path):
        return summed([path], workers=workers, all_jobs=False)
    return open_any(path, watch)
