import os
import shutil
import sys

import pytest
from probing import logged
from support import PROGRAMS, TIMELOOM, require, run, timeloom

FIB_10 = {"main": 1, "fib": 177}


def calls_of(tmp_path, compiler, source, *flags, options=(), arguments=()):
    timeloom("instrument", *options, require(compiler), "-g", *flags, PROGRAMS / source, cwd=tmp_path)
    return logged(tmp_path, tmp_path / "a.out", *arguments)[0].flat


def script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


@pytest.mark.parametrize("compiler", ["gcc", "clang", "cc"])
def test_c_calls_are_counted_exactly(tmp_path, compiler):
    assert calls_of(tmp_path, compiler, "fib.c", "-O2", "-Werror", arguments=[10]) == FIB_10


def test_gcc_leaves_system_headers_out(tmp_path):
    assert calls_of(tmp_path, "g++", "containers.cpp", "-O2") == {
        "main": 1,
        "shapes::Square::area() const": 100,
    }


def test_clang_leaves_inlined_functions_out(tmp_path):
    calls = calls_of(tmp_path, "clang++", "containers.cpp", "-O2")
    assert calls["shapes::Square::area() const"] == 100
    assert not any("push_back" in name for name in calls)


def test_system_headers_can_be_asked_for(tmp_path):
    calls = calls_of(tmp_path, "g++", "containers.cpp", options=["--system-headers"])
    assert [count for name, count in calls.items() if "push_back" in name] == [100]


def test_fortran_calls_are_counted_exactly(tmp_path):
    calls = calls_of(tmp_path, "gfortran", "series.f90", "-O2")
    assert [count for name, count in calls.items() if name.endswith("term")] == [300]
    assert [count for name, count in calls.items() if name.endswith("total")] == [3]


def test_isystem_folders_are_left_out_unless_they_hold_the_source(tmp_path):
    (tmp_path / "a,b").mkdir()
    (tmp_path / "a,b" / "theirs.h").write_text("static void theirs(void) {}")
    (tmp_path / "app.c").write_text("#include <theirs.h>\nint main(void) { theirs(); }")
    flags = ["-isystem", tmp_path / "a,b", f"-isystem{tmp_path}"]
    assert calls_of(tmp_path, "gcc", tmp_path / "app.c", *flags) == {"main": 1}


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_a_wrapper_is_known_by_the_compiler_behind_it(tmp_path, compiler):
    wrapper = script(tmp_path / "mpicc", f'exec {require(compiler)} "$@"')
    assert calls_of(tmp_path, wrapper, "fib.c", "-Werror", arguments=[10]) == FIB_10


def test_flags_go_after_the_compiler_that_a_launcher_runs(tmp_path):
    launcher = script(tmp_path / "ccache", 'printf "%s\\n" "$@"')
    words = timeloom("instrument", launcher, require("clang"), "--help", "--", "a b").stdout.splitlines()
    assert words == [require("clang"), "-finstrument-functions-after-inlining", "--help", "--", "a b"]


def test_clang_assembles_and_links_without_warnings(tmp_path):
    for step in (["-S", PROGRAMS / "fib.c"], ["-c", "fib.s"], ["fib.o"]):
        assert not timeloom("instrument", require("clang"), "-Werror", *step, cwd=tmp_path).stderr
    assert logged(tmp_path, tmp_path / "a.out", 10)[0].flat == FIB_10


def test_it_serves_as_cc_for_make(tmp_path):
    for name in ("fib.c", "spin.h"):
        shutil.copy(PROGRAMS / name, tmp_path)
    run(require("make"), f"CC={TIMELOOM} instrument gcc", "fib", cwd=tmp_path)
    assert logged(tmp_path, tmp_path / "fib", 10)[0].flat == FIB_10


def test_it_serves_as_a_cmake_launcher(tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(
        f'cmake_minimum_required(VERSION 3.18)\nproject(fib C)\nadd_executable(fib "{PROGRAMS}/fib.c")'
    )
    cmake = shutil.which("cmake", path=TIMELOOM.parent) or require("cmake")
    run(cmake, "-B", "out", f"-DCMAKE_C_COMPILER_LAUNCHER={TIMELOOM};instrument", cwd=tmp_path)
    run(cmake, "--build", "out", cwd=tmp_path)
    assert logged(tmp_path, tmp_path / "out" / "fib", 10)[0].flat == FIB_10


def test_the_compilers_status_and_messages_pass_through(tmp_path):
    assert "absent.c" in timeloom("instrument", "gcc", "absent.c", status=1, cwd=tmp_path).stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "no compiler"),
        (["no-such-cc"], "cannot find"),
        ([sys.executable], "not gcc"),
        (["ls"], "not gcc"),
    ],
)
def test_a_bad_compiler_gets_one_sentence(words, message):
    lines = timeloom("instrument", *words, status=2).stderr.splitlines()
    assert len(lines) == 1 and message in lines[0]


def test_it_loads_no_array_library():
    environment = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    imports = timeloom("instrument", "gcc", "--version", env=environment).stderr
    assert "timeloom.recorder.instrument.compilers" in imports and "numpy" not in imports


NESTED_NAMES = """
struct Grid {
    int size() const { return 1; }
    int size_all() const { return size() + size(); }
};
template <class A, class B> struct Pair { int first() { return 0; } int second() { return 0; } };
int step(int) { return 0; }
int step(double) { return 0; }
static int tiny() { return 0; }
int main() {
    Pair<unsigned long, char> pair;
    return Grid().size_all() - 2 + pair.first() + pair.second() + step(1) + step(1.0) + tiny();
}
"""


def filtered_build(tmp_path, compiler, text, rules, *flags, name="app.cpp"):
    """The names of the functions that still log, and the warnings."""
    (tmp_path / name).write_text(text)
    (tmp_path / "app.filter").write_text(rules)
    options = ["--filter", "app.filter", require(compiler), "-g", "-O2", *flags, name]
    warnings = timeloom("instrument", *options, cwd=tmp_path).stderr
    return set(logged(tmp_path, tmp_path / "a.out")[0].flat), warnings


def test_a_filter_never_takes_the_hooks_of_a_function_that_it_keeps(tmp_path):
    rules = "SCOREP_REGION_NAMES_BEGIN EXCLUDE Grid::size(* step(int) *::first() MANGLED _ZL4tinyv"
    names, warnings = filtered_build(tmp_path, "g++", NESTED_NAMES, rules)
    kept = {"main", "Grid::size_all() const", "step(double)", "Pair<unsigned long, char>::second()"}
    assert names == kept | {"Grid::size() const", "step(int)"}
    assert "hooks stay in Grid::size() const, step(int)" in warnings


def test_a_name_that_holds_a_kept_one_loses_its_hooks(tmp_path):
    text = "int get(void) { return 0; } int get_all(void) { return get(); } int main() { return get_all(); }"
    rules = "SCOREP_REGION_NAMES_BEGIN EXCLUDE get_*"
    assert filtered_build(tmp_path, "gcc", text, rules, "-Werror", name="app.c") == ({"main", "get"}, "")


def test_a_file_is_left_out_but_not_one_whose_path_holds_its_name(tmp_path):
    (tmp_path / "list.h").write_text("static int push(void) { return 0; }")
    (tmp_path / "skiplist.h").write_text("static int skip(void) { return 0; }")
    (tmp_path / "other.h").write_text("static int ski(void) { return 0; }")
    text = "".join(f'#include "{name}.h"\n' for name in ("list", "skiplist", "other"))
    text += "int main() { return push() + skip() + ski(); }"
    rules = "SCOREP_FILE_NAMES_BEGIN EXCLUDE */list.h */other.h"
    assert filtered_build(tmp_path, "gcc", text, rules, name="app.c") == ({"main", "skip"}, "")


def test_a_filter_applies_to_fortran(tmp_path):
    calls = calls_of(tmp_path, "gfortran", "series.f90", "-O2", options=["--exclude", "*term"])
    assert [count for name, count in calls.items() if name.endswith(("term", "total"))] == [3]


def test_clang_keeps_its_hooks_and_says_so(tmp_path):
    text = "int main() { return 0; }"
    names, warnings = filtered_build(
        tmp_path, "clang", text, "SCOREP_REGION_NAMES_BEGIN EXCLUDE *", name="a.c"
    )
    assert names == {"main"} and "clang has no flag" in warnings


def test_with_a_filter_the_compilers_messages_come_once(tmp_path):
    (tmp_path / "bad.c").write_text("#error oops\n")
    messages = timeloom("instrument", "--exclude", "f", "gcc", "bad.c", status=1, cwd=tmp_path).stderr
    assert messages.count("error: #error oops") == 1


def test_with_a_filter_a_source_on_standard_input_is_still_compiled(tmp_path):
    words = ["instrument", "--exclude", "f", "gcc", "-xc", "-"]
    assert "standard input" in timeloom(*words, input="int main() {}", cwd=tmp_path).stderr
    assert logged(tmp_path, tmp_path / "a.out")[0].flat == {"main": 1}
