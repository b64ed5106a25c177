"""What the probe and /proc say of processes, as recorder/native/processes.h describes."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from timeloom.formats.base.c_enums import enums
from timeloom.formats.build.builder import Builder
from timeloom.formats.perf.processes import ProcessEntry, ProcessTable, Program, ThreadEntry, latest
from timeloom.formats.spool.blocks import BadBlock
from timeloom.formats.spool.checked_json import checked
from timeloom.formats.spool.folder import Header

_C = enums("processes.h")
Event = _C.enum("process_event", "PROCESS_")


@dataclass(slots=True)
class _Reported:
    """What a process has said of itself, and its parent of it."""

    parent: int
    executing: Program | None = None
    exiting: tuple[int, int] | None = None  # The time and the status.
    reaped: bool = False


def _commands(path: Path) -> Iterator[tuple[list[int], list[str]]]:
    """The origin and words of each, up to a line that is cut off or damaged."""
    with suppress(FileNotFoundError, ValueError, AttributeError, RecursionError), path.open("rb") as file:
        for line in file:
            match checked(json.loads(line)):
                case {"origin": [int(), int(), int(), int()] as origin, "words": list(words)}:
                    yield origin, list(map(str, words))


class Processes(ProcessTable):
    """Where the kernel's records are at hand, they say which process is which. Else these rules do."""

    def __init__(self, builder: Builder, host: str) -> None:
        super().__init__(builder, host)
        self._reported: dict[ProcessEntry, _Reported] = {}
        self._nested_children: dict[tuple[ProcessEntry | None, int], ProcessEntry] = {}  # By parent, own pid.
        self._programs: dict[int, Program] = {}  # By the sequence number of their command.
        self._first_streams: dict[ThreadEntry, int] = {}

    def add(self, sequence: int, time: int, event: int, pid: int, parent: int, own: int, status: int) -> None:
        """Takes the probe's records in the order of their sequence."""
        if event > max(Event) or max(pid, parent, own) >= 1 << 31 or status > 255:
            raise BadBlock
        entry = self.process(pid, time)
        if event in (Event.FORKED, Event.STARTED, Event.FOUND):
            entry = self._begin(entry, time, event, pid, parent, own)
        self.include(entry)
        reported = self._reported.setdefault(entry, _Reported(parent))
        if event == Event.EXEC_FAILED:
            entry.programs = [program for program in entry.programs if program is not reported.executing]
        reported.executing, reported.exiting = None, (time, status) if event == Event.EXITING else None
        if event in (Event.STARTED, Event.EXECUTING, Event.COMMAND):
            self._programs[sequence] = program = entry.run(time)
            reported.executing = program if event == Event.EXECUTING else None
        elif event == Event.REAPED and (child := self._child(entry, own, time)):
            child.exit_status = status
            self._reported.setdefault(child, _Reported(pid)).reaped = True

    def _begin(
        self, entry: ProcessEntry, time: int, event: int, pid: int, parent: int, own: int
    ) -> ProcessEntry:
        before = self._reported.get(entry)
        if before and not (entry.followed and (entry.end is None or entry.end >= time)):
            ended = before.exiting or before.reaped or entry.end is not None
            if event == Event.FORKED or ended or (before.parent != parent and not before.executing):
                entry = self.process(pid, time, new=True)
        if entry not in self._reported and not entry.followed and event != Event.FOUND:
            entry.start = time
        if parent:
            self.process(parent, time).adopt(entry)
        if pid & _C.SERIAL_PID:
            entry.pid = own
        if pid != own:
            entry.own_tids = {own: entry.main_thread}
            self._nested_children[entry.parent, own] = entry
        return entry

    def _child(self, parent: ProcessEntry, pid: int, time: int) -> ProcessEntry | None:
        """None if it left no record, and so an entry with its id is that of an earlier process."""
        if parent.own_tids is not None:
            return self._nested_children.pop((parent, pid), None)
        child = latest(self.by_pid.get(pid, []), time)
        return child if child and child.exit_status is None else None

    def stream_thread(self, pid: int, tid: int, time: int, first_stream: int = 0, own_tid: int = 0) -> int:
        """The thread of a stream that begins."""
        entry = self.process(pid, time)
        thread = entry.main_thread if tid == pid else entry.thread(tid, time)
        if tid != pid and self._first_streams.setdefault(thread, first_stream) != first_stream:
            thread = entry.thread(tid, time, new=True)
            self._first_streams[thread] = first_stream
        if entry.own_tids is not None:
            entry.own_tids[own_tid] = thread
        return self.index(thread)

    def describe(self, commands: Path, header: Header) -> None:
        """Once all sources are read."""
        for (sequence, time, pid, parent), words in _commands(commands):
            time -= header.kernel_origin
            if sequence in self._programs:
                self._programs[sequence].command = words
            elif not sequence and (entry := latest(self.by_pid.get(pid, []), time)):
                if program := latest(entry.programs, time):
                    program.command = program.command or words
                else:
                    entry.first_command = words
                if parent:
                    self.process(parent, time).adopt(entry)
        for entry, reported in self._reported.items():
            if reported.exiting:
                entry.end = reported.exiting[0] if entry.end is None else entry.end
                entry.exit_status = entry.exit_status if reported.reaped else reported.exiting[1]
        for launched in self.by_pid.get(header.pid, [])[:1] if header.pid else ():
            for first in launched.programs[:1]:
                launched.start, first.command = first.since, first.command or header.run.command
            if header.run.exit_status is not None:
                launched.exit_status = header.run.exit_status
        self.finish()
