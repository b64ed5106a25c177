"""Bounds on what a foreign file may hold. They lie far above real use."""

from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.foreign.reading.source import Source

DEEPEST = 100_000  # Frames of one stack, or levels of JSON or XML.
LARGEST_DOCUMENT = 512_000_000  # Bytes of JSON that must be held whole.
MOST_LANES = 20_000
MOST_THREADS = 100_000
MOST_ITEMS = 10_000_000  # In a list that is held whole and read item by item.
# Stacks that share their frames let a small file stand for vast ones. All its samples together may have so
# many frames, and so many more for each.
_FRAMES, _FRAMES_A_SAMPLE = 20_000_000, 2000


def check_count(source: Source, count: int, most: int, what: str) -> None:
    if count > most:
        raise TimeloomError(f"{source.path} has over {most:,} {what}, which is the limit.")


def check_frames(source: Source, frames: int, samples: int) -> None:
    if frames > _FRAMES + _FRAMES_A_SAMPLE * samples:
        raise TimeloomError(
            f"{source.path} has stacks of over {_FRAMES_A_SAMPLE:,} frames on average, which is the limit."
        )


def check_depth(source: Source, depth: int) -> None:
    if depth > DEEPEST:
        raise TimeloomError(f"{source.path} nests more than {DEEPEST:,} levels deep, which is the limit.")
