"""A whole suite: the checks that come first, then each workload with its report, comparison and history."""

import socket
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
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
from timeloom.workflows.suite.folder import CATALOGUE, Results, State, claimed, is_suite_folder
from timeloom.workflows.suite.index import write_index
from timeloom.workflows.suite.options import SuiteOptions
from timeloom.workflows.suite.outcomes import Outcome
from timeloom.workflows.suite.running import RunError, Say, run_workload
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
        if options.fail_above is not None:
            raise TimeloomError("--fail-above needs a baseline. Name an earlier suite's folder with --base.")
    elif not is_suite_folder(options.base):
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

    def complete(self, outcome: Outcome, say: Say) -> None:
        workload, top = outcome.workload, self.options.output
        state = run_workload(workload, top, self.labels, self.options.force, say)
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
            outcome.notes.append(f"The baseline {lacks} this workload, so it was not compared.")
            return None
        if earlier.command != state.command:
            outcome.notes.append(f"The baseline ran another command: {earlier.command}")
        traces = _compared_traces(outcome.workload, results, earlier)
        if not traces or not all(path.is_file() for path in traces):
            raise TimeloomError(f"{results.path} lacks runs of this kind. Run the baseline's suite again.")
        return results.traces, traces


def _attempt(running: _SuiteRun, outcome: Outcome, place: str, say: Say) -> None:
    def tell(text: str) -> None:
        say(f"[{place}] {outcome.workload.name}: {text}")

    outcome.status = "interrupted"  # Until it is known to be anything else.
    try:
        running.complete(outcome, tell)
    except (TimeloomError, OSError) as error:
        outcome.status, outcome.problem = "failed", str(error)
        outcome.log = error.log if isinstance(error, RunError) else None
    for note in outcome.notes:
        tell(f"warning: {note}")
    tell(f"failed: {outcome.problem}" if outcome.problem else outcome.status)


def run_suite(
    suite: Suite, options: SuiteOptions, open_history: Callable[[Path], History], say: Say = lambda _: None
) -> list[Outcome]:
    """A workload's failure is in its outcome. Only what would spoil them all is raised, before any runs."""
    _check_base(options)
    outcomes = _first_outcomes(suite, options, say)
    rules_file = options.rules_file or suite.rules
    rules = load_rules(rules_file) if rules_file else None
    labels = {"version": printable(options.output.resolve().name), "host": socket.gethostname()}
    labels |= suite.labels | options.labels
    with claimed(options.output):
        history = open_history(options.catalogue or options.output / CATALOGUE)
        running = _SuiteRun(options, labels, rules, history)
        try:
            for number, outcome in enumerate(outcomes, 1):
                if outcome.status == "not run":
                    write_index(suite.title, labels, options, outcomes)
                    _attempt(running, outcome, f"{number}/{len(outcomes)}", say)
        except (KeyboardInterrupt, SystemExit):
            say("interrupted. The same command resumes from here.")
            raise
        finally:
            write_index(suite.title, labels, options, outcomes)
    return outcomes
