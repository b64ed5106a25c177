"""What a flight recorder keeps, as the drain and the sampler take it."""

import ctypes
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

# Beyond what was asked, since a trace's files are taken a moment after its end.
_MARGIN_NS = 1_000_000_000
UNLIMITED = 2**62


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
