"""Where a real job's time goes: its waits, its breakdown, and both again from its OTF2 export."""

import re
from collections import Counter

import pytest
from support import TIMELOOM, printed, require, rows_by_name, run, timeloom, timeloom_json

both = pytest.mark.parametrize("mpi", ["openmpi", "mpich"])
KINDS = ("compute", "mpi", "openmp", "locks", "io", "idle")

pytestmark = pytest.mark.usefixtures("mpi_for_anyone")


def job(build, folder, mpi, source, *options, session=False):
    """The trace or the session, and what the program printed."""
    program, launch = build(source, "-O2", compiler=f"mpicc.{mpi}"), (require(f"mpirun.{mpi}"), "-np", 2)
    if session:
        record = TIMELOOM, "record", "--session-dir", folder / "job", "--"
        return folder / "job", run(*launch, *record, program).stdout
    return folder / "job.h5", timeloom(
        "record", "-o", folder / "job.h5", *options, "--", *launch, program
    ).stdout


@both
@pytest.mark.alone
@pytest.mark.parametrize("session", [False, True])
def test_a_sender_loses_the_time_until_its_receiver_is_ready(build, tmp_path, mpi, session):
    trace, said = job(build, tmp_path, mpi, "mpi_late.c", session=session)
    own = {name: int(ns) for name, ns in re.findall(r"(MPI_\w+) (\d+)", said)}
    waits = timeloom_json("waits", trace)
    late = {place["where"]: place["lost"] for place in waits["places"] if place["kind"] == "late-receiver"}
    assert late.keys() == own.keys()
    assert all(0.5 * own[name] < lost < own[name] for name, lost in late.items())
    assert {cause["whom"]["rank"] for cause in waits["causes"] if cause["kind"] == "late-receiver"} == {1}
    calls = {call["where"]: call for call in waits["mpi"]}
    assert calls["MPI_Send"]["time"] - calls["MPI_Send"]["unexplained"] == late["MPI_Send"]
    assert calls["MPI_Test"]["time"] == calls["MPI_Test"]["unexplained"] > 0


@pytest.mark.alone
def test_a_breakdown_has_each_ranks_own_times_and_the_efficiencies_that_follow(build, tmp_path):
    trace, said = job(build, tmp_path, "openmpi", "mpi_uneven.c")
    own = [int(ns) for _, ns in sorted(re.findall(r"computed (\d) (\d+)", said))]
    found = timeloom_json("breakdown", trace)
    assert [(row["rank"], row["tid"], row["threads"]) for row in found["rows"]] == [
        (0, None, 1),
        (1, None, 1),
    ]
    assert [row["compute"] for row in found["rows"]] == pytest.approx(own, rel=0.05)
    for row in found["rows"]:
        assert sum(row[kind] for kind in KINDS) == found["end"] - found["start"]
    assert found["rows"][0]["mpi"] > 0.8 * (own[1] - own[0])
    assert found["load_balance"] == pytest.approx(sum(own) / 2 / max(own), abs=0.03)
    assert found["parallel_efficiency"] == found["load_balance"] * found["communication_efficiency"]
    assert re.search(r"rank 1 .*\nall .*\n(.*\n)+load balance +7\d\.\d%", printed("breakdown", trace))

    for verb in ("breakdown", "profile"):
        by = "thread" if verb == "profile" else "rank"
        assert {row["rank"] for row in timeloom_json(verb, trace, "--by", by, "--rank", 1)["rows"]} == {1}
    assert "Its ranks are: 0, 1." in timeloom("waits", trace, "--rank", 2, status=2).stderr
    timeloom("report", trace, "-o", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert re.findall(r'<section id="(\w+)"', page)[:3] == ["findings", "critical", "breakdown"]


def test_threads_have_their_locks_their_io_and_their_sleep_apart(build, tmp_path):
    timeloom(
        "record",
        "--locks",
        "--io",
        "-o",
        trace := tmp_path / "t.h5",
        "--",
        build("locks.c", "-O2", "-pthread"),
    )
    rows = timeloom_json("breakdown", trace)["rows"]
    logged = rows_by_name(timeloom_json("profile", trace, "--metric", "time"))
    assert sum(row["locks"] for row in rows) == pytest.approx(
        logged["pthread_mutex_lock"]["exclusive"], rel=0.01
    )
    assert sum(row["idle"] for row in rows) >= logged["usleep"]["exclusive"]
    lives = {
        thread["tid"]: thread["end"] - thread["start"] for thread in timeloom_json("info", trace)["threads"]
    }
    assert {row["tid"]: sum(row[kind] for kind in KINDS) for row in rows} == lives
    assert_reads_back(trace)


def assert_reads_back(trace):
    """Returns how often otf2-print shows each kind of record."""
    timeloom("convert", trace, "-o", archive := trace.with_name("export.otf2"))
    for verb in ("waits", "breakdown"):
        there, back = (timeloom_json(verb, file) | {"warnings": None} for file in (trace, archive))
        assert back == there
    shown = run(require("otf2-print"), "--warnings-as-errors", archive)
    assert not shown.stderr
    return Counter(re.findall(r"(?m)^([A-Z_]+) ", shown.stdout))


@both
def test_an_export_of_mpi_has_its_requests_and_collectives_and_reads_back_the_same(build, tmp_path, mpi):
    trace, _ = job(build, tmp_path, mpi, "mpi_late.c")
    records = assert_reads_back(trace)
    expected = {
        "MPI_SEND": 2, "MPI_ISEND": 3, "MPI_ISEND_COMPLETE": 3, "MPI_RECV": 4, "MPI_IRECV_REQUEST": 1,
        "MPI_IRECV": 1, "MPI_COLLECTIVE_END": 4, "NON_BLOCKING_COLLECTIVE_COMPLETE": 2,
    }  # fmt: skip
    assert {name: records[name] for name in expected} == expected
    assert records["CALLING_CONTEXT_SAMPLE"] >= timeloom_json("info", trace)["samples"] > 0
    shown = run(require("otf2-print"), tmp_path / "export.otf2").stdout
    assert len(re.findall(r"Operation: (BCAST|REDUCE), .*Root: 1 ", shown)) == 4
    ranks = [process["rank"] for process in timeloom_json("info", tmp_path / "export.otf2")["processes"]]
    assert sorted(rank for rank in ranks if rank is not None) == [0, 1] and None in ranks


def test_an_export_of_openmp_has_its_teams_and_reads_back_the_same(build, tmp_path):
    timeloom("record", "-o", trace := tmp_path / "t.h5", "--", build("omp_callers.c", "-O2", "-fopenmp"))
    records = assert_reads_back(trace)
    assert [records[f"THREAD_{name}"] for name in ("FORK", "JOIN", "TEAM_BEGIN")] == [200, 200, 400]
    regions = run(require("otf2-print"), "-G", tmp_path / "export.otf2").stdout
    assert re.search(r"omp parallel .*Role: PARALLEL, Paradigm: OPENMP", regions)

    timeloom("convert", trace, "-o", tmp_path / "flat.csv")
    lines = (tmp_path / "flat.csv").read_text().splitlines()
    metrics = [metric["name"] for metric in timeloom_json("info", trace)["metrics"]]
    each = [printed("profile", trace, "--metric", name, "--format", "csv").splitlines() for name in metrics]
    assert sorted(lines) == sorted([each[0][0], *(line for rows in each for line in rows[1:])])


def test_reading_a_session_finishes_the_ranks_that_an_abort_killed(build, tmp_path, monkeypatch):
    monkeypatch.setenv("ENDING", "abort")
    monkeypatch.setenv("OMPI_MCA_odls_base_sigkill_timeout", "0")
    program = build("mpi_uneven.c", "-O2", compiler="mpicc.openmpi")
    record = TIMELOOM, "record", "--session-dir", tmp_path, "--"
    run(require("mpirun.openmpi"), "-np", 2, *record, program, status=3)
    assert list(tmp_path.glob("*.spool"))
    assert {row["rank"] for row in timeloom_json("profile", tmp_path, "--by", "process")["rows"]} == {0, 1}
    assert len(list(tmp_path.glob("*.h5"))) == 2
