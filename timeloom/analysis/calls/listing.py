"""Single calls, as people and scripts are given them."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cache, lru_cache
from typing import Any

import numpy as np

from timeloom.analysis.calls.explaining import Explained
from timeloom.formats.base.arrays import Ints
from timeloom.formats.model import NONE
from timeloom.formats.query.arguments import parsed
from timeloom.formats.query.occurrences import CALLED, CUT_SHORT, START, TRACK
from timeloom.formats.query.trace import Trace

_BATCH = 1 << 14


@dataclass(slots=True)
class Child:
    name: str
    inclusive: int
    basis: str = "exact"  # Also that of its caller's exclusive time.


@dataclass(slots=True)
class Call:
    """Times are ns. The three states are None where the trace does not know them.

    With `suspended`, they make up the duration.
    """

    start: int
    duration: int
    host: str
    pid: int
    tid: int | None
    running: int | None
    blocked: int | None
    preempted: int | None
    unfinished: bool
    exclusive: int
    child: Child | None  # The callee that took the most time.
    suspended: int = 0  # At an await or a greenlet's switch, while its thread did other things.
    name: str = ""
    path: tuple[str, ...] = ()  # From the outermost logged caller to itself.
    wall_clock: str | None = None  # Of its start.
    args: dict[str, Any] = field(default_factory=dict)


@lru_cache(maxsize=1 << 12)
def _second(second: int) -> tuple[str, str]:
    text = datetime.fromtimestamp(second, UTC).astimezone().isoformat()
    return text[:19], text[19:]


def wall_clocks(trace: Trace, times: Ints) -> list[str | None]:
    """ISO 8601, in the reader's time zone. A merged trace cannot say which of its parts had no date."""
    started = trace.run.started
    if not started or any(notice.name == "undated_inputs" for notice in trace.notices):
        return [None] * times.size
    _second.cache_clear()  # The zone may have changed.
    seconds, micros = np.divmod((times + started % 10**9) // 1000, 10**6)
    parts = map(_second, (seconds + started // 10**9).tolist())
    return [f"{day}.{micro:06}{zone}" for (day, zone), micro in zip(parts, micros.tolist(), strict=True)]


def arguments(trace: Trace, strings: Ints) -> list[dict[str, Any]]:
    """For each call, from the strings of its enter and of its leave."""
    rows = np.unique(strings[strings != NONE])
    objects = {
        row: parsed(trace, text) for row, text in zip(rows.tolist(), trace.store.strings(rows), strict=True)
    }
    objects[NONE] = {}
    return [objects[enter] | objects[leave] for enter, leave in zip(*strings.tolist(), strict=True)]


def _or_none(figures: Ints) -> list[int | None]:
    found: list[int | None] = np.where(figures == NONE, None, figures).tolist()  # type: ignore[call-overload]
    return found


def listed(trace: Trace, explained: Explained) -> Iterator[Call]:
    """They are made as they are asked for, so that a million can be printed without being held."""
    names = [region.name for region in trace.regions]

    @cache
    def path(number: int) -> tuple[str, ...]:
        return tuple(names[region] for region in explained.known.regions_of(number))

    @cache
    def who(track: int) -> tuple[str, int, int | None]:
        thread = trace.threads[trace.tracks[track].thread]
        return thread.host, thread.pid, (thread if thread.owner is None else trace.threads[thread.owner]).tid

    for first in range(0, explained.durations.size, _BATCH):
        part = slice(first, first + _BATCH)
        calls = explained.calls[:, part]
        callees = zip(
            *(
                column[part].tolist()
                for column in (explained.callee, explained.callee_time, explained.estimated)
            ),
            strict=True,
        )
        yield from map(
            Call,
            calls[START].tolist(),
            explained.durations[part].tolist(),
            *zip(*map(who, calls[TRACK].tolist()), strict=True),
            *map(_or_none, explained.states[:, part]),
            (calls[CUT_SHORT] != 0).tolist(),
            explained.exclusive[part].tolist(),
            (
                None if callee == NONE else Child(names[callee], time, "estimated" if rough else "exact")
                for callee, time, rough in callees
            ),
            explained.suspended[part].tolist(),
            map(names.__getitem__, calls[CALLED].tolist()),
            map(path, explained.paths[part].tolist()),
            wall_clocks(trace, calls[START]),
            arguments(trace, explained.strings[:, part]),
        )
