"""CPU time for samples that cycles trigger, so that they compare with a clock's and fit on a timeline."""

from typing import NamedTuple

import numpy as np

from timeloom.formats.base.arrays import Ints
from timeloom.formats.build.builder import Builder
from timeloom.formats.model import CPU_TIME, Metric

_REMEMBERED = 64  # Samples of each thread. A core changes its speed, so older ones are forgotten.


class Samples(NamedTuple):
    """Some of one thread's."""

    thread: int
    times: Ints
    values: Ints
    stacks: Ints
    locations: Ints


def pace(ran: Ints, cycles: Ints) -> float:
    """The ns of a cycle, from the time that a thread ran before each sample. 0 if that is unknown.

    It is a median, since some of that time may be the kernel's, whose cycles were not counted. It is
    weighted, since a new thread's first samples come after very few cycles.
    """
    ran, cycles = np.array([ran, cycles])[:, (ran > 0) & (cycles > 0)]
    if not ran.size:
        return 0
    order = np.argsort(ran / cycles)
    middle = order[np.searchsorted(np.cumsum(cycles[order]), cycles.sum() / 2)]
    return float(min(ran[middle] / cycles[middle], ran.sum() / cycles.sum()))


class CpuTime:
    """`event` is the name of the cycles. Its privilege levels carry over."""

    def __init__(self, builder: Builder, event: str) -> None:
        levels = "".join(level for level in "uk" if level in event.partition(":")[2])
        self._builder = builder
        self._metric = builder.metric(Metric(f"{CPU_TIME}:{levels}".rstrip(":"), "ns", "sampled"))
        self._recent: dict[int, tuple[int, Ints]] = {}  # By thread: its running time, and rows for `pace`.
        self._latest = 0.0
        self.total = 0
        self._held: list[Samples] = []  # From before any pace was known.

    def forget(self, thread: int) -> None:
        self._recent.pop(thread, None)
        self._held = [samples for samples in self._held if samples.thread != thread]

    def add(self, samples: Samples, ran: Ints) -> None:
        """`ran` is for how long the thread had run in all at each sample."""
        before, rows = self._recent.get(samples.thread, (0, np.zeros((2, 0), np.int64)))
        rows = np.hstack([rows, [np.diff(ran, prepend=before), samples.values]])
        self._recent[samples.thread] = int(ran[-1]), rows[:, -_REMEMBERED:]
        self._latest = pace(*rows[:, -max(_REMEMBERED, ran.size) :]) or self._latest
        self._held.append(samples)
        while self._latest and self._held:
            thread, times, values, *places = self._held.pop(0)
            ns = np.rint(values * self._latest).astype(np.int64).clip(1)
            self.total += int(ns.sum())
            self._builder.add_samples(thread, self._metric, times, ns, *places)
