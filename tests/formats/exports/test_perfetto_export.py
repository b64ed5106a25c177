"""What Perfetto's own engine makes of an export."""

import json
import sys
from functools import reduce

import contents
import pytest
from perfetto_engine import FAULTS, ask
from perfetto_traces import Trace
from support import timeloom
from synthetic import add_events, add_samples, plain_calls, random_events, write_trace

from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.build.builder import Builder
from timeloom.formats.exporting import export
from timeloom.formats.model import (
    KIND_BITS,
    LEAVE,
    NONE,
    Counter,
    Lane,
    LaneKind,
    LinkKind,
    Location,
    Metric,
    Region,
    State,
    TrackKind,
    async_time,
)
from timeloom.formats.opening import open_any
from timeloom.formats.profiles.profile import profile
from timeloom.formats.query.selection import Selection
from timeloom.formats.store.schema import Links

ARGUMENTS = {"url": "/é", "n": -3, "big": 2**63, "ratio": 0.5, "ok": True, "deep": {"list": [1, "two"]}}
THREAD_SLICES = "slice join thread_track on track_id = thread_track.id join thread using (utid)"


def write_service(path):
    """A shell, its child with two threads and a lane, and something on every kind of track."""
    with Builder(path) as builder:
        builder.run.command, builder.run.started = ["sh", "run.sh"], 17 * 10**17
        shell, server = builder.new_process("host", 7), builder.new_process("host", 8)
        shell.name, shell.command = "sh", ["/bin/sh", "run.sh"]
        server.name, server.command, server.parent = "server", ["./server", "--port", "80"], shell
        first, main, worker = (builder.new_thread(*task) for task in ((shell, 7), (server, 8), (server, 9)))
        lane = builder.new_thread(server, None, Lane(LaneKind.ASYNC))
        for thread, name in ((first, "sh"), (main, "main"), (worker, "worker"), (lane, "tasks")):
            builder.threads[thread].name = name
        builder.settle(0)
        builder.add_states(
            main, [0, 30, 50, 60, 95], [State.RUNNING, State.BLOCKED, State.PREEMPTED, State.RUNNING, NONE]
        )
        builder.add_states(
            worker, [5, 80, 85, 90, 99], [State.RUNNING, State.BLOCKED, NONE, State.RUNNING, NONE]
        )
        add_events(builder, first, [(0, "wait"), (100, None)])
        handle = builder.region(Region("handle", "_Z6handlev", "/bin/server", "server.cc", 3)) << KIND_BITS
        given, result, marked = builder.strings([json.dumps(ARGUMENTS), '{"result":200}', '{"left":null}'])
        builder.add_events(main, [10, 90], [handle, LEAVE], arguments=[given, result])
        add_events(builder, worker, [(5, "receive"), (45, None), (50, "work"), (70, None)])
        builder.add_events(lane, [5, 70], [handle, LEAVE], builder.metric(async_time()))
        builder.add_marks(main, [20], [builder.region(Region("ready"))], [marked])
        builder.add_readings(main, builder.counter(Counter("heap", "bytes")), [30, 40], [1.5, -2])
        builder.add_readings(main, builder.counter(Counter("served", "requests", True)), [35], [4])
        place = builder.location(Location(0x1234, "a.c", 9))
        clock = builder.metric(Metric("cpu-clock", "ns", "sampled"))
        add_samples(builder, worker, clock, [(75, 10, "ab"), (78, 3, "a")], [place, NONE], module="/lib/x.so")
        unknown = [NONE] * 3
        late = LinkKind.MESSAGE, main, 25, worker, 44, 5, NONE, 8, NONE, NONE
        builder.add_links(Links.of_rows([late, (LinkKind.FLOW, main, 40, worker, 50, NONE, NONE, *unknown)]))
    return path


def exported(path, selection=None):
    with open_any(path) as trace:
        losses = export(trace, selection or Selection(), path.with_suffix(".pftrace"))
    return path.with_suffix(".pftrace"), " ".join(losses)


def test_the_engine_sees_every_kind_of_track(tmp_path):
    expected = {
        FAULTS: [],
        "select p.pid, p.name, p.cmdline, q.pid as parent from process p "
        "join process q on p.parent_upid = q.upid order by 1": [
            (7, "sh", "/bin/sh run.sh", 0),
            (8, "server", "./server --port 80", 7),
        ],
        "select tid, thread.name, pid from thread join process using (upid) where tid order by 1": [
            (7, "sh", 7),
            (8, "main", 8),
            (9, "worker", 8),
        ],
        f"select tid, ts, dur, depth, slice.name from {THREAD_SLICES} order by 1, 2": [
            (7, 0, 100, 0, "wait"),
            (8, 10, 80, 0, "handle"),
            (8, 20, 0, 1, "ready"),
            (9, 5, 40, 0, "receive"),
            (9, 44, 0, 1, "link: message"),
            (9, 50, 20, 0, "work"),
        ],
        "select t.name, ts, dur from slice join process_track t on track_id = t.id": [("tasks", 5, 65)],
        "select key, display_value from slice join args using (arg_set_id) "
        "where name = 'handle' and key like 'debug.%' order by 1": [
            ("debug.big", str(-(2**63))),  # SQLite has no unsigned integers.
            ("debug.deep.list[0]", "1"),
            ("debug.deep.list[1]", "two"),
            ("debug.n", "-3"),
            ("debug.ok", "true"),
            ("debug.ratio", "0.5"),
            ("debug.result", "200"),
            ("debug.url", "/é"),
        ],
        "select a.name, b.name as target from flow join slice a on slice_out = a.id "
        "join slice b on slice_in = b.id order by b.ts": [("handle", "link: message"), ("handle", "work")],
        "select name, unit, ts, value from counter join process_counter_track t on track_id = t.id "
        "order by ts": [("heap", "bytes", 30, 1.5), ("served", "requests", 35, 4), ("heap", "bytes", 40, -2)],
        "select tid, ts, depth, f.name, rel_pc, m.name as module from perf_sample join thread using (utid) "
        "join stack_profile_callsite c on callsite_id = c.id join stack_profile_frame f on frame_id = f.id "
        "join stack_profile_mapping m on mapping = m.id order by ts": [
            (9, 75, 1, "b", 0x1234, "/lib/x.so"),
            (9, 78, 0, "a", 0, "/lib/x.so"),
        ],
        "select tid, ts, dur, state from thread_state join thread using (utid) "
        "where dur > 0 and state is not null order by 1, 2": [
            (8, 0, 30, "Running"),
            (8, 30, 20, "S"),
            (8, 50, 10, "R"),
            (8, 60, 35, "Running"),
            (9, 5, 75, "Running"),
            (9, 80, 5, "S"),
            (9, 90, 9, "Running"),
        ],
        "select to_realtime(10)": [(17 * 10**17 + 10,)],
    }
    path, losses = exported(write_service(tmp_path / "t.h5"))
    assert dict(zip(expected, ask(path, *expected), strict=True)) == expected
    assert "made up" in losses


def test_the_engine_nests_calls_as_they_were_logged_and_keeps_clashing_ids_apart(tmp_path):
    events = [random_events(seed, 70_000 if seed == 0 else 500) for seed in range(4)]
    with Builder(tmp_path / "t.h5") as builder:
        for number, (task, own) in enumerate(
            zip([("a", 0, 0), ("a", 5, 5), ("b", 5, 5), ("b", 6, 5)], events, strict=True)
        ):
            add_events(builder, thread := builder.thread(*task), own)
            builder.threads[thread].name = str(number)
    path, losses = exported(tmp_path / "t.h5")
    query = f"select thread.name + 0 as n, ts, ts + dur as until, depth, slice.name from {THREAD_SLICES}"
    faults, slices = ask(path, FAULTS, query)
    assert sorted(slices) == sorted((n, *call) for n, own in enumerate(events) for call in plain_calls(own))
    assert not faults and "replaced" in losses


def test_a_window_keeps_its_times_and_calls_too_deep_for_the_engine_are_left_out(tmp_path):
    events = [(time, "f" if time < 600 else None) for time in range(1200)]
    path, losses = exported(write_trace(tmp_path / "t.h5", events), Selection(start=100, end=1150))
    faults, slices = ask(path, FAULTS, "select ts, ts + dur as until from slice order by depth")
    assert slices == [(max(100, depth), min(1150, 1199 - depth)) for depth in range(511)]
    assert not faults and "511 levels" in losses


def test_totals_with_no_timeline_are_refused_with_formats_that_can_hold_them(tmp_path):
    (tmp_path / "t.folded").write_text("a;b 3\n")
    with pytest.raises(TimeloomError, match=r"no timeline.*speedscope"):
        exported(tmp_path / "t.folded")


def everything(trace):
    tasks = [(t.pid, t.tid, t.name, t.start, t.end, t.lane) for t in trace.threads]
    kinds = TrackKind.REGIONS, TrackKind.MARKS, TrackKind.STATES
    series = contents.readings(trace), contents.samples(trace), contents.links(trace)
    run = trace.run.command, trace.run.started, sorted(trace.metrics, key=str)
    return (
        tasks,
        list(map(repr, trace.processes)),
        *(contents.slices(trace, kind) for kind in kinds),
        *series,
        run,
    )


def assert_comes_back(path):
    with open_any(path) as trace, open_any(exported(path)[0]) as copy:
        for own, copied in zip(everything(trace), everything(copy), strict=True):
            assert copied == own
        assert copy.complete == trace.complete


def test_every_kind_of_track_comes_back(tmp_path):
    assert_comes_back(write_service(tmp_path / "t.h5"))


def test_a_recording_of_threads_tasks_and_a_child_comes_back_and_the_engine_finds_no_fault(tmp_path):
    program = (
        "import asyncio, subprocess, threading\n"
        "async def both(): await asyncio.gather(asyncio.sleep(0.01), asyncio.sleep(0.02))\n"
        "(thread := threading.Thread(target=lambda: sum(range(3_000_000)))).start()\n"
        "asyncio.run(both()); thread.join(); subprocess.run(['true'])"
    )
    timeloom("record", "-o", tmp_path / "t.h5", "--", sys.executable, "-c", program)
    path, _ = exported(tmp_path / "t.h5")
    faults, [(calls,)] = ask(path, FAULTS, "select count(*) as n from slice where category is null")
    with open_any(tmp_path / "t.h5") as trace, open_any(path) as copy:
        assert not faults and calls == trace.events // 2 + len(contents.slices(trace, TrackKind.MARKS))
        for own, copied in zip(everything(trace), everything(copy), strict=True):
            assert copied == own


@pytest.mark.parametrize("value", [None, {}, [], [[], {"a": None}], "null", 2**64, -(2**63), 1e300, "a\0b"])
def test_odd_arguments_come_back(tmp_path, value):
    with Builder(tmp_path / "t.h5") as builder:
        strings = builder.strings([json.dumps({"x": value, "deep": reduce(lambda v, _: [v], range(150), 1)})])
        builder.add_marks(builder.thread("", 1, 1), [5], [builder.region(Region("mark"))], strings)
    assert_comes_back(tmp_path / "t.h5")


def test_a_window_comes_back_with_its_own_profile(tmp_path):
    path, part = write_trace(tmp_path / "t.h5", random_events(1, 600)), Selection(start=9000, end=30_000)
    with open_any(path) as trace, open_any(exported(path, part)[0]) as copy:
        rows = [profile(*asked).rows for asked in ((trace, part), (copy,))]
        own, copied = ({row.name: (row.calls, row.exclusive) for row in each} for each in rows)
        assert copied == own and copy.duration == 21_000


def test_an_export_that_is_cut_between_packets_says_so_and_two_in_a_row_are_refused(tmp_path):
    path, _ = exported(write_trace(tmp_path / "t.h5", [(1, "f"), (5, None)]))
    data = path.read_bytes()
    path.write_bytes(Trace(packet=Trace.FromString(data).packet[:-1]).SerializeToString())
    with open_any(path) as copy:
        assert [notice.name for notice in copy.notices] == ["cut_short"] and profile(copy).total == 4
    path.write_bytes(2 * data)
    with pytest.raises(TimeloomError, match="several exports in a row"):
        open_any(path)


@pytest.mark.parametrize("form", ["calls", "weights"])
def test_time_that_was_sampled_does_not_come_back_as_exact(tmp_path, form):
    with Builder(tmp_path / "t.h5") as builder:
        thread, metric = builder.thread("", 1, 1), builder.metric(Metric("time", "ns", "sampled", form))
        if form == "calls":
            add_events(builder, thread, [(0, "f"), (7, None)])
        else:
            add_samples(builder, thread, metric, [(5, 7, "f")])
    assert_comes_back(tmp_path / "t.h5")
