"""The processes, threads and lanes of a file, whose ids may be numbers, text or missing."""

import re
from itertools import count
from typing import Annotated, Any

import msgspec
import numpy as np

from timeloom.formats.base.arrays import FOREVER, Ints
from timeloom.formats.build.builder import Builder
from timeloom.formats.foreign.chrome import notices
from timeloom.formats.foreign.chrome.document import Label
from timeloom.formats.foreign.chrome.v8 import key_of
from timeloom.formats.foreign.reading.json_scanning import LATEST
from timeloom.formats.model import Lane, LaneKind, Process

_NUMBER = re.compile(r"-?[0-9]{1,18}")

_Id = int | str
_Number = Annotated[int, msgspec.Meta(gt=-FOREVER, lt=FOREVER)]
_Time = Annotated[int, msgspec.Meta(ge=0, lt=LATEST)]


class ProcessNote(msgspec.Struct):
    """What an export says of a process. `id` and `parent` are pids as its events have them."""

    id: _Number
    parent: _Number | None
    start: _Time
    end: _Time
    host: str
    pid: _Number
    name: str
    ppid: _Number | None
    command: list[str]
    rank: _Number | None
    exit_status: _Number | None


PROCESS_FACTS = ProcessNote.__struct_fields__[4:]  # Those that a Process has just so.


class ThreadNote(msgspec.Struct):
    """The same of a thread or a lane. `process`, `id` and `owner` are as its events have them."""

    process: _Number
    id: _Number
    start: _Time
    end: _Time
    tid: _Number | None
    name: str
    lane: LaneKind | None
    owner: _Number | None


class _Notes(msgspec.Struct):
    processes: list[ProcessNote] = []
    threads: list[ThreadNote] = []


def identity(label: Label) -> _Id:
    text = key_of(label or 0)
    return int(text) if _NUMBER.fullmatch(text) else text


class ThreadTable:
    """A thread that is only named in the file has an index, but is not given to the builder."""

    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self.keys: list[tuple[_Id, _Id]] = []
        self.starts: Ints = np.empty(0, np.int64)
        self.ends: Ints = np.empty(0, np.int64)
        self.lanes: dict[int, Lane] = {}  # Their owners are indices of this table.
        self.defined: dict[int, int] = {}  # The builder's indices.
        self.processes: dict[_Id, Process] = {}
        self._indices: dict[tuple[_Id, _Id], int] = {}
        self._names: dict[int, str] = {}
        self._tids: dict[int, int] = {}  # Where an export had to change them.
        self._process_names: dict[_Id, str] = {}
        self._labels: dict[_Id, str] = {}
        self._taken: set[_Id] = set()
        self._free = (number for number in count(1_000_000_000) if number not in self._taken)
        self._lane_counts: dict[tuple[_Id, Lane], int] = {}

    def index(self, pid: Label, tid: Label) -> int:
        """An event without a thread belongs to the main one."""
        key = identity(pid), identity(pid if tid is None else tid)
        index = self._indices.setdefault(key, len(self.keys))
        if index == len(self.keys):
            self.keys.append(key)
            self._taken.update(key)
            if index == self.starts.size:
                self.starts = np.append(self.starts, np.full(index + 1, FOREVER))
                self.ends = np.append(self.ends, np.full(index + 1, -FOREVER))
        return index

    def new_lane(self, pid: _Id, lane: Lane) -> int:
        self._lane_counts[pid, lane] = number = self._lane_counts.get((pid, lane), 0) + 1
        index = self.index(pid, f"\0lane {len(self.keys)}")
        owner = None if lane.owner is None else self._builder.threads[self.defined[lane.owner]]
        prefix = f"{owner.name or f'thread {owner.tid}'} " if owner else ""
        self.lanes[index], self._names[index] = lane, f"{prefix}{lane.kind.name.lower()} {number}"
        return index

    def saw(self, threads: Ints, starts: Ints, ends: Ints) -> None:
        np.minimum.at(self.starts, threads, starts)
        np.maximum.at(self.ends, threads, ends)

    def describe(self, thread: int, what: str, arguments: dict[str, Any]) -> None:
        if what == "thread_name" and arguments.get("name"):
            self._names[thread] = str(arguments["name"])
        elif what == "process_name" and arguments.get("name"):
            self._process_names[self.keys[thread][0]] = str(arguments["name"])
        elif what == "process_labels" and arguments.get("labels"):
            self._labels[self.keys[thread][0]] = f" ({arguments['labels']})"

    def adopt(self, member: object, origin: int) -> None:
        """The notes of an export."""
        try:
            notes = msgspec.convert(member, _Notes)
        except msgspec.ValidationError:
            self._builder.note(notices.UNREADABLE)
            return
        for note in notes.processes:
            process = self._builder.new_process(note.host, note.pid)
            for fact in PROCESS_FACTS:
                setattr(process, fact, getattr(note, fact))
            process.start, process.end = note.start - origin, note.end - origin
            process.parent = None if note.parent is None else self.processes.get(note.parent)
            self.processes[note.id] = process
        for each in notes.threads:
            self._names[index := self.index(each.process, each.id)] = each.name
            self.saw(np.array([index]), np.array([each.start]), np.array([each.end]))
            if each.lane is not None:
                owner = None if each.owner is None else self.index(each.process, each.owner)
                self.lanes[index] = Lane(each.lane, owner)
            elif each.tid is not None:
                self._tids[index] = each.tid

    def _process(self, pid: _Id) -> Process:
        if pid not in self.processes:
            self.processes[pid] = self._builder.new_process(
                "", pid if isinstance(pid, int) else next(self._free)
            )
            if name := self._process_names.get(pid, pid if isinstance(pid, str) else ""):
                self.processes[pid].name = name + self._labels.get(pid, "")
        return self.processes[pid]

    def define(self, origin: int) -> list[int]:
        """Give the builder those that have events and are new to it. Ids that are text get unused numbers."""
        builder = self._builder
        new = [each for each in np.flatnonzero(self.starts != FOREVER).tolist() if each not in self.defined]
        for thread in new:
            pid, tid = self.keys[thread]
            process, number = self._process(pid), self._tids.get(thread)
            if number is None and thread not in self.lanes:
                number = tid if isinstance(tid, int) else process.pid if tid == pid else next(self._free)
            self.defined[thread] = index = builder.new_thread(process, number)
            names = self._names.get(thread), tid, self._process_names.get(pid), pid, ""
            builder.threads[index].name = next(name for name in names if isinstance(name, str))
            builder.saw(index, self.starts[thread] - origin)
            builder.saw(index, self.ends[thread] - origin)
        for thread in self.lanes.keys() & new:
            kind, owner = self.lanes[thread]
            builder.threads[self.defined[thread]].lane = Lane(
                kind, None if owner is None else self.defined.get(owner)
            )
        return new
