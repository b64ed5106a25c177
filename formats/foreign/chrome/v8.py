"""V8's CPU profiles, which DevTools and node write as a `Profile` event and then `ProfileChunk` events."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from timeloom.formats.foreign.reading.json_scanning import EARLIEST, LATEST
from timeloom.formats.foreign.reading.regions import ORIGIN

BEGINNING, CHUNK = "Profile", "ProfileChunk"
METRIC = "JavaScript time"


def member(value: Any, *keys: str) -> Any:
    """What lies under these keys, or None if the file has another shape."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


class Part(NamedTuple):
    """A beginning or a chunk. `key` names its profile."""

    is_chunk: bool
    time: int
    key: Hashable
    thread: int
    data: Any


@dataclass
class _Profile:
    number: int
    thread: int  # The one that was sampled. Another writes the chunks.
    time: int  # Of the sample before.
    latest: int  # Samples can be a little out of order, and no time may count twice.


class Profiles:
    """`frames` is like a file's `stackFrames`. `unreadable` counts chunks and samples that were left out."""

    def __init__(self) -> None:
        self._parts: list[Part] = []
        self.frames: dict[str, dict[str, Any]] = {}
        self.unreadable = 0

    def add(self, part: Part) -> None:
        self._parts.append(part)

    def _define(self, profile: _Profile, node: Any) -> None:
        name, file, line = (member(node, "callFrame", key) for key in ("functionName", "url", "lineNumber"))
        if name == "(root)":
            return
        line = line + 1 if isinstance(line, int) else 0
        self.frames[f"v8 {profile.number} {member(node, 'id')}"] = {
            "name": name or "(anonymous)",
            "parent": f"v8 {profile.number} {member(node, 'parent')}",
            ORIGIN: ["", "", file or "", line],
        }

    def samples(self) -> Iterator[tuple[int, list[tuple[int, str, int]]]]:
        """Of each chunk: the thread, and the time, frame and weight of each sample."""
        profiles: dict[Hashable, _Profile] = {}
        self._parts.sort(key=lambda part: (part.time, part.is_chunk))
        for number, (is_chunk, time, key, thread, data) in enumerate(self._parts):
            if not is_chunk:
                start = member(data, "startTime")
                time = 1000 * start if isinstance(start, int) and EARLIEST < 1000 * start < LATEST else time
                profiles[key] = _Profile(number, thread, time, time)
            elif key not in profiles:
                self.unreadable += 1
            elif samples := list(self._chunk(profiles[key], data)):
                yield profiles[key].thread, samples

    def _chunk(self, profile: _Profile, data: Any) -> Iterator[tuple[int, str, int]]:
        """A sample stands for the time before it."""
        for node in _listed(member(data, "cpuProfile", "nodes")):
            self._define(profile, node)
        nodes, deltas = _listed(member(data, "cpuProfile", "samples")), _listed(member(data, "timeDeltas"))
        self.unreadable += abs(len(nodes) - len(deltas))
        for node, delta in zip(nodes, deltas, strict=False):
            if not (isinstance(delta, int) and EARLIEST < profile.time + 1000 * delta < LATEST):
                self.unreadable += 1
                continue
            profile.time += 1000 * delta
            before, profile.latest = profile.latest, max(profile.latest, profile.time)
            yield profile.latest, f"v8 {profile.number} {node}", profile.latest - before
