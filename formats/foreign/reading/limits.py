"""Bounds on what a foreign file may hold. They lie far above real use."""

from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.foreign.reading.source import Source

DEEPEST = 100_000  # Frames of one stack, or levels of JSON or XML.


def check_depth(source: Source, depth: int) -> None:
    if depth > DEEPEST:
        raise TimeloomError(f"{source.path} nests more than {DEEPEST:,} levels deep, which is the limit.")
