"""The command, the Python API, and files of other tools."""

import json

import pytest
from support import in_process, printed, timeloom_json
from toy_machine import MS, Machine, call, side_by_side

import timeloom

DATABASE = [
    step for work in (call("lookup", 2), call("scan", 30)) for step in (("receive", 0), work, ("send", 1))
]
HANDLE = ("call", "handle", [call("db::parse(int)", 5), ("send", 0), ("receive", 1), call("operator==", 1)])
REQUESTS = [("spawn", "database", DATABASE), HANDLE, HANDLE, ("join", "database")]


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    return Machine(REQUESTS).write(tmp_path_factory.mktemp("served") / "run.h5")


def on_path(result):
    return {row["name"]: ms for row in result["rows"] if (ms := round(row["on_path"] / MS))}


def test_the_path_of_the_slowest_call_goes_through_the_thread_that_it_waited_for(served):
    result = timeloom_json("critical-path", served, "--call", "handle")
    assert on_path(result) == {"scan": 30, "db::parse(int)": 5, "operator==": 1}
    steps = [(step["tid"], step["name"]) for step in result["steps"] if step["duration"] >= MS]
    assert steps == [(1, "db::parse(int)"), (2, "scan"), (1, "operator==")]
    assert [step["after"] for step in result["steps"] if step["after"]] == ["message", "message"]
    assert (result["call"], round(result["start"] / MS), round(result["duration"] / MS)) == ("handle", 8, 36)


def test_a_window_that_ends_in_a_wait_follows_the_awaited_thread(served):
    result = timeloom_json("critical-path", served, "--from", "10ms", "--until", "20ms")
    assert on_path(result) == {"scan": 7, "db::parse(int)": 3}


@pytest.mark.parametrize(
    ("words", "gain"),
    [
        (["scan=50%"], 15),
        (["scan"], 15),
        (["scan=100%", "parse=20%"], 32),
        (["operator=="], 1),
        (["operator===100%"], 2),
        (["db::*=50%"], 5),
        (["handle=50%", "parse=50%"], 8.5),
    ],
)
def test_names_are_spelled_as_elsewhere_and_changes_combine(served, words, gain):
    result = timeloom_json("critical-path", served, *(f"--what-if={word}" for word in words))
    assert (result["duration"] - result["predicted"]) / MS == pytest.approx(gain, abs=0.01)
    assert (result["basis"], result["gains"]) == ("estimated", [])


@pytest.mark.parametrize(("words", "gain"), [([], 15), (["--what-if"], 15), (["--what-if", "20%"], 6)])
def test_with_no_name_the_functions_are_ranked(served, words, gain):
    best = timeloom_json("critical-path", served, *words)["gains"][0]
    assert (best["name"], round(best["gain"] / MS)) == ("scan", gain)


def test_the_file_may_follow_a_what_if_that_has_no_value(served):
    assert printed("critical-path", "--what-if", served) == printed("critical-path", served)


def test_the_table_calls_a_prediction_an_estimate_and_says_what_it_assumes(served):
    text = printed("critical-path", served, "--what-if", "scan=50%")
    assert "if scan took 50% less time: 29.00 ms, a gain of 15.00 ms or 34.1% (estimated)" in text
    assert "This assumes that each thread keeps its work" in text


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["--what-if", "scna=50%"], "Did you mean scan?"),
        (["--what-if", "scan=150%"], "Give from 0% to 100%"),
        (["--what-if", "scan=0.5"], "is not a percentage"),
        (["--what-if", "scan=5%", "--what-if", "scan=9%"], "given twice"),
        (["--what-if", "scan=5%", "--what-if", "9%"], "cannot go with names"),
        (["--call", "scan", "--until", "1ms"], "no call of 'scan'"),
    ],
)
def test_a_mistake_is_named(served, words, said):
    assert said in in_process("critical-path", served, *words, status=2).stderr


def test_the_api_gives_what_the_command_does(served):
    with timeloom.open(served) as trace:
        result = trace.critical_path(what_if={"scan": 0.5})
        with pytest.raises(timeloom.TimeloomError, match="shares by name"):
            trace.critical_path("scan")
    expected = timeloom_json("critical-path", served, "--what-if", "scan=50%")
    assert (result.duration, result.predicted) == (expected["duration"], expected["predicted"])
    assert [step._asdict() for step in result.steps] == expected["steps"]
    assert result.steps[-1] == result.steps[-2:][1] == list(result.steps)[-1]


def test_a_cut_and_a_copy_keep_the_dependencies_that_made_nobody_wait(tmp_path):
    program = [call("first", 10), *side_by_side([call("long", 40)], [call("short", 30)])]
    whole = Machine(program).write(tmp_path / "run.h5")
    in_process("convert", whole, "--from", "20ms", "-o", tmp_path / "cut.h5")
    result = timeloom_json("critical-path", tmp_path / "cut.h5", "--what-if", "long=50%")
    assert (round(result["duration"] / MS), round(result["predicted"] / MS)) == (30, 20)


def test_imported_flows_lead_from_a_slice_to_the_one_that_it_started(saved):
    def piece(tid, name, start, end):
        return {
            "ph": "X",
            "pid": 1,
            "tid": tid,
            "name": name,
            "ts": 1000 * start,
            "dur": 1000 * (end - start),
        }

    def flow(number, source, start, target, end):
        common = {"pid": 1, "name": "post", "cat": "task", "id": number}
        last = {"ph": "f", "bp": "e", "tid": target, "ts": 1000 * end + 1}
        return common | {"ph": "s", "tid": source, "ts": 1000 * start - 1}, common | last

    events = [piece(1, "input", 0, 10), piece(2, "layout", 10, 50), piece(3, "raster", 10, 40)]
    events += [piece(1, "present", 50, 60), *flow(1, 1, 10, 2, 10), *flow(2, 1, 10, 3, 10)]
    events += [*flow(3, 2, 50, 1, 50), *flow(4, 3, 40, 1, 50)]
    result = timeloom_json("critical-path", saved(json.dumps(events).encode()))
    assert on_path(result) == {"layout": 40, "input": 10, "present": 10}
    gains = {gain["name"]: round(gain["gain"] / MS) for gain in result["gains"]}
    assert gains == {"layout": 10, "input": 5, "present": 5, "raster": 0}


def test_in_another_tools_trace_an_idle_worker_waits_for_the_next_parallel_region(saved):
    team = "!$omp parallel @a.c:1"
    spans = [(1, "serial", 0, 20), (1, team, 20, 30), (1, "serial", 30, 50), (1, team, 50, 59)]
    spans += [(2, team, 20, 30), (2, team, 50, 60)]
    events = [
        {"ph": "X", "pid": 1, "tid": t, "name": n, "ts": 1000 * a, "dur": 1000 * (b - a)}
        for t, n, a, b in spans
    ]
    result = timeloom_json("critical-path", saved(json.dumps(events).encode()), "--what-if", "serial=50%")
    assert on_path(result) == {"serial": 40, team: 20} and round(result["predicted"] / MS) == 40


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("main;work 5\n", "holds totals and no timeline"),
        (
            "".join(f"app 1 {time}.000001: 1 cycles:\n\t    4005 work+0x1 (/app)\n\n" for time in (1, 2)),
            "no thread states",
        ),
    ],
)
def test_a_file_that_cannot_have_a_path_says_why(saved, text, said):
    assert said in in_process("critical-path", saved(text.encode()), status=2).stderr
