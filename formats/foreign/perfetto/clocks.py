"""Putting the times of several clocks on the trace's own, by the file's snapshots of them."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import permutations
from typing import Any

import numpy as np

from timeloom.formats.base.arrays import Ints
from timeloom.formats.foreign.perfetto.messages import BOOTTIME, REALTIME

_OF_SEQUENCE = range(64, 128)
_MOST_CLOCKS = 16  # Of one snapshot. Real ones have under ten.


@dataclass
class SequenceClock:
    """It read `reading` ns when the global clock `base` read `base_reading`."""

    unit: int
    incremental: bool
    reading: int
    base: int
    base_reading: int
    latest: int

    def on_base(self, times: Ints) -> Ints:
        times = times * self.unit
        if self.incremental:
            times = np.cumsum(times) + self.latest
            self.latest = int(times[-1])
        found: Ints = times - self.reading + self.base_reading
        return found


def _unit(clock: Any) -> int:
    return max(1, int(clock.unit_multiplier_ns))


def _reading(clock: Any) -> int:
    return int(clock.timestamp) * _unit(clock) % 2**63


def sequence_clocks(snapshot: Any) -> dict[int, SequenceClock]:
    shared = [clock for clock in snapshot.clocks if clock.clock_id not in _OF_SEQUENCE]
    base = max(shared, key=lambda clock: clock.clock_id == BOOTTIME, default=None)
    return {
        clock.clock_id: SequenceClock(
            _unit(clock),
            clock.is_incremental,
            reading := _reading(clock),
            base.clock_id if base else 0,
            _reading(base) if base else reading,
            reading,
        )
        for clock in snapshot.clocks
        if clock.clock_id in _OF_SEQUENCE
    }


class Clocks:
    """The global ones. Clock 0 is the trace's. All snapshots are added before any time is converted."""

    def __init__(self) -> None:
        self._primary = 0
        self._units: dict[int, int] = {}
        self._pairs: dict[int, dict[int, list[tuple[int, int]]]] = defaultdict(lambda: defaultdict(list))
        self._steps: dict[int, tuple[int, Ints]] = {}  # Towards the trace's clock: the next, and readings.

    def add(self, snapshot: Any) -> None:
        self._primary = self._primary or snapshot.primary_trace_clock
        clocks = [clock for clock in snapshot.clocks[:_MOST_CLOCKS] if clock.clock_id not in _OF_SEQUENCE]
        self._units |= {clock.clock_id: _unit(clock) for clock in clocks}
        for one, other in permutations([(clock.clock_id, _reading(clock)) for clock in clocks], 2):
            self._pairs[other[0]][one[0]].append((one[1], other[1]))

    def finish(self) -> None:
        reached = [self._primary or BOOTTIME]
        self._primary = reached[0]
        for nearer in reached:
            for clock, readings in self._pairs.pop(nearer, {}).items():
                if clock not in self._steps and clock != self._primary:
                    self._steps[clock] = nearer, np.array(sorted(readings)).T
                    reached.append(clock)

    def relates(self, clock: int) -> bool:
        return clock in (0, self._primary) or clock in self._steps

    def in_ns(self, clock: int, times: Ints) -> Ints:
        return times * self._units.get(clock, 1)

    def converted(self, clock: int, times: Ints) -> Ints:
        """From ns. Each time goes by the last snapshot before it. Those of an unrelated clock stay."""
        while clock in self._steps:
            clock, (own, nearer) = self._steps[clock]
            times = times + (nearer - own)[(np.searchsorted(own, times, "right") - 1).clip(0)]
        return times

    def wall_clock(self, time: int) -> int | None:
        """In ns since 1970."""
        if not self.relates(REALTIME):
            return None
        return time - int(self.converted(REALTIME, np.zeros(1, np.int64))[0])
