"""The probe's clock against the trace's. The TSC can step either way, as when the machine is suspended."""

import statistics
from collections import deque
from dataclasses import dataclass

import numpy as np

from timeloom.formats.base.arrays import Ints
from timeloom.formats.model import Notice
from timeloom.formats.spool.blocks import BadBlock

_MOST_POINTS = 4096
_MOST_ERAS = 256
_DRIFT = 0.12  # NTP may change the pace of the trace's clock by a tenth.
_SHORTEST_NS = 100_000  # Readings that are nearer than this do not give a pace.
_SMALLEST_STEP_NS = 1_000_000

STEPPED = Notice(
    "clock-stepped", "Steps of the CPU's clock, as after a suspend, that were taken out: {count}."
)
STOOD_STILL = Notice(
    "clock-stood-still",
    "The CPU's clock stepped back, and the times of calls after that are missing; their counts are right."
    " Record with TIMELOOM_CLOCK=monotonic.",
    missing=True,
)


@dataclass(slots=True)
class _Era:
    """A stretch in which the probe's ticks rose."""

    first: int
    last: int
    shift: int  # Puts its ticks after those of all earlier eras.


class Clock:
    """`ticks` and `times` are the points between which times are interpolated.

    Their ticks are shifted, and always rise. At a step, the lines before and after it each go on through the
    whole interval in which it fell. Old points are thinned, since few events need them.
    """

    def __init__(self) -> None:
        self._points = np.zeros((3, _MOST_POINTS), np.int64)  # The last row marks those of steps.
        self.ticks, self.times = self._points[:2, :0]
        self.steps = 0
        self.stood_still = False
        self._eras: list[_Era] = []
        self._era_readings = 0
        self._paces = deque[float](maxlen=9)  # Of the latest intervals, in ticks a ns.
        self._steady_ticks = self._steady_ns = 0  # The sums of the intervals that had no step.

    def add(self, ticks: int, time: int) -> None:
        if not self._eras:
            self._eras.append(_Era(ticks, ticks, 0))
            self._append(ticks, time)
            return
        era, before = self._eras[-1], int(self.times[-1])
        passed, ns = ticks - era.last, time - before
        if ns < 0 or not passed:
            return
        if passed > 0 and ns >= _SHORTEST_NS:
            self._learn(passed, ns)
        pace = 1 / self.tick_ns if self._steady_ns else 0
        due, least = max(1, round(ns * pace)), _SMALLEST_STEP_NS * pace
        if passed < 0:
            if -passed < least:
                return  # Two CPUs differ by that much.
            self._append_step(2 * due + round(least) + 1, due, time)
            self._eras.append(_Era(ticks - due, ticks, int(self.ticks[-1]) - ticks))
            del self._eras[:-_MOST_ERAS]
            era.last += due
            self._era_readings = 0
        elif pace and passed > 2 * due + least:
            self._append_step(passed, due, time)
        else:
            self.steps += bool(pace) and abs(passed - due) > _DRIFT * due + least
            self._append(ticks + era.shift, time)
        self._eras[-1].last = ticks
        self._era_readings += 1

    def _learn(self, passed: int, ns: int) -> None:
        """Most intervals have no step. If the very first had one, later ones outvote it."""
        self._paces.append(passed / ns)
        usual = statistics.median_low(self._paces)
        if abs(self._steady_ticks - usual * self._steady_ns) > _DRIFT * usual * self._steady_ns:
            self._steady_ticks = self._steady_ns = 0
        if abs(passed - usual * ns) <= _DRIFT * usual * ns:
            self._steady_ticks += passed
            self._steady_ns += ns

    def _append_step(self, passed: int, due: int, time: int) -> None:
        start, before = int(self.ticks[-1]), int(self.times[-1])
        self._points[2, len(self.ticks) - 1] = True
        for ticks, at in (start + due, time), (start + passed - due, before), (start + passed, time):
            self._append(ticks, at, of_step=True)
        self.steps += 1

    def _append(self, ticks: int, time: int, of_step: bool = False) -> None:
        if ticks >= 1 << 63:
            raise BadBlock
        count = len(self.ticks)
        if count == _MOST_POINTS:
            kept = self._points[2] != 0
            kept[: np.searchsorted(np.cumsum(kept), kept.sum() - _MOST_POINTS // 4)] = False
            kept[::2] = kept[-1] = True
            count = int(kept.sum())
            self._points[:, :count] = self._points[:, kept]
        self._points[:, count] = ticks, time, of_step
        self.ticks, self.times = self._points[:2, : count + 1]

    @property
    def tick_ns(self) -> float:
        if self._steady_ns:
            return self._steady_ns / self._steady_ticks
        return float((self.times[-1] - self.times[0]) / (self.ticks[-1] - self.ticks[0]))

    def _shifted(self, ticks: Ints) -> Ints:
        """Each belongs to the era that is nearest, and of several to the latest."""
        if len(self._eras) == 1:
            return ticks
        firsts, lasts, shifts = np.array([(era.first, era.last, era.shift) for era in self._eras[::-1]]).T
        distances = np.maximum(firsts - ticks[..., None], ticks[..., None] - lasts).clip(0)
        shifted: Ints = ticks + shifts[distances.argmin(axis=-1)]
        return shifted

    def _is_ahead(self, ticks: int) -> bool:
        return len(self._eras) > 1 and (ticks - self._eras[-1].last) * self.tick_ns > _SMALLEST_STEP_NS

    def check_moves(self, ticks: int) -> None:
        """For the ticks of a thread's newest event. A recorder may have kept those from ever falling."""
        self.stood_still |= self._era_readings > 2 and self._is_ahead(ticks)

    def start_of_block(self, ticks: int) -> int:
        """The shifted ticks from which those of the events since the last reading are counted."""
        if len(self._eras) == 1:
            return ticks
        self.check_moves(ticks)
        if not self._is_ahead(ticks):
            return min(ticks + self._eras[-1].shift, (1 << 63) - 1)
        return int(self.ticks[-2] if self._era_readings > 2 else self._shifted(np.array(ticks)))

    def time_of_shifted(self, ticks: int) -> int:
        return int(self._interpolated(np.array([ticks]))[0])

    def _interpolated(self, shifted: Ints) -> Ints:
        # Ticks since boot can be too large for a float to hold exactly.
        times: Ints = np.interp(shifted - self.ticks[0], self.ticks - self.ticks[0], self.times).astype(
            np.int64
        )
        return times.clip(0)

    def times_of(self, ticks: Ints) -> Ints:
        return self._interpolated(self._shifted(ticks))

    def time(self, ticks: int) -> int:
        return int(self.times_of(np.array([ticks]))[0])

    def moment(self, ticks: int) -> tuple[int, int]:
        """These ticks with their time, which is best found while they are recent."""
        return ticks, self.time(ticks)

    def excess(self, start: tuple[int, int], end: tuple[int, int]) -> int:
        """The ticks that steps added between two moments. It is negative for steps back."""
        if not self.steps or not self.tick_ns:
            return 0
        ns = end[1] - start[1]
        excess = end[0] - start[0] - round(ns / self.tick_ns)
        return excess if abs(excess) * self.tick_ns > _SMALLEST_STEP_NS + abs(ns) / 1000 else 0
