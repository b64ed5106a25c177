"""Processes, lanes and arguments, as they are stored, cut, merged and summed."""

import json
import random

import numpy as np
import pytest
from small_blocks import small_blocks
from synthetic import add_events, plain_calls, random_events

from timeloom.formats.base.arrays import FOREVER
from timeloom.formats.base.command_lines import subject
from timeloom.formats.build.builder import Builder
from timeloom.formats.combine.copying import copy_trace
from timeloom.formats.combine.sum_trace import as_trace
from timeloom.formats.combine.sums import Scope, sum_of
from timeloom.formats.model import KIND_BITS, LEAVE, NONE, Lane, LaneKind, Region, TrackKind
from timeloom.formats.opening import open_merged
from timeloom.formats.profiles.profile import profile
from timeloom.formats.query.arguments import call_arguments
from timeloom.formats.query.selection import Selection, select
from timeloom.formats.query.streams import event_batches
from timeloom.formats.query.trace import Trace
from timeloom.formats.run import Run
from timeloom.formats.store.schema import ATTRIBUTES


def copied(trace, path, **selection):
    with Builder(path) as builder:
        copy_trace(trace, Selection(**selection), builder)
    return Trace(path)


@pytest.fixture
def family(tmp_path):
    """Two compilers had pid 7, one after the other. Their parent is the last to be seen."""
    with Builder(tmp_path / "family.h5") as builder:
        for source, start, status in (("a.c", 10, 0), ("b.c", 100, 1)):
            process = builder.new_process("host", 7)
            process.command, process.exit_status = ["/lib/cc1", "-o", "x.s", f"src/{source}"], status
            thread = builder.thread("host", 7, 7)
            builder.threads[thread].name = "cc1"
            add_events(builder, thread, [(start, "parse"), (2 * start, None)])
        add_events(
            builder,
            builder.new_thread(process, None, Lane(LaneKind.OVERLAP, thread)),
            [(150, "io"), (155, None)],
        )
        make = builder.new_process("host", 5)
        make.name, make.command, make.start, make.end = "make", ["make", "--password", "hunter2"], 0, 300
        for process in builder.processes[:2]:
            process.parent = make
    with Trace(tmp_path / "family.h5") as trace:
        yield trace


def facts(trace):
    return [
        (p.label, p.pid, p.parent and p.parent.name, p.start, p.end, p.exit_status) for p in trace.processes
    ]


FAMILY = [
    ("make HIDDEN", 5, None, 0, 300, None),
    ("cc1 a.c", 7, "make", 10, 20, 0),
    ("cc1 b.c", 7, "make", 100, 200, 1),
]


def test_processes_with_one_pid_stay_apart_when_stored_copied_and_merged(family, tmp_path):
    with copied(family, tmp_path / "copy.h5") as copy, open_merged([family.path]) as merged:
        for trace in (family, copy, merged):
            assert (facts(trace), trace.duration) == (FAMILY, 300)
            assert [(t.tid, t.lane) for t in trace.threads] == [
                (7, None),
                (7, None),
                (None, (LaneKind.OVERLAP, 1)),
            ]


def test_a_profile_by_process_says_what_each_worked_on_also_in_a_sum(family):
    with as_trace(sum_of(family, Scope(threads=True)), family.path) as total:
        for trace in (family, total):
            rows = profile(trace, by="process").rows
            assert [(r.name, r.exclusive, r.ppid, r.exit_status) for r in rows] == [
                ("cc1 b.c", 105, 5, 1),
                ("cc1 a.c", 10, 5, 0),
            ]
            assert len(profile(trace, by="thread").rows) == 2


def test_a_window_keeps_the_processes_that_lived_in_it(family, tmp_path):
    with copied(family, tmp_path / "cut.h5", start=50, end=160) as cut:
        assert [fact[:5] for fact in facts(cut)] == [
            ("make HIDDEN", 5, None, 0, 110),
            ("cc1 b.c", 7, "make", 50, 110),
        ]
        assert cut.threads[1].lane == (LaneKind.OVERLAP, 0)


def test_a_thread_id_selects_all_that_had_it_and_their_lanes(family):
    assert select(family, None, None, None, [7]).threads == [0, 1, 2]


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("/usr/lib/gcc/cc1 -quiet -I inc src/lapi.c -dumpbase lapi.c -O2 -o /tmp/cc1.s", "lapi.c"),
        ("clang -cc1 -main-file-name x.c -include pch.c -x c y.c", "y.c"),
        ("as --64 -o obj/lapi.o /tmp/cc1.s", "lapi.o"),
        ("python3 -m pytest -q", "pytest"),
        ("git log --oneline main next", "log main"),
        ("gunicorn -w 4 -b 127.0.0.1:80 shop:app", "shop:app"),
        ("make -j2", ""),
    ],
)
def test_a_command_is_told_by_what_it_works_on(command, expected):
    assert subject(command.split()) == expected


def test_every_fact_of_a_run_is_read_as_it_was_written(tmp_path):
    others = {str: "text", type(None): 3, bool: True, int: 2}
    run = Run(probed=["f; g", "h"], **{name: others[type(usual)] for name, usual in ATTRIBUTES.items()})
    for name, written in (
        ("full", run),
        ("zeros", Run(rank=0, clock_error=0, exit_status=0)),
        ("bare", Run()),
    ):
        with Builder(tmp_path / name) as builder:
            builder.run = written
        with Trace(tmp_path / name) as trace:
            assert trace.run == written


def arguments_of(trace, calls):
    regions = {region.name: index for index, region in enumerate(trace.regions)}
    return [call_arguments(trace, 0, start, end, depth, regions[name]) for start, end, depth, name in calls]


@pytest.mark.parametrize("seed", range(4))
def test_each_call_has_the_arguments_of_its_enter_and_its_leave(seed, tmp_path):
    chance = random.Random(seed)
    events = [(3 * n, name) for n, (_, name) in enumerate(random_events(seed, 300, deepest=5), 1)]
    given = {
        time: {"in" if name else "out": chance.choice([time, "é", [None]])}
        for time, name in events
        if chance.random() < 0.4
    }
    with small_blocks(16), Builder(tmp_path / "t.h5") as builder:
        thread, stray = builder.thread("host", 1, 1), [(0, None)]
        for batch in (stray + events[:100], events[100:]):
            codes = [builder.region(Region(name)) << KIND_BITS if name else LEAVE for _, name in batch]
            strings = [builder.strings([json.dumps(given[t])])[0] if t in given else NONE for t, _ in batch]
            builder.add_events(thread, [time for time, _ in batch], codes, arguments=strings)
    calls, start, end = plain_calls(events), 200, 701
    with Trace(tmp_path / "t.h5") as trace, copied(trace, tmp_path / "cut.h5", start=start, end=end) as cut:
        assert arguments_of(trace, calls) == [given.get(c[0], {}) | given.get(c[1], {}) for c in calls]
        inside = [call for call in calls if call[0] < end and call[1] >= start]
        moved = [(max(first, start) - start, min(last, end) - start, *rest) for first, last, *rest in inside]
        assert arguments_of(cut, moved) == arguments_of(trace, inside)


def test_marks_at_one_instant_keep_their_own_arguments(tmp_path):
    with Builder(tmp_path / "t.h5") as builder:
        regions = [builder.region(Region(name)) for name in "abc"]
        first, last = builder.strings(['{"n": 1}', json.dumps({"n": "x" * 300_000})])
        builder.add_marks(builder.thread("host", 1, 1), [5, 5, 5], regions, [first, NONE, last])
    with Trace(tmp_path / "t.h5") as trace:
        assert trace.tracks[0].kind == TrackKind.MARKS
        assert arguments_of(trace, [(5, 5, 0, name) for name in "abc"]) == [
            {"n": 1},
            {},
            {"n": "x" * 300_000},
        ]
        (batch,) = [each for each in event_batches(trace, 0, (0, FOREVER)) if each.times.size]
        assert np.array_equal(batch.arguments[::2], [first, NONE, last])
