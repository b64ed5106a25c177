"""Coroutines, greenlets and generators: each call counts once, and lasts from its start to its finish."""

import json
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from itertools import count

import pytest
from probing import THROTTLED, logged
from pythons import EACH_VERSION, TRACE, WITH_TIMELOOM, logged_unchanged, own_tree, python
from support import PROGRAMS, TIMELOOM, printed, timeloom, timeloom_json

import timeloom as api

TASKS = PROGRAMS / "python_tasks.py"
MS = 1_000_000


@pytest.fixture(params=EACH_VERSION)
def interpreter(request):
    return python(request.param)


def check_against_its_clock(folder, *command):
    """A call's events lie around the program's readings, so it is never the shorter."""
    calls, output = logged(folder, *WITH_TIMELOOM, *command)
    assert calls.complete and "stacks" not in calls.warnings
    with api.open(folder / TRACE) as trace:
        for name, took in (measured := json.loads(output)).items():
            found = trace.calls(name, slowest=len(took))
            assert (found.calls, found.basis) == (len(took), "exact"), name
            assert not [call for call in found.slowest if call.unfinished], name
            for call, own in zip(found.slowest, sorted(took, reverse=True), strict=True):
                assert 0.999 * own <= call.duration <= own + 9 * MS, name
                assert (call.running or 0) + call.suspended == call.duration or not call.suspended
    assert measured
    return calls


def test_a_coroutine_and_its_region_count_once_and_last_until_they_finish(tmp_path, interpreter):
    calls, _ = logged(tmp_path, *WITH_TIMELOOM, interpreter, PROGRAMS / "async_latency.py")
    assert (calls.flat["handler"], calls.flat["request"]) == (100, 100)
    for name in ("handler", "request"):
        found = timeloom_json("calls", tmp_path / TRACE, name)
        slowest = found["slowest"][0]
        assert (found["calls"], found["basis"]) == (100, "exact")
        assert found["max"] >= slowest["suspended"] >= 200 * MS > found["p50"]
        assert slowest["running"] + slowest["suspended"] == slowest["duration"]
        assert slowest["tid"] == slowest["pid"]
    assert "suspended  sleep" in printed("calls", tmp_path / TRACE, "request")


def test_the_threads_own_time_holds_only_what_ran(tmp_path):
    logged(tmp_path, *WITH_TIMELOOM, sys.executable, PROGRAMS / "async_latency.py")
    with api.open(tmp_path / TRACE) as trace:
        own, whole = ({row.name: row for row in trace.profile(each).rows} for each in ("time", "async time"))
        assert trace.profile("time").total <= trace.info()["duration"]
    assert own["handler"].inclusive < own["EpollSelector.select"].inclusive < whole["handler"].inclusive
    assert whole["[suspended]"].waiting == whole["[suspended]"].exclusive and "[suspended]" not in own


@pytest.mark.alone
@pytest.mark.parametrize("case", ["cancelled", "managed", "driven", "shuffled 1", "shuffled 2"])
def test_calls_last_as_long_as_the_program_says(tmp_path, interpreter, case):
    check_against_its_clock(tmp_path, interpreter, TASKS, *case.split())


@pytest.mark.alone
def test_an_eager_task_is_no_part_of_the_one_that_starts_it(tmp_path):
    check_against_its_clock(tmp_path, python("3.13"), TASKS, "eager")


@pytest.mark.alone
@pytest.mark.parametrize("case", ["greenlets", "bridged"])
def test_a_greenlets_calls_last_as_long_as_the_program_says(tmp_path, case):
    check_against_its_clock(tmp_path, sys.executable, TASKS, case)


def test_each_greenlet_has_its_own_stack_on_its_thread(tmp_path):
    logged(tmp_path, *WITH_TIMELOOM, sys.executable, TASKS, "greenlets")
    tree = own_tree(tmp_path / TRACE)
    assert {path: calls for path, calls in tree.items() if path.endswith(("job", "held", "rest"))} == {
        "job": 6,
        "job/held": 6,
        "job/held/rest": 12,
    }


def test_a_programs_own_tracer_of_greenlets_sees_what_it_would_unrecorded(tmp_path):
    _, output = logged_unchanged(tmp_path, sys.executable, TASKS, "traced_greenlets")
    assert output.startswith("[None, None, 'switch', 'switch', True, None]")


def test_a_task_that_blocks_its_thread_is_told_from_one_that_is_suspended(tmp_path):
    timeloom("record", "-o", tmp_path / "t.h5", "--", sys.executable, TASKS, "blocks")
    [call] = timeloom_json("calls", tmp_path / "t.h5", "handler")["slowest"]
    assert call["suspended"] >= 20 * MS and call["child"]["name"].endswith("stall")
    assert (call["running"] if call["blocked"] is None else call["blocked"]) >= 99 * MS


def test_a_throttled_coroutine_keeps_every_call_that_was_suspended(tmp_path, interpreter):
    calls, _ = logged(tmp_path, *WITH_TIMELOOM, interpreter, TASKS, "mostly_ready", policy=THROTTLED)
    found = timeloom_json("calls", tmp_path / TRACE, "mostly_ready.<locals>.get", "--slowest", 100)
    assert found["calls"] + found["throttled_calls"] == calls.flat["mostly_ready.<locals>.get"] == 300_000
    # A thread that is preempted after it has set its timer is suspended only briefly.
    assert sum(call["suspended"] > 0 and call["duration"] >= MS for call in found["slowest"]) == 10


def test_a_generator_is_one_call_and_its_durations_are_said_to_be_of_steps(tmp_path, interpreter):
    calls, _ = logged(tmp_path, *WITH_TIMELOOM, interpreter, TASKS, "generators", policy=THROTTLED)
    assert (calls.flat["generators.<locals>.produce"], calls.flat["generators.<locals>.count"]) == (2, 1)
    assert not [thread for thread in calls.threads if thread.lane]
    found = timeloom_json("calls", tmp_path / TRACE, "produce")
    assert (found["calls"], found["steps"]) == (2, 8) and "8 logged steps" in found["warnings"][-1]
    assert [call["duration"] >= 30 * MS for call in found["slowest"][:2]] == [True, True]


def test_lanes_are_used_again_and_outlast_a_cut_and_an_export(tmp_path):
    program = """if True:
        import asyncio
        async def task(): await asyncio.sleep(0)
        async def main():
            for _ in range(500): await asyncio.gather(*(task() for _ in range(20)))
        asyncio.run(main())
    """
    calls, _ = logged(tmp_path, sys.executable, "-c", program)
    assert sum(bool(thread.lane) for thread in calls.threads) == 21
    whole = timeloom_json("calls", tmp_path / TRACE, "task")
    assert whole["calls"] == 10_000
    for name, options in (("cut.h5", ("--exclude", "gather")), ("out.json", ())):
        timeloom("convert", tmp_path / TRACE, "-o", tmp_path / name, *options)
        copied = timeloom_json("calls", tmp_path / name, "task")
        assert [copied[key] for key in ("calls", "p50", "max")] == [
            whole[key] for key in ("calls", "p50", "max")
        ]


def test_a_task_that_never_finishes_lasts_until_its_thread_ends(tmp_path, interpreter):
    program = """if True:
        import asyncio, os
        async def hangs(): await asyncio.sleep(60)
        async def main():
            task = asyncio.create_task(hangs())
            await asyncio.sleep(0.05)
            os.kill(os.getpid(), 9)
        asyncio.run(main())
    """
    logged(tmp_path, interpreter, "-c", program, status=None)
    [call] = timeloom_json("calls", tmp_path / TRACE, "hangs")["slowest"]
    assert call["unfinished"] and call["suspended"] >= 45 * MS


@pytest.mark.long
@pytest.mark.alone
def test_the_slow_requests_of_a_fastapi_service_are_found_with_the_clients_times(tmp_path):
    (tmp_path / "service.py").write_text(
        "import asyncio, fastapi\n"
        "app = fastapi.FastAPI()\n"
        "@app.get('/{number}')\n"
        "async def handler(number: int):\n"
        "    await asyncio.sleep(0.2 + number / 5000 if number % 100 == 37 else 0.002)\n"
    )
    numbers, took = count(), []

    def ask(connection, number):
        start = time.monotonic_ns()
        connection.request("GET", f"/{number}")
        assert connection.getresponse().read() == b"null"
        return time.monotonic_ns() - start

    def load(port):
        connection = HTTPConnection("127.0.0.1", port, timeout=60)
        while (number := next(numbers)) < 500:
            took.append(ask(connection, number))

    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        serving = "-m", "uvicorn", "service:app", "--fd", str(listener.fileno()), "--log-level", "error"
        command = [TIMELOOM, "record", "-o", "t.h5", "--", sys.executable, *serving]
        with subprocess.Popen(command, cwd=tmp_path, pass_fds=[listener.fileno()]) as recorder:
            try:
                ask(HTTPConnection("127.0.0.1", port := listener.getsockname()[1], timeout=60), 0)
                with ThreadPoolExecutor(4) as pool:
                    list(pool.map(load, [port] * 4))
            finally:
                recorder.terminate()
    found = timeloom_json("calls", tmp_path / "t.h5", "handler", "--slowest", 5)
    assert (found["calls"], found["basis"]) == (501, "exact")
    ours = [call["duration"] for call in found["slowest"]]
    assert ours == pytest.approx(sorted(took, reverse=True)[:5], rel=0.05)


@pytest.mark.parametrize("options", [(), ("--summarize",)])
def test_an_estimate_has_a_visit_for_each_step(tmp_path, options):
    timeloom("record", "-o", tmp_path / "t.h5", *options, "--", sys.executable, TASKS, "generators")
    regions = timeloom_json("estimate", tmp_path / "t.h5", "--top", 0)["rows"]
    assert [row["calls"] for row in regions if row["name"].endswith(">.count")] == [500_001]
