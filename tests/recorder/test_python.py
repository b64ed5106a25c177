import os
import pstats
from collections import Counter

import pytest
import tornado
from generators import generator_lines
from probing import COUNTED, SUMMARIZED, built, logged, spooling
from pythons import (
    EACH_VERSION,
    TRACE,
    VERSIONS,
    WITH_TIMELOOM,
    find_python,
    logged_unchanged,
    own_tree,
    python,
)
from support import PROGRAMS, lacking, long, missing, run, timeloom, timeloom_json

from timeloom.formats.model import TrackKind
from timeloom.formats.profiles.profile import Selection, profile
from timeloom.formats.query.trace import Trace

CALLS, REGIONS = PROGRAMS / "python_calls.py", PROGRAMS / "python_regions.py"

# Paths that start with a slash hang from the case's own function. A resumption is no call.
CALL_TREES = {
    "exceptions": {"/passes_on": 3, "/passes_on/fails": 3, "/passes_on/leaf": 3, "/leaf": 3},
    "uncaught": {"/fails": 1},
    "generators": {"/outer": 1, "/outer/inner": 1, "/outer/inner/leaf": 2, "/catches": 1, "/catches/leaf": 1},
    "coroutines": {"/both": 1, "/task": 2, "/task/leaf": 2},
    "threads": {"work": 20, "work/leaf": 20, "bare": 1, "bare/leaf": 1},
    "forks": {"/start_process": 1, "/start_process/in_child": 1, "/start_process/in_child/leaf": 1},
    "spawns": {"/start_process": 1, "in_child": 1, "in_child/leaf": 1},
    "subprocesses": {"in_child": 1, "in_child/leaf": 1},
    "reused_addresses": {"/made_0": 100, "/made_1": 100},
    "shutdown": {
        "/Last": 1,
        "lingers": 1,
        "in_child": 1,
        "in_child/leaf": 1,
        "Last.__del__": 1,
        "Last.__del__/leaf": 1,
    },
    "killed": {"/leaf": 1},
    "signals": {"/handler": 1, "/handler/leaf": 1},
    "debugged": {"/leaf": 1},
}
REGION_TREES = {
    "nested": {
        "/outer": 1,
        "/outer/inner": 1,
        "/outer/inner/decorated": 1,
        "/outer/inner/decorated/work": 1,
        "/outer/inner/decorated/work/leaf": 1,
        "/outer/decorated": 1,
        "/outer/decorated/work": 1,
        "/other": 1,
    },
    "across_yield": {
        "/produce": 2,
        "/produce/a": 1,
        "/produce/a/leaf": 2,
        "/produce/b": 1,
        "/produce/b/leaf": 2,
        "/produce/leaf": 2,
        "/other": 2,
    },
    "across_await": {
        "/both": 1,
        "/task": 2,
        "/task/a": 1,
        "/task/a/leaf": 1,
        "/task/b": 1,
        "/task/b/leaf": 1,
    },
    "decorated_generator": {"/r": 1, "/r/echo": 1, "/r/echo/leaf": 1, "/r/echo/other": 1, "/leaf": 1},
    "decorated_coroutine": {"/r": 1, "/r/task": 1, "/r/task/leaf": 1},
    "decorated_stream": {
        "/consume": 1,
        "/consume/r": 2,
        "/consume/r/items": 2,
        "/consume/r/items/leaf": 3,
        "/consume/other": 2,
    },
    "wrapped": {
        "/phase": 1,
        "/phase/managed": 1,
        "/managed/leaf": 1,
        "/stacked": 1,
        "/stacked/leaf": 1,
        "/other": 1,
    },
}


@pytest.fixture(params=EACH_VERSION)
def interpreter(request):
    return python(request.param)


def under(case, tree):
    return {case: 1} | {case + path if path[0] == "/" else path: calls for path, calls in tree.items()}


@pytest.mark.parametrize("case", CALL_TREES)
def test_a_program_gives_its_call_tree_and_runs_unchanged(tmp_path, interpreter, case):
    calls, _ = logged_unchanged(tmp_path, interpreter, CALLS, case)
    assert own_tree(tmp_path / TRACE) == under(case, CALL_TREES[case])
    assert "unfinished" in calls.warnings if case == "killed" else "stacks" not in calls.warnings
    assert calls.complete


@pytest.mark.parametrize("case", REGION_TREES)
def test_regions_follow_their_frames(tmp_path, interpreter, case):
    calls, _ = logged_unchanged(tmp_path, *WITH_TIMELOOM, interpreter, REGIONS, case)
    assert own_tree(tmp_path / TRACE) == under(case, REGION_TREES[case])
    assert not calls.warnings
    assert not [path for path in calls.tree if f"/{case}/update_wrapper" in path]
    with Trace(tmp_path / TRACE) as trace:
        modules = {row.module for row in profile(trace, Selection(metric="time")).rows}
    assert "__main__" in modules and not [name for name in modules if name and name.startswith("timeloom")]


def test_marks_and_counters_reach_their_tracks(tmp_path, interpreter):
    logged(tmp_path, *WITH_TIMELOOM, interpreter, REGIONS, "instants")
    with Trace(tmp_path / TRACE) as trace:
        assert {TrackKind.MARKS, TrackKind.COUNTER} <= {track.kind for track in trace.tracks}
        assert "checkpoint" in [trace.regions[index].name for index in range(len(trace.regions))]


def test_bad_annotations_fail_even_when_nothing_records():
    from timeloom import counter, mark, region

    for misuse in (lambda: region(print), lambda: mark(3), lambda: counter("queue", None)):
        with pytest.raises(TypeError):
            misuse()


def test_recursion_goes_as_deep_as_it_would_unrecorded(tmp_path, interpreter):
    calls, output = logged_unchanged(tmp_path, interpreter, CALLS, "overflows")
    assert calls.flat["overflows.<locals>.descend"] == int(output) + 1


def test_cprofile_keeps_working_and_a_gap_that_it_causes_shows(tmp_path, interpreter):
    _, output = logged_unchanged(tmp_path, interpreter, CALLS, "profiled")
    assert output.endswith("[2]\n")
    during = {"/leaf": 1, "[another profiler]": 1} if "3.11" in interpreter.name else {"/leaf": 3}
    expected = under("profiled", {"/in_child": 1, "/in_child/leaf": 1} | during)
    assert own_tree(tmp_path / TRACE, "[another profiler]") == expected


def test_a_programs_profile_function_sees_the_events_that_it_would_unrecorded(tmp_path, interpreter):
    logged_unchanged(tmp_path, interpreter, CALLS, "profiled_in_python")
    assert own_tree(tmp_path / TRACE)["work/in_child/leaf"] == 1


def test_calls_into_c_are_logged_on_request(tmp_path, interpreter):
    names = ["list.append", "sorted", "abs", "posix.stat"]
    logged_unchanged(tmp_path, "env", "TIMELOOM_C_CALLS=1", interpreter, "-S", CALLS, "builtins")
    tree = own_tree(tmp_path / TRACE, *names)
    expected = {"/Stack": 1, "/list.append": 2, "/sorted": 1, "/sorted/key": 2, "/sorted/key/abs": 2}
    assert {path: calls for path, calls in tree.items() if path.startswith("builtins")} == under(
        "builtins", expected | {"/posix.stat": 1, "/leaf": 1}
    )


@pytest.mark.parametrize(("mode", "runs"), [("serial", 1), ("threads", 2), ("procs", 2), ("all", 5)])
def test_every_call_of_every_thread_and_process_is_counted(tmp_path, interpreter, mode, runs):
    calls, _ = logged(tmp_path, interpreter, PROGRAMS / "calls.py", 20, mode)
    assert calls.flat["fib"] == runs * 21891


def test_an_import_is_one_region_and_functions_say_where_they_are_from(tmp_path, interpreter):
    package = tmp_path / "pä ck" / "pack"
    package.mkdir(parents=True)
    (package / "__init__.py").write_text("from pack import part\n")
    (package / "part.py").write_text("\nclass Größe:\n    def get(self): pass\nGröße().get()\n")
    program = "import unicodedata, pack, pack.part, importlib; importlib.import_module('pack')"
    calls, _ = logged(tmp_path, interpreter, "-S", "-c", program, cwd=package.parent)
    part = "<module>/import pack/<module>/import pack.part"
    tree = {path: count for path, count in calls.tree.items() if "garbage" not in path}
    assert {path: count for path, count in tree.items() if "import pack" in path} == dict.fromkeys(
        ["<module>/import pack", "<module>/import pack/<module>", part, f"{part}/<module>"]
        + [f"{part}/<module>/{name}" for name in ("Größe", "Größe.get")],
        1,
    )
    with Trace(tmp_path / TRACE) as trace:
        [row] = [row for row in profile(trace, Selection(metric="time")).rows if row.name == "Größe.get"]
    assert (row.module, row.file, row.line) == ("pack.part", str(package / "part.py"), 3)


def test_python_is_recorded_however_it_is_started(tmp_path, interpreter):
    run(interpreter, "-m", "venv", "--without-pip", tmp_path / "venv")
    script = tmp_path / "script"
    script.write_text(f"#!{tmp_path}/venv/bin/python\n{CALLS.read_text()}")
    script.chmod(0o755)
    commands = [
        *([interpreter, option, CALLS] for option in ("-I", "-S", "-E", "-Xdev", "-Xtracemalloc")),
        ["env", f"PYTHONMALLOC={'mi' * interpreter.name.endswith('t')}malloc_debug", interpreter, CALLS],
        [interpreter, "-B", "-m", CALLS.stem],
        [interpreter, "-c", CALLS.read_text()],
        ["sh", "-c", '"$@"; true', "sh", interpreter, CALLS],
        [script],
    ]
    with spooling(tmp_path) as (spool, environment):
        for command in commands:
            done = run(*command, "in_child", env=environment, cwd=PROGRAMS)
            assert (done.stdout, done.stderr) == ("1\n", "")
    assert built(spool).complete
    assert own_tree(spool.trace) == {"in_child": len(commands), "in_child/leaf": len(commands)}


def test_a_users_sitecustomize_and_preloaded_library_keep_working(tmp_path, interpreter, build):
    (tmp_path / "sitecustomize.py").write_text(
        "def customize(): __builtins__['word'] = 'customized'\ncustomize()\n"
    )
    library = build("python_native.c", "-O2", "-shared", "-fPIC")
    program = "import ctypes, os; ctypes.CDLL(None).burn(); print(word, os.environ['PYTHONPATH'])"
    environment = os.environ | {"PYTHONPATH": str(tmp_path), "LD_PRELOAD": str(library)}
    trace = tmp_path / "t.h5"
    done = timeloom("record", "-o", trace, "--", interpreter, "-c", program, env=environment)
    assert done.stdout == f"customized {tmp_path}\n"
    assert own_tree(trace, "customize") == {"customize": 1}


def test_an_older_python_runs_unharmed(tmp_path):
    older = next(filter(None, map(find_python, ["3.10", "3.9", "3.8"])), None) or missing("Python 3.10")
    calls, output = logged_unchanged(tmp_path, older, CALLS, "forks")
    assert (output, calls.events) == ("1\n", 0)


def test_a_running_interpreter_can_be_started_and_stopped_again(tmp_path, interpreter):
    program = """if True:
        import ctypes, queue, threading
        probe = ctypes.PyDLL(None)
        def seen(): pass
        def unseen(): pass
        def serve():
            while True:
                jobs.get()()
                jobs.task_done()
        def everywhere(function):
            function()
            jobs.put(function)
            jobs.join()
            thread = threading.Thread(target=function)
            thread.start()
            thread.join()
        probe.timeloom_python_stop()
        jobs = queue.Queue()
        threading.Thread(target=serve, daemon=True).start()
        for _ in range(2):
            everywhere(unseen)
            assert probe.timeloom_python_start() == 0
            everywhere(seen)
            probe.timeloom_python_stop()
    """
    calls, _ = logged(tmp_path, interpreter, "-c", program)
    assert (calls.flat["seen"], calls.flat["everywhere"]) == (6, 2)
    assert "unseen" not in calls.flat


@pytest.mark.parametrize("interpreter", ["3.11", "3.13", *long("3.12", "3.14")], indirect=True)
def test_a_real_test_suite_passes_with_the_counts_that_cprofile_gives(tmp_path, interpreter):
    """cProfile counts each resumption of a generator, so for those it gives only a bound."""
    (tmp_path / "tornado").symlink_to(os.path.dirname(tornado.__file__))
    parts = ("template", "options", "locale")
    suite = ["-m", "unittest", *(f"tornado.test.{part}_test" for part in parts)]
    files = tuple(f"/{part}{suffix}.py" for part in parts for suffix in ("", "_test"))
    run(interpreter, "-B", "-m", "cProfile", "-o", "stats", *suite, cwd=tmp_path)
    expected, counted = Counter(), Counter()
    for (file, line, _), (_, calls, *_) in pstats.Stats(str(tmp_path / "stats")).stats.items():
        if "/tornado/" in file and file.endswith(files):
            expected[file, line] += calls
    logged(tmp_path, interpreter, "-B", *suite, cwd=tmp_path)
    with Trace(tmp_path / TRACE) as trace:
        for row in profile(trace, Selection(metric="time")).rows:
            if "/tornado/" in (row.file or "") and row.file.endswith(files):
                counted[row.file, row.line] += row.calls
    assert expected.total() > 1000
    yielding = {(file, line) for file, _ in expected for line in generator_lines(tmp_path / file)}
    assert yielding & set(expected) and all(
        0 < counted[key] <= expected[key] for key in yielding & set(expected)
    )
    assert {key: counted[key] for key in counted.keys() - yielding} == {
        key: expected[key] for key in expected.keys() - yielding
    }


@pytest.mark.parametrize("version", [*EACH_VERSION, "the system's"])
def test_a_sample_runs_from_python_into_c_without_the_interpreter(tmp_path, build, version):
    program = python(version) if version in VERSIONS else "/usr/bin/python3"
    if not os.path.exists(program) or run(program, "-c", "ExceptionGroup", status=None).returncode:
        pytest.skip("the system has no Python 3.11 or later")
    library, trace = build("python_native.c", "-O2", "-shared", "-fPIC"), tmp_path / "t.h5"
    timeloom("record", "-o", trace, "--", program, PROGRAMS / "python_native.py", library)
    sampled = [m["name"] for m in timeloom_json("info", trace)["metrics"] if m["basis"] == "sampled"]
    if not sampled:
        lacking("perf events are forbidden")
    rows = timeloom_json("profile", trace, "--by", "path", "--metric", sampled[0])["rows"]
    for function, below in (("in_library", ["burn_outer", "burn"]), ("in_interpreter", [])):
        inside = [row for row in rows if row["path"][:2] == ["<module>", function]]
        hottest = max(inside, key=lambda row: row["exclusive_samples"])["path"]
        assert hottest[-2:] == (below or ["<module>", function])
        assert not [name for row in inside for name in row["path"] if name.startswith(("_PyEval", "Py_Run"))]
        assert not [row for row in inside if "__libc_start_main" in "".join(row["path"])]


UNLOGGED = pytest.mark.parametrize("policy", [COUNTED, SUMMARIZED], ids=["counted", "summarized"])


@UNLOGGED
@pytest.mark.parametrize("case", ["exceptions", "generators", "threads", "forks", "killed", "signals"])
def test_calls_that_are_not_logged_give_the_same_tree(tmp_path, interpreter, case, policy):
    logged(tmp_path, interpreter, CALLS, case, policy=policy, status=None)
    assert own_tree(tmp_path / TRACE) == under(case, CALL_TREES[case])


@UNLOGGED
def test_a_region_that_resumes_is_not_counted_again(tmp_path, interpreter, policy):
    logged(tmp_path, *WITH_TIMELOOM, interpreter, REGIONS, "across_yield", policy=policy)
    assert own_tree(tmp_path / TRACE) == under("across_yield", REGION_TREES["across_yield"])
