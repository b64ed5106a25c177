"""Predicting a recording, from a capped run of a command or from a file with call counts."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace

import numpy as np

from timeloom.analysis.advice import how_to_log_calls
from timeloom.analysis.forecast.density import (
    Density,
    filtered_density,
    measured_density,
    modelled_density,
    with_notes,
)
from timeloom.analysis.forecast.forecast import Choices, Forecaster, Scale
from timeloom.analysis.forecast.proposal import MARGIN, Targets, propose
from timeloom.analysis.forecast.visits import Visits, has_heap, read_visits
from timeloom.formats.base.arrays import Flags
from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.base.scratch import scratch_folder
from timeloom.formats.base.text import shell_words
from timeloom.formats.base.units import format_size, format_time
from timeloom.formats.filters import Filter, Rule
from timeloom.formats.model import RegionKind, logged_time
from timeloom.formats.query.selection import module_name
from timeloom.formats.query.trace import Trace
from timeloom.recorder.calibration import call_costs
from timeloom.recorder.sampling.cost import sample_cost
from timeloom.viewer.reports.estimate import Estimate
from timeloom.workflows.rebuild import Rebuild
from timeloom.workflows.record.command import RecordOptions, record

_MOST_EVENTS = 100_000_000  # Bytes of spool. A command's later calls are only counted.
_MOST_CALLS = 1e17  # Their OTF2 bytes must fit 63 bits.


@dataclass(frozen=True)
class Question:
    """`rules` and `throttle` are as for `record`. With targets, or if one is wanted, a filter is proposed."""

    rules: Filter = field(default_factory=Filter)
    throttle: bool = True
    scale: Scale = field(default_factory=Scale)
    targets: Targets = field(default_factory=Targets)
    wants_filter: bool = False
    recording: RecordOptions = field(default_factory=RecordOptions)  # What else a command's run is to log.


def _costs(trace: Trace) -> dict[str, float]:
    """This machine's figures, and for what cannot be measured here, those of the machine that recorded."""
    python = ""
    if RegionKind.PYTHON in trace.kinds:
        ran = [path for path in trace.run.build_ids if module_name(path).startswith("python3")]
        python = next(filter(os.path.exists, ran), "" if "python" in trace.run.call_costs else sys.executable)
    costs = trace.run.call_costs | call_costs(python)
    if trace.probed.any():
        from timeloom.recorder.uprobes.cost import probed_call_cost

        with suppress(TimeloomError):
            costs["uprobe"] = probed_call_cost()
    if trace.is_recording and trace.samples:
        with suppress(TimeloomError, OSError, ValueError):
            costs["sample"] = sample_cost()
    return costs


def _unpredicted(trace: Trace, visits: Visits, costs: dict[str, float], scale: Scale) -> Iterator[str]:
    wrapped = {visits.types[at] for at in np.flatnonzero(visits.of_kind(RegionKind.LIBRARY) * visits.calls)}
    if 2 * visits.calls[visits.of_kind(RegionKind.LIBRARY)].sum() > visits.calls.sum():
        yield "A wrapped call is charged the time of a logged one, without its wrapper's own work."
    if wrapped & {"PTHREAD", "IO"}:
        yield "Only the calls that had to wait are logged, so their number varies from run to run."
    if "MPI" in wrapped and scale.ranks:
        yield "Each rank is taken to make the MPI calls of those seen, though more ranks often mean more."
    if has_heap(trace):
        yield "The time that --heap adds cannot be predicted: it is part of the run's own length here."
    if visits.probed.any() and "uprobe" not in costs:
        yield "The added time leaves out probed calls: measuring their cost needs uprobes, and so root."


def _judge(result: Estimate, targets: Targets) -> None:
    final = result.final
    best = result.rebuilt or final
    too_large, too_slow = targets.excess(best)
    result.targets_met = not (too_large or too_slow)
    if too_large:
        result.warnings.append(
            f"The budget cannot be met: without its cheap, frequent functions the trace still takes "
            f"{format_size(best.file_bytes)}. Raise it, or record with --summarize or with fewer samples."
        )
    if too_slow:
        result.warnings.append(
            f"The overhead target cannot be met: without its cheap, frequent functions the run may take "
            f"{format_time(best.added_range[1])} longer. Raise it, or pass --no-instrument to record."
        )
    elif targets.excess(final)[1]:
        result.warnings.append("The overhead target is met only once the program is rebuilt with the filter.")
    if result.targets_met and any(targets.excess(best, MARGIN)):
        result.warnings.append("The target is met with little to spare, so the recording may still miss it.")


def _rebuilt(result: Estimate, rebuild: Rebuild, choices: Choices, density: Density, rules: Filter) -> None:
    """A function that did not run can keep another's hooks in place, so a proposal leaves it out too."""
    proposed = choices.dropped & ~result.recorded.dropped
    result.idle = [region for region in rebuild.idle_companions(proposed) if not rules.insists_on(region)]
    others = rebuild.idle_companions(choices.dropped)
    outcome = rebuild.outcome(
        choices.dropped, [r for r in others if r not in result.idle and not rules.excludes(r)]
    )
    result.compiler_flags, result.unreachable = outcome.flags, outcome.unreachable
    result.rebuilt = result.forecaster.forecast(replace(choices, unhooked=outcome.unhooked), density)


def estimate_trace(trace: Trace, question: Question, spooled: int | None = None) -> Estimate:
    """`spooled` is given for a run made just now: the bytes that its events took."""
    ours = "imported from" not in trace.run.settings
    measured = ours and trace.has_timeline and bool(trace.events or has_heap(trace))
    costs, rules = _costs(trace), question.rules
    visits = read_visits(trace, len(os.sched_getaffinity(0)))
    if float(visits.calls.sum()) * question.scale.length * (question.scale.ranks or 1) > _MOST_CALLS:
        raise TimeloomError("--scale gives more calls than can be counted. Choose a smaller one.")
    # A cap makes every function look throttled.
    forecaster = Forecaster(visits, costs, question.scale, trace.throttled & measured & trace.complete)
    whole = measured_density(trace, trace.regions) if measured else modelled_density(trace)
    if measured and spooled is not None:
        whole = with_notes(whole, trace, spooled)
    densities: dict[bytes, Density] = {}

    def density(dropped: Flags) -> Density:
        if measured and (key := dropped.tobytes()) not in densities:
            densities[key] = filtered_density(whole, trace, dropped)
        return densities.get(dropped.tobytes(), whole)

    called = list(zip(visits.regions, (visits.calls > 0).tolist(), strict=True))
    choices = Choices(
        dropped=np.array([ran and rules.excludes(region) for region, ran in called]),
        throttle=question.throttle,
        exempt=np.array([ran and rules.insists_on(region) for region, ran in called]),
    )
    result = Estimate(
        shell_words(trace.run.command) or str(trace.path),
        forecaster,
        whole.measured,
        forecaster.everything(choices, whole),
        forecaster.forecast(choices, density(choices.dropped)),
    )
    losses = {
        n: count
        for n, count in trace.notices.items()
        if n.missing and (spooled is None or n.name != "logging-stopped")
    }
    result.warnings = [notice.sentence(count) for notice, count in losses.items()]
    result.warnings += rules.warnings()
    result.warnings += _unpredicted(trace, visits, costs, question.scale)
    if status := trace.run.exit_status:
        result.warnings.append(
            f"The program failed with status {status}, so a good run may be quite different."
        )
    if not whole.measured:
        result.warnings.append(
            f"{trace.path} has no events to measure compression on, so the bytes are modelled and may "
            "be off by a factor of two. `timeloom estimate -- COMMAND` measures them."
        )
    if not visits.timed:
        result.warnings.append(
            f"{trace.path} has no times, so nothing is predicted to be throttled or proposed for a filter."
        )
    for language, kind in (("native", RegionKind.NATIVE), ("python", RegionKind.PYTHON)):
        if language not in costs and visits.calls[visits.of_kind(kind)].any():
            result.warnings.append(
                f"The added time leaves out {language} calls: their cost could not be measured."
            )

    hooked = visits.of_kind(RegionKind.NATIVE) & ~visits.probed & (visits.calls > 0)
    rebuild = Rebuild(visits.regions, hooked)
    if question.targets or question.wants_filter:
        dropped = propose(forecaster, choices, question.targets, density, rebuild.companions)
        choices = replace(choices, dropped=dropped)
        result.filtered = forecaster.forecast(choices, density(choices.dropped))
    if (choices.dropped & hooked).any():
        _rebuilt(result, rebuild, choices, density(choices.dropped), rules)
    if question.targets:
        _judge(result, question.targets)
    return result


@contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    sys.stdout.flush()
    saved = os.dup(1)
    try:
        os.dup2(2, 1)
        yield
    finally:
        os.dup2(saved, 1)
        os.close(saved)


def estimate_command(command: Sequence[str], question: Question, say: Callable[[str], None]) -> Estimate:
    """Runs the command once, with no filter, so that what a filter leaves out is counted too."""
    with ExitStack() as stack:
        folder = stack.enter_context(scratch_folder())
        options = replace(question.recording, command=command, output=folder / "run.h5", shelters_spool=False)
        if question.rules or question.targets or question.wants_filter:  # To learn how long verdicts take.
            options = replace(options, rules=Filter([Rule("*", False, "name", "")]))
        if not options.probes and not options.heap:  # Neither can be counted without being logged.
            options = replace(options, throttle=question.throttle, most_events=_MOST_EVENTS)
        with _stdout_to_stderr():
            recording = record(options, say)
        trace = stack.enter_context(Trace(recording.path))
        called = trace.totals("regions").size and logged_time() in trace.metrics
        if not called and not has_heap(trace):
            failed = f" failed with status {recording.exit_status} and" * bool(recording.exit_status)
            raise TimeloomError(
                f"{command[0]}{failed} called no instrumented function, so there is nothing to estimate."
                f" {how_to_log_calls(trace)}"
            )
        return estimate_trace(trace, question, recording.spooled)
