"""The processes and threads of a file, whose ids may be numbers, text or missing."""

import re
from itertools import count
from typing import Any

import numpy as np

from timeloom.formats.base.arrays import FOREVER, Ints
from timeloom.formats.build.builder import Builder
from timeloom.formats.foreign.chrome.document import Label

_NUMBER = re.compile(r"-?[0-9]{1,18}")


def identity(label: Label) -> int | str:
    """7, 7.0 and "7" are one id."""
    text = str(int(label) if isinstance(label, float) and label.is_integer() else label or 0)
    return int(text) if _NUMBER.fullmatch(text) else text


class ThreadTable:
    """A thread that is only named in the file has an index, but is not given to the builder."""

    def __init__(self) -> None:
        self.keys: list[tuple[int | str, int | str]] = []
        self.starts: Ints = np.empty(0, np.int64)
        self.ends: Ints = np.empty(0, np.int64)
        self.lanes: set[int] = set()
        self._indices: dict[tuple[int | str, int | str], int] = {}
        self._names: dict[int, str] = {}
        self._processes: dict[int | str, str] = {}
        self._labels: dict[int | str, str] = {}

    def index(self, pid: Label, tid: Label) -> int:
        """An event without a thread belongs to the main one."""
        key = identity(pid), identity(pid if tid is None else tid)
        index = self._indices.setdefault(key, len(self.keys))
        if index == len(self.keys):
            self.keys.append(key)
            if index == self.starts.size:
                self.starts = np.append(self.starts, np.full(index + 1, FOREVER))
                self.ends = np.append(self.ends, np.full(index + 1, -FOREVER))
        return index

    def lane(self, pid: int | str, number: int) -> int:
        """A made-up thread for the async slices of a process."""
        index = self.index(pid, f"\0lane {number}")
        self._names[index] = f"async {number + 1}"
        self.lanes.add(index)
        return index

    def saw(self, threads: Ints, starts: Ints, ends: Ints) -> None:
        np.minimum.at(self.starts, threads, starts)
        np.maximum.at(self.ends, threads, ends)

    def describe(self, thread: int, what: str, arguments: dict[str, Any]) -> None:
        if what == "thread_name" and arguments.get("name"):
            self._names[thread] = str(arguments["name"])
        elif what == "process_name" and arguments.get("name"):
            self._processes[self.keys[thread][0]] = str(arguments["name"])
        elif what == "process_labels" and arguments.get("labels"):
            self._labels[self.keys[thread][0]] = f" ({arguments['labels']})"

    def define(self, builder: Builder, origin: int) -> dict[int, int]:
        """The builder's index of each thread that has events. Ids that are text get numbers not in use."""
        used = np.flatnonzero(self.starts != FOREVER).tolist()
        taken = {part for key in self.keys for part in key}
        free = (number for number in count(1_000_000_000) if number not in taken)
        pids: dict[int | str, int] = {}
        indices = {}
        for thread in used:
            pid, tid = self.keys[thread]
            if pid not in pids:
                pids[pid] = pid if isinstance(pid, int) else next(free)
            number = tid if isinstance(tid, int) else pids[pid] if tid == pid else next(free)
            indices[thread] = index = builder.thread("", pids[pid], number)
            names = self._names.get(thread), tid, self._processes.get(pid), pid, ""
            builder.threads[index].name = next(name for name in names if isinstance(name, str))
            builder.saw(index, self.starts[thread] - origin)
            builder.saw(index, self.ends[thread] - origin)
        for pid, number in pids.items():
            if name := self._processes.get(pid, pid if isinstance(pid, str) else ""):
                builder.process("", number).name = name + self._labels.get(pid, "")
        return indices

    def main_threads(self) -> dict[int | str, int]:
        """By process: the thread with its id, or else its first."""
        mains: dict[int | str, int] = {}
        for thread in np.flatnonzero(self.starts != FOREVER).tolist():
            pid, tid = self.keys[thread]
            if pid == tid or pid not in mains:
                mains[pid] = thread
        return mains
