"""The tracks that run beside a thread's calls and samples: its states, its marks, and counters."""

from collections.abc import Callable

import numpy as np

from timeloom.formats.base.arrays import FOREVER, Ints
from timeloom.formats.build.backlog import Backlog
from timeloom.formats.build.pyramid import Node, node_shift
from timeloom.formats.build.tracks import REORDERED, BlockTrack, EventTrack, Shared
from timeloom.formats.model import KIND_BITS, LEAVE, NONE, STATE_REGIONS, State
from timeloom.formats.query.summaries import as_levels, levels_by_bucket
from timeloom.formats.store.schema import EVENT_BLOCK, SAMPLE_BLOCK, Readings


class _AsCalls(EventTrack):
    """Storing a series as calls gives it their window totals and their level of detail."""

    def _log(self, times: Ints, codes: Ints, strings: Ints | None = None) -> None:
        if times.size:
            self.add(times, codes, strings)
        while self.backlog.size >= EVENT_BLOCK:
            self.write_block(EVENT_BLOCK)


class MarkTrack(_AsCalls):
    def add_marks(self, times: Ints, regions: Ints, strings: Ints | None) -> None:
        def pairs(enters: Ints, leave: int) -> Ints:
            return np.column_stack([enters, np.full(times.size, leave)]).ravel()

        arguments = None if strings is None else pairs(strings, NONE)
        self._log(times.repeat(2), pairs(regions << KIND_BITS, LEAVE), arguments)


class StateTrack(_AsCalls):
    def __init__(self, shared: Shared, index: int) -> None:
        super().__init__(shared, index)
        self._enters = np.array([shared.writer.region(region) << KIND_BITS for region in STATE_REGIONS])
        self._state, self._since = NONE, 0
        # It takes starts, ends and states.
        self.on_off_cpu: Callable[[Ints, Ints, Ints], None] = lambda *_: None

    def add_states(self, times: Ints, states: Ints) -> None:
        before, starts = np.append(self._state, states[:-1]), np.append(self._since, times[:-1])
        self._state, self._since = int(states[-1]), int(times[-1])
        if (off := (before > State.RUNNING) & (times > starts)).any():
            self.on_off_cpu(starts[off], times[off], before[off])
        codes = np.column_stack([np.full(times.size, LEAVE), self._enters[states]])
        wanted = np.column_stack([before != NONE, states != NONE]) & (before != states)[:, None]
        self._log(times.repeat(2)[wanted.ravel()], codes[wanted])

    def finish(self, end: int) -> int:
        self.add_states(np.array([end]), np.array([NONE]))
        return super().finish(end)


class CounterTrack(BlockTrack):
    """Any thread of a process can set its counter, so readings are put in order once they are settled."""

    depth = 1

    def __init__(self, shared: Shared, index: int) -> None:
        super().__init__(shared, index)
        self._unsorted: list[Readings] = []
        self._until_sorting = SAMPLE_BLOCK
        self._sorted = Backlog(len(Readings.numbers))

    def add(self, rows: Readings, settled: int) -> None:
        self._unsorted.append(rows)
        self._until_sorting -= len(rows)
        if self._until_sorting <= 0:
            self._sort(settled)

    def _sort(self, settled: int) -> None:
        rows = Readings.joined(self._unsorted)
        rows = rows.where(np.argsort(rows.time, kind="stable"))
        ready = int(np.searchsorted(rows.time, settled))
        self._unsorted = [rows.where(slice(ready, None))]
        self._until_sorting = max(SAMPLE_BLOCK, len(rows) - ready)
        if ready:
            self._writer.note(REORDERED, self._sorted.add(*rows.where(slice(ready)).matrix))
        while self._sorted.size >= SAMPLE_BLOCK:
            self._write_block(SAMPLE_BLOCK)

    def _write_block(self, count: int) -> None:
        rows = Readings(np.array(self._sorted.take(count)))
        start, end = int(rows.time[0]), int(rows.time[-1])
        levels = levels_by_bucket(as_levels(rows), node_shift(start, end))
        self._add_block(rows, Node(start, end, [levels]), SAMPLE_BLOCK)
        self.count += count

    def finish(self) -> None:
        self._sort(FOREVER)
        if self._sorted.size:
            self._write_block(self._sorted.size)
