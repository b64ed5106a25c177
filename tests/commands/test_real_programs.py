"""Programs that we did not write, from the package registries."""

import json
import re

import pytest
from support import PROGRAMS, require, rows_by_name, timeloom, timeloom_json

from bench.measure import Bench
from bench.real_programs import build_lua

pytestmark = [pytest.mark.long, pytest.mark.alone]

# One rank has all the atoms, so the other only waits.
MELT = """
units lj
lattice fcc 0.8442
region box block 0 24 0 8 0 8
region half block 0 10 0 8 0 8
create_box 1 box
create_atoms 1 region half
mass 1 1.0
velocity all create 0.1 87287
pair_style lj/cut 2.5
pair_coeff 1 1 1.0 1.0 2.5
fix 1 all nve
run 1500
"""


def shares(trace, *options):
    profile = timeloom_json("profile", trace, *options)
    return {row["name"]: row["exclusive"] / profile["total"] for row in profile["rows"]}


def test_luas_time_goes_to_the_functions_that_spent_it_and_its_filter_delivers(tmp_path):
    bench, script, trace = Bench(tmp_path), PROGRAMS / "mixed.lua", tmp_path / "run.h5"
    lua = build_lua(bench, "lua", "timeloom", "instrument", "gcc")
    bench.record("--", lua, script)
    timed, sampled = shares(trace), shares(trace, "--metric", "cpu-clock")
    assert timed["partition"] / (1 - timed["[timeloom]"]) < 0.085
    assert timed["[timeloom]"] == pytest.approx(sampled["[timeloom]"], abs=0.05)
    assert timeloom_json("info", trace)["events"] < 3_000_000

    proposal = "--format", "json", "--max-overhead", "10%", "--write-filter", tmp_path / "filter"
    assert json.loads(timeloom("estimate", *proposal, "--", lua, script).stdout)["rows"][0]["filtered"]
    bench.record("--", build_lua(bench, "lua", "timeloom", "instrument", "--filter", "filter", "gcc"), script)
    assert shares(trace, "--metric", "cpu-clock").get("[timeloom]", 0) < 0.15


def test_mpi_has_its_share_of_the_ranks_whole_time_in_lammps(tmp_path):
    (tmp_path / "in.melt").write_text(MELT)
    launch = require("mpirun.openmpi"), "--allow-run-as-root", "--oversubscribe", "-np", 2
    said = timeloom(
        "record", "-o", "run.h5", "--", *launch, require("lmp"), "-in", "in.melt", cwd=tmp_path
    ).stdout
    own = {
        name: 2e9 * float(mean) for name, mean in re.findall(r"(?m)^(\w+) +\|[^|]*\| *([\d.e-]+) *\|", said)
    }
    modules = rows_by_name(
        timeloom_json("profile", tmp_path / "run.h5", "--metric", "time", "--by", "module")
    )
    assert own["Pair"] + own["Neigh"] < modules["[unlogged]"]["exclusive"]
    assert 0.8 * own["Comm"] < modules["MPI"]["exclusive"] == modules["MPI"]["waiting"]
    table = timeloom("profile", tmp_path / "run.h5", "--metric", "time", "--top", 3).stdout
    assert "PairLJCut::compute" in table.partition("waiting")[0] and "MPI_" in table.partition("waiting")[2]
    section = dict(re.findall(r"(?m)^(\w+) +\|.*\| *([\d.]+)$", said))
    rows = timeloom_json("breakdown", tmp_path / "run.h5")["rows"]
    whole = sum(row[kind] for row in rows for kind in ("compute", "mpi", "openmp", "locks", "io", "idle"))
    assert 100 * sum(row["mpi"] for row in rows) / whole == pytest.approx(float(section["Comm"]), abs=3)
    assert timeloom_json("waits", tmp_path / "run.h5")["places"][0]["where"] == "MPI_Send"
