"""The manual's script, under a real Slurm with two nodes."""

import os
import shutil

import pytest
from manual import DOCS, blocks
from support import ROOT, TIMELOOM, lacking, require, run, timeloom_json

pytestmark = [pytest.mark.long, pytest.mark.alone]
both = pytest.mark.parametrize(("mpi", "interface"), [("openmpi", "pmix"), ("mpich", "pmi2")])

SUBMIT = "sbatch --wait --nodes=2 --ntasks-per-node=1 --output=job.out job.sh"
# The step is cancelled once both ranks have been round the loop twice.
CANCEL = f"""
{SUBMIT} &
for _ in $(seq 600); do [ "$(grep -sc computed job.out)" -ge 4 ] 2>/dev/null && break; sleep 0.1; done
scancel --signal=SIGNAL 1.0
wait $!
"""


def submitted(build, folder, mpi, interface, commands, **variables):
    """The job's status, and what `info` says of its traces."""
    require("slurmctld")
    if os.getuid() or run("unshare", "--net", "--uts", "--mount", "true", status=None).returncode:
        lacking("a private Slurm needs root and namespaces")
    (script,) = (block for block in blocks(DOCS / "cluster.md", "sh") if "#SBATCH" in block)
    (folder / "job.sh").write_text(script)
    shutil.copy(build("mpi_uneven.c", "-O2", compiler=f"mpicc.{mpi}"), folder / "app")
    environment = {name: value for name, value in os.environ.items() if not name.startswith("SLURM_")}
    environment |= {"HOME": str(folder), "PATH": f"{TIMELOOM.parent}:{os.environ['PATH']}"}
    environment |= {"SLURM_MPI_TYPE": interface, "OMPI_MCA_btl": "self,tcp", "UCX_LOG_LEVEL": "error"}
    slurm = ROOT / "tests" / "local-slurm"
    done = run(
        slurm, "bash", "-c", commands, cwd=folder, env=environment | variables, status=None, timeout=240
    )
    assert (folder / "traces" / "1").is_dir(), (done.stdout, done.stderr)
    return done.returncode, timeloom_json("info", folder / "traces" / "1")


def places(info):
    return sorted((process["rank"], process["host"]) for process in info["processes"])


@both
def test_each_node_leaves_its_ranks_trace(build, tmp_path, mpi, interface):
    status, info = submitted(build, tmp_path, mpi, interface, SUBMIT)
    assert (status, info["complete"]) == (0, True), (tmp_path / "job.out").read_text()
    assert places(info) == [(0, "n1"), (1, "n2")]
    (cause,) = timeloom_json("waits", tmp_path / "traces" / "1", "--rank", 0)["causes"]
    assert (cause["kind"], cause["whom"]["rank"]) == ("collective", 1)


@both
@pytest.mark.parametrize("signal", ["TERM", "KILL"])
def test_a_step_that_is_cancelled_keeps_what_it_had_done(build, tmp_path, mpi, interface, signal):
    status, info = submitted(
        build, tmp_path, mpi, interface, CANCEL.replace("SIGNAL", signal), ENDING="never"
    )
    assert status and places(info) == [(0, "n1"), (1, "n2")]
    for rank in (0, 1):
        calls = timeloom_json("calls", tmp_path / "traces" / "1", "MPI_Barrier", "--rank", rank)
        assert calls["calls"] >= 1
