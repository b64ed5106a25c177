"""Made-up traces, and the slow, obvious way to sum them that the kernels are checked against."""

import random
from collections import Counter, defaultdict

import numpy as np

from timeloom.formats.build.builder import Builder
from timeloom.formats.model import ENTER, KIND_BITS, LEAVE, Region
from timeloom.formats.query.slices import Slices, call_slices


def random_events(seed, count, names="abcdef", deepest=12):
    """(time, name) for an enter and (time, None) for a leave, balanced, with ties and long pauses."""
    chance = random.Random(seed)
    events, depth, time = [], 0, chance.randrange(1000)
    while len(events) + depth < count:
        time += chance.choice((0, 0, 1, 10, 40, 700)) if chance.random() < 0.9999 else 10**7
        enter = not depth or (depth < deepest and chance.random() < 0.5)
        events.append((time, chance.choice(names) if enter else None))
        depth += 1 if enter else -1
    return events + [(time + 5 * step, None) for step in range(depth)]


def add_events(builder, thread, events, **region):
    codes = {None: LEAVE}
    for name in sorted({name for _, name in events if name}):
        codes[name] = builder.region(Region(name, **region)) << KIND_BITS | ENTER
    builder.add_events(thread, [time for time, _ in events], [codes[name] for _, name in events])


def add_samples(builder, thread, metric, samples, locations=None, **region):
    """Samples are (time, value, frames), and a frame is a name or a Region."""
    frames = [frame for *_, stack in samples for frame in stack]
    regions = [builder.region(Region(f, **region) if isinstance(f, str) else f) for f in frames]
    stacks = builder.stacks(regions, np.cumsum([0, *(len(stack) for *_, stack in samples)]))
    times, values, _ = zip(*samples, strict=True)
    builder.add_samples(thread, metric, times, values, stacks, locations or [-1] * len(samples))


def write_trace(path, *threads):
    with Builder(path) as builder:
        for tid, events in enumerate(threads, 1):
            add_events(builder, builder.thread("host", 1, tid), events)
    return path


def plain_calls(events):
    """(start, end, depth, name) of every call."""
    calls, stack = [], []
    for time, name in events:
        if name:
            stack.append((time, name))
        else:
            start, name = stack.pop()
            calls.append((start, time, len(stack), name))
    return calls


def plain_paths(events, start=0, end=2**62):
    """Calls and exclusive time of each path."""
    calls, exclusive, path, before = Counter(), Counter(), (), 0
    for time, name in events:
        if path:
            exclusive[path] += max(0, min(time, end) - max(before, start))
        path, before = (*path, name) if name else path[:-1], time
        if name and start <= time < end:
            calls[path] += 1
    return {path: (calls[path], exclusive[path]) for path in calls + exclusive}


def plain_flat(paths):
    """Calls, exclusive and inclusive time of each function."""
    flat = defaultdict(lambda: [0, 0, 0])
    for path, (calls, exclusive) in paths.items():
        flat[path[-1]][0] += calls
        flat[path[-1]][1] += exclusive
        for name in set(path):
            flat[name][2] += exclusive
    return {name: tuple(figures) for name, figures in flat.items() if any(figures)}


def calls_at(trace, track, time):
    """The calls that are open at a time, root first."""
    slices = call_slices(trace, track, time, time + 1, 1)
    order = np.flatnonzero(slices.end > time)
    order = order[np.argsort(slices.depth[order])]
    return Slices(*(column[order] for column in slices))
