"""The processes that an agent may list and sample."""

import os
import shlex
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.base.masking import masked_command
from timeloom.formats.base.names import printable
from timeloom.services.push.tokens import hidden

_KERNEL_THREAD = 0x00200000  # PF_KTHREAD
_LONGEST_COMMAND = 200


class Refused(TimeloomError):
    """An agent will not do what it was asked. `status` is HTTP's."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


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
    folder = Path(f"/proc/{pid}")
    head, _, tail = (folder / "stat").read_bytes().rpartition(b")")
    fields = tail.split()
    status = dict(line.partition(b":")[::2] for line in (folder / "status").read_bytes().split(b"\n"))
    # A set-user-ID program is not the user's own, so all four ids must agree.
    if owner is not None and set(map(int, status[b"Uid"].split())) != {owner}:
        return None
    ended = fields[0] in b"ZX" and int(fields[17]) <= 1
    if ended or int(status[b"Tgid"]) != pid or int(fields[6]) & _KERNEL_THREAD:
        return None
    words = os.fsdecode((folder / "cmdline").read_bytes()).rstrip("\0").split("\0")
    name, program = os.fsdecode(head.partition(b"(")[2]), os.path.basename(words[0])
    if len(name) == 15 and program.startswith(name):  # The kernel keeps no more than that.
        name = program[:64]
    command = printable(shlex.join(masked_command(words)))[:_LONGEST_COMMAND]
    seconds = (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
    return Running(pid, int(fields[19]), printable(hidden(name)), command, seconds)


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
