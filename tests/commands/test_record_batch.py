"""Batch jobs: real launchers, real signals and a real change of user."""

import os
import pwd
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from support import TIMELOOM, lacking, require, run, timeloom
from tables import loose_ends

from timeloom.formats.base.errors import RecordError, TimeloomError
from timeloom.formats.query.trace import Trace
from timeloom.workflows.record.batch import record_rank, run_unless_among
from timeloom.workflows.record.command import RecordOptions
from timeloom.workflows.record.place import place_in
from timeloom.workflows.record.recover import recover_session
from timeloom.workflows.record.user import become

BATCH_STEP = {"SLURM_JOB_ID": "77", "SLURM_PROCID": "0", "SLURM_LOCALID": "0", "SLURM_NTASKS": "8"}
SRUN = BATCH_STEP | {"SLURM_STEP_ID": "2", "SLURM_PROCID": "3", "SLURM_STEP_NUM_TASKS": "4"}
# It prints each signal's number, and ends with 7 when its input does.
LISTENER = """
import os, select, signal
heard, told = os.pipe2(os.O_NONBLOCK)
signal.set_wakeup_fd(told)
for number in (signal.SIGTERM, signal.SIGUSR1):
    signal.signal(number, lambda *_: None)
print(os.getpid(), flush=True)
while heard in select.select([0, heard], [], [])[0]:
    print(os.read(heard, 1)[0], flush=True)
os._exit(7)
"""


@pytest.fixture(autouse=True)
def _outside_any_job(monkeypatch, request):
    for name in list(os.environ):
        if name.startswith(("SLURM_", "PMI", "OMPI_", "PBS_", "LSB_", "FLUX_")):
            monkeypatch.delenv(name)
    request.getfixturevalue("mpi_for_anyone")


@contextmanager
def task(folder, *command):
    """Rank 3 as srun would start it. Gives the recorder, and the first line that the program prints."""
    words = [TIMELOOM, "record", "--session-dir", folder, "--", *command]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(words, env=os.environ | SRUN, text=True, start_new_session=True, **pipes) as job:
        try:
            yield job, int(job.stdout.readline())
        finally:
            if job.poll() is None:
                os.killpg(job.pid, signal.SIGKILL)


def only_trace(folder):
    (path,) = folder.iterdir()
    return Trace(path)


@pytest.mark.parametrize("mpi", ["openmpi", "mpich"])
def test_mpirun_leaves_one_trace_for_each_rank_and_nothing_else(build, tmp_path, mpi):
    folder, node = tmp_path / "new" / "session", tmp_path / "node"
    node.mkdir()
    program = build("ring.c", "-O2", compiler=f"mpicc.{mpi}")
    places = [f"{name}={node}" for name in ("TMPDIR", "HOME", "XDG_CACHE_HOME")]
    record = ["env", *places, TIMELOOM, "record", "--session-dir", folder, "--fraction", "1"]
    done = run(require(f"mpirun.{mpi}"), "-np", 2, *record, "--", program, 5, 0)
    assert done.stdout.startswith("checksum 11 ")
    assert done.stderr.count("timeloom:") == 1
    assert not [path for path in node.rglob("*") if "timeloom" in path.name]
    paths, jobs = sorted(folder.iterdir()), set()
    assert [path.name.rsplit("-", 2)[1] for path in paths] == ["rank0", "rank1"]
    for rank, path in enumerate(paths):
        with Trace(path) as trace:
            settings = trace.run.described()
            assert {thread.rank for thread in trace.threads} == {rank}
            assert (settings["session"], settings["rank"], settings["ranks"]) == ("yes", str(rank), "2")
            assert settings["boot id"] == Path("/proc/sys/kernel/random/boot_id").read_text().strip()
            assert 0 < int(settings["monotonic origin"]) < time.monotonic_ns()
            assert "MPI_Sendrecv" in {region.name for region in trace.regions}
            assert loose_ends(trace).sends.receiver.tolist() == [1 - rank] * 5
            jobs.add(settings["job"])
    assert len(jobs) == 1


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, (None, None)),
        (BATCH_STEP, (None, None)),
        (BATCH_STEP | {"SLURM_STEP_ID": "4294967290"}, (None, None)),
        (SRUN, (3, 4)),
        (SRUN | {"PMIX_RANK": "3", "PMIX_NAMESPACE": "slurm.pmix.77.2"}, (3, 4)),
        (SRUN | {"PMI_RANK": "9", "PMI_SIZE": "16"}, (9, 16)),
        (BATCH_STEP | {"OMPI_COMM_WORLD_RANK": "5", "OMPI_COMM_WORLD_SIZE": "6", "PMIX_RANK": "5"}, (5, 6)),
        (BATCH_STEP | {"PMIX_RANK": "5"}, (5, None)),
        (SRUN | {"FLUX_TASK_RANK": "7", "FLUX_JOB_SIZE": "9"}, (7, 9)),
        ({"PALS_RANKID": "6"}, (6, None)),
        (SRUN | {"PALS_RANKID": "3"}, (3, 4)),
        ({"PMI_RANK": "../x", "PMI_SIZE": "2"}, (None, None)),
    ],
)
def test_the_innermost_launcher_gives_the_rank(variables, expected):
    place = place_in(variables)
    assert (place.rank, place.ranks) == expected


@pytest.mark.parametrize(
    ("rank", "launch"),
    [("PMI_RANK", "I_MPI_HYDRA_UUID"), ("FLUX_TASK_RANK", "FLUX_JOB_ID"), ("PALS_RANKID", "PALS_APID")],
)
def test_ranks_agree_on_their_launch_and_launches_differ(rank, launch):
    one, same, other = (place_in({rank: number, launch: name}).launch for number, name in ("0a", "1a", "0b"))
    assert "" != one == same != other


def test_a_lost_rank_is_noticed_where_the_launcher_gives_no_size(tmp_path):
    for rank in "02":
        environment = os.environ | {"PALS_RANKID": rank, "PALS_APID": "a"}
        timeloom("record", "--session-dir", tmp_path, "--", "true", env=environment)
    assert "Missing, with no trace: rank 1 of at least 3." in timeloom("info", tmp_path).stdout


def test_the_last_rank_is_missed_too_where_mpi_gives_the_size(build, tmp_path):
    # Only the recorder is kept from the size. Open MPI asks its own server.
    record = "env", "-u", "OMPI_COMM_WORLD_SIZE", TIMELOOM, "record", "--session-dir", tmp_path, "--"
    run(require("mpirun.openmpi"), "-np", 2, *record, build("ring.c", "-O2", compiler="mpicc.openmpi"), 2)
    next(tmp_path.glob("*-rank1-*")).unlink()
    assert "Missing, with no trace: rank 1 of 2." in timeloom("info", tmp_path).stdout


def test_the_program_gets_each_signal_once_and_keeps_its_exit_status(tmp_path):
    with task(tmp_path, sys.executable, "-I", "-S", "-c", LISTENER) as (job, _):
        alone = [(os.kill, signal.SIGTERM), (os.kill, signal.SIGUSR1)]
        for send, number in [*alone, (os.killpg, signal.SIGTERM), (os.kill, signal.SIGUSR1)]:
            send(job.pid, number)
            assert int(job.stdout.readline()) == number
        assert job.communicate() == ("", "")
        assert job.returncode == 7
    with only_trace(tmp_path) as trace:
        assert (trace.run.exit_status, trace.run.job) == (7, "77.2")
        assert {thread.rank for thread in trace.threads} == {3}


def test_a_hail_of_sigterms_until_the_very_end_leaves_a_whole_trace(tmp_path):
    with task(tmp_path, "sh", "-c", "echo $$; exec cat") as (job, _):
        while job.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(job.pid, signal.SIGTERM)
            time.sleep(0.02)
        assert job.returncode in (143, -signal.SIGTERM)
    with only_trace(tmp_path) as trace:
        assert trace.run.exit_status == 143


def test_recover_takes_the_folder_of_a_killed_job(tmp_path):
    with task(tmp_path, "sh", "-c", "echo $$; exec cat") as (job, _):
        os.killpg(job.pid, signal.SIGKILL)
        job.wait()
    (spool,) = tmp_path.iterdir()
    (tmp_path / "a-rank0-0.h5.spool").mkdir()
    done = timeloom("recover", tmp_path, status=2)
    assert "a-rank0-0.h5.spool: its recorder died" in done.stderr
    with Trace(spool.with_suffix("")) as trace:
        assert (trace.run.rank, trace.run.exit_status) == (3, None)
    (tmp_path / "a-rank0-0.h5.spool").rmdir()
    said = []
    recover_session(tmp_path, False, said.append)
    assert "recovered 0 traces" in said[0]


def test_a_folder_that_vanishes_changes_neither_the_exit_status_nor_the_trace(tmp_path):
    folder = tmp_path / "session"
    done = timeloom(
        "record", "--session-dir", folder, "--", "sh", "-c", 'rm -r "$0"; exit 5', folder, status=5
    )
    assert done.stderr.count("\n") == 1
    with only_trace(folder) as trace:
        assert (trace.run.exit_status, trace.complete) == (5, True)


def test_a_job_that_cannot_be_recorded_runs_unrecorded(tmp_path):
    (tmp_path / "file").touch()
    script = 'echo "[$TIMELOOM_ARENA]"; exit 3'
    done = timeloom("record", "--session-dir", tmp_path / "file" / "x", "--", "sh", "-c", script, status=3)
    assert done.stdout == "[]\n"
    assert "running unrecorded" in done.stderr


def test_a_fraction_is_of_jobs_and_all_ranks_agree():
    def chosen(fraction, **rank):
        return {n for n in range(2000) if place_in(SRUN | rank | {"SLURM_JOB_ID": str(n)}).is_among(fraction)}

    assert 70 < len(chosen(0.05)) < 130
    assert chosen(0.05) == chosen(0.05, SLURM_PROCID="1", SLURM_STEP_ID="5") < chosen(0.5)
    assert (len(chosen(0)), len(chosen(1))) == (0, 2000)
    with pytest.raises(RecordError, match="TIMELOOM_JOB"):
        place_in({"PMIX_RANK": "1"}).is_among(0.5)


def test_a_job_outside_the_fraction_runs_untouched(tmp_path):
    job = next(n for n in map(str, range(99)) if not place_in({"SLURM_JOB_ID": n}).is_among(0.5))
    environment = os.environ | {"SLURM_JOB_ID": job}
    command = ["sh", "-c", "echo $PPID; env; grep -E 'Sig(Ign|Blk)' /proc/self/status"]
    options = ["--session-dir", tmp_path / "session", "--fraction", "0.5"]
    done = timeloom("record", *options, "--", *command, env=environment)
    assert sorted(done.stdout.splitlines()) == sorted(run(*command, env=environment).stdout.splitlines())
    assert (done.stderr, list(tmp_path.iterdir())) == ("", [])


def test_root_runs_the_job_as_its_owner_who_owns_the_trace(ordinary_user):
    if os.getuid():
        lacking("only root can become another user")
    owner = pwd.getpwuid(ordinary_user.folder.stat().st_uid)
    cache = Path(tempfile.gettempdir(), f"timeloom-test-kernels-{owner.pw_uid}")
    folder = ordinary_user.folder / "session"
    done = timeloom(
        *("record", "--session-dir", folder, "--user", owner.pw_name, "--"),
        *("sh", "-c", "echo Home: $HOME $USER; cat /proc/self/status"),
        command=(*ordinary_user.uncovering, TIMELOOM),
        env=os.environ | {"NUMBA_CACHE_DIR": str(cache)},
        cwd=ordinary_user.folder,
        extra_groups=[0],
    )
    assert "traces are in" in done.stderr
    seen = {name: value.split() for name, _, value in (n.partition(":") for n in done.stdout.splitlines())}
    assert seen["Home"] == [owner.pw_dir, owner.pw_name]
    assert (seen["Uid"], seen["Gid"]) == ([str(owner.pw_uid)] * 4, [str(owner.pw_gid)] * 4)
    assert set(map(int, seen["Groups"])) == set(os.getgrouplist(owner.pw_name, owner.pw_gid))
    assert [int(seen[name][0], 16) for name in ("CapInh", "CapPrm", "CapEff")] == [0, 0, 0]
    assert [path.stat().st_uid for path in (folder, *folder.iterdir())] == [owner.pw_uid] * 2
    with only_trace(folder) as trace:
        assert "did not load the probe" not in " ".join(trace.warnings)


@pytest.mark.parametrize(
    ("attempt", "remedy"),
    [
        (lambda: become("no such user"), "Give --user"),
        (lambda: run_unless_among(float("nan"), ["true"], print), "from 0 to 1"),
        (lambda: run_unless_among(0.5, [], print), "needs a command"),
        (lambda: record_rank(RecordOptions(pid=1), Path(), print), "needs a command"),
        (lambda: record_rank(RecordOptions(["true"], Path("a.h5")), Path(), print), "Drop -o"),
    ],
)
def test_bad_options_are_refused(attempt, remedy):
    with pytest.raises(TimeloomError, match=remedy):
        attempt()
