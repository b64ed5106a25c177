"""What a flight recorder keeps, and which calls make it write a trace."""

import ctypes
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.base.units import parse_time
from timeloom.formats.filters import Rule

# Beyond what was asked, since a trace's files are taken a moment after its end.
_MARGIN_NS = 1_000_000_000
UNLIMITED = 2**62


class Trigger(NamedTuple):
    pattern: str
    threshold: int  # In ns.

    @classmethod
    def parse(cls, text: str) -> "Trigger":
        pattern, _, time = text.rpartition(">")  # A C++ name may have more of them.
        if not pattern.strip():
            raise TimeloomError(
                f"the trigger {text!r} is not NAME>TIME. Write it as in 'handle>50ms', with the quotes."
            )
        return cls(pattern.strip(), max(1, parse_time(time)))

    @property
    def rule(self) -> Rule:
        return Rule(self.pattern, False, "quick", "--trigger")


class Keeping:
    """The `last` ns of a run."""

    def __init__(self, last: int) -> None:
        self._ns, self._pinned = last + _MARGIN_NS, ctypes.c_int32()

    def native(self, file: Path, size: int | None, files: ExitStack) -> object:
        """A `struct keeping` of native/flight/segments.h, for `file`. It holds until `files` closes."""
        folder = os.open(file.parent, os.O_PATH | os.O_DIRECTORY)
        files.callback(os.close, folder)
        size = min(size or UNLIMITED, UNLIMITED)
        return (ctypes.c_uint64 * 4)(folder, self._ns, size, ctypes.addressof(self._pinned))

    @contextmanager
    def pinned(self) -> Iterator[None]:
        """Meanwhile no segment goes for its age, until there are eight times as many as usual."""
        self._pinned.value = 1
        try:
            yield
        finally:
            self._pinned.value = 0
