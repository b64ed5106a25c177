import os
import shutil
import subprocess
import time
from dataclasses import replace

import pytest
from probing import COMPILERS, COUNTED, LOGGED, SUMMARIZED, THROTTLED, built, draining, logged, spooling
from support import run

from timeloom.formats.profiles.profile import Selection, profile
from timeloom.formats.query.trace import Trace
from timeloom.formats.spool.folder import Spool
from timeloom.recorder.drain import Policy, Treatment
from timeloom.recorder.preload import with_probe

FLAG = "-finstrument-functions"
MANY = 500_000
ALLOWED = 200_000  # The events of the tiny calls that a run logs before it throttles any.


def soon_throttled(events):
    """A stretch of 1,000 calls in which the machine stalls is not tiny, and a slow call is logged late."""
    return ALLOWED <= events < 1.25 * ALLOWED


@pytest.fixture(params=COMPILERS)
def compiled(request, build):
    compiler, level = request.param.split()
    cxx = {"gcc": "g++", "clang": "clang++"}[compiler]
    return lambda name: build(name, level, FLAG, "-pthread", compiler=cxx if ".cpp" in name else compiler)


@pytest.fixture
def hot(build):
    return build("hot.c", "-O2", FLAG, "-pthread", compiler="gcc")


def rows_of(spool):
    with Trace(spool.trace) as trace:
        return {row.name: row for row in profile(trace, Selection(metric="time")).rows}


@pytest.mark.alone
def test_tiny_recursion_is_throttled_and_keeps_every_path(compiled, tmp_path_factory):
    calls, _ = logged(tmp_path_factory.mktemp("some"), compiled("fib.c"), 27, policy=THROTTLED)
    assert (calls.flat["fib"], calls.throttled) == (635_621, {"fib"})
    assert soon_throttled(calls.events) and calls.complete
    assert calls.tree == logged(tmp_path_factory.mktemp("all"), compiled("fib.c"), 27)[0].tree


AFTERWARDS = {
    "callee": {"main/tiny": MANY + 1, "main/tiny/rare": 1, "main/rare": 1},
    "longjmp": {"main/tiny": MANY + 1, "main/rare": 1},
    "fork": {"main/tiny": MANY + 20, "main/rare": 1},
    "kill": {"main/tiny": MANY + 1},
}


@pytest.mark.parametrize("mode", AFTERWARDS)
def test_a_throttled_function_is_counted_however_it_ends(compiled, tmp_path, mode):
    calls, _ = logged(tmp_path, compiled("hot.c"), mode, policy=THROTTLED, status=-9 if mode == "kill" else 0)
    assert (calls.tree, calls.throttled) == ({"main": 1} | AFTERWARDS[mode], {"tiny"})


def test_exceptions_pass_through_throttled_functions(compiled, tmp_path):
    calls, _ = logged(tmp_path, compiled("hot_throws.cpp"), policy=THROTTLED)
    assert calls.tree == {"main": 1, "main/outer": MANY, "main/outer/tiny": MANY, "main/rare": 1}
    assert "tiny" in calls.throttled


def test_handlers_lose_no_call_while_a_function_is_throttled(compiled, tmp_path):
    calls, output = logged(tmp_path, compiled("hot.c"), "signals", policy=THROTTLED)
    ticks, tiny = map(int, output.split())
    assert (calls.flat, calls.throttled) == ({"main": 1, "handler": ticks, "tiny": tiny, "rare": 1}, {"tiny"})


def test_handlers_that_jump_out_leave_logged_and_counted_calls_in_step(compiled, tmp_path):
    kept = {"slow": Treatment.KEEP}
    calls, output = logged(tmp_path, compiled("hot.c"), "signal-jumps", policy=THROTTLED, treatments=kept)
    assert (calls.flat["handler"], calls.tree["main/rare"], calls.throttled) == (int(output), 1, {"tiny"})
    assert calls.complete and "no open call" not in calls.warnings


@pytest.mark.alone
def test_a_function_that_turns_tiny_is_throttled_only_then(hot, tmp_path):
    calls, _ = logged(tmp_path, hot, "quickens", policy=THROTTLED)
    assert calls.flat["slow"] == 2 * MANY
    assert soon_throttled(calls.events - 400_000)


@pytest.mark.alone
def test_the_calls_of_short_threads_add_up_to_throttling(hot, tmp_path):
    calls, _ = logged(tmp_path, hot, "threads", 1000, 1, 500, policy=THROTTLED)
    assert calls.tree == {"main": 1, "main/rare": 1, "worker": 1000, "worker/tiny": MANY}
    assert soon_throttled(calls.events)


@pytest.mark.parametrize("policy", [COUNTED, SUMMARIZED], ids=["counted", "summarized"])
@pytest.mark.parametrize("rounds, depth", [(10_000, 40), (3, 3000)])
def test_each_functions_count_is_exact_when_the_tree_overflows(hot, tmp_path, policy, rounds, depth):
    calls, output = logged(tmp_path, hot, "wander", rounds, depth, policy=policy)
    visits = dict(zip(["left", "right", "middle"], map(int, output.split()), strict=True))
    assert calls.flat == {"main": 1, "rare": 1} | visits
    assert any(path.endswith("[more paths]") for path in calls.tree)


def test_a_summary_agrees_with_the_programs_clock(compiled, tmp_path):
    with spooling(tmp_path, SUMMARIZED) as (spool, environment):
        start = time.monotonic_ns()
        run(compiled("paper.c"), env=environment)
        elapsed = time.monotonic_ns() - start
    summary, summed = built(spool), rows_of(spool)
    assert (summary.tree, summary.events) == ({"main": 1, "main/foo": 1, "main/foo/bar": 1, "main/bar": 1}, 0)
    for name, spun in {"main": 200e6, "foo": 400e6, "bar": 400e6}.items():
        assert 0.999 * spun <= summed[name].exclusive <= spun + elapsed - 1e9
    assert summed["main"].inclusive == sum(summed[name].exclusive for name in ("main", "foo", "bar"))


def waiting(hot, drain):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    program = subprocess.Popen([hot, "waits"], env=with_probe(os.environ, drain.address), **pipes)
    assert program.stdout.readline() == b"ready\n"
    return program


def test_a_summary_outlives_its_program_and_its_recorder(hot, tmp_path):
    with draining(tmp_path, SUMMARIZED) as (spool, drain), waiting(hot, drain) as program:
        start = time.monotonic_ns()
        left, copies = None, iter(range(200))
        while not left or left.flat.get("tiny") != 1000:  # What a recorder that is killed now would leave.
            time.sleep(0.1)
            left = built(Spool(shutil.copytree(spool.folder, tmp_path / f"{next(copies)}.spool")))
        waited = time.monotonic_ns() - start
        program.kill()
    assert left.tree == built(spool).tree == {"main": 1, "main/tiny": 1000}
    assert not left.complete
    assert rows_of(spool)["main"].exclusive >= 0.999 * waited


def test_a_summarys_spool_is_small_for_many_calls_and_many_threads(hot, tmp_path):
    with spooling(tmp_path, SUMMARIZED) as (spool, environment):
        run(hot, "threads", 2000, 4, 5000, env=environment)
    assert built(spool).flat["tiny"] == 10_000_000
    assert spool.events.stat().st_size < 2000 * 300


@pytest.mark.parametrize("policy", [THROTTLED, COUNTED, SUMMARIZED], ids=["logged", "counted", "summarized"])
def test_an_excluded_functions_callees_go_to_its_caller(compiled, tmp_path, policy):
    excluded = {"tiny": Treatment.EXCLUDE}
    calls, _ = logged(tmp_path, compiled("hot.c"), "callee", policy=policy, treatments=excluded)
    assert calls.tree == {"main": 1, "main/rare": 2}


def test_functions_of_a_library_that_is_loaded_late_are_filtered(build, tmp_path):
    plugins = [build("plugins.c", FLAG, "-shared", "-fPIC", f"-DPLUGIN={name}") for name in ("one", "two")]
    calls, _ = logged(tmp_path, build("plugins.c", FLAG), *plugins * 4, treatments={"one": Treatment.EXCLUDE})
    assert calls.tree == {"main": 1, "main/two": 4}


def test_a_thread_stops_waiting_for_a_verdict_when_the_recorder_goes(hot, tmp_path):
    with draining(tmp_path, Policy(judged=True)) as (_, drain):
        program = subprocess.Popen([hot, "callee"], env=with_probe(os.environ, drain.address))
        assert drain.next_definition(30).module[0] == os.path.realpath(hot)
        assert program.poll() is None
    assert program.wait(30) == 0


@pytest.mark.parametrize("threads, together, each", [(1, 1, 5_000_000), (8, 8, MANY), (4000, 4, 100)])
@pytest.mark.parametrize("limit", [100_000, 2_000_000])
def test_the_spool_keeps_within_its_limit_and_counting_goes_on(hot, tmp_path, threads, together, each, limit):
    with draining(tmp_path, replace(LOGGED, spool_limit=limit)) as (spool, drain):
        run(hot, "threads", threads, together, each, env=with_probe(os.environ, drain.address))
        drained = drain.stop()
    calls = built(spool)
    assert calls.flat == {"main": 1, "rare": 1, "worker": threads, "tiny": threads * each}
    assert limit / 2 < spool.events.stat().st_size <= limit
    assert drained.capped and not drained.error and drained.logged == pytest.approx(calls.events, rel=0.01)
    assert "Logging stopped at" in calls.warnings and not calls.complete
    assert "unfinished" not in calls.warnings and "are lost" not in calls.warnings
