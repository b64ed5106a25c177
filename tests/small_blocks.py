"""Random traces that have every kind of track, in blocks so small that a few thousand events make tiers."""

import sys
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np
import pytest
from synthetic import add_samples

from timeloom.formats.build.builder import Builder
from timeloom.formats.model import (
    ENTER,
    INHERIT,
    KIND_BITS,
    LEAVE,
    NONE,
    UNFINISHED,
    Counter,
    LinkKind,
    Location,
    Metric,
    Region,
    State,
)
from timeloom.formats.store.schema import Links

NAMES = ["a", "b", "c", "d"]
STEPS = (0, 0, 1, 1, 7, 40, 700)


@contextmanager
def small_blocks(rows):
    """For building only. The format allows any block to be short, so readers run as they always do."""
    with pytest.MonkeyPatch.context() as patch:
        for name, module in list(sys.modules.items()):
            if name.startswith("timeloom.formats.build."):
                for constant in {"EVENT_BLOCK", "SAMPLE_BLOCK"} & vars(module).keys():
                    patch.setattr(module, constant, rows)
        yield


@dataclass
class Life:
    """All that one thread did. Events are (time, kind, name), and those that close calls at the end too."""

    events: list
    samples: list  # Time, value and names.
    states: list  # Time and state.
    marks: list  # Time and name.
    readings: list  # Time and value.
    end: int
    waits: list = field(default_factory=list)  # The rows of the links that reach it.


def random_times(chance, count, end):
    """In order, with ties."""
    return sorted(chance.choices([chance.randint(0, end) for _ in range(count)], k=count))


def random_life(chance, count, deepest=7):
    time, depth = chance.randrange(500), chance.randrange(3)
    events = [(time, INHERIT, chance.choice(NAMES)) for _ in range(depth)]
    for _ in range(count):
        time += chance.choice(STEPS) if chance.random() < 0.995 else 10**5
        enters = not depth or (depth < deepest and chance.random() < 0.52)
        events.append((time, ENTER, chance.choice(NAMES)) if enters else (time, LEAVE, None))
        depth += 1 if enters else -1
    end = time + chance.choice(STEPS)
    moments = [time for time, *_ in events]  # A sample at the very time of an event is the awkward one.
    times = sorted(random_times(chance, count // 6 + 1, end) + chance.choices(moments, k=count // 6))
    return Life(
        events + [(end, UNFINISHED, None)] * depth,
        [(t, chance.randint(1, 9), chance.choices([*NAMES, "x"], k=chance.randint(1, 4))) for t in times],
        [(t, chance.choice([*State, NONE])) for t in random_times(chance, count // 4 + 1, end)],
        [(t, chance.choice(["tick", "tock"])) for t in random_times(chance, count // 8 + 1, end)],
        [(t, chance.uniform(-5, 5)) for t in random_times(chance, count // 4 + 1, end)],
        end,
    )


def add_waits(chance, lives, count):
    end = min(life.end for life in lives)
    for _ in range(count):
        start, source, target = chance.randint(0, end), *chance.choices(range(len(lives)), k=2)
        arrival = min(end, max(0, start + chance.randint(-5, 50)))
        waiting = chance.choice([NONE, max(0, start - int(end ** chance.random()))])
        row = (chance.choice(list(LinkKind)), source, start, target, arrival, waiting)
        lives[target].waits.append((*row, NONE, chance.choice([NONE, 8, 4096]), 0, 0))


def add_life(builder, number, life):
    def region(name):
        return builder.region(Region(name, module="/lib/m.so"))

    thread = builder.thread("host", 10 + number, 10 + number)
    builder.threads[thread].process.rank = number
    builder.saw(thread, life.end)
    logged = [event for event in life.events if event[1] != UNFINISHED]
    codes = [region(name) << KIND_BITS | kind if name else kind for _, kind, name in logged]
    builder.add_events(thread, [time for time, *_ in logged], codes)
    places = [builder.location(Location(value, "m.c", value)) for _, value, _ in life.samples]
    cycles = builder.metric(Metric("cycles", "count", "sampled"))
    add_samples(builder, thread, cycles, life.samples, places, module="/lib/m.so")
    builder.add_states(thread, *zip(*life.states, strict=True))
    builder.add_marks(thread, [time for time, _ in life.marks], [region(name) for _, name in life.marks])
    builder.add_readings(thread, builder.counter(Counter("level")), *zip(*life.readings, strict=True))


@contextmanager
def building(path, lives, rows):
    """Yields the builder once all the lives are in it."""
    with small_blocks(rows), Builder(path) as builder:
        builder.settle(0)
        for number, life in enumerate(lives):
            add_life(builder, number, life)
        builder.add_links(Links.of_rows([row for life in lives for row in life.waits]))
        yield builder


def wanted(trace, names):
    return np.array([region.name in names for region in trace.regions])
