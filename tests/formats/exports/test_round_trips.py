"""What an export keeps for timeloom's own reader: namesakes, and what the trace does not know."""

import json
import re
import sys

import contents
import pytest
from support import PROGRAMS, require, run, timeloom, timeloom_json

from timeloom.formats.build.builder import Builder
from timeloom.formats.exporting import export
from timeloom.formats.model import (
    KIND_BITS,
    LEAVE,
    NONE,
    Lane,
    LaneKind,
    Metric,
    Notice,
    Region,
    TrackKind,
    async_time,
)
from timeloom.formats.opening import open_any
from timeloom.formats.profiles.profile import profile
from timeloom.formats.query.selection import Selection

NAMES = ["o.json", "o.pftrace", "o.speedscope.json", "o.pprof", "o.pstats", "o.xml", "o.callgrind"]
REGIONS = [
    Region("main"),
    Region("f", file="a.c", line=3),
    Region("f", file="a.c", line=9),
    Region("f", file="b.c", line=3),
    Region("f", module="/lib/x.so"),
    Region("f", module="/lib/y.so"),
    Region("f", module="/lib/x.so", file="a.h", line=1),
    Region("f", module="/lib/y.so", file="a.h", line=1),
    Region("A::A()", "_ZN1AC1Ev", "/lib/x.so"),
    Region("A::A()", "_ZN1AC2Ev", "/lib/x.so"),
    Region("prime'2"),
]


def nested_calls(path, *notices):
    """Each calls the next, so merged namesakes would pass for a recursion."""
    with Builder(path) as builder:
        codes = [builder.region(region) << KIND_BITS for region in REGIONS] + [LEAVE] * len(REGIONS)
        builder.add_events(builder.thread("host", 1, 1), [n * n for n in range(len(codes))], codes)
        for notice in notices:
            builder.note(notice)
    return open_any(path)


@pytest.mark.parametrize("name", [*NAMES, "o.otf2"])
def test_namesakes_keep_their_name_and_their_own_figures(tmp_path, name):
    def figures(trace):
        rows = profile(trace).rows
        return sorted(
            (r.name, r.exclusive, *(() if name == "o.xml" else (r.calls, r.inclusive))) for r in rows
        )

    with nested_calls(tmp_path / "t.h5") as trace:
        export(trace, Selection(), tmp_path / name)
        with open_any(tmp_path / name) as copy:
            assert figures(copy) == figures(trace) and copy.complete


def test_collapsed_stacks_say_that_they_merge_namesakes(tmp_path):
    with nested_calls(tmp_path / "t.h5") as trace:
        assert "cannot be told apart: 9." in " ".join(export(trace, Selection(), tmp_path / "o.folded"))


def test_a_recording_with_two_lambdas_does_not_differ_from_its_callgrind_export(tmp_path):
    trace, copy = tmp_path / "t.h5", tmp_path / "t.callgrind"
    timeloom("record", "--no-sample", "-o", trace, "--", sys.executable, PROGRAMS / "namesakes.py")
    timeloom("convert", trace, "-o", copy)
    rows = timeloom_json("profile", copy)["rows"]
    assert [row["name"] for row in rows if "namesakes" in (row["file"] or "")].count("<lambda>") == 2
    changes = {row["name"]: row["change"] for row in timeloom_json("diff", trace, copy)["rows"]}
    assert not any(change for name, change in changes.items() if "lambda" in name), json.dumps(changes)


@pytest.mark.parametrize("name", NAMES)
def test_an_incomplete_trace_comes_back_incomplete(tmp_path, name):
    with nested_calls(tmp_path / "t.h5", Notice("lost", "Lost.", missing=True)) as trace:
        export(trace, Selection(), tmp_path / name)
    with open_any(tmp_path / name) as copy:
        assert not copy.complete


def test_sampled_cycles_do_not_come_back_from_pstats_as_exact_time(tmp_path):
    with Builder(tmp_path / "t.h5") as builder:
        builder.drop_timeline()
        metric = builder.metric(Metric("cycles", "count", "sampled", "functions", 10))
        builder.add_function_totals(builder.thread("", 0, 0), metric, [builder.region(Region("f"))], [25])
    with open_any(tmp_path / "t.h5") as trace:
        export(trace, Selection(), tmp_path / "o.pstats")
        with open_any(tmp_path / "o.pstats") as copy:
            assert copy.metrics == trace.metrics and profile(copy).total == 2.5


def family(path):
    """A shell, two children with one pid, two threads with one tid, and a lane of each kind."""
    with Builder(path) as builder:
        shell, first, second = (builder.new_process("host", pid) for pid in (1, 2, 2))
        shell.name, shell.command = "sh", ["sh"]
        for child, file, status in ((first, "a.c", 0), (second, "b.c", 3)):
            child.name, child.command, child.parent, child.exit_status = "cc", ["cc", file], shell, status
        lanes = [(first, None, Lane(kind, 1 if kind == LaneKind.OVERLAP else None)) for kind in LaneKind]
        tasks = [(shell, 1), (first, 2), (second, 2), (second, 2), *lanes, lanes[-1]]
        for number, task in enumerate(tasks):
            metric = builder.metric(async_time()) if task is lanes[0] else None
            codes = [builder.region(Region(f"f{number}")) << KIND_BITS, LEAVE]
            builder.add_events(builder.new_thread(*task), [10 * number, 11 * number + 1], codes, metric)
    return open_any(path)


@pytest.mark.parametrize("name", ["o.json", "o.pftrace", "o.speedscope.json", "o.pprof", "o.otf2"])
def test_threads_and_processes_with_one_number_stay_apart(tmp_path, name):
    def totals(trace, by):
        return sorted(row.exclusive for row in profile(trace, Selection("time"), by).rows)

    with family(tmp_path / "t.h5") as trace:
        export(trace, Selection("time"), tmp_path / name)
    with open_any(tmp_path / name) as copy:
        own = [profile(copy, Selection(threads=[n])).total for n in range(len(copy.threads))]
        assert sorted(filter(None, own)) == [1, 2, 3, 4, 6, 7, 8]
        if name == "o.speedscope.json":
            assert [thread.name for thread in copy.threads][2:5] == [
                "thread (cc b.c, host 2 #2/2)",
                "thread (cc b.c, host 2 #2/2 #2)",
                "thread (cc a.c, host 2/lane #2)",
            ]
            return
        assert totals(copy, "process") == [1, 7, 23]
        assert [process.label for process in copy.processes] == ["sh", "cc a.c", "cc b.c"]
        assert [thread.lane for thread in copy.threads].count(Lane(LaneKind.STREAM)) == 2
        if name != "o.pprof":
            assert [process.parent for process in copy.processes] == [None, *copy.processes[:1] * 2]


@pytest.mark.parametrize("name", ["o.json", "o.pftrace"])
def test_timelines_give_back_all_that_is_known_of_processes(tmp_path, name):
    def facts(trace):
        threads = [(t.pid, t.tid or 0, t.start, t.end, t.lane) for t in trace.threads]
        return list(map(repr, trace.processes)), sorted(threads)

    with family(tmp_path / "t.h5") as trace:
        export(trace, Selection(), tmp_path / name)
        with open_any(tmp_path / name) as copy:
            assert facts(copy) == facts(trace)


@pytest.mark.parametrize("name", ["o.folded", "o.pstats", "o.xml", "o.callgrind"])
def test_formats_that_sum_threads_sum_lanes_too(tmp_path, name):
    with family(tmp_path / "t.h5") as trace:
        export(trace, Selection("time"), tmp_path / name)
    with open_any(tmp_path / name) as copy:
        assert profile(copy).total == 31


def test_ranks_with_one_pid_come_back_from_pprof_as_two_processes(tmp_path):
    with Builder(tmp_path / "t.h5") as builder:
        for rank in range(2):
            (process := builder.new_process("", 0)).rank = rank
            builder.add_events(
                builder.new_thread(process, 0), [0, 5], [builder.region(REGIONS[0]) << KIND_BITS, LEAVE]
            )
    with open_any(tmp_path / "t.h5") as trace:
        export(trace, Selection(), tmp_path / "o.pprof")
    with open_any(tmp_path / "o.pprof") as copy:
        assert [thread.rank for thread in copy.threads] == [0, 1]


VALUES = {
    "url": "/é\n",
    "n": -3,
    "big": 2**63,
    "ratio": 0.5,
    "ok": True,
    "none": None,
    "deep": {"a": [1, "b"]},
}


@pytest.mark.parametrize("name", ["o.h5", "o.json", "o.pftrace", "o.otf2"])
def test_the_arguments_of_calls_results_and_marks_come_back(tmp_path, name):
    given = [VALUES, *({"n": number, "text": str(number)} for number in range(600))]
    with Builder(tmp_path / "t.h5") as builder:
        thread, region = builder.thread("host", 1, 1), builder.region(Region("f"))
        *rows, result = builder.strings(list(map(json.dumps, [*given, {"result": 200}])))
        strings = [each for row in [*rows, NONE] for each in (row, result)]
        builder.add_events(
            thread, range(len(strings)), [region << KIND_BITS, LEAVE] * (len(rows) + 1), None, strings
        )
        builder.add_marks(thread, [3, 4], [region] * 2, [rows[0], NONE])
    with open_any(tmp_path / "t.h5") as trace:
        export(trace, Selection(), tmp_path / name)
    with open_any(tmp_path / name) as copy:
        assert [row[5] for row in contents.slices(copy)] == [each | {"result": 200} for each in [*given, {}]]
        assert [(row[4].name, row[5]) for row in contents.slices(copy, TrackKind.MARKS)] == [
            ("f", VALUES),
            ("f", {}),
        ]
    if name == "o.otf2":
        printed = run(require("otf2-print"), "--warnings-as-errors", tmp_path / name).stdout
        assert re.search(r'"n" <\d+>; INT64; -3', printed) and re.search(
            r'"text" <\d+>; STRING; "599"', printed
        )
