"""The processes that an agent may list and sample."""

import os
import shlex
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from timeloom.formats.base.masking import masked_command
from timeloom.formats.base.names import printable
from timeloom.formats.base.processes import read_stat
from timeloom.web.errors import Refused
from timeloom.web.tokens import hidden

_LONGEST_COMMAND = 200


@dataclass(frozen=True, slots=True)
class Running:
    pid: int
    started: int  # In ticks since boot. With the pid, it names one process for good.
    name: str
    command: str
    cpu_seconds: float

    def is_named(self, pattern: str) -> bool:
        return fnmatchcase(self.name, pattern)


def _read(pid: int, owner: int | None) -> Running | None:
    folder, stat = Path(f"/proc/{pid}"), read_stat(pid)
    status = dict(line.partition(b":")[::2] for line in (folder / "status").read_bytes().split(b"\n"))
    # A set-user-ID program is not the user's own, so all four ids must agree.
    if owner is not None and set(map(int, status[b"Uid"].split())) != {owner}:
        return None
    if stat.has_ended or stat.is_kernel_thread or int(status[b"Tgid"]) != pid:
        return None
    words = os.fsdecode((folder / "cmdline").read_bytes()).rstrip("\0").split("\0")
    name, program = os.fsdecode(stat.name), os.path.basename(words[0])
    if len(name) == 15 and program.startswith(name):  # The kernel keeps no more than that.
        name = program[:64]
    command = printable(shlex.join(masked_command(words)))[:_LONGEST_COMMAND]
    return Running(pid, stat.started, printable(hidden(name)), command, stat.cpu_seconds)


def processes(owner: int | None) -> list[Running]:
    """Those of the user `owner`, or of all users for None. The busiest come first."""
    found = []
    for entry in filter(str.isdecimal, os.listdir("/proc")):
        with suppress(OSError, LookupError):  # It has ended meanwhile.
            if int(entry) != os.getpid() and (process := _read(int(entry), owner)):
                found.append(process)
    return sorted(found, key=lambda process: (-process.cpu_seconds, process.pid))


def checked(pid: int, started: int, owner: int | None) -> Running:
    """The process that was listed with this pid and start. Another user's looks like none at all."""
    process = None
    with suppress(OSError, LookupError):
        process = _read(pid, owner)
    if not process:
        raise Refused(404, f"the agent's user has no process {pid}. List the processes again.")
    if process.started != started:
        raise Refused(409, f"pid {pid} now belongs to another process. List the processes again.")
    return process
