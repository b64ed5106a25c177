"""Facts about the machine that records."""

import os
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

from timeloom.formats.base.processes import read_stat

_CLOCK_SOURCES = Path("/sys/devices/system/clocksource/clocksource0/available_clocksource")
# Slurm comes last, because under an mpirun that it started, its variables describe mpirun's daemon.
_RANKS_ON_HOST = (
    "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS", "PMI_LOCAL_SIZE", "PALS_LOCAL_SIZE", "LOCAL_WORLD_SIZE",
    "SLURM_STEP_TASKS_PER_NODE",
)  # fmt: skip


def _first_cpu() -> dict[str, str]:
    facts = {}
    try:
        with open("/proc/cpuinfo", errors="replace") as lines:
            for line in lines:
                key, colon, value = line.partition(":")
                if not colon:
                    break
                facts[key.strip()] = value.strip()
    except OSError:
        pass
    return facts


def describe_system() -> str:
    system = os.uname()
    cpu = _first_cpu().get("model name", system.machine)
    return f"{system.sysname} {system.release}, {cpu}, {os.cpu_count()} CPUs"


def living_processes() -> Iterator[tuple[int, int, str]]:
    """Each one's id, its parent's, and its name."""
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError):
            if (stat := read_stat(pid)).state != b"Z":
                yield int(pid), stat.parent, stat.name.decode(errors="replace")


def proc_is_ours() -> bool:
    """Whether /proc numbers processes as this one does."""
    return os.path.realpath("/proc/self") == f"/proc/{os.getpid()}"


@cache
def clock_offset() -> int:
    """The ns by which a time namespace puts our CLOCK_MONOTONIC ahead of that of perf events."""
    with suppress(OSError, ValueError):
        # The file tells of our children's namespace.
        if os.readlink("/proc/self/ns/time") == os.readlink("/proc/self/ns/time_for_children"):
            _, seconds, ns, *_ = Path("/proc/self/timens_offsets").read_text().split()
            return int(seconds) * 10**9 + int(ns)
    return 0


def kernel_now() -> int:
    """CLOCK_MONOTONIC outside any time namespace, in ns."""
    return time.monotonic_ns() - clock_offset()


def tsc_is_usable() -> bool:
    """Whether the time stamp counter runs at one rate, and in step on all CPUs."""
    if os.uname().machine != "x86_64" or os.environ.get("TIMELOOM_CLOCK") == "monotonic":
        return False
    if not {"constant_tsc", "nonstop_tsc"} <= set(_first_cpu().get("flags", "").split()):
        return False
    try:
        return "tsc" in _CLOCK_SOURCES.read_text().split()  # The kernel withdraws one that it finds unstable.
    except OSError:
        return False


def ranks_on_host(environment: Mapping[str, str]) -> int:
    """How many ranks the launcher that started this process has put on its host, or else 1.

    Slurm lists every host's, as in `128(x3),64`, and the most stands for this one's.
    """
    for name in _RANKS_ON_HOST:
        if counts := re.findall(r"(?:^|,)([0-9]{1,6})", environment.get(name, "")):
            return max(1, *map(int, counts))
    return 1
