"""What a spool holds at one moment, while its recorder goes on. Importing this loads no array library.

Under `record --last`, events and samples go to segments, as in recorder/native/flight/segments.h.
"""

import os
import re
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from timeloom.formats.base.parts import Part
from timeloom.formats.model import Notice
from timeloom.formats.spool.folder import Header, Spool


class Segment(NamedTuple):
    """It is whole from `start` on, by the recorder's clock. Its first `past` bytes tell what is older."""

    number: int
    start: int
    past: int
    path: Path


def segments_of(file: Path) -> list[Segment]:
    """Those of `events` or `samples`, oldest first."""
    pattern, found = re.compile(re.escape(file.name) + r"\.([0-9]{1,18})" * 3), []
    with suppress(FileNotFoundError):
        for name in os.listdir(file.parent):
            if match := pattern.fullmatch(name):
                number, start, past = map(int, match.groups())
                found.append(Segment(number, start, past, file.with_name(name)))
    return sorted(found)


class Excerpt(NamedTuple):
    """What to show of a recording that goes on. Times are on the trace's clock."""

    end: int
    start: int | None = None  # Where it should begin at the latest.
    notices: Sequence[Notice] = ()


@dataclass(slots=True)
class Contents:
    """The files to read. Those that are held stay readable, in a child too, once the recorder drops them."""

    events: list[Part]
    samples: list[Part]
    commands: Path
    since: int = 0  # On the trace's clock. What is older has gone.
    descriptors: list[int] = field(default_factory=list)

    @classmethod
    def growing(cls, spool: Spool) -> "Contents":
        events, samples = ([Part(path)] * path.exists() for path in (spool.events, spool.samples))
        return cls(events, samples, spool.commands)

    @classmethod
    def held(cls, spool: Spool, header: Header, files: ExitStack) -> "Contents":
        """As they are now, until `files` is closed."""
        contents = cls([], [], spool.commands)
        for file, parts in (spool.events, contents.events), (spool.samples, contents.samples):
            with suppress(FileNotFoundError):
                parts += contents._hold_all(file, header, files)
        with suppress(FileNotFoundError):
            contents.commands = contents._hold(spool.commands, files).path
        return contents

    def _hold(self, path: Path, files: ExitStack, start: int = 0) -> Part:
        descriptor = files.enter_context(path.open("rb", buffering=0)).fileno()
        self.descriptors.append(descriptor)
        return Part(Path(f"/dev/fd/{descriptor}"), start, os.fstat(descriptor).st_size)

    def _hold_all(self, file: Path, header: Header, files: ExitStack) -> list[Part]:
        """Newest first, as the oldest may go at any time. The file itself is last, as they refer to it."""
        parts: list[Part] = []
        oldest: Segment | None = None
        for segment in reversed(segments_of(file)):
            if oldest and segment.number != oldest.number - 1:
                break
            with suppress(FileNotFoundError):
                parts.insert(0, self._hold(segment.path, files, segment.past))
                oldest = segment
        if oldest:
            parts[0] = parts[0]._replace(start=0)
            self.since = max(self.since, oldest.start - header.origin)
        return [self._hold(file, files), *parts]
