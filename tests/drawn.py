"""Small traces with known contents, for the viewer's tests."""

import numpy as np

from timeloom.formats.build.builder import Builder
from timeloom.formats.model import ENTER, KIND_BITS, LEAVE, NONE, Counter, Metric, Notice, Region, State

MS = 10**6
HOSTILE = "<img src=x onerror=alert(1)>"
TEMPLATE = "vector<int>"


def add_calls(builder, thread, calls):
    """`calls` are (name, start, end, inner calls)."""

    def events(calls):
        for name, start, end, inner in calls:
            yield start, builder.region(Region(name)) << KIND_BITS | ENTER
            yield from events(inner)
            yield end, LEAVE

    times, codes = np.array(list(events(calls)), np.int64).T.copy()
    builder.add_events(thread, times, codes)


def add_samples(builder, thread, samples):
    """`samples` are (time, names from the root), each worth 1 ms of cpu-clock."""
    regions = np.array([builder.region(Region(name)) for _, names in samples for name in names], np.int64)
    offsets = np.cumsum([0, *(len(names) for _, names in samples)])
    times = np.array([time for time, _ in samples], np.int64)
    metric = builder.metric(Metric("cpu-clock", "ns", "sampled"))
    stacks = builder.stacks(regions, offsets)
    builder.add_samples(thread, metric, times, np.full_like(times, MS), stacks, np.full_like(times, NONE))


def named_thread(builder, pid, tid, name):
    thread = builder.thread("host", pid, tid)
    builder.threads[thread].name = name
    return thread


def write_woven(path):
    """100 ms. The first thread has calls with samples below them; the second, samples alone."""
    with Builder(path) as builder:
        builder.run.command = ["app", HOSTILE]
        builder.note(Notice("odd", f"{{count}} records of {HOSTILE} were lost.", missing=True), 3)
        builder.settle(0)
        main = named_thread(builder, 7, 7, HOSTILE)
        tiny = [("tiny", start, start + 500, []) for start in range(80 * MS, 90 * MS, 1000)]
        inner = [(HOSTILE, 10 * MS, 30 * MS, []), (TEMPLATE, 40 * MS, 70 * MS, []), *tiny]
        add_calls(builder, main, [("main", 0, 100 * MS, inner)])
        stack = ["_start", "main", TEMPLATE, "grow", "memcpy"]
        add_samples(builder, main, [(time * MS + MS // 2, stack) for time in range(40, 70)])
        worker = named_thread(builder, 7, 8, "worker")
        times = [*range(20), *range(60, 100)]
        add_samples(
            builder, worker, [(t * MS + MS // 2, ["run", "early" if t < 20 else "late"]) for t in times]
        )
    return path


def write_cluster(path):
    """100 ms of two hosts with two ranks each. Rank 0 has a track of every kind, and three threads."""
    with Builder(path) as builder:
        builder.settle(0)
        for rank in range(4):
            pid = 100 * (rank + 1)
            thread = builder.thread(f"node-{'ab'[rank // 2]}", pid, pid)
            builder.threads[thread].name, builder.threads[thread].process.rank = "solver", rank
            add_calls(builder, thread, [("main", 0, 100 * MS, [(f"step-{rank}", 20 * MS, 60 * MS, [])])])
        main, sleeper, sampled = 0, builder.thread("node-a", 100, 101), builder.thread("node-a", 100, 102)
        builder.threads[sleeper].name, builder.threads[sampled].name = HOSTILE, "sampled"

        flurry = range(80 * MS, 90 * MS, 1000)  # Runs for a tenth of each microsecond.
        times = [0, 20 * MS, 40 * MS, 60 * MS, *(t + d for t in flurry for d in (0, 100)), 90 * MS]
        states = [State.RUNNING, State.BLOCKED, State.PREEMPTED, NONE]
        builder.add_states(main, times, [*states, *[State.RUNNING, State.BLOCKED] * len(flurry), NONE])
        builder.add_states(sleeper, [0, 100 * MS], [State.BLOCKED, NONE])
        marks = [builder.region(Region(name)) for name in (HOSTILE, "tick")]
        builder.add_marks(main, [25 * MS, *range(75 * MS, 75 * MS + 3)], [marks[0], *[marks[1]] * 3])

        times = np.arange(0, 100 * MS + 1, 1000)
        for counter, values in [
            (Counter("memory", "bytes"), np.where(times == 50 * MS, 9e6, 2e6)),
            (Counter("written", "bytes", cumulative=True), np.minimum(times, 50 * MS) * 0.003),
            (Counter("idle", "bytes", cumulative=True), np.full(times.size, 7.0)),
            (Counter("zero"), np.zeros(times.size)),
        ]:
            builder.add_readings(main, builder.counter(counter), times, values)
        builder.add_readings(main, builder.counter(Counter(HOSTILE)), [10 * MS, 50 * MS], [-3, 1234567])

        times = np.arange(1, 101) * MS
        stacks = builder.stacks([builder.region(Region(n)) for n in ("run", "leaf")], [0, 2]).repeat(100)
        misses = builder.metric(Metric("cache-misses", "count", "sampled"))
        values = np.where(times <= 50 * MS, 1000, 4000)
        builder.add_samples(sampled, misses, times, values, stacks, np.full(100, NONE))
    return path
