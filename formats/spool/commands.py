"""The command lines of a spool, which recorder/commands.py writes."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from timeloom.formats.spool.checked_json import checked

_REMEMBERED = 1024


class Command(NamedTuple):
    """The probe's have a `sequence`, and the sampler's a time and a parent."""

    sequence: int
    time: int
    pid: int
    parent: int
    words: list[str]


class Commands:
    def __init__(self, path: Path) -> None:
        self._path, self._offset, self._damaged = path, 0, False
        self._known: dict[tuple[str, ...], list[str]] = {}  # A loop's processes share one list.

    def new(self, growing: bool) -> Iterator[Command]:
        """Those that have come since the last call, up to a line that is cut off or damaged."""
        with suppress(FileNotFoundError), self._path.open("rb") as file:
            file.seek(self._offset)
            for line in file:
                if self._damaged or (growing and not line.endswith(b"\n")):
                    return
                self._offset += len(line)
                try:
                    fields = checked(json.loads(line))
                except (ValueError, AttributeError, RecursionError):
                    self._damaged = True
                    return
                match fields:
                    case {"origin": [int(a), int(b), int(c), int(d)], "words": list(words)}:
                        if len(self._known) > _REMEMBERED:
                            self._known.clear()
                        key = tuple(map(str, words))
                        yield Command(a, b, c, d, self._known.setdefault(key, list(key)))
