"""Calls are logged wherever they are made. Where they cannot be, the trace says whose are missing."""

import os
import shutil
import sys

import pytest
from probing import built, logged, spooling
from pythons import VERSIONS, python
from support import PROGRAMS, ROOT, lacking, require, rows_by_name, run, timeloom, timeloom_json

HOOKS = "-finstrument-functions"
WAYS = ["execve", "fexecve", "vfork", "posix_spawn", "posix_spawnp", "execvp", "system", "popen"]
HEADER = f"-I{ROOT / 'recorder' / 'include'}"


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("variables", [["A=it's"], ["ASAN_OPTIONS=", "LD_PRELOAD=libm.so.6", "Z=1"]])
def test_a_child_with_its_own_environment_is_logged_and_sees_no_other(tmp_path, build, way, variables):
    calls, output = logged(tmp_path, build("clean_child.c", "-w", HOOKS), way, *variables)
    assert sorted(output.splitlines()) == variables
    assert (calls.flat["work"], calls.complete) == (2, True)


def test_the_children_of_such_a_child_are_logged_with_all_that_was_asked_for(tmp_path, build):
    trace, program = tmp_path / "run.h5", build("small_stack.c", HOOKS)
    timeloom("record", "--heap", "-o", trace, "--", "env", "-i", "sh", "-c", '"$0" 1; env -i "$0" 1', program)
    assert rows_by_name(timeloom_json("profile", trace, "--metric", "heap-live"))["grab"]["exclusive"] == 20


def test_a_python_that_subprocess_spawns_with_its_own_environment_is_logged(tmp_path):
    script = "import subprocess as s, sys\ndef work(): pass\nwork()\n"
    script += "sys.argv[1:] or s.run([sys.executable, __file__, 'child'], env={}, close_fds=False)"
    (tmp_path / "spawns.py").write_text(script)
    assert logged(tmp_path, sys.executable, tmp_path / "spawns.py")[0].flat["work"] == 2


def test_an_empty_address_leaves_a_child_out(tmp_path, build):
    calls, _ = logged(tmp_path, build("clean_child.c", "-w", HOOKS), "execve", "TIMELOOM_ARENA=")
    assert (calls.flat["work"], calls.complete) == (1, True)


def test_a_child_of_another_libc_is_spared_the_probe_and_named(tmp_path, build):
    loader = tmp_path / "ld-musl.so"
    loader.symlink_to(next(word for word in run("ldd", "/bin/sh").stdout.split() if "/ld-linux" in word))
    child = build("clean_child.c", "-w", f"-Wl,--dynamic-linker={loader}")
    calls, output = logged(tmp_path, "env", child)
    assert "libtimeloom" not in output
    assert not calls.complete
    assert f"{child} is built for another" in calls.warnings


def test_a_child_out_of_reach_gets_no_complaint_from_its_loader_and_is_named(tmp_path):
    if os.getuid():
        lacking("only root can start a program as another user")
    user = require("setpriv"), "--reuid=65534", "--regid=65534", "--clear-groups"
    with spooling(tmp_path) as (spool, environment):
        assert run(*user, "/bin/sh", "-c", "/bin/true", env=environment).stderr == ""
    calls = built(spool)
    assert not calls.complete
    assert "as another user" in calls.warnings


def plugin_command(build, *flags):
    plugin = build("deepbind_plugin.c", HOOKS, "-DPLUGIN", "-shared", "-fPIC", *flags)
    return build("deepbind_plugin.c", HOOKS), plugin


def test_a_plugin_that_binds_deeply_has_its_calls_and_its_heap(tmp_path, build):
    trace = tmp_path / "run.h5"
    timeloom("record", "--heap", "--locks", "--io", "-o", trace, "--", *plugin_command(build))
    rows = rows_by_name(timeloom_json("profile", trace, "--metric", "time"))
    assert (rows["grab"]["calls"], rows["on_load"]["calls"]) == (10, 1)
    assert (
        rows_by_name(timeloom_json("profile", trace, "--metric", "heap-live"))["grab"]["exclusive"] == 70_000
    )
    assert timeloom_json("info", trace)["complete"]


@pytest.mark.parametrize(("flags", "more"), [(["-fopenmp", "-Wl,-z,now"], []), ([], ["dlmopen"])])
def test_a_plugin_that_gets_past_the_probe_is_named(tmp_path, build, flags, more):
    program, plugin = plugin_command(build, *flags)
    calls, _ = logged(tmp_path, program, plugin, *more)
    assert not calls.complete
    assert f"{plugin} was opened with" in calls.warnings


def test_dlopen_still_searches_by_its_callers_path(tmp_path, build):
    shutil.copy(plugin_command(build)[1], tmp_path / "libbeside.so")
    program = shutil.copy(build("deepbind_plugin.c", HOOKS, "-Wl,-rpath,$ORIGIN"), tmp_path)
    assert logged(tmp_path, program, "libbeside.so")[0].flat["grab"] == 10


@pytest.mark.parametrize("version", VERSIONS)
def test_a_thread_that_c_started_has_all_its_python_calls(tmp_path, version):
    calls, _ = logged(tmp_path, python(version), PROGRAMS / "native_thread.py")
    assert (calls.tree["on_start"], calls.tree["on_start/leaf"], calls.complete) == (1, 100, True)


def test_names_made_at_run_time_crowd_out_no_call_and_no_function(tmp_path, build):
    calls, _ = logged(tmp_path, build("many_names.c", HOOKS, HEADER), 30_000, 900)
    assert sum(calls.flat.values()) == 30_003
    assert (calls.flat["commit"], calls.flat["late_function"]) == (1, 1)
    assert 0 < sum(count for name, count in calls.flat.items() if name.startswith("request-*")) < 5000
    assert not calls.complete
    assert "table of names" in calls.warnings


@pytest.mark.long
def test_half_a_million_names_each_have_a_row(tmp_path, build):
    calls, _ = logged(tmp_path, build("many_names.c", HOOKS, HEADER), 500_000)
    assert (len(calls.flat), sum(calls.flat.values()), calls.complete) == (500_003, 500_003, True)


def test_a_library_opened_by_a_relative_path_after_main_has_left_has_its_true_path(tmp_path, build):
    plugin = plugin_command(build)[1]
    program, trace = build("orphaned_plugin.c", HOOKS), tmp_path / "run.h5"
    timeloom("record", "-o", trace, "--", "env", "-C", plugin.parent, program, f"./{plugin.name}")
    assert rows_by_name(timeloom_json("profile", trace))["grab"]["module"] == str(plugin)
