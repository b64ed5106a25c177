"""A recording's memory track as totals, so that it can be compared and catalogued like any other cost."""

from dataclasses import replace
from pathlib import Path

from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.build.builder import Builder
from timeloom.formats.model import Metric, Region, RegionKind, TrackKind
from timeloom.formats.query.slices import counter_levels
from timeloom.formats.query.trace import Trace

PEAK = "peak resident memory"
GROWTH = "memory growth"
_STEPS = 1000
_START_UP = 0.1  # The share of a process's readings that growth leaves out.


def _peak_and_growth(trace: Trace, track: int) -> tuple[int, int]:
    thread = trace.threads[trace.tracks[track].thread]
    step = max(1.0, (min(thread.end, trace.duration) - thread.start) / _STEPS)
    levels = counter_levels(trace, track, 0, trace.duration + 1, step)
    peak = int(levels.high.max())
    return peak, peak - int(levels.last[int(len(levels.last) * _START_UP)])


def write_memory_totals(recording: Path, target: Path) -> None:
    """A row for each program. Processes of one name add up."""
    programs: dict[str, tuple[int, int]] = {}
    with Trace(recording) as trace:
        run = trace.run
        for index, track in enumerate(trace.tracks):
            is_counter = track.kind == TrackKind.COUNTER and track.count > 0
            if is_counter and trace.counters[track.metric].name == "resident memory":
                name = trace.threads[track.thread].name or "process"
                (peak, growth), before = _peak_and_growth(trace, index), programs.get(name, (0, 0))
                programs[name] = before[0] + peak, before[1] + growth
    if not programs:
        raise TimeloomError(
            "the recording has no reading of memory. It needs sampling, which `timeloom doctor` checks, "
            "and a program that runs for over 20 ms."
        )
    target.parent.mkdir(exist_ok=True)
    with Builder(target) as builder:
        builder.drop_timeline()
        builder.run = replace(run, call_costs={})
        regions = [builder.region(Region(name, kind=RegionKind.MANUAL)) for name in programs]
        for name, figures in zip((PEAK, GROWTH), zip(*programs.values(), strict=True), strict=True):
            metric = builder.metric(Metric(name, "bytes", "sampled", "functions"))
            builder.add_function_totals(builder.thread(run.host, 0, 0), metric, regions, figures, None)
