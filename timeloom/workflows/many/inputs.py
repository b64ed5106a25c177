"""The files that workers are given, wherever they run."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.foreign.reading.source import STDIN
from timeloom.formats.registry import named_format

_LARGEST_BATCH = 32


class ClusterError(TimeloomError):
    """The fault lies with the workers, so no file may be left out for it."""


@dataclass(frozen=True)
class Input:
    """A file or a folder. Messages use `name`, and any process can open `place`."""

    index: int
    name: Path
    place: Path
    size: int | None  # None for what only this process can read, such as a pipe, and for what is missing.
    readable: bool = False
    format: str | None = field(default_factory=named_format)  # Goes with it to the process that reads it.

    @classmethod
    def of(cls, index: int, path: Path) -> Self:
        place = Path(os.path.realpath(path))
        if path == STDIN or not (os.path.isfile(place) or os.path.isdir(place)):
            return cls(index, path, path, None)
        place = place if path.parts[:2] in (("/", "dev"), ("/", "proc")) else path.absolute()
        return cls(
            index, path, place, place.stat().st_size if place.is_file() else 0, os.access(place, os.R_OK)
        )


def batches(inputs: Sequence[Input], workers: int) -> list[Sequence[Input]]:
    """Several for each worker, so that all finish at about the same time."""
    size = max(1, min(_LARGEST_BATCH, len(inputs) // (4 * workers)))
    return [inputs[first : first + size] for first in range(0, len(inputs), size)]
