"""Stretches of files that are read one after another, as if they were one file."""

import os
from pathlib import Path
from typing import NamedTuple


class Part(NamedTuple):
    """With no `end` it may still grow, and the file need not exist yet."""

    path: Path
    start: int = 0
    end: int | None = None

    def read(self, position: int, size: int) -> bytes:
        """`position` counts from the start of the file."""
        wanted = size if self.end is None else max(0, min(size, self.end - position))
        try:
            with self.path.open("rb", buffering=0) as file:
                return os.pread(file.fileno(), wanted, position)
        except FileNotFoundError:
            return b""


class Cursor:
    """A place in some parts. Only the first and the last may end within a record, as a kill leaves them."""

    def __init__(self, parts: list[Part], position: int = 0) -> None:
        self._parts, self._index, self.position = parts, 0, position
        self._before = 0

    @property
    def offset(self) -> int:
        """As if all were one file."""
        return self._before + self.position

    def read(self, size: int, skip: int = 0) -> bytes:
        return self._parts[self._index].read(self.position + skip, size)

    @property
    def is_last(self) -> bool:
        return self._index == len(self._parts) - 1

    def move_on(self) -> bool:
        """To the next part, when no whole record is left in this one. False if it was cut short."""
        part, following = self._parts[self._index : self._index + 2]
        if self._index and self.position != part.end:
            return False
        self._before += (part.end or 0) - following.start
        self._index, self.position = self._index + 1, following.start
        return True

    def size(self) -> int:
        """Of all parts."""
        return sum((p.path.stat().st_size if p.end is None else p.end) - p.start for p in self._parts)
