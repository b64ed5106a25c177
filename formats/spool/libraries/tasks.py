"""Lanes of tasks, from the notes that recorder/native/python/task_notes.h lists.

A task is the calls that are suspended together: a chain of coroutines, or a greenlet's stack. It keeps one
lane from its start to its finish, and takes the first of its thread's that was free by then.
"""

from dataclasses import dataclass, field
from itertools import chain

import numpy as np
from sortedcontainers import SortedDict

from timeloom.formats.base.arrays import FOREVER, Ints, joined
from timeloom.formats.base.c_enums import enums
from timeloom.formats.model import (
    INHERIT,
    KIND_BITS,
    LEAVE,
    NONE,
    SUSPENDED,
    UNFINISHED,
    Counter,
    Lane,
    LaneKind,
    async_time,
)
from timeloom.formats.spool.argument_texts import json_objects
from timeloom.formats.spool.arguments import TASK_ARGUMENT
from timeloom.formats.spool.blocks import BadBlock
from timeloom.formats.spool.libraries.event_loops import EventLoops, Note
from timeloom.formats.spool.notes import Context

_NOTES = enums("python/task_notes.h", NOTES_OF_TASKS=0).enum("task_note")
_BEGAN, _MOVED, _ADOPTED, _SUSPENDED, _RESUMED, _ENDED, _DROPPED = map(int, _NOTES)
_RAN = int(Note.RAN)
_COLUMNS = 7  # Time, kind, thread and four values.
_PATIENCE_NS = 1_000_000_000  # For the callers of a suspended call, whose notes mostly follow within a µs.
_FEW_LANES, _EVENTS_A_LANE = 64, 32  # With more lanes, events are passed on only in such batches.


@dataclass(slots=True, eq=False)
class _Lane:
    index: int  # Among the trace's threads.
    owner: int
    opened: list[int] = field(default_factory=list)  # Ids of calls.
    suspended: bool = False
    latest: int = 0
    events: list[int] = field(default_factory=list)  # Times and codes by turns, not yet in the builder.
    texts: dict[int, str] = field(default_factory=dict)  # The arguments of some of those, by their place.


@dataclass(slots=True)
class _Thread:
    free: "SortedDict[int, _Lane]" = field(default_factory=SortedDict)
    lanes: list[_Lane] = field(default_factory=list)
    # The calls of a suspension whose outermost is not yet known: id, code and start, innermost first.
    begun: list[tuple[int, int, int]] = field(default_factory=list)
    begun_at: int = 0


def _add_text(texts: dict[int, str], key: int, text: str) -> None:
    """Two JSON objects become one."""
    texts[key] = f"{texts[key][:-1]},{text[1:]}" if key in texts else text


class _Process:
    """Ids are the process's, as any thread may resume a coroutine."""

    def __init__(self, context: Context, main_thread: int) -> None:
        self._context, self._builder, self._main_thread = context, context.builder, main_thread
        self._suspended = self._builder.region(SUSPENDED) << KIND_BITS
        self._threads: dict[int, _Thread] = {}
        self._lanes: dict[int, _Lane] = {}  # By the id of each open call.
        self._pending: dict[int, int] = {}  # For the ids in `begun`, their thread.
        self._texts: dict[int, str] = {}  # By id, the arguments that go to a call's next event.
        self._touched: dict[_Lane, None] = {}
        self._unwritten = self._alive = self._latest = 0
        self._readings: list[tuple[int, int]] = []
        self._loops = EventLoops(self._builder)

    def _log(self, lane: _Lane, time: int, code: int, call: int = NONE) -> None:
        if time > lane.latest:
            lane.latest = time
        if call in self._texts:
            lane.texts[len(lane.events) // 2] = self._texts.pop(call)
        lane.events += lane.latest, code
        self._touched[lane] = None
        self._unwritten += 1

    def _set_suspended(self, lane: _Lane, time: int, suspended: bool) -> None:
        if lane.suspended != suspended:
            lane.suspended = suspended
            self._log(lane, time, self._suspended if suspended else LEAVE)

    def _count(self, change: int) -> None:
        self._alive += change
        self._readings.append((self._latest, self._alive))

    def _take_lane(self, owner: int, start: int) -> _Lane:
        thread, builder = self._threads[owner], self._builder
        self._count(1)
        for index, lane in thread.free.items():
            if lane.latest <= start:
                del thread.free[index]
                return lane
        index = builder.new_thread(builder.threads[owner].process, None, Lane(LaneKind.ASYNC, owner))
        thread.lanes.append(_Lane(index, owner))
        builder.threads[index].name = f"tasks {len(thread.lanes)}"
        return thread.lanes[-1]

    def _close_above(self, lane: _Lane, depth: int, time: int, code: int = UNFINISHED) -> None:
        self._set_suspended(lane, time, False)
        while len(lane.opened) > depth:
            del self._lanes[call := lane.opened.pop()]
            self._log(lane, time, code, call)
        if not depth:
            self._threads[lane.owner].free[lane.index] = lane
            self._count(-1)

    @staticmethod
    def _depth(lane: _Lane, call: int) -> int:
        return len(lane.opened) - 1 if lane.opened[-1] == call else lane.opened.index(call)

    def _place(self, owner: int, caller: int = 0, suspended: bool = True) -> _Lane:
        """Puts the calls that have begun under `caller`, or else makes them a task."""
        thread = self._threads[owner]
        begun, thread.begun = thread.begun[::-1], []
        start = begun[0][2]
        if lane := self._lanes.get(caller):
            self._close_above(lane, self._depth(lane, caller) + 1, start)
        else:
            lane = self._take_lane(owner, start)
        for call, code, start in begun:
            del self._pending[call]
            self._lanes[call] = lane
            lane.opened.append(call)
            self._log(lane, start, code, call)
        self._set_suspended(lane, thread.begun_at, suspended and lane.opened[0] == begun[0][0])
        return lane

    def _add_arguments(self, call: int, kind: int, text: str) -> None:
        lane = self._lanes.get(call)
        just_placed = lane and lane.events and not (lane.suspended or lane.events[-1] & LEAVE)
        if lane and just_placed and kind == TASK_ARGUMENT and lane.opened[-1] == call:
            _add_text(lane.texts, len(lane.events) // 2 - 1, text)
        elif lane or call in self._pending:
            _add_text(self._texts, call, text)

    def follow(self, notes: Ints, texts: dict[int, str]) -> None:
        """A note of arguments has their key among `texts` as its second value."""
        lanes, pending, loops = self._lanes, self._pending, self._loops
        for time, kind, owner, call, second, start, callee in notes.T.tolist():
            if kind >= TASK_ARGUMENT:
                self._add_arguments(call, kind, texts.pop(second))
                continue
            if kind > _DROPPED:
                if kind == _RAN and call and not second and (ran := self._threads.get(owner)) and ran.begun:
                    loops.on_lane(owner, self._place(owner).index, begins=True)
                loops.follow[kind](owner, time, call, second, start)
                continue
            thread = self._threads.get(owner) or self._threads.setdefault(owner, _Thread())
            callee = second if kind == _ADOPTED else callee
            if call in pending:
                self._place(pending[call])
            if thread.begun and callee != thread.begun[-1][0]:
                self._place(owner)
            self._latest, lane = time, lanes.get(call)
            if kind <= _MOVED:
                if lane:  # The process has executed another program.
                    self._close_above(lane, 0, lane.latest)
                thread.begun.append((call, second, min(start, time)))
                thread.begun_at, pending[call] = time, owner
                if kind == _MOVED:
                    self._place(owner, suspended=False)
            elif kind == _ADOPTED:
                if thread.begun:
                    self._place(owner, call)
            elif lane and kind <= _RESUMED:
                self._set_suspended(lane, time, kind == _SUSPENDED)
                if kind == _RESUMED:
                    loops.on_lane(owner, lane.index, begins=False)
            elif lane:
                depth = self._depth(lane, call)
                self._close_above(lane, depth + 1, time)
                self._close_above(
                    lane, depth, time, second << KIND_BITS | LEAVE if kind == _ENDED else UNFINISHED
                )

    def write(self, settled: int) -> None:
        self._loops.write()
        for owner in set(self._pending.values()):
            if self._threads[owner].begun_at < settled - _PATIENCE_NS:
                self._place(owner)
        many = len(self._touched) > _FEW_LANES and self._unwritten < _EVENTS_A_LANE * len(self._touched)
        if not self._touched or (many and settled < FOREVER):
            return
        builder, metric = self._builder, self._builder.metric(async_time())
        texts = [text for lane in self._touched for text in lane.texts.values()]
        rows = iter(builder.strings(texts) if texts else ())
        for lane in self._touched:
            strings = np.full(len(lane.events) // 2, NONE) if lane.texts else None
            if strings is not None:
                strings[list(lane.texts)] = [next(rows) for _ in lane.texts]
            builder.add_events(lane.index, lane.events[::2], lane.events[1::2], metric, strings)
            lane.events, lane.texts = [], {}
        if self._readings:
            builder.add_readings(
                self._main_thread, builder.counter(Counter("tasks")), *np.array(self._readings).T
            )
        self._touched, self._unwritten, self._readings = {}, 0, []

    def finish(self) -> None:
        """A call that is still open lasts as long as its thread, or as long as anything was logged."""
        for owner in set(self._pending.values()):
            self._place(owner)
        for lane in chain.from_iterable(thread.lanes for thread in self._threads.values()):
            if lane.opened:
                end = self._latest if self._context.stopped() else self._builder.threads[lane.owner].end
                self._latest = max(self._latest, end)
                self._close_above(lane, 0, end)
        self.write(FOREVER)
        stopped, threads = self._context.stopped(), self._builder.threads
        self._loops.finish(lambda thread: self._latest if stopped else threads[thread].end)


class Reader:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._processes: dict[int, _Process] = {}
        self._waiting: dict[int, list[Ints]] = {}  # By main thread, as is that.
        self._texts: dict[int, str] = {}  # Of the arguments among those.
        self._next_text = 0

    def _join_arguments(self, kinds: Ints, times: Ints, values: Ints) -> tuple[Ints, Ints, Ints]:
        """Leaves one note for each run of a call's arguments."""
        kept = kinds < TASK_ARGUMENT
        if not (firsts := np.flatnonzero(~kept & (kinds & 1 == 0))).size:
            return kinds, times, values
        starts = np.append(True, (kinds[1:] >> 1 != kinds[:-1] >> 1) | (values[0, 1:] != values[0, :-1]))
        texts = json_objects(values, firsts, np.cumsum(starts)[firsts])
        keys = range(self._next_text, self._next_text + len(texts))
        self._texts.update(zip(keys, texts, strict=True))
        self._next_text, values[1, starts & ~kept] = keys.stop, keys
        return kinds[kept | starts], times[kept | starts], values[:, kept | starts]

    def add(self, thread: int, kinds: Ints, times: Ints, values: Ints) -> None:
        if ((kinds > max(Note)) & (kinds < TASK_ARGUMENT)).any():
            raise BadBlock
        kinds, times, values = self._join_arguments(kinds, times, values)
        context, begins = self._context, kinds <= _MOVED
        notes = np.vstack([times, kinds, np.full_like(times, thread), values[:4]])
        regions = context.regions(values[1, begins])
        if NONE in regions or (values[1, kinds == _ENDED] >> KIND_BITS).any():
            raise BadBlock
        notes[4, begins] = regions << KIND_BITS | values[1, begins] & INHERIT
        notes[5, begins] = context.times(values[2, begins])
        if (main := context.processes.main_thread(thread)) not in self._processes:
            self._processes[main] = _Process(context, main)
            context.processes.hold(main)  # Its count of tasks may change until the very end.
        self._waiting.setdefault(main, []).append(notes)

    def settle(self, time: int) -> None:
        for main, batches in list(self._waiting.items()):
            notes = joined(batches, _COLUMNS)
            notes = notes[:, np.argsort(notes[0], kind="stable")]
            cut = int(np.searchsorted(notes[0], time))
            self._waiting[main] = [notes[:, cut:]]
            self._processes[main].follow(notes[:, :cut], self._texts)
            self._processes[main].write(time)

    def finish(self) -> None:
        self.settle(FOREVER)
        for process in self._processes.values():
            process.finish()
