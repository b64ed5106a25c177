import csv
import io
import json
import math
import random
import sys
import time
from collections import Counter
from datetime import datetime
from itertools import pairwise

import pytest
from small_blocks import small_blocks
from support import in_process, timeloom, timeloom_json
from synthetic import add_events, add_samples, plain_calls, random_events, write_trace

import timeloom as api
from timeloom.formats.build.builder import Builder
from timeloom.formats.model import KIND_BITS, LEAVE, NONE, Metric, Region, State, Transfer, TransferKind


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
        "name": "web::serve(int)", "path": ["web::serve(int)"], "args": {}, "wall_clock": None,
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


def chrome(path, *slices, **members):
    """Slices are a name, a start and a duration in µs, and arguments."""
    events = [{"ph": "X", "name": n, "ts": ts, "dur": dur, "args": args} for n, ts, dur, args in slices]
    path.write_text(json.dumps({"traceEvents": events, **members}))
    return path


def test_a_functions_own_name_comes_before_a_pattern(tmp_path):
    names = ["V::operator[](int)", "V::operator*(V)", "V::operator+(V)", "db::get", "db::put"]
    path = chrome(tmp_path / "t.json", *((name, 10 * n, 5, {}) for n, name in enumerate(names)))

    def found(name):
        result = timeloom_json("calls", path, name)
        return result["name"], sorted(call["name"] for call in result["slowest"])

    assert found("operator[]") == (names[0], names[:1])
    assert found("operator*") == found("V::operator*") == (names[1], [names[1]])
    assert found("db::*") == ("db::*", names[3:])
    assert found("*::p?t") == ("db::put", ["db::put"])
    assert "has no function 'x*'" in timeloom("calls", path, "x*", status=2).stderr
    assert "has no function 'x'" in timeloom("calls", path, "*", "--under", "x", status=2).stderr


def plain_listing(events, states):
    """What `calls` says of each call, and its tree. An event is a time, a name or None, and arguments."""
    stack, found = [], []
    for time_, name, args in events:
        if name:
            path = [*(call["name"] for call in stack), name]
            stack.append({"name": name, "start": time_, "path": path, "args": args, "below": []})
            continue
        call = stack.pop()
        call["args"], call["duration"] = call["args"] | args, time_ - call["start"]
        callees = Counter()
        for each in call["below"]:
            callees[each["name"]] += each["duration"] * (len(each["path"]) == len(call["path"]) + 1)
        call["exclusive"], call["callees"] = call["duration"] - callees.total(), +callees
        for state in State:
            call[state.name.lower()] = sum(
                max(0, min(until, time_) - max(since, call["start"]))
                for (since, each), (until, _) in pairwise(states)
                if each == state
            ) if call["duration"] else None  # fmt: skip
        if stack:
            stack[-1]["below"] += [call, *call["below"]]
        found.append(call)
    return found


@pytest.mark.parametrize("seed", range(3))
def test_every_listed_call_and_its_tree_equal_those_of_a_plain_walk(tmp_path, seed):
    chance, path = random.Random(seed), tmp_path / "t.h5"
    events = [
        (time_, name, {"in" if name else "out": number} if chance.random() < 0.4 else {})
        for number, (time_, name) in enumerate(random_events(seed, 900, names="abc", deepest=6))
    ]
    end = events[-1][0]
    states = [(t, chance.choice(list(State))) for t in [0, *sorted(chance.sample(range(end), 150)), end]]
    with small_blocks([40, 150, 4096][seed]), Builder(path) as builder:
        thread = builder.thread("host", 1, 1)
        codes = [builder.region(Region(name)) << KIND_BITS if name else LEAVE for _, name, _ in events]
        strings = [builder.strings([json.dumps(args)])[0] if args else NONE for *_, args in events]
        builder.add_events(thread, [event[0] for event in events], codes, arguments=strings)
        builder.add_states(thread, *zip(*states, strict=True))
    keys = ["start", "duration", "path", "name", "exclusive", "running", "blocked", "preempted"]

    def facts(call):
        return [call[key] for key in keys] + [sorted(call["args"].items())]

    every = plain_listing(events, states)
    listed = timeloom_json("calls", path, "*", "--all")["slowest"]
    assert [call["duration"] for call in listed] == sorted((c["duration"] for c in every), reverse=True)
    assert sorted(map(facts, listed)) == sorted(map(facts, every))
    plain = {str(facts(call)): call for call in every}
    for call in listed:
        callees, child = plain[str(facts(call))]["callees"], call["child"]
        assert callees[child["name"]] == child["inclusive"] == max(callees.values()) if callees else not child

    result = timeloom_json("calls", path, "a", "--under", "b", "--longer-than", "500ns", "--all", "--tree")
    expected = [c for c in every if c["name"] == "a" and "b" in c["path"] and c["duration"] > 500]
    assert sorted(map(facts, result["slowest"])) == sorted(map(facts, expected)) != []
    durations = sorted(call["duration"] for call in expected)
    assert (result["calls"], result["p90"]) == (
        len(durations),
        durations[math.ceil(0.9 * len(durations)) - 1],
    )
    for call in result["slowest"]:
        twin, sums, names, tree = plain[str(facts(call))], {}, call["path"][:-1], {}
        for each in [twin, *twin["below"]]:
            count, inclusive, exclusive = sums.get(key := tuple(each["path"]), (0, 0, 0))
            sums[key] = count + 1, inclusive + each["duration"], exclusive + each["exclusive"]
        for branch in call["tree"]:
            names[len(call["path"]) - 1 + branch["depth"] :] = [branch["name"]]
            tree[tuple(names)] = branch["calls"], branch["inclusive"], branch["exclusive"]
        assert tree == sums


def test_a_tree_folds_repeated_callees_and_gives_the_arguments_of_the_longest(tmp_path):
    queries = [("query", 10 + 10 * n, 1 + n, {"sql": f"q{n}"}) for n in range(8)]
    path = chrome(tmp_path / "t.json", ("get", 0, 100, {"url": "/a"}), ("parse", 2, 3, {"n": 7}), *queries)
    lines = timeloom("calls", path, "get", "--tree").stdout.splitlines()
    assert [" ".join(line.split()) for line in lines[-6:]] == [
        '100.0 µs 100.0% 61.00 µs +0 ns 1 get url="/a"',
        "3.000 µs 3.0% 3.000 µs +2.000 µs 1 ├ parse n=7",
        "36.00 µs 36.0% 36.00 µs +10.00 µs 8 └ query",
        '8.000 µs 8.0% +80.00 µs ├ one with sql="q7"',
        '7.000 µs 7.0% +70.00 µs ├ one with sql="q6"',
        '6.000 µs 6.0% +60.00 µs └ one with sql="q5"',
    ]


def test_counted_time_goes_to_the_calls_that_ran_then_and_samples_hang_below_it(tmp_path):
    """Of the 10 µs for which the counts are known, `work` ran for 3 µs and for 1 µs."""
    with Builder(path := tmp_path / "t.h5") as builder:
        builder.run.logged = True
        builder.settle(0)
        thread = builder.thread("host", 1, 1)
        events = [(0, "main"), (1000, "work"), (4000, None), (8000, "work"), (9000, None), (10_000, None)]
        add_events(builder, thread, events)
        main, work, tiny = (builder.region(Region(name)) for name in ("main", "work", "tiny"))
        below = builder.path(above := builder.path(builder.path(NONE, main), work), tiny)
        builder.add_counts(thread, (0, 10_000), [below], [tiny], [work], [400])
        move = builder.transfer(Transfer(TransferKind.COUNTED, above, work, below, tiny))
        builder.add_transfers(thread, 10_000, [10_000], [move], [3200])
        clock = builder.metric(Metric("cpu-clock", "ns", "sampled"))
        add_samples(builder, thread, clock, [(t, 500, ["main", "work", "tiny", "sin"]) for t in (2000, 3000)])
    long, short = timeloom_json("calls", path, "work", "--all", "--tree")["slowest"]
    for call, spent in (long, 2400), (short, 800):
        assert (call["child"]["name"], call["child"]["basis"]) == ("tiny", "estimated")
        assert call["child"]["inclusive"] == pytest.approx(spent, rel=0.05)
        assert call["exclusive"] == pytest.approx(spent / 4, abs=2)
    assert [(each["name"], each["calls"], each["basis"]) for each in long["tree"]] == [
        ("work", 1, "exact"), ("tiny", 300, "estimated"), ("sin", None, "sampled"),
    ]  # fmt: skip
    assert (long["tree"][2]["samples"], long["tree"][2]["inclusive"], len(short["tree"])) == (2, 1000, 2)
    assert timeloom_json("calls", path, "tiny", "--under", "main")["throttled_calls"] == 400
    assert timeloom_json("calls", path, "*", "--under", "work")["throttled_calls"] == 400
    assert "only counted" in timeloom("calls", path, "tiny", "--longer-than", "1us").stderr
    assert "tiny was throttled" in timeloom("calls", path, "work", "--under", "tiny").stderr


def test_csv_lists_every_call_and_keeps_text_as_text(tmp_path):
    slices = [("=1+1", 10 * n, 1 + n % 5, {"q": 'a,"b"\n'}) for n in range(30)]
    text = timeloom("calls", chrome(tmp_path / "t.json", *slices), "*", "--format", "csv").stdout
    rows = list(csv.DictReader(io.StringIO(text)))
    assert len(rows) == 30
    assert (rows[0]["name"], rows[0]["path"], rows[0]["duration"]) == ("'=1+1", "'=1+1", "5000")
    assert (json.loads(rows[0]["args"]), rows[0]["wall_clock"]) == ({"q": 'a,"b"\n'}, "")


@pytest.fixture
def in_india(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "IST-5:30")
        time.tzset()
        yield
    time.tzset()


def test_the_wall_clock_has_its_offset_and_survives_cutting_and_merging(tmp_path, in_india):
    def dated(name, started):
        with Builder(tmp_path / f"{name}.h5") as builder:
            builder.run.started, builder.run.host = started, name
            add_events(builder, builder.thread(name, 1, 1), [(3 * 10**9 + 5000, name), (4 * 10**9, None)])
        return tmp_path / f"{name}.h5"

    def clocks(path):
        return {call["name"]: call["wall_clock"] for call in timeloom_json("calls", path, "*")["slowest"]}

    a, b = dated("a", 1_700_000_000 * 10**9), dated("b", 1_700_000_060_999_999_000)
    expected = {"a": "2023-11-15T03:43:23.000005+05:30", "b": "2023-11-15T03:44:24.000004+05:30"}
    assert clocks(a) | clocks(b) == expected
    assert expected["a"] in timeloom("calls", a, "a", "--wall-clock").stdout
    in_process("convert", b, a, "-o", both := tmp_path / "both.h5")
    in_process("convert", both, "--from", "2s", "-o", cut := tmp_path / "cut.h5")
    assert clocks(both) == clocks(cut) == expected
    in_process("convert", a, dated("c", None), "-o", mixed := tmp_path / "mixed.h5")
    assert clocks(mixed) == {"a": None, "c": None}


SERVICE = """
import asyncio, time
def check(): time.sleep(0.001)
async def fetch():
    await asyncio.sleep(0.01)
    check()
async def handle():
    print(time.time())
    await fetch()
    print(time.time())
def warm_up(): asyncio.run(handle())
def serve(): asyncio.run(handle())
warm_up(), serve()
"""


def test_a_coroutine_is_under_the_callers_of_its_loop_and_its_tree_has_what_its_steps_did(tmp_path):
    (tmp_path / "service.py").write_text(SERVICE)
    done = timeloom("record", "-o", path := tmp_path / "t.h5", sys.executable, tmp_path / "service.py")
    before, after = map(float, done.stdout.split()[2:4])
    (call,) = timeloom_json("calls", path, "fetch", "--under", "serve", "--all", "--tree")["slowest"]
    assert call["path"][1] == "serve" and call["path"][-2:] == ["handle", "fetch"]
    assert before - 0.001 < datetime.fromisoformat(call["wall_clock"]).timestamp() < after
    tree = {(branch["depth"], branch["name"]): branch for branch in call["tree"]}
    assert (tree[0, "fetch"]["inclusive"], tree[0, "fetch"]["exclusive"]) == (
        call["duration"],
        call["exclusive"],
    )
    assert tree[1, "check"]["calls"] == tree[1, "sleep"]["calls"] == 1
    assert tree[2, "[suspended]"]["inclusive"] == call["suspended"] > 0
    assert timeloom_json("calls", path, "check", "--under", "handle")["calls"] == 2
