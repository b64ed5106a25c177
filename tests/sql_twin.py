"""Random traces in small blocks, and the slow, obvious way to make their tables, in SQLite."""

import json
import random
import sqlite3
from dataclasses import dataclass, field
from itertools import pairwise

from small_blocks import add_waits, random_life, small_blocks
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
    Metric,
    Region,
)
from timeloom.formats.store.schema import Links


@dataclass(eq=False)
class Slice:
    utid: int
    name: str
    ts: int
    parent: "Slice | None"
    whole: bool = True
    dur: int = 0
    unfinished: bool = False
    mark: bool = False
    arguments: dict = field(default_factory=dict)

    @property
    def above(self):
        return [self.parent, *self.parent.above] if self.parent else []


class Twin:
    """Each call and mark has an argument `n` of its own, by which both sides know it, or else none."""

    def __init__(self, path, seed, count=400, share=0.3):
        chance = random.Random(seed)
        self.lives = [random_life(chance, count) for _ in range(3)]
        time, _, name = self.lives[0].events[0]
        self.lives[0].events[0] = time, INHERIT, name
        add_waits(chance, self.lives, 40)
        self.slices, numbers = [], iter(range(10**6))

        def arguments(**more):
            return {"n": next(numbers), **more} if chance.random() < share else {}

        with small_blocks(chance.choice([7, 16, 64])), Builder(path) as builder:
            builder.settle(0)
            for utid, life in enumerate(self.lives):
                of_events = [
                    {} if kind == UNFINISHED else arguments(url=f"/{name}") if name else arguments(result=0.5)
                    for _, kind, name in life.events
                ]
                of_marks = [arguments() for _ in life.marks]
                _add(builder, utid, life, of_events, of_marks)
                self._replay(utid, life, of_events, of_marks)
            builder.add_links(Links.of_rows([row for life in self.lives for row in life.waits]))

    def _replay(self, utid, life, of_events, of_marks):
        top = None
        for (time, kind, name), arguments in zip(life.events, of_events, strict=True):
            if name:
                self.slices.append(top := Slice(utid, name, time, top, kind == ENTER, arguments=arguments))
            else:
                top.dur, top.unfinished, top.arguments = (
                    time - top.ts,
                    kind != LEAVE,
                    top.arguments | arguments,
                )
                top = top.parent
        for (time, name), arguments in zip(life.marks, of_marks, strict=True):
            self.slices.append(
                Slice(utid, name, time, self.around(utid, time), mark=True, arguments=arguments)
            )

    def around(self, utid, time):
        opened = [each for each in self.slices if each.utid == utid and each.ts <= time < each.ts + each.dur]
        return max(opened, key=lambda each: len(each.above), default=None)

    def states(self, start=0, end=2**62):
        for utid, life in enumerate(self.lives):
            changes = [(0, NONE)]
            for change in [*life.states, (life.end, NONE)]:
                changes += [change] * (change[1] != changes[-1][1])
            for (since, state), (until, _) in pairwise(changes):
                since, until = max(since, start), min(until, end)
                if state != NONE and until > since:
                    yield since, until - since, utid, ("Running", "S", "R")[state]

    def database(self):
        """Its ids are not ours, so queries join by them and never select them."""
        ids = {None: None} | {each: number for number, each in enumerate(self.slices)}
        lives = list(enumerate(self.lives))

        def row(each):
            return (
                ids[each], each.ts, each.dur, each.utid, each.name, len(each.above), ids[each.parent],
                ids[each] if each.arguments else None, each.unfinished,
            )  # fmt: skip

        columns = "id, ts, dur, track_id, name, depth, parent_id, arg_set_id, unfinished"
        tables = {
            f"slice({columns})": [row(each) for each in self.slices if each.whole],
            f"partial_slice({columns})": [row(each) for each in self.slices if not each.whole],
            "thread(utid, tid, upid)": [(utid, 10 + utid, utid) for utid, _ in lives],
            "thread_track(id, utid)": [(utid, utid) for utid, _ in lives],
            "args(arg_set_id, key, display_value)": [
                (ids[each], f"debug.{key}", str(value))
                for each in self.slices
                for key, value in each.arguments.items()
            ],
            "perf_sample(ts, utid, value)": [
                (*s[:1], utid, s[1]) for utid, life in lives for s in life.samples
            ],
            "counter(ts, track_id, value)": [(t, utid, v) for utid, life in lives for t, v in life.readings],
            "process_counter_track(id, name, upid)": [(utid, "level", utid) for utid, _ in lives],
            "thread_state(ts, dur, utid, state)": list(self.states()),
            "flow(slice_out, slice_in, ts_out, ts_in)": [
                (ids[self.around(source, start)], ids[self.around(target, end)], start, end)
                for life in self.lives
                for kind, source, start, target, end, *_ in life.waits
                if kind != LinkKind.BLOCKED
            ],
        }
        database = sqlite3.connect(":memory:")
        for table, rows in tables.items():
            database.execute(f"create table {table}")
            places = ", ".join("?" * (table.count(",") + 1))
            database.executemany(f"insert into {table.partition('(')[0]} values ({places})", rows)
        database.execute("create view thread_slice as select *, track_id utid, 10 + track_id tid from slice")
        database.create_function(
            "extract_arg",
            2,
            lambda n, key: None if n is None else self.slices[n].arguments.get(key.removeprefix("debug.")),
        )
        return database


def _add(builder, utid, life, of_events, of_marks):
    def region(name):
        """Two regions for each name, as where two files have a function of that name."""
        return builder.region(Region(name, module=f"/lib/m{utid % 2}.so"))

    def strings(arguments):
        return [builder.strings([json.dumps(each)])[0] if each else NONE for each in arguments]

    thread = builder.thread("host", 10 + utid, 10 + utid)
    builder.saw(thread, life.end)
    logged = [event for event in life.events if event[1] != UNFINISHED]
    codes = [region(name) << KIND_BITS | kind if name else kind for _, kind, name in logged]
    builder.add_events(thread, [time for time, *_ in logged], codes, None, strings(of_events[: len(logged)]))
    add_samples(builder, thread, builder.metric(Metric("cycles", "count", "sampled")), life.samples)
    builder.add_states(thread, *zip(*life.states, strict=True))
    times, names = zip(*life.marks, strict=True)
    builder.add_marks(thread, times, list(map(region, names)), strings(of_marks))
    builder.add_readings(thread, builder.counter(Counter("level")), *zip(*life.readings, strict=True))


def rows_of(result):
    return [tuple(row.values()) for row in result.rows]


def unordered(rows):
    """Floats may differ in their last digits, with the order of a sum."""
    rounded = [tuple(float(f"{v:.11g}") if isinstance(v, float) else v for v in row) for row in rows]
    return sorted(rounded, key=lambda row: [(value is None, value or 0) for value in row])
