"""Who a running process is: its users, its id in its own namespace, and when it started."""

import os
import re
import time
from pathlib import Path
from typing import NamedTuple

from timeloom.formats.base.processes import read_stat


class Identity(NamedTuple):
    users: frozenset[int]
    own_pid: int
    ticks: int  # As `Stat.started`.
    started: int  # The same in ns since 1970.


def identity(pid: int) -> Identity:
    """OSError if it has ended."""
    status, stat = Path(f"/proc/{pid}/status").read_bytes(), read_stat(pid)
    fields = {name: rest.split() for name, rest in re.findall(rb"^(Uid|NStgid):(.*)", status, re.MULTILINE)}
    if stat.has_ended or b"Uid" not in fields:
        raise ProcessLookupError(pid)
    booted = time.time_ns() - time.clock_gettime_ns(time.CLOCK_BOOTTIME)
    started = booted + stat.started * 1_000_000_000 // os.sysconf("SC_CLK_TCK")
    own_pid = int(fields[b"NStgid"][-1]) if b"NStgid" in fields else pid
    return Identity(frozenset(map(int, fields[b"Uid"])), own_pid, stat.started, started)
