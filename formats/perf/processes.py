"""Tells apart the processes and threads that have had one id, for all the sources of a recording.

An id means the latest of them that had begun by a time. So a source that has the kernel's forks and exits
must be read up to a time before another source asks about it.
"""

import sys
from bisect import bisect_right, insort
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import chain, count
from operator import attrgetter
from typing import TypeVar

import numpy as np

from timeloom.formats.base.arrays import FOREVER, Ints
from timeloom.formats.build.builder import Builder
from timeloom.formats.model import NONE, Process
from timeloom.formats.perf.records import groups

IDLE_TASK = "swapper"  # As perf calls it. No record of the kernel's names it.


@dataclass(slots=True)
class Program:
    """What a process ran after an exec."""

    since: int
    command: list[str] = field(default_factory=list)


@dataclass(slots=True, eq=False)
class ThreadEntry:
    owner: "ProcessEntry"
    tid: int
    since: int = -FOREVER
    name: str = ""
    exited: bool = False
    born: int | None = None  # Only where its creator is known.
    ended: int | None = None
    index: int = NONE  # In the trace, which has only the threads that are asked for.
    holds: int = 0  # How many sources may yet add to it, though it has exited.
    given: tuple[int, str] = (-FOREVER, "")  # The name that its runtime has for it, and since when.

    @property
    def shown_name(self) -> str:
        """A runtime's name does not outlast an exec."""
        since, given = self.given
        return (
            self.name if any(each.since > since for each in self.owner.programs[-1:]) else given or self.name
        )


@dataclass(slots=True, eq=False)
class ProcessEntry:
    pid: int
    serial: int
    since: int
    parent: "ProcessEntry | None" = None
    has_children: bool = False
    start: int | None = None
    end: int | None = None
    exit_status: int | None = None
    followed: bool = False  # Whether the kernel reports on it.
    exited: bool = False  # Whether the kernel has said so.
    first_command: list[str] = field(default_factory=list)  # Before any exec, if not that of its parent.
    programs: list[Program] = field(default_factory=list)
    threads: dict[int, list[ThreadEntry]] = field(default_factory=dict)
    own_tids: dict[int, ThreadEntry] | None = None  # By their ids in its pid namespace, if that is another.
    process: Process | None = None

    def adopt(self, child: "ProcessEntry") -> None:
        """The first parent stands, as an orphan gets another. Damaged records must not make a circle."""
        ancestor: ProcessEntry | None = self
        while ancestor and ancestor is not child and child.has_children:
            ancestor = ancestor.parent
        if not child.parent and ancestor is not child:
            child.parent, self.has_children = self, True

    def run(self, time: int) -> Program:
        insort(self.programs, program := Program(time), key=attrgetter("since"))
        return program

    def thread(self, tid: int, time: int, new: bool = False) -> ThreadEntry:
        entries = self.threads.setdefault(tid, [])
        if new or not entries:
            since = max(time, entries[-1].since) if entries else -FOREVER
            entries.append(ThreadEntry(self, tid, since, IDLE_TASK * (self.pid == tid == 0)))
        return entries[-1] if new else latest(entries, time) or entries[0]

    @property
    def main_thread(self) -> ThreadEntry:
        return self.thread(self.pid, FOREVER)

    def command_at(self, time: int) -> list[str]:
        entry = self
        while not (program := latest(entry.programs, time)):
            if entry.first_command or (forked := entry.start) is None or not entry.parent:
                return entry.first_command
            entry, time = entry.parent, forked
        return program.command


_Timed = TypeVar("_Timed", Program, ThreadEntry, ProcessEntry)


def latest(entries: list[_Timed], time: int) -> _Timed | None:
    position = bisect_right(entries, time, key=attrgetter("since"))
    return entries[position - 1] if position else None


class ProcessTable:
    def __init__(self, builder: Builder, host: str) -> None:
        self.by_pid: dict[int, list[ProcessEntry]] = {}
        # Reads the kernel's records up to a time, and returns how far it could.
        self.catch_up: Callable[[int], int] = lambda time: time
        self._builder, self._host = builder, host
        self.on_end: list[Callable[[int], None]] = []  # Each forgets what it knows of a thread.
        self.on_exit: Callable[[int, ThreadEntry], None] = lambda *_: None
        self.on_birth: Callable[[ThreadEntry, ThreadEntry, int], None] = lambda *_: None  # Creator first.
        self._entries: dict[ProcessEntry, int] = {}  # With the key of each in `by_pid`.
        self._serials = count()
        self._by_index: dict[int, ThreadEntry] = {}
        self._by_tid: dict[int, int] = {}

    def process(self, pid: int, time: int, new: bool = False) -> ProcessEntry:
        entries = self.by_pid.setdefault(pid, [])
        if new or not entries:
            since = max(time, entries[-1].since) if entries else -FOREVER
            entries.append(ProcessEntry(pid, next(self._serials), since))
            self._entries[entries[-1]] = pid
        return entries[-1] if new else latest(entries, time) or entries[0]

    def include(self, entry: ProcessEntry) -> Process:
        """Puts it in the trace."""
        entry.process = entry.process or self._builder.new_process(self._host, entry.pid)
        return entry.process

    def index(self, thread: ThreadEntry) -> int:
        """Puts it in the trace."""
        if thread.index == NONE:
            thread.index = self._builder.new_thread(self.include(thread.owner), thread.tid)
            self._by_index[thread.index], self._by_tid[thread.tid] = thread, thread.index
        return thread.index

    def thread(self, pid: int, tid: int, time: int) -> int:
        return self.index(self.process(pid, time).thread(tid, time))

    def split(self, tasks: Ints, times: Ints) -> Iterator[tuple[ThreadEntry, Ints]]:
        """Each thread with its rows, in their order. A task is `tid << 32 | pid`."""
        for rows in groups(tasks):
            task, own = tasks[rows[0]], times[rows]
            pid, tid = int(task << 32 >> 32), int(task >> 32)
            first, last = (
                self.process(pid, time).thread(tid, time) for time in (int(own.min()), int(own.max()))
            )
            if first is last:
                yield first, rows
                continue
            found: dict[ThreadEntry, list[int]] = {}
            for row, time in zip(rows.tolist(), own.tolist(), strict=True):
                found.setdefault(self.process(pid, time).thread(tid, time), []).append(row)
            yield from ((thread, np.array(part)) for thread, part in found.items())

    def threads(self, tasks: Ints, times: Ints) -> Ints:
        """The thread of each row."""
        found = np.empty_like(tasks)
        for thread, rows in self.split(tasks, times):
            found[rows] = self.index(thread)
        return found

    def owner(self, thread: int) -> ProcessEntry:
        return self._by_index[thread].owner

    def name(self, thread: int, name: str, since: int) -> None:
        """As a runtime calls it, whatever the kernel does."""
        self._by_index[thread].given = since, name

    def hold(self, thread: int, change: int = 1) -> None:
        self._by_index[thread].holds += change

    def main_thread(self, thread: int) -> int:
        """That of this thread's process, which has the process's counters."""
        return self.index(self.owner(thread).main_thread)

    def known_to(self, thread: int, tid: int, time: int, of_its_process: bool) -> int:
        """The thread that this one knows by `tid`, or NONE."""
        owner = self.owner(thread)
        if owner.own_tids is not None:
            return self.index(owner.own_tids[tid]) if tid in owner.own_tids else NONE
        if tid in owner.threads or (of_its_process and tid not in self._by_tid):
            return self.index(owner.thread(tid, time))
        return self._by_tid.get(tid, NONE)

    def _describe(self, entry: ProcessEntry) -> None:
        process, parent = self.include(entry), entry.parent
        process.start, process.end = (NONE if at is None else max(at, 0) for at in (entry.start, entry.end))
        process.command, process.exit_status = entry.command_at(FOREVER), entry.exit_status
        first = entry.main_thread
        name = first.name or "".join(process.command[:1]).rpartition("/")[2]
        if first.index == NONE:
            process.name = name
        elif not self._builder.threads[first.index].name:  # It only started or collected others.
            self._builder.threads[first.index].name = name
        for thread in chain(*entry.threads.values()):
            if thread.index != NONE:
                named = self._builder.threads[thread.index]
                named.name = sys.intern(thread.shown_name or named.name)
        if parent:
            process.parent, process.ppid = parent.process, parent.pid

    def _end_thread(self, thread: ThreadEntry) -> None:
        """Its id means a new thread from now on."""
        for forget in (self._builder.end_thread, self._builder.forget, *self.on_end):
            forget(thread.index)
        named = self._builder.threads[thread.index]
        named.name = sys.intern(thread.shown_name or named.name)
        del self._by_index[thread.index]
        if self._by_tid.get(thread.tid) == thread.index:
            del self._by_tid[thread.tid]
        namesakes = thread.owner.threads[thread.tid]
        namesakes.remove(thread)
        if not namesakes:
            del thread.owner.threads[thread.tid]
        if thread.owner.own_tids:
            thread.owner.own_tids = {
                tid: each for tid, each in thread.owner.own_tids.items() if each is not thread
            }

    def _end_process(self, entry: ProcessEntry) -> None:
        """Likewise. Only what the trace says of it stays in memory."""
        self._describe(entry)
        for thread in list(chain(*entry.threads.values())):
            if thread.index != NONE:
                self._end_thread(thread)
        entry.threads.clear()
        pid = self._entries.pop(entry)
        self.by_pid[pid].remove(entry)
        if not self.by_pid[pid]:
            del self.by_pid[pid]

    def finish(self) -> None:
        """Describes the trace's processes. Ancestors are among them if they were seen to start or to exec."""
        due = [entry for entry in self._entries if entry.process]
        for entry in due:
            if (
                (parent := entry.parent)
                and not parent.process
                and (parent.start is not None or parent.programs)
            ):
                self.include(parent)
                due.append(parent)
            self._describe(entry)
