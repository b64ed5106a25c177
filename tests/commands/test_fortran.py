"""Fortran's procedures under their own names."""

import json

import pytest
from support import PROGRAMS, require, rows_by_name, timeloom, timeloom_json

from timeloom.formats.base.fortran import procedure_name, scoped_name

CALLS = {"main": 1, "demo": 1, "physics::solve": 1, "physics::flux": 200_000, "limiter": 200_000}


def built(folder, *options, flags=()):
    source = PROGRAMS / "fortran_names.f90"
    timeloom(
        "instrument", *options, require("gfortran"), "-O2", "-g", *flags, source, "-o", "app", cwd=folder
    )
    return folder / "app"


def calls(folder, program, *options):
    timeloom("record", "--force", "-o", folder / "t.h5", *options, "--", program)
    rows = rows_by_name(timeloom_json("profile", folder / "t.h5", "--metric", "time"))
    return {name: row["calls"] for name, row in rows.items() if row["calls"]}


def without(*names):
    return {name: count for name, count in CALLS.items() if name not in names}


def test_tables_have_the_sources_names_and_arguments_take_the_linkers_too(tmp_path):
    assert calls(tmp_path, built(tmp_path)) == CALLS
    for word in ("solve", "physics::solve", "__physics_MOD_solve"):
        assert timeloom_json("calls", tmp_path / "t.h5", word)["name"] == "physics::solve"


@pytest.mark.parametrize("patterns", ["physics::flux limiter", "__physics_MOD_flux limiter_"])
def test_a_filter_matches_either_spelling_when_recording_and_when_building(tmp_path, patterns):
    (rules := tmp_path / "rules").write_text(
        f"SCOREP_REGION_NAMES_BEGIN EXCLUDE {patterns} SCOREP_REGION_NAMES_END"
    )
    assert calls(tmp_path, built(tmp_path), "--filter", rules) == without("physics::flux", "limiter")
    assert calls(tmp_path, built(tmp_path, "--filter", rules)) == without("physics::flux", "limiter")


def test_the_printed_flag_removes_the_hooks(tmp_path):
    said = timeloom(
        "estimate", "--format", "json", "--write-filter", tmp_path / "rules", "--", built(tmp_path)
    )
    program = built(tmp_path, flags=json.loads(said.stdout)["compiler_flags"])
    assert calls(tmp_path, program) == without("physics::flux", "limiter")


@pytest.mark.parametrize(
    ("symbol", "name"),
    [
        ("__physics_MOD_solve", "physics::solve"),
        ("__physics.inner_MOD_solve", "physics::inner::solve"),
        ("physics_mp_solve_", "physics::solve"),
        ("_QMphysicsFsolvePstep", "physics::solve::step"),
        ("_QPlimiter", "limiter"),
    ],
)
def test_each_compilers_spelling(symbol, name):
    assert scoped_name(symbol) == name


def test_an_underscore_or_a_number_goes_only_from_what_is_known_to_be_fortran():
    assert [procedure_name(symbol) for symbol in ("limiter_", "step.0", "bound")] == [
        "limiter",
        "step",
        "bound",
    ]
    assert [scoped_name(symbol) for symbol in ("limiter_", "step.0", "__libc_start_main")] == [None] * 3
