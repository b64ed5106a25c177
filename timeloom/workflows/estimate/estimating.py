"""Predicting a recording, from a capped run of a command or from a file with call counts."""

import math
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace

import numpy as np

from timeloom.analysis.advice import how_to_log_calls
from timeloom.analysis.forecast.estimate import Estimate, Question
from timeloom.analysis.forecast.larger import larger
from timeloom.analysis.forecast.visits import Visits, has_heap, read_visits
from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.base.scratch import scratch_folder
from timeloom.formats.filters import Filter, Rule
from timeloom.formats.model import RegionKind, logged_time
from timeloom.formats.query.selection import module_name
from timeloom.formats.query.trace import Trace
from timeloom.formats.store.schema import RegionSums
from timeloom.recorder.calibration import call_costs
from timeloom.recorder.sampling.cost import sample_cost
from timeloom.workflows.estimate.rebuild import Rebuild
from timeloom.workflows.record.command import RecordOptions, record

_MOST_EVENTS = 100_000_000  # Bytes of spool. A command's later calls are only counted.


def _costs(trace: Trace) -> dict[str, float]:
    """This machine's figures, and for what cannot be measured here, those of the machine that recorded."""
    python = ""
    if RegionKind.PYTHON in trace.kinds:
        ran = [path for path in trace.run.build_ids if module_name(path).startswith("python3")]
        python = next(filter(os.path.exists, ran), "" if "python" in trace.run.call_costs else sys.executable)
    costs = trace.run.call_costs | call_costs(python, bool(trace.run.patched))
    if trace.probed.any():
        from timeloom.recorder.uprobes.cost import probed_call_cost

        with suppress(TimeloomError):
            costs["uprobe"] = probed_call_cost()
    if trace.is_recording and trace.samples:
        with suppress(TimeloomError, OSError, ValueError):
            costs["sample"] = sample_cost()
    return costs


def _visits(trace: Trace) -> Visits:
    return read_visits(trace, len(os.sched_getaffinity(0)))


def estimate_trace(trace: Trace, question: Question, spooled: int | None = None) -> Estimate:
    """`spooled` is given for a run made just now: the bytes that its events took."""
    return _answered(Estimate(trace, _visits(trace), question, _costs(trace), spooled), question)


def estimate_larger(runs: Mapping[float, Trace], question: Question) -> Estimate:
    """From runs by their sizes, for the size `question.at`."""
    at = question.at
    assert at
    sizes = sorted(runs, key=lambda size: -abs(math.log(size / at)))
    visits, nearest = [_visits(runs[size]) for size in sizes], runs[sizes[-1]]
    called = [{run.regions[index].name for index in np.flatnonzero(run.calls).tolist()} for run in visits]
    for size, names in zip(sizes, called, strict=True):
        if 2 * len(names & called[-1]) < min(len(names), len(called[-1])):
            raise TimeloomError(
                f"{runs[size].path} and {nearest.path} share few functions. "
                "Name runs of one program, recorded alike."
            )
    estimate = Estimate(nearest, visits[-1], question, _costs(nearest), None, larger(visits, sizes, at))
    return _answered(estimate, question)


def _answered(estimate: Estimate, question: Question) -> Estimate:
    """With the proposal and the rebuild, where those apply."""
    visits = estimate.visits
    hooked = visits.of_kind(RegionKind.NATIVE) & visits.logged_by("native") & (visits.calls > 0)
    rebuild = Rebuild(visits.regions, hooked)
    if question.targets or question.wants_filter:
        estimate.propose(rebuild.companions)
    if ((dropped := estimate.final.dropped) & hooked).any():
        estimate.rebuild(rebuild.hooks(dropped, dropped & ~estimate.recorded.dropped, question.rules))
    return estimate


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


def estimate_command(options: RecordOptions, question: Question, say: Callable[[str], None]) -> Estimate:
    """Runs the command once, with no filter, so that what a filter leaves out is counted too."""
    with ExitStack() as stack:
        folder = stack.enter_context(scratch_folder())
        options = replace(options, output=folder / "run.h5", hides_spool=False)
        if question.rules or question.targets or question.wants_filter:  # Times the filter's decisions.
            options = replace(options, rules=Filter([Rule("*", False, "name", "")]))
        if not options.heap:  # Allocations cannot be counted without being logged.
            options = replace(options, throttle=question.throttle, most_events=_MOST_EVENTS)
        with _stdout_to_stderr():
            recording = record(options, say)
        trace = stack.enter_context(Trace(recording.path))
        called = trace.totals(RegionSums)[1] and logged_time() in trace.metrics
        if not called and not has_heap(trace):
            failed = f" failed with status {recording.exit_status} and" * bool(recording.exit_status)
            raise TimeloomError(
                f"{options.command[0]}{failed} called no instrumented function, so there is nothing to "
                f"estimate. {how_to_log_calls(trace)}"
            )
        return estimate_trace(trace, question, recording.spooled)
