"""Writing the report of a file, or of a folder of repeated runs."""

from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path

from timeloom.analysis.diff.changes import compare
from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.base.outputs import refuse_existing, whole_file
from timeloom.formats.combine.sessions import trace_files
from timeloom.formats.combine.sum_trace import left_out
from timeloom.formats.model import Notice
from timeloom.formats.opening import Watcher, open_any
from timeloom.formats.profiles.costs import function_costs
from timeloom.formats.profiles.rules import Rules
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace
from timeloom.viewer.reports.html.custom import UserTemplate
from timeloom.viewer.reports.html.report import Options, report
from timeloom.workflows.diff import first_readable, measure_sides
from timeloom.workflows.many.inputs import Input
from timeloom.workflows.many.summing import is_session_folder, opened, runs_of, summed
from timeloom.workflows.many.workers import Workers

MERGED_FILES, MERGED_BYTES = 256, 500_000_000  # The largest session that is merged for its timeline.

_ONLY_SUMMED = Notice(
    "only_summed",
    "This session is too large to merge for a report, so its ranks are summed, with no timeline and no "
    "comparison of ranks. For those, report on the result of `timeloom convert`.",
)


def _total_cost(selection: Selection, file: Input) -> float | TimeloomError:
    try:
        with opened(file, totals=True) as trace:
            chosen = selection.chosen_metric(trace)
            return chosen.figure(function_costs(trace, selection).total(chosen))
    except TimeloomError as error:
        return error.with_traceback(None)


def _median_run(
    runs: Sequence[Path], selection: Selection, workers: Workers, failures: set[str]
) -> tuple[Path, list[Path]]:
    """By total cost, and all that can be read. Timelines cannot be averaged, so one run stands for all."""
    if len(runs) == 1:
        return runs[0], list(runs)
    results = dict(zip(runs, workers.map(partial(_total_cost, selection), runs), strict=True))
    totals = {run: total for run, total in results.items() if not isinstance(total, TimeloomError)}
    errors = [error for error in results.values() if isinstance(error, TimeloomError)]
    if not totals:
        raise errors[0]
    failures.update(map(str, errors))
    return sorted(totals, key=totals.__getitem__)[(len(totals) - 1) // 2], list(totals)


def _open_run(path: Path, watch: Watcher, workers: Workers) -> Trace:
    files = trace_files(path) if is_session_folder(path) else []
    if (
        len(files) <= MERGED_FILES
        and sum(file.stat().st_size for file in files if file.exists()) <= MERGED_BYTES
    ):
        return open_any(path, watch)
    trace = summed([path], workers=workers, all_jobs=False)
    trace.notices[_ONLY_SUMMED] = 1
    return trace


def write_report(
    path: Path,
    output: Path,
    base: Path | None = None,
    rules: Rules | None = None,
    template: Path | None = None,
    title: str | None = None,
    force: bool = False,
    selection: Selection | None = None,
    watch: Watcher = nullcontext,
    workers: Workers | None = None,
    home: str = "",
    gains: bool = False,
) -> list[str]:
    """Returns the main findings as sentences. `path` and `base` are each a file or a folder of runs."""
    refuse_existing(output, force)
    runs, base_runs = runs_of(path), runs_of(base) if base else []
    for source in (*runs, *base_runs, template, rules.path if rules else None):
        if source and source.exists() and output.exists() and source.samefile(output):
            raise TimeloomError(f"{output} is an input of this report. Name another file with -o.")
    custom = UserTemplate(template) if template else None
    workers, failures, diff = workers or Workers(), set[str](), None
    selection = selection or Selection()
    typical, runs = _median_run(runs, selection, workers, failures)
    with _open_run(typical, watch, workers) as trace:
        if base_runs:
            first, rest = first_readable(base_runs, watch, workers, failures)
            with first:
                sides = (first, rest), (trace, [run for run in runs if run != typical])
                old, new = measure_sides(sides, selection, "function", rules, workers, failures)
            diff = compare(old, new)
        trace.notices.update({Notice("unreadable_run", text): 1 for text in left_out(failures)})
        names = [each.absolute().name for each in (path, base or path)]
        options = Options(title or names[0], selection, rules, custom, diff, names[1], len(runs), home, gains)
        page, findings = report(trace, options)
    with whole_file(output, force) as temporary:
        temporary.write_text(page, "utf-8")
    sentences = [finding.sentence for finding in findings]
    return sentences + [text for text in left_out(failures) if not any(text in each for each in sentences)]
