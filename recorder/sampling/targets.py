"""What can be attached to: a process, a cgroup, or every CPU."""

import errno
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from timeloom.formats.base.errors import RecordError, TimeloomError
from timeloom.formats.base.processes import read_stat
from timeloom.recorder.machine import living_processes
from timeloom.recorder.sampling.plan import SamplingUnavailable, unavailable
from timeloom.recorder.sampling.snapshot import threads_of

OPEN_CGROUP = 1 << 2  # PERF_FLAG_PID_CGROUP
_PASSES = 16


class Target(Protocol):
    @property
    def name(self) -> str:
        """As in `cannot sample NAME`."""

    @property
    def per_thread(self) -> bool:
        """Whether events follow threads and are inherited. If not, they stay on their CPUs."""

    def handles(self) -> Iterator[tuple[int, int]]:
        """The `pid` and `flags` of perf_event_open. Each is good until the next is asked for."""

    def processes(self) -> list[int]: ...

    def has_ended(self) -> bool: ...


def refusal(target: Target, error: OSError) -> SamplingUnavailable:
    if error.errno in (errno.EACCES, errno.EPERM) and target.per_thread:
        cause = "there is no permission. Record as its owner, or as root if it has changed its user"
    elif error.errno in (errno.EACCES, errno.EPERM):
        cause = "there is no permission. Record as root, or set kernel.perf_event_paranoid to 0"
    elif error.errno in (errno.ENOENT, errno.EBADF) and not target.per_thread:
        cause = "perf events do not know it. Name a folder under the cgroup2 or the perf_event mount"
    else:
        return unavailable(error)
    return SamplingUnavailable(f"cannot sample {target.name}: {cause}.")


class Process:
    """With its threads, the children that it starts from now on, and if asked those that it has."""

    per_thread = True

    def __init__(self, pid: int, with_children: bool = False) -> None:
        self.pid, self.name = pid, f"process {pid}"
        self._with_children = with_children
        self.forbidden: set[int] = set()  # The children that we may not look into.
        try:
            status = Path(f"/proc/{pid}/status").read_text("latin-1")
            words = os.fsdecode(Path(f"/proc/{pid}/cmdline").read_bytes()).rstrip("\0")
            self.command = (words or Path(f"/proc/{pid}/comm").read_text(errors="replace")[:-1]).split("\0")
            self._born = read_stat(pid).started
        except PermissionError as error:
            raise refusal(self, error) from None
        except OSError:
            raise TimeloomError(f"there is no process {pid}. Look its number up with `ps`.") from None
        if (owner := int(status.partition("\nTgid:")[2].split()[0])) != pid:
            raise TimeloomError(f"{pid} is a thread of process {owner}. Pass --pid {owner}.")
        if self.has_ended():
            raise TimeloomError(f"process {pid} has ended. Name one that still runs.")

    def handles(self) -> Iterator[tuple[int, int]]:
        """A thread that starts meanwhile inherits nothing from a parent that has not had its turn."""
        seen: set[int] = set()
        for _ in range(_PASSES):
            if not (new := [tid for pid in self.processes() for tid in threads_of(pid) if tid not in seen]):
                break
            seen.update(new)
            yield from ((tid, 0) for tid in new)

    def processes(self) -> list[int]:
        family, children = [self.pid], defaultdict(list)
        for pid, parent, _ in living_processes() if self._with_children else ():
            if pid != os.getpid():
                children[parent].append(pid)
        for member in family:
            for pid in children.pop(member, ()):
                try:
                    os.readlink(f"/proc/{pid}/exe")  # It takes the same right as perf events do.
                    family.append(pid)
                except PermissionError:
                    self.forbidden.add(pid)
                except OSError:
                    continue
        return family

    def has_ended(self) -> bool:
        try:
            stat = read_stat(self.pid)
        except (FileNotFoundError, ProcessLookupError):
            return True
        return stat.started != self._born or stat.has_ended


def cgroup_mounts() -> list[Path]:
    """Those whose cgroups perf events can follow. A version 1 controller takes that over from cgroup2."""
    mounts: dict[str, list[Path]] = {"cgroup": [], "cgroup2": []}
    with suppress(OSError):
        for line in os.fsdecode(Path("/proc/mounts").read_bytes()).splitlines():
            _, folder, kind, options, *_ = line.split(" ")
            if kind == "cgroup2" or (kind == "cgroup" and "perf_event" in options.split(",")):
                mounts[kind].append(Path(re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), folder)))
    return mounts["cgroup"] or mounts["cgroup2"]


@contextmanager
def _opened(folder: Path) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


class Cgroup:
    """With the cgroups below it. `path` is a folder, or a name as /proc/PID/cgroup gives it."""

    per_thread = False

    def __init__(self, path: Path) -> None:
        mounts = cgroup_mounts()
        if not mounts:
            raise RecordError("no cgroups that perf events can follow are mounted. Mount cgroup2.")
        for folder in (path, *(mount / str(path).lstrip("/") for mount in mounts)):
            real = Path(os.path.realpath(folder))
            if os.path.exists(real / "cgroup.procs") and any(map(real.is_relative_to, mounts)):
                self.folder, self.name = real, f"cgroup {real}"
                self._was_used = bool(self.processes())
                return
        raise TimeloomError(f"there is no cgroup {path}. Name a folder under {mounts[0]}.")

    def handles(self) -> Iterator[tuple[int, int]]:
        with _opened(self.folder) as descriptor:
            yield descriptor, OPEN_CGROUP

    def _members(self) -> Iterator[int]:
        for folder, _, _ in os.walk(self.folder):
            with suppress(OSError):
                yield from map(int, Path(folder, "cgroup.procs").read_bytes().split())

    def processes(self) -> list[int]:
        return sorted(set(self._members()) - {0})

    def has_ended(self) -> bool:
        """One that is empty from the start still waits for its job."""
        used = next(self._members(), None) is not None
        self._was_used |= used
        return not used and (self._was_used or not self.folder.exists())


@dataclass(frozen=True, slots=True)
class AllCpus:
    name: str = "all CPUs"
    per_thread: bool = False

    def handles(self) -> Iterator[tuple[int, int]]:
        yield -1, 0

    def processes(self) -> list[int]:
        return [int(name) for name in os.listdir("/proc") if name.isdigit()]

    def has_ended(self) -> bool:
        return False
