"""What /proc/PID/stat says about a process or a thread."""

import os
from pathlib import Path
from typing import NamedTuple

_KERNEL_THREAD = 0x00200000  # PF_KTHREAD


class Stat(NamedTuple):
    name: bytes
    state: bytes
    parent: int
    is_kernel_thread: bool
    cpu_seconds: float
    threads: int
    started: int  # In ticks since boot. With the pid, it names one process for good.
    arguments: range  # The addresses of its command line.

    @property
    def has_ended(self) -> bool:
        """The main thread may be dead while others run on."""
        return self.state in b"ZX" and self.threads <= 1


def read_stat(process: int | str) -> Stat:
    """`process` is a folder of /proc, such as 12, "self" or "12/task/13". OSError if it has gone."""
    with open(f"/proc/{process}/stat", "rb") as file:
        head, _, tail = file.read().rpartition(b")")  # The name may hold any byte.
    if not tail:
        raise ProcessLookupError(process)
    state, *rest = tail.split()
    field = dict(enumerate(map(int, rest), 4))  # As proc_pid_stat(5) numbers them.
    return Stat(
        name=head.partition(b"(")[2],
        state=state,
        parent=field[4],
        is_kernel_thread=bool(field[9] & _KERNEL_THREAD),
        cpu_seconds=(field[14] + field[15]) / os.sysconf("SC_CLK_TCK"),
        threads=field[20],
        started=field[22],
        arguments=range(field[48], field[49]),
    )


def boot_id() -> str:
    """The kernel's. Empty where there is none."""
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    except OSError:
        return ""
