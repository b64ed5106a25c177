"""Running a function in a new Python process, and exchanging pickled values with it.

This is not `multiprocessing`, which would import the user's main module again, start a process to track
resources, and slow the start of every recording.
"""

import io
import os
import pickle
import select
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from timeloom.formats.base.errors import TimeloomError

_MAIN = f"from {__name__} import main; main()"


class ChildDiedError(TimeloomError):
    """A child ended before it had answered."""


def same_imports() -> dict[str, str]:
    """An environment in which a child finds every module that this process can."""
    return os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}


class Child:
    """Runs `function(parent, *arguments)`. Its result, or its TimeloomError or OSError, is its last answer.

    It has a process group of its own, so Ctrl-C reaches only the parent. The options are `Popen`'s.
    """

    def __init__(self, function: Callable[..., object], *arguments: object, **options: Any) -> None:
        self._process = process = subprocess.Popen(
            [sys.executable, "-P", "-c", _MAIN, function.__module__],  # The last word is for `ps`.
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            process_group=None if options.get("start_new_session") else 0,
            **options,
        )
        assert process.stdin and process.stdout
        self.pid, self._requests, self._answers = process.pid, process.stdin, process.stdout
        self.send((function, arguments))

    def fileno(self) -> int:
        """It can be read when an answer is due, or the child has died."""
        return self._answers.fileno()

    def send(self, value: object, flush: bool = True) -> bool:
        """False if the child has ended. `receive` then says why."""
        try:
            pickle.dump(value, self._requests)
            if flush:
                self._requests.flush()
        except BrokenPipeError:
            return False
        return True

    def stop(self) -> None:
        """Ask it to finish. Closing the pipe would not do, because a fork of ours may hold it open."""
        self.send(None)

    def receive(self) -> Any:
        """The next answer. One that is an exception is raised."""
        try:
            answer = pickle.load(self._answers)
        except (EOFError, pickle.UnpicklingError):
            raise ChildDiedError("a process of timeloom's died. Run `timeloom doctor`.") from None
        if isinstance(answer, Exception):
            raise answer
        return answer

    def wait(self, seconds: float | None = None) -> int | None:
        """Its exit status, or None if it still runs after that time."""
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(seconds)
        return self._process.returncode

    def kill(self) -> None:
        """With all that it has forked. Any thread may call this."""
        if self._process.returncode is None:
            with suppress(ChildProcessError, ProcessLookupError):
                # Until it is reaped, no other group can have its number.
                os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
                os.killpg(self.pid, signal.SIGKILL)

    def close(self, seconds: float | None = None) -> None:
        """Kill it, and wait so long for its end."""
        self.kill()
        with suppress(BrokenPipeError):
            self._requests.close()
        self._answers.close()
        self.wait(seconds)


class Parent:
    """The child's end of the pipes."""

    def __init__(self) -> None:
        self._answers = os.dup(1)
        os.dup2(2, 1)  # What a library prints must not be taken for an answer.

    def fileno(self) -> int:
        """It can be read once the parent has asked us to stop, or has died."""
        return 0

    def is_calling(self, seconds: float) -> bool:
        """Wait so long for `fileno` to become readable."""
        return bool(select.select([self], [], [], seconds)[0])

    def wait_until_gone(self) -> None:
        poller = select.poll()
        poller.register(self, select.POLLHUP)
        poller.poll()

    def receive(self) -> Any:
        """The next request, or None for `stop`. This exits if the parent has died."""
        try:
            return pickle.load(sys.stdin.buffer)
        except (EOFError, pickle.UnpicklingError):
            sys.exit(1)

    def send(self, value: object) -> bool:
        """False if the parent has died."""
        try:
            with open(self._answers, "wb", closefd=False) as pipe:
                pickle.dump(value, pipe)
        except BrokenPipeError:
            return False
        return True


def main() -> None:
    parent = Parent()
    try:
        # A larger buffer could swallow an early `stop`, which polling would then never see.
        function, arguments = pickle.load(io.BufferedReader(io.FileIO(0, closefd=False), 1))
    except EOFError:
        sys.exit(1)
    try:
        parent.send(function(parent, *arguments))
    except (TimeloomError, OSError) as error:
        parent.send(error)
        sys.exit(1)
