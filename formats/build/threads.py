"""Keeping a thread's events and samples in step, so that each sample meets the regions open at its time.

So does each stretch in which the thread was off the CPU.
"""

from collections.abc import Callable

import numpy as np

from timeloom.formats.base.arrays import FOREVER, Ints, sum_by_key
from timeloom.formats.build.backlog import Backlog
from timeloom.formats.build.counts import SpanTrack
from timeloom.formats.build.series import CounterTrack, StateTrack
from timeloom.formats.build.tracks import EventTrack, SampleTrack, Shared
from timeloom.formats.build.weave import weave
from timeloom.formats.model import LEAVE, NONE, SLOW_CALL, Notice, State, TrackKind, Transfer, TransferKind
from timeloom.formats.store.schema import EVENT_BLOCK, SAMPLE_BLOCK, Amounts, Samples

LATE = Notice("late_samples", "Samples that came too late to be placed under their open regions: {count}.")

_SUMMED_BITS = 20  # About 1 ms.
_NOTHING = np.empty(0, np.int64)


class ThreadTracks:
    """A block of events is written only after the samples within it have been woven."""

    def __init__(self, shared: Shared, thread: int, off_cpu: Callable[[], SpanTrack]) -> None:
        self._shared, self._thread = shared, thread
        self._off_cpu = off_cpu
        self._stretches = Backlog(4)  # Off the CPU: the middle, start, end and TransferKind.
        self.events: EventTrack | None = None
        self.samples: list[SampleTrack] = []
        self._series: list[EventTrack] = []  # States and marks.
        self._others: list[CounterTrack | SpanTrack] = []

    def adopt(self, kind: TrackKind, track: EventTrack | SampleTrack | CounterTrack | SpanTrack) -> None:
        if isinstance(track, SampleTrack):
            self.samples.append(track)
        elif not isinstance(track, EventTrack):
            self._others.append(track)
        elif kind == TrackKind.REGIONS:
            self.events, track.moments, track.found = track, self._stretches, self._place_stretches
        else:
            self._series.append(track)
            if isinstance(track, StateTrack):
                track.on_off_cpu = self._add_stretches

    def _add_stretches(self, starts: Ints, ends: Ints, states: Ints) -> None:
        kinds = np.where(ends - starts < SLOW_CALL, TransferKind.INTERRUPTED, TransferKind.PREEMPTED)
        kinds[states == State.BLOCKED] = TransferKind.OFF_CPU
        self._stretches.add((starts + ends) // 2, starts, ends, kinds)

    def _place_stretches(self, stretches: tuple[Ints, ...], calls: Ints) -> None:
        """What lies outside all calls follows from the states alone."""
        if not (inside := calls[1] != NONE).any():
            return
        _, starts, ends, kinds = (column[inside] for column in stretches)
        paths, regions = calls[:, inside]
        _, firsts, places = np.unique((paths << 32 | regions) << 3 | kinds, True, True)
        distinct = zip(*(column[firsts].tolist() for column in (kinds, paths, regions)), strict=True)
        transfers = np.array([self._shared.writer.transfer(Transfer(*each)) for each in distinct])
        # A thread that yields the CPU in a loop is preempted every few µs, so brief stretches are summed.
        brief = kinds == TransferKind.INTERRUPTED
        keys = np.where(brief, ends >> _SUMMED_BITS, -1 - np.arange(ends.size)), transfers[places]
        table = sum_by_key(np.array([*keys, ends - starts, ends, FOREVER - starts]), keys=2, maxima=2)
        _, transfers, amounts, ends, firsts = table[:, np.argsort(table[3], kind="stable")]
        self._off_cpu().add(
            Amounts.of(time=ends, span=ends - (FOREVER - firsts), transfer=transfers, amount=amounts)
        )

    @property
    def waiting(self) -> int:
        tracks = self.events, *self._series, *self.samples
        return self._stretches.size + sum(track.backlog.size for track in tracks if track)

    @property
    def due(self) -> bool:
        """Whether a whole block is waiting."""
        if self.events and self.events.backlog.size >= EVENT_BLOCK:
            return True
        return any(track.backlog.size >= SAMPLE_BLOCK for track in self.samples)

    def _woven(self, times: Ints, stacks: Ints, events: EventTrack | None) -> tuple[Ints, Ints, Ints, Ints]:
        shared = self._shared
        logged: tuple[Ints, ...] = _NOTHING, _NOTHING
        if events:
            logged = events.backlog.peek(events.backlog.before(int(times[-1]) + 1))
        opened = events.opened if events else _NOTHING
        if self._thread in shared.teams.workers:
            depths = opened.size + np.append(0, np.cumsum(1 - 2 * (logged[1] & LEAVE)))
            open_calls = depths[np.searchsorted(logged[0], times, "right")]
            stacks = shared.teams.hung(self._thread, times, stacks, open_calls)
        table = shared.writer.regions
        return weave(logged, opened, times, stacks, shared.unwound, table.all_roles(), table.functions())

    def weave_forks(self, time: int) -> None:
        """Those before `time`. No block of events from after them may have been written."""
        forks = self._shared.teams.forks[self._thread]
        while count := min(SAMPLE_BLOCK, forks.before(time)):
            times, stacks, levels = forks.take(count)
            woven = self._shared.unwound.intern(*self._woven(times, stacks, self.events)[:2])
            self._shared.teams.add_woven(self._thread, times, woven, levels)

    def _weave(self, track: SampleTrack, count: int, events: EventTrack | None) -> None:
        for done in range(0, count, SAMPLE_BLOCK):
            times, values, stacks, locations = track.backlog.take(min(SAMPLE_BLOCK, count - done))
            regions, offsets, depths, below = self._woven(times, stacks, events)
            woven = self._shared.stacks.intern(regions, offsets)
            track.add_woven(
                Samples.of(
                    time=times, stack=woven, value=values, depth=depths, below=below, location=locations
                )
            )

    def weave_before(self, time: int) -> None:
        for track in self.samples:
            if self.events and (late := track.backlog.before(self.events.end)):
                self._shared.writer.note(LATE, late)
                self._weave(track, late, None)
            self._weave(track, track.backlog.before(time), self.events)

    def advance(self, settled: int, everything: bool = False) -> None:
        """Write the whole blocks before `settled`; with `everything`, a last short one too."""
        for track in self._series if everything else ():
            if track.backlog.size:
                track.write_block(track.backlog.size)
        if self.events:
            ready = self.events.backlog.before(settled)
            while ready >= (1 if everything else EVENT_BLOCK):
                count = min(ready, EVENT_BLOCK)
                if self.samples:
                    self.weave_before(int(self.events.backlog.peek(count)[0][-1]))
                self.events.write_block(count)
                ready -= count
            if self.events.backlog.size < EVENT_BLOCK // 8:
                self.events.backlog.compact()
            if everything:
                self.events.answer_before(settled)
        elif everything or self._stretches.size >= SAMPLE_BLOCK:
            self._stretches.take(self._stretches.before(settled))
        if everything or any(track.backlog.size >= SAMPLE_BLOCK for track in self.samples):
            self.weave_before(settled)

    def finish(self, end: int) -> int:
        """Returns how many calls never returned."""
        self.advance(FOREVER)
        self.weave_before(FOREVER)
        for track in self.samples:
            track.finish()
        for series in self._series:
            series.finish(end)
        unfinished = self.events.finish(end) if self.events else 0
        for other in self._others:
            other.finish()
        self.events, self._series = None, []  # They refer back to this, which would keep all of it for long.
        return unfinished
