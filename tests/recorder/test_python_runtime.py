"""What Python's runtime adds to a trace: its pauses, its names, and the code that others compile for it."""

import sys

import pytest
from probing import SUMMARIZED, logged
from pythons import EACH_VERSION, TRACE, logged_unchanged, python
from support import PROGRAMS, ROOT, missing, printed, rows_by_name, run, timeloom, timeloom_json

from timeloom.formats.model import Need
from timeloom.formats.query.trace import Trace
from timeloom.formats.store.schema import Dependencies

NAMES = PROGRAMS / "python_names.py"
CONTENDING = """if True:
    import threading, time
    def spin():
        while time.thread_time() < 0.15: pass
    threads = [threading.Thread(target=spin) for _ in range(2)]
    for thread in threads: thread.start()
    for thread in threads: thread.join()
"""


@pytest.fixture(params=EACH_VERSION)
def interpreter(request):
    return python(request.param)


def test_every_garbage_collection_is_a_call(tmp_path, interpreter):
    program = """if True:
        import sys
        print("gc" in sys.modules)
        import gc
        gc.disable()
        def tidy():
            for _ in range(3): gc.collect()
        tidy()
    """
    calls, _ = logged_unchanged(tmp_path, interpreter, "-S", "-c", program)
    assert calls.tree["<module>/tidy/garbage collection, generation 2"] == 3


@pytest.mark.alone
@pytest.mark.parametrize("version", ["3.11", "3.13"])
def test_a_slow_call_is_blamed_on_the_collection_in_it(tmp_path, version):
    logged(tmp_path, python(version), PROGRAMS / "gc_pause.py")
    assert "garbage collection" in printed("calls", tmp_path / TRACE, "render", "--slowest", 1)


@pytest.mark.parametrize("version", ["3.11", "3.13", "3.14", "the system's"])
def test_waiting_for_the_gil_is_no_work_of_the_function_that_waits(tmp_path, version):
    program = python(version) if version[0] == "3" else "/usr/bin/python3"
    timeloom("record", "-o", tmp_path / "t.h5", "--", program, "-c", CONTENDING)
    rows = rows_by_name(timeloom_json("profile", tmp_path / "t.h5", "--metric", "time"))
    wait = rows["waiting for the GIL"]
    assert wait["waiting"] == wait["exclusive"] > 0.2 * rows["spin"]["inclusive"]


@pytest.mark.parametrize("version", ["3.11", "3.14"])
def test_a_wait_for_the_gil_depends_on_the_thread_that_let_it_go(tmp_path, version):
    calls, _ = logged(tmp_path, python(version), "-c", CONTENDING)
    with Trace(tmp_path / TRACE) as trace:
        rows = trace.store.read(Dependencies)
    rows = rows.where(rows.kind == Need.SIGNAL)
    assert 10 < 0.9 * calls.flat["waiting for the GIL"] < len(rows) <= calls.flat["waiting for the GIL"]
    assert (rows.waiting <= rows.start).all() and (rows.start <= rows.end).all()
    for _, source, start, target, *_ in rows.matrix.T.tolist():
        # A thread that waits has no GIL to let go of.
        assert source != target
        assert not ((rows.target == source) & (rows.waiting < start) & (start < rows.start)).any()


@pytest.mark.parametrize("version", ["3.13t", "3.14t"])
def test_a_free_threaded_build_logs_every_call_of_threads_that_race(tmp_path, version):
    program = """if True:
        import asyncio, sys, threading
        source = "".join(f"def f{n}(): return len('')\\n" for n in range(500))
        exec(source, made := {"__name__": "made"})
        async def task(): await asyncio.sleep(0)
        async def main(): await asyncio.gather(*(task() for _ in range(2000)))
        def work():
            start.wait()
            for n in range(500): made[f"f{n}"]()
            asyncio.run(main())
        start = threading.Barrier(4)
        threads = [threading.Thread(target=work) for _ in range(4)]
        for thread in threads: thread.start()
        for thread in threads: thread.join()
        print(sys._is_gil_enabled())
    """
    calls, output = logged(tmp_path, "env", "TIMELOOM_C_CALLS=1", python(version), "-c", program)
    assert output == "False\n" and calls.complete and "waiting for the GIL" not in calls.flat
    assert {calls.flat[f"f{n}"] for n in range(500)} == {4}
    found = timeloom_json("calls", tmp_path / TRACE, "task")
    assert found["calls"] == 8000 and not found["slowest"][0]["unfinished"]


def test_threads_have_their_python_names(tmp_path, interpreter):
    calls, _ = logged(tmp_path, interpreter, NAMES, "threads")
    assert [thread.name for thread in calls.threads[1:]] == ["a pool with a long näme_0", "second"]


def test_a_summary_has_those_names_too(tmp_path):
    calls, _ = logged(tmp_path, sys.executable, NAMES, "threads", policy=SUMMARIZED)
    assert "second" in [thread.name for thread in calls.threads]


def test_workers_have_their_python_names_until_they_execute_another_program(tmp_path):
    timeloom("record", "-o", tmp_path / "t.h5", "--", sys.executable, NAMES, "processes")
    names = [each["name"] for each in timeloom_json("info", tmp_path / "t.h5")["processes"]]
    assert [name for name in names if not name.startswith("python")] == [
        "by fork",
        "by spawn",
        "renamed worker",
        "true",
    ]


def test_generated_methods_go_by_their_class(tmp_path, interpreter):
    calls, _ = logged(tmp_path, interpreter, NAMES, "generated")
    counts = {name.removeprefix("generated.<locals>."): count for name, count in calls.flat.items()}
    assert (counts["Point.__init__"], counts["Line.__init__"], counts["Pair.__new__"]) == (3, 5, 7)


@pytest.mark.long
@pytest.mark.parametrize("version", ["3.11", "3.13"])
def test_a_cython_function_has_its_own_module(tmp_path, version):
    (tmp_path / "pack").mkdir()
    (tmp_path / "pack" / "__init__.py").touch()
    (tmp_path / "pack" / "fast.pyx").write_text("# cython: profile=True\ndef compiled(): return 1\n")
    run(sys.executable, "-m", "cython", "-3", "pack/fast.pyx", cwd=tmp_path)
    headers = run(python(version), "-c", "import sysconfig; print(sysconfig.get_path('include'))").stdout
    run("gcc", "-shared", "-fPIC", "-I", headers.strip(), "pack/fast.c", "-o", "pack/fast.so", cwd=tmp_path)
    logged(tmp_path, python(version), "-c", "from pack.fast import compiled; compiled()", cwd=tmp_path)
    assert rows_by_name(timeloom_json("profile", tmp_path / TRACE))["compiled"]["module"] == "pack.fast"


@pytest.mark.long
def test_pytorchs_operators_are_logged_with_the_counts_that_its_profiler_has(tmp_path):
    if not (torch := ROOT / "build" / "torch" / "bin" / "python").exists():
        missing("PyTorch, in build/torch")
    program = PROGRAMS / "torch_loader.py"
    table = timeloom("record", "-o", tmp_path / "t.h5", "--", torch, program, "with its profiler").stdout
    theirs = {
        words[0]: int(words[-1])
        for line in table.splitlines()
        if "aten::" in line and (words := line.split())
    }
    rows = rows_by_name(profile := timeloom_json("profile", tmp_path / "t.h5"))
    assert "aten::convolution_backward" in theirs
    assert {name: rows[name]["calls"] for name in theirs if "conv" in name} == {
        name: calls for name, calls in theirs.items() if "conv" in name
    }
    assert [row for row in profile["rows"][:10] if "aten::convolution_backward" in row["name"]]
