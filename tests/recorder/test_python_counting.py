import os

import pytest
from probing import THROTTLED, built, draining, judging, logged, spooling
from pythons import EACH_VERSION, TRACE, own_tree, python
from support import PROGRAMS, run

from timeloom.formats.base.libraries import library
from timeloom.recorder.drain import Policy, Treatment
from timeloom.recorder.preload import with_probe

CALLS = PROGRAMS / "python_calls.py"


@pytest.fixture(params=EACH_VERSION)
def interpreter(request):
    return python(request.param)


@pytest.mark.alone
def test_a_tiny_function_is_throttled_in_all_threads_and_processes(tmp_path, interpreter):
    calls, _ = logged(tmp_path, interpreter, PROGRAMS / "calls.py", 25, policy=THROTTLED)
    assert (calls.flat["fib"], calls.throttled) == (5 * 242_785, {"fib"})
    assert 200_000 < calls.events < 700_000  # A stall of the machine can cost a stretch of 200,000.


def test_a_manual_region_is_never_throttled(tmp_path, interpreter):
    code = "import sys\nfor _ in range(400_000): sys._timeloom.enter('r'); sys._timeloom.leave('r')"
    calls, _ = logged(tmp_path, interpreter, "-S", "-c", code, policy=THROTTLED)
    assert (calls.flat["r"], calls.throttled) == (400_000, set())


def test_an_excluded_functions_callees_go_to_its_caller(tmp_path, interpreter):
    logged(
        tmp_path,
        interpreter,
        CALLS,
        "exceptions",
        treatments={"exceptions.<locals>.passes_on": Treatment.EXCLUDE},
    )
    assert own_tree(tmp_path / TRACE) == {"exceptions": 1, "exceptions/fails": 3, "exceptions/leaf": 6}


RECORDS_TWICE = """
import ctypes, sys
probe = ctypes.PyDLL(sys.argv[1])
def leaf(): pass
for address in sys.argv[2:]:
    assert not probe.timeloom_probe_attach(address.encode()) and not probe.timeloom_python_start()
    for _ in range(5): leaf()
    probe.timeloom_python_stop()
    probe.timeloom_probe_detach()
"""


def test_a_function_that_one_recording_excludes_shows_in_the_next(tmp_path_factory, interpreter):
    with (
        draining(tmp_path_factory.mktemp("first"), Policy(judged=True)) as (filtered, first),
        judging(first, {"leaf": Treatment.EXCLUDE}),
        draining(tmp_path_factory.mktemp("second")) as (whole, second),
    ):
        run(interpreter, "-S", "-c", RECORDS_TWICE, library("probe"), first.address, second.address)
    assert ("leaf" in built(filtered).flat, built(whole).flat["leaf"]) == (False, 5)


def test_counts_are_exact_when_the_spool_is_full(tmp_path, interpreter):
    with spooling(tmp_path, Policy(spool_limit=500_000)) as (spool, environment):
        run(interpreter, PROGRAMS / "calls.py", 25, env=environment)
    calls = built(spool)
    assert calls.flat["fib"] == 5 * 242_785 and spool.events.stat().st_size <= 500_000
    assert "Logging stopped" in calls.warnings and "are lost" not in calls.warnings


def test_the_interpreter_is_named(tmp_path, interpreter):
    with draining(tmp_path) as (_, drain):
        run(interpreter, "-S", "-c", "pass", env=with_probe(os.environ, drain.address))
        assert drain.stop().interpreter == str(interpreter)


def test_another_profiler_makes_the_trace_incomplete_only_on_3_11(tmp_path, interpreter):
    calls, _ = logged(tmp_path, interpreter, CALLS, "profiled")
    assert ("one profiler" in calls.warnings) == (not calls.complete) == ("3.11" in interpreter.name)


def test_a_python_that_is_too_old_is_reported(build, tmp_path):
    calls, _ = logged(tmp_path, build("old_python.c", "-rdynamic"))
    assert "needs CPython 3.11" in calls.warnings
