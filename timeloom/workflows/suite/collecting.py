"""Turning what a run left behind into a trace."""

import os
import shutil
import tempfile
from pathlib import Path

from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.opening import open_any
from timeloom.formats.profiles.profile import profile
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace
from timeloom.workflows.suite.folder import LOG, Results
from timeloom.workflows.suite.memory import write_memory_totals
from timeloom.workflows.suite.tools import OUTPUT, command_words
from timeloom.workflows.suite.workloads import Workload


def chosen_metric(workload: Workload, trace: Trace) -> str | None:
    """None for the default."""
    names = [metric.name for metric in trace.metrics]
    chosen = next((name for name in workload.metrics if name in names), None)
    if workload.metrics and not chosen:
        raise TimeloomError(
            f"the run has no metric {workload.metrics[0]!r}. Its metrics are: {', '.join(names) or 'none'}."
        )
    return chosen


def _import(source: Path, target: Path, ours: bool) -> None:
    """A user's trace is copied and not linked, as its owner may write over it."""
    with open_any(source, keep=target) as trace:
        if target.exists():
            return
        stored = trace.path
    if ours:
        try:
            os.link(stored, target)
            return
        except OSError:
            pass
    shutil.copyfile(stored, target)


def _costliest(workload: Workload, files: list[Path], target: Path) -> list[str]:
    """An outside profiler writes a file for each process. The shell that we put in front does not count."""
    shell = command_words(workload)[:2] == [workload.shell, "-c"] and isinstance(workload.command, str)
    found: list[tuple[float, Path, str]] = []
    failures: list[TimeloomError] = []
    with tempfile.TemporaryDirectory(dir=target.parent.parent) as scratch:
        for file in files:
            imported = Path(scratch, file.name)
            try:
                with open_any(file, keep=imported) as trace:
                    program = Path(trace.run.command[0] if trace.run.command else file.name).name
                    if not (shell and program == Path(workload.shell).name):
                        total = profile(trace, Selection(chosen_metric(workload, trace)), top=1).total
                        found.append((total, imported, program))
            except TimeloomError as error:
                failures.append(error)
        if not found and failures:
            raise failures[0]
        if not found:
            raise TimeloomError(
                f"{workload.tool} measured only the shell. Give the command as a list of words"
                + (
                    ', or name the program in `options`, as in ["-t", "app"].'
                    if "igprof" in workload.tool
                    else "."
                )
            )
        total, imported, program = max(found)
        imported.rename(target)
    notes = [f"The profile of a process was left out: {error}" for error in failures]
    if len(found) > 1:
        everything = sum(cost for cost, _, _ in found)
        share = f", which has {total / everything:.1%} of their total" if everything else ""
        notes.append(f"{len(found)} processes ran. The figures are of the costliest alone, {program}{share}.")
    return notes


def collect(workload: Workload, outputs: Path, results: Results, run: int) -> list[str]:
    """Write the run's trace, and return what a reader should know of it."""
    target, notes = results.trace(run), []
    if workload.figures == "none":
        return []
    if workload.file:
        _import(workload.file, target, ours=False)
    elif workload.figures == "log":
        _import(outputs / LOG, target, ours=False)
    elif not (files := sorted(path for path in outputs.glob(f"{OUTPUT}.*") if path.is_file())):
        raise TimeloomError(f"{workload.tool} wrote no profile. Its log may say why.")
    elif workload.tool == "record":
        _import(outputs / f"{OUTPUT}.h5", target, ours=True)
    else:
        notes = _costliest(workload, files, target)
    if workload.figures == "memory":
        target = results.memory_trace(run)
        write_memory_totals(results.trace(run), target)
    with Trace(target) as trace:
        chosen_metric(workload, trace)
    return notes
