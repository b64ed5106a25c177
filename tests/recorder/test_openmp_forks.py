"""OpenMP's workers under the code that forked them, and the names of outlined bodies."""

import os

import pytest
from support import ROOT, missing, require, rows_by_name, run, timeloom, timeloom_json

both = pytest.mark.parametrize("compiler", ["gcc", "clang"])
BODY = "solve [OpenMP @omp_callers.c:10]"


def recorded(folder, program, *options, **variables):
    environment = os.environ | {"OMP_WAIT_POLICY": "passive"} | variables
    timeloom("record", "-o", folder / "t.h5", *options, "--", program, env=environment)
    return folder / "t.h5"


@both
@pytest.mark.alone
def test_a_workers_samples_hang_from_the_caller_that_forked_it(build, tmp_path, compiler):
    trace = recorded(tmp_path, build("omp_callers.c", "-O2", "-fopenmp", compiler=compiler))
    rows = timeloom_json("profile", trace, "--metric", "cpu-clock", "--by", "path")["rows"]
    bodies = {tuple(row["path"]): row["inclusive"] for row in rows if row["name"] == BODY}
    under = {path[path.index("main") :]: cost / sum(bodies.values()) for path, cost in bodies.items()}
    team = "solve", "!$omp parallel @omp_callers.c:10", BODY
    assert under == pytest.approx({("main", "fine", *team): 0.75, ("main", "coarse", *team): 0.25}, abs=0.1)


def test_a_workers_logged_time_counts_towards_the_calls_that_forked_it(build, tmp_path):
    trace = recorded(tmp_path, build("omp_callers.c", "-O2", "-fopenmp", "-finstrument-functions"))
    rows = timeloom_json("profile", trace, "--by", "path")["rows"]
    teams = {row["path"][1]: row for row in rows if row["name"].startswith("!$omp parallel")}
    assert {caller: row["calls"] for caller, row in teams.items()} == {"fine": 200, "coarse": 200}
    flat = rows_by_name(timeloom_json("profile", trace))
    assert flat["solve"]["calls"] == 200
    assert flat["solve"]["inclusive"] >= sum(row["inclusive"] for row in teams.values())


@both
def test_openmp_can_go_unlogged(build, tmp_path, compiler):
    program = build("omp_callers.c", "-O2", "-fopenmp", compiler=compiler)
    trace = recorded(tmp_path, program, "--no-openmp")
    assert timeloom_json("info", trace)["events"] == 0
    assert BODY in rows_by_name(timeloom_json("profile", trace))


@pytest.mark.usefixtures("mpi_for_anyone")
def test_mpi_is_logged_without_openmp(build, tmp_path):
    program = build("ring.c", "-O2", "-fopenmp", compiler="mpicc.mpich")
    timeloom(
        "record", "--no-openmp", "-o", tmp_path / "t.h5", "--", require("mpirun.mpich"), "-np", 2, program, 3
    )
    assert timeloom_json("messages", tmp_path / "t.h5")["messages"] == 6


def test_a_current_libomp_reports_the_same_loops(build, tmp_path):
    if not (current := ROOT / "build" / "libomp" / "lib" / "libomp.so").exists():
        missing("a current libomp")
    program = build("graph.cpp", "-O2", "-fopenmp", compiler="clang++")
    (tmp_path / "libomp.so.5").symlink_to(current)

    assert str(tmp_path) in run("ldd", program, env={"LD_LIBRARY_PATH": str(tmp_path)}).stdout

    def loops(name, **variables):
        timeloom("record", "-o", tmp_path / name, "--", program, 300, env=os.environ | variables)
        rows = timeloom_json("profile", tmp_path / name, "--metric", "time")["rows"]
        return {row["name"]: row["calls"] for row in rows if row["name"].startswith("!$omp for")}

    assert loops("new.h5", LD_LIBRARY_PATH=str(tmp_path)) == loops("old.h5") != {}
