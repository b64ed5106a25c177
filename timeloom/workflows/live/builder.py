"""The process that reads a growing spool for the viewer, and sends it snapshots."""

import os
import pickle
import select
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.spool.folder import Spool
from timeloom.formats.store.layers import Layer
from timeloom.workflows.building import builder_environment

_POLL_SECONDS = 0.05


class LiveBuilder:
    """Builds on `base`, the descriptor of an empty file. It ends by itself if the viewer dies."""

    def __init__(self, spool: Spool, base: int) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, spool.folder.absolute(), str(base)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            pass_fds=[base],
            env=builder_environment(),
            process_group=0,  # Out of reach of Ctrl-C.
        )

    def snapshots(self) -> Iterator[tuple[int, Layer]]:
        """Each with the time that it has reached. This ends with an error, even after `kill`."""
        assert self._process.stdout
        while True:
            try:
                message = pickle.load(self._process.stdout)
            except (EOFError, pickle.UnpicklingError):
                message = "the process that reads the spool has ended."
            if isinstance(message, str):
                raise TimeloomError(message)
            yield message

    def kill(self) -> None:
        if self._process.returncode is None:  # Until it is reaped, the group's number is ours.
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()

    def close(self) -> None:
        """Once nothing reads `snapshots`."""
        with self._process:
            self.kill()


def _send(message: tuple[int, Layer] | str) -> None:
    try:
        with open(1, "wb", closefd=False) as pipe:
            pickle.dump(message, pipe)
    except BrokenPipeError:
        os._exit(1)


def _wait_for_more() -> None:
    if select.select([0], [], [], _POLL_SECONDS)[0]:
        os._exit(0)  # The viewer is gone.


def _follow(spool: Spool, base: int) -> None:
    from timeloom.formats.base.jit import compile_quietly
    from timeloom.formats.spool.snapshots import Snapshots

    compile_quietly()
    try:
        header = spool.read_header()
        Snapshots(spool, header, base, lambda *snapshot: _send(snapshot)).follow(_wait_for_more)
    except (TimeloomError, OSError) as error:
        with suppress(ChildProcessError):
            os.wait()  # A snapshot may be half way through the pipe.
        if isinstance(error, OSError):
            _send(f"{error.strerror} in {error.filename or 'the process that reads the spool'}.")
        else:
            _send(str(error))
    os._exit(1)


if __name__ == "__main__":
    _follow(Spool(Path(sys.argv[1])), int(sys.argv[2]))
