"""The tracks that run beside a thread's calls and samples: its states, its marks, and counters."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from timeloom.formats.base.arrays import FOREVER, Ints, joined, levels_by_bucket
from timeloom.formats.build.backlog import Backlog
from timeloom.formats.build.pyramid import Node, node_shift
from timeloom.formats.build.tracks import REORDERED, SMALL_SHARE, EventTrack, Shared
from timeloom.formats.model import KIND_BITS, LEAVE, NONE, STATE_REGIONS, State
from timeloom.formats.store.schema import EVENT_BLOCK, SAMPLE_BLOCK


class _AsCalls(EventTrack):
    """Storing a series as calls gives it their window totals and their level of detail."""

    def _log(self, times: Ints, codes: Ints) -> None:
        if times.size and (moved := self.backlog.add(times, codes)):
            self._shared.notices[REORDERED] += moved
        while self.backlog.size >= EVENT_BLOCK:
            self.write_block(EVENT_BLOCK)


class MarkTrack(_AsCalls):
    def add(self, times: Ints, regions: Ints) -> None:
        self._log(
            times.repeat(2), np.column_stack([regions << KIND_BITS, np.full(times.size, LEAVE)]).ravel()
        )


class StateTrack(_AsCalls):
    def __init__(self, shared: Shared, index: int) -> None:
        super().__init__(shared, index)
        self._enters = np.array([shared.regions.index(region) << KIND_BITS for region in STATE_REGIONS])
        self._state, self._since = NONE, 0
        self.on_off_cpu: Callable[[Ints, Ints, Ints], None] = lambda *_: (
            None
        )  # Takes starts, ends and states.

    def add(self, times: Ints, states: Ints) -> None:
        before, starts = np.append(self._state, states[:-1]), np.append(self._since, times[:-1])
        self._state, self._since = int(states[-1]), int(times[-1])
        if (off := (before > State.RUNNING) & (times > starts)).any():
            self.on_off_cpu(starts[off], times[off], before[off])
        codes = np.column_stack([np.full(times.size, LEAVE), self._enters[states]])
        wanted = np.column_stack([before != NONE, states != NONE]) & (before != states)[:, None]
        self._log(times.repeat(2)[wanted.ravel()], codes[wanted])

    def finish(self, end: int) -> int:
        self.add(np.array([end]), np.array([NONE]))
        return super().finish(end)


class CounterTrack:
    """Any thread of a process can set its counter, so readings are put in order once they are settled."""

    depth = 1

    def __init__(self, shared: Shared, index: int) -> None:
        self._shared = shared
        self._pyramid = shared.pyramid(index)
        self._unsorted: list[Ints] = []
        self._until_sorting = SAMPLE_BLOCK
        self._sorted = Backlog(2)
        self.count = 0

    def add(self, times: Ints, values: NDArray[np.float64], settled: int) -> None:
        self._unsorted.append(np.array([times, values.view(np.int64)]))
        self._until_sorting -= times.size
        if self._until_sorting <= 0:
            self._sort(settled)

    def _sort(self, settled: int) -> None:
        rows = joined(self._unsorted, 2)
        rows = rows[:, np.argsort(rows[0], kind="stable")]
        ready = int(np.searchsorted(rows[0], settled))
        self._unsorted = [rows[:, ready:]]
        self._until_sorting = max(SAMPLE_BLOCK, rows.shape[1] - ready)
        if ready and (moved := self._sorted.add(*rows[:, :ready])):
            self._shared.notices[REORDERED] += moved
        while self._sorted.size >= SAMPLE_BLOCK:
            self._write_block(SAMPLE_BLOCK)

    def _write_block(self, count: int) -> None:
        times, values = self._sorted.take(count)
        start, end = int(times[0]), int(times[-1])
        levels = levels_by_bucket(np.array([times, values, values, values]), node_shift(start, end))
        first = self._shared.store.append("readings", np.array([np.diff(times, prepend=start), values]))
        self._pyramid.add(
            Node(start, end, count, {"levels": levels}, first), raw=count < SAMPLE_BLOCK // SMALL_SHARE
        )
        self.count += count

    def finish(self) -> None:
        self._sort(FOREVER)
        if self._sorted.size:
            self._write_block(self._sorted.size)
