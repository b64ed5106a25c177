"""Comparing profiles before and after a trip through callgrind, pstats or pprof."""

import random

from synthetic import add_events, add_samples, random_events

from timeloom.formats.build.builder import Builder
from timeloom.formats.exporting import export
from timeloom.formats.model import Metric
from timeloom.formats.opening import open_any
from timeloom.formats.profiles.profile import profile
from timeloom.formats.query.selection import Selection

NAMES = ["main", "walk(int, char*)", "(7) odd", "a=b: c", "größe<'a>", "x y"]


def flat(path, metric=None, selection=None):
    """Calls, exclusive and inclusive by name."""
    with open_any(path) as trace:
        rows = profile(trace, selection or Selection(metric)).rows
    figures = {row.name: (row.calls, row.exclusive, row.inclusive) for row in rows}
    return {name: row for name, row in figures.items() if any(row)}


def notices(path):
    with open_any(path) as trace:
        return {notice.name: count for notice, count in trace.notices.items()}


def exported(path, format_name, selection=None):
    """The new file, and what it could not carry."""
    target = path.with_name(f"{path.name}.{format_name}")
    with open_any(path) as trace:
        return target, " ".join(export(trace, selection or Selection(), target, format_name, True))


def random_trace(folder, seed):
    """Two threads of calls that recur in every way, and samples of `cpu time`."""
    chance, path = random.Random(seed), folder / f"{seed}.h5"
    with Builder(path) as builder:
        metric = builder.metric(Metric("cpu time", "ns", "sampled"))
        for tid in (1, 2):
            add_events(builder, builder.thread("host", 1, tid), random_events(seed + 100 * tid, 400, NAMES))
        stacks = [chance.choices(NAMES, k=chance.randint(1, 7)) for _ in range(60)]
        samples = [(10 * time, chance.randint(1, 999), stack) for time, stack in enumerate(stacks)]
        add_samples(builder, builder.thread("host", 1, 3), metric, samples)
    return path


def random_selection(path, seed, metric=None):
    """All of it, a window of two threads, or all with a function filtered out."""
    with open_any(path) as trace:
        dropped = trace.throttled.copy()
        dropped[-1] = True
        choices = [
            Selection(metric),
            Selection(metric, 200, trace.duration // 2, [0, 2]),
            Selection(metric, dropped=dropped),
        ]
    return choices[seed % 3]
