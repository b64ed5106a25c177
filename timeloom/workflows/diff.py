"""Comparing two files, or two folders of repeated runs."""

from collections.abc import Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

from timeloom.analysis.diff.changes import Diff, compare
from timeloom.analysis.diff.matching import comparable_metric
from timeloom.analysis.diff.runs import Measured, measure
from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.combine.sum_trace import left_out
from timeloom.formats.foreign.reading.source import STDIN
from timeloom.formats.opening import Watcher
from timeloom.formats.profiles.rules import Rules, load_rules
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace
from timeloom.workflows.many.inputs import ClusterError, Input
from timeloom.workflows.many.summing import open_totals, opened, runs_of
from timeloom.workflows.many.workers import Workers


def measure_run(trace: Trace, selection: Selection, by: str, rules: Rules | None) -> Measured:
    measured = measure(trace, rules.apply(trace, selection) if rules else selection, by)
    if trace.run.summed_timelines and not selection.chosen_metric(trace).whole_run:
        return replace(measured, repeatable=False)  # A sum has no timeline, but its terms were real runs.
    return measured


def _measure_file(
    selection: Selection, by: str, rules: Rules | None, file: Input
) -> Measured | TimeloomError:
    try:
        with opened(file, totals=True) as trace:
            return measure_run(trace, selection, by, rules)
    except TimeloomError as error:
        return error.with_traceback(None)


def measure_runs(
    paths: Sequence[Path],
    selection: Selection,
    by: str = "function",
    rules: Rules | None = None,
    workers: Workers | None = None,
    failures: set[str] | None = None,
) -> list[Measured]:
    """Each process has one run open at a time. With `failures`, a bad run is noted there and left out."""
    measured = []
    for result in (workers or Workers()).map(partial(_measure_file, selection, by, rules), paths):
        if isinstance(result, Measured):
            measured.append(result)
        elif failures is None:
            raise result
        else:
            failures.add(str(result))
    return measured


def first_readable(
    runs: Sequence[Path], watch: Watcher, workers: Workers | None, failures: set[str]
) -> tuple[Trace, Sequence[Path]]:
    """The first run that opens, and those after it."""
    errors = []
    for index, path in enumerate(runs):
        try:
            return open_totals(path, watch, workers), runs[index + 1 :]
        except ClusterError:
            raise
        except TimeloomError as error:
            errors.append(error)
            failures.add(str(error))
    raise errors[0]


def measure_sides(
    sides: Sequence[tuple[Trace, Sequence[Path]]],
    selection: Selection,
    by: str,
    rules: Rules | None,
    workers: Workers | None,
    failures: set[str],
) -> list[list[Measured]]:
    """A side is an open run and the files of the others, because a pipe can be read only once."""
    (base, _), (new, _) = sides
    selection = replace(selection, metric=comparable_metric([base], [new], selection.metric).name)
    return [
        [
            measure_run(first, selection, by, rules),
            *measure_runs(rest, selection, by, rules, workers, failures),
        ]
        for first, rest in sides
    ]


def diff_paths(
    base: Path,
    new: Path,
    selection: Selection | None = None,
    by: str = "function",
    rules_file: Path | None = None,
    fail_above: float | None = None,
    watch: Watcher = nullcontext,
    workers: Workers | None = None,
) -> Diff:
    """`fail_above` is a share of the base total: 0.1 for 10%."""
    if base == new == STDIN:
        raise TimeloomError("only one side can come from stdin. Name a file for the other.")
    if by == "component" and rules_file is None:
        raise TimeloomError("components come from a rules file. Name one with --rules.")
    rules = load_rules(rules_file) if rules_file else None
    sides, failures = [], set[str]()
    with ExitStack() as stack:
        for paths in (runs_of(base), runs_of(new)):
            sides.append(first_readable(paths, watch, workers, failures))
            stack.enter_context(sides[-1][0])
        before, after = measure_sides(sides, selection or Selection(), by, rules, workers, failures)
    diff = compare(before, after, fail_above)
    diff.warnings[:0] = left_out(failures)
    return diff
