"""The steps of asyncio's tasks and what each needed, from the notes of recorder/native/python/asyncio.c.

A loop runs callbacks, and some of those are steps of tasks. The others only pass on the cause that they were
scheduled by, so a step's cause is always another step, code outside the loop, a timer or I/O.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from timeloom.formats.base.c_enums import enums
from timeloom.formats.build.builder import Builder
from timeloom.formats.model import NONE, Need
from timeloom.formats.store.schema import Dependencies, TaskSteps

_C = enums("python/task_notes.h", NOTES_OF_TASKS=0)
Note = _C.enum("loop_note", "NOTE_")
_BY_CODE, _BY_SELECTOR, _BY_SUBMITTING = map(int, _C.enum("scheduling"))
_ALL_EXECUTORS = 0  # In place of an address, when the interpreter exits.
_MOST_SHARES = 1 << 17  # A server's task group or queue may never be joined.

_Moment = tuple[int, int]  # A thread, or NONE for a timer or I/O; and a time.


@dataclass(slots=True, eq=False)
class _Future:
    """A task is one too."""

    done: bool = False
    thread: int = NONE  # With `time`: the end of its latest step, or what gave it its result.
    time: int = NONE
    start: int = NONE  # Of that step.
    children: "list[_Future] | None" = None  # Of a gather.
    gather: "_Future | None" = None  # That it is suspended on.


@dataclass(slots=True)
class _Callback:
    start: int
    cause: _Moment
    task: _Future | None
    lane: int = NONE
    joining: int = 0  # The task group or queue that it has begun to wait for.
    eager: list[_Future] | None = None  # The tasks whose first steps are part of it.


@dataclass(slots=True)
class _Shared:
    """A task group or a queue."""

    # What a join needs, by task: the task itself, or its latest `task_done`.
    shares: dict[object, _Future] = field(default_factory=dict)
    items: dict[int, deque[_Moment]] = field(default_factory=dict)  # When each was put, by its address.


class EventLoops:
    """Those of one process. Objects go by their addresses, so there are never more than it had at once."""

    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self._running: dict[int, _Callback] = {}  # By thread.
        self._causes: dict[int, _Moment] = {}  # By handle.
        self._futures: dict[int, _Future] = {}
        self._shared: dict[int, _Shared] = {}
        self._steps: list[tuple[int, ...]] = []
        self._needs: list[tuple[int, ...]] = []
        # By kind of note. Each takes a thread, a time and three values.
        self.follow: dict[int, Callable[[int, int, int, int, int], None]] = {
            int(note): getattr(self, f"_{note.name.lower()}") for note in Note
        }

    def _future(self, address: int) -> _Future:
        return self._futures.get(address) or self._futures.setdefault(address, _Future())

    def _shared_at(self, address: int) -> _Shared:
        return self._shared.get(address) or self._shared.setdefault(address, _Shared())

    def _cause(self, thread: int, time: int) -> _Moment:
        """Of what a thread does now."""
        running = self._running.get(thread)
        return running.cause if running and not running.task else (thread, time)

    def _depend(self, kind: Need, source: _Moment, thread: int, time: int) -> None:
        """Within one step, the order goes without saying."""
        other, start = source
        running = self._running.get(thread)
        if other != NONE and not (other == thread and running and start >= running.start):
            self._needs.append((kind, other, min(start, time), thread, time, time))

    def _need_ends(self, futures: list[_Future], thread: int, time: int) -> None:
        """Unless one is not done, as after an exception or a timeout. The one that woke the step is known."""
        ends, seen = [], set()
        while futures:
            if (future := futures.pop()) not in seen:
                seen.add(future)
                if future.children:
                    futures += future.children
                elif future.done:
                    ends.append(future)
                else:
                    return
        waker, ready = self._running[thread].cause
        for end in ends:
            if end.thread != waker or not end.start <= ready <= end.time:
                self._depend(Need.END, (end.thread, end.time), thread, time)

    def _step(self, thread: int) -> _Callback | None:
        running = self._running.get(thread)
        return running if running and running.task else None

    def _scheduled(self, thread: int, time: int, handle: int, how: int, _: int) -> None:
        if how == _BY_CODE:
            self._causes[handle] = self._cause(thread, time)
        else:
            self._causes[handle] = NONE if how == _BY_SELECTOR else thread, time

    def _taken_up(self, thread: int, time: int, address: int, ends: int, _: int) -> None:
        if ends:
            if told := [self._causes[key] for key in (address, _ALL_EXECUTORS) if key in self._causes]:
                self._depend(Need.SIGNAL, max(told, key=lambda cause: cause[1]), thread, time)
        elif submitted := self._causes.pop(address, None):
            self._depend(Need.START, submitted, thread, time)

    def _runs(self, thread: int, time: int, handle: int, address: int, lateness: int) -> None:
        if thread in self._running:
            self._ran(thread, time, 0, 0, 0)
        cause = self._causes.pop(handle, None)
        if lateness > 0:
            cause = NONE, max(time - lateness + 1, cause[1] if cause else 0)
        elif not cause:
            cause = NONE, time
        task = self._future(address) if address else None
        self._running[thread] = running = _Callback(time, cause, task)
        if not task:
            return
        if cause[1] < task.time:
            # It yielded to the loop, or what it awaited had only callbacks left to run.
            running.cause = NONE if cause[0] == NONE else task.thread, task.time
            if cause[0] != task.thread or (cause[1] < task.start and not task.gather):
                self._depend(Need.SIGNAL, cause, thread, time)
        if task.gather:
            self._need_ends([task.gather], thread, time)
            task.gather = None

    def _ran(self, thread: int, time: int, _: int, done: int, __: int) -> None:
        running = self._running.pop(thread, None)
        if not running or not (task := running.task):
            return
        (waker, ready), start = running.cause, running.start
        self._steps.append((thread, start, time, running.lane, task.time, min(ready, start), waker))
        task.done, task.thread, task.start, task.time = bool(done), thread, start, time
        for other in running.eager or ():
            other.thread, other.start, other.time = thread, start, time

    def _eager(self, thread: int, time: int, address: int, done: int, _: int) -> None:
        task = self._future(address)
        task.done = bool(done)
        if step := self._step(thread):
            step.eager = step.eager or []
            step.eager.append(task)

    def _settled(self, thread: int, time: int, address: int, _: int, __: int) -> None:
        if not (future := self._future(address)).done:
            future.done = True
            future.thread, future.time = self._cause(thread, time)
            future.start = future.time

    def _gathers(self, thread: int, time: int, address: int, child: int, _: int) -> None:
        gather = self._future(address)
        gather.children = gather.children or []
        gather.children.append(self._future(child))

    def _awaits(self, thread: int, time: int, address: int, is_gather: int, _: int) -> None:
        if (step := self._running.get(thread)) and step.task:
            if is_gather:
                step.task.gather = self._futures.get(address)
            else:
                step.joining = address

    def _needed(self, thread: int, time: int, address: int, at_once: int, _: int) -> None:
        if (step := self._step(thread)) and (future := self._futures.get(address)):
            self._need_ends([future], thread, time if at_once else step.start)

    def _shares(self, thread: int, time: int, address: int, member: int, _: int) -> None:
        shares = self._shared_at(address).shares
        if len(shares) >= _MOST_SHARES:
            for oldest in list(shares)[: _MOST_SHARES // 2]:
                del shares[oldest]
        if member:
            task = self._future(member)
            shares[task] = task
        elif step := self._step(thread):
            shares[step.task] = _Future(True, thread, time, step.start)

    def _joined(self, thread: int, time: int, address: int, _: int, __: int) -> None:
        if (shared := self._shared.get(address)) and (step := self._step(thread)):
            self._need_ends(
                list(shared.shares.values()), thread, time if step.joining == address else step.start
            )
            shared.shares.clear()

    def _passed(self, thread: int, time: int, address: int, item: int, taken: int) -> None:
        items = self._shared_at(address).items
        if not taken:
            items.setdefault(item, deque()).append(self._cause(thread, time))
        elif puts := items.get(item):
            put = puts.popleft()
            if not puts:
                del items[item]
            if self._step(thread):
                self._depend(Need.SIGNAL, put, thread, time)

    def _gone(self, thread: int, time: int, address: int, _: int, __: int) -> None:
        self._futures.pop(address, None)
        self._shared.pop(address, None)

    def on_lane(self, thread: int, lane: int, begins: bool) -> None:
        """A thread has resumed a lane, or is about to end its callback with a new one suspended."""
        step = self._running.get(thread)
        if step and step.task and step.lane == NONE and (begins or step.task.time != NONE):
            step.lane = lane

    def write(self) -> None:
        for table, rows in (TaskSteps, self._steps), (Dependencies, self._needs):
            if rows:
                self._builder.add_orderings(table.of_rows(rows))
                rows.clear()

    def finish(self, end_of: Callable[[int], int]) -> None:
        for thread, running in list(self._running.items()):
            self._ran(thread, max(running.start, end_of(thread)), 0, 0, 0)
        self.write()
