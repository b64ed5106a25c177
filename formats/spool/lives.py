"""Which thread started each thread or process, and which collected it when it had ended."""

from bisect import bisect_left, insort
from collections import deque
from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple

from timeloom.formats.base.arrays import FOREVER
from timeloom.formats.build.builder import Builder
from timeloom.formats.model import Need
from timeloom.formats.perf.processes import ProcessEntry, ProcessTable, ThreadEntry
from timeloom.formats.store.schema import Dependencies

_BATCH = 1 << 10
_DYING_NS = 50_000_000  # Within this, all threads of a killed process are gone.
_LATE_EXIT_NS = 1_000_000  # The kernel may wake a thread's joiner before it writes the record of its exit.


class Call(NamedTuple):
    """A thread's call of libc, from its start to its return."""

    thread: ThreadEntry
    since: int
    end: int


class _Row(NamedTuple):
    kind: Need
    source: ThreadEntry
    start: int | None  # None stands for the source's end, which other records may yet tell.
    target: ThreadEntry
    end: int
    waiting: int


@dataclass(slots=True)
class _Life:
    """What is known of one process for as long as it is followed."""

    creator: ThreadEntry | None = None
    exiter: ThreadEntry | None = None
    release: _Row | None = None  # Of the parent that it was vforked from, by its latest exec.
    children: list[tuple[int, int, ProcessEntry]] = field(default_factory=list)  # By start and serial.
    listed: tuple[int, int] | None = None  # Its place among its parent's.
    spawns: dict[int, Call] = field(default_factory=dict)  # By pid, of children that have not shown yet.
    unjoined: dict[int, ThreadEntry] = field(default_factory=dict)  # By tid, those that were ended.


class Lives:
    """The kernel's records give the times if they are at hand, and else the probe's do."""

    def __init__(self, builder: Builder, processes: ProcessTable) -> None:
        self._builder, self._processes = builder, processes
        self._lives: dict[ProcessEntry, _Life] = {}
        self._rows: deque[_Row] = deque()

    def _life(self, entry: ProcessEntry) -> _Life:
        return self._lives.get(entry) or self._lives.setdefault(entry, _Life())

    def _add(self, row: _Row) -> None:
        if self._builder.timeline and row.source is not row.target and row.waiting >= 0:
            self._processes.index(row.source)
            self._processes.index(row.target)
            self._rows.append(row)

    def start(self, creator: ThreadEntry, thread: ThreadEntry, time: int) -> None:
        """Only the first word of a thread's birth counts. The recorder itself is no creator."""
        parent, entry = creator.owner, thread.owner
        if thread.born is not None or not parent.process:
            return
        thread.born = time
        if entry is not parent:
            self._life(entry).creator = creator
            self._list(entry, parent, time)
        self._add(_Row(Need.START, creator, time, thread, time, time))

    def _list(self, child: ProcessEntry, parent: ProcessEntry, time: int) -> None:
        if not (life := self._life(child)).listed and child.parent is parent and parent.threads:
            life.listed = time, child.serial
            insort(self._life(parent).children, (*life.listed, child))

    def shown(self, child: ProcessEntry, pid: int, time: int) -> None:
        """A process has loaded the probe. Its parent knows it by `pid`."""
        if (parent := child.parent) and parent in self._lives and pid in self._lives[parent].spawns:
            self.spawned(self._lives[parent].spawns.pop(pid), pid, child)
        elif parent and parent.process and not child.followed:
            self._list(child, parent, time)

    def spawned(self, call: Call, pid: int, child: ProcessEntry | None) -> None:
        """posix_spawn returns once the child has begun its exec."""
        if not child:
            self._life(call.thread.owner).spawns[pid] = call
            return
        first = child.main_thread
        self.start(call.thread, first, call.since)
        waiting = min(max(call.since, first.born or 0), call.end)
        executed = min([call.end, *(program.since for program in child.programs[:1])])
        self._add(_Row(Need.SIGNAL, first, max(executed, waiting), call.thread, call.end, waiting))

    def executes_after_vfork(self, child: ProcessEntry, time: int) -> None:
        """The parent goes on during the exec, at a moment that nobody reports."""
        if creator := (life := self._life(child)).creator:
            life.release = _Row(Need.SIGNAL, child.main_thread, time, creator, time, time)

    def exits(self, thread: ThreadEntry, time: int) -> None:
        """This thread ends its process."""
        self._life(thread.owner).exiter = thread
        if not thread.owner.followed:
            thread.ended = time

    def last_thread(self, entry: ProcessEntry) -> ThreadEntry:
        """The one that ended a process. Those that die with it had no part in that."""
        if exiter := self._life(entry).exiter:
            return exiter
        first = entry.main_thread
        last = max(chain(*entry.threads.values()), key=lambda thread: thread.ended or 0)
        left_early = first.ended is not None and (last.ended or 0) > first.ended + _DYING_NS
        return last if left_early else first

    def shell_of(self, call: Call) -> ProcessEntry | None:
        """The process that a call of `system` ran."""
        children = self._life(call.thread.owner).children
        for at in range(bisect_left(children, (call.since,)), len(children)):
            time, _, child = children[at]
            if time > call.end:
                break
            if self._life(child).creator in (call.thread, None) and child.exit_status is None:
                self.start(call.thread, child.main_thread, call.since)
                return child
        return None

    def joined(self, call: Call, tid: int) -> None:
        entry = call.thread.owner
        earlier = self._life(entry).unjoined.pop(tid, None)
        namesakes = [each for each in (earlier, *entry.threads.get(tid, ())) if each]
        begun = [each for each in namesakes if (each.born or 0) <= call.end]
        ended = [each for each in begun if each.ended is not None and each.ended < call.end + _LATE_EXIT_NS]
        for thread in (ended or begun)[-1:]:
            self.collected(call, thread)

    def collected(self, call: Call, thread: ThreadEntry) -> None:
        waiting = min(max(call.since, thread.born or 0), call.end)
        self._add(_Row(Need.END, thread, None, call.thread, call.end, waiting))

    def retire_thread(self, thread: ThreadEntry) -> None:
        self._life(thread.owner).unjoined[thread.tid] = thread

    def retire_process(self, entry: ProcessEntry) -> None:
        life = self._lives.pop(entry, _Life())
        if life.release:
            self._add(life.release)
        if life.listed and entry.parent in self._lives:
            siblings = self._lives[entry.parent].children
            del siblings[bisect_left(siblings, life.listed)]

    def _end_of(self, thread: ThreadEntry, collected: int) -> int:
        """The probe hears of an exit before the last destructors have run."""
        if thread.ended is None:
            return collected
        last = thread.ended if thread.owner.followed else self._builder.threads[thread.index].end
        return min(max(thread.ended, last), collected)

    def _numbers(self, row: _Row) -> tuple[int, ...]:
        start = self._end_of(row.source, row.end) if row.start is None else row.start
        return row.kind, row.source.index, start, row.target.index, row.end, row.waiting

    def settle(self, time: int) -> None:
        """All sources have been read up to this time."""
        while (count := min(_BATCH, len(self._rows))) and self._rows[count - 1].end + _LATE_EXIT_NS < time:
            if count < _BATCH and time < FOREVER:
                break
            rows = [self._numbers(self._rows.popleft()) for _ in range(count)]
            self._builder.add_orderings(Dependencies.of_rows(rows))

    def finish(self) -> None:
        for entry in list(self._lives):
            self.retire_process(entry)
        self.settle(FOREVER)
