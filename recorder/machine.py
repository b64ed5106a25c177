"""Facts about the machine that records."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from timeloom.formats.base.processes import read_stat

_CLOCK_SOURCES = Path("/sys/devices/system/clocksource/clocksource0/available_clocksource")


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
