"""The process that builds a trace while the program runs, on CPU time that nothing else wants."""

import gc
import os
import select
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from timeloom.formats.spool.folder import Spool
from timeloom.workflows.building import builder_environment

_POLL_SECONDS = 0.02
_LEAST_PATIENCE_SECONDS = 0.25
_QUIET_SECONDS = 3
_STILL_SECONDS = 2


class Follower:
    """Leaves `spool.trace` if it succeeds. It is only a head start: any failure is met by building anew."""

    def __init__(self, spool: Spool, limit: int | None) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, spool.folder.absolute(), str(limit or 0)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            env=builder_environment(),
            start_new_session=True,  # Out of reach of Ctrl-C.
        )
        self.pid = self._process.pid
        self._schedule(os.SCHED_IDLE)
        self._niceness = 0
        self._weigh_session(19)

    def _weigh_session(self, niceness: int) -> None:
        """A kernel may share the CPU among sessions first, and MPI's ranks often have one each."""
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
        self._weigh_session(0)  # An ordinary user may, but can be told to try again.
        return self._schedule(os.SCHED_OTHER)

    def _cpu_seconds(self) -> float:
        try:
            fields = Path(f"/proc/{self.pid}/stat").read_bytes().rpartition(b")")[2].split()
        except OSError:
            return 0
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def hurry(self) -> None:
        """Tell it that the spool is whole, and that someone is now waiting."""
        assert self._process.stdin
        self._hurried, self._cpu_when_hurried = time.monotonic(), self._cpu_seconds()
        self._progress = self._cpu_when_hurried, self._hurried
        if self._process.poll() is None:
            self._raise_priority()
            with suppress(BrokenPipeError):
                self._process.stdin.write(b"!")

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
        return lost > max(worked, _LEAST_PATIENCE_SECONDS)

    def wait(self, say: Callable[[str], None]) -> None:
        """Until it ends, starves or stands still."""
        announced = False
        while self._process.poll() is None and not (self._starves() or self._stands_still()):
            if not announced and time.monotonic() - self._hurried > _QUIET_SECONDS:
                announced = True
                say("building the trace")
            time.sleep(_POLL_SECONDS / 4)
        if not announced and self._process.poll() is None:
            say("building the trace")

    def close(self) -> None:
        assert self._process.stdin
        self._process.kill()
        self._process.stdin.close()
        # A starved process is slow even to die, but it runs none of its own code any more.
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_POLL_SECONDS)


def _wait_for_more() -> bool:
    if not select.select([0], [], [], _POLL_SECONDS)[0]:
        return True
    if not os.read(0, 1):
        sys.exit(1)  # The recorder is dead, and the spool is left for `recover`.
    return False


def _follow(spool: Spool, limit: int | None) -> None:
    gc.disable()  # Imports make many objects and no garbage.
    from timeloom.formats.base.jit import compile_quietly
    from timeloom.formats.spool.reader import build_trace

    gc.freeze()
    gc.enable()
    compile_quietly()
    build_trace(spool, spool.trace, wait_for_more=_wait_for_more, limit=limit)
    os._exit(0)  # The user would wait while Python takes numba apart.


if __name__ == "__main__":
    _follow(Spool(Path(sys.argv[1])), int(sys.argv[2]) or None)
