"""V8's CPU profiles: whole, as in a .cpuprofile, or as a `Profile` event and then `ProfileChunk` events."""

from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple
from urllib.parse import unquote

import numpy as np

from timeloom.formats.foreign.reading.json_scanning import EARLIEST, LATEST
from timeloom.formats.foreign.reading.regions import ORIGIN

BEGINNING, CHUNK, WHOLE = "Profile", "ProfileChunk", "CpuProfile"
METRIC = "JavaScript time"
LINE = "timeloom_line"  # The key under which a frame has the line that was running.
_ROOT = "(root)"


def member(value: Any, *keys: str) -> Any:
    """What lies under these keys, or None if the file has another shape."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def key_of(label: Any) -> str:
    """7, 7.0 and "7" are one id."""
    return str(int(label) if isinstance(label, float) and label.is_integer() else label)


def count_of(value: Any, least: int = 1) -> int | None:
    """A whole number that fits a line's, however it is spelled."""
    text = key_of(value)
    return int(text) if text.isdecimal() and len(text) < 10 and int(text) >= least else None


def nanoseconds(microseconds: Any) -> int | None:
    """None unless it is a time. Some writers put their numbers in quotes."""
    if isinstance(microseconds, str):
        try:
            microseconds = int(microseconds) if microseconds.isdecimal() else float(microseconds)
        except ValueError:
            return None
    usable = isinstance(microseconds, int | float) and EARLIEST < 1000 * microseconds < LATEST
    return round(1000 * microseconds) if usable else None


def _nodes_of(profile: Any) -> list[Any]:
    """Before 2016 they were nested under `head`, with no `callFrame`, and their lines counted from 1."""
    nodes, pending = listed(member(profile, "nodes"))[:], [(member(profile, "head"), None)]
    while pending:
        node, parent = pending.pop()
        if isinstance(node, dict):
            frame = node | {"lineNumber": (count_of(node.get("lineNumber")) or 0) - 1}
            nodes.append(node | {"callFrame": frame, "parent": parent, "children": None})
            pending += [(child, node.get("id")) for child in listed(node.get("children"))]
    return nodes


def _lines_from_ticks(nodes: list[Any], samples: list[Any]) -> list[int]:
    """A whole profile says how often each line of a node ran, but not when. So its samples take turns."""
    counts, turns = Counter(map(key_of, samples)), {}
    for node in nodes:
        positions = listed(member(node, "positionTicks"))
        ticks = [(count_of(member(each, "line")), count_of(member(each, "ticks"))) for each in positions]
        ticks = list(filter(all, ticks))
        if ticks and (count := counts.pop(key := key_of(member(node, "id")), 0)):
            lines, hits = np.array(ticks).T
            spread = np.argsort(
                np.argsort(np.arange(count) * 0.6180339887 % 1)
            )  # The golden ratio mixes best.
            turns[key] = iter(
                lines[np.searchsorted(np.cumsum(hits) / hits.sum(), (spread + 0.5) / count)].tolist()
            )
    return [next(turns[key]) if key in turns else 0 for key in map(key_of, samples)]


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

    def add_whole(self, thread: int, time: int, profile: Any) -> None:
        """It begins at `time` if it does not say when."""
        nodes, samples = _nodes_of(profile), listed(member(profile, "samples"))
        start, deltas = member(profile, "startTime"), member(profile, "timeDeltas")
        if deltas is None and (stamps := listed(member(profile, "timestamps"))):
            start = stamps[0]  # Such a profile's own is in seconds.
            times = map(nanoseconds, stamps if len(stamps) > len(samples) else [start, *stamps])
            deltas = [None if a is None or b is None else (b - a) / 1000 for a, b in pairwise(times)]
        chunk = {"nodes": nodes, "samples": samples}
        data = {"cpuProfile": chunk, "timeDeltas": deltas, "lines": _lines_from_ticks(nodes, samples)}
        key = WHOLE, len(self._parts)
        self._parts += (
            Part(False, time, key, thread, {"startTime": start}),
            Part(True, time, key, thread, data),
        )

    def _define(self, number: int, nodes: list[Any]) -> None:
        """Each becomes the frame `v8 NUMBER ID`. It names its parent, or else its children."""
        named = {key_of(member(node, "id")): node for node in nodes}
        parents = {
            key_of(child): key for key, node in named.items() for child in listed(member(node, "children"))
        }
        for key, node in named.items():
            name, url, line = (
                member(node, "callFrame", each) for each in ("functionName", "url", "lineNumber")
            )
            url = url if isinstance(url, str) else ""
            file = unquote(url.removeprefix("file://")) if url.startswith("file:///") else url
            self.frames[f"v8 {number} {key}"] = {
                "name": name or "(anonymous)",
                "parent": f"v8 {number} {parents.get(key, key_of(member(node, 'parent')))}",
                "hidden": name == _ROOT,
                ORIGIN: ["", "", file, first + 1 if (first := count_of(line, 0)) is not None and file else 0],
            }

    def samples(self) -> Iterator[tuple[int, list[tuple[int, str, int]]]]:
        """Of each chunk: the thread, and the time, frame and weight of each sample."""
        profiles: dict[Hashable, _Profile] = {}
        self._parts.sort(key=lambda part: (part.time, part.is_chunk))
        for number, (is_chunk, time, key, thread, data) in enumerate(self._parts):
            if not is_chunk:
                time = time if (start := nanoseconds(member(data, "startTime"))) is None else start
                profiles[key] = _Profile(number, thread, time, time)
            elif key not in profiles:
                self.unreadable += 1
            elif samples := list(self._chunk(profiles[key], data)):
                yield profiles[key].thread, samples

    def _frame(self, number: int, node: Any, line: Any) -> str:
        key = f"v8 {number} {key_of(node)}"
        if not line or key not in self.frames:
            return key
        if (at_line := f"{key}:{line}") not in self.frames:
            self.frames[at_line] = self.frames[key] | {LINE: line}
        return at_line

    def _chunk(self, profile: _Profile, data: Any) -> Iterator[tuple[int, str, int]]:
        """A sample stands for the time before it."""
        self._define(profile.number, listed(member(data, "cpuProfile", "nodes")))
        nodes, deltas = listed(member(data, "cpuProfile", "samples")), listed(member(data, "timeDeltas"))
        lines = listed(member(data, "lines")) + [0] * len(nodes)
        self.unreadable += abs(len(nodes) - len(deltas))
        for node, delta, line in zip(nodes, map(nanoseconds, deltas), lines, strict=False):
            if delta is None or not EARLIEST < profile.time + delta < LATEST:
                self.unreadable += 1
                continue
            profile.time += delta
            before, profile.latest = profile.latest, max(profile.latest, profile.time)
            yield profile.latest, self._frame(profile.number, node, line), profile.latest - before
