"""Which rank of which job this process is, going by what its launcher left for it."""

import hashlib
import os
import re
import secrets
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from timeloom.formats.base.errors import RecordError
from timeloom.formats.base.processes import read_stat

# The variables of a rank and of the job's size. Slurm comes last, because under an mpirun that it
# started, its variables describe the batch script or mpirun's daemon.
_LAUNCHERS = (
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("FLUX_TASK_RANK", "FLUX_JOB_SIZE"),
    ("PALS_RANKID", ""),
    ("PMIX_RANK", ""),
    ("PMI_ID", ""),
)
_LOCAL_RANKS = (
    "OMPI_COMM_WORLD_LOCAL_RANK",
    "MPI_LOCALRANKID",
    "FLUX_TASK_LOCAL_ID",
    "PALS_LOCAL_RANKID",
    "SLURM_LOCALID",
)
_OTHER_SCHEDULERS = ("PBS_JOBID", "LSB_JOBID", "FLUX_JOB_ID")
_DEEPEST_WRAPPING = 16


@dataclass(frozen=True, slots=True)
class Place:
    """What is unknown is None or empty."""

    rank: int | None = None
    ranks: int | None = None
    launch: str = ""  # Names one mpirun or srun.
    job: str = ""  # Names what was submitted, which may hold several launches.
    first_on_host: bool = True

    def is_among(self, fraction: float) -> bool:
        """Whether this job is in that share of all jobs. A larger share holds each smaller one."""
        if not self.job and self.rank is not None and self.ranks != 1 and 0 < fraction < 1:
            raise RecordError(
                "the launcher gives the job no id, so its ranks cannot agree on --fraction."
                " Set TIMELOOM_JOB to one."
            )
        return int(digest(self.job or secrets.token_hex(), 12), 16) < fraction * 16**12


def digest(text: str, digits: int) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:digits]


def _number(environment: Mapping[str, str], name: str) -> int | None:
    """Unless it is out of the range of a rank."""
    text = environment.get(name, "")
    return int(text) if re.fullmatch(r"[0-9]{1,10}", text) and int(text) < 1 << 31 else None


def _slurm_step(environment: Mapping[str, str]) -> str:
    """Empty outside srun. A batch script has a SLURM_PROCID too, but no step, or one numbered near 2³²."""
    step = _number(environment, "SLURM_STEP_ID" if "SLURM_STEP_ID" in environment else "SLURM_STEPID")
    return "" if step is None else f"{environment.get('SLURM_JOB_ID', '')}.{step}"


def _rank_and_size(environment: Mapping[str, str]) -> tuple[int | None, int | None]:
    task = _number(environment, "SLURM_PROCID") if _slurm_step(environment) else None
    tasks = _number(environment, "SLURM_STEP_NUM_TASKS") or _number(environment, "SLURM_NTASKS")
    for rank_name, size_name in _LAUNCHERS:
        if (rank := _number(environment, rank_name)) is not None:
            by_srun = rank == task and environment.get("PMIX_NAMESPACE", "").startswith("slurm.")
            by_srun |= rank == task and rank_name == "PALS_RANKID"  # As Slurm sets it for Cray's MPI.
            return rank, _number(environment, size_name) or (tasks if by_srun else None)
    return task, None if task is None else tasks


def _hydra_launch() -> str:
    """MPICH's mpirun puts no id in the environment, but gives all its proxies one address to call."""
    pid = os.getppid()
    with suppress(OSError, ValueError, IndexError):
        for _ in range(_DEEPEST_WRAPPING):
            words = os.fsdecode(Path(f"/proc/{pid}/cmdline").read_bytes()).split("\0")
            if "pmi_proxy" in os.path.basename(words[0]):
                option = "--control-port" if "--control-port" in words else "--upstream-port"
                return f"hydra-{digest(words[words.index(option) + 1], 12)}"
            pid = read_stat(pid).parent
    return ""


def _launch(environment: Mapping[str, str]) -> str:
    namespace = environment.get("PMIX_NAMESPACE", "")
    if "OMPI_COMM_WORLD_RANK" in environment:
        # Open MPI 4's namespaces have only 16 bits. Its key is random, and not for a trace to reveal.
        key = namespace + environment.get("OMPI_MCA_orte_precondition_transports", "")
        return key and f"ompi-{digest(key, 12)}"
    if intel := environment.get("I_MPI_HYDRA_UUID"):
        return f"hydra-{digest(intel, 12)}"
    hydra = _hydra_launch() if "PMI_RANK" in environment or "PMI_ID" in environment else ""
    flux = environment.get("FLUX_JOB_ID", "") * ("FLUX_TASK_RANK" in environment)  # It may run in a job step.
    others = _slurm_step(environment), environment.get("PALS_APID"), namespace, environment.get("PMI_JOBID")
    return next(filter(None, [hydra, flux, *others]), "")


def place_in(environment: Mapping[str, str]) -> Place:
    rank, ranks = _rank_and_size(environment)
    if rank is not None and ranks is not None and rank >= ranks:
        ranks = None
    launch = "" if rank is None else _launch(environment)
    # Other schedulers' ids come after the launcher's, as ranks that are started through ssh lack them.
    ids = [environment.get("TIMELOOM_JOB"), environment.get("SLURM_JOB_ID"), launch]
    job = next(filter(None, [*ids, *map(environment.get, _OTHER_SCHEDULERS)]), "")
    local = next((n for name in _LOCAL_RANKS if (n := _number(environment, name)) is not None), 0)
    return Place(rank, ranks, launch, job, not rank or not local)
