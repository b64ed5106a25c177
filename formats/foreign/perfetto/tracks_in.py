"""Where events go: Perfetto's tracks and the kernel's tasks as threads, lanes and counters."""

from collections import Counter as Tally
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

from timeloom.formats.foreign.chrome.threads import ThreadTable
from timeloom.formats.foreign.perfetto.messages import UNITS, text_of
from timeloom.formats.foreign.perfetto.packing import ABSENT
from timeloom.formats.model import Counter, Lane, LaneKind

Pid = int | str  # Tracks of no process get one that has a name for its id.

_GLOBAL = "global tracks"
_MOST_ANCESTORS = 100
_MOST_NAMESAKES = 32  # More tracks of one name are requests or the like, and share lanes.
_CHROME_PROCESSES = {1: "Browser", 2: "Renderer", 3: "Utility", 4: "Zygote", 6: "GPU Process"}
_BUILT_IN = {1: Counter("thread CPU time", "ns", True), 2: Counter("thread instructions", "count", True)}


class Place(NamedTuple):
    """Slices with a `group` pair up within it, and go to any free lane of the thread's process."""

    thread: int
    group: int = ABSENT


class CounterTrack(NamedTuple):
    thread: int  # Any of its process.
    counter: Counter
    multiplier: int
    incremental: bool


class _Ancestry(NamedTuple):
    pid: Pid
    thread: Any  # The ThreadDescriptor above it, or None.
    name: str


@dataclass
class _Process:
    name: str = ""
    command: tuple[str, ...] = ()
    ppid: int = 0


def _name(track: Any) -> str:
    return text_of(track.name or track.static_name or track.atrace_name)


class Tracks:
    """All descriptors and trees are added before any place is asked for."""

    def __init__(self, threads: ThreadTable) -> None:
        self._threads = threads
        self._tracks: dict[int, Any] = {}
        self._processes: dict[int, _Process] = {}
        self._by_tid: dict[int, int] = {}
        self._orphans: set[int] = set()  # The kernel's tasks whose process is not known yet.
        self._names: dict[int, tuple[bool, str]] = {}  # Whether a descriptor gave it, and the name.
        self._namesakes: Tally[tuple[Pid, str]] | None = None
        self._numbers = Tally[tuple[object, ...]]()
        self.exported = range(0)  # The threads and lanes that an export's note describes.
        self._noted_pids: set[Pid] = set()
        self.place, self.counter = cache(self._place), cache(self._counter)

    def adopt(self, note: object, origin: int) -> None:
        self._threads.adopt(note, origin)
        self.exported, self._noted_pids = range(len(self._threads.keys)), set(self._threads.processes)

    def thread(self, pid: int, tid: int) -> int:
        if (known := self._by_tid.get(tid)) is not None and tid in self._orphans:
            self._orphans.remove(tid)
            self._threads.keys[known] = pid, tid
        if known is not None and self._threads.keys[known][0] == pid:
            return known
        self._by_tid.setdefault(tid, index := self._threads.index(pid, tid))
        return index

    def task(self, tid: int, pid: int = 0) -> int:
        """The kernel knows a thread by its id alone. `pid` is a hint."""
        if pid and (tid in self._orphans or tid not in self._by_tid):
            return self.thread(pid, tid)
        if tid not in self._by_tid:
            self._by_tid[tid] = index = self._threads.index("\0", tid)
            self._threads.keys[index] = tid, tid
            self._orphans.add(tid)
        return self._by_tid[tid]

    def main_thread(self, pid: Pid) -> int:
        return self.thread(pid, pid) if isinstance(pid, int) else self._threads.index(pid, None)

    def pid_of(self, thread: int) -> Pid:
        return self._threads.keys[thread][0]

    def name(self, thread: int, name: bytes, described: bool = False) -> None:
        """The kernel's names are cut short, so they replace only each other."""
        if name and described >= self._names.get(thread, (False,))[0]:
            self._names[thread] = described, text_of(name)

    def add_thread(self, thread: Any, sandboxed: bool = False) -> None:
        """A sandboxed thread's id is not the kernel's."""
        index = (self._threads.index if sandboxed else self.thread)(thread.pid, thread.tid)
        self.name(index, thread.thread_name, True)

    def add_process(self, process: Any, kind: str = "") -> None:
        known = self._processes.setdefault(process.pid, _Process())
        known.name = text_of(process.process_name) or known.name or kind
        known.command = tuple(map(text_of, process.cmdline)) or known.command

    def add_tree(self, tree: Any) -> None:
        for process in tree.processes:
            known = self._processes.setdefault(process.pid, _Process())
            known.ppid, known.command = process.ppid, tuple(map(text_of, process.cmdline)) or known.command
            self.thread(process.pid, process.pid)
        for thread in tree.threads:
            self.name(self.thread(thread.tgid, thread.tid), thread.name)

    def add_track(self, track: Any) -> None:
        if track.HasField("thread"):
            self.add_thread(track.thread, track.chrome_thread.is_sandboxed_tid)
        elif track.HasField("process"):
            self.add_process(track.process, _CHROME_PROCESSES.get(track.chrome_process.process_type, ""))
        if track.uuid not in self._tracks or (_name(track) and not _name(self._tracks[track.uuid])):
            self._tracks[track.uuid] = track

    def _ancestry(self, uuid: int) -> _Ancestry:
        """A track with no name has that of its nearest ancestor. A global root stands for a process."""
        names, track = list[str](), self._tracks.get(uuid)
        while track is not None and len(names) < _MOST_ANCESTORS:
            if track.HasField("thread"):
                return _Ancestry(track.thread.pid, track.thread, next(filter(None, names), ""))
            names.append(_name(track))
            if track.HasField("process"):
                return _Ancestry(track.process.pid, None, next(filter(None, names), ""))
            track = self._tracks.get(track.parent_uuid) if track.parent_uuid else None
        root = names[-1] if len(names) > 1 and names[-1] and not names[-1].lstrip("-").isdigit() else _GLOBAL
        return _Ancestry(root, None, next(filter(None, names), ""))

    def _numbered(self, name: str, *scope: object) -> str:
        self._numbers[name, *scope] += 1
        return name if (number := self._numbers[name, *scope]) == 1 else f"{name} #{number}"

    def _anchor(self, pid: Pid, thread: Any) -> int:
        return self.main_thread(pid) if thread is None else self.thread(thread.pid, thread.tid)

    def _place(self, uuid: int) -> Place:
        track, (pid, thread, name) = self._tracks.get(uuid), self._ancestry(uuid)
        if track is not None and track.HasField("thread"):
            return Place(self._anchor(pid, thread))
        if track is not None and self.exported and track.HasField("own"):
            return Place(self._threads.index(pid, track.own))
        if self._namesakes is None:
            self._namesakes = Tally(self._ancestry(each)[::2] for each in self._tracks)
        if not name or self._namesakes[pid, name] > _MOST_NAMESAKES:
            return Place(self._anchor(pid, thread), max(uuid, ABSENT + 1))
        lane = self._threads.index(pid, f"\0track {uuid}")
        self._threads.lanes[lane], self._names[lane] = Lane(LaneKind.ASYNC), (True, self._numbered(name, pid))
        return Place(lane)

    def _counter(self, uuid: int) -> CounterTrack | None:
        track, (pid, thread, name) = self._tracks.get(uuid), self._ancestry(uuid)
        if track is None or not track.HasField("counter"):
            return None
        facts = track.counter
        known = _BUILT_IN.get(facts.type, Counter(name or "counter"))
        name, unit = (
            _name(track) or known.name,
            UNITS.get(facts.unit) or text_of(facts.unit_name) or known.unit,
        )
        if thread is not None:
            name += f" ({text_of(thread.thread_name) or f'thread {thread.tid}'})"
        counter = Counter(self._numbered(name, pid, unit), unit, known.cumulative or facts.own)
        own = self._threads.index(pid, track.own) if self.exported and track.HasField("own") else None
        anchor = self._anchor(pid, thread) if own is None else own
        return CounterTrack(anchor, counter, max(1, facts.unit_multiplier), facts.is_incremental)

    @property
    def has_incremental_counters(self) -> bool:
        return any(track.counter.is_incremental for track in self._tracks.values())

    def give_names(self) -> None:
        """Before the builder gets the threads."""
        for thread, (_, name) in self._names.items():
            if thread not in self.exported:
                self._threads.describe(thread, "thread_name", {"name": name})
        self._processes = {pid: each for pid, each in self._processes.items() if pid not in self._noted_pids}
        for pid, process in self._processes.items():
            first = process.command[0].partition(" ")[0] if process.command else ""  # It may be a title.
            name = process.name or (first.rpartition("/")[2] if first.startswith(("/", ".")) else first)
            self._threads.describe(self.main_thread(pid), "process_name", {"name": name})

    def complete_processes(self) -> None:
        """Once the builder has them."""
        for pid, process in self._threads.processes.items():
            if isinstance(pid, int) and (known := self._processes.get(pid)):
                process.command, process.ppid = list(known.command), known.ppid or None
                process.parent = self._threads.processes.get(known.ppid) if known.ppid else None
