import math

import pytest
from support import timeloom, timeloom_json
from synthetic import add_events, add_samples, plain_calls, random_events, write_trace

import timeloom as api
from timeloom.formats.build.builder import Builder
from timeloom.formats.model import Metric, State


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    path = tmp_path_factory.mktemp("calls") / "t.h5"
    serve, lock = "web::serve(int)", "lock"
    events = [
        (0, serve),
        (10, None),
        (100, serve),
        (110, "parse(int)"),
        (120, None),
        (120, lock),
        (900, None),
    ]
    events += [(1000, None), (1000, "parse(char)"), (1001, None), (2000, serve)]
    with Builder(path) as builder:
        thread = builder.thread("host", 7, 8)
        add_events(builder, thread, events)
        add_samples(
            builder, thread, builder.metric(Metric("cycles", "count", "sampled")), [(5, 1, ["memcpy"])]
        )
        states = [State.RUNNING, State.BLOCKED, State.RUNNING, State.PREEMPTED, State.RUNNING]
        builder.add_states(thread, [0, 130, 890, 950, 970], states)
        builder.saw(thread, 2050)
    return path


def test_a_slow_call_is_split_by_state_and_names_the_callee_that_took_the_time(server):
    result = timeloom_json("calls", server, "serve", "--slowest", "2")
    assert [result[key] for key in ("name", "calls", "p50", "p90", "max")] == [
        "web::serve(int)",
        3,
        50,
        900,
        900,
    ]
    assert result["slowest"][0] == {
        "suspended": 0,
        "start": 100, "duration": 900, "host": "host", "pid": 7, "tid": 8, "running": 120, "blocked": 760,
        "preempted": 20, "unfinished": False, "exclusive": 110,
        "child": {"name": "lock", "inclusive": 780, "basis": "exact"},
    }  # fmt: skip
    assert [call["unfinished"] for call in result["slowest"]] == [False, True]
    table = timeloom("calls", "web::serve", cwd=server.parent).stdout
    assert "blocked  lock, 780 ns" in table and "itself, 50 ns (never returned)" in table


@pytest.mark.parametrize(
    ("name", "cause"),
    [("parse", "parse(char); parse(int)"), ("memcpy", "timeloom instrument"), ("lokc", "Did you mean lock?")],
)
def test_a_name_that_fits_no_one_logged_function_is_told_why(server, name, cause):
    assert cause in timeloom("calls", server, name, status=2).stderr


def test_percentiles_and_slowest_calls_equal_those_of_a_plain_list(tmp_path):
    threads = [random_events(1, 620_000), random_events(2, 5_000)]
    every = [
        (end - start, start)
        for events in threads
        for start, end, _, name in plain_calls(events)
        if name == "a"
    ]
    with api.open(write_trace(tmp_path / "t.h5", *threads)) as trace:
        for start, end in [(0, 2**60), (threads[0][100_000][0], threads[0][400_000][0]), (9000, 30_000)]:
            expected = sorted(duration for duration, began in every if start <= began < end)
            result = trace.calls("a", slowest=25, start=start, end=end)
            assert result.calls == len(expected)
            ranks = [math.ceil(len(expected) * percent / 100) - 1 for percent in (50, 90, 99, 100)]
            assert [result.p50, result.p90, result.p99, result.max] == [expected[rank] for rank in ranks]
            assert [call.duration for call in result.slowest] == expected[::-1][:25]
            assert {call.blocked for call in result.slowest} == {None}


def test_python_gets_the_same_profile_as_the_command_line(server):
    with api.open(server) as trace:
        frame = trace.profile(by="path", start="100ns", end=1000).to_pandas()
        assert trace.info() == timeloom_json("info", server)
    printed = timeloom_json("profile", server, "--by", "path", "--from", "100ns", "--until", "1us")
    assert list(frame.columns) == list(printed["rows"][0])
    assert frame["exclusive"].tolist() == [row["exclusive"] for row in printed["rows"]] == [780, 110, 10]
    assert frame["exclusive_samples"].isna().all() and frame.attrs["basis"] == "exact"
