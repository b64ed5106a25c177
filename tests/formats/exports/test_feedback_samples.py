"""Which samples, and which file, the profiles for compilers are made from."""

import shutil
import sys

import pytest
from feedback import (
    ELSEWHERE,
    FOLDER,
    FOR_PROFILING,
    PLANTED,
    ROUNDS,
    by_function,
    converted,
    fdata,
    recorded,
    refusal,
    sample_profile,
)
from support import in_process, require, rows_by_name, run, timeloom_json

import timeloom

BOTH = pytest.mark.parametrize("name", ["p.afdo", "p.fdata"])
SHORT = ROUNDS // 8


@pytest.fixture
def program(build, tmp_path):
    """A copy that a test may change."""
    built = build(PLANTED, ELSEWHERE, *FOR_PROFILING, "-fno-pie", "-no-pie", "-gdwarf-4", compiler="clang")
    return shutil.copy(built, tmp_path / "planted")


@pytest.fixture
def other_build(build):
    return build(PLANTED, ELSEWHERE, "-O1", "-fno-pie", "-no-pie", compiler="clang")


def samples_in(trace, module, *options):
    rows = timeloom_json("profile", trace, "--metric", "cpu-clock", "--by", "module", *options)["rows"]
    return sum(row["exclusive_samples"] for row in rows if row["name"] in module.split())


def total(trace, folder, *options):
    return fdata(converted(trace, folder / "p.fdata", *options)[0]).total()


def test_every_process_and_every_copy_of_a_build_adds_to_one_profile(program, tmp_path):
    shutil.copy(program, tmp_path / "twin")
    trace = recorded(tmp_path, "sh", "-c", f"./planted {SHORT} & ./planted {SHORT}; ./twin {SHORT}; wait")
    assert total(trace, tmp_path) == pytest.approx(samples_in(trace, "planted twin"), abs=3)
    text, said = converted(trace, tmp_path / "p.afdo")
    assert "--module for: twin" not in said
    assert {"often", "seldom"} <= sample_profile(text)["calls"].all_targets().keys()


def test_windows_filters_and_the_api_choose_as_for_other_formats(program, tmp_path):
    trace = recorded(tmp_path, program, ROUNDS)
    window = "--from", f"{timeloom_json('info', trace)['duration'] // 2}ns"
    assert total(trace, tmp_path, *window) == pytest.approx(samples_in(trace, "planted", *window), abs=3)
    whole = by_function(text := converted(trace, tmp_path / "p.fdata")[0])
    kept = by_function(
        converted(trace, tmp_path / "p.fdata", "--exclude", "one_line", "--exclude", "inner")[0]
    )
    assert (whole - kept).keys() == {"one_line"}
    with timeloom.open(trace) as opened:
        opened.export(tmp_path / "api", to="bolt", module="planted")
    assert (tmp_path / "api").read_text() == text


def test_the_busiest_own_module_is_the_default_and_the_others_are_named(tmp_path):
    clang = require("clang"), "-g", *FOR_PROFILING
    run(*clang, "-shared", "-fPIC", ELSEWHERE, "-o", tmp_path / "libother.so")
    run(*clang, PLANTED, tmp_path / "libother.so", "-o", tmp_path / "planted")
    trace = recorded(tmp_path, "./planted", ROUNDS // 2)
    text, said = converted(trace, tmp_path / "p.afdo")
    assert "branches" in sample_profile(text)
    assert "planted alone. Pass --module for: libother.so." in said
    for choice in (("--module", "libother"), ("--binary", tmp_path / "libother.so")):
        text, said = converted(trace, tmp_path / "p.afdo", *choice)
        assert {"namesake"} <= sample_profile(text).keys() <= {"namesake", "elsewhere"}
        assert "alone" not in said


@BOTH
def test_a_rebuilt_or_missing_program_is_refused_and_a_copy_of_it_serves(
    program, other_build, tmp_path, name
):
    trace = recorded(tmp_path, program, SHORT)
    expected = converted(trace, tmp_path / f"first-{name}")[0].splitlines()[1:]
    kept = program.rename(tmp_path / "kept")
    assert "is not on this machine" in refusal(trace, tmp_path / name)
    shutil.copy(other_build, program)
    assert "has been rebuilt since it ran" in refusal(trace, tmp_path / name)
    assert "no module with the build id" in refusal(trace, tmp_path / name, "--binary", program)
    assert "is no ELF file" in refusal(trace, tmp_path / name, "--binary", PLANTED)
    assert converted(trace, tmp_path / name, "--binary", kept)[0].splitlines()[1:] == expected


def test_a_program_without_a_build_id_serves_only_while_it_is_untouched(build, tmp_path):
    built = build(PLANTED, ELSEWHERE, "-O2", "-Wl,--build-id=none")
    trace = recorded(tmp_path, shutil.copy(built, tmp_path), SHORT)
    assert total(trace, tmp_path) == pytest.approx(samples_in(trace, "planted"), abs=3)
    shutil.copy(built, tmp_path)
    assert "has no build id" in refusal(trace, tmp_path / "q.fdata")


def test_samples_of_two_builds_at_one_path_are_never_mixed(program, other_build, tmp_path):
    first = recorded(tmp_path, program, SHORT)
    script = f"./planted {SHORT}; rm planted; cp {other_build} planted; ./planted {SHORT}"
    assert "rebuilt during the run" in refusal(recorded(tmp_path, "sh", "-c", script), tmp_path / "p.fdata")
    second = recorded(tmp_path, program, SHORT)
    assert "different builds" in refusal(first, tmp_path / "p.fdata", second)


def test_perf_data_gives_the_same_profile_even_if_it_was_imported_without_the_program(program, tmp_path):
    data, sampling = tmp_path / "perf.data", ("-e", "cpu-clock:u", "-F", 10000, "--no-buildid-cache")
    run(require("perf"), "record", *sampling, "-o", data, program, SHORT)
    expected = converted(data, tmp_path / "p.afdo")[0]
    assert "branches" in sample_profile(expected)
    kept = program.rename(tmp_path / "kept")
    in_process("convert", data, "-o", tmp_path / "unnamed.h5")
    kept.rename(program)
    assert converted(tmp_path / "unnamed.h5", tmp_path / "p.afdo")[0] == expected


def test_probes_and_instrumentation_draw_warnings_and_a_run_without_samples_is_refused(program, tmp_path):
    patched = recorded(tmp_path, program, SHORT, options=("--probe", "branches"))
    assert "Record it without --probe" in converted(patched, tmp_path / "p.afdo")[1]
    in_process("convert", patched, "-o", tmp_path / "run.folded")
    assert "time has no samples" in refusal(patched, tmp_path / "q.afdo", "--metric", "time")
    assert "cannot be matched to machine code" in refusal(tmp_path / "run.folded", tmp_path / "q.afdo")
    assert "Drop --binary" in refusal(patched, tmp_path / "q.json", "--binary", program)

    command = sys.executable, "-m", "timeloom"
    run(*command, "instrument", "gcc", "-O2", "-g", FOLDER / "in_region.c", "-o", tmp_path / "logs")
    text, said = converted(trace := recorded(tmp_path, "./logs"), tmp_path / "p.fdata")
    assert "logs is instrumented" in said
    in_region = rows_by_name(timeloom_json("profile", trace, "--metric", "cpu-clock"))["phase"]
    assert by_function(text)["hidden"] == pytest.approx(in_region["exclusive_samples"], abs=3)
    assert in_region["exclusive_samples"] > 20
    run(*command, "record", "--no-sample", "-o", tmp_path / "logged.h5", "--", tmp_path / "logs")
    assert "has no samples" in refusal(tmp_path / "logged.h5", tmp_path / "q.fdata")


@pytest.mark.long
def test_an_interpreter_that_hides_behind_python_is_refused_with_a_remedy_that_works(tmp_path):
    command = sys.executable, "-c", "sum(i * i for i in range(3_000_000))"
    assert "--no-instrument --no-python-stacks" in refusal(recorded(tmp_path, *command), tmp_path / "p.fdata")
    trace = recorded(tmp_path, *command, options=("--no-instrument", "--no-python-stacks"))
    said = in_process("convert", trace, "-o", tmp_path / "p.fdata", status=None).stderr
    assert "is stripped" in said or "_PyEval_EvalFrameDefault" in (tmp_path / "p.fdata").read_text()
