"""Python's frames in samples and in the heap's stacks, read from the interpreter's memory."""

import os
import random
import re
import shutil
import subprocess
import sys
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import pytest
from pythons import python
from sampling import plan_for, sampling
from support import PROGRAMS, lacking, long, missing, require, run, timeloom

from timeloom.formats.perf.python_code import line_steps
from timeloom.formats.profiles.profile import Selection, profile
from timeloom.formats.query.trace import Trace
from timeloom.viewer.app.panels import source

VERSIONS = ["3.11", *long("3.12"), "3.13", *long("3.13t"), *long("3.14"), "3.14t"]
STACKS, SERVICE = PROGRAMS / "py_stacks.py", PROGRAMS / "py_service.py"


@pytest.fixture(autouse=True)
def _can_sample():
    plan_for()


def recorded(folder, *command, options=("--no-instrument",)):
    timeloom("record", "-o", folder / "run.h5", *options, "--", *command)
    return folder / "run.h5"


def rows(path, by, metric="cpu-clock", **selection):
    with Trace(path) as trace:
        found = profile(trace, Selection(metric, **selection), by=by).rows
    return sorted((row for row in found if row.exclusive), key=lambda row: -row.exclusive)


def paths(path, leaf, metric="cpu-clock"):
    """Up to that function, of the samples in it or below it."""
    found = (row.path for row in rows(path, "path", metric) if leaf in row.path)
    return {each[: each.index(leaf) + 1] for each in found}


def line_of(program, mark):
    return next(number for number, text in enumerate(program.read_text().splitlines(), 1) if mark in text)


@contextmanager
def serving(*command):
    with subprocess.Popen([*command, SERVICE], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"ready\n"
        yield process
        process.stdin.close()
        assert process.wait() == 0


def hottest_lines(path):
    return [(Path(row.file).name, row.line) for row in rows(path, "line") if row.file == str(SERVICE)][:3]


HOTTEST = [(SERVICE.name, line_of(SERVICE, f"# {mark}")) for mark in ("hottest", "second", "third")]


@pytest.mark.parametrize("options", [(), ("--no-instrument",), ("--summarize",)])
def test_a_python_functions_lines_are_those_of_its_py_file(tmp_path, options):
    program = PROGRAMS / "py_lines.py"
    path = recorded(tmp_path, python("3.11"), program, options=options)
    lines = rows(path, "line")
    assert {(row.name, row.file, row.line) for row in lines[:2]} == {
        ("work", str(program), n) for n in (4, 5)
    }
    assert sum(row.exclusive for row in lines) == sum(row.exclusive for row in rows(path, "function"))
    with Trace(path) as trace:
        [work] = [index for index, region in enumerate(trace.regions) if region.name == "work"]
        [file] = source.query(trace, Selection("cpu-clock"), {"region": work, "source_roots": []})["files"]
    shown = {row["line"]: row["samples"] for row in file["rows"] if row["samples"]}
    assert file["name"] == str(program)
    assert shown == {row.line: row.exclusive_samples for row in lines if row.name == "work" and row.line}


def test_attached_the_three_hottest_lines_are_those_of_py_spy(tmp_path):
    spy = shutil.which("py-spy", path=f"{Path(sys.executable).parent}:{os.environ['PATH']}") or missing(
        "py-spy"
    )
    with serving(python("3.11")) as process:
        timeloom("record", "-o", tmp_path / "run.h5", "--pid", process.pid, "--duration", "2s")
        words = "record", "-f", "raw", "-r", "200", "-d", "2", "--nonblocking", "-o", tmp_path / "spy"
        if "ermission" in run(spy, *words, "-p", process.pid, status=None).stderr:
            lacking("there is no permission to read another process's memory")
    seen = Counter()
    for file, line, count in re.findall(r"\((\S+):(\d+)\) (\d+)$", (tmp_path / "spy").read_text(), re.M):
        seen[file, int(line)] += int(count)
    assert hottest_lines(tmp_path / "run.h5") == [place for place, _ in seen.most_common(3)] == HOTTEST
    with Trace(tmp_path / "run.h5") as trace:
        assert "a name longer than the kernel's" in {thread.name for thread in trace.threads}


def test_all_cpus_finds_the_lines_of_a_python_in_a_container(tmp_path):
    """Its interpreter is at a path that means nothing outside, and it numbers its threads in its own way."""
    if os.getuid() or run(require("unshare"), "-mpf", "true", status=None).returncode:
        lacking("namespaces and --all-cpus need root")
    (inside := tmp_path / "inside").mkdir()
    home = python("3.14").resolve().parents[1]
    script = f'mount --bind {home} {inside} && exec {inside}/bin/python3.14 "$0"'
    with serving("unshare", "-mpf", "sh", "-c", script):
        timeloom("record", "-o", tmp_path / "run.h5", "--all-cpus", "--duration", "2s")
    assert hottest_lines(tmp_path / "run.h5") == HOTTEST


@pytest.mark.parametrize("version", VERSIONS)
def test_python_frames_take_the_place_of_the_interpreters_among_native_ones(tmp_path, version):
    path = recorded(tmp_path, python(version), STACKS, "mixed")
    start, found = ("<module>", "mixed", "repeat"), paths(path, "spin")
    native = {each for each in found if "sort" in each}
    assert found - native == {
        (*start, "mixed.<locals>.<lambda>", "numbers", "spin"),
        (*start, "Point.__init__", "spin"),
    }
    assert native
    for each in native:
        assert (each[:4], each[-2:]) == ((*start, "sort"), ("compare", "spin"))
        assert any("qsort" in name or "msort" in name for name in each)
        assert not any(name.startswith("_PyEval") for name in each)

    # The library's time is that line's, unless it is asked for apart.
    packed = sum(row.exclusive for row in rows(path, "path") if "pack" in row.path)
    assert sum(row.exclusive for row in rows(path, "line") if row.name == "pack") == packed
    assert next(row.line for row in rows(path, "line") if row.name == "pack") == line_of(
        STACKS, "library's line"
    )
    assert sum(row.exclusive for row in rows(path, "line", unfold=True) if row.name == "pack") < packed / 2
    for by in ("line", "address"):
        assert min(row.exclusive for row in rows(path, by)) > 0


@pytest.mark.parametrize("version", VERSIONS)
def test_threads_and_workers_are_read_and_have_their_python_names(tmp_path, version):
    path = recorded(tmp_path, python(version), STACKS, "workers")
    with Trace(path) as trace:
        threads = {thread.name: index for index, thread in enumerate(trace.threads)}
    for name in ("käufer", "forked", "spawned"):
        top = rows(path, "function", threads=[threads[name]])[0]
        assert (top.name, top.module) == ("spin", "__main__")


@pytest.mark.parametrize("version", VERSIONS[:3])
def test_logged_and_sampled_frames_are_the_same_regions(tmp_path, version):
    path = recorded(tmp_path, python(version), STACKS, "throttled", options=())
    found = {tuple(name for name in each if "comp>" not in name) for each in paths(path, "tiny")}
    assert found == {("<module>", "throttled", "repeat", "throttled.<locals>.<lambda>", "tiny")}
    assert rows(path, "line")[0].file == str(STACKS)
    with Trace(path) as trace:
        own = [region.name for region in trace.regions if region.file == str(STACKS)]
    assert len(own) == len(set(own))


def test_code_that_takes_the_address_of_freed_code_has_its_own_name(tmp_path):
    path = recorded(tmp_path, python("3.11"), STACKS, "short_lived")
    calls = {each[-3:-1] for each in paths(path, "spin")}
    assert len(calls) > 20
    assert [call for call in calls if int(call[0][-1]) % 2 != int(call[1][-1])] == []


def test_a_stack_deeper_than_the_native_copy_is_whole_and_a_far_deeper_one_is_marked(tmp_path):
    path = recorded(tmp_path, python("3.11"), STACKS, "deep")
    whole, cut = sorted(paths(path, "spin"))
    assert whole == ("<module>", "deep", *["through_native"] * 201, "repeat", "spin")
    assert (cut[0], cut[-2:]) == ("[truncated]", ("repeat", "spin"))


def test_the_users_own_native_code_keeps_its_lines(tmp_path):
    (code := tmp_path / "own.c").write_text(
        "void work(void) {\nfor (volatile int i = 0; i < 1000000; i++);\n}\n"
    )
    run(require("gcc"), "-g", "-shared", "-fPIC", code, "-o", tmp_path / "own.so")
    top = rows(recorded(tmp_path, python("3.11"), STACKS, "own_library", tmp_path / "own.so"), "line")[0]
    assert (top.name, top.file, top.line) == ("work", str(code), 2)


@pytest.mark.parametrize(
    "options",
    [("--no-python-stacks", "--no-instrument"), ("--probe", "libpython3.11:_PyEval_EvalFrameDefault")],
)
def test_on_request_the_interpreter_is_a_native_program(tmp_path, options):
    path = recorded(tmp_path, python("3.11"), PROGRAMS / "py_lines.py", options=options)
    assert "_PyEval_EvalFrameDefault" in {row.name for row in rows(path, "function")}
    assert "work" not in {row.name for row in rows(path, "function")}


def test_a_python_function_with_no_known_line_never_shows_the_interpreters(tmp_path):
    path = recorded(tmp_path, python("3.11"), PROGRAMS / "py_lines.py", options=["--no-python-stacks"])
    assert [(row.file, row.line) for row in rows(path, "line") if row.name == "work"] == [(None, None)]


@pytest.mark.parametrize("is_python", [False, True])
def test_readers_start_only_for_an_interpreter(tmp_path, is_python):
    command = (
        [python("3.11"), PROGRAMS / "py_lines.py"] if is_python else ["sh", "-c", "seq 9000000 | sort -c -n"]
    )
    with sampling(plan_for(), tmp_path / "samples", *command) as process:
        process.wait()
        names = {path.read_text() for path in Path("/proc/self/task").glob("*/comm")}
    assert ("timeloom-python\n" in names) == is_python


def test_an_ordinary_user_gets_python_lines(ordinary_user):
    program = shutil.copy(PROGRAMS / "py_lines.py", ordinary_user.folder)
    ordinary_user.timeloom("record", "-o", "run.h5", "--no-instrument", "--", sys.executable, program)
    assert {row.line for row in rows(ordinary_user.folder / "run.h5", "line") if row.name == "work"} >= {4, 5}


def test_a_python_whose_memory_is_closed_gets_a_warning_with_the_remedy(ordinary_user):
    closed = "import ctypes, time; ctypes.CDLL(None).prctl(4, 0)\nwhile time.process_time() < 0.3: pass"
    done = ordinary_user.timeloom(
        "record", "-o", "run.h5", "--no-instrument", "--", sys.executable, "-c", closed
    )
    assert "no permission to read its memory" in done.stderr


@pytest.mark.parametrize("version", VERSIONS)
def test_the_heap_has_python_stacks_and_lines(tmp_path, version):
    path = recorded(tmp_path, python(version), STACKS, "heap", options=("--heap", "--no-sample"))
    thread = "Thread._bootstrap", "Thread._bootstrap_inner", "Thread.run", "heap.<locals>.<lambda>"
    assert paths(path, "allocate", "heap-allocated") == {
        ("<module>", "heap", "allocate"),
        (*thread, "heap.<locals>.<lambda>.<locals>.<lambda>", "allocate"),
    }
    lines = {
        row.line: row.exclusive for row in rows(path, "line", "heap-allocated") if row.name == "allocate"
    }
    assert 6_000_000 <= lines[line_of(STACKS, "bytes' line")] < 6_500_000
    assert lines[line_of(STACKS, "stream's line")] > 500_000


def test_line_tables_are_decoded_as_python_does():
    pending = [compile(Path(module.__file__).read_text(), "", "exec") for module in (subprocess, random)]
    while pending:
        code = pending.pop()
        pending += [each for each in code.co_consts if isinstance(each, type(code))]
        steps, line = dict(zip(*line_steps(code.co_linetable, code.co_firstlineno), strict=True)), None
        for instruction, (expected, *_) in enumerate(code.co_positions()):
            line = steps.get(instruction, line)
            assert line == expected or not expected


def test_any_bytes_give_a_line_table_in_order():
    generator = random.Random(1)
    for _ in range(500):
        starts, lines = line_steps(generator.randbytes(generator.randrange(60)), 1)
        assert starts == sorted(starts)
        assert all(0 < line < 1 << 31 for line in lines)
