"""Comparing two files, or two folders of repeated runs."""

import os
from collections.abc import Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from timeloom.analysis.diff.changes import Diff, Measured, compare, measure
from timeloom.analysis.diff.runs import shared_metrics, usual_metric
from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.combine.sum_trace import TIMELINES, left_out
from timeloom.formats.foreign.reading.source import STDIN
from timeloom.formats.opening import Watcher
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace
from timeloom.workflows.many.summing import open_totals, opened, runs_of
from timeloom.workflows.many.workers import ClusterError, Input, Workers

if TYPE_CHECKING:
    from timeloom.formats.profiles.rules import Rules

__all__ = ["common_metric", "diff_paths", "first_readable", "measure_run", "measure_runs", "runs_of"]


def common_metric(base: Trace, new: Trace, wanted: str | None = None) -> str:
    """`wanted`, or else the usual one. Both must have it in one unit."""
    shared = shared_metrics([new, base])
    if wanted is None and shared:
        return usual_metric(base, new, shared)
    if wanted in shared:
        return wanted
    has = "; ".join(
        f"{trace.path} has {', '.join(f'{m.name} ({m.unit})' for m in trace.metrics) or 'none'}"
        for trace in (base, new)
    )
    problem = "have no metric in common" if wanted is None else f"do not both have the metric {wanted!r}"
    remedy = "Choose one that both have" if shared else "Measure both in the same way"
    raise TimeloomError(f"the two sides {problem}: {has}. {remedy}.")


def measure_run(
    trace: Trace, metric: str, by: str = "function", rules: "Rules | None" = None, unfold: bool = False
) -> Measured:
    selection = Selection(metric, unfold=unfold)
    measured = measure(trace, rules.apply(trace, selection) if rules else selection, by)
    if trace.run.settings.get(TIMELINES, "0") != "0" and not selection.chosen_metric(trace).whole_run:
        return replace(measured, repeatable=False)  # A sum has no timeline, but its terms were real runs.
    return measured


def _measure_file(
    metric: str, by: str, rules: "Rules | None", unfold: bool, file: Input
) -> Measured | TimeloomError:
    try:
        with opened(file, totals=True) as trace:
            return measure_run(trace, metric, by, rules, unfold)
    except TimeloomError as error:
        return error.with_traceback(None)


def measure_runs(
    paths: Sequence[Path],
    metric: str,
    by: str = "function",
    rules: "Rules | None" = None,
    workers: Workers | None = None,
    failures: set[str] | None = None,
    unfold: bool = False,
) -> list[Measured]:
    """Each process has one run open at a time. With `failures`, a bad run is noted there and left out."""
    measured = []
    for result in (workers or Workers()).map(partial(_measure_file, metric, by, rules, unfold), paths):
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


def diff_paths(
    base: Path,
    new: Path,
    metric: str | None = None,
    by: str = "function",
    rules: "Rules | str | os.PathLike[str] | None" = None,
    fail_above: float | None = None,
    watch: Watcher = nullcontext,
    workers: Workers | None = None,
    unfold: bool = False,
) -> Diff:
    """`fail_above` is a share of the base total: 0.1 for 10%."""
    if base == new == STDIN:
        raise TimeloomError("only one side can come from stdin. Name a file for the other.")
    if by == "component" and rules is None:
        raise TimeloomError("components come from a rules file. Name one with --rules.")
    if isinstance(rules, str | os.PathLike):
        from timeloom.formats.profiles.rules import load_rules

        rules = load_rules(Path(rules))
    sides, failures = [runs_of(base), runs_of(new)], set[str]()
    with ExitStack() as stack:  # A pipe can be read only once, and an import is slow.
        firsts, others = [], []
        for paths in sides:
            first, rest = first_readable(paths, watch, workers, failures)
            firsts.append(stack.enter_context(first))
            others.append(rest)
        metric = common_metric(firsts[0], firsts[1], metric)
        measured = [[measure_run(trace, metric, by, rules, unfold)] for trace in firsts]
    for runs, rest in zip(measured, others, strict=True):
        runs += measure_runs(rest, metric, by, rules, workers, failures, unfold)
    diff = compare(measured[0], measured[1], fail_above)
    diff.warnings[:0] = left_out(failures)
    return diff
