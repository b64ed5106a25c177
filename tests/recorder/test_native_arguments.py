"""The arguments and results that --args reads from native functions."""

import platform
import shutil
import sys

import pytest
from probing import captured, logged
from support import PROGRAMS, long, require, run

from timeloom.formats.base.errors import TimeloomError
from timeloom.workflows.record.options import RecordOptions
from timeloom.workflows.record.probes import choose_probes

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="--args reads only x86-64 code")

BUILDS = ["gcc -O2", "clang -O0", *long("gcc -O0", "clang -O2")]
FIRST = {
    "url": "/index",
    "method": "PUT",
    "retry": True,
    "grade": "A",
    "small": -7,
    "share": 0.1,
    "return": 7,
}
HOOKS = pytest.mark.parametrize(
    "hooks",
    [(), ("-finstrument-functions",), ("-finstrument-functions", "-fno-plt")],
    ids=["plain", "hooks", "no-plt"],
)


@pytest.fixture(params=BUILDS)
def compiled(request, build):
    compiler, level = request.param.split()

    def compile_source(source, *flags):
        if source.endswith(".cpp"):
            cxx = {"gcc": "g++", "clang": "clang++"}[compiler]
            return build(source, level, "-std=c++17", "-falign-functions=32", *flags, compiler=cxx)
        return build(source, level, "-pthread", "-falign-functions=32", *flags, compiler=compiler)

    return compile_source


@pytest.fixture
def program(build):
    return build("captured.c", "-O2", "-pthread")


def planner_for(*command, args):
    return choose_probes(RecordOptions(command=[str(word) for word in command], args=args), True).planner


def test_each_kind_of_value_is_shown_as_the_source_has_it(compiled, tmp_path):
    args = ["handle", "wide", "placed", "foreign"]
    found, calls, _ = captured(tmp_path, compiled("captured.c"), "kinds", args=args)
    assert found["handle"] == [
        FIRST,
        {"url": "/é\n", "method": 3, "retry": False, "grade": 10, "small": 7, "share": -2, "return": -7},
        {"url": "", "method": "BROKEN", "retry": False, "grade": -3, "small": 0, "share": 0, "return": 0},
    ]
    assert [(call["x"], call["return"]) for call in found["wide"]] == [(1.25, 2.5), (0, 0)]
    assert found["placed"] == [{"after": 3, "return": 3}]
    assert "is no number, pointer or string: at of placed." in calls.warnings
    assert found["foreign"][0].items() <= {"a": 1, "b": 2.5, "c": 3, "d": 4, "e": 5, "return": 1}.items()
    assert found["foreign"][0]["b"] == 2.5 and calls.complete


def test_an_integer_that_needs_more_than_64_bits_is_shown_in_hexadecimal(program, tmp_path):
    calls = captured(tmp_path, program, "kinds", args=["wide"])[0]["wide"]
    assert [(call["big"], call["huge"]) for call in calls] == [(hex(-(2**100)), hex(2**128 - 1)), (-5, 5)]


def test_a_tail_call_has_no_result_and_other_functions_have_no_arguments(program, tmp_path):
    found, _, _ = captured(tmp_path, program, "kinds", args=["tail"], probes=["leaf"])
    assert found == {"tail": [{"n": 4}], "leaf": [{}]}


@HOOKS
def test_each_call_has_its_own_values_under_recursion_and_longjmp(compiled, tmp_path, hooks):
    program = compiled("captured.c", "-fno-optimize-sibling-calls", *hooks)
    found, calls, _ = captured(tmp_path, program, "nesting", args=["descend", "jump", "leaf"])
    assert found["descend"] == [{"depth": n, "return": n * (n + 1) // 2} for n in (3, 2, 1, 0)]
    assert found["jump"] == [{"depth": n} for n in (2, 1, 0)]
    assert found["leaf"] == [{"n": 9, "return": 10}]
    if hooks:
        (tmp_path / "plain").mkdir()
        assert calls.tree == logged(tmp_path / "plain", program, "nesting")[0].tree
        assert found["inlined"] == [{}] * 4 and calls.complete


@HOOKS
def test_methods_classes_and_exceptions(compiled, tmp_path, hooks):
    args = ["Store::Store", "Store::name", "Store::judge", "*sum<*", "fail", "label"]
    # clang's hooks take the addresses of some functions of std::string, which this macro makes it emit.
    program = compiled("captured.cpp", *hooks, "-D_GLIBCXX_ASSERTIONS")
    found, calls, output = captured(tmp_path, program, args=args)
    store, size = output.split()
    assert found["Store::Store"] == [{"this": store, "first": 7}]
    assert found["Store::name"] == [{"this": store, "number": 1}]
    assert found["Store::judge"] == [{"amount": size, "least": "low", "return": "high"}]
    sums = [list(call.values()) for name, each in found.items() if "sum" in name for call in each]
    assert sums[0] == [1, 2, 3, 6] and found["label"] == [{"number": 1}]
    assert found["fail"] == [{"depth": 1}, {"depth": 0}] and calls.complete


@pytest.mark.parametrize(
    "command", ["gcc", "gcc -gsplit-dwarf", "clang", *long("gcc -gdwarf-4", "gcc -gdwarf-4 -gsplit-dwarf")]
)
def test_what_a_function_assigns_to_a_parameter_is_not_taken_for_its_argument(build, tmp_path, command):
    compiler, *flags = command.split()
    found, _, output = captured(tmp_path, build("reassigned.c", "-O3", *flags, compiler=compiler), args=["*"])
    passed = {"at": output.strip(), "share": 1} | dict.fromkeys(["first", "count", "left"], 1)
    passed |= dict.fromkeys(["second", "other", "right"], 2)
    for name in ("advance", "peek", "clear", "replace", "reset", "swap", "spill"):
        assert found[name][0].items() <= passed.items(), name
    assert found["reset"][0]["other"] == 2


def test_a_static_callback_has_its_result(compiled, tmp_path):
    found, _, _ = captured(tmp_path, compiled("captured.c"), "threads", args=["work"])
    assert [call["return"] for call in found["work"]] == ["0x0"] * 4


def test_threads_keep_their_values_apart(program, tmp_path):
    found, _, _ = captured(tmp_path, program, "threads", args=["leaf"])
    assert sorted(found["leaf"], key=lambda call: call["n"]) == [
        {"n": n, "return": n + 1} for n in range(20000)
    ]


def test_a_hot_function_is_never_throttled(program, tmp_path):
    found, calls, _ = captured(tmp_path, program, "hot", 150_000, args=["captured:leaf"])
    assert found["leaf"][-1] == {"n": 149_999, "return": 150_000} and not calls.throttled


def test_signal_handlers_put_no_value_on_another_call(program, tmp_path):
    found, _, output = captured(tmp_path, program, "signals", args=["leaf", "look"])
    assert found["leaf"] == [{"n": n, "return": n + 1} for n in range(100_000)]
    assert len(found["look"]) == int(output)
    assert all(call in ({}, {"text": "tick", "return": "tick"}) for call in found["look"])


def test_registers_that_a_caller_relies_on_are_kept(program, tmp_path):
    _, calls, output = captured(tmp_path, program, "registers", args=["scale"])
    assert output == run(program, "registers").stdout and calls.flat == {"scale": 200_000}


@pytest.mark.parametrize("mode", ["pointers", "prctl", "seccomp", "inherit"])
def test_bad_pointers_do_no_harm_even_where_seccomp_would_kill(program, tmp_path, mode):
    found, _, output = captured(tmp_path, program, mode, program, "pointers", args=["look"])
    end, kept_errno = output.split()
    texts = [call["text"] for call in found["look"]]
    assert texts[:5] == [None, "0x8", hex(2**64 - 1), end, hex(int(end, 16) - 3)]
    assert texts[5:] == ["x" * 256 + "…", "end", "across", ""]
    assert texts == [call["return"] for call in found["look"]] and kept_errno == "1"


def test_memory_that_goes_away_while_it_is_read_does_no_harm(program, tmp_path):
    found, _, output = captured(tmp_path, program, "flicker", args=["look"])
    assert len(found["look"]) == 50_000
    assert {call["text"] for call in found["look"]} <= {"here", output.strip()}


def test_a_filter_that_forbids_reading_is_not_trusted(program):
    code = "from timeloom.recorder.patching.seccomp import trusted_filters; print(trusted_filters())"
    assert run(program, "inherit", sys.executable, "-c", code).stdout == "0\n"


@HOOKS
def test_a_library_has_values_each_time_that_it_is_loaded(build, program, tmp_path, hooks):
    library = shutil.copy(build("captured.c", "-O2", "-shared", "-fPIC", *hooks), tmp_path / "libplug.so")
    found, _, _ = captured(tmp_path, program, "load", library, args=["libplug:leaf"])
    assert found == {"leaf": [{"n": 0, "return": 1}, {"n": 1, "return": 2}]}


def test_a_name_is_also_looked_for_in_the_libraries_that_a_program_links(build, tmp_path):
    library = shutil.copy(build("captured.c", "-O2", "-shared", "-fPIC"), tmp_path / "libwhole.so")
    run("gcc", library, "-o", tmp_path / "app")
    assert captured(tmp_path, tmp_path / "app", "kinds", args=["handle"])[0]["handle"][0] == FIRST


@pytest.mark.parametrize(
    "flags",
    ["-gdwarf-4", "-gsplit-dwarf", *long("-gsplit-dwarf -gdwarf-4", "-gz", "-flto -rdynamic")],
)
def test_each_form_of_dwarf_is_read(compiled, tmp_path, flags):
    found, _, _ = captured(tmp_path, compiled("captured.c", *flags.split()), "kinds", args=["handle"])
    assert found["handle"][0] == FIRST


def test_a_separate_debug_file_that_dwz_has_packed_is_read(build, program, tmp_path):
    app, twin = (shutil.copy(program, tmp_path / name) for name in ("app", "twin"))
    run(require("dwz"), "-m", tmp_path / "shared.debug", app, twin)
    run("objcopy", "--only-keep-debug", app, tmp_path / "app.debug")
    run("objcopy", "--strip-all", f"--add-gnu-debuglink={tmp_path}/app.debug", app)
    assert captured(tmp_path, app, "kinds", args=["handle"])[0]["handle"][0] == FIRST


@pytest.mark.parametrize(
    ("flag", "words"),
    [
        ("-g0", "no debug information: handle. Build it with -g"),
        ("-g1", "has no types in the debug information"),
    ],
)
def test_without_types_the_calls_are_logged_and_a_notice_says_why(build, tmp_path, flag, words):
    found, calls, _ = captured(tmp_path, build("captured.c", "-O2", flag), "kinds", args=["handle"])
    assert found == {"handle": [{}] * 3} and words in calls.warnings


def test_a_missing_dwo_file_is_named_and_used_once_it_is_back(tmp_path):
    run("gcc", "-O2", "-g", "-gsplit-dwarf", "-c", PROGRAMS / "captured.c", cwd=tmp_path)
    run("gcc", "captured.o", "-o", "app", cwd=tmp_path)
    hidden = (tmp_path / "captured.dwo").rename(tmp_path / "hidden")
    assert (
        "captured.dwo: handle." in captured(tmp_path, tmp_path / "app", "kinds", args=["handle"])[1].warnings
    )
    hidden.rename(tmp_path / "captured.dwo")
    (tmp_path / "again").mkdir()
    assert captured(tmp_path / "again", tmp_path / "app", "kinds", args=["handle"])[0]["handle"][0] == FIRST


@pytest.mark.parametrize("level", ["-O0", "-O2"])
def test_fortrans_arguments_are_read_through_their_references(build, tmp_path, level):
    program = build("captured.f90", level, "-fno-inline", "-fno-ipa-cp", compiler="gfortran")
    (calls,) = captured(tmp_path, program, args=["*step"])[0].values()
    wanted = [
        {"n": 3, "dt": 0.5, "fast": 7, "return": 12},
        {"n": 2, "dt": 0.25, "fast": 1, "extra": 10, "return": 12.75},
    ]
    assert [{name: value for name, value in call.items() if name[0] != "_"} for call in calls] == wanted


@pytest.mark.parametrize("level", "03")
def test_rusts_numbers_are_found_by_their_locations(tmp_path, level):
    run(require("rustc"), "-g", f"-Copt-level={level}", PROGRAMS / "captured.rs", cwd=tmp_path)
    (calls,) = captured(tmp_path, tmp_path / "captured", args=["captured::weigh"])[0].values()
    assert calls == [{"count": 4, "delta": -20, "scale": 1.5, "return": -11}]


def test_python_is_not_patched_for_a_name_that_the_interpreter_also_has(tmp_path):
    assert planner_for(sys.executable, args=["main", "*"]) is None
    (script := tmp_path / "serve").write_text("#!/bin/sh\n")
    script.chmod(0o755)
    assert planner_for(script, args=["main"]) is None


def test_a_word_with_a_module_of_python_brings_no_warning(tmp_path):
    _, calls, _ = captured(tmp_path, sys.executable, "-c", "import zlib", args=["app:handle", "zlib:absent"])
    assert calls.complete and "app:" not in calls.warnings and "absent" not in calls.warnings


def test_what_cannot_be_patched_is_refused_and_gets_no_uprobes(build):
    with pytest.raises(TimeloomError, match="cannot patch a static program"):
        planner_for(build("fib.c", "-static"), args=["fib"])
    with pytest.raises(TimeloomError, match="cannot probe overlapping"):
        planner_for(build("probed.c", "-O2"), args=["overlapping"])
