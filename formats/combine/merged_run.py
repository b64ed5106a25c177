"""What a merged trace says of itself, from what its parts say."""

import statistics
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from timeloom.formats.base.names import some
from timeloom.formats.base.units import counted, format_time
from timeloom.formats.combine.clocks import Alignment, Clocks
from timeloom.formats.combine.copying import inherited_notices
from timeloom.formats.combine.sessions import MISSING_RANKS, called, failed_programs, naming
from timeloom.formats.model import Metric, Notice, logged_time
from timeloom.formats.query.trace import Trace
from timeloom.formats.run import Run, summed_counts

_OF_ONE_PART = "merged", "clock shifts"
_MOST_WORDINGS = 3
_SAME_WALL = 1_000_000  # ns


@dataclass
class Part:
    """What is kept of an input while its file is closed."""

    name: Path
    stored: Path
    run: Run
    timeline: bool
    metrics: list[Metric]
    notices: dict[Notice, int]
    ranks: set[int]
    processes: set[tuple[str, int]]
    clock: int = 0
    lead: int = 0  # Its clock's time at its time 0.
    job: int = 0

    @classmethod
    def of(cls, name: Path, stored: Path) -> "Part":
        with Trace(stored) as trace:
            run = trace.run
            ranks = {process.rank for process in trace.processes if process.rank is not None}
            if len(ranks) == 1 and run.rank is None:
                run.rank = min(ranks)
            processes = {(process.host, process.pid) for process in trace.processes}
            notices = inherited_notices(trace)
            return cls(name, stored, run, trace.has_timeline, trace.metrics, notices, ranks, processes)

    @property
    def label(self) -> str:
        return called(self.name, self.run.rank)


def assign_clocks(parts: Sequence[Part]) -> tuple[Clocks, list[str]]:
    """Gives each part its clock. Returns where the wall clock puts these, and their names.

    Containers share a boot but may each have a clock of their own, which shows against the wall clock.
    """
    groups: list[list[tuple[int, Part]]] = []
    boots: dict[str, list[list[tuple[int, Part]]]] = {}
    for part in parts:
        run, origin = part.run, part.run.origin
        known = boots.setdefault(run.boot, []) if origin is not None and run.boot else []
        for group in known:
            since, first = group[0]
            apart = (run.started or 0) - (origin or 0) - (first.run.started or 0) + since
            if first.run.host == run.host or abs(apart) < _SAME_WALL:
                group.append((origin or 0, part))
                break
        else:
            groups.append([(origin or 0, part)])
            known.append(groups[-1])
    starts, names = [], []
    earliest = min((part.run.started for part in parts if part.run.started), default=0)
    for clock, group in enumerate(groups):
        since, first = min(group, key=lambda member: member[0])
        for origin, part in group:
            part.clock, part.lead = clock, origin - since
        starts.append((first.run.started or earliest) - earliest)
        names.append(first.run.host or first.name.name)
    namesakes = Counter(names)
    names = [
        f"{n} ({g[0][1].name.name})" if namesakes[n] > 1 else n for n, g in zip(names, groups, strict=True)
    ]
    return Clocks(np.array(starts, np.int64), np.zeros(len(groups))), names


def describe_clocks(
    merged: Run, parts: Sequence[Part], wall: Clocks, alignment: Alignment, names: Sequence[str]
) -> dict[Notice, int]:
    """In `merged`, and as notices. A part that is itself a merger brings its own error."""
    clocks, errors = alignment.clocks, alignment.errors
    shifts = clocks.offsets - wall.offsets
    nested = {part.name: part.run for part in parts if (part.run.clocks or 1) > 1}
    inner = [run.clock_error for run in nested.values()]
    count = len(names) + sum((run.clocks or 1) - 1 for run in nested.values())
    how = "offset and drift" if clocks.drifts.any() else "offset" if shifts.any() else ""
    how = f"wall clock, then {how} from messages" if how else "wall clock" if count > 1 else "one clock"
    merged.clocks, merged.clock_alignment, notices = count, how, {}
    if moved := np.flatnonzero((shifts != 0) | (clocks.drifts != 0)).tolist():
        merged.settings["clock shifts"] = some(
            [
                f"{names[k]} {'-' if shifts[k] < 0 else '+'}{format_time(abs(int(shifts[k])))}"
                + (f" and {clocks.drifts[k] * 1e6:+.3g} ppm" if clocks.drifts[k] else "")
                for k in sorted(moved, key=lambda k: -abs(shifts[k]))
            ],
            most=4,
        )
    if alignment.earliest:
        early = format_time(alignment.earliest)
        merged.clock_remark = f"unknown: no steady clocks fit all messages, and one arrives {early} early"
        text = (
            "No offset and drift put every arrival after its sending, so a clock was not steady. "
            f"The clocks were chosen to make the worst case least, which is {early}."
        )
        notices[Notice("inconsistent_clocks", text)] = 1
    elif None in errors or None in inner:
        loose = [name for name, error in zip(names, errors, strict=True) if error is None]
        loose = loose or [name.name for name, error in zip(nested, inner, strict=True) if error is None]
        merged.clock_remark = f"unknown: no messages in both directions bound it for {some(loose, 4)}"
    else:
        own = sum(sorted(filter(None, inner))[-2:])
        merged.clock_error = max(filter(None, errors), default=0) + 2 * own
    undated = [part.label for part in parts if part.timeline and not part.run.started]
    text = "These do not say when they began, so their place in time is unknown: {}."
    return notices | naming("undated_inputs", text, undated if len(parts) > 1 else [], False)


def merged_metrics(parts: Sequence[Part]) -> tuple[list[list[Metric]], dict[Notice, int]]:
    """For each part, what stands for its metrics. Those of one name that cannot be summed get a number."""

    def kind(metric: Metric) -> tuple[object, ...]:
        return metric.name, metric.unit, metric.form, metric.scale, metric.basis == "exact"

    every = [metric for part in parts for metric in part.metrics]
    taken, chosen, renamed = {metric.name for metric in every}, {}, []
    named: set[str] = set()
    for metric in sorted(every, key=lambda metric: metric != logged_time()):  # Counted calls need that name.
        if kind(metric) not in chosen:
            name, number = metric.name, 1
            while name in named or (number > 1 and name in taken):
                name = f"{metric.name} {(number := number + 1)}"
            named.add(name)
            chosen[kind(metric)] = replace(metric, name=name)
            renamed += [f"{name!r} ({metric.unit}, {metric.basis})"] * (number > 1)
        if metric.basis == "estimated":
            chosen[kind(metric)].basis = "estimated"
    metrics = [[chosen[kind(metric)] for metric in part.metrics] for part in parts]
    holders = Counter(metric.name for each in metrics for metric in each)
    partial = [
        f"{name} ({count:,} of {len(parts):,})" for name, count in holders.items() if count < len(parts)
    ]
    return metrics, {
        **naming("renamed_metrics", "Unlike metrics of one name are numbered: {}.", renamed, False),
        **naming("partial_metrics", "Only some of the merged traces have these metrics: {}.", partial, False),
    }


def summed_notices(parts: Sequence[Part]) -> Counter[Notice]:
    """A notice that is worded for each part is given only a few times."""
    notices, wordings = Counter[Notice](), Counter[str]()
    for part in parts:
        for notice, count in part.notices.items():
            if notice.name == MISSING_RANKS:  # They may be among the other parts.
                continue
            if notice not in notices and wordings[notice.name] >= _MOST_WORDINGS:
                text = f"Further notices of the kind {notice.name!r} are in the traces that were merged."
                notice = replace(notice, text=text)
            wordings[notice.name] += notice not in notices
            notices[notice] += count
    lossy = [p.label for p in parts if any(n.missing and n.name != MISSING_RANKS for n in p.notices)]
    notices.update(naming("incomplete_ranks", "Interrupted, or otherwise incomplete: {}.", lossy))
    notices.update(failed_programs((part.name, part.run) for part in parts))
    builds = Counter(
        path for path, _ in {item for part in parts for item in part.run.build_ids.items() if item[1]}
    )
    text = "The merged traces ran different builds of these, whose functions are summed by name: {}."
    notices.update(naming("mixed_builds", text, sorted(path for path, n in builds.items() if n > 1), False))
    return notices


def _distinct(values: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(filter(None, values)))


def merged_run(parts: Sequence[Part]) -> Run:
    """Without its start. Where the parts differ, a few of their values are listed."""
    runs = [part.run for part in parts]
    statuses = [run.exit_status for run in runs if run.exit_status is not None]
    merged = Run(
        command=next((run.command for run in runs if run.command), []),
        host=some(_distinct(run.host for run in runs), 3),
        system=some(_distinct(run.system for run in runs), 2),
        exit_status=max(statuses, key=bool, default=None),
        build_ids={path: build for run in runs[::-1] for path, build in run.build_ids.items()},
        settings={"merged": counted(len(runs), "trace")},
        job=some(_distinct(run.job for run in runs), 3),
        ranks=runs[0].ranks if len({run.ranks for run in runs}) == 1 else None,
    )
    merged.imported = some(_distinct(run.imported for run in runs), 3)
    merged.probed = _distinct(name for run in runs for name in run.probed)
    merged.patched = _distinct(path for run in runs for path in run.patched)
    for fact in ("logged", "filtered_live", "filtered_later", "sampled_apart", "clock_apart"):
        setattr(merged, fact, any(getattr(run, fact) for run in runs))
    merged.python_stacks = any(run.python_stacks for run in runs)
    merged.logs_locks, merged.logs_io = all(r.logs_locks for r in runs), all(r.logs_io for r in runs)
    merged.clock_derived = all(run.clock_derived for run in runs)
    merged.sampled_apart &= not merged.clock_apart
    values: dict[str, list[str]] = {}
    for run in runs:
        for key, value in run.settings.items():
            values.setdefault(key, []).append(value)
    for key, found in values.items():
        if key not in _OF_ONE_PART:
            merged.settings[key] = some(_distinct(found), 3)
    merged.counts = summed_counts(runs)
    if not merged.filtered_later:
        for name in _distinct(name for run in runs for name in run.call_costs):
            costs = [run.call_costs[name] for run in runs if name in run.call_costs]
            merged.call_costs[name] = statistics.median(costs)
    return merged
