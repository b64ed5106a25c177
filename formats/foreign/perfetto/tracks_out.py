"""The processes, threads and lanes of an export, as Perfetto's tracks."""

from heapq import heappop, heappush
from typing import TypeVar

from timeloom.formats.base.arrays import Ints
from timeloom.formats.foreign.chrome.tasks import Tasks
from timeloom.formats.foreign.perfetto.messages import NEVER_MERGED, utf8
from timeloom.formats.foreign.perfetto.packing import PacketSequence
from timeloom.formats.foreign.writing.tasks import thread_title
from timeloom.formats.model import Process, Thread
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace

_Index = TypeVar("_Index", int, Ints)

MOST_CPUS = 4096  # Perfetto's limit.


def thread_uuid(thread: _Index) -> _Index:
    return thread + 1


class Tracks(Tasks):
    """Perfetto knows a task by its number alone, which must be positive and differ from all others."""

    def __init__(self, trace: Trace, selection: Selection) -> None:
        super().__init__(trace, selection)
        self.last_uuid = thread_uuid(len(trace.threads))
        self._uuids: dict[Process, int] = {}
        self._renumber()
        self.cpus = self._made_up_cpus()

    def _renumber(self) -> None:
        for process in self._processes:
            if not 0 < self._pids[process] < 2**31:
                self._pids[process], self.renumbered = next(self._unused), True
        taken, mains = set(self._pids.values()), set[Process]()
        for index, thread in self._threads.items():
            if thread.tid == thread.pid and thread.process not in mains:
                self._tids[index] = self._pids[thread.process]
                mains.add(thread.process)
            elif self._tids[index] in taken or not 0 < self._tids[index] < 2**31:
                self._tids[index], self.renumbered = next(self._unused), True
            taken.add(self._tids[index])

    def _made_up_cpus(self) -> dict[int, int]:
        """States and samples need a CPU, which the trace lacks. Threads that live at once get one each."""
        cpus: dict[int, int] = {}
        busy: list[tuple[int, int]] = []
        for index, thread in sorted(self._threads.items(), key=lambda each: each[1].start):
            if not thread.lane:
                cpus[index] = heappop(busy)[1] if busy and busy[0][0] < thread.start else len(busy)
                heappush(busy, (thread.end, cpus[index]))
        return cpus

    def _life(self, task: Process | Thread) -> tuple[int, int]:
        return max(task.start, self._window[0]), min(task.end, self._window[1])

    def __contains__(self, thread: int) -> bool:
        return thread in self._threads

    def ids(self, thread: int) -> dict[str, int]:
        return {"pid": self._pids[self._trace.threads[thread].process], "tid": self._tids[thread]}

    def process_uuid(self, thread: int) -> int:
        return self._uuids[self._trace.threads[thread].process]

    def describe(self, packets: PacketSequence) -> None:
        for process in self._processes:
            self._describe_process(packets, process)
        for index, thread in self._threads.items():
            track: dict[str, object] = {"uuid": thread_uuid(index), "parent_uuid": self.process_uuid(index)}
            if thread.owner is not None and thread.owner in self:
                track["parent_uuid"] = thread_uuid(thread.owner)
            if thread.lane:
                name = utf8(thread_title(thread))
                track |= {"name": name, "sibling_merge_behavior": NEVER_MERGED, "own": self._tids[index]}
            else:
                track["thread"] = {**self.ids(index), "thread_name": utf8(thread.name) or None}
            packets.add(track_descriptor=track)

    def _describe_process(self, packets: PacketSequence, process: Process) -> None:
        self._uuids[process] = self.last_uuid = self.last_uuid + 1
        pid, name, words = self._pids[process], utf8(process.name), list(map(utf8, process.command))
        facts = {"pid": pid, "process_name": name or None, "start_timestamp_ns": self._life(process)[0]}
        packets.add(track_descriptor={"uuid": self.last_uuid, "process": {**facts, "cmdline": words}})
        parent = self._pids[process.parent] if process.parent in self._uuids and process.parent else 0
        # Perfetto takes parents and commands from a tree alone, and names a process after the first word.
        if words or parent:
            packets.add(
                process_tree={"processes": [{"pid": pid, "ppid": parent, "cmdline": words or [name]}]}
            )
            if name:
                packets.add(task_rename={"tid": pid, "comm": name})
