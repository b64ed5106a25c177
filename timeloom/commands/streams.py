"""Standard streams that may be closed, full, or read by nobody."""

import io
import os
import select
import sys
from typing import Any, TextIO

STDOUT = "the standard output"


class _Stream(io.FileIO):
    """After a failure it takes all in silence, since Python flushes once more at exit.

    Only a failure of stdout is raised. One of stderr has no place to be told, and must not change a status.
    """

    _failed = False

    def write(self, data: Any) -> int:
        try:
            while not self._failed:
                if (written := super().write(data)) is not None:
                    return written
                select.select([], [self], [])  # Another process has made it non-blocking.
        except OSError as error:
            self._failed = True
            if self.fileno() == 1:
                raise OSError(error.errno, error.strerror, STDOUT) from None
        return len(data)


def _guarded(descriptor: int, old: TextIO | None) -> TextIO:
    return io.TextIOWrapper(
        io.BufferedWriter(_Stream(descriptor, "w", closefd=False)),
        old.encoding if old else "utf-8",
        old.errors if old else "backslashreplace",
        line_buffering=descriptor == 2 or os.isatty(descriptor) or getattr(old, "write_through", False),
    )


def guard_streams() -> None:
    """A closed one is held by a placeholder, so that no file of ours gets its number.

    The placeholder cannot be written, and closes on exec, so a program finds the stream closed too.
    """
    while (spare := os.open(os.devnull, os.O_RDONLY)) <= 2:
        pass
    os.close(spare)
    sys.stdin = sys.stdin or open(0, closefd=False)  # noqa: SIM115
    sys.stdout, sys.stderr = _guarded(1, sys.stdout), _guarded(2, sys.stderr)
