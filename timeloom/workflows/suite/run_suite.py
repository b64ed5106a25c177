"""A whole suite: the checks that come first, then each workload with its report, comparison and history."""

import os
import socket
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

import numpy as np

from timeloom.analysis.diff.changes import compare
from timeloom.analysis.diff.matching import comparable_metric
from timeloom.analysis.diff.noise import typical
from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.base.names import printable
from timeloom.formats.profiles.rules import Rules, load_rules
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace
from timeloom.workflows.diff import measure_runs
from timeloom.workflows.report import write_report
from timeloom.workflows.suite.collecting import chosen_metric
from timeloom.workflows.suite.folder import CATALOGUE, INDEX, Results, State, claimed, is_suite_folder
from timeloom.workflows.suite.index import write_index
from timeloom.workflows.suite.options import SuiteOptions
from timeloom.workflows.suite.outcomes import Outcome
from timeloom.workflows.suite.running import RunError, Runs, Say, take_turns
from timeloom.workflows.suite.tools import missing_profiler
from timeloom.workflows.suite.workloads import Suite, Workload

_ADVICE = "Give the workload `repeats`."


class History(Protocol):
    """Where runs are filed, so that releases can be plotted."""

    def file_runs(self, traces: Sequence[Path], labels: Mapping[str, str], folder: Path) -> None:
        """These replace the runs in `folder` that have the same workload and version."""

    def releases(self, workload: str, metric: str) -> tuple[dict[str, Sequence[float | None]], list[str]]:
        """The totals of each version's runs, and warnings."""


def _check_base(options: SuiteOptions) -> None:
    if options.base is None:
        if options.base_suite is not None:
            raise TimeloomError("--base-suite needs a folder for its runs. Name one with --base.")
        if options.fail_above is not None:
            raise TimeloomError("--fail-above needs a baseline. Name an earlier suite's folder with --base.")
    elif options.base_suite is None and not is_suite_folder(options.base):
        raise TimeloomError(f"no suite wrote {options.base}. Give --base the folder of an earlier suite.")
    elif options.base.resolve() == options.output.resolve():
        raise TimeloomError("--base and -o name one folder. Give each release its own.")


def _first_outcomes(suite: Suite, options: SuiteOptions, say: Say) -> list[Outcome]:
    """Those whose profiler is missing have failed already."""
    outcomes, missing = [Outcome(workload) for workload in suite.workloads], []
    for outcome in outcomes:
        if program := missing_profiler(outcome.workload):
            outcome.status, outcome.problem = "failed", f"{program} is not installed."
            missing.append(f"{outcome.workload.where}: {outcome.workload.name} needs {program}")
    if missing and not options.skip_missing:
        raise TimeloomError(
            f"{'; '.join(missing)}. Install what is missing, or pass --skip-missing to run the rest."
        )
    for text in missing:
        say(f"warning: {text}, which is not installed.")
    return outcomes


def _compared_traces(workload: Workload, results: Results, state: State) -> list[Path]:
    trace = results.memory_trace if workload.figures == "memory" else results.trace
    return [trace(run) for run in range(1, len(state.runs) + 1)]


def _typical(totals: Sequence[float | None]) -> float:
    """As a comparison has it, so that one page does not show two totals for the same runs."""
    return float(typical(np.array([totals], np.float64))[0])


@dataclass
class _SuiteRun:
    options: SuiteOptions
    labels: Mapping[str, str]
    rules: Rules | None
    history: History
    title: str
    outcomes: list[Outcome]
    prefix: str  # Of its lines of progress.

    def write_index(self) -> None:
        write_index(self.title, self.labels, self.options, self.outcomes)

    def teller(self, outcome: Outcome, say: Say) -> Say:
        place = (
            f"[{self.prefix}{self.outcomes.index(outcome) + 1}/{len(self.outcomes)}] {outcome.workload.name}"
        )
        return lambda text: say(f"{place}: {text}")

    def begin(self, outcome: Outcome, say: Say) -> Runs:
        outcome.status = "interrupted"  # Until it is known to be anything else.
        return Runs(outcome.workload, self.options.output, self.labels, self.options.force, say)

    def complete(self, outcome: Outcome, state: State) -> None:
        workload, top = outcome.workload, self.options.output
        outcome.runs = len(state.runs)
        outcome.notes = list(dict.fromkeys([*workload.notes, *(note for run in state.runs for note in run)]))
        if workload.figures != "none":
            self._present(outcome, Results(top, workload.name), state)
        outcome.status = "regressed" if outcome.diff and outcome.diff.regressed else "done"

    def _present(self, outcome: Outcome, results: Results, state: State) -> None:
        workload = outcome.workload
        traces = _compared_traces(workload, results, state)
        labels = {**self.labels, **workload.labels, "workload": workload.name}
        self.history.file_runs(traces, labels, results.path.resolve())
        with Trace(traces[0]) as trace:
            metric = Selection(chosen_metric(workload, trace)).chosen_metric(trace)
        measured = measure_runs(traces, Selection(metric.name), rules=self.rules)
        outcome.metric, outcome.unit, outcome.basis = metric.name, metric.unit, measured[0].basis
        outcome.total = _typical([run.total for run in measured])
        try:
            releases, outcome.release_notes = self.history.releases(workload.name, metric.name)
            outcome.releases = [(version, _typical(totals)) for version, totals in releases.items()]
        except TimeloomError as error:
            outcome.notes.append(f"Its releases cannot be plotted: {error}")

        base, refusal = None, None
        try:
            if baseline := self._baseline(outcome, state):
                base, before = baseline
                with Trace(before[0]) as old, Trace(traces[0]) as new:
                    comparable_metric([old], [new], metric.name)
                earlier = measure_runs(before, Selection(metric.name), rules=self.rules)
                outcome.diff = compare(earlier, measured, self.options.fail_above, _ADVICE)
                outcome.notes += outcome.diff.warnings
        except TimeloomError as error:
            base, refusal = None, f"it cannot be compared with the baseline: {error}"
        outcome.findings = write_report(
            results.traces,
            results.report,
            base,
            self.rules,
            title=workload.name,
            force=True,
            home=os.path.relpath(self.options.output / INDEX, results.path),
            selection=Selection(None if workload.figures == "memory" else metric.name),
        )
        outcome.report = results.report
        if refusal and self.options.fail_above is not None:
            raise TimeloomError(refusal)
        if refusal:
            outcome.notes.append(refusal[0].upper() + refusal[1:])

    def _baseline(self, outcome: Outcome, state: State) -> tuple[Path, list[Path]] | None:
        """The folder of the baseline's runs, and the traces to compare with."""
        if self.options.base is None:
            return None
        results = Results(self.options.base, outcome.workload.name)
        earlier = results.state()
        if not earlier or not earlier.complete:
            lacks = "did not finish" if earlier else "does not have"
            if earlier and self.options.base_suite:
                raise TimeloomError(f"the base's own run failed. See {self.options.base / INDEX}.")
            outcome.notes.append(f"The baseline {lacks} this workload, so it was not compared.")
            return None
        if earlier.command != state.command:
            outcome.notes.append(f"The baseline ran another command: {earlier.command}")
        traces = _compared_traces(outcome.workload, results, earlier)
        if not traces or not all(path.is_file() for path in traces):
            raise TimeloomError(f"{results.path} lacks runs of this kind. Run the baseline's suite again.")
        return results.traces, traces


def _fail(outcome: Outcome, error: Exception) -> None:
    outcome.status, outcome.problem = "failed", str(error)
    outcome.log = error.log if isinstance(error, RunError) else None


def _attempt(sides: Sequence[tuple[_SuiteRun, Outcome]], say: Say) -> None:
    """One workload, of the base too if that is being run."""
    begun: dict[Runs, tuple[_SuiteRun, Outcome]] = {}
    try:
        for running, outcome in sides:
            running.write_index()
            begun[running.begin(outcome, running.teller(outcome, say))] = running, outcome
        take_turns(list(begun), lambda runs, error: _fail(begun[runs][1], error))
    except (TimeloomError, OSError) as error:
        for _, outcome in sides:
            _fail(outcome, error)
    for runs, (running, outcome) in begun.items():
        try:
            if not outcome.problem:
                running.complete(outcome, runs.state)
        except (TimeloomError, OSError) as error:
            _fail(outcome, error)
    for running, outcome in sides:
        tell = running.teller(outcome, say)
        for note in outcome.notes:
            tell(f"warning: {note}")
        tell(f"failed: {outcome.problem}" if outcome.problem else outcome.status)


def _in_order(suites: Sequence[_SuiteRun]) -> Iterator[list[tuple[_SuiteRun, Outcome]]]:
    """Each suite's workloads in their own order, since one may prepare the next. Namesakes go together."""
    queues = [
        [(each, outcome) for outcome in each.outcomes if outcome.status == "not run"] for each in suites
    ]
    base, new = [[], *queues][-2:]
    for side in new:
        names = [outcome.workload.name for _, outcome in base]
        count = names.index(name) + 1 if (name := side[1].workload.name) in names else 0
        due, base = base[:count], base[count:]
        yield from ([each] for each in due[:-1])
        yield [*due[-1:], side]
    yield from ([each] for each in base)


def run_suite(
    suite: Suite, options: SuiteOptions, open_history: Callable[[Path], History], say: Say = lambda _: None
) -> list[Outcome]:
    """A workload's failure is in its outcome. Only what would spoil them all is raised, before any runs."""
    _check_base(options)
    asked = [(suite, options, "")]
    if options.base_suite and options.base:
        shared = {name: value for name, value in options.labels.items() if name != "version"}
        own = replace(
            options, output=options.base, base=None, base_suite=None, fail_above=None, labels=shared
        )
        asked.insert(0, (options.base_suite, own, "base "))
    firsts = [_first_outcomes(each, options, say) for each, _, _ in asked]
    rules_file = options.rules_file or suite.rules
    rules = load_rules(rules_file) if rules_file else None
    with ExitStack() as stack:
        suites = []
        for (each, own, prefix), outcomes in zip(asked, firsts, strict=True):
            labels = {"version": printable(own.output.resolve().name), "host": socket.gethostname()}
            stack.enter_context(claimed(own.output))
            history = open_history(own.catalogue or own.output / CATALOGUE)
            suites.append(
                _SuiteRun(
                    own, labels | each.labels | own.labels, rules, history, each.title, outcomes, prefix
                )
            )
            stack.callback(suites[-1].write_index)
        try:
            for sides in _in_order(suites):
                _attempt(sides, say)
        except (KeyboardInterrupt, SystemExit):
            say("interrupted. The same command resumes from here.")
            raise
    return firsts[-1]
