"""What a critical path tells. Times are in ns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from operator import eq
from typing import NamedTuple, overload

from timeloom.analysis.activity import Who
from timeloom.formats.base.arrays import Ints

_BATCH = 10_000  # Steps.


@dataclass(slots=True)
class Row:
    """A function's or a process's time on the path. `blocked` and `preempted` are parts of `on_path`."""

    name: str
    on_path: int
    inclusive: int  # With all that it calls.
    blocked: int
    preempted: int
    total: int  # On all threads, on the path or not, without its waits for other threads.
    basis: str


@dataclass(slots=True)
class Gain:
    """What it would gain if `name` alone took the share `faster` less time."""

    name: str
    faster: float
    gain: int
    predicted: int
    at_most: int | None = None  # Where waits with no known cause could make the gain much larger.


class Step(NamedTuple):
    """A stretch of the path on one thread. `name` had most of it."""

    start: int
    duration: int
    pid: int
    tid: int | None
    name: str
    thread: str  # As people know it.
    after: str | None  # What brought the path to this thread, such as `lock`. None if it was here already.


class Steps(Sequence[Step]):
    """In time order. A million of them take no memory until they are read."""

    def __init__(
        self, rows: Ints, names: list[str], threads: dict[int, Who], causes: list[str | None]
    ) -> None:
        """`rows` has each one's start, duration, thread, name and cause, the last three as indices."""
        self.rows, self._names, self._causes = rows, names, causes
        self._threads = {index: (each.pid, each.tid, str(each)) for index, each in threads.items()}

    def __len__(self) -> int:
        return int(self.rows.shape[1])

    def _step(self, start: int, duration: int, thread: int, name: int, cause: int) -> Step:
        pid, tid, label = self._threads[thread]
        return Step(start, duration, pid, tid, self._names[name], label, self._causes[cause])

    @overload
    def __getitem__(self, place: int) -> Step: ...
    @overload
    def __getitem__(self, place: slice) -> list[Step]: ...
    def __getitem__(self, place: int | slice) -> Step | list[Step]:
        if isinstance(place, slice):
            return list(map(self._step, *self.rows[:, place].tolist()))
        return self._step(*self.rows[:, place].tolist())

    def __iter__(self) -> Iterator[Step]:
        for first in range(0, len(self), _BATCH):
            yield from self[first : first + _BATCH]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and len(self) == len(other) and all(map(eq, self, other))

    def __repr__(self) -> str:
        return f"<{len(self):,} steps>"


@dataclass(slots=True)
class CriticalPath:
    """`predicted` is the duration under `what_if`, and None without one. `gains` ranks single changes."""

    start: int
    duration: int
    predicted: int | None
    basis: str
    call: str | None
    what_if: dict[str, float]
    cores: int | None  # None where they never ran short.
    unexplained: int
    warnings: list[str]
    rows: list[Row] = field(repr=False)
    gains: list[Gain] = field(repr=False)
    steps: Steps = field(repr=False)
