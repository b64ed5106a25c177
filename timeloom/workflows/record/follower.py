"""The process that builds a trace while the program runs, on CPU time that nothing else wants."""

import gc
import os
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from timeloom.formats.base.children import Child, Parent
from timeloom.formats.base.processes import read_stat
from timeloom.formats.spool.folder import Spool
from timeloom.workflows.building import builder_environment

_POLL_SECONDS = 0.02
_LEAST_WAIT_SECONDS = 0.25
_QUIET_SECONDS = 3
_STILL_SECONDS = 2


class Follower:
    """Leaves `spool.trace` if it succeeds. It is only a head start: any failure is met by building anew."""

    def __init__(self, spool: Spool, limit: int | None) -> None:
        self._child = Child(
            _follow,
            spool.folder.absolute(),
            limit,
            stderr=subprocess.DEVNULL,
            env=builder_environment(),
            start_new_session=True,  # This gives it an autogroup of its own.
        )
        self.pid = self._child.pid
        self._schedule(os.SCHED_IDLE)
        self._niceness = 0
        self._nice_autogroup(19)

    def _nice_autogroup(self, niceness: int) -> None:
        """A kernel may share the CPU among autogroups first, and MPI's ranks often have one each."""
        if niceness != self._niceness:
            with suppress(OSError):
                Path(f"/proc/{self.pid}/autogroup").write_text(str(niceness))
                self._niceness = niceness

    def _schedule(self, policy: int) -> bool:
        try:
            for thread in os.listdir(f"/proc/{self.pid}/task"):
                with suppress(ProcessLookupError):
                    os.sched_setscheduler(int(thread), policy, os.sched_param(0))
        except OSError:
            return False
        return True

    def _raise_priority(self) -> bool:
        self._nice_autogroup(0)  # An ordinary user may, but can be told to try again.
        return self._schedule(os.SCHED_OTHER)

    def _cpu_seconds(self) -> float:
        try:
            return read_stat(self.pid).cpu_seconds
        except OSError:
            return 0

    def hurry(self) -> None:
        """Tell it that the spool is whole, and that someone is now waiting."""
        self._hurried, self._cpu_when_hurried = time.monotonic(), self._cpu_seconds()
        self._progress = self._cpu_when_hurried, self._hurried
        if self._child.wait(0) is None:
            self._raise_priority()
            self._child.stop()

    def _stands_still(self) -> bool:
        """As it does when it is stopped, frozen or held by a debugger."""
        if (worked := self._cpu_seconds()) != self._progress[0]:
            self._progress = worked, time.monotonic()
        return time.monotonic() - self._progress[1] > _STILL_SECONDS

    def _starves(self) -> bool:
        """Without a privilege its priority cannot be raised again, and a busy machine gives it no time.

        Giving up when it has lost as much time as it has worked costs at most twice the better choice.
        """
        if self._raise_priority():
            return False
        worked = self._cpu_seconds()
        lost = time.monotonic() - self._hurried - (worked - self._cpu_when_hurried)
        return lost > max(worked, _LEAST_WAIT_SECONDS)

    def wait(self, say: Callable[[str], None]) -> None:
        """Until it ends, starves or stands still."""
        announced = False
        while self._child.wait(0) is None and not (self._starves() or self._stands_still()):
            if not announced and time.monotonic() - self._hurried > _QUIET_SECONDS:
                announced = True
                say("building the trace")
            time.sleep(_POLL_SECONDS / 4)
        if not announced and self._child.wait(0) is None:
            say("building the trace")

    def close(self) -> None:
        # A starved process is slow even to die, but it runs none of its own code any more.
        self._child.close(_POLL_SECONDS)


class _GivingWay:
    """An import hook that waits while no core is free.

    Idle priority is not enough: the kernel is slow to move a new process to a core that this one has.
    """

    def __init__(self, parent: Parent) -> None:
        self._parent, self._cores = parent, os.cpu_count() or 1

    def find_spec(self, *_: object) -> None:
        with suppress(OSError):
            while int(Path("/proc/loadavg").read_text().split()[3].partition("/")[0]) > self._cores:
                if self._parent.is_calling(_POLL_SECONDS / 4):
                    break


def _follow(parent: Parent, folder: Path, limit: int | None) -> None:
    def wait_for_more(seconds: float) -> bool:
        if not parent.is_calling(seconds):
            return True
        parent.receive()  # This exits if the recorder has died, and the spool is left for `recover`.
        return False

    gc.disable()  # Imports make many objects and no garbage.
    sys.meta_path.insert(0, _GivingWay(parent))
    from timeloom.formats.base.jit import compile_quietly
    from timeloom.formats.spool.reader import build_trace

    gc.freeze()
    gc.enable()
    compile_quietly()
    spool = Spool(folder)
    build_trace(spool, spool.trace, wait_for_more=wait_for_more, limit=limit)
    os._exit(0)  # The user would wait while Python takes numba apart.
