"""The ids and names of an export's processes and threads, and the notes from which they are read back."""

import json
from collections.abc import Iterator
from itertools import count
from typing import Any

import msgspec

from timeloom.formats.foreign.chrome.threads import PROCESS_FACTS, ProcessNote, ThreadNote
from timeloom.formats.foreign.writing.tasks import living_threads, process_title, repeats, thread_title
from timeloom.formats.model import Process, Thread
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace


def naming(what: str, place: str, name: str) -> str:
    return f'{{"ph":"M",{place},"name":"{what}","args":{{"name":{json.dumps(name)}}}}}'


class Tasks:
    """A lane is a thread with an unused id."""

    def __init__(self, trace: Trace, selection: Selection) -> None:
        self._trace, self._window = trace, selection.window
        self._threads = {index: trace.threads[index] for index in living_threads(trace, selection)}
        having = {thread.process for thread in self._threads.values()}
        self._processes = [process for process in trace.processes if process in having]
        taken = {number for thread in trace.threads for number in (thread.pid, thread.tid)}
        self._unused = (number for number in count(2_000_000_000) if number not in taken)

        # Those in the export come first, and so keep their ids.
        processes = list(dict.fromkeys(self._processes + trace.processes))
        clashes = zip(processes, repeats(process.pid for process in processes), strict=True)
        self._pids = {process: next(self._unused) if again else process.pid for process, again in clashes}
        threads = self._threads | dict(enumerate(trace.threads))
        self._tids = {
            index: next(self._unused) if again or thread.tid is None else thread.tid
            for (index, thread), again in zip(
                threads.items(), repeats((each.process, each.tid) for each in threads.values()), strict=True
            )
        }
        self.renumbered = any(self._pids[process] != process.pid for process in self._processes) or any(
            thread.tid not in (None, self._tids[index]) for index, thread in self._threads.items()
        )

    def place(self, index: int) -> str:
        return f'"pid":{self._pids[self._trace.threads[index].process]},"tid":{self._tids[index]}'

    def spare_place(self, index: int) -> str:
        """Another thread in the same process."""
        return f'"pid":{self._pids[self._trace.threads[index].process]},"tid":{next(self._unused)}'

    def names(self) -> Iterator[str]:
        several_hosts = len({process.host for process in self._trace.processes}) > 1
        for process in self._processes:
            if name := process_title(process, several_hosts):
                yield naming("process_name", self.place(self._trace.main_threads[process]), name)
        for index, thread in self._threads.items():
            if thread.name or thread.lane:
                yield naming("thread_name", self.place(index), thread_title(thread))

    def _life(self, task: Process | Thread) -> tuple[int, int]:
        start, end = self._window
        return max(task.start, start) - start, min(task.end, end) - start

    def notes(self) -> dict[str, Any]:
        pids, processes, threads = self._pids, [], []
        for process in self._processes:
            facts = {fact: getattr(process, fact) for fact in PROCESS_FACTS}
            parent = pids[process.parent] if process.parent else None
            processes.append(ProcessNote(pids[process], parent, *self._life(process), **facts))
        for index, thread in self._threads.items():
            kind, owner = thread.lane or (None, None)
            ids, owner = (
                (pids[thread.process], self._tids[index]),
                None if owner is None else self._tids[owner],
            )
            threads.append(ThreadNote(*ids, *self._life(thread), thread.tid, thread.name, kind, owner))
        return {"processes": msgspec.to_builtins(processes), "threads": msgspec.to_builtins(threads)}
