"""What a flight recorder keeps, as the drain and the sampler take it."""

import ctypes
import os
from contextlib import ExitStack
from pathlib import Path

# Beyond what was asked, since a trace's files are taken a moment after its end.
_MARGIN_NS = 1_000_000_000
UNLIMITED = 2**62


def keeping(
    file: Path, last: int, size: int | None, files: ExitStack
) -> "ctypes.Array[ctypes.c_int64] | None":
    """A `struct keeping` of native/flight/segments.h, for `file`. It holds until `files` closes."""
    if not last:
        return None
    folder = os.open(file.parent, os.O_PATH | os.O_DIRECTORY)
    files.callback(os.close, folder)
    return (ctypes.c_int64 * 3)(folder, last + _MARGIN_NS, min(size or UNLIMITED, UNLIMITED))
