"""`estimate` for what needs no rebuild: wrapped libraries, the heap and uprobes."""

import json

import pytest
from support import lacking, require, timeloom

from timeloom.analysis.forecast.estimate import Question
from timeloom.analysis.forecast.otf2_sizes import own_record_bytes
from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.spool.uprobe_file import HIT_BYTES
from timeloom.recorder.uprobes.definition import tracefs
from timeloom.viewer.reports.estimate import json_lines, table
from timeloom.workflows.estimate.estimating import estimate_command
from timeloom.workflows.record.command import RecordOptions


def estimated(*command, **options):
    recording = RecordOptions(command=list(map(str, command)), **options)
    estimate = estimate_command(recording, Question(), lambda _: None)
    assert "file size" in "\n".join(table(estimate, None))
    return json.loads(next(json_lines(estimate, None)))


def test_openmp_is_covered_with_its_own_records(build):
    rows = estimated(build("graph.cpp", "-O2", "-fopenmp"), 2000)["rows"]
    assert {row["type"] for row in rows} == {"OMP"}
    parallel = next(row for row in rows if row["name"].startswith("!$omp parallel"))
    assert parallel["otf2_bytes"] == parallel["calls"] * (24 + 55)


@pytest.mark.alone
def test_quick_mpi_calls_are_throttled_and_their_links_still_take_room(build, tmp_path):
    ring = build("ring.c", "-O2", compiler="mpicc.mpich")
    command = require("mpirun.mpich"), "-np", 1, ring, 400_000, 0
    result = estimated(*command)
    timeloom("record", "-o", tmp_path / "run.h5", "--", *command)
    assert result["events"] < 4 * 400_000
    assert 1 / 2 < result["file_bytes"] / (tmp_path / "run.h5").stat().st_size < 2


def test_sleeps_are_covered_and_said_to_vary():
    result = estimated("sleep", 0.05, io=True)
    assert "IO" in {row["type"] for row in result["rows"]}
    assert any("varies from run to run" in warning for warning in result["warnings"])


def test_the_heap_is_covered_with_no_calls_and_its_time_is_said_to_be_unknown(build):
    result = estimated(build("probed.c", "-O2"), "family", heap=True)
    assert result["events"] == 0 < result["file_bytes"] < result["temporary_bytes"]
    assert any("--heap adds cannot be predicted" in warning for warning in result["warnings"])


def test_probed_calls_are_charged_their_own_spool_and_time(build):
    try:
        tracefs()
    except TimeloomError as error:
        lacking(str(error))
    result = estimated(build("probed.c", "-O2", "-static"), "family", probes=["leaf"])
    assert result["events"] == 5600
    assert result["temporary_bytes"] - result["file_bytes"] >= 5600 * HIT_BYTES
    assert result["added_time"] > 0


@pytest.mark.parametrize(
    ("name", "size"), [("MPI_Send", 32), ("MPI_Irecv", 60), ("MPI_Allreduce", 48), ("MPI_Comm_rank", 0)]
)
def test_mpi_calls_add_their_records(name, size):
    assert own_record_bytes(name) == size
